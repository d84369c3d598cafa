//! Each organization's settings in memory, as routing and sending need them.
//!
//! A *snapshot* is an organization, its plan's limits and its endpoints, as they were at one
//! version. It never changes. The version is kept in the row of the organization's stream, so a
//! transaction that reads that row knows whether the cached snapshot is current. A *target* is one
//! endpoint within a snapshot.

mod snapshot;
mod target;

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;
use tidings_engine::OrganizationSerial;
use tidings_store::{Result, Tx};

pub(crate) use snapshot::version_of;
pub use snapshot::{Snapshot, plan_of};
pub use target::{Target, retry_policy};

use crate::settings::CurrentSettings;

/// Caches the newest snapshot that this node has seen of each organization.
pub struct Directory {
    settings: CurrentSettings,
    snapshots: RwLock<HashMap<OrganizationSerial, Arc<Snapshot>>>,
}

impl Directory {
    pub fn new(settings: CurrentSettings) -> Self {
        Self {
            settings,
            snapshots: RwLock::default(),
        }
    }

    /// Returns a snapshot that is at least as new as what `tx` sees.
    pub async fn current(
        &self,
        tx: &Tx,
        organization: OrganizationSerial,
    ) -> Result<Arc<Snapshot>> {
        let version = version_of(tx.stream(organization).await?);
        self.at_version(tx, organization, version).await
    }

    /// As [`current`](Self::current), for each of several organizations in their order.
    pub(crate) async fn each_current(
        &self,
        tx: &Tx,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<Arc<Snapshot>>> {
        let streams = tx.streams(organizations).await?;

        let mut snapshots = Vec::new();
        for (stream, &organization) in streams.into_iter().zip(organizations) {
            let snapshot = self
                .at_version(tx, organization, version_of(stream))
                .await?;
            snapshots.push(snapshot);
        }
        Ok(snapshots)
    }

    /// As [`current`](Self::current), for a caller that has already read the `version` which `tx`
    /// sees. It makes no query if the cached snapshot is new enough.
    pub(crate) async fn at_version(
        &self,
        tx: &Tx,
        organization: OrganizationSerial,
        version: i64,
    ) -> Result<Arc<Snapshot>> {
        match self.cached(organization) {
            Some(cached) if cached.version >= version => Ok(cached),
            outdated => {
                let snapshot =
                    Snapshot::read(tx, &self.settings, organization, version, outdated).await?;
                Ok(Arc::new(snapshot))
            }
        }
    }

    /// Returns the newest snapshot that this node has seen, which may not be current.
    pub(crate) fn cached(&self, organization: OrganizationSerial) -> Option<Arc<Snapshot>> {
        self.snapshots.read().get(&organization).cloned()
    }

    /// Caches a snapshot, unless a newer one is cached. The snapshot's transaction must have
    /// committed, because the version of one that is rolled back will be given out again.
    pub(crate) fn remember(&self, snapshot: &Arc<Snapshot>) {
        let mut snapshots = self.snapshots.write();
        let cached = snapshots
            .entry(snapshot.serial)
            .or_insert_with(|| snapshot.clone());
        if cached.version < snapshot.version {
            *cached = snapshot.clone();
        }
    }

    pub(crate) fn clear(&self) {
        self.snapshots.write().clear();
    }
}
