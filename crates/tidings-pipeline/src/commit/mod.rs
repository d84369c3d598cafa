//! From checked events to the disk.
//!
//! The [`CommitTask`] writes what is waiting in one durable transaction, again and again. What it
//! writes together is a *group*: publishers' requests, and the outcomes of attempts. A group has a
//! limited size, and organizations take turns to fill it. A request is answered only after the
//! commit that holds it. It is stored whole or not at all, and never fails because of another in its
//! group.

mod batcher;
mod committer;
mod fair_queue;
mod group;
mod ledger;
mod queues;
mod task;

pub use committer::Committer;
pub use queues::CommitQueues;
pub(crate) use queues::Urgency;
pub use task::CommitTask;
