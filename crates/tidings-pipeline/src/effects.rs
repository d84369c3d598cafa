//! What must happen in memory after a commit.
//!
//! A transaction only writes to the store, and returns its [`Effects`]. [`AfterCommit`] is the one
//! place that knows whom each of them concerns: the lanes, the caches, the readers, open streams, waiting workers,
//! the metrics and the other nodes. It is told in the same way of what other nodes have committed.

use std::{sync::Arc, time::Instant};

use tidings_engine::{OrganizationSerial, Partitions, scheduler::Inventory};
use tidings_store::{Notice, Outcome};
use tokio::sync::Notify;

use crate::{
    activity::Activity,
    append::Handover,
    cache::Caches,
    cluster::Cluster,
    directory::{Directory, Snapshot},
    dispatch_handle::{Dispatcher, Message, QueueEdit},
    live::LiveChannels,
    metrics::Metrics,
    pull_signals::PullSignals,
    unread::UnreadStreams,
};

/// What a transaction has done, as far as anything in memory must follow it.
#[derive(Default)]
#[must_use = "without `AfterCommit::apply`, deliveries stall and caches go stale"]
pub(crate) struct Effects {
    /// Set by a change of settings or of leases, with what it has announced to the other nodes.
    pub notice: Option<Notice>,
    /// The new settings of the organizations that were revised.
    pub snapshots: Vec<Arc<Snapshot>>,
    /// The events that were appended, with their deliveries.
    pub handovers: Vec<Handover>,
    /// The stream whose watermark has moved, and the sequence up to which it may now be sent.
    pub expanded_head: Option<(OrganizationSerial, i64)>,
    /// The outcomes of attempts that were recorded.
    pub outcomes: Vec<Outcome>,
    /// The outcomes of leases that were recorded. No lane knows of those.
    pub lease_outcomes: Vec<Outcome>,
    /// How waiting deliveries were changed behind their lanes.
    pub queue_edit: Option<QueueEdit>,
    /// An endpoint has become due to be deactivated, or has come to the end of an outage.
    pub is_endpoint_watch_due: bool,
}

impl Effects {
    pub fn of_appending(handovers: Vec<Handover>) -> Self {
        Self {
            handovers,
            ..Self::default()
        }
    }

    /// The effects of editing waiting deliveries. They are to be applied even if the transaction
    /// has failed, since it may have committed all the same.
    pub fn of_editing(edit: QueueEdit) -> Self {
        Self {
            queue_edit: Some(edit),
            ..Self::default()
        }
    }
}

/// Tells everything in memory what has been committed. Its fields are all that can be told.
pub struct AfterCommit {
    pub directory: Arc<Directory>,
    pub dispatcher: Dispatcher,
    pub cluster: Cluster,
    pub caches: Caches,
    pub live: Arc<LiveChannels>,
    pub pull_signals: Arc<PullSignals>,
    pub unread: Arc<UnreadStreams>,
    pub activity: Arc<Activity>,
    pub metrics: Arc<Metrics>,
    /// Has the task of resends and replays look at the store now, and not at its next round.
    pub wake_recovery: Arc<Notify>,
    /// Does the same for the task that watches endpoints' health.
    pub wake_endpoint_watch: Arc<Notify>,
    /// Does the same for the task that expands fan-outs.
    pub wake_expansion: Arc<Notify>,
    /// Does the same for the task that erases.
    pub wake_erasure: Arc<Notify>,
}

