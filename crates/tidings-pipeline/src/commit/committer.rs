//! A publisher's side of a commit: routing its events, queueing them, and waiting for the answer.

use std::{sync::Arc, time::Duration};

use tidings_engine::OrganizationSerial;
use tidings_events::{
    accepted::Accepted,
    error::{Error, Result},
    publication::ParsedPublication,
};
use tidings_store::{Outcome, Store};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    batcher::GROUP_ROWS,
    group::{Publication, Reply, Request},
    queues::{CommitQueues, Outcomes, Queues, Urgency},
};
use crate::{
    append::{Batch, Postponement},
    blocking::run_blocking_for,
    directory::Directory,
    quota::{MAX_WAIT, Quota},
    settings::CurrentSettings,
};

/// An organization has at most one group being written and one in line.
const ORGANIZATION_ROWS: usize = 2 * GROUP_ROWS;
/// How often a request tries again while its organization's fan-outs are being expanded.
const FAN_OUT_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The handle by which events and outcomes are queued for a commit.
pub struct Committer {
    queues: Arc<Queues>,
    directory: Arc<Directory>,
    settings: CurrentSettings,
    /// Bounds the queue of requests, in rows.
    backlog: Quota,
    /// Whether a request that is larger than a group is written beside the groups.
    writes_large_apart: bool,
}

impl Committer {
    pub fn new(
        directory: Arc<Directory>,
        settings: CurrentSettings,
        store: &Store,
    ) -> (Self, CommitQueues) {
        let queues = Arc::<Queues>::default();
        let committer = Self {
            queues: queues.clone(),
            directory,
            settings,
            writes_large_apart: store.is_shared(),
            backlog: Quota::new(
                "events waiting to be stored",
                ORGANIZATION_ROWS,
                256 * GROUP_ROWS,
            ),
        };
        (committer, CommitQueues(queues))
    }

    /// Returns when the events are on disk.
    pub async fn publish(
        &self,
        organization: OrganizationSerial,
        parsed: ParsedPublication,
    ) -> Result<Vec<Accepted>> {
        let mut publication = self.prepare(organization, parsed).await?;

        let deadline = Instant::now() + MAX_WAIT;
        loop {
            let postponement;
            (publication, postponement) =
                match self.submit(organization, publication, deadline).await? {
                    Reply::Answered(result) => return result,
                    Reply::Postponed(publication, postponement) => (publication, postponement),
                };

            let waits_for_fan_outs = matches!(postponement, Postponement::TooManyFanOuts);
            if Instant::now() >= deadline {
                return Err(Error::OrganizationOverQuota(if waits_for_fan_outs {
                    "deliveries waiting to be stored"
                } else {
                    "changes to its endpoints and resources for so large a request"
                }));
            }
            if waits_for_fan_outs {
                sleep(FAN_OUT_RETRY_INTERVAL).await;
            } else {
                publication = self
                    .reroute(organization, publication, postponement)
                    .await?;
            }
        }
    }

    /// Queues an outcome. The dispatcher is told when it is on disk.
    pub(crate) async fn record(&self, outcome: Outcome, urgency: Urgency) {
        if let Some(taken_rx) = self.queues.push_outcomes(Outcomes::One(outcome), urgency) {
            let _ = taken_rx.await;
        }
    }

    /// Queues the outcomes of a batch's members for one commit, so that no refill finds only some of them.
    pub(crate) async fn record_together(&self, outcomes: Vec<Outcome>, urgency: Urgency) {
        if let Some(taken_rx) = self
            .queues
            .push_outcomes(Outcomes::OfBatch(outcomes), urgency)
        {
            let _ = taken_rx.await;
        }
    }

    /// Routes and compresses the events, on another thread if that may take long.
    async fn prepare(
        &self,
        organization: OrganizationSerial,
        parsed: ParsedPublication,
    ) -> Result<Box<Publication>> {
        let snapshot = self.directory.load(organization).await?;
        let settings = self.settings.get();
        let is_quick = Batch::is_quick(&snapshot, &parsed.drafts, parsed.body_bytes);

        let prepare = move || {
            Box::new(Publication {
                batch: Batch::new(
                    snapshot,
                    parsed.drafts,
                    parsed.body_bytes,
                    &settings.event_defaults,
                ),
                is_batch: parsed.is_batch,
                key: parsed.key,
            })
        };
        if is_quick {
            Ok(prepare())
        } else {
            run_blocking_for(organization, prepare).await
        }
    }

    async fn reroute(
        &self,
        organization: OrganizationSerial,
        mut publication: Box<Publication>,
        postponement: Postponement,
    ) -> Result<Box<Publication>> {
        if let Postponement::NewSettings(snapshot) | Postponement::NewResources(snapshot, _) =
            &postponement
        {
            self.directory.remember(snapshot);
        }
        let settings = self.settings.get();
        run_blocking_for(organization, move || {
            publication
                .batch
                .reroute(postponement, &settings.event_defaults);
            publication
        })
        .await
    }

    async fn submit(
        &self,
        organization: OrganizationSerial,
        publication: Box<Publication>,
        deadline: Instant,
    ) -> Result<Reply> {
        let rows = publication.batch.rows();
        // Such a request takes its organization's whole share. Otherwise a group could hold another of
        // that organization's, and would wait for the stream's lock.
        let is_written_apart = self.writes_large_apart && rows > GROUP_ROWS;
        let amount = if is_written_apart {
            ORGANIZATION_ROWS
        } else {
            rows
        };

        let max_wait = deadline.saturating_duration_since(Instant::now());
        let _permit = self
            .backlog
            .acquire_within(max_wait, organization, amount)
            .await?;

        let (reply_tx, reply_rx) = oneshot::channel();
        let request = Request {
            organization,
            publication,
            rows,
            _permit,
            reply: reply_tx,
        };
        self.queues.push_request(request, is_written_apart)?;
        reply_rx.await.map_err(|_| Error::Stopping)
    }
}
