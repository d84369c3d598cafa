//! A node's membership among those that share a PostgreSQL store: keeping its lease, taking its
//! share of the partitions, and following what the others commit.
//!
//! [`cluster`](crate::cluster) defines these terms, and has the state that this module keeps up to
//! date.

mod follower;
mod lease;
mod member;

use std::sync::Arc;

use tidings_store::Store;

pub use member::Member;

use crate::{
    clock::Clock, cluster::Cluster, directory::Directory, dispatch_handle::Dispatcher,
    effects::AfterCommit, installation::InstallationFollower, vault::Vault,
};

/// The handles that a [`Member`] works with.
pub struct Membership {
    pub store: Store,
    pub clock: Clock,
    pub vault: Vault,
    pub cluster: Cluster,
    pub directory: Arc<Directory>,
    pub dispatcher: Dispatcher,
    pub installation: Arc<InstallationFollower>,
    pub after_commit: Arc<AfterCommit>,
}
