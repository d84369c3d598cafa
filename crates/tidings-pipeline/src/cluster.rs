//! This node among the others that share its database. On SQLite it is alone, and holds everything
//! for ever.
//!
//! Any node commits events; only the holder of an organization's partition sends them.
//! [`Member`](crate::membership::Member) keeps the lease and follows what others commit.
//! [`Cluster`] is what the rest of the server asks.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use parking_lot::{RwLock, RwLockReadGuard};
use tidings_engine::{OrganizationSerial, Partitions};
use tidings_store::{NodeId, Result, Store, StoreError, Tx};
use tokio_util::sync::CancellationToken;

/// A node starts no attempt and trusts no cache unless it has read the others' notices within this
/// time.
pub const FRESHNESS: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Cluster {
    store: Store,
    standing: Arc<RwLock<Standing>>,
}

/// Its times are on the monotonic clock, and count from before the database was asked.
pub(crate) struct Standing {
    pub node: NodeId,
    /// Those that it sends for. Its lease may have more, which it is giving up.
    pub held: Partitions,
    pub is_alone: bool,
    pub leased_until: Instant,
    pub fresh_until: Instant,
    /// Its last try to poll and to renew the lease failed.
    pub is_failing: bool,
    /// Once cancelled, the lease is not renewed.
    pub ended: CancellationToken,
}

impl Standing {
    pub(crate) fn new() -> Self {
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

    pub(crate) fn is_leased(&self) -> bool {
        Instant::now() < self.leased_until && !self.ended.is_cancelled()
    }
}

impl Cluster {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            standing: Arc::new(Standing::new().into()),
        }
    }

    pub(crate) fn standing(&self) -> RwLockReadGuard<'_, Standing> {
        self.standing.read()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Standing)) {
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
    pub fn notify_peers(&self) {
        self.store
            .commit_listener()
            .filter(|_| !self.standing().is_alone)
            .inspect(|bell| bell.notify());
    }

    pub async fn has_peers(&self, tx: &Tx) -> Result<bool> {
        let own = self.standing().node;
        Ok(self.store.is_shared() && tx.nodes().await?.iter().any(|node| node.id != own))
    }

    /// Runs a write to deliveries. `work` gets the partitions that this node holds, which stay its
    /// own until the commit. Returns `None`, with nothing done, unless they include `needed`.
    pub(crate) async fn write_as_holder<T, F>(
        &self,
        needed: Partitions,
        work: impl FnOnce(Tx, Partitions) -> F + Send + 'static,
    ) -> Result<Option<T>, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let cluster = self.clone();
        let fenced = async move |tx: Tx| {
            let held = cluster.held();
            let holds_enough = !held.is_empty() && (needed - held).is_empty();
            if !holds_enough || !cluster.fence(&tx).await? {
                return Ok(None);
            }
            work(tx, held).await.map(Some)
        };
        self.store.write(fenced).await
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
