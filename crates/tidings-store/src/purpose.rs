//! The kinds of transaction that do not wait for each other, beside plain reads and writes.

use crate::{Result, Store, Tx};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Write,
    /// Of events, which any node may add at any time.
    Append,
    /// Of the search index, and of the inbox and the audit log. Neither holds up a delivery's
    /// write.
    Index,
    Aside,
    Read,
    /// These two share a turn of their own, so that no queue of requests can cost a node its lease.
    Lease,
    Poll,
    /// A migration or a copy, which may take any time.
    Upkeep,
    /// In the application's own schema.
    Outbox,
}

impl Store {
    /// As [`Store::write`], but beside this node's other writes. Only for what concerns nodes.
    pub async fn lease<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Lease, work).await
    }

    /// As [`Store::write`], but on PostgreSQL beside this node's other writes, as another node's
    /// would be.
    pub async fn append<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Append, work).await
    }

    /// As [`Store::read`], but behind no other read.
    pub async fn poll<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Poll, work).await
    }

    /// As [`Store::write`], for the inboxes and the audit log. On PostgreSQL it runs beside this
    /// node's other writes.
    pub async fn write_aside<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Aside, work).await
    }

    /// As [`Store::write`], with no limit on its time. Only for a store that no server is using.
    pub async fn upkeep<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Upkeep, work).await
    }
}
