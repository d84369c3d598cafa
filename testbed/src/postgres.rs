//! A PostgreSQL server.

use std::{
    io::{Error, Result},
    process::Child,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    Database,
    database::query,
    sandbox::{Sandbox, postgres_program, run},
};

/// Only a standby that has lost its primary takes this long to catch up.
const REPLAY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Postgres {
    pub port: u16,
    sandbox: Sandbox,
    settings: Vec<String>,
    child: Option<Child>,
}

/// Makes an empty cluster in the sandbox's directory `data`.
fn initdb(sandbox: &Sandbox) -> Result<()> {
    let options = [
        "--pgdata=data",
        "--username=postgres",
        "--auth=trust",
        "--encoding=UTF8",
        "--no-locale",
        "--no-sync",
    ];
    run(sandbox.command(postgres_program("initdb")).args(options)).map(drop)
}

impl Postgres {
    /// Each setting is `name=value`. Each file is a name in its data directory, and a text.
    pub fn start(settings: &[&str], files: &[(&str, &str)]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        initdb(&sandbox)?;
        files
            .iter()
            .try_for_each(|(name, text)| sandbox.write(&format!("data/{name}"), text))?;
        let settings = settings
            .iter()
            .map(|setting| format!("--{setting}"))
            .collect();
        let mut postgres = Self {
            port: sandbox.port,
            sandbox,
            settings,
            child: None,
        };
        postgres.resume().map(|()| postgres)
    }

    /// Starts a streaming standby of this server, made with `pg_basebackup`. It has the same
    /// settings, on another port.
    pub fn standby(&self) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let mut base_backup = sandbox.command(postgres_program("pg_basebackup"));
        base_backup.args([
            "--host=127.0.0.1",
            "--username=postgres",
            &format!("--port={}", self.port),
        ]);
        base_backup.args([
            "--pgdata=data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]);
        run(&mut base_backup)?;

        let mut standby = Self {
            port: sandbox.port,
            sandbox,
            settings: self.settings.clone(),
            child: None,
        };
        standby.resume()?;
        Ok(standby)
    }

    /// Waits until this standby has replayed all that `primary` has committed so far.
    pub fn catch_up_with(&self, primary: &Self) -> Result<()> {
        let position = query(
            primary.port,
            "postgres",
            "SELECT pg_current_wal_flush_lsn()",
        )?;
        let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        let deadline = Instant::now() + REPLAY_TIMEOUT;
        while query(self.port, "postgres", &has_replayed)? != "t" {
            if Instant::now() > deadline {
                return Err(Error::other("the standby does not catch up"));
            }
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// Makes this standby a primary, and returns when it takes writes.
    pub fn promote(&self) -> Result<()> {
        run(self.sandbox.command(postgres_program("pg_ctl")).args([
            "promote",
            "--pgdata=data",
            "--wait",
        ]))?;
        Ok(())
    }

    /// Starts this stopped server again as a standby of `primary`, as a former primary comes back
    /// after a switchover.
    pub fn resume_as_standby_of(&mut self, primary: &Self) -> Result<()> {
        let following = format!(
            "primary_conninfo = 'host=127.0.0.1 port={} user=postgres'\n",
            primary.port
        );
        self.sandbox
            .write("data/postgresql.auto.conf", &following)?;
        self.sandbox.write("data/standby.signal", "")?;
        self.resume()
    }

    /// Moves its databases into a new cluster of the same version with `pg_upgrade`, and serves
    /// that on the same port.
    pub fn upgrade(&mut self) -> Result<()> {
        self.stop("fast")?;
        std::fs::rename(self.sandbox.path("data"), self.sandbox.path("old"))?;
        initdb(&self.sandbox)?;
        let program = postgres_program("pg_upgrade");
        let mut upgrade = self.sandbox.command(&program);
        upgrade.args([
            "--old-datadir=old",
            "--new-datadir=data",
            "--username=postgres",
            "--no-sync",
        ]);
        run(upgrade.arg("--old-bindir").arg(program.with_file_name("")))?;
        self.resume()
    }

    pub fn database(&self) -> Result<Database> {
        Database::create(self.port)
    }

    /// Of the process whose children serve the connections.
    pub fn process_id(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// The mode `fast` is a clean stop, and `immediate` is as a crash.
    pub fn stop(&mut self, mode: &str) -> Result<()> {
        if let Some(mut child) = self.child.take() {
            run(self.sandbox.command(postgres_program("pg_ctl")).args([
                "stop",
                "--pgdata=data",
                "--no-wait",
                "--mode",
                mode,
            ]))?;
            child.wait()?;
        }
        Ok(())
    }

    /// On the same port.
    pub fn resume(&mut self) -> Result<()> {
        let mut command = self.sandbox.command(postgres_program("postgres"));
        command
            .args([
                "-D",
                "data",
                "-h",
                "127.0.0.1",
                "-k",
                "",
                "-p",
                &self.port.to_string(),
            ])
            .args(&self.settings);
        self.child = Some(self.sandbox.serve(&mut command)?);
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.stop("immediate");
    }
}
