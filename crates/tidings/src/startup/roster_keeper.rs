//! The task that keeps this node's configuration file in force while it runs, and retires the files
//! whose nodes have all gone. When that makes this node's file the newest, it stores this node's
//! settings. Only a node that has a file and shares its store runs it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tidings_engine::{OrganizationSerial, Time};
use tidings_pipeline::{
    change::{Change, Changes},
    clock::Clock,
    cluster::Cluster,
    installation::InstallationFollower,
};
use tidings_store::{NodeId, Store, StoreError, Tx};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    file_tables::{self, OwnFile},
    roster::{Roster, RosterEntry},
    start::{self, Startup},
};
use crate::config::{Config, GivenSettings};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a file stays in force with no node. It is enough for a node to restart, or to take a new
/// lease after a failover of the database has dropped all leases.
const RETIREMENT_DELAY: Duration = Duration::from_secs(15);
/// How long a stopping node tries to take itself off the roster.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct RosterKeeper {
    store: Store,
    clock: Clock,
    cluster: Cluster,
    changes: Arc<Changes>,
    installation: Arc<InstallationFollower>,
    own_file: Arc<OwnFile>,
    given: Arc<GivenSettings>,
    absences: Vec<Absence>,
}

/// A file that is in force, but none of whose nodes has a live lease.
struct Absence {
    file: RosterEntry,
    /// When this node first saw that, on the steady clock.
    since: Time,
}

impl RosterKeeper {
    /// Returns `None` if this node has no need of the task.
    pub fn new(config: &Config, startup: &Startup) -> Result<Option<Self>> {
        let changes = &startup.changes;
        if !changes.store.is_shared() {
            return Ok(None);
        }
        let keeper = OwnFile::of(config)?.map(|own_file| Self {
            store: changes.store.clone(),
            clock: changes.clock.clone(),
            cluster: changes.cluster.clone(),
            changes: changes.clone(),
            installation: startup.installation.clone(),
            own_file: own_file.into(),
            given: config.given.clone(),
            absences: Vec::new(),
        });
        Ok(keeper)
    }

    pub async fn run(mut self, stop: CancellationToken) {
        stop.run_until_cancelled(self.keep_polling()).await;

        // If this fails, the other nodes find that the lease is gone, as they do after a crash.
        let _ = timeout(LEAVE_TIMEOUT, self.leave()).await;
    }

    async fn keep_polling(&mut self) {
        let mut was_failing = false;
        loop {
            let result = self.poll().await;
            if let Err(error) = &result
                && !was_failing
            {
                tracing::warn!(
                    error = format!("{error:#}"),
                    "the nodes' configuration files could not be compared, and will be again"
                );
            }
            was_failing = result.is_err();
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn poll(&mut self) -> Result<()> {
        // An absence counts only while this node keeps seeing it. Whatever puts this node out of
        // touch may keep the other nodes away too.
        let earlier_absences = std::mem::take(&mut self.absences);
        if !self.cluster.is_in_touch() {
            return Ok(());
        }

        let (roster, live) = self.store.read(async |tx| read_roster(&tx).await).await?;
        let lease = self.cluster.node_id();
        let now = self.clock.steady();

        let mut is_on_roster = false;
        for file in roster.in_force() {
            if file.digest == self.own_file.digest {
                is_on_roster = file.has_lease(lease);
            } else if !live.iter().any(|&other| file.has_lease(other)) {
                let earlier = earlier_absences.iter().find(|seen| seen.file == *file);
                self.absences.push(Absence {
                    file: file.clone(),
                    since: earlier.map_or(now, |seen| seen.since),
                });
            }
        }

        let to_retire: Vec<_> = self
            .absences
            .iter()
            .filter(|absence| now.since(absence.since) >= RETIREMENT_DELAY)
            .map(|absence| absence.file.clone())
            .collect();
        let are_settings_due = roster.are_settings_due(&self.own_file.digest);
        if is_on_roster && to_retire.is_empty() && !are_settings_due {
            return Ok(());
        }

        let own_file = self.own_file.clone();
        let given = self.given.clone();
        let work =
            async move |change: Change| update(&change, &own_file, &given, lease, &to_retire).await;
        let before = self.changes.settings.get();
        let has_taken_over = self.changes.run(OrganizationSerial::OPERATOR, work).await?;
        if has_taken_over {
            self.installation.refresh().await?;
            let after = self.changes.settings.get();
            start::log_changes(&before.stored.values, &after.stored.values);
        }
        Ok(())
    }

    async fn leave(&self) -> Result<(), StoreError> {
        let lease = self.cluster.node_id();
        let own_file = self.own_file.clone();
        let leave = async move |tx: Tx| {
            tx.lock_settings().await?;
            let (mut roster, mut others) = read_roster(&tx).await?;
            others.retain(|&other| other != lease);
            roster.leave(&own_file.digest, &others);
            tx.store_config_file_roster(&roster).await
        };
        self.store.write(leave).await
    }
}

/// Returns the roster, and the leases that have not run out.
async fn read_roster(tx: &Tx) -> Result<(Roster, Vec<NodeId>), StoreError> {
    let roster = tx.config_file_roster().await?.unwrap_or_default();
    Ok((roster, live_leases(tx).await?))
}

async fn live_leases(tx: &Tx) -> Result<Vec<NodeId>, StoreError> {
    let nodes = tx.nodes().await?;
    let live = nodes.iter().filter(|node| node.is_live);
    Ok(live.map(|node| node.id).collect())
}

/// Enters this node's lease on the roster, retires files, and applies the tables that remain.
/// Returns whether this node's file has taken over the stored settings.
async fn update(
    change: &Change,
    own_file: &OwnFile,
    given: &GivenSettings,
    lease: NodeId,
    to_retire: &[RosterEntry],
) -> Result<bool> {
    let live = live_leases(change).await?;
    let mut takes_over = false;
    let edit = |roster: &mut Roster| {
        roster.enter(&own_file.digest, lease, &live);
        for file in to_retire {
            roster.retire(file);
        }
        takes_over = roster.claim_settings(&own_file.digest);
    };
    let has_other_files = file_tables::update_roster(change, own_file, edit).await?;

    if takes_over {
        start::take_over(change, given).await?;
    } else if has_other_files {
        // The default plan decides which plans must be kept, and it may just have changed.
        change.reload_settings().await?;
        file_tables::apply(change, &change.settings().stored).await?;
    }
    Ok(takes_over)
}
