//! *Recovery* is carrying out resends, replays and requests to retry.
//!
//! Any node stores the request. The node that sends for the organization then runs it as a *job*,
//! which queues the deliveries a slice at a time between commits, so nothing else writes to them
//! meanwhile. Each slice commits with the job's position, so a crash repeats and skips nothing.

mod job;
mod missing;
mod replay;
mod requeue;
mod resend;
mod retry;

use std::{collections::HashSet, sync::Arc, time::Duration};

use tidings_events::error::Result;
use tidings_store::{Store, Tx};
use tokio::{sync::Notify, task::JoinSet, time::sleep};

use job::{JobProgress, RecoveryJob};
pub use missing::MissingEvents;

use crate::{
    catalog::CurrentCatalog, clock::Clock, cluster::Cluster, directory::Directory,
    dispatch_handle::Dispatcher, effects::AfterCommit, long_reads::LongReads, quota::Quota,
    settings::CurrentSettings,
};

/// How often the store is read for jobs without a wake-up, in case one was lost or the store was
/// away.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A job that is blocked tries again after this pause, which doubles each time up to [`MAX_PAUSE`].
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The task that finds jobs, and runs each in a task of its own.
pub struct Recovery {
    pub store: Store,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub catalog: CurrentCatalog,
    pub cluster: Cluster,
    pub directory: Arc<Directory>,
    pub dispatcher: Dispatcher,
    pub after_commit: Arc<AfterCommit>,
    /// Notified when a job may be waiting.
    pub wake: Arc<Notify>,
    pub slices: SliceQuota,
}

/// Gives each organization's jobs one slice at a time.
pub struct SliceQuota(Quota);

impl Default for SliceQuota {
    fn default() -> Self {
        Self(Quota::new("replays", 1, 64))
    }
}

impl Recovery {
    pub async fn run(self: Arc<Self>) {
        let mut running = HashSet::new();
        let mut tasks = JoinSet::new();
        loop {
            let held = self.cluster.held_partitions();
            let read = async move |tx: Tx| RecoveryJob::read_all(&tx, held).await;
            match self.store.read(read).await {
                Ok(jobs) => {
                    for job in jobs {
                        let is_new = running.insert(job.clone());
                        if is_new {
                            tasks.spawn(self.clone().run_job(job));
                        }
                    }
                }
                Err(error) => tracing::error!(%error, "resends and replays could not be read"),
            }

            // The end of a job is a reason to look again too, since the same job may have been
            // asked for again meanwhile.
            tokio::select! {
                Some(Ok(ended_job)) = tasks.join_next() => {
                    running.remove(&ended_job);
                }
                () = self.wake.notified() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
        }
    }

    /// Runs a job until it has finished or its organization has gone to another node, and then
    /// gives the job back.
    async fn run_job(self: Arc<Self>, job: RecoveryJob) -> RecoveryJob {
        let organization = job.lane().organization;
        let mut pause = MIN_PAUSE;
        while self.cluster.held_partitions().contains(organization) {
            match self.queue_next_slice(&job).await {
                Ok(JobProgress::Finished) => break,
                Ok(JobProgress::Advanced) => pause = MIN_PAUSE,
                Ok(JobProgress::Blocked) => {
                    sleep(pause).await;
                    pause = (2 * pause).min(MAX_PAUSE);
                }
                Err(error) => {
                    tracing::error!(%error, "a resend or a replay failed, and will be tried again");
                    sleep(MAX_PAUSE).await;
                }
            }
        }
        job
    }

    async fn queue_next_slice(self: &Arc<Self>, job: &RecoveryJob) -> Result<JobProgress> {
        let lane = job.lane();
        // The permit is held from a slice's read to its write, so that two replays do not both find
        // the same event missing.
        let _permit = self.slices.0.acquire(lane.organization, 1).await?;
        // A delivery must not be changed while it is still on its way from its commit to its lane.
        // So a job keeps to the sequences that the lanes have been told of.
        let last_seen = self.dispatcher.last_seen_sequence(lane.organization).await;

        match job {
            RecoveryJob::Resends { .. } => resend::queue_next_slice(self, lane, last_seen).await,
            RecoveryJob::Retry { .. } => retry::queue_next_slice(self, lane, last_seen).await,
            RecoveryJob::Replay { id, .. } => {
                replay::queue_next_slice(self, lane, id.clone(), last_seen).await
            }
        }
    }
}
