//! Catches the signals that end a command.
//!
//! Each function installs its handlers when it is called, so a signal that arrives before the
//! future is first polled is not lost.

use anyhow::Result;

/// Returns a future that completes at Ctrl-C, SIGTERM or a hang-up, which tell a server to shut
/// down. A server has nothing to reload at a hang-up, and must not outlive a closed terminal.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    termination_or(&[libc::SIGHUP])
}

#[cfg(not(unix))]
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async {
        let _ = tokio::signal::ctrl_c().await;
    })
}

/// Returns a future that completes at Ctrl-C, SIGTERM, a hang-up, or another signal that would end
/// the process. A client command catches these so that it can tell the user how to resume.
#[cfg(unix)]
pub fn interruption() -> Result<impl Future<Output = ()>> {
    use libc::{SIGALRM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU};

    termination_or(&[
        SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGXCPU,
    ])
}

#[cfg(not(unix))]
pub fn interruption() -> Result<impl Future<Output = ()>> {
    stop_signal()
}

/// Returns a future that completes at Ctrl-C, SIGTERM or one of the `other_signals`.
#[cfg(unix)]
fn termination_or(other_signals: &'static [libc::c_int]) -> Result<impl Future<Output = ()>> {
    use std::{future::poll_fn, task::Poll};

    use tokio::signal::unix::{SignalKind, signal};

    // Only Ctrl-C and SIGTERM are always caught. Catching another signal that was ignored when the
    // process started would undo `nohup`.
    let mut numbers = vec![libc::SIGINT, libc::SIGTERM];
    let ignored = ignored_signals();
    for &number in other_signals {
        let bit = 1 << (number - 1);
        if ignored & bit == 0 {
            numbers.push(number);
        }
    }

    let mut listeners = Vec::new();
    for number in numbers {
        listeners.push(signal(SignalKind::from_raw(number))?);
    }

    Ok(poll_fn(move |context| {
        for listener in &mut listeners {
            if listener.poll_recv(context).is_ready() {
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }))
}

/// Returns the signals that this process ignores, as a mask whose lowest bit is signal 1.
#[cfg(unix)]
fn ignored_signals() -> u128 {
    use std::io::IsTerminal;

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(digits) = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))
        && let Ok(mask) = u128::from_str_radix(digits.trim(), 16)
    {
        return mask;
    }

    // Only Linux has that file. Elsewhere, assume that every signal is ignored unless standard
    // error is a terminal, where `nohup` never leaves it.
    if std::io::stderr().is_terminal() {
        0
    } else {
        u128::MAX
    }
}
