//! The purposes that a transaction can have, and the methods of [`Store`] that start the less
//! common ones.
//!
//! A transaction's purpose decides which queue it waits in, so that one kind of work cannot delay
//! another. On PostgreSQL it also decides the isolation level and the timeouts. SQLite has only
//! three queues: one for reads, one for the search index, and the writer's for everything else.

use crate::{Result, Store, Tx};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// An ordinary write.
    Write,
    /// Appends events, which any node may do at any time.
    Append,
    /// Writes the search index. It has its own queue, so that it does not delay the writes of
    /// deliveries.
    Index,
    /// Writes data that sending does not depend on, such as the inboxes and the audit log. On
    /// PostgreSQL it has its own queue, so that it does not delay the writes of deliveries.
    Secondary,
    /// An ordinary read.
    Read,
    /// Takes, renews or gives up a node's lease. It shares a queue only with [`Purpose::Poll`], so
    /// that no backlog of requests can cost a node its lease.
    Lease,
    /// Reads what other nodes have committed.
    Poll,
    /// A migration, a copy or similar work, which may take any length of time.
    Maintenance,
    /// Reads or writes the outbox table, which is in the application's own schema.
    Outbox,
}

impl Store {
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
}
