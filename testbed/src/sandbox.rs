//! A sandbox is a temporary directory and a free port for one server. Programs run in that
//! directory, and never as root.

use std::{
    fs::{self, File, Permissions},
    io::{Error, Result},
    net::{TcpListener, TcpStream},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command},
    thread::sleep,
    time::Duration,
};

use tempfile::TempDir;

use crate::programs::{postgres_program, spawn_error};

/// The user id and group id of `nobody`.
const NOBODY: u32 = 65_534;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Sandbox {
    pub port: u16,
    directory: TempDir,
    /// The user and group that programs run as. It is `None` unless this process is root.
    user: Option<u32>,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let port = free_port()?;

        let is_root = directory.path().metadata()?.uid() == 0;
        let user = is_root.then_some(NOBODY);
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

    /// Writes a file that only the server's user can read.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        chown(&path, self.user, self.user)
    }

    /// Prepares to run `program` in the sandbox's directory, as the sandbox's user.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.directory);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    /// Starts a server, and returns when it accepts PostgreSQL clients on the sandbox's port.
    pub fn start_postgres_server(&self, command: &mut Command) -> Result<Child> {
        let mut pg_isready = Command::new(postgres_program("pg_isready"));
        pg_isready
            .args(["-h", "127.0.0.1"])
            .args(["-U", "postgres"])
            .args(["-p", &self.port.to_string()]);
        self.start_server(command, || Ok(pg_isready.output()?.status.success()))
    }

    /// Starts a server, and returns when it accepts TCP connections on the sandbox's port.
    pub fn start_tcp_server(&self, command: &mut Command) -> Result<Child> {
        let address = ("127.0.0.1", self.port);
        self.start_server(command, || Ok(TcpStream::connect(address).is_ok()))
    }

    /// Returns all that the server has printed since it was last started.
    pub fn log(&self) -> Result<String> {
        fs::read_to_string(self.path("log"))
    }

    /// Starts a server and waits until it is ready. If it exits first, the error holds its log.
    fn start_server(
        &self,
        command: &mut Command,
        mut is_ready: impl FnMut() -> Result<bool>,
    ) -> Result<Child> {
        let log = File::create(self.path("log"))?;
        let mut child = command
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map_err(|error| spawn_error(command, error))?;

        while !is_ready()? {
            let has_exited = child.try_wait()?.is_some();
            if has_exited {
                return Err(Error::other(self.log()?));
            }
            sleep(POLL_INTERVAL);
        }
        Ok(child)
    }
}

fn free_port() -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    Ok(listener.local_addr()?.port())
}
