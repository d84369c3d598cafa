//! Carrying out resends and replays.
//!
//! Any node stores the request. The node that sends for the organization then queues the
//! deliveries, a slice at a time between commits, so nothing else writes to them meanwhile. Each
//! slice commits with its position, so a crash repeats and skips nothing.

mod replay;
mod resend;

use std::{collections::HashSet, ops::RangeInclusive, sync::Arc, time::Duration};

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions};
use tidings_events::error::Error;
use tidings_store::{Requeue, Result, Store, Tx};
use tokio::{sync::Notify, task::JoinSet, time::sleep};

use crate::{
    catalog::CurrentCatalog,
    clock::Clock,
    cluster::Cluster,
    directory::Directory,
    dispatcher::{Dispatcher, QueueEdit},
    effects::{AfterCommit, Effects},
    long_reads::LongReads,
    quota::Quota,
    settings::CurrentSettings,
};

/// For a wake-up that was lost, or a store that was away.
const INTERVAL: Duration = Duration::from_secs(5);
/// A job that must wait looks again after a pause, which doubles each time.
const PAUSES: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(1);
const CUTOFF_ROWS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lane {
    organization: OrganizationSerial,
    endpoint: EndpointSerial,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Job {
    Resends(Lane),
    /// With its id.
    Replay(Lane, String),
}

enum Step {
    GoOn,
    Wait,
    End,
}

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
    /// Notified when a resend or a replay may be waiting.
    pub wake: Arc<Notify>,
    pub quotas: RecoveryQuotas,
}

pub struct RecoveryQuotas {
    /// Gives each organization one slice at a time.
    steps: Quota,
    /// Allows one write at a time, which leaves the store to publishers in between.
    writes: Quota,
}

impl Default for RecoveryQuotas {
    fn default() -> Self {
        Self {
            steps: Quota::new("replays", 1, 64),
            writes: Quota::new("replays", 1, 1),
        }
    }
}

impl Recovery {
    pub async fn run(self: Arc<Self>) {
        let (mut known, mut tasks) = (HashSet::new(), JoinSet::new());
        loop {
            match self.jobs().await {
                Ok(jobs) => {
                    for job in jobs.into_iter().filter(|job| known.insert(job.clone())) {
                        tasks.spawn(self.clone().work(job));
                    }
                }
                Err(error) => tracing::error!(%error, "resends and replays could not be read"),
            }
            // A job that ends may have been asked for again meanwhile, so that too is a reason to
            // look.
            tokio::select! {
                Some(Ok(job)) = tasks.join_next() => drop(known.remove(&job)),
                () = self.wake.notified() => {}
                () = sleep(INTERVAL) => {}
            }
        }
    }

    async fn jobs(self: &Arc<Self>) -> Result<Vec<Job>> {
        let held = self.cluster.held();
        let read = async move |tx: Tx| {
            let resends = tx.endpoints_with_resends(held).await?.into_iter();
            let resends = resends.map(|(organization, endpoint)| {
                Job::Resends(Lane {
                    organization,
                    endpoint,
                })
            });
            let replays = tx.running_replays(held).await?.into_iter();
            let replays = replays.map(|(organization, endpoint, id)| {
                Job::Replay(
                    Lane {
                        organization,
                        endpoint,
                    },
                    id,
                )
            });
            Ok(resends.chain(replays).collect())
        };
        self.store.read(read).await
    }

    async fn work(self: Arc<Self>, job: Job) -> Job {
        let (Job::Resends(lane) | Job::Replay(lane, _)) = job;
        let mut pause = *PAUSES.start();
        while self.cluster.held().contains(lane.organization) {
            let step = async {
                // So that two replays do not both find an event missing.
                let _turn = self.quotas.steps.acquire(lane.organization, 1).await?;
                // A delivery that the lane has yet to be handed must not be changed under the
                // hand-over.
                let seen = self.dispatcher.seen(lane.organization).await;
                match &job {
                    Job::Resends(_) => resend::step(&self, lane, seen).await,
                    Job::Replay(_, id) => replay::step(&self, lane, id.clone(), seen).await,
                }
            };
            match step.await {
                Ok(Step::End) => break,
                Ok(Step::GoOn) => pause = *PAUSES.start(),
                Ok(Step::Wait) => {
                    sleep(pause).await;
                    pause = (2 * pause).min(*PAUSES.end());
                }
                Err(error) => {
                    tracing::error!(%error, "a resend or a replay failed, and will be tried again");
                    sleep(*PAUSES.end()).await;
                }
            }
        }
        job
    }

    /// Runs `queue`, which may change the deliveries among `sequences`, and tells the lane. It gets
    /// `None` if the endpoint takes no deliveries any more.
    async fn write<F>(
        self: &Arc<Self>,
        Lane {
            organization,
            endpoint,
        }: Lane,
        sequences: RangeInclusive<i64>,
        queue: impl FnOnce(Tx, Option<Requeue>) -> F + Send + 'static,
    ) -> Result<Step, Error>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let recovery = self.clone();
        let slice = async move |tx: Tx, _| {
            // So that no deactivation comes between the check and the commit.
            let version = tx
                .lock_streams(&[organization].into())
                .await?
                .pop()
                .map_or(i64::MAX, |stream| stream.version);
            // What was cut off must be in the history before it can be taken from there.
            if tx.sweep_endpoint_cutoff(endpoint, CUTOFF_ROWS).await? {
                return Ok(());
            }
            let (snapshot, now) = (
                recovery.directory.at(&tx, organization, version).await?,
                recovery.clock.now(),
            );
            let to = snapshot.taking(endpoint).map(|target| Requeue {
                endpoint,
                epoch: target.endpoint.epoch,
                is_ordered: target.endpoint.ordered,
                ticket: rand::random_range(1..i64::MAX),
                now,
                horizon: recovery.clock.last_trusted() - recovery.settings.get().retention,
            });
            queue(tx, to).await
        };
        let _turn = self.quotas.writes.acquire(organization, 1).await?;
        let result = self
            .cluster
            .write_as_holder(Partitions::of(organization), slice)
            .await;
        // Also after an error, since it may have committed.
        let edit = QueueEdit::Requeued {
            organization,
            endpoint,
            sequences,
        };
        self.after_commit.apply(Effects::of_editing(edit)).await;
        Ok(result?.map_or(Step::Wait, |()| Step::GoOn))
    }
}
