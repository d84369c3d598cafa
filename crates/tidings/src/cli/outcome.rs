//! Turns a command's result into an error message and an exit code.

use std::process::ExitCode;

use super::{
    client::ClientError,
    exit::{Exit, ExitError},
    output::{StdoutClosed, note},
};

/// Prints the error, if there is one, and returns the code that the process should exit with.
pub fn report_outcome(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if error.is::<StdoutClosed>() {
        return ExitCode::SUCCESS;
    }

    // `note` escapes line breaks, so each line is printed by itself.
    for line in format!("error: {error:#}").lines() {
        note(line);
    }
    ExitCode::from(exit_for(&error) as u8)
}

/// Returns the exit code that `error` leads to.
pub fn exit_for(error: &anyhow::Error) -> Exit {
    if let Some(error) = error.downcast_ref::<ExitError>() {
        error.exit
    } else if let Some(error) = error.downcast_ref::<ClientError>() {
        error.exit()
    } else {
        Exit::Failed
    }
}
