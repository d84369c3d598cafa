//! Tidings' storage layer, on SQLite or PostgreSQL.
//!
//! Every query is a method of [`Tx`], written once in portable SQL. [`Store::write`] returns only
//! after its transaction is on disk, and [`Store::read`] sees one consistent snapshot.
//!
//! The modules are in layers, and each imports only from its own layer and the earlier ones:
//!
//! 1. `error`, `column`, `purpose`, `step_log` and `format` define what both databases have in common.
//! 2. `sqlite` and `postgres` are the backends. Each runs a closure in a transaction, and gives it
//!    the backend's own kind of connection.
//! 3. `sql` wraps either kind of connection in a [`Tx`], and `store` wraps either backend in a
//!    [`Store`]. `work`, `write_queue` and `postgres_schema` serve `store`.
//! 4. All the other modules hold queries. Among them, `stream` builds on `settings`, and `readers`
//!    and `publishing` build on `stream`. `erasing` builds on them all.
//!
//! This crate is internal to the `tidings` program, and its API may change in any release. What it
//! has stored always opens in a later one.

mod alerts;
mod cluster;
mod column;
mod copy;
mod erasing;
mod error;
mod format;
mod hold;
mod location;
mod outbox;
mod postgres;
mod postgres_schema;
mod publishing;
mod purpose;
mod readers;
mod retention_preview;
mod settings;
mod sql;
mod sqlite;
mod step_log;
mod store;
mod stream;
mod visibility;
mod work;
mod write_queue;

pub use alerts::{Alert, AlertKind, Mailing};
pub use cluster::{LEASE_DURATION, Node, NodeId, Notice, NoticeCursor, Pulled};
pub use column::Json;
pub use copy::CopyProgress;
pub use erasing::*;
pub use error::{Result, StoreError};
pub use location::Location;
pub use outbox::*;
pub use postgres::{CommitListener, PostgresUrl};
pub use publishing::*;
pub use readers::*;
pub use retention_preview::RetentionKind;
pub use settings::*;
pub use sql::{
    MAX_PAGE_BYTES, Order, Page, PageRequest, Record, Statements, Stored, Then, Tx, join_queries,
};
pub use sqlite::backup;
pub use step_log::StepLog;
pub use store::{GroupKind, GroupTurn, Store};
pub use stream::*;
pub use visibility::{
    DeliveryVisibility, HiddenInternal, ResourceScope, Visibility, VisibilityFacts,
};