impl AfterCommit {
    /// Applies the effects of one of this node's commits. When this returns, no attempt starts on
    /// settings that the commit has replaced.
    pub(crate) async fn apply(&self, effects: Effects) {
        let Effects {
            notice,
            snapshots,
            mut handovers,
            expanded_head,
            outcomes,
            lease_outcomes,
            queue_edit,
            is_endpoint_watch_due,
        } = effects;

        // Workers may be waiting on any node.
        let pullable: Vec<_> = handovers
            .iter()
            .flat_map(Handover::pull_endpoints)
            .collect();
        self.pull_signals.wake(&pullable);
        let is_for_peer = |handover: &Handover| !self.cluster.sends_for(handover.snapshot.serial);
        if notice.is_some() || !pullable.is_empty() || handovers.iter().any(is_for_peer) {
            self.cluster.notify_peers();
        }
        if let Some(notice) = &notice {
            self.apply_notice(notice);
            // On PostgreSQL the lanes learn of this by their poll, as from any other node.
            if !self.cluster.is_shared() {
                self.count_pulled(notice).await;
            }
        }
        self.count_outcomes(&lease_outcomes);
        if is_endpoint_watch_due {
            self.wake_endpoint_watch.notify_one();
        }

        // The lanes get the new settings first, because the commit's events were routed by them.
        if !snapshots.is_empty() {
            self.remember(&snapshots);
            self.dispatcher.configure(snapshots).await;
        }
        if let Some(edit) = queue_edit {
            match &edit {
                QueueEdit::Requeued { endpoint, .. } => self.pull_signals.wake(&[*endpoint]),
                QueueEdit::Swept(endpoints) => self.pull_signals.wake(endpoints),
                QueueEdit::Rescheduled => self.pull_signals.wake_all(),
            }
            self.dispatcher.queues_edited(edit).await;
        }

        if let Some((organization, head)) = expanded_head {
            self.pull_signals.wake_in(&[organization]);
            self.dispatcher.expanded(organization, head).await;
        }

        if handovers.is_empty() && outcomes.is_empty() {
            return;
        }
        for Handover {
            snapshot,
            sequences,
            events,
            is_beyond_watermark,
            ..
        } in &handovers
        {
            self.directory.remember(snapshot);
            self.metrics.events_accepted.inc_by(events.len() as u64);
            self.unread.count_events(events.len());
            self.stream_grew(snapshot.serial, *sequences.end());
            if *is_beyond_watermark {
                self.wake_expansion.notify_one();
            }
        }
        handovers.retain(|handover| !handover.is_beyond_watermark);
        self.count_outcomes(&outcomes);
        self.dispatcher.committed(handovers, outcomes).await;
    }

    fn count_outcomes(&self, outcomes: &[Outcome]) {
        if !outcomes.is_empty() {
            self.unread.count_attempts(outcomes.len());
            self.activity.count_outcomes(outcomes);
            self.metrics.count_outcomes(outcomes);
        }
    }

    /// Has the lanes count leases against their plans' rates.
    async fn count_pulled(&self, notice: &Notice) {
        if !notice.pulled.is_empty() {
            self.dispatcher
                .send(Message::Pulled(notice.pulled.clone()))
                .await;
        }
    }

    /// Applies what all nodes have committed since the last poll of their notices. The lanes may go
    /// by this until `fresh_until`.
    pub(crate) async fn apply_polled(
        &self,
        notice: Notice,
        snapshots: Vec<Arc<Snapshot>>,
        fresh_until: Instant,
    ) {
        self.apply_notice(&notice);
        self.count_pulled(&notice).await;
        self.remember(&snapshots);
        self.dispatcher
            .polled(notice.heads, snapshots, fresh_until)
            .await;
    }

    /// This node now sends for `held`. `gained` is what waits in those that are new to it.
    pub async fn partitions_changed(&self, held: Partitions, gained: Inventory) {
        self.dispatcher.assign_partitions(held, gained).await;
        self.unread.mark_all();
        self.wake_recovery.notify_one();
        self.wake_endpoint_watch.notify_one();
        self.wake_expansion.notify_one();
        self.wake_erasure.notify_one();
    }

    /// Another node's start has changed the stored settings.
    pub(crate) fn settings_changed(&self) {
        self.caches.catalog.invalidate();
        self.wake_endpoint_watch.notify_one();
    }

    /// The store has been held or resumed, which makes every stream's sequence skip ahead.
    pub(crate) fn hold_changed(&self) {
        self.unread.mark_all();
    }

    /// This node has just joined, and may have missed any commit before that.
    pub(crate) fn commits_missed(&self) {
        self.caches.invalidate_all();
        self.live.end_all();
    }

    fn apply_notice(&self, notice: &Notice) {
        for &(organization, head) in notice.heads.iter().chain(&notice.unexpanded_heads) {
            self.stream_grew(organization, head);
        }
        if !notice.unexpanded_heads.is_empty() {
            self.wake_expansion.notify_one();
        }
        self.pull_signals.wake(&notice.pullable);
        self.pull_signals.wake_in(&notice.pullable_in);
        self.pull_signals.wake_in(&notice.revised);
        if notice.outage {
            self.wake_endpoint_watch.notify_one();
        }
        if notice.recovery {
            self.wake_recovery.notify_one();
        }
        if notice.erasure {
            self.wake_erasure.notify_one();
        }
        for &organization in &notice.erased_in {
            self.live.drop_frames(organization);
        }
        if notice.access {
            self.caches.access.invalidate_in(&notice.revoked_in);
        }
        if notice.catalog {
            self.caches.catalog.invalidate();
        }
    }

    fn stream_grew(&self, organization: OrganizationSerial, head: i64) {
        self.live.advance(organization, head);
        if self.cluster.held_partitions().contains(organization) {
            self.unread.mark(organization);
        }
    }

    fn remember(&self, snapshots: &[Arc<Snapshot>]) {
        for snapshot in snapshots {
            self.directory.remember(snapshot);
        }
    }
}
