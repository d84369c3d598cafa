//! Repairing the stored times of streams and endpoints after a step of the node's time. Each repair
//! can safely be repeated.
//!
//! A step back may turn out to be a mistake. So it is stored, and a later step forward to where the
//! clock was undoes it.

use std::{collections::BTreeSet, time::Duration};

use tidings_engine::{OrganizationSerial, Time};
use tidings_store::{ClockMark, Result, Store, Tx};

use super::judge::{MAX_DRIFT, TOLERANCE};
use crate::clock::Clock;

/// How many streams one transaction repairs.
const SLICE_STREAMS: usize = 100;

/// A change of the node's time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub from: Time,
    pub to: Time,
    /// Whether the new time follows from an earlier one that was trusted. If so, the step cannot
    /// turn out to be a mistake.
    pub is_certain: bool,
}

impl Step {
    /// How far the step goes back. It is zero for a step forward.
    pub fn distance_back(self) -> Duration {
        self.from.since(self.to)
    }

    /// How far the step goes forward. It is zero for a step back.
    pub fn distance_forward(self) -> Duration {
        self.to.since(self.from)
    }

    pub fn is_back(self) -> bool {
        !self.distance_back().is_zero()
    }
}

/// Moves back the waits that are stored for endpoints, and lets streams that are ahead take the new
/// time.
pub(super) async fn after_step_back(clock: &Clock, store: &Store, step: Step) -> Result<()> {
    let write_clock = clock.clone();
    let begin = async move |tx: Tx| {
        // The step is stored before anything is changed, so that a crash cannot lose the way to
        // undo it.
        if !step.is_certain && step.distance_back() > TOLERANCE {
            let merged = merge_with_unconfirmed_step(&tx, step).await?;
            tx.set_clock_mark(ClockMark::SetBackFrom, merged.from)
                .await?;
            tx.set_clock_mark(ClockMark::SetBackTo, merged.to).await?;
        }
        let now = write_clock.now();
        tx.set_endpoint_waits_back(step.distance_back(), now + MAX_DRIFT, now)
            .await
    };
    store.write(begin).await?;

    // A stream that is only a little ahead keeps its time until the clock has caught up.
    let mut streams = StreamWalk::new(store);
    while let Some(slice) = streams.next_at_or_after(clock.now() + TOLERANCE).await? {
        let set_back = async move |tx: Tx| tx.set_streams_back(&slice, step.to).await;
        store.write(set_back).await?;
    }
    Ok(())
}

/// Undoes the stored step back, if this step takes the clock to where it was before that. The clock
/// was then behind in between, and what was stamped meanwhile must not look old.
pub(super) async fn after_step_forward(store: &Store, step: Step) -> Result<()> {
    let Some(step_back) = store.read(async |tx| stored_step_back(&tx).await).await? else {
        return Ok(());
    };
    let is_where_it_was = step.to + TOLERANCE >= step_back.from;
    // A clock that is behind stays behind as it runs. So a clock that got there mostly by running
    // was right to go back.
    let has_jumped_there = step.distance_forward() >= step_back.distance_back() / 2;
    if !(is_where_it_was && has_jumped_there) {
        return Ok(());
    }

    let mut streams = StreamWalk::new(store);
    while let Some(slice) = streams.next_at_or_after(step_back.to).await? {
        let undo = async move |tx: Tx| {
            tx.undo_set_streams_back(&slice, step_back.to, step.to)
                .await
        };
        store.write(undo).await?;
    }

    let finish = async move |tx: Tx| {
        tx.restart_failing_since(step_back.to, step.to).await?;
        forget_step_back(&tx).await
    };
    store.write(finish).await
}

/// Makes the stored step back final, once the clock has run on to the time from which it stepped.
pub(super) async fn forget_step_back_if_passed(tx: &Tx, now: Time) -> Result<()> {
    let stepped_from = tx.clock_mark(ClockMark::SetBackFrom).await?;
    if stepped_from.is_some_and(|from| from <= now) {
        forget_step_back(tx).await?;
    }
    Ok(())
}

/// Merges a step back with the stored one, if no time has been trusted since that.
///
/// A clock with a dead battery steps back at every boot. Its steps count as one, so that the right
/// time undoes them all.
async fn merge_with_unconfirmed_step(tx: &Tx, step: Step) -> Result<Step> {
    let trusted_mark = tx.clock_mark(ClockMark::Trusted).await?;
    let is_unconfirmed = trusted_mark.is_some_and(|trusted| trusted > step.from + TOLERANCE);

    match stored_step_back(tx).await? {
        Some(earlier) if is_unconfirmed => Ok(Step {
            from: earlier.from.max(step.from),
            to: earlier.to.min(step.to),
            ..step
        }),
        _ => Ok(step),
    }
}

/// Reads the last step back that may still be undone.
async fn stored_step_back(tx: &Tx) -> Result<Option<Step>> {
    let from = tx.clock_mark(ClockMark::SetBackFrom).await?;
    let to = tx.clock_mark(ClockMark::SetBackTo).await?;
    Ok(from.zip(to).map(|(from, to)| Step {
        from,
        to,
        is_certain: false,
    }))
}

async fn forget_step_back(tx: &Tx) -> Result<()> {
    tx.clear_clock_mark(ClockMark::SetBackFrom).await?;
    tx.clear_clock_mark(ClockMark::SetBackTo).await
}

/// A walk through all streams, in slices that are small enough to lock together.
struct StreamWalk<'a> {
    store: &'a Store,
    /// The lowest serial that the walk has yet to look at.
    next_serial: OrganizationSerial,
}

impl<'a> StreamWalk<'a> {
    fn new(store: &'a Store) -> Self {
        Self {
            store,
            next_serial: OrganizationSerial::OPERATOR,
        }
    }

    /// Returns the next slice of streams whose time has reached `time`, or `None` if there are no
    /// more.
    async fn next_at_or_after(
        &mut self,
        time: Time,
    ) -> Result<Option<BTreeSet<OrganizationSerial>>> {
        let first = self.next_serial;
        let read = async move |tx: Tx| tx.streams_at_or_after(time, first, SLICE_STREAMS).await;
        let slice = self.store.read(read).await?;

        let Some(last) = slice.last() else {
            return Ok(None);
        };
        self.next_serial = OrganizationSerial(last.0 + 1);
        Ok(Some(slice))
    }
}
