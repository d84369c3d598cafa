//! Publishing the rows of the application's `tidings_outbox` table.
//!
//! The *drain* is the task that does so. In each *poll* it [finds](finder) the pending rows, and
//! gives a [job] to each organization that has some. An organization has one job at a time, which
//! keeps its rows in order. The jobs run side by side and no poll waits for them, so an
//! organization that is slow, or that has a large backlog, delays no other.
//!
//! A row is removed only after its events are on disk, and they have its id. So a row that is read
//! again, after a crash or by two nodes around a takeover, is a duplicate, and nothing needs a
//! lock.
//!
//! A row that cannot be published gets an `error`, which takes it out of the queue. If it only came
//! before its organization or its resource, it [waits](waiting), and is [put back](requeue) once
//! that exists.

mod backlog;
mod counts;
mod deleted;
mod failures;
mod finder;
mod job;
mod publish;
mod requeue;
mod schedule;
mod waiting;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use tidings_events::error::Result;
use tidings_pipeline::{
    catalog::CurrentCatalog, cluster::Cluster, hold::StoreHold, metrics::Metrics,
};
use tidings_store::{Outbox, OutboxSpan, Store};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use self::{
    deleted::Clearer,
    failures::FailureReporter,
    job::{FinishedJob, JobRunner},
    requeue::{Requeuer, ScanRequest},
    schedule::{Running, Schedule},
};
use crate::events::Publishing;

pub use self::{
    counts::RowCounts,
    deleted::{OutboxGuard, record_outbox_in_use},
};

/// The time between polls while rows are coming. A job that ends makes the next poll come at once.
const ACTIVE_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The time between polls once no row has come for [`IDLE_AFTER`].
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(50);
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// How often the requeuer is asked whether it has work.
const REQUEUE_INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How many messages each of the drain's channels holds.
const CHANNEL_CAPACITY: usize = 64;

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

/// The part of the drain that polls the table and starts the jobs.
struct Poller {
    drain: OutboxDrain,
    runner: Arc<JobRunner>,
    schedule: Schedule,
    failures: FailureReporter,
    running: Running,
    tasks: JoinSet<()>,
    last_job_at: Instant,
    finished_tx: mpsc::Sender<FinishedJob>,
    recorded_rx: mpsc::Receiver<Vec<FinishedJob>>,
    requeued_rx: mpsc::Receiver<Result<Vec<OutboxSpan>>>,
}

impl OutboxDrain {
    /// Drains the outbox until the task is dropped.
    pub async fn run(self, outbox: Outbox) {
        let (finished_tx, finished_rx) = mpsc::channel(CHANNEL_CAPACITY);
        let (recorded_tx, recorded_rx) = mpsc::channel(CHANNEL_CAPACITY);
        let (requeued_tx, requeued_rx) = mpsc::channel(CHANNEL_CAPACITY);
        let clearer = Clearer::default();
        let scan_request = ScanRequest::default();
        let requeuer = Requeuer::new(clearer.clone(), scan_request.clone());

        let runner = JobRunner {
            store: self.store.clone(),
            outbox: outbox.clone(),
            catalog: self.catalog.clone(),
            publishing: self.publishing.clone(),
            clearer,
            oversize_bytes: Semaphore::new(job::MAX_OVERSIZE_BYTES),
            busy_reads: Semaphore::new(job::MAX_BUSY_READS),
        };
        let poller = Poller {
            drain: self.clone(),
            runner: Arc::new(runner),
            schedule: Schedule::default(),
            failures: FailureReporter::new(self.metrics.clone()),
            running: HashMap::new(),
            tasks: JoinSet::new(),
            last_job_at: Instant::now(),
            finished_tx,
            recorded_rx,
            requeued_rx,
        };

        tokio::join!(
            poller.run(),
            job::record_results(
                &outbox,
                &self.metrics,
                scan_request,
                finished_rx,
                recorded_tx
            ),
            self.requeue(&outbox, requeuer, requeued_tx),
        );
    }

