//! The exit codes, and errors that carry one. Scripts rely on the codes, so they must not change.

use std::fmt::Display;

/// The exit code of a command that did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// The command was used wrongly. Clap exits with the same code.
    Usage = 2,
    /// The key is not accepted, or may not do what was asked.
    Denied = 3,
    /// What was asked for does not exist, or has expired.
    NotFound = 4,
    /// The server is down or busy, so the same command may work later.
    Unavailable = 5,
    /// A signal ended the command. A shell reports the same code for Ctrl-C.
    Interrupted = 130,
}

pub const HELP: &str = "\
Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 the key is not accepted or not allowed, \
4 not found or expired, 5 the server is unavailable, 130 interrupted.";

/// An error that sets the exit code.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ExitError {
    pub exit: Exit,
    message: String,
}

impl Exit {
    /// Makes an error that ends the program with this code.
    pub fn error(self, message: impl Display) -> anyhow::Error {
        let message = format!("{message:#}");
        anyhow::Error::from(ExitError {
            exit: self,
            message,
        })
    }
}

pub fn usage_error(message: impl Display) -> anyhow::Error {
    Exit::Usage.error(message)
}

pub fn interrupted_error() -> anyhow::Error {
    Exit::Interrupted.error("interrupted")
}
