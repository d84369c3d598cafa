//! A change of settings: one transaction, and then everything in memory that must follow it.
//!
//! By the time a change is answered, no request is let in and no attempt is started on the old
//! settings. That holds for other nodes too: they act only on what they have checked within
//! [`FRESHNESS`], so the answer waits that long.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use tidings_engine::{EndpointSerial, ErrorCode, OrganizationSerial, Time};
use tidings_store::{Notice, StoreError, Tx};

use crate::{
    app::App,
    cluster::FRESHNESS,
    error::{Error, Result},
    keys,
    operations::access::Caller,
    publish::{Draft, append_own},
    quota::PATIENCE,
    system::{Exhaustion, Report},
};

pub struct Change {
    tx: Tx,
    pub app: App,
    pub now: Time,
    effects: Arc<Mutex<Effects>>,
}

#[derive(Default)]
struct Effects {
    notice: Notice,
    drafts: Vec<(OrganizationSerial, Draft)>,
    /// Revised organizations for which an attempt could start at any moment.
    sending: Vec<OrganizationSerial>,
}

impl Deref for Change {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx
    }
}

impl Change {
    /// Runs in a task of its own, so that a caller who hangs up cannot come between the commit and
    /// its effects. Changes take turns by `asker`: the organization in which a permit acts, or else
    /// the operator's.
    pub async fn run<T, E, F>(
        app: &App,
        asker: OrganizationSerial,
        work: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: From<StoreError> + From<Error> + Send + 'static,
    {
        let (outer, app) = (app.clone(), app.clone());
        let transaction = async move |tx: Tx| {
            keys::lock_settings(&tx, &app.vault).await?;
            let effects = Arc::<Mutex<Effects>>::default();
            let value = work(Self {
                tx: tx.clone(),
                now: app.clock.now(),
                app: app.clone(),
                effects: effects.clone(),
            })
            .await?;
            let effects = std::mem::take(&mut *effects.lock());
            let handovers = append_own(&app, &tx, &effects.drafts).await?;
            let snapshots = app
                .directory
                .each_current(&tx, &effects.notice.revised)
                .await?;
            tx.announce(&effects.notice).await?;
            let others_cache = (effects.notice.access || effects.notice.catalog)
                && app.cluster.has_peers(&tx).await?;
            Ok::<_, E>((value, effects, handovers, snapshots, others_cache))
        };
        let turn = outer.quotas.changes.take_within(PATIENCE, asker, 1).await?;
        let whole = async move {
            let (value, effects, handovers, snapshots, others_cache) =
                outer.store.write(transaction).await?;
            drop(turn);
            outer.cluster.ring();
            outer.heed(&effects.notice);
            snapshots
                .iter()
                .for_each(|snapshot| outer.directory.remember(snapshot));
            outer.dispatcher.configure(snapshots).await;
            outer.hand_over(handovers, Vec::new()).await;
            if others_cache
                || effects
                    .sending
                    .iter()
                    .any(|&organization| !outer.cluster.sends_for(organization))
            {
                tokio::time::sleep(FRESHNESS).await;
            }
            Ok(value)
        };
        tokio::spawn(whole).await.map_err(|_| Error::Stopping)?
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
        let is_sending =
            self.app.store.is_shared() && !self.backlogged(&[organization]).await?.is_empty();
        let mut effects = self.effects.lock();
        effects.notice.revised.push(organization);
        effects.sending.extend(is_sending.then_some(organization));
        Ok(version)
    }

    /// Stores events with this change. They are routed by the settings as it leaves them.
    pub fn publish(&self, drafts: impl IntoIterator<Item = (OrganizationSerial, Draft)>) {
        self.effects.lock().drafts.extend(drafts);
    }

    /// With no `author`, it was Tidings itself, or its configuration.
    pub fn report(
        &self,
        organization: OrganizationSerial,
        author: Option<&Caller>,
        report: Report,
    ) {
        self.publish(
            report
                .by(author.map(Caller::author))
                .draft()
                .map(|draft| (organization, draft)),
        );
    }

    /// Exhausts what is waiting for one endpoint, or for all of the organization's. `version` is
    /// that of this change.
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
        self.publish(Exhaustion::drafts(&self.app, self, &[exhaustion]).await?);
        Ok(())
    }

    /// A credential, a source or an organization is gone.
    pub fn access_revoked(&self) {
        self.effects.lock().notice.access = true;
    }

    /// A resend or a replay waits for the node that sends.
    pub fn recovery_asked(&self) {
        self.effects.lock().notice.recovery = true;
    }

    /// The stored settings have changed.
    pub fn installation_changed(&self) {
        self.effects.lock().notice.installation = true;
    }

    pub fn catalog_changed(&self) {
        self.effects.lock().notice.catalog = true;
    }
}