    fn may_drain(&self) -> bool {
        self.cluster.held_partitions().has_first_partition()
            && self.cluster.is_fresh()
            && !self.hold.is_held()
    }

    /// Puts back the rows whose wait is over, and tells the poller of them or of a failure.
    async fn requeue(
        &self,
        outbox: &Outbox,
        mut requeuer: Requeuer,
        requeued_tx: mpsc::Sender<Result<Vec<OutboxSpan>>>,
    ) {
        loop {
            if !self.may_drain() {
                sleep(REQUEUE_INTERVAL).await;
                continue;
            }

            // Sending cannot fail, since the poller lasts as long as this loop.
            match requeuer.step(&self.store, outbox).await {
                Ok(page) => {
                    if !page.rows.is_empty() {
                        let _ = requeued_tx.send(Ok(page.rows)).await;
                    }
                    if !page.has_more {
                        sleep(REQUEUE_INTERVAL).await;
                    }
                }
                Err(error) => {
                    let _ = requeued_tx.send(Err(error)).await;
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }
}

impl Poller {
    async fn run(mut self) {
        loop {
            match self.poll().await {
                Ok(has_more) => {
                    self.failures.note_success();
                    if !has_more {
                        self.wait().await;
                    }
                }
                Err(error) => {
                    self.failures.note_failure(&error);
                    sleep(PAUSE_AFTER_FAILURE).await;
                }
            }

            while let Ok(jobs) = self.recorded_rx.try_recv() {
                self.finish_jobs(jobs);
            }
            while let Ok(requeued) = self.requeued_rx.try_recv() {
                match requeued {
                    Ok(rows) => self.schedule.add_requeued(rows),
                    Err(error) => self.failures.note_failure(&error),
                }
            }
            while self.tasks.try_join_next().is_some() {}
        }
    }

    /// Starts the jobs that are due, if this node may. Returns whether there may be more to do at
    /// once.
    async fn poll(&mut self) -> Result<bool> {
        // The schedule is put back only if all goes well. Otherwise the next poll begins anew.
        let schedule = mem::take(&mut self.schedule);
        if !self.drain.may_drain() {
            return Ok(false);
        }
        let (schedule, plan) = schedule
            .poll(&self.runner.outbox, self.running.clone())
            .await?;

        let ids: BTreeSet<&str> = plan
            .jobs
            .iter()
            .map(|job| job.organization.as_str())
            .collect();
        let mut owners = deleted::owners(&self.drain.store, ids).await?;
        self.schedule = schedule;

        for job in plan.jobs {
            let owner = owners.remove(&job.organization);
            self.running.insert(job.organization.clone(), job.is_quiet);
            self.last_job_at = Instant::now();

            let runner = self.runner.clone();
            let finished_tx = self.finished_tx.clone();
            self.tasks.spawn(async move {
                let finished = runner.run(job, owner).await;
                // Sending fails only if the server is stopping. The rows are then read again later.
                let _ = finished_tx.send(finished).await;
            });
        }
        Ok(plan.has_more)
    }

    /// Waits until the next poll is due, or a job ends.
    async fn wait(&mut self) {
        let interval = if self.last_job_at.elapsed() < IDLE_AFTER {
            ACTIVE_POLL_INTERVAL
        } else {
            IDLE_POLL_INTERVAL
        };
        let recorded = timeout(interval, self.recorded_rx.recv()).await;
        if let Ok(Some(jobs)) = recorded {
            self.finish_jobs(jobs);
        }
    }

    fn finish_jobs(&mut self, jobs: Vec<FinishedJob>) {
        for finished in jobs {
            self.running.remove(&finished.job.organization);
            self.schedule.finish_job(&finished);
            if let Some(error) = &finished.failure {
                self.failures.note_failure(error);
            }
        }
    }
}
