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
    newest_program(Path::new("/usr/lib/postgresql"), name).unwrap_or(name.into())
}

/// Returns `VERSION/bin/NAME` in `directory`, for the highest version that has that program.
fn newest_program(directory: &Path, name: &str) -> Option<PathBuf> {
    let mut candidates = Vec::new();
    for entry in fs::read_dir(directory).ok()?.flatten() {
        let program = entry.path().join("bin").join(name);
        if let Some(version) = parse_version(&entry.file_name().to_string_lossy())
            && program.exists()
        {
            candidates.push((version, program));
        }
    }
    let (_, program) = candidates.into_iter().max()?;
    Some(program)
}

/// Parses a version such as `9.6` or `15` into its numbers.
fn parse_version(text: &str) -> Option<Vec<u32>> {
    text.split('.').map(|part| part.parse().ok()).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_version_that_has_the_program_is_chosen_by_number() {
        let directory = tempfile::tempdir().unwrap();
        for (version, program) in [
            ("9.6", "initdb"),
            ("15", "initdb"),
            ("18", "psql"),
            ("old", "initdb"),
        ] {
            let bin = directory.path().join(version).join("bin");
            fs::create_dir_all(&bin).unwrap();
            fs::write(bin.join(program), "").unwrap();
        }

        let expected = directory.path().join("15/bin/initdb");
        assert_eq!(newest_program(directory.path(), "initdb"), Some(expected));
    }
}
