//! One organization's *job*: reading a few of its rows, publishing them, and recording what became
//! of each.

use std::{collections::HashSet, mem, sync::Arc};

use tidings_engine::OrganizationSerial;
use tidings_events::{
    error::{Error, Result},
    publication::MAX_BODY_BYTES,
};
use tidings_pipeline::{catalog::CurrentCatalog, metrics::Metrics};
use tidings_store::{Outbox, Store, StoreError};
use tokio::sync::{Semaphore, mpsc};

use super::{
    counts,
    deleted::{self, Clearer, IdOwner},
    publish::{RowPublisher, RowResult},
    requeue::ScanRequest,
    waiting,
};
use crate::events::Publishing;

/// Limits the memory of the rows that are each larger than a job's share.
pub(super) const MAX_OVERSIZE_BYTES: usize = 2 * MAX_BODY_BYTES;
/// Limits the jobs whose results are recorded in one transaction.
const MAX_JOBS_PER_WRITE: usize = 64;
/// Limits the jobs that read their rows at once, apart from the quiet ones. The others wait here
/// and not for a connection, where a quiet job would have to wait behind them all.
pub(super) const MAX_BUSY_READS: usize = Store::READERS - 1;

const LOCKED_ROW_ERROR: &str = "another transaction has locked a row of the outbox";
const INVALID_ID_ERROR: &str = "There is no such organization, and none can have that id";

pub(super) struct Job {
    /// The organization, as the rows name it.
    pub organization: String,
    /// The positions of the rows, in order.
    pub positions: Vec<i64>,
    /// If the job has a single row that is larger than its share, the size of that row.
    pub oversize_bytes: Option<usize>,
    /// The organization's count of failures when the job began.
    pub failures: u32,
    /// Whether the job has one of the places that are kept for quiet organizations.
    pub is_quiet: bool,
}

pub(super) struct FinishedJob {
    pub job: Job,
    /// The results that are still to be recorded.
    results: Vec<RowResult>,
    /// Why some of the rows are still pending.
    pub failure: Option<Error>,
}

/// What the jobs work with.
pub(super) struct JobRunner {
    pub store: Store,
    pub outbox: Outbox,
    pub catalog: CurrentCatalog,
    pub publishing: Arc<Publishing>,
    pub clearer: Clearer,
    /// Has a permit for each of the [`MAX_OVERSIZE_BYTES`].
    pub oversize_bytes: Semaphore,
    /// Has a permit for each of the [`MAX_BUSY_READS`].
    pub busy_reads: Semaphore,
}

impl JobRunner {
    /// Publishes a job's rows. They get an error if `owner`, which is the owner of the id that they
    /// name, is not an organization that exists.
    pub async fn run(&self, job: Job, owner: Option<IdOwner>) -> FinishedJob {
        let needs_clearing =
            matches!(&owner, Some(IdOwner::Successor(_, deletion)) if !deletion.outbox_cleared);
        let recipient = match owner {
            Some(IdOwner::First(organization) | IdOwner::Successor(organization, _)) => {
                Ok(organization)
            }
            Some(IdOwner::NotYet) => Err(waiting::for_organization()),
            Some(IdOwner::Deleted(_)) => Err(deleted::ERROR.to_owned()),
            None => Err(INVALID_ID_ERROR.to_owned()),
        };

        let mut results = Vec::new();
        let mut failure = None;
        match recipient {
            Ok(organization) => {
                let publish = self.publish(&job, organization, needs_clearing, &mut results);
                failure = publish.await.err();
            }
            Err(error) => {
                for &position in &job.positions {
                    results.push((position, Err(error.clone())));
                }
            }
        }
        FinishedJob {
            job,
            results,
            failure,
        }
    }

    async fn publish(
        &self,
        job: &Job,
        organization: OrganizationSerial,
        needs_clearing: bool,
        results: &mut Vec<RowResult>,
    ) -> Result<()> {
        // A predecessor's rows have an error after this, and so are not read below.
        if needs_clearing {
            self.clearer
                .clear_reused_ids(&self.store, &self.outbox)
                .await?;
        }

        // A row that is too large to publish is not read at all.
        let oversize_bytes = job.oversize_bytes.filter(|&bytes| bytes <= MAX_BODY_BYTES);
        let _permit = match oversize_bytes {
            Some(bytes) => {
                let permit = self.oversize_bytes.acquire_many(bytes as u32).await;
                Some(permit.map_err(|_| Error::Stopping)?)
            }
            None => None,
        };
        let read_permit = if job.is_quiet {
            None
        } else {
            let permit = self.busy_reads.acquire().await;
            Some(permit.map_err(|_| Error::Stopping)?)
        };
        let id = job.organization.clone();
        let positions = job.positions.clone();
        let rows = self
            .outbox
            .pending_rows(id, positions, MAX_BODY_BYTES)
            .await?;
        drop(read_permit);

        let publisher = RowPublisher {
            store: self.store.clone(),
            catalog: self.catalog.clone(),
            publishing: self.publishing.clone(),
            organization,
        };
        publisher.publish_rows(rows, results).await
    }
}

/// Records the results of the jobs that come from `finished`, and passes those jobs on to
/// `recorded`. The jobs that are waiting share a transaction.
pub(super) async fn record_results(
    outbox: &Outbox,
    metrics: &Metrics,
    scan_request: ScanRequest,
    mut finished: mpsc::Receiver<FinishedJob>,
    recorded: mpsc::Sender<Vec<FinishedJob>>,
) {
    loop {
        let mut jobs = Vec::new();
        if finished.recv_many(&mut jobs, MAX_JOBS_PER_WRITE).await == 0 {
            return;
        }

        let mut results = Vec::new();
        for job in &mut jobs {
            results.extend(mem::take(&mut job.results));
        }
        let has_waiting_rows = results.iter().any(|(_, result)| waiting::is_wait(result));
        match record(outbox, metrics, results).await {
            Ok(skipped) => fail_skipped(&mut jobs, &skipped),
            Err(error) => {
                for job in &mut jobs {
                    job.failure = Some(error.clone());
                }
            }
        }

        // What a row waits for may have been created, and scanned for, since its job looked.
        if has_waiting_rows {
            scan_request.set();
        }

        if recorded.send(jobs).await.is_err() {
            return;
        }
    }
}

/// Fails the jobs that have one of the `skipped` rows, so that they are tried again.
fn fail_skipped(jobs: &mut [FinishedJob], skipped: &HashSet<i64>) {
    for finished in jobs {
        let positions = &finished.job.positions;
        if positions.iter().any(|position| skipped.contains(position)) {
            finished.failure = Some(StoreError::Unusable(LOCKED_ROW_ERROR.into()).into());
        }
    }
}

/// Records and counts results. Returns the positions of the rows that were skipped as locked.
async fn record(
    outbox: &Outbox,
    metrics: &Metrics,
    results: Vec<RowResult>,
) -> Result<HashSet<i64>> {
    if results.is_empty() {
        return Ok(HashSet::new());
    }
    let skipped = outbox.record_results(results.clone()).await?;

    // The rows are counted only now, because those whose results are not recorded are tried again.
    let mut rejected = 0;
    for (position, result) in &results {
        if !skipped.contains(position) {
            let label = counts::result_label(result);
            metrics.outbox_results.with_label_values(&[label]).inc();
            rejected += usize::from(result.is_err());
        }
    }
    if rejected > 0 {
        tracing::warn!(
            rows = rejected,
            "rows of the outbox were refused or must wait; the `error` of each says why"
        );
    }
    Ok(skipped)
}
