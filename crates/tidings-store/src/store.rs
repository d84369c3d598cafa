//! Opens either backend, and runs transactions on it.

use std::{path::Path, sync::Arc};

use crate::{
    CommitListener, PostgresUrl, Result, StoreError, Tx, postgres,
    postgres_schema::migrations,
    purpose::{MAX_CONCURRENT_READS, Purpose},
    sqlite,
    work::{self, ErasedResult, ErasedWork},
};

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
    pub const READERS: usize = MAX_CONCURRENT_READS;

    /// Opens the SQLite database at `path`, creating or migrating it as needed.
    pub fn open(path: &Path) -> Result<Self> {
        let database = sqlite::Database::open(path)?;
        Ok(Self(Database::Sqlite(Arc::new(database))))
    }

    /// Connects to PostgreSQL, and creates or migrates the schema `tidings` as needed.
    pub async fn connect(url: &PostgresUrl) -> Result<Self> {
        let database = postgres::Database::connect(url).await?;

        let migrate = async |connection| migrations::apply(&Tx::on_postgres(connection)).await;
        database.run(Purpose::Maintenance, migrate).await?;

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

    /// Like [`Store::write`], but does not wait for this node's other writes. Use it only for
    /// leases and other coordination between nodes.
    pub async fn write_lease<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Lease, work).await
    }

    /// Like [`Store::write`], for appending events. On PostgreSQL it runs concurrently with this
    /// node's other writes, just as another node's transaction would.
    pub async fn append<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Append, work).await
    }

    /// Like [`Store::read`], for following other nodes' commits. It does not queue behind ordinary
    /// reads.
    pub async fn poll<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Poll, work).await
    }

    /// Like [`Store::write`], for data that sending does not depend on, such as the inboxes and the
    /// audit log. On PostgreSQL it runs concurrently with this node's other writes.
    pub async fn write_secondary<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Secondary, work).await
    }

    /// Like [`Store::write`], but with no timeout. Use it only on a store that no server is using.
    pub async fn write_maintenance<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Maintenance, work).await
    }

    /// Runs `work` in one transaction, which waits in the queue for `purpose`.
    pub(crate) async fn run<T, E, F>(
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
            Database::Postgres(database) => {
                let work = move |connection| work(Tx::on_postgres(connection));
                database.run(purpose, work).await
            }
            Database::Sqlite(database) => {
                let work = move |connection| work(Tx::on_sqlite(connection));
                database.run(purpose, work).await
            }
        }
    }

    /// Rewrites SQLite's file, so that no earlier version of a row is left in its free space or its
    /// log. On PostgreSQL this does nothing, because the server vacuums its own files.
    pub async fn rewrite_file(&self) -> Result<()> {
        match &self.0 {
            Database::Sqlite(database) => database.vacuum().await,
            Database::Postgres(_) => Ok(()),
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
