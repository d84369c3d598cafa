//! An installation is a temporary data directory and the settings with which a server is started on
//! it. It outlives the server's process, so that a part can restart the server on the same data.

use std::{
    env, fs, io,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use rusqlite::{Connection, OpenFlags};
use tempfile::{NamedTempFile, TempDir};
use tidings_testbed::Database;

use crate::{
    credentials::{MASTER_KEY, OPERATOR_KEY},
    options::Options,
    process::Process,
};

pub struct Installation {
    server_binary: PathBuf,
    /// The data directory, which is removed when the installation is dropped.
    directory: TempDir,
    /// The address to listen on. The first start picks a free port and later starts reuse it, so
    /// that publishers find the server again.
    address: SocketAddr,
    /// The URL of the PostgreSQL database, or `None` for SQLite.
    database_url: Option<String>,
    /// Takes the standard error of every start, if the log is kept.
    log_file: Option<NamedTempFile>,
}

impl Installation {
    pub fn on_sqlite(options: &Options) -> Result<Self> {
        Self::new(options, None)
    }

    /// Creates an installation for one of the nodes that share `database`.
    pub fn on_postgres(options: &Options, database: &Database) -> Result<Self> {
        Self::new(options, Some(database))
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Creates an installation on `database`, or on SQLite if there is none.
    pub fn new(options: &Options, database: Option<&Database>) -> Result<Self> {
        let build_directory = env::current_exe()?.with_file_name("");
        let server_binary = match &options.server {
            Some(path) => path.clone(),
            None => build_directory.join("tidings"),
        };

        let parent = options.directory.as_ref().unwrap_or(&build_directory);
        fs::create_dir_all(parent)?;
        let directory = tempfile::tempdir_in(parent)?;

        Ok(Self {
            server_binary,
            directory,
            address: ([127, 0, 0, 1], 0).into(),
            database_url: database.map(Database::url),
            log_file: None,
        })
    }

    /// Makes the server log what it normally does, for [`Installation::log`].
    pub fn with_log(mut self) -> Result<Self> {
        self.log_file = Some(tempfile::Builder::new().append(true).tempfile()?);
        Ok(self)
    }

    /// Returns what all starts have logged, which is nothing without [`Installation::with_log`].
    pub fn log(&self) -> io::Result<String> {
        match &self.log_file {
            Some(file) => fs::read_to_string(file),
            None => Ok(String::new()),
        }
    }

    /// Makes later starts reach the database by another way, such as a proxy.
    pub fn set_database_url(&mut self, url: String) {
        self.database_url = Some(url);
    }

    /// Returns the SQL with which an application creates its outbox table.
    pub fn outbox_schema(&self) -> Result<String> {
        let output = Command::new(&self.server_binary)
            .args(["outbox", "schema"])
            .output()?;
        ensure!(output.status.success(), "`outbox schema` failed");
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Starts the server with the given extra flags, and returns when it is listening.
    pub fn start(&mut self, flags: &[&str]) -> Result<Process> {
        let mut command = Command::new(&self.server_binary);
        command
            .args(["serve", "--dev", "--listen", &self.address.to_string()])
            .args(flags);
        if let Some(url) = &self.database_url {
            command
                .args(["--database-url", url])
                .env("TIDINGS_MASTER_KEY", MASTER_KEY)
                .env("TIDINGS_LOG", "off");
        }
        if let Some(file) = &self.log_file {
            command
                .env("TIDINGS_LOG", "tidings=info")
                .stderr(file.as_file().try_clone()?);
        }
        command
            .arg("--data-dir")
            .arg(self.directory.path())
            .env("TIDINGS_OPERATOR_KEY", OPERATOR_KEY);

        let server = Process::spawn(&mut command)?;
        self.address = server.address;
        Ok(server)
    }

    /// Opens the server's SQLite database, with its search index attached as `search`.
    pub fn open_sqlite(&self) -> Result<Connection> {
        let database_path = self.directory.path().join("tidings.db");
        let search_path = self.directory.path().join("tidings.search");

        let connection = Connection::open(database_path)?;
        connection.execute("ATTACH ?1 AS search", [search_path.to_str()])?;
        Ok(connection)
    }

    /// Runs a query for one number on the server's SQLite database. The connection cannot write, so
    /// it leaves the write-ahead log of a killed server for the next start to recover.
    pub fn query_sqlite(&self, sql: &str) -> Result<i64> {
        let path = self.directory.path().join("tidings.db");
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        Ok(connection.query_row(sql, [], |row| row.get(0))?)
    }

    /// Returns the total size of the files in the data directory.
    pub fn disk_bytes(&self) -> Result<u64> {
        let mut total = 0;
        for entry in fs::read_dir(&self.directory)? {
            total += entry?.metadata()?.len();
        }
        Ok(total)
    }
}
