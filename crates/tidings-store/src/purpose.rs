//! The purposes that a transaction can have.
//!
//! A transaction's purpose decides which queue it waits in, so that one kind of work cannot delay
//! another. On PostgreSQL it also decides the isolation level and the timeouts. SQLite has only
//! three queues: one for reads, one for the search index, and the writer's for everything else.

/// The number of [`Purpose::Read`] transactions that each backend runs at once.
pub(crate) const MAX_CONCURRENT_READS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// An ordinary write.
    Write,
    /// Appends events, which any node may do at any time.
    Append,
    /// Appends a batch of events that is too large for the other appends to wait behind.
    LargeAppend,
    /// Writes the search index. It has its own queue, so that it does not delay the writes of
    /// deliveries.
    Index,
    /// Writes data that sending does not depend on, such as the inboxes and the audit log. On
    /// PostgreSQL it has its own queue, so that it does not delay the writes of deliveries. In the
    /// outbox's database, it rejects an organization's whole backlog beside the usual writes.
    Secondary,
    /// An ordinary read.
    Read,
    /// Takes, renews or gives up a node's lease. It shares a queue only with [`Purpose::Poll`], so
    /// that no backlog of requests can cost a node its lease.
    Lease,
    /// A frequent, short read that must not wait behind the ordinary ones. In the store it reads
    /// what other nodes have committed, and in the outbox's database it looks for pending rows.
    Poll,
    /// A migration, a copy or similar work, which may take any length of time.
    Maintenance,
    /// The usual writes to the outbox table, which is in the application's own schema, and the
    /// count of its rows.
    Outbox,
}
