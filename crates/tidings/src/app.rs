//! The parts of a running server, as they reach each other.

use std::{sync::Arc, time::Duration};

use tidings_engine::{OrganizationSerial, Partitions, Time};
use tidings_store::{Notice, Outcome, Store, StoreError, Tx};
use tokio::sync::Notify;

use crate::{
    activity::Activity,
    cache::Cache,
    catalog::Catalog,
    clock::Clock,
    cluster::Cluster,
    config::{Config, CurrentConfig},
    directory::Directory,
    dispatch::Dispatcher,
    egress::Egress,
    error::Result,
    installation::Installation,
    live::Live,
    metrics::Metrics,
    operations::access::Access,
    publish::{Committer, Handover},
    quota::Quota,
    readers::{Arrears, EVENT_WORK},
    schema::Schemas,
    vault::Vault,
};

pub type App = Arc<Parts>;

pub struct Parts {
    pub settings: CurrentConfig,
    pub installation: Installation,
    /// With no slash at its end.
    pub public_url: String,
    pub clock: Clock,
    pub store: Store,
    pub cluster: Cluster,
    pub vault: Vault,
    pub access: Access,
    pub catalog: Cache<(), Arc<Catalog>>,
    pub schemas: Schemas,
    pub directory: Directory,
    pub egress: Egress,
    pub committer: Committer,
    pub dispatcher: Dispatcher,
    pub activity: Activity,
    pub metrics: Metrics,
    pub arrears: Arrears,
    pub live: Live,
    pub quotas: Quotas,
    pub wakers: Wakers,
}

/// Each has a part look at the store now, and not at its next round.
#[derive(Default)]
pub struct Wakers {
    pub recovery: Notify,
    pub deactivation: Notify,
}

pub struct Quotas {
    /// Requests in progress, which bounds how many wait for any of the others.
    pub publishers: Quota,
    pub requests: Quota,
    pub operator_requests: Quota,
    /// Bytes of large answers, until they are written.
    pub answers: Quota,
    /// One at a time, so that commits of events come in between.
    pub changes: Quota,
    /// They wait for no customer's reads.
    pub scrapes: Quota,
    /// Bytes of large bodies, from when they are read until they are answered.
    pub bodies: Quota,
    /// Reads that a filter can make long. They leave a reader free for refills and credentials.
    pub long_reads: Quota,
    /// Slices of resends and replays, and their writes. One of those at a time leaves the store to
    /// publishers in between.
    pub recovery_steps: Quota,
    pub recovery_writes: Quota,
    /// Users marking their items, likewise.
    pub inbox_writes: Quota,
    /// Bytes of server-sent events, from when they are read until the last stream has written them.
    pub frames: Quota,
}

impl Quotas {
    /// With its streams, one customer can keep at most seven eighths of the `connections` from
    /// being closed.
    pub fn new(connections: usize) -> Self {
        let places = |what, parts: usize, most: usize| {
            Quota::new(
                what,
                (connections / parts).min(most),
                (connections / 2).min(2048),
            )
        };
        Self {
            publishers: places("publish requests in progress", 4, 1024),
            requests: places("requests in progress", 8, 256),
            operator_requests: places("of the operator's requests in progress", 8, 256),
            answers: Quota::new(
                "large answers that have yet to be read",
                32 << 20,
                128 << 20,
            ),
            changes: Quota::new("changes waiting", 1, 1),
            scrapes: Quota::new("scrapes", 1, 1),
            bodies: Quota::new("large bodies in progress", 32 << 20, 96 << 20),
            long_reads: Quota::new("reads waiting", 1, Store::READERS - 1),
            recovery_steps: Quota::new("replays", 1, 64),
            recovery_writes: Quota::new("replays", 1, 1),
            inbox_writes: Quota::new("changes to inboxes waiting", 1, 2),
            frames: Quota::new("events that streams have yet to read", 32 << 20, 128 << 20),
        }
    }
}

impl Parts {
    /// The settings as they are now. Another node's start may change those that the installation
    /// stores.
    pub fn config(&self) -> Arc<Config> {
        self.settings.get()
    }

    /// Whether what was accepted until `horizon` may still be deleted. Removing a large backlog
    /// takes long, and meanwhile the store may be held, the clock may leap, or a start may lengthen
    /// the `retention`.
    pub fn may_delete_until(&self, horizon: Time, retention: Duration) -> bool {
        !self.installation.is_held()
            && self
                .clock
                .trusted_now()
                .is_some_and(|now| horizon <= now - retention)
    }

    /// A read that may have to scan much of an organization's data.
    pub async fn long_read<T: Send + 'static, F>(
        &self,
        organization: OrganizationSerial,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        // The read goes on if its caller hangs up, so it holds the portion itself.
        let portion = self.quotas.long_reads.take(organization, 1).await?;
        self.store
            .read(async move |tx| (work(tx).await, drop(portion)).0)
            .await
    }

    /// A write to deliveries. `work` gets the partitions that this node holds, which stay its own
    /// until the commit. `None`, with nothing done, unless they include `needed`.
    pub async fn write_as_holder<T: Send + 'static, F>(
        self: &Arc<Self>,
        needed: Partitions,
        work: impl FnOnce(Tx, Partitions) -> F + Send + 'static,
    ) -> Result<Option<T>, StoreError>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let app = self.clone();
        let fenced = async move |tx: Tx| {
            let held = app.cluster.held();
            if held.is_empty() || !(needed - held).is_empty() || !app.cluster.fence(&tx).await? {
                return Ok(None);
            }
            work(tx, held).await.map(Some)
        };
        self.store.write(fenced).await
    }

    /// Tells all whom a commit concerns.
    pub async fn hand_over(&self, handovers: Vec<Handover>, outcomes: Vec<Outcome>) {
        for Handover {
            snapshot,
            sequences,
            events,
        } in &handovers
        {
            self.directory.remember(snapshot);
            self.metrics.accepted.inc_by(events.len() as u64);
            self.arrears.count(events.len() * EVENT_WORK);
            self.has_grown(snapshot.serial, *sequences.end());
        }
        if handovers
            .iter()
            .any(|handover| !self.cluster.sends_for(handover.snapshot.serial))
        {
            self.cluster.ring();
        }
        self.arrears.count(outcomes.len());
        self.activity.count(&outcomes);
        self.metrics.count(&outcomes);
        self.dispatcher.committed(handovers, outcomes).await;
    }

    fn has_grown(&self, organization: OrganizationSerial, head: i64) {
        self.live.advance(organization, head);
        if self.cluster.held().contains(organization) {
            self.arrears.note(organization);
        }
    }

    /// Drops what a change has outdated, and wakes whom it concerns.
    pub fn heed(&self, notice: &Notice) {
        notice
            .heads
            .iter()
            .for_each(|&(organization, head)| self.has_grown(organization, head));
        if notice.recovery {
            self.wakers.recovery.notify_one();
        }
        if notice.access {
            self.access.forget();
        }
        if notice.catalog {
            self.catalog.clear();
        }
    }

    pub fn forget_all(&self) {
        self.heed(&Notice {
            access: true,
            catalog: true,
            ..Notice::default()
        });
    }

    /// Before a request is let in. A node that is out of touch may have missed a revocation.
    pub fn forget_if_stale(&self) {
        if !self.cluster.is_fresh() {
            self.forget_all();
        }
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        let load = async {
            let entries = self.store.read(async |tx| tx.catalog().await).await?;
            Ok(Arc::new(
                Catalog::new(entries, &self.config(), &self.schemas).await,
            ))
        };
        self.catalog.get((), load).await
    }
}
