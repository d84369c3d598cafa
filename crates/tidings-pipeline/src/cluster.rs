//! This node among the others that share its database. On SQLite the node is alone, and holds every
//! partition for ever.
//!
//! Organizations are divided into *partitions*. Any node commits an organization's events, but only
//! the node that *holds* its partition sends them. A node holds partitions through its *lease*, a
//! row in the database that runs out unless it is renewed. Each write to deliveries first locks
//! that row, which is called the *fence*, so no partition changes hands during the write.
//!
//! Each commit leaves a *notice*, by which the other nodes learn of it. A node is *fresh* if it has
//! read the notices within [`FRESHNESS`].
//!
//! [`Member`](crate::membership::Member) keeps the lease and reads the notices. [`Cluster`] is the
//! handle through which the rest of the server asks about both.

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
    state: Arc<RwLock<NodeState>>,
}

/// What this node knows of its own place in the cluster. The deadlines are on the monotonic clock,
/// and count from before the database was asked.
pub(crate) struct NodeState {
    /// The id of the lease. Each new lease has a new id.
    pub node: NodeId,
    /// The partitions that this node sends for. Its lease may have more, which it is giving up.
    pub held: Partitions,
    /// Whether the last renewal found no other live node.
    pub is_alone: bool,
    pub leased_until: Instant,
    pub fresh_until: Instant,
    /// Whether the last try to poll the notices and renew the lease failed.
    pub is_failing: bool,
    /// Cancelled when the lease is lost or given up. After that, the lease is not renewed.
    pub lease_ended: CancellationToken,
}

impl NodeState {
    /// The state of a node that has yet to take a lease, with a new id for it.
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            node: NodeId(rand::random()),
            held: Partitions::NONE,
            is_alone: false,
            leased_until: now,
            fresh_until: now,
            is_failing: false,
            lease_ended: CancellationToken::new(),
        }
    }

    pub fn is_leased(&self) -> bool {
        Instant::now() < self.leased_until && !self.lease_ended.is_cancelled()
    }
}

impl Cluster {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            state: Arc::new(RwLock::new(NodeState::new())),
        }
    }

    /// The id of this node's lease. It changes whenever the node takes a new one.
    pub fn node_id(&self) -> NodeId {
        self.state().node
    }

    /// Whether there may be other nodes.
    pub(crate) fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    pub fn is_fresh(&self) -> bool {
        !self.store.is_shared() || Instant::now() < self.state().fresh_until
    }

    /// Whether this node has a lease, can renew it and is fresh. A node that is out of touch sends
    /// nothing, or will soon stop sending.
    pub fn is_in_touch(&self) -> bool {
        if !self.store.is_shared() {
            return true;
        }
        let state = self.state();
        state.is_leased() && !state.is_failing && Instant::now() < state.fresh_until
    }

    /// The partitions that this node sends for.
    pub fn held_partitions(&self) -> Partitions {
        if self.store.is_shared() {
            self.state().held
        } else {
            Partitions::ALL
        }
    }

    /// Whether this node is sure that it sends for the organization, and so that no other node
    /// does.
    pub(crate) fn sends_for(&self, organization: OrganizationSerial) -> bool {
        self.is_fresh() && self.held_partitions().contains(organization)
    }

    /// Has the other nodes read the notices now, and not at their next poll.
    pub(crate) fn notify_peers(&self) {
        if let Some(listener) = self.store.commit_listener()
            && !self.state().is_alone
        {
            listener.notify();
        }
    }

    /// Whether the store lists any node other than this one.
    pub(crate) async fn has_peers(&self, tx: &Tx) -> Result<bool> {
        let this_node = self.state().node;
        if !self.store.is_shared() {
            return Ok(false);
        }
        let nodes = tx.nodes().await?;
        Ok(nodes.iter().any(|node| node.id != this_node))
    }

    /// Runs a write to deliveries. `work` gets the partitions that this node holds, which stay its
    /// own until the commit. Returns `None`, with nothing done, if they do not include `needed`, if
    /// there are none, or if the lease has run out.
    ///
    /// If `work` changes waiting deliveries, it must first call [`Tx::lock_deliveries`].
    pub(crate) async fn write_as_holder<T, F>(
        &self,
        needed: Partitions,
        work: impl FnOnce(Tx, Partitions) -> F + Send + 'static,
    ) -> Result<Option<T>, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        self.write_fenced(&self.store, needed, work).await
    }

    /// As [`write_as_holder`](Self::write_as_holder), for a write that is one organization's and
    /// takes its turn. The organization's deliveries are locked for it.
    pub(crate) async fn write_for<T, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx, Partitions) -> F + Send + 'static,
    ) -> Result<Option<T>, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let store = self.store.on_behalf_of(organization);
        let locked = async move |tx: Tx, held| {
            tx.lock_deliveries([organization]).await?;
            work(tx, held).await
        };
        self.write_fenced(&store, Partitions::of(organization), locked)
            .await
    }

    async fn write_fenced<T, F>(
        &self,
        store: &Store,
        needed: Partitions,
        work: impl FnOnce(Tx, Partitions) -> F + Send + 'static,
    ) -> Result<Option<T>, StoreError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let cluster = self.clone();
        let fenced = async move |tx: Tx| {
            let held = cluster.held_partitions();
            let holds_enough = !held.is_empty() && (needed - held).is_empty();
            if !holds_enough || !cluster.fence(&tx).await? {
                return Ok(None);
            }
            work(tx, held).await.map(Some)
        };
        store.write(fenced).await
    }

    /// Locks this node's lease until `tx` ends. Returns false if the lease is gone, in which case
    /// `tx` must not write to deliveries.
    pub(crate) async fn fence(&self, tx: &Tx) -> Result<bool> {
        if !self.store.is_shared() {
            return Ok(true);
        }

        let node = self.state().node;
        let lease_ended = self.state().lease_ended.clone();
        if !tx.fence(node).await? {
            lease_ended.cancel();
        }
        Ok(!lease_ended.is_cancelled())
    }

    /// Runs `work` for as long as this node has its lease, and returns `None` if the lease runs out
    /// first. The lease is checked before each poll of `work`, so a node that was frozen past its
    /// lease sends not a byte more when it wakes.
    pub(crate) async fn while_leased<T>(
        &self,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> Option<T> {
        if !self.store.is_shared() {
            return Some(work.await);
        }

        let lease_ended = self.state().lease_ended.clone();
        let checked_work = poll_fn(|context| {
            let is_leased = self.state().is_leased();
            if is_leased {
                work.as_mut().poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        });
        lease_ended
            .run_until_cancelled(checked_work)
            .await
            .flatten()
    }

    /// Treats the lease as gone, which stops the attempts in flight.
    pub(crate) fn end_lease(&self) {
        self.state().lease_ended.cancel();
    }

    pub(crate) fn state(&self) -> RwLockReadGuard<'_, NodeState> {
        self.state.read()
    }

    pub(crate) fn update_state(&self, update: impl FnOnce(&mut NodeState)) {
        update(&mut self.state.write());
    }
}
