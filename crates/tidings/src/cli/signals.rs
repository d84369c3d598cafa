//! The signals that end a client's command, which it catches so that it can say how to go on.

use anyhow::Result;

/// Listens from now on. The future ends at Ctrl-C, SIGTERM, a hang-up, or another signal that would
/// end the process.
#[cfg(unix)]
pub fn interruption() -> Result<impl Future<Output = ()>> {
    use std::{future::poll_fn, task::Poll};

    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU};
    use tokio::signal::unix::{SignalKind, signal};

    let mut numbers = vec![SIGINT, SIGTERM];
    // Catching a signal that was ignored at the start would undo `nohup`.
    let ignored = ignored_signals();
    let others = [
        SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU,
    ];
    numbers.extend(
        others
            .into_iter()
            .filter(|number| ignored & (1 << (number - 1)) == 0),
    );

    let listen = |number| signal(SignalKind::from_raw(number));
    let mut signals = numbers
        .into_iter()
        .map(listen)
        .collect::<Result<Vec<_>, _>>()?;
    Ok(poll_fn(move |context| {
        let has_arrived = signals
            .iter_mut()
            .any(|signal| signal.poll_recv(context).is_ready());
        if has_arrived {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }))
}

#[cfg(not(unix))]
pub fn interruption() -> Result<impl Future<Output = ()>> {
    super::stop_signal()
}

/// The signals that this process ignores, as a mask whose lowest bit is signal 1.
#[cfg(unix)]
fn ignored_signals() -> u128 {
    use std::io::IsTerminal;

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()) {
        Some(mask) => mask,
        // Only Linux has that file. `nohup` never leaves standard error on a terminal, so a
        // terminal rules it out.
        None if std::io::stderr().is_terminal() => 0,
        None => u128::MAX,
    }
}
