//! The handle by which the rest of the node talks to the task that owns the scheduler, which is in
//! [`dispatch`](crate::dispatch).

use std::{
    ops::RangeInclusive,
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::{
    EndpointSerial, OrganizationSerial, Partitions, Time,
    batch::{BatchGroup, BatchKey, BatchMember},
    key_order::{OrderBy, OrderKey},
    scheduler::{
        AttemptReport, Deliverable, DueDelivery, Inventory, Occupancy, Refill, RefillResult,
        Return, Sort,
    },
};
use tidings_events::formats::Format;
use tidings_store::{Delivery, Event, Outcome, Pulled, RequeueState};
use tokio::sync::{mpsc, oneshot};

use crate::{append::Handover, directory::Snapshot, outcome::scheduled_attempts, sender::Outgoing};

pub(crate) const MAX_QUEUED_MESSAGES: usize = 4096;

/// A delivery in a lane, with all that its next attempt needs.
pub(crate) struct Job {
    pub delivery: Delivery,
    pub requeue_state: RequeueState,
    /// The stored batch that the delivery is to be retried with.
    pub batch: Option<BatchKey>,
    /// The size of the delivery's body, if it has been measured for a batch.
    pub body_bytes: Option<usize>,
    /// `None` if memory was scarce, so that the attempt must read the event from the store.
    pub event: Option<Arc<Event>>,
    /// The least time for which the event's plan keeps the delivery.
    plan_retention: Duration,
}

impl Job {
    pub fn new(delivery: Delivery, requeue_state: RequeueState, event: Arc<Event>) -> Self {
        Self {
            delivery,
            requeue_state,
            batch: None,
            body_bytes: None,
            plan_retention: event.retention.of_deliveries(),
            event: Some(event),
        }
    }

    /// The job as the scheduler holds it. Its retention counts from `accepted_at`.
    pub fn into_due_delivery(self, accepted_at: Time) -> DueDelivery<Self> {
        DueDelivery::new(
            self.delivery.sequence,
            accepted_at,
            self.estimated_bytes(),
            self,
        )
    }

    /// Renders the body to learn its size, which is the same for every delivery of the event in this format.
    pub fn measure_body(&self) -> Option<usize> {
        let format = Format::find(&self.delivery.format)?;
        Some(
            format
                .render(self.delivery.id, self.event.as_ref()?)
                .bytes
                .len(),
        )
    }

    pub fn outgoing(&self) -> Outgoing<'_> {
        Outgoing {
            delivery: &self.delivery,
            event: self.event.as_deref(),
        }
    }

    fn estimated_bytes(&self) -> usize {
        size_of::<Self>() + self.event.as_deref().map_or(0, Event::estimated_bytes)
    }
}

impl Deliverable for Job {
    fn drop_event(&mut self) -> usize {
        // An erased event is small, and its attempt must know that there is nothing to send.
        self.event.take_if(|event| !event.is_erased);
        self.estimated_bytes()
    }

    fn min_retention(&self) -> Duration {
        self.plan_retention
    }

    fn order_key(&self, order_by: OrderBy) -> Option<OrderKey> {
        self.event.as_ref()?.order_key(order_by)
    }

    fn batch_member(&self) -> Option<BatchMember> {
        let event = self.event.as_deref().filter(|event| !event.is_erased)?;
        // A delivery keeps the format that its endpoint had when it was made.
        let format = Format::find(&self.delivery.format)?;
        format.batch_content_type?;

        // The two bytes are for a comma or the array's brackets. An event may also take much more
        // memory than its body shows of it, and a stored batch is read whole.
        let body_bytes = self.body_bytes.or_else(|| self.measure_body())? + 2;
        Some(BatchMember {
            bytes: body_bytes.max(event.estimated_bytes() / 2),
            group: BatchGroup {
                format: format.as_str(),
                stored: self.batch,
                scheduled_attempts: scheduled_attempts(&self.delivery, self.requeue_state),
            },
        })
    }
}

/// A change to waiting deliveries that was made in the store, and that their lanes must follow.
pub(crate) enum QueueEdit {
    /// Deliveries among these sequences were resent, replayed or made due.
    Requeued {
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequences: RangeInclusive<i64>,
        /// The end of the endpoint's hold, if that was lifted too.
        lifted_hold: Option<Time>,
    },
    /// Retention has removed deliveries of these endpoints, and others may have been waiting behind
    /// them.
    Swept(Vec<EndpointSerial>),
    /// Stored times were corrected after a step of the clock, so every lane reads the store again.
    Rescheduled,
}

