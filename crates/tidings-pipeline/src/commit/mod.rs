//! From checked events to the disk.
//!
//! The [`CommitTask`] writes whatever is waiting in one durable transaction, again and again. What
//! it writes together is a *group*: publishers' requests, and the outcomes of attempts. A request
//! is answered only after the commit that holds it. It is stored whole or not at all, and never
//! fails because of another in its group.

mod group;
mod ledger;
mod queues;
mod task;

pub use queues::{CommitQueues, Committer};
pub use task::CommitTask;
