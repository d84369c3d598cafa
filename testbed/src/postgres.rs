//! A PostgreSQL server that a test can stop, restart, replicate and upgrade. Its data is in the
//! directory `data` of its sandbox.

use std::{
    fs,
    io::{Error, Result},
    process::Child,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    Database,
    database::query,
    programs::{postgres_program, run},
    sandbox::Sandbox,
};

/// How long to wait for a standby to catch up. Only one that has lost its primary takes this long.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Postgres {
    pub port: u16,
    sandbox: Sandbox,
    /// The server's settings, as `--name=value` arguments.
    setting_args: Vec<String>,
    /// The server's process, or `None` while it is stopped.
    child: Option<Child>,
}

impl Postgres {
    /// Starts an empty server. Each setting is `name=value`. Each of `files` is the name and the
    /// text of a file to write in the data directory first.
    pub fn start(settings: &[&str], files: &[(&str, &str)]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        initdb(&sandbox)?;
        for (name, text) in files {
            sandbox.write(&format!("data/{name}"), text)?;
        }

        let setting_args = settings
            .iter()
            .map(|setting| format!("--{setting}"))
            .collect();
        Self::start_in(sandbox, setting_args)
    }

    /// Starts a streaming standby of this server, made with `pg_basebackup`. It has the same
    /// settings, on another port.
    pub fn standby(&self) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut pg_basebackup = sandbox.command(postgres_program("pg_basebackup"));
        pg_basebackup
            .args(["--host=127.0.0.1", "--username=postgres"])
            .arg(format!("--port={}", self.port))
            .args(["--pgdata=data", "--write-recovery-conf"])
            .args(["--checkpoint=fast", "--no-sync"]);
        run(&mut pg_basebackup)?;

        Self::start_in(sandbox, self.setting_args.clone())
    }

    /// Starts a server in a sandbox whose data directory is ready.
    fn start_in(sandbox: Sandbox, setting_args: Vec<String>) -> Result<Self> {
        let mut postgres = Self {
            port: sandbox.port,
            sandbox,
            setting_args,
            child: None,
        };
        postgres.resume()?;
        Ok(postgres)
    }

    /// Waits until this standby has replayed all that `primary` has committed so far.
    pub fn catch_up_with(&self, primary: &Self) -> Result<()> {
        let position_sql = "SELECT pg_current_wal_flush_lsn()";
        let position = query(primary.port, "postgres", position_sql)?;

        let has_replayed_sql = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        let deadline = Instant::now() + REPLAY_TIMEOUT;
        while query(self.port, "postgres", &has_replayed_sql)? != "t" {
            if Instant::now() > deadline {
                return Err(Error::other("the standby does not catch up"));
            }
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Makes this standby a primary, and returns when it accepts writes.
    pub fn promote(&self) -> Result<()> {
        self.pg_ctl(&["promote", "--pgdata=data", "--wait"])
    }

    /// Starts this stopped server again as a standby of `primary`, as a former primary comes back
    /// after a switchover.
    pub fn resume_as_standby_of(&mut self, primary: &Self) -> Result<()> {
        let setting = format!(
            "primary_conninfo = 'host=127.0.0.1 port={} user=postgres'\n",
            primary.port
        );
        self.sandbox.write("data/postgresql.auto.conf", &setting)?;
        self.sandbox.write("data/standby.signal", "")?;
        self.resume()
    }

    /// Moves the server's databases into a new cluster of the same version with `pg_upgrade`, and
    /// serves that cluster on the same port.
    pub fn upgrade(&mut self) -> Result<()> {
        self.stop("fast")?;
        fs::rename(self.sandbox.path("data"), self.sandbox.path("old"))?;
        initdb(&self.sandbox)?;

        let program = postgres_program("pg_upgrade");
        let program_directory = program.with_file_name("");
        let mut pg_upgrade = self.sandbox.command(&program);
        pg_upgrade
            .args(["--old-datadir=old", "--new-datadir=data"])
            .args(["--username=postgres", "--no-sync"])
            .arg("--old-bindir")
            .arg(program_directory);
        run(&mut pg_upgrade)?;

        self.resume()
    }

    /// Creates an empty database on this server.
    pub fn create_database(&self) -> Result<Database> {
        Database::create(self.port)
    }

    /// Returns the id of the main process, whose children serve the connections, or `None` while
    /// the server is stopped.
    pub fn process_id(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// Stops the server, if it is running. The mode `fast` is a clean shutdown, and `immediate` is
    /// like a crash.
    pub fn stop(&mut self, mode: &str) -> Result<()> {
        if let Some(mut child) = self.child.take() {
            self.pg_ctl(&["stop", "--pgdata=data", "--no-wait", "--mode", mode])?;
            child.wait()?;
        }
        Ok(())
    }

    /// Starts this stopped server on the same port, and returns when it accepts connections.
    pub fn resume(&mut self) -> Result<()> {
        let mut command = self.sandbox.command(postgres_program("postgres"));
        command
            .args(["-D", "data"])
            .args(["-h", "127.0.0.1"])
            .args(["-k", ""]) // Open no Unix socket.
            .args(["-p", &self.port.to_string()])
            .args(&self.setting_args);

        let child = self.sandbox.start_postgres_server(&mut command)?;
        self.child = Some(child);
        Ok(())
    }

    fn pg_ctl(&self, args: &[&str]) -> Result<()> {
        let mut command = self.sandbox.command(postgres_program("pg_ctl"));
        command.args(args);
        run(&mut command)?;
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.stop("immediate");
    }
}

/// Makes an empty cluster in the sandbox's directory `data`.
fn initdb(sandbox: &Sandbox) -> Result<()> {
    let mut command = sandbox.command(postgres_program("initdb"));
    command.args([
        "--pgdata=data",
        "--username=postgres",
        "--auth=trust",
        "--encoding=UTF8",
        "--no-locale",
        "--no-sync",
    ]);
    run(&mut command)?;
    Ok(())
}
