//! Finds and runs the programs that are installed on this machine.

use std::{
    fs,
    io::{Error, Result},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// Finds one of PostgreSQL's programs. Debian keeps them off the `PATH`, in a directory for each
/// version, so those directories are searched first.
pub fn postgres_program(name: &str) -> PathBuf {
    let Ok(versions) = fs::read_dir("/usr/lib/postgresql") else {
        return name.into();
    };
    versions
        .filter_map(Result::ok)
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

/// Finds a program in `/usr/sbin`, which may not be on the `PATH`. If it is not there, returns the
/// bare name.
pub fn sbin_program(name: &str) -> PathBuf {
    let path = Path::new("/usr/sbin").join(name);
    if path.exists() { path } else { name.into() }
}

/// Runs `command` to its end and returns its standard output. If it fails, the error holds its
/// standard error.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| spawn_error(command, error))?;

    if output.status.success() {
        Ok(trimmed_text(&output.stdout))
    } else {
        Err(Error::other(trimmed_text(&output.stderr)))
    }
}

fn trimmed_text(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim_end().to_owned()
}

/// Adds the program's name and the likely cause to a failure to start `command`.
pub fn spawn_error(command: &Command, error: Error) -> Error {
    let program = command.get_program();
    Error::other(format!("cannot run {program:?}: {error}. Is it installed?"))
}

/// Sends SIGKILL to `child` and waits for it to end.
pub fn kill_and_wait(child: &mut Child) -> Result<()> {
    child.kill()?;
    child.wait()?;
    Ok(())
}
