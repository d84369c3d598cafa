//! A directory and a port for one server, and running programs there as someone who is not root.

use std::{
    fs::{self, File, Permissions},
    io::{Error, Result},
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use tempfile::TempDir;

const NOBODY: u32 = 65_534;

pub struct Sandbox {
    pub port: u16,
    directory: TempDir,
    user: Option<u32>,
}

/// Debian keeps PostgreSQL's programs off the path, in a directory for each version.
pub fn postgres_program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}

fn not_installed(command: &Command, error: Error) -> Error {
    Error::other(format!(
        "cannot run {:?}: {error}. Is it installed?",
        command.get_program()
    ))
}

/// What it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| not_installed(command, error))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(Error::other(text(&output.stderr)))
    }
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let (directory, port) = (
            tempfile::tempdir()?,
            TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
        );
        let user = (directory.path().metadata()?.uid() == 0).then_some(NOBODY);
        chown(&directory, user, user)?;
        Ok(Self {
            port,
            directory,
            user,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Only the server can read it.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        fs::write(self.path(name), text)?;
        fs::set_permissions(self.path(name), Permissions::from_mode(0o600))?;
        chown(self.path(name), self.user, self.user)
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.directory);
        self.user.inspect(|&user| _ = command.uid(user).gid(user));
        command
    }

    /// Returns when it takes PostgreSQL's connections.
    pub fn serve(&self, command: &mut Command) -> Result<Child> {
        let mut ask = Command::new(postgres_program("pg_isready"));
        ask.args([
            "-h",
            "127.0.0.1",
            "-U",
            "postgres",
            "-p",
            &self.port.to_string(),
        ]);
        self.serve_until(command, || Ok(ask.output()?.status.success()))
    }

    pub fn serve_until(
        &self,
        command: &mut Command,
        mut is_ready: impl FnMut() -> Result<bool>,
    ) -> Result<Child> {
        let log = File::create(self.path("log"))?;
        let mut child = command
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map_err(|error| not_installed(command, error))?;
        while !is_ready()? {
            if child.try_wait()?.is_some() {
                return Err(Error::other(fs::read_to_string(self.path("log"))?));
            }
            sleep(Duration::from_millis(20));
        }
        Ok(child)
    }
}
