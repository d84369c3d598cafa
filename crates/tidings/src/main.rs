//! The `tidings` program: sets up the allocator and the runtime, and runs the command line.

use std::process::ExitCode;

use tidings::cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The stack size of the runtime's threads. It is large because checking data against a recursive
/// schema goes as deep as the data does, with several frames for each level.
const STACK_BYTES: usize = 16 << 20;

/// How long the allocator keeps freed memory. By default it keeps what each burst of attempts has
/// freed for a second, which adds a third to the peak.
const PURGE_DELAY_MS: std::ffi::c_long = 4;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    cli::report_outcome(run())
}

fn run() -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    runtime.block_on(cli::run())
}
