//! The scheduler's inputs: the methods with which its caller reports what has happened.
//!
//! A report only changes state. The caller must follow it with [`Scheduler::next_command`].

use std::{collections::BTreeSet, ops::RangeInclusive, sync::Arc, time::Duration};

use super::{
    AttemptReport, Deliverable, DueDelivery, Inventory, PAUSE_AFTER_FAILED_REFILL, Rate, Refill,
    RefillResult, Retention, Return, Scheduler, Settings, Sort, Track, queue::DUE_NOW,
};
use crate::{EndpointSerial, OrganizationSerial, Partitions, Time, health::MAX_HOLD};

impl<S: Settings, T: Deliverable> Scheduler<S, T> {
    /// Applies an organization's settings, unless newer ones are known. No attempt is started with
    /// older ones after this.
    pub fn configure(&mut self, settings: &Arc<S>, now: Time) {
        let organization = settings.organization();
        let evicted_version = self.evicted_versions.get(&organization);
        if evicted_version.is_some_and(|&version| version > settings.version()) {
            return;
        }
        let state = self.organization_mut(organization);
        if let Some(known) = &state.settings
            && known.version() >= settings.version()
        {
            return;
        }
        state.settings = Some(settings.clone());
        state.rate_limiter.rate = settings.rate();

        let endpoints: Vec<_> = state.lanes.iter().copied().collect();
        for endpoint in endpoints {
            self.update_lane(organization, endpoint, now, |lane, memory| {
                lane.configure(settings.lane(endpoint), memory);
            });
        }
        self.update_slot_limit(organization, now);
    }

    /// Sets how long a delivery may wait. Until this is called, nothing expires.
    pub fn set_retention(&mut self, retention: Retention, now: Time) {
        if retention != self.retention {
            self.retention = retention;
            self.update_all_lanes(now, |lane, _| lane.recheck_ordered_tracks());
        }
    }

    /// Sets the partitions for which the scheduler sends from now on. `gained` is what the store
    /// had for those that it did not hold before.
    pub fn set_partitions(&mut self, held: Partitions, gained: Inventory, now: Time) {
        for (organization, head) in gained.heads {
            self.positions.mark_seen(organization, head);
        }
        self.positions.set_partitions(held);

        // Reconciling empties the lanes of the partitions that are no longer held.
        for endpoint in self.endpoints_with_lanes() {
            self.reconcile_lane(endpoint, now);
        }

        for (organization, endpoint, hold) in gained.holds {
            self.update_lane(organization, endpoint, now, |lane, memory| {
                lane.apply_hold(hold, memory);
            });
        }
        for (organization, endpoint, track, due) in gained.backlogs {
            self.update_lane(organization, endpoint, now, |lane, _| {
                lane.queue_mut(track).note_stored(due);
                lane.rate_limiter.assume_spent(now);
            });
            self.organization_mut(organization)
                .rate_limiter
                .assume_spent(now);
            self.update_slot_limit(organization, now);
        }
    }

    /// Reports a commit that gave `sequences` to events and made `deliveries`, under `settings`.
    ///
    /// A commit that does not follow on from the last one leaves a gap. Its deliveries are then
    /// ignored, and come back when the gap is read.
    pub fn on_committed(
        &mut self,
        settings: &Arc<S>,
        sequences: RangeInclusive<i64>,
        deliveries: impl IntoIterator<Item = (EndpointSerial, DueDelivery<T>)>,
        now: Time,
    ) {
        self.configure(settings, now);

        let organization = settings.organization();
        let last_seen = self.positions.last_seen(organization);
        let leaves_gap = *sequences.start() > last_seen + 1;
        if !self.positions.holds(organization) || leaves_gap {
            self.positions.note_head(organization, *sequences.end());
            return;
        }
        self.positions.mark_seen(organization, *sequences.end());

        for (endpoint, item) in deliveries {
            if item.sequence <= last_seen {
                continue;
            }
            let commit_epoch = settings.lane(endpoint).map(|settings| settings.epoch);
            self.update_lane(organization, endpoint, now, |lane, memory| {
                let lane_epoch = lane.settings.map(|settings| settings.epoch);
                if lane_epoch == commit_epoch {
                    lane.offer(item, memory, now);
                } else {
                    // The backlog was given up, the endpoint deleted or its newer settings evicted
                    // since the commit, so only the store can say what still waits.
                    lane.queue_mut(Track::Live).note_stored(DUE_NOW);
                }
            });
        }
    }

    /// Reports that these endpoints have new deliveries in the store, which were too many to hand
    /// over. It must directly follow the [`Scheduler::on_committed`] that covers their sequences.
    pub fn on_stored(
        &mut self,
        organization: OrganizationSerial,
        endpoints: impl IntoIterator<Item = EndpointSerial>,
        now: Time,
    ) {
        for endpoint in endpoints {
            self.update_lane(organization, endpoint, now, |lane, _| {
                lane.queue_mut(Track::Live).note_stored(DUE_NOW);
            });
        }
    }

    /// Reports that a commit, perhaps on another node, took the organization's stream to `head`.
    pub fn on_stream_head(&mut self, organization: OrganizationSerial, head: i64) {
        self.positions.note_head(organization, head);
    }

    /// Reports the end of a [`Command::CatchUp`](super::Command::CatchUp), even one that could not
    /// read the store.
    pub fn on_caught_up(&mut self) {
        self.positions.end_read();
    }

