//! What Tidings remembers, on SQLite or PostgreSQL.
//!
//! Every query is a method of [`Tx`], written once in portable SQL. [`Store::write`] answers only
//! after its transaction is on disk; [`Store::read`] sees one snapshot.
//!
//! This crate is internal to the `tidings` program, and its API may change in any release. What it
//! has stored always opens in a later one.

mod ages;
mod cluster;
mod copy;
mod error;
mod format;
mod hold;
mod outbox;
mod postgres;
mod publishing;
mod purpose;
mod readers;
mod settings;
mod sql;
mod sqlite;
mod stream;
mod visit;
mod work;

use std::{path::Path, sync::Arc};

pub use ages::Retained;
pub use cluster::{Cursor, LEASE, Node, NodeId, Notice};
pub use copy::Progress;
pub use error::{Result, StoreError};
pub use outbox::{MarkedRow, Outbox, OutboxRow};
pub use postgres::{Bell, PostgresUrl};
pub use publishing::*;
use purpose::Purpose;
pub use readers::*;
pub use settings::*;
pub use sql::{Json, PAGE_BYTES, Page, PageRequest, Record, Stored, Tx, together};
pub use sqlite::backup;
pub use stream::*;
pub use visit::Location;

#[derive(Clone)]
pub struct Store(Database);

#[derive(Clone)]
enum Database {
    Sqlite(Arc<sqlite::Database>),
    Postgres(Arc<postgres::Database>),
}

impl Store {
    /// How many reads run at once.
    pub const READERS: usize = 4;

    /// Opens the SQLite database at `path`, creating or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(Database::Sqlite(sqlite::Database::open(path)?.into())))
    }

    /// Connects to PostgreSQL, and creates or migrates the schema `tidings` as needed.
    pub async fn connect(url: &PostgresUrl) -> Result<Self> {
        Ok(Self(Database::Postgres(
            postgres::Database::open(url).await?,
        )))
    }

    /// Whether other nodes may be using it too.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Database::Postgres(_))
    }

    /// `None` where nodes cannot wake each other, and only poll.
    pub fn bell(&self) -> Option<&Bell> {
        if let Database::Postgres(database) = &self.0 {
            database.bell.as_ref()
        } else {
            None
        }
    }

    /// Runs `work` in one transaction, which commits if it returns `Ok`. These run one at a time on
    /// a node. If the store is [unavailable](StoreError::Unavailable), it may have committed all
    /// the same.
    ///
    /// `work` must await nothing but the methods of its [`Tx`]. Once begun it runs to its end, even
    /// if the caller stops waiting.
    pub async fn write<T, E, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        self.run(Purpose::Write, work).await
    }

    /// Runs `work` on one snapshot, under the same rules as [`Store::write`].
    pub async fn read<T, E, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        self.run(Purpose::Read, work).await
    }

    async fn run<T, E, F>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        work::restore(self.run_erased(purpose, work::erase(work)).await)
    }

    async fn run_erased(&self, purpose: Purpose, work: work::Work) -> work::Done {
        match &self.0 {
            Database::Postgres(database) => database.run(purpose, work).await,
            Database::Sqlite(database) if purpose == Purpose::Read => {
                database.readers.run(work).await
            }
            Database::Sqlite(database) if purpose == Purpose::Index => {
                database.indexer.run(work).await
            }
            Database::Sqlite(database) => database
                .writer
                .run(work)
                .await
                .inspect(|_| database.checkpoints.committed()),
        }
    }

    /// Finishes the work that is queued and closes the files or connections.
    pub async fn close(&self) {
        match &self.0 {
            Database::Postgres(database) => database.close().await,
            Database::Sqlite(database) => {
                database.readers.close().await;
                database.indexer.close().await;
                database.checkpoints.close().await;
                database.writer.close().await;
            }
        }
    }
}
