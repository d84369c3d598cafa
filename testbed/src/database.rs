//! An empty database for one test.

use std::{
    io::{Error, Result},
    path::Path,
    process::{self, Command},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    Postgres,
    sandbox::{postgres_program, run},
};

/// The port of the server that this crate's program has started. With it set, the suites run on
/// PostgreSQL.
pub const VARIABLE: &str = "TIDINGS_TESTBED_PORT";

pub struct Database {
    pub port: u16,
    pub name: String,
}

impl Database {
    /// `None` if the suites are running on SQLite.
    pub fn for_suite() -> Result<Option<Self>> {
        std::env::var(VARIABLE)
            .ok()
            .map(|port| Self::create(port.parse().map_err(Error::other)?))
            .transpose()
    }

    /// For a test that has no meaning without PostgreSQL.
    pub fn required() -> Result<Self> {
        Self::for_suite()?.ok_or_else(|| {
            Error::other("this test needs PostgreSQL; run it with `cargo test-postgres`")
        })
    }

    pub(crate) fn create(port: u16) -> Result<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let database = Self {
            port,
            name: format!("test_{}_{}", process::id(), COUNT.fetch_add(1, Relaxed)),
        };
        database.ask("postgres", &format!("CREATE DATABASE {}", database.name))?;
        Ok(database)
    }

    /// The same database on a standby of its server. Dropping either value drops the database, if
    /// its server is a primary.
    pub fn on(&self, standby: &Postgres) -> Self {
        Self {
            port: standby.port,
            name: self.name.clone(),
        }
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{}", self.port, self.name)
    }

    /// A line for each row, with `|` between its columns. Tidings' tables need no schema's name.
    pub fn query(&self, sql: &str) -> Result<String> {
        self.ask(&self.name, sql)
    }

    /// All that it holds, as SQL.
    pub fn dump(&self) -> Result<String> {
        run(Command::new(postgres_program("pg_dump")).arg(self.url()))
    }

    /// The reverse of [`Database::dump`].
    pub fn load(&self, file: &Path) -> Result<()> {
        let mut psql = Command::new(postgres_program("psql"));
        run(psql
            .arg(self.url())
            .args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file"])
            .arg(file))
        .map(drop)
    }

    /// Writes Tidings' schema with `pg_dump`, in its custom format.
    pub fn dump_to(&self, file: &Path) -> Result<()> {
        let mut dump = Command::new(postgres_program("pg_dump"));
        run(dump
            .args(["--format=custom", "--schema=tidings", &self.url(), "--file"])
            .arg(file))
        .map(drop)
    }

    /// The reverse of [`Database::dump_to`], with `pg_restore`.
    pub fn restore_from(&self, file: &Path) -> Result<()> {
        let mut restore = Command::new(postgres_program("pg_restore"));
        run(restore
            .args([
                "--no-owner",
                "--single-transaction",
                "--dbname",
                &self.url(),
            ])
            .arg(file))
        .map(drop)
    }

    fn ask(&self, name: &str, sql: &str) -> Result<String> {
        query(self.port, name, sql)
    }
}

/// Runs `sql` in the database `name` of the server on `port`.
pub(crate) fn query(port: u16, name: &str, sql: &str) -> Result<String> {
    let mut psql = Command::new(postgres_program("psql"));
    psql.env("PGOPTIONS", "-c search_path=public,tidings")
        .arg(format!("postgres://postgres@127.0.0.1:{port}/{name}"));
    run(psql.args([
        "--no-psqlrc",
        "--quiet",
        "--no-align",
        "--tuples-only",
        "--command",
        sql,
    ]))
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.ask(
            "postgres",
            &format!("DROP DATABASE {} WITH (FORCE)", self.name),
        );
    }
}
