//! From a request to the disk.
//!
//! An event is checked before it comes near the store ([`read`]), and is answered only after the
//! commit that holds it ([`Committer`]). A request is stored whole or not at all, and never fails
//! because of another in its commit.

mod append;
mod committer;
mod draft;
pub mod idempotency;
mod ids;
pub mod message;
pub mod read;
mod resources;

pub use append::{Accepted, Handover, append_own};
pub use committer::Committer;
pub use draft::{Draft, IfUnknown};
pub use resources::{Description, details};
