//! A *change* is a transaction that alters settings: endpoints, organizations, plans, credentials
//! or the catalogue.
//!
//! By the time a change is answered, no request is let in and no attempt is started on the old
//! settings. That holds for other nodes too. They act only on what they have checked within
//! [`FRESHNESS`], so the answer waits that long if it concerns them.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use tidings_core::envelope::Actor;
use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Time};
use tidings_events::{
    draft::Draft,
    error::{Error, Result},
    report::SystemEvent,
};
use tidings_store::{Notice, Store, StoreError, Tx};

use crate::{
    append::{EventWriter, Exhaustion},
    clock::Clock,
    cluster::{Cluster, FRESHNESS},
    directory::{Directory, Snapshot},
    effects::{AfterCommit, Effects},
    quota::{MAX_WAIT, Quota},
    settings::{CurrentSettings, Settings},
    vault::{Vault, master_key},
};

/// Runs changes.
pub struct Changes {
    pub store: Store,
    pub clock: Clock,
    pub vault: Vault,
    pub settings: CurrentSettings,
    pub cluster: Cluster,
    pub directory: Arc<Directory>,
    pub writer: EventWriter,
    pub after_commit: Arc<AfterCommit>,
    pub queue: ChangeQueue,
}

/// Lets each organization have one change at a time in the store's write queue.
pub struct ChangeQueue(Quota);

impl Default for ChangeQueue {
    fn default() -> Self {
        Self(Quota::new("changes waiting", 1, 64))
    }
}

/// A change in progress. It dereferences to its transaction.
pub struct Change {
    tx: Tx,
    pub now: Time,
    changes: Arc<Changes>,
    pending: Arc<Mutex<Pending>>,
}

/// What a change has asked to be done at its end.
#[derive(Default)]
struct Pending {
    notice: Notice,
    drafts: Vec<(OrganizationSerial, Draft)>,
    /// The revised organizations for which an attempt could start at any moment.
    backlogged: Vec<OrganizationSerial>,
    /// The settings that the change goes by instead of the node's, if it has reloaded them.
    settings: Option<Arc<Settings>>,
}

/// A change that is ready to commit.
struct Finished {
    effects: Effects,
    backlogged: Vec<OrganizationSerial>,
    outdates_peers_caches: bool,
}

impl Changes {
    /// Runs `work` in one transaction, and applies its effects.
    ///
    /// Changes take turns by `acting_organization`, which is the one in which the caller acts, or
    /// else the operator's.
    pub async fn run<T, E, F>(
        self: &Arc<Self>,
        acting_organization: OrganizationSerial,
        work: impl FnOnce(Change) -> F + Send + 'static,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: From<StoreError> + From<Error> + Send + 'static,
    {
        let changes = self.clone();
        let transaction = async move |tx: Tx| {
            master_key::lock_settings(&tx, &changes.vault).await?;
            let pending = Arc::<Mutex<Pending>>::default();
            let change = Change {
                tx: tx.clone(),
                now: changes.clock.now(),
                changes: changes.clone(),
                pending: pending.clone(),
            };
            let value = work(change).await?;

            let pending = std::mem::take(&mut *pending.lock());
            let finished = changes.finish(&tx, pending).await?;
            Ok::<_, E>((value, finished))
        };

        let permit = self
            .queue
            .0
            .acquire_within(MAX_WAIT, acting_organization, 1)
            .await?;
        // The transaction then has only this change to add to the organization's snapshot.
        self.directory.load(acting_organization).await?;

        let changes = self.clone();
        let store = self.store.on_behalf_of(acting_organization);
        // This runs in a task of its own, so that a caller who hangs up cannot come between the
        // commit and its effects.
        let task = tokio::spawn(async move {
            let (value, finished) = store.write(transaction).await?;
            drop(permit);
            changes.put_in_force(finished).await;
            Ok(value)
        });
        task.await.map_err(|_| Error::Stopping)?
    }

    /// The last steps inside the transaction.
    async fn finish(&self, tx: &Tx, pending: Pending) -> Result<Finished, StoreError> {
        let Pending {
            notice,
            drafts,
            backlogged,
            ..
        } = pending;
        let handovers = self.writer.append_system_events(tx, drafts).await?;
        let snapshots = self.directory.each_current(tx, &notice.revised).await?;
        tx.announce(&notice).await?;

        let outdates_caches = notice.access || notice.catalog || !notice.erased_in.is_empty();
        Ok(Finished {
            outdates_peers_caches: outdates_caches && self.cluster.has_peers(tx).await?,
            backlogged,
            effects: Effects {
                notice: Some(notice),
                snapshots,
                handovers,
                ..Effects::default()
            },
        })
    }

    async fn put_in_force(&self, finished: Finished) {
        self.after_commit.apply(finished.effects).await;

        let is_sent_by_peer = |&organization: &_| !self.cluster.sends_for(organization);
        if finished.outdates_peers_caches || finished.backlogged.iter().any(is_sent_by_peer) {
            tokio::time::sleep(FRESHNESS).await;
        }
    }
}

impl Deref for Change {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx
    }
}

