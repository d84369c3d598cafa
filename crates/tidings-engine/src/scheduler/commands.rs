//! The scheduler's outputs: choosing the next [`Command`] for its caller to carry out.

use super::{
    Command, Deliverable, MAX_CONCURRENT_REFILLS, REFILL_BYTES, Refill, Scheduler, Settings,
    lane::Started,
};
use crate::Time;

impl<S: Settings, T: Deliverable> Scheduler<S, T> {
    /// Returns the next thing to do. Call it until it returns `None`, after every report and at the
    /// [`Scheduler::deadline`].
    pub fn next_command(&mut self, now: Time) -> Option<Command<S, T>> {
        self.fire_timers(now);

        self.next_attempt(now)
            .or_else(|| self.next_expiry())
            .or_else(|| self.sorts.pop().map(Command::Sort))
            .or_else(|| self.next_refill(now).map(Command::Refill))
            .or_else(|| self.positions.begin_read().map(Command::CatchUp))
    }

    fn fire_timers(&mut self, now: Time) {
        while let Some(&(due, endpoint)) = self.lane_timers.first()
            && due <= now
        {
            // Reconciling removes the timer, or replaces it with a later one.
            self.reconcile_lane(endpoint, now);
        }
        while let Some(&(due, organization)) = self.rate_timers.first()
            && due <= now
        {
            self.rate_timers.pop_first();
            self.update_slot_limit(organization, now);
        }
    }

    /// Gives a slot to the lane whose turn it is, and starts that lane's next delivery.
    fn next_attempt(&mut self, now: Time) -> Option<Command<S, T>> {
        let (organization, endpoint, started) = loop {
            let endpoint = self.slots.grant_next()?;
            let lane = self.lanes.get_mut(&endpoint)?;
            match lane.start_attempt(self.retention, &mut self.expired, now) {
                Some(started) => break (lane.organization, endpoint, started),
                // All that the lane had ready has expired or waits for its key, so the turn passes on.
                None => self.reconcile_lane(endpoint, now),
            }
        };
        self.slots.acquire(organization, 1);
        self.reconcile_lane(endpoint, now);

        let state = self.organization_mut(organization);
        let settings = state.settings.clone()?;
        if state.rate_limiter.rate.is_some() {
            state.rate_limiter.count_attempt(now);
            self.update_slot_limit(organization, now);
        }
        Some(match started {
            Started::Single(delivery) => Command::Attempt {
                settings,
                endpoint,
                delivery,
            },
            Started::Batch(members) => Command::Batch {
                settings,
                endpoint,
                members,
            },
        })
    }

    fn next_expiry(&mut self) -> Option<Command<S, T>> {
        if self.expired.is_empty() {
            return None;
        }
        Some(Command::Expire(std::mem::take(&mut self.expired)))
    }

    /// Begins a refill for the lane whose turn it is to have memory.
    fn next_refill(&mut self, now: Time) -> Option<Refill> {
        if self.refills_in_flight >= MAX_CONCURRENT_REFILLS {
            return None;
        }
        loop {
            let endpoint = self.memory.grant_next()?;
            let lane = self.lanes.get_mut(&endpoint)?;
            // The lane's window may have shrunk while it waited for its turn.
            let Some((track, max_items)) = lane.begin_refill(&self.memory, now) else {
                continue;
            };

            let refill = Refill {
                organization: lane.organization,
                endpoint,
                track,
                is_in_order: lane.is_in_order(track),
                order_by: lane.order_by(),
                keeps_batches: lane.batching().is_some(),
                retention: self.retention,
                now,
                max_sequence: self.positions.last_seen(lane.organization),
                skip: lane.sequences_in_memory().collect(),
                max_items,
                max_bytes: REFILL_BYTES,
            };
            self.refills_in_flight += 1;
            self.reconcile_lane(endpoint, now);
            return Some(refill);
        }
    }
}
