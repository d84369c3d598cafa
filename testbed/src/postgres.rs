//! A PostgreSQL server.

use std::{io::Result, process::Child};

use crate::{
    Database,
    sandbox::{Sandbox, postgres_program, run},
};

pub struct Postgres {
    pub port: u16,
    sandbox: Sandbox,
    settings: Vec<String>,
    child: Option<Child>,
}

impl Postgres {
    /// Each setting is `name=value`. Each file is a name in its data directory, and a text.
    pub fn start(settings: &[&str], files: &[(&str, &str)]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let options =
            ["--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        run(sandbox.command(postgres_program("initdb")).args(options))?;
        files.iter().try_for_each(|(name, text)| sandbox.write(&format!("data/{name}"), text))?;
        let settings = settings.iter().map(|setting| format!("--{setting}")).collect();
        let mut postgres = Self { port: sandbox.port, sandbox, settings, child: None };
        postgres.resume().map(|()| postgres)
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
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]).args(&self.settings);
        self.child = Some(self.sandbox.serve(&mut command)?);
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.stop("immediate");
    }
}
