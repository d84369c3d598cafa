//! How the program ends. The codes are a promise to scripts.

use std::{fmt::Display, process::ExitCode};

use super::{client::Failure, output};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// As clap's own.
    Usage = 2,
    Denied = 3,
    Absent = 4,
    Unavailable = 5,
    /// As a shell's for Ctrl-C.
    Interrupted = 130,
}

pub const HELP: &str = "\
Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 the key is not accepted or not allowed, 4 not found or \
expired, 5 the server is unavailable, 130 interrupted.";

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Ending {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn because(self, message: impl Display) -> anyhow::Error {
        Ending {
            exit: self,
            message: format!("{message:#}"),
        }
        .into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        let chosen = error.downcast_ref::<Ending>().map(|ending| ending.exit);
        chosen
            .or_else(|| error.downcast_ref().map(Failure::exit))
            .unwrap_or(Self::Failed)
    }
}

pub fn usage(message: impl Display) -> anyhow::Error {
    Exit::Usage.because(message)
}

/// Says what went wrong, if anything did.
pub fn conclude(result: anyhow::Result<()>) -> ExitCode {
    match result {
        Err(error) if !error.is::<output::Closed>() => {
            format!("error: {error:#}").lines().for_each(output::note);
            ExitCode::from(Exit::of(&error) as u8)
        }
        _ => ExitCode::SUCCESS,
    }
}
