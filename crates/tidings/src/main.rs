//! The `tidings` program: sets up the allocator and the runtime, and runs the command line.

use std::{
    cell::Cell,
    process::ExitCode,
    time::{Duration, Instant},
};

use tidings::cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The stack size of the runtime's threads. It is large because checking data against a recursive
/// schema goes as deep as the data does, with several frames for each level.
const STACK_BYTES: usize = 16 << 20;

/// How long the allocator keeps freed memory. By default it keeps what each burst of attempts has
/// freed for a second, which adds a third to the peak.
const PURGE_DELAY_MS: std::ffi::c_long = 4;

/// How often a thread that falls idle has the allocator return freed memory to the system.
const COLLECT_INTERVAL: Duration = Duration::from_millis(500);

/// How long the process waits at its end for a thread that is blocked, as on a name server that does
/// not answer. Without a limit, such a thread would keep a stopped server alive.
const BLOCKED_THREAD_TIMEOUT: Duration = Duration::from_millis(500);

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    cli::report_outcome(run())
}

fn run() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .on_thread_park(return_freed_memory)
        .build()?;
    let result = runtime.block_on(cli::run());
    runtime.shutdown_timeout(BLOCKED_THREAD_TIMEOUT);
    result
}

/// The allocator returns freed memory only in the course of later allocations. So without this, a
/// server that falls quiet after a flood would keep all that the flood took.
fn return_freed_memory() {
    thread_local! {
        static COLLECTED_AT: Cell<Instant> = Cell::new(Instant::now());
    }
    if COLLECTED_AT.get().elapsed() >= COLLECT_INTERVAL {
        mimalloc::collect(false);
        COLLECTED_AT.set(Instant::now());
    }
}
