//! Brings the store into line with a step of the node's time. Everything here can be repeated.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tidings_engine::{OrganizationSerial, Partitions, Time};
use tidings_store::{ClockMark, Result, Store, Tx};

use super::judge::{DRIFT, TOLERANCE};
use crate::{
    clock::Clock,
    cluster::Cluster,
    dispatcher::QueueEdit,
    effects::{AfterCommit, Effects},
};

const SLICE_STREAMS: usize = 100;
const SLICE_DELIVERIES: usize = 1000;

/// A change of the node's time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub from: Time,
    pub to: Time,
    /// The time after it follows from an earlier one that was trusted, so the step cannot turn out
    /// to be a mistake.
    pub is_certain: bool,
}

impl Step {
    /// Zero for a step forward.
    pub fn back(self) -> Duration {
        self.from.since(self.to)
    }
}

/// Lets streams that are ahead take the new time, and moves the waits that are stored for
/// endpoints.
pub(super) async fn after_step_back(clock: &Clock, store: &Store, step: Step) -> Result<()> {
    let step_clock = clock.clone();
    let begin = async move |tx: Tx| {
        // The step is stored before anything is changed, so that a crash cannot lose the way to
        // take it back.
        if !step.is_certain && step.back() > TOLERANCE {
            let whole = with_unconfirmed_step_back(&tx, step).await?;
            tx.set_clock_mark(ClockMark::SetBackFrom, whole.from)
                .await?;
            tx.set_clock_mark(ClockMark::SetBackTo, whole.to).await?;
        }
        let now = step_clock.now();
        tx.set_endpoint_waits_back(step.back(), now + DRIFT, now)
            .await
    };
    store.write(begin).await?;

    // A stream that is only a little ahead keeps its time until the clock has caught up.
    let mut streams = Streams::new(store);
    while let Some(slice) = streams.next(clock.now() + TOLERANCE).await? {
        store
            .write(async move |tx| tx.set_streams_back(&slice, step.to).await)
            .await?;
    }
    Ok(())
}

/// A clock with a dead battery steps back at every boot. If no time has been trusted since an
/// earlier step back, the two count as one, so that the right time takes both back.
async fn with_unconfirmed_step_back(tx: &Tx, step: Step) -> Result<Step> {
    let trusted = tx.clock_mark(ClockMark::Trusted).await?;
    let is_unconfirmed = trusted.is_some_and(|trusted| trusted > step.from + TOLERANCE);
    Ok(match last_step_back(tx).await?.filter(|_| is_unconfirmed) {
        Some(earlier) => Step {
            from: earlier.from.max(step.from),
            to: earlier.to.min(step.to),
            ..step
        },
        None => step,
    })
}

/// If the step takes back an earlier one, the clock was behind in between. What was stamped then
/// must not look old.
pub(super) async fn after_step_forward(store: &Store, step: Step) -> Result<()> {
    let Some(earlier) = store.read(async |tx| last_step_back(&tx).await).await? else {
        return Ok(());
    };
    let is_back_where_it_was = step.to + TOLERANCE >= earlier.from;
    // Else the clock got there mostly by running, which a clock that is behind cannot do.
    let has_leapt_there = step.to.since(step.from) >= earlier.back() / 2;
    if !(is_back_where_it_was && has_leapt_there) {
        return Ok(());
    }

    let mut streams = Streams::new(store);
    while let Some(slice) = streams.next(earlier.to).await? {
        store
            .write(async move |tx| tx.undo_set_streams_back(&slice, earlier.to, step.to).await)
            .await?;
    }
    let finish = async move |tx: Tx| {
        tx.restart_failing_since(earlier.to, step.to).await?;
        forget_step_back(&tx).await
    };
    store.write(finish).await
}

/// A step back stands once the clock has run through the time that it gave up.
pub(super) async fn forget_step_back_if_passed(tx: &Tx, now: Time) -> Result<()> {
    if tx
        .clock_mark(ClockMark::SetBackFrom)
        .await?
        .is_some_and(|from| from <= now)
    {
        forget_step_back(tx).await?;
    }
    Ok(())
}

async fn forget_step_back(tx: &Tx) -> Result<()> {
    tx.clear_clock_mark(ClockMark::SetBackFrom).await?;
    tx.clear_clock_mark(ClockMark::SetBackTo).await
}

async fn last_step_back(tx: &Tx) -> Result<Option<Step>> {
    let from = tx.clock_mark(ClockMark::SetBackFrom).await?;
    let to = tx.clock_mark(ClockMark::SetBackTo).await?;
    Ok(from.zip(to).map(|(from, to)| Step {
        from,
        to,
        is_certain: false,
    }))
}

/// Moves waiting deliveries along with the clock.
pub struct Rescheduler {
    pub store: Store,
    pub clock: Clock,
    pub cluster: Cluster,
    pub after_commit: Arc<AfterCommit>,
}

impl Rescheduler {
    /// Makes deliveries that were scheduled before a `step` back due as much earlier. Returns false
    /// if one of the partitions has gone to another node meanwhile.
    pub(super) async fn reschedule_deliveries(
        &self,
        partitions: Partitions,
        step: Duration,
    ) -> Result<bool> {
        let now = self.clock.now();
        let schedules = self
            .store
            .read(async move |tx| tx.queues_due_after(partitions, now + DRIFT).await)
            .await?;
        let mut has_changed = false;
        for schedule in schedules {
            loop {
                let clock = self.clock.clone();
                let find = async move |tx: Tx| {
                    tx.scheduled_after(schedule, clock.now() + DRIFT, SLICE_DELIVERIES)
                        .await
                };
                let deliveries = self.store.read(find).await?;
                if deliveries.is_empty() {
                    break;
                }
                let now = self.clock.now();
                let set_back = async move |tx: Tx, _| {
                    tx.set_deliveries_back(schedule, &deliveries, step, now)
                        .await
                };
                let written = self.cluster.write_as_holder(partitions, set_back).await;
                has_changed = true;
                if !matches!(written, Ok(Some(()))) {
                    // Earlier slices have committed, and the next try will not find them again.
                    self.tell_lanes().await;
                    return written.map(|_| false);
                }
            }
        }
        if has_changed {
            self.tell_lanes().await;
        }
        Ok(true)
    }

    /// Has every lane read its deliveries' times from the store again.
    pub(super) async fn tell_lanes(&self) {
        self.after_commit
            .apply(Effects::of_editing(QueueEdit::Rescheduled))
            .await;
    }
}

/// A walk through all streams, in slices that are small enough to lock together.
struct Streams<'a> {
    store: &'a Store,
    first: OrganizationSerial,
}

impl<'a> Streams<'a> {
    fn new(store: &'a Store) -> Self {
        Self {
            store,
            first: OrganizationSerial::OPERATOR,
        }
    }

    /// The next ones that have reached `time`.
    async fn next(&mut self, time: Time) -> Result<Option<BTreeSet<OrganizationSerial>>> {
        let first = self.first;
        let slice = self
            .store
            .read(async move |tx| tx.streams_at_or_after(time, first, SLICE_STREAMS).await)
            .await?;
        let Some(last) = slice.last() else {
            return Ok(None);
        };
        self.first = OrganizationSerial(last.0 + 1);
        Ok(Some(slice))
    }
}