impl Change {
    pub fn settings(&self) -> Arc<Settings> {
        let reloaded = self.pending.lock().settings.clone();
        reloaded.unwrap_or_else(|| self.changes.settings.get())
    }

    /// Makes the rest of this change go by the settings that its transaction sees, which this node
    /// may not follow yet.
    pub async fn reload_settings(&self) -> Result<()> {
        let settings = self.changes.settings.seen_by(&self.tx).await?;
        self.pending.lock().settings = Some(settings);
        Ok(())
    }

    pub fn clock(&self) -> &Clock {
        &self.changes.clock
    }

    /// The vault, whose key this change has found to be the store's.
    pub fn vault(&self) -> &Vault {
        &self.changes.vault
    }

    /// An organization's settings as this change has left them so far.
    pub async fn snapshot(&self, organization: OrganizationSerial) -> Result<Arc<Snapshot>> {
        let directory = &self.changes.directory;
        Ok(directory.current(&self.tx, organization).await?)
    }

    /// Begins a change to an organization, its plan or its endpoints, and returns the new version
    /// of its settings.
    pub async fn revise(&self, organization: OrganizationSerial) -> Result<i64> {
        let version = self
            .advance_version(organization)
            .await?
            .ok_or(Error::NotFound("organization"))?;
        // With nothing waiting, the next attempt comes with a commit, which brings the settings
        // along.
        let has_backlog = self.changes.store.is_shared()
            && !self
                .organizations_with_backlog(&[organization])
                .await?
                .is_empty();

        let mut pending = self.pending.lock();
        pending.notice.revised.push(organization);
        if has_backlog {
            pending.backlogged.push(organization);
        }
        Ok(version)
    }

    /// Whether this node holds the organization's partition. If so, it does until this change ends, and
    /// no node records an outcome of the organization's meanwhile. Call it before [`revise`](Self::revise).
    pub async fn lock_as_holder(&self, organization: OrganizationSerial) -> Result<bool> {
        let cluster = &self.changes.cluster;
        let is_holder =
            cluster.held_partitions().contains(organization) && cluster.fence(&self.tx).await?;
        if is_holder {
            self.lock_deliveries([organization]).await?;
        }
        Ok(is_holder)
    }

    /// Stores events with this change. They are routed by the settings as it leaves them.
    pub fn publish(&self, drafts: impl IntoIterator<Item = (OrganizationSerial, Draft)>) {
        self.pending.lock().drafts.extend(drafts);
    }

    /// Publishes a `system.` event about this change. It has no `author` if Tidings itself or its
    /// configuration made the change.
    pub fn report(
        &self,
        organization: OrganizationSerial,
        author: Option<Box<Actor>>,
        report: SystemEvent,
    ) {
        if let Some(draft) = report.with_actor(author).to_draft() {
            self.publish([(organization, draft)]);
        }
    }

    /// Exhausts what is waiting for one endpoint, or for all of the organization's. `version` is
    /// the one that [`revise`](Self::revise) returned.
    pub async fn give_up(
        &self,
        organization: OrganizationSerial,
        endpoint: Option<EndpointSerial>,
        reason: ErrorCode,
        version: i64,
    ) -> Result<()> {
        let count = self
            .cut_off(organization, endpoint, reason, version)
            .await?;
        let exhaustion = Exhaustion::by_cutoff(organization, endpoint, reason, count);
        let drafts = Exhaustion::drafts(&self.changes.directory, self, &[exhaustion]).await?;
        self.publish(drafts);
        Ok(())
    }

    /// Notes that a credential, a source or an organization is gone. `owner` is the organization
    /// that it belonged to, which for an operator key is the operator's.
    pub fn access_revoked(&self, owner: OrganizationSerial) {
        let notice = &mut self.pending.lock().notice;
        notice.access = true;
        notice.revoked_in.push(owner);
    }

    /// Notes that a resend or a replay waits for the node that sends.
    pub fn recovery_asked(&self) {
        self.pending.lock().notice.recovery = true;
    }

    /// Notes that an erasure waits for the node that holds its organization.
    pub(crate) fn erasure_asked(&self) {
        self.pending.lock().notice.erasure = true;
    }

    /// Notes that no node may go on showing its copies of the organization's events.
    pub(crate) fn events_erased(&self, organization: OrganizationSerial) {
        self.pending.lock().notice.erased_in.push(organization);
    }

    /// Notes that the installation's stored settings have changed.
    pub fn installation_changed(&self) {
        self.pending.lock().notice.installation = true;
    }

    pub fn catalog_changed(&self) {
        self.pending.lock().notice.catalog = true;
    }
}
