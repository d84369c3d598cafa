//! What Tidings remembers.
//!
//! Every query is a method of [`Tx`], written once in portable SQL. [`Store::write`] answers only after its
//! transaction is on disk; [`Store::read`] sees one snapshot.
//!
//! This crate is internal to the `tidings` program, and its API may change in any release. What it has stored always
//! opens in a later one.

mod error;
mod settings;
mod sql;
mod sqlite;
mod stream;

use std::path::Path;

pub use error::{Result, StoreError};
pub use settings::*;
pub use sql::{Json, Page, PageRequest, Record, Stored, Tx};
pub use stream::*;

#[derive(Clone)]
pub struct Store(std::sync::Arc<sqlite::Database>);

impl Store {
    /// How many reads run at once.
    pub const READERS: usize = 4;

    /// Opens the SQLite database at `path`, creating or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self> {
        sqlite::Database::open(path).map(|database| Self(database.into()))
    }

    /// Runs `work` in one transaction, which commits if it returns `Ok`.
    ///
    /// `work` must await nothing but the methods of its [`Tx`]. Once begun it runs to its end, even if the caller
    /// stops waiting.
    pub async fn write<T, E, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        self.0.writer.run(work).await.inspect(|_| self.0.checkpoints.committed())
    }

    /// Runs `work` on one snapshot, under the same rules as [`Store::write`].
    pub async fn read<T, E, F>(&self, work: impl FnOnce(Tx) -> F + Send + 'static) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send,
        T: Send + 'static,
        E: From<StoreError> + Send + 'static,
    {
        self.0.readers.run(work).await
    }

    /// Finishes the work that is queued and closes the files.
    pub async fn close(&self) {
        self.0.readers.close().await;
        self.0.checkpoints.close().await;
        self.0.writer.close().await;
    }
}
