//! An empty PostgreSQL database for one test. It is removed when the test drops it.

use std::{
    env,
    io::{Error, Result},
    path::Path,
    process::{self, Command},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::{
    Postgres,
    programs::{postgres_program, run},
};

/// The environment variable that holds the port of the server that this crate's binary has started.
/// When it is set, the test suites run on PostgreSQL.
pub const PORT_VARIABLE: &str = "TIDINGS_TESTBED_PORT";

pub struct Database {
    pub port: u16,
    pub name: String,
}

impl Database {
    /// Creates a database on the test suite's server. Returns `None` if the suite runs on SQLite.
    pub fn for_suite() -> Result<Option<Self>> {
        let Ok(port) = env::var(PORT_VARIABLE) else {
            return Ok(None);
        };
        let port = port.parse().map_err(Error::other)?;
        Self::create(port).map(Some)
    }

    /// Creates a database for a test that has no meaning without PostgreSQL. Fails if the suite
    /// runs on SQLite.
    pub fn required() -> Result<Self> {
        Self::for_suite()?.ok_or_else(|| {
            Error::other("this test needs PostgreSQL; run it with `cargo test-postgres`")
        })
    }

    pub(crate) fn create(port: u16) -> Result<Self> {
        static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(0);

        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        let database = Self {
            port,
            name: format!("test_{}_{number}", process::id()),
        };
        let sql = format!("CREATE DATABASE {}", database.name);
        query(port, "postgres", &sql)?;
        Ok(database)
    }

    /// Returns the same database on a standby of its server. Dropping either value drops the
    /// database, if that value's server is a primary.
    pub fn on_standby(&self, standby: &Postgres) -> Self {
        Self {
            port: standby.port,
            name: self.name.clone(),
        }
    }

    pub fn url(&self) -> String {
        url(self.port, &self.name)
    }

    /// Runs `sql` and returns a line for each row, with `|` between the columns. Tidings' tables
    /// can be named without their schema.
    pub fn query(&self, sql: &str) -> Result<String> {
        query(self.port, &self.name, sql)
    }

    /// Returns everything in the database, as SQL.
    pub fn dump(&self) -> Result<String> {
        let mut pg_dump = Command::new(postgres_program("pg_dump"));
        pg_dump.arg(self.url());
        run(&mut pg_dump)
    }

    /// Returns the SQL that creates the schema `tidings` with empty tables.
    pub fn dump_definitions(&self) -> Result<String> {
        let mut pg_dump = Command::new(postgres_program("pg_dump"));
        pg_dump
            .args(["--schema-only", "--schema=tidings"])
            .arg(self.url());
        run(&mut pg_dump)
    }

    /// Runs a file of SQL, such as the output of [`Database::dump`].
    pub fn load_sql(&self, file: &Path) -> Result<()> {
        let mut psql = Command::new(postgres_program("psql"));
        psql.arg(self.url())
            .args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"])
            .arg("--file")
            .arg(file);
        run(&mut psql)?;
        Ok(())
    }

    /// Dumps the schema `tidings`, with its data, to `file` in `pg_dump`'s custom format.
    pub fn dump_to(&self, file: &Path) -> Result<()> {
        let mut pg_dump = Command::new(postgres_program("pg_dump"));
        pg_dump
            .args(["--format=custom", "--schema=tidings"])
            .arg(self.url())
            .arg("--file")
            .arg(file);
        run(&mut pg_dump)?;
        Ok(())
    }

    /// Restores a file that [`Database::dump_to`] wrote.
    pub fn restore_from(&self, file: &Path) -> Result<()> {
        let mut pg_restore = Command::new(postgres_program("pg_restore"));
        pg_restore
            .args(["--no-owner", "--single-transaction"])
            .args(["--dbname", &self.url()])
            .arg(file);
        run(&mut pg_restore)?;
        Ok(())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let _ = query(self.port, "postgres", &sql);
    }
}

fn url(port: u16, database_name: &str) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/{database_name}")
}

/// Runs `sql` in the named database of the server on `port`.
pub(crate) fn query(port: u16, database_name: &str, sql: &str) -> Result<String> {
    let mut psql = Command::new(postgres_program("psql"));
    // A test's own statements must not wait for a standby that the test has stopped.
    let options = "-c search_path=public,tidings -c synchronous_commit=local";
    psql.env("PGOPTIONS", options)
        .arg(url(port, database_name))
        .args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"])
        .args(["--command", sql]);
    run(&mut psql)
}
