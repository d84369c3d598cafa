//! Publishing the rows of the application's `tidings_outbox` table.
//!
//! The *drain* is the task that does so. In each *round* it reads the pending rows, publishes them,
//! and records what became of each.
//!
//! A row is removed only after its events are on disk, and they have its id. So a row that is read
//! again, after a crash or by two nodes around a takeover, is a duplicate, and nothing needs a
//! lock.
//!
//! A row that cannot be published gets an `error`, which takes it out of the queue. If it only came
//! before its organization or its resource, it [waits](waiting), and is [put back](requeue) once
//! that exists.

mod counts;
mod deleted;
mod publish;
mod requeue;
mod waiting;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tidings_events::{error::Result, publication::MAX_BODY_BYTES};
use tidings_pipeline::{
    catalog::CurrentCatalog, cluster::Cluster, hold::StoreHold, metrics::Metrics,
};
use tidings_store::{Outbox, OutboxRow, Store};
use tokio::{task::JoinSet, time::sleep};

use self::{deleted::IdOwner, publish::RowResult, requeue::Requeuer};
use crate::events::Publishing;

pub use self::{
    counts::RowCounts,
    deleted::{OutboxGuard, record_outbox_in_use},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

const INVALID_ID_ERROR: &str = "There is no such organization, and none can have that id";

/// The task that publishes the outbox's rows. Every node runs it, but only the one that holds the
/// first partition does any work.
#[derive(Clone)]
pub struct OutboxDrain {
    pub store: Store,
    pub cluster: Cluster,
    pub hold: StoreHold,
    pub catalog: CurrentCatalog,
    pub metrics: Arc<Metrics>,
    pub publishing: Arc<Publishing>,
}

impl OutboxDrain {
    /// Drains the outbox until the task is dropped.
    pub async fn run(self, outbox: Outbox) {
        let mut last_failure = None;
        let mut requeuer = Requeuer::new();
        loop {
            let result = self.step(&outbox, &mut requeuer).await;

            // A failure that persists is logged only once.
            let failure = result.as_ref().err().map(ToString::to_string);
            if failure != last_failure {
                log_state(failure.as_deref());
            }
            last_failure = failure;

            match result {
                Ok(true) => {}
                Ok(false) => sleep(POLL_INTERVAL).await,
                Err(_) => {
                    self.metrics.outbox_failures.inc();
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }

    /// Requeues a page of waiting rows and runs a round, if this node may. Returns whether there
    /// may be more to do at once.
    async fn step(&self, outbox: &Outbox, requeuer: &mut Requeuer) -> Result<bool> {
        let may_drain = self.cluster.held_partitions().has_first_partition()
            && self.cluster.is_fresh()
            && !self.hold.is_held();
        if !may_drain {
            return Ok(false);
        }

        let is_requeuing = requeuer.step(&self.store, outbox).await?;
        let had_rows = self.round(outbox).await?;
        Ok(is_requeuing || had_rows)
    }

    /// Runs one round, and returns whether there were any rows.
    async fn round(&self, outbox: &Outbox) -> Result<bool> {
        let mut by_organization = HashMap::<_, Vec<_>>::new();
        for row in outbox.pending_rows(MAX_BODY_BYTES).await? {
            by_organization
                .entry(row.organization.clone())
                .or_default()
                .push(row);
        }
        if by_organization.is_empty() {
            return Ok(false);
        }

        let results = self.publish_all(outbox, by_organization).await?;

        let rejected = results.iter().filter(|(_, result)| result.is_err()).count();
        if rejected > 0 {
            tracing::warn!(
                rows = rejected,
                "rows of the outbox were refused or must wait; the `error` of each says why"
            );
        }
        let labels: Vec<_> = results
            .iter()
            .map(|(_, result)| counts::result_label(result))
            .collect();
        outbox.record_results(results).await?;

        // The rows are counted only now, because a round that fails is repeated.
        for label in labels {
            let counter = self.metrics.outbox_results.with_label_values(&[label]);
            counter.inc();
        }
        Ok(true)
    }

    /// Publishes each organization's rows in a task of its own. The rows of an organization that
    /// does not exist get an error.
    async fn publish_all(
        &self,
        outbox: &Outbox,
        by_organization: HashMap<String, Vec<OutboxRow>>,
    ) -> Result<Vec<RowResult>> {
        let ids = by_organization.keys().map(String::as_str).collect();
        let owners = deleted::owners(&self.store, ids).await?;

        let mut results = Vec::new();
        let mut tasks = JoinSet::new();
        for (id, mut rows) in by_organization {
            let recipient = match owners.get(&id) {
                Some(IdOwner::First(organization)) => Ok(*organization),
                Some(IdOwner::Successor(organization, deletion)) => {
                    deleted::keep_successors_rows(&self.store, outbox, deletion, &mut rows).await?;
                    Ok(*organization)
                }
                Some(IdOwner::NotYet) => Err(waiting::for_organization()),
                Some(IdOwner::Deleted(_)) => Err(deleted::ERROR.into()),
                None => Err(INVALID_ID_ERROR.into()),
            };
            match recipient {
                Ok(organization) => {
                    tasks.spawn(self.clone().publish_rows(organization, rows));
                }
                Err(error) => {
                    for row in &rows {
                        results.push((row.position, Err(error.clone())));
                    }
                }
            }
        }

        for task_results in tasks.join_all().await {
            results.extend(task_results?);
        }
        Ok(results)
    }
}

/// Logs that the drain has begun to fail, or that it has recovered.
fn log_state(failure: Option<&str>) {
    match failure {
        Some(error) => tracing::error!(
            error,
            "the outbox cannot be drained, and will be tried again; `tidings outbox schema` prints \
             its table"
        ),
        None => tracing::info!("the outbox is being drained again"),
    }
}
