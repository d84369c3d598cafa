//! The server and the relay, as child processes.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tidings_testbed::Database;

use crate::{OPERATOR_KEY, Options, station::Station};

const MASTER_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

/// A data directory, which is removed when this is dropped.
pub struct Installation {
    server: PathBuf,
    directory: TempDir,
    /// The same after a restart, so that publishers find it again.
    address: SocketAddr,
    database_url: Option<String>,
}

impl Installation {
    pub fn new(options: &Options) -> Result<Self> {
        let built = std::env::current_exe()?.with_file_name("");
        let parent = options.directory.as_ref().unwrap_or(&built);
        let directory = fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent))?;
        Ok(Self {
            server: options.server.clone().unwrap_or(built.join("tidings")),
            directory,
            address: ([127, 0, 0, 1], 0).into(),
            database_url: None,
        })
    }

    /// One of the nodes that share a database.
    pub fn node(options: &Options, database: &Database) -> Result<Self> {
        Ok(Self {
            database_url: Some(database.url()),
            ..Self::new(options)?
        })
    }

    pub fn start(&mut self, flags: &[&str]) -> Result<Process> {
        let mut command = Command::new(&self.server);
        command
            .args(["serve", "--dev", "--listen", &self.address.to_string()])
            .args(flags);
        if let Some(url) = &self.database_url {
            command
                .args(["--database-url", url])
                .env("TIDINGS_MASTER_KEY", MASTER_KEY)
                .env("TIDINGS_LOG", "off");
        }
        let process = Process::spawn(
            command
                .arg("--data-dir")
                .arg(self.directory.path())
                .env("TIDINGS_OPERATOR_KEY", OPERATOR_KEY),
        )?;
        self.address = process.address;
        Ok(process)
    }

    /// With its search index.
    pub fn sqlite(&self) -> Result<rusqlite::Connection> {
        let connection = rusqlite::Connection::open(self.directory.path().join("tidings.db"))?;
        connection.execute(
            "ATTACH ?1 AS search",
            [self.directory.path().join("tidings.search").to_str()],
        )?;
        Ok(connection)
    }

    /// Of all its files.
    pub fn bytes(&self) -> Result<u64> {
        fs::read_dir(&self.directory)?
            .map(|entry| Ok(entry?.metadata()?.len()))
            .sum()
    }
}

/// It is killed when this is dropped.
pub struct Process {
    pub address: SocketAddr,
    child: Child,
}

impl Process {
    pub fn relay(to: &Station, fan_out: u32) -> Result<Self> {
        Self::spawn(
            Command::new(std::env::current_exe()?)
                .arg("--relay")
                .args((0..fan_out).map(|number| to.url("ok", number))),
        )
    }

    /// Returns when its first line has said where it listens.
    fn spawn(command: &mut Command) -> Result<Self> {
        let child = command
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("{:?}", command.get_program()))?;
        let (mut process, mut line) = (
            Self {
                address: ([127, 0, 0, 1], 0).into(),
                child,
            },
            String::new(),
        );
        BufReader::new(process.child.stdout.as_mut().context("no output")?).read_line(&mut line)?;
        process.address = line
            .split_once("http://")
            .context("it did not start")?
            .1
            .trim()
            .parse()?;
        Ok(process)
    }

    /// The most that has been resident, in MiB.
    pub fn peak_memory(&self) -> Result<f64> {
        self.mebibytes("VmHWM:")
    }

    pub fn memory(&self) -> Result<f64> {
        self.mebibytes("VmRSS:")
    }

    pub fn descriptors(&self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.child.id()))?.count())
    }

    fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(kibibytes.context("no such field")?.parse::<f64>()? / 1024.0)
    }

    pub fn signal(&self, name: &str) -> Result<()> {
        ensure!(
            Command::new("sh")
                .args(["-c", &format!("kill -{name} {}", self.child.id())])
                .status()?
                .success()
        );
        Ok(())
    }

    /// SIGTERM, and waits for it to end.
    pub fn terminate(mut self) -> Result<()> {
        self.signal("TERM")?;
        let status = self.child.wait()?;
        ensure!(status.success(), "after SIGTERM it ended with {status}");
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
