//! Where a test's store is: in a directory, or under `cargo test-postgres` in a database of its
//! own.

use std::path::PathBuf;

use tempfile::TempDir;
use tidings_testbed::Database;

use super::eventually;

pub struct Place {
    directory: TempDir,
    pub postgres: Option<Database>,
}

impl Place {
    pub fn new() -> Self {
        Self::on(Database::for_suite().unwrap())
    }

    pub fn on(postgres: Option<Database>) -> Self {
        Self {
            directory: tempfile::tempdir().unwrap(),
            postgres,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn url(&self) -> Option<String> {
        self.postgres.as_ref().map(Database::url)
    }

    /// For a test that has no meaning on SQLite.
    pub fn database(&self) -> &Database {
        self.postgres
            .as_ref()
            .expect("this test needs PostgreSQL; run it with `cargo test-postgres`")
    }

    pub fn sqlite(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.path("tidings-data/tidings.db")).unwrap();
        connection
            .execute(
                "ATTACH ?1 AS search",
                [self.path("tidings-data/tidings.search").to_str()],
            )
            .unwrap();
        connection
    }

    pub async fn until_read(&self) {
        let behind = "SELECT COUNT(*) FROM streams AS s
            WHERE sequence > (SELECT MIN(sequence) FROM positions WHERE organization = s.organization)
            OR sequence > COALESCE((SELECT sequence FROM search_positions WHERE organization = s.organization), 0)";
        eventually("the readers", async || {
            (self.number(behind) == 0).then_some(())
        })
        .await;
    }

    /// In SQL that both databases take.
    pub fn run(&self, sql: &str) {
        self.execute(sql, sql);
    }

    /// To see what the API does not show.
    pub fn number(&self, sql: &str) -> u32 {
        match &self.postgres {
            Some(database) => database.query(sql).unwrap().parse().unwrap(),
            None => self.sqlite().query_one(sql, [], |row| row.get(0)).unwrap(),
        }
    }

    /// To break things, in the dialect that fits.
    pub fn execute(&self, sqlite: &str, postgres: &str) {
        match &self.postgres {
            Some(database) => drop(database.query(postgres).unwrap()),
            None => self.sqlite().execute_batch(sqlite).unwrap(),
        }
    }

    /// Whether the text is anywhere in the store.
    pub fn holds(&self, text: &str) -> bool {
        if let Some(database) = &self.postgres {
            let (dump, hex) = (
                database.dump().unwrap(),
                String::from_iter(text.bytes().map(|byte| format!("{byte:02x}"))),
            );
            return dump.contains(text) || dump.contains(&hex);
        }
        let read =
            |name| String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap()).into_owned();
        read("tidings-data/tidings.db").contains(text)
            || read("tidings-data/tidings.db-wal").contains(text)
    }
}

/// A session of the test's own, which can hold a transaction open.
pub async fn session(database: &Database) -> tokio_postgres::Client {
    let (client, connection) = tokio_postgres::connect(&database.url(), tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(connection);
    client
}
