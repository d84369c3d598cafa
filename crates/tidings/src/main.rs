use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Checking data against a recursive schema goes as deep as the data does, several frames at a
/// time.
const STACK_BYTES: usize = 16 << 20;

/// The allocator otherwise keeps for a second what each burst of attempts has freed, which adds a
/// third to the peak.
const PURGE_DELAY_MS: std::ffi::c_long = 4;

fn main() -> ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build();
    tidings::cli::conclude(
        runtime
            .map_err(Into::into)
            .and_then(|runtime| runtime.block_on(tidings::cli::run())),
    )
}
