//! A change of settings: one transaction, and then everything in memory that must follow it.
//!
//! By the time a change is answered, no request is let in and no attempt is started on the old settings.

use std::{
    ops::Deref,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tidings_engine::{OrganizationSerial, Time};
use tidings_store::{StoreError, Tx};

use crate::{
    app::App,
    error::{Error, Result},
    publish::{Appender, Draft, Handover},
};

pub struct Change {
    tx: Tx,
    pub app: App,
    pub now: Time,
    effects: Arc<Mutex<Effects>>,
}

#[derive(Default)]
struct Effects {
    revised: Vec<OrganizationSerial>,
    handovers: Vec<Handover>,
    access: bool,
    catalog: bool,
}

impl Deref for Change {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx
    }
}

fn lock(effects: &Mutex<Effects>) -> MutexGuard<'_, Effects> {
    effects.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Change {
    /// Runs in a task of its own, so that a caller who hangs up cannot come between the commit and its effects.
    pub async fn run<T, E, F>(app: &App, work: impl FnOnce(Self) -> F + Send + 'static) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>> + Send,
        T: Send + 'static,
        E: From<StoreError> + From<Error> + Send + 'static,
    {
        let (outer, app) = (app.clone(), app.clone());
        let transaction = async move |tx: Tx| {
            let effects = Arc::<Mutex<Effects>>::default();
            let value =
                work(Self { tx: tx.clone(), now: app.clock.now(), app: app.clone(), effects: effects.clone() }).await?;
            let effects = std::mem::take(&mut *lock(&effects));
            let mut snapshots = Vec::new();
            for &organization in &effects.revised {
                snapshots.push(app.directory.current(&tx, organization).await?);
            }
            Ok::<_, E>((value, effects, snapshots))
        };
        let whole = async move {
            let (value, effects, snapshots) = outer.store.write(transaction).await?;
            if effects.access {
                outer.access.forget();
            }
            if effects.catalog {
                outer.catalog.clear();
            }
            snapshots.iter().for_each(|snapshot| outer.directory.remember(snapshot));
            outer.dispatcher.configure(snapshots).await;
            outer.dispatcher.committed(effects.handovers, Vec::new()).await;
            Ok(value)
        };
        tokio::spawn(whole).await.map_err(|_| Error::Stopping)?
    }

    /// Begins a change to an organization, its plan or its endpoints, and returns the new version of its settings.
    pub async fn revise(&self, organization: OrganizationSerial) -> Result<i64> {
        lock(&self.effects).revised.push(organization);
        self.advance_version(organization).await?.ok_or(Error::NotFound("organization"))
    }

    /// Stores an event with this change. It is routed by the settings as they stand now in the transaction.
    pub async fn publish(&self, organization: OrganizationSerial, draft: &Draft) -> Result<()> {
        let mut appender =
            Appender::open(&self.app, self, organization, self.now).await?.ok_or(Error::NotFound("organization"))?;
        appender.add(std::slice::from_ref(draft)).await?.map_err(|(_, error)| error)?;
        let handover = appender.finish().await?;
        lock(&self.effects).handovers.extend(handover);
        Ok(())
    }

    /// A credential, a source or an organization is gone.
    pub fn access_revoked(&self) {
        lock(&self.effects).access = true;
    }

    pub fn catalog_changed(&self) {
        lock(&self.effects).catalog = true;
    }
}
