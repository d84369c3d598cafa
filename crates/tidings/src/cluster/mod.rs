//! This node among the others that share its database. On SQLite it is alone, and holds everything
//! for ever.
//!
//! Any node commits events; only the holder of an organization's partition sends them. [`Member`]
//! keeps the lease and follows what others commit. [`Cluster`] is what the rest of the server asks.

mod follow;
mod lease;
mod member;

use std::{
    future::poll_fn,
    pin::Pin,
    task::Poll,
    time::{Duration, Instant},
};

pub use member::Member;
use parking_lot::{RwLock, RwLockReadGuard};
use tidings_engine::{OrganizationSerial, Partitions};
use tidings_store::{NodeId, Result, Store, Tx};
use tokio_util::sync::CancellationToken;

/// A node starts no attempt and trusts no cache unless it has read the others' notices within this
/// time.
pub const FRESHNESS: Duration = Duration::from_secs(1);

pub struct Cluster {
    store: Store,
    standing: RwLock<Standing>,
}

/// Its times are on the monotonic clock, and count from before the database was asked.
struct Standing {
    node: NodeId,
    /// Those that it sends for. Its lease may have more, which it is giving up.
    held: Partitions,
    is_alone: bool,
    leased_until: Instant,
    fresh_until: Instant,
    /// Its last try to poll and to renew the lease failed.
    is_failing: bool,
    /// Once cancelled, the lease is not renewed.
    ended: CancellationToken,
}

impl Standing {
    fn new() -> Self {
        let (node, now, ended) = (
            NodeId(rand::random()),
            Instant::now(),
            CancellationToken::new(),
        );
        Self {
            node,
            held: Partitions::NONE,
            is_alone: false,
            leased_until: now,
            fresh_until: now,
            is_failing: false,
            ended,
        }
    }

    fn is_leased(&self) -> bool {
        Instant::now() < self.leased_until && !self.ended.is_cancelled()
    }
}

impl Cluster {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            standing: Standing::new().into(),
        }
    }

    fn standing(&self) -> RwLockReadGuard<'_, Standing> {
        self.standing.read()
    }

    fn update(&self, change: impl FnOnce(&mut Standing)) {
        change(&mut self.standing.write());
    }

    pub fn is_fresh(&self) -> bool {
        !self.store.is_shared() || Instant::now() < self.standing().fresh_until
    }

    /// Whether this node has a lease, can renew it and follows the other nodes. One that cannot
    /// sends nothing, or soon will.
    pub fn is_in_touch(&self) -> bool {
        if !self.store.is_shared() {
            return true;
        }
        let standing = self.standing();
        standing.is_leased() && !standing.is_failing && Instant::now() < standing.fresh_until
    }

    pub fn held(&self) -> Partitions {
        if self.store.is_shared() {
            self.standing().held
        } else {
            Partitions::ALL
        }
    }

    /// If so, no other node does.
    pub fn sends_for(&self, organization: OrganizationSerial) -> bool {
        self.is_fresh() && self.held().contains(organization)
    }

    /// Has the other nodes read the notices now, and not at their next poll.
    pub fn ring(&self) {
        self.store
            .bell()
            .filter(|_| !self.standing().is_alone)
            .inspect(|bell| bell.ring());
    }

    pub async fn has_peers(&self, tx: &Tx) -> Result<bool> {
        let own = self.standing().node;
        Ok(self.store.is_shared() && tx.nodes().await?.iter().any(|node| node.id != own))
    }

    /// Whether `tx` may write to the deliveries that this node was given.
    pub async fn fence(&self, tx: &Tx) -> Result<bool> {
        if !self.store.is_shared() {
            return Ok(true);
        }
        let (node, ended) = (self.standing().node, self.standing().ended.clone());
        if !tx.fence(node).await? {
            ended.cancel();
        }
        Ok(!ended.is_cancelled())
    }

    /// `None` if the lease ran out first. It is checked before each step, so a node that thaws
    /// sends not a byte more.
    pub async fn while_leased<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        if !self.store.is_shared() {
            return Some(work.await);
        }
        let ended = self.standing().ended.clone();
        let checked = poll_fn(|context| {
            let is_leased = self.standing().is_leased();
            if is_leased {
                work.as_mut().poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        });
        ended.run_until_cancelled(checked).await.flatten()
    }
}