    /// Reports that the endpoint's deliveries among `sequences` were resent or replayed. None may
    /// be past [`Scheduler::last_seen_sequence`].
    pub fn on_requeued(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequences: RangeInclusive<i64>,
        now: Time,
    ) {
        self.update_lane(organization, endpoint, now, |lane, memory| {
            lane.on_requeued(&sequences, memory);
        });
    }

    /// Reports that the endpoint's hold, which would have ended at `until`, was lifted. A longer one
    /// that the receiver has asked for since then stays.
    pub fn on_hold_lifted(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        until: Time,
        now: Time,
    ) {
        self.update_lane(organization, endpoint, now, |lane, _| lane.lift_hold(until));
    }

    /// Reports the end of a refill. `result` is `None` if the store could not be read.
    pub fn on_refilled(&mut self, refill: &Refill, result: Option<RefillResult<S, T>>, now: Time) {
        self.refills_in_flight -= 1;
        if let Some(result) = &result {
            self.configure(&result.settings, now);
        }

        let needs_sort = result.as_ref().is_some_and(|result| result.needs_sort);
        if needs_sort {
            self.sorts.push(Sort {
                organization: refill.organization,
                endpoint: refill.endpoint,
                max_sequence: self.positions.last_seen(refill.organization),
            });
        }

        self.update_lane(refill.organization, refill.endpoint, now, |lane, memory| {
            lane.is_sorting = needs_sort;
            let (items, next_due) = match result {
                None => (Vec::new(), Some(now + PAUSE_AFTER_FAILED_REFILL)),
                // The endpoint is deleted, with all that it had waiting.
                Some(_) if lane.settings.is_none() => (Vec::new(), None),
                Some(result) => {
                    let is_current = lane.settings == result.settings.lane(refill.endpoint)
                        && lane.is_in_order(refill.track) == refill.is_in_order
                        && lane.order_by() == refill.order_by
                        && lane.batching().is_some() == refill.keeps_batches;
                    if is_current {
                        (result.items, result.next_due)
                    } else {
                        // The settings changed during the refill, so it must be done again.
                        (Vec::new(), Some(DUE_NOW))
                    }
                }
            };
            lane.end_refill(refill.track, items, next_due, memory, now);
        });
    }

    /// Reports the end of a sort, even one that could not write to the store.
    pub fn on_sorted(&mut self, sort: Sort, now: Time) {
        self.update_lane(sort.organization, sort.endpoint, now, |lane, _| {
            lane.on_sorted()
        });
    }

    /// Reports that an attempt will have no outcome, which frees its slot and its memory. `sequence`
    /// is that of its delivery, or of a batch's first member.
    pub fn on_returned(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequence: i64,
        reason: Return,
        now: Time,
    ) {
        self.slots.release(organization, 1);
        let retention = self.retention;
        self.update_lane(organization, endpoint, now, |lane, memory| {
            lane.on_returned(sequence, reason, retention, memory, now);
        });
    }

    /// Reports that `count` of the organization's deliveries were handed to workers, which spends its
    /// rate as attempts do.
    pub fn on_pulled(
        &mut self,
        organization: OrganizationSerial,
        rate: Rate,
        count: usize,
        now: Time,
    ) {
        if !self.positions.holds(organization) {
            return;
        }
        let state = self.organization_mut(organization);
        if state.settings.is_none() {
            state.rate_limiter.rate = Some(rate);
        }
        for _ in 0..count {
            state.rate_limiter.count_attempt(now);
        }
        self.update_slot_limit(organization, now);
    }

    /// Reports that an attempt has ended, which frees its slot.
    pub fn on_attempted(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        report: AttemptReport,
        now: Time,
    ) {
        self.slots.release(organization, 1);
        self.update_lane(organization, endpoint, now, |lane, memory| {
            lane.on_attempted(report, memory);
        });
    }

    /// Reports that a delivery's outcome is in the store, which frees its memory. `retry_at` is
    /// `None` if the delivery has ended.
    pub fn on_recorded(
        &mut self,
        organization: OrganizationSerial,
        endpoint: EndpointSerial,
        sequence: i64,
        retry_at: Option<Time>,
        now: Time,
    ) {
        let retention = self.retention;
        self.update_lane(organization, endpoint, now, |lane, memory| {
            lane.on_recorded(sequence, retry_at, retention, memory);
        });
    }

    /// Reports that the retention sweep has removed some of the endpoint's deliveries from the
    /// store.
    pub fn on_swept(&mut self, endpoint: EndpointSerial, now: Time) {
        if let Some(lane) = self.lanes.get_mut(&endpoint) {
            lane.recheck_ordered_tracks();
            self.reconcile_lane(endpoint, now);
        }
    }

    /// Reports that the clock was set back by `step`, to `now`. Rates and holds go on as if it had
    /// not been.
    pub fn on_clock_set_back(&mut self, step: Duration, now: Time) {
        self.update_all_lanes(now, |lane, _| lane.on_clock_set_back(step));

        self.rate_timers.clear();
        let organizations: BTreeSet<_> = self.organizations.keys().copied().collect();
        for organization in organizations {
            self.organization_mut(organization)
                .rate_limiter
                .on_clock_set_back(step);
            self.update_slot_limit(organization, now);
        }
    }

    /// Reports that times in the store were corrected, so that what the lanes have in memory must
    /// be read again.
    pub fn on_times_corrected(&mut self, now: Time) {
        let max_hold_until = now + MAX_HOLD;
        self.update_all_lanes(now, |lane, memory| {
            lane.on_times_corrected(max_hold_until, memory);
        });
    }
}
