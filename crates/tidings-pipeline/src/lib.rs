//! What runs by itself in a node: committing events, dispatching deliveries, following the stream
//! with readers, sweeping, and keeping in step with the other nodes.
//!
//! There are two kinds of thing here. A *handle*, such as [`commit::Committer`] or
//! [`change::Changes`], is what the rest of the program calls. A *task*, such as
//! [`sweep::Sweeper`], has a `run` method that lasts as long as the server. Each names the handles
//! that it uses in its fields, and only the `tidings` crate, which builds them, knows them all.
//!
//! This crate knows no caller, permission or route. It is internal to the `tidings` program, and
//! its API may change in any release.

pub mod activity;
pub mod append;
pub mod audit_chain;
pub mod batch_loader;
pub mod blocking;
pub mod cache;
pub mod catalog;
pub mod change;
pub mod clock;
pub mod clock_watch;
pub mod cluster;
pub mod commit;
pub mod directory;
pub mod dispatch;
pub mod dispatch_handle;
pub mod effects;
pub mod erasure;
pub mod expansion;
pub mod filing;
pub mod hold;
pub mod idle;
mod inbox_removal;
pub mod installation;
pub mod live;
pub mod long_reads;
pub mod look;
pub mod membership;
pub mod metrics;
mod outcome;
pub mod plain_urls;
pub mod pull;
pub mod pull_signals;
pub mod quota;
pub mod readers;
pub mod recovery;
pub mod sender;
pub mod settings;
pub mod sweep;
mod turns;
pub mod unread;
pub mod vault;
pub mod write_probe;