/// What the scheduler's task is told or asked.
pub(crate) enum Message {
    PartitionsAssigned {
        held: Partitions,
        gained: Inventory,
    },
    Polled {
        heads: Vec<(OrganizationSerial, i64)>,
        snapshots: Vec<Arc<Snapshot>>,
        fresh_until: Instant,
    },
    Committed {
        handovers: Vec<Handover>,
        recorded: Vec<Outcome>,
    },
    /// A stream's watermark has moved to `head`, so its deliveries up to there can be read.
    Expanded {
        organization: OrganizationSerial,
        head: i64,
    },
    /// The store has rejected an outcome, so the attempt is to be made again at `retry_at`.
    OutcomeRejected {
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequence: i64,
        retry_at: Time,
    },
    Configured(Vec<Arc<Snapshot>>),
    QueuesEdited(QueueEdit),
    /// Other nodes' commits have been read from the store.
    CaughtUp(Vec<Handover>),
    /// A refill has ended. It has no result if the store could not be read.
    Refilled(Box<(Refill, Option<RefillResult<Snapshot, Job>>)>),
    Attempted {
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        report: AttemptReport,
    },
    /// An attempt will have no outcome.
    Returned {
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequence: i64,
        reason: Return,
    },
    Sorted(Sort),
    Pulled(Vec<Pulled>),
    /// Answered once all earlier messages have been applied.
    Barrier(oneshot::Sender<()>),
    AskOccupancy(oneshot::Sender<Occupancy>),
    AskLastSeenSequence(OrganizationSerial, oneshot::Sender<i64>),
    Reset,
    /// Has the scheduler free what it keeps for organizations with nothing waiting.
    EvictIdle,
}

#[derive(Clone)]
pub struct Dispatcher(mpsc::Sender<Message>);

/// The receiving end of a [`Dispatcher`].
pub struct DispatchReceiver(pub(crate) mpsc::Receiver<Message>);

impl Dispatcher {
    pub fn new() -> (Self, DispatchReceiver) {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_MESSAGES);
        (Self(sender), DispatchReceiver(receiver))
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_closed()
    }

    /// The node sends for `held` from now on. The lanes that `gained` lists will refill from the
    /// store, which is all that recovering from a crash takes.
    pub(crate) async fn assign_partitions(&self, held: Partitions, gained: Inventory) {
        self.send(Message::PartitionsAssigned { held, gained })
            .await;
    }

    /// Tells the lanes what all nodes have committed since the last poll.
    pub(crate) async fn polled(
        &self,
        heads: Vec<(OrganizationSerial, i64)>,
        snapshots: Vec<Arc<Snapshot>>,
        fresh_until: Instant,
    ) {
        self.send(Message::Polled {
            heads,
            snapshots,
            fresh_until,
        })
        .await;
    }

    pub(crate) async fn committed(&self, handovers: Vec<Handover>, recorded: Vec<Outcome>) {
        self.send(Message::Committed {
            handovers,
            recorded,
        })
        .await;
    }

    pub(crate) async fn expanded(&self, organization: OrganizationSerial, head: i64) {
        self.send(Message::Expanded { organization, head }).await;
    }

    /// After this returns, no attempt starts with older settings.
    pub(crate) async fn configure(&self, snapshots: Vec<Arc<Snapshot>>) {
        self.send(Message::Configured(snapshots)).await;
        self.ask(Message::Barrier).await;
    }

    /// After this returns for [`QueueEdit::Rescheduled`], no attempt starts from what was read
    /// earlier.
    pub(crate) async fn queues_edited(&self, edit: QueueEdit) {
        let must_wait = matches!(edit, QueueEdit::Rescheduled);
        self.send(Message::QueuesEdited(edit)).await;
        if must_wait {
            self.ask(Message::Barrier).await;
        }
    }

    /// Which partitions have work in flight. `None` once the task has stopped.
    pub(crate) async fn occupancy(&self) -> Option<Occupancy> {
        self.ask(Message::AskOccupancy).await
    }

    /// The last sequence of the organization's stream that the lanes have been told of.
    pub(crate) async fn last_seen_sequence(&self, organization: OrganizationSerial) -> i64 {
        let seen = self
            .ask(|reply| Message::AskLastSeenSequence(organization, reply))
            .await;
        seen.unwrap_or(0)
    }

    /// Makes the scheduler forget all settings and sequences. No partition may be busy.
    pub(crate) async fn reset(&self) {
        self.send(Message::Reset).await;
    }

    /// A message to a task that has stopped is dropped, since the next start finds it all in the
    /// store.
    pub(crate) async fn send(&self, message: Message) {
        let _ = self.0.send(message).await;
    }

    async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Message) -> Option<T> {
        let (reply_tx, reply_rx) = oneshot::channel();
        self.send(question(reply_tx)).await;
        reply_rx.await.ok()
    }
}
