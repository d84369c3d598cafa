//! Tidings' storage layer, on SQLite or PostgreSQL.
//!
//! Every query is a method of [`Tx`], written once in portable SQL. [`Store::write`] returns only
//! after its transaction is on disk, and [`Store::read`] sees one consistent snapshot.
//!
//! This crate is internal to the `tidings` program, and its API may change in any release. What it
//! has stored always opens in a later one.

mod cluster;
mod copy;
mod error;
mod format;
mod hold;
mod location;
mod outbox;
mod postgres;
mod publishing;
mod purpose;
mod readers;
mod retention_preview;
mod settings;
mod sql;
mod sqlite;
mod stream;
mod visibility;
mod work;

use std::{path::Path, sync::Arc};

pub use cluster::{LEASE_DURATION, Node, NodeId, Notice, NoticeCursor};
pub use copy::CopyProgress;
pub use error::{Result, StoreError};
pub use location::Location;
pub use outbox::{Outbox, OutboxRow, RejectedOutboxRow};
pub use postgres::{CommitListener, PostgresUrl};
pub use publishing::*;
use purpose::Purpose;
pub use readers::*;
pub use retention_preview::RetentionKind;
pub use settings::*;
pub use sql::{Json, MAX_PAGE_BYTES, Page, PageRequest, Record, Stored, Tx, join_queries};
pub use sqlite::backup;
pub use stream::*;
pub use visibility::Visibility;
use work::{ErasedResult, ErasedWork};

/// An open database. Clones share its connections.
#[derive(Clone)]
pub struct Store(Database);

#[derive(Clone)]
enum Database {
    Sqlite(Arc<sqlite::Database>),
    Postgres(Arc<postgres::Database>),
}

impl Store {
    /// The number of read transactions that can run at once.
    pub const READERS: usize = 4;

    /// Opens the SQLite database at `path`, creating or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self> {
        let database = sqlite::Database::open(path)?;
        Ok(Self(Database::Sqlite(Arc::new(database))))
    }

    /// Connects to PostgreSQL, and creates or migrates the schema `tidings` as needed.
    pub async fn connect(url: &PostgresUrl) -> Result<Self> {
        let database = postgres::Database::open(url).await?;
        Ok(Self(Database::Postgres(database)))
    }

    /// Whether other nodes may be using this database too, which is so on PostgreSQL.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Database::Postgres(_))
    }

    /// The listener through which nodes notify each other of commits. There is none on SQLite, nor
    /// behind a connection pooler, where nodes only poll.
    pub fn commit_listener(&self) -> Option<&CommitListener> {
        match &self.0 {
            Database::Postgres(database) => database.listener.as_ref(),
            Database::Sqlite(_) => None,
        }
    }

    /// Runs `work` in one transaction, which commits if `work` returns `Ok`. A node runs these
    /// transactions one at a time. If the error is [`StoreError::Unavailable`], the transaction may
    /// still have committed.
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
        let work = work::erase_types(work);
        let result = self.run_erased(purpose, work).await;
        work::restore_types(result)
    }

    async fn run_erased(&self, purpose: Purpose, work: ErasedWork) -> ErasedResult {
        match &self.0 {
            Database::Postgres(database) => database.run(purpose, work).await,
            Database::Sqlite(database) => database.run(purpose, work).await,
        }
    }

    /// Finishes the work that is queued and closes the files or connections.
    pub async fn close(&self) {
        match &self.0 {
            Database::Postgres(database) => database.close().await,
            Database::Sqlite(database) => database.close().await,
        }
    }
}
