//! The second half of a round: leasing due deliveries to the workers that have asked.

use std::collections::HashSet;

use tidings_engine::{
    ErrorCode, Time,
    pull::{Lease, Receipt},
    scheduler::{Rate, RateLimiter, Refill, Retention, Sort, Track},
};
use tidings_events::{error::Error, formats};
use tidings_store::{Outcome, PaceOwner, Pulled, Result, SpentRate, WaitingDelivery};

use super::{
    request::{Handout, Leased, Receive, Request},
    round::Round,
};
use crate::outcome;

/// A request gets no further delivery once its events have this size.
const RECEIVE_BYTES: usize = 1 << 20;
/// How often one request reads a track, if what it has read could not all be handed out.
const MAX_READS_PER_TRACK: usize = 4;

/// What a round's requests to receive share.
pub(super) struct Granter {
    /// The tracks that may still have something due, in the order of their turns.
    tracks: Vec<Track>,
    /// The rates that the endpoint is under.
    rates: Vec<(PaceOwner, RateLimiter)>,
    granted: usize,
    /// The deliveries that have been read and not leased, and must not be read again.
    passed_over: HashSet<i64>,
    has_sorted: bool,
    is_cut_short: bool,
    next_due: Option<Time>,
}

impl Granter {
    fn note_due(&mut self, due: Option<Time>) {
        self.next_due = self.next_due.into_iter().chain(due).min();
    }
}

/// What one request has been given so far.
struct Filling {
    receive: Receive,
    /// How many deliveries the request may get.
    wanted: usize,
    leased: Vec<Leased>,
    bytes: usize,
    /// The deliveries that have expired or been erased.
    given_up: Vec<Outcome>,
    /// Why the next delivery cannot be handed to this worker.
    refusal: Option<Error>,
}

impl Filling {
    fn wants_more(&self) -> bool {
        self.leased.len() < self.wanted && self.bytes < RECEIVE_BYTES && self.refusal.is_none()
    }
}

impl Round<'_> {
    pub async fn granter(&self, requests: &[Request], first_track: usize) -> Result<Granter> {
        let endpoint = &self.target.endpoint;
        let is_open = self.snapshot.active_target(self.endpoint.serial).is_some()
            && !endpoint.paused
            && !self.snapshot.is_suspended;

        let mut tracks = Vec::new();
        let mut rates = Vec::new();
        if is_open && requests.iter().any(Request::is_receive) {
            tracks.extend(Track::ALL);
            tracks.rotate_left(first_track);

            let own_rate = endpoint.rate_limit.map(Rate::per_second);
            let plan_rate = self.snapshot.deliveries_per_minute.map(Rate::per_minute);
            for (endpoint, rate) in [(Some(self.endpoint.serial), own_rate), (None, plan_rate)] {
                let owner = PaceOwner {
                    organization: self.endpoint.organization,
                    endpoint,
                };
                if rate.is_some() {
                    rates.push((owner, RateLimiter::resume(rate, self.tx.pace(owner).await?)));
                }
            }
        }
        Ok(Granter {
            tracks,
            rates,
            granted: 0,
            passed_over: HashSet::new(),
            has_sorted: false,
            is_cut_short: false,
            next_due: None,
        })
    }

    /// Leases what one request may have. The inner error is that request's alone.
    pub async fn grant(
        &mut self,
        granter: &mut Granter,
        receive: Receive,
    ) -> Result<Result<Handout, Error>> {
        let mut wanted = receive.max.min(self.leases.room());
        for (_, limiter) in &granter.rates {
            wanted = limiter.allowance(wanted, self.now);
        }

        let mut filling = Filling {
            receive,
            wanted,
            leased: Vec::new(),
            bytes: 0,
            given_up: Vec::new(),
            refusal: None,
        };
        for track in granter.tracks.clone() {
            self.fill_from(track, &mut filling, granter).await?;
        }
        // The next request begins with another track.
        if !granter.tracks.is_empty() {
            granter.tracks.rotate_left(1);
        }

        let Filling {
            mut leased,
            given_up,
            refusal,
            ..
        } = filling;
        granter.is_cut_short |= !given_up.is_empty();
        self.record(given_up).await?;
        if let Some(error) = refusal.filter(|_| leased.is_empty()) {
            return Ok(Err(error));
        }

        granter.granted += leased.len();
        let mut next_start = None;
        for (_, limiter) in &mut granter.rates {
            leased.iter().for_each(|_| limiter.count_attempt(self.now));
            next_start = next_start.max(limiter.next_start().filter(|&start| start > self.now));
        }
        leased.sort_by_key(|leased| leased.delivery.sequence);
        Ok(Ok(Handout {
            deliveries: leased,
            is_cut_short: granter.is_cut_short,
            next_due: next_start.or(granter.next_due),
        }))
    }

    async fn fill_from(
        &mut self,
        track: Track,
        filling: &mut Filling,
        granter: &mut Granter,
    ) -> Result<()> {
        for _ in 0..MAX_READS_PER_TRACK {
            if !filling.wants_more() {
                return Ok(());
            }
            let refill = self.refill(track, filling, granter);
            let due = self
                .tx
                .due_deliveries(&refill, self.target.endpoint.epoch)
                .await?;
            for waiting in due.deliveries {
                if !filling.wants_more() {
                    return Ok(());
                }
                let accepted_at = due
                    .corrections
                    .apply(waiting.delivery.sequence, waiting.delivery.created_at);
                self.lease(waiting, accepted_at, filling, granter);
            }

            if filling.refusal.is_some() {
                return Ok(());
            }
            if due.needs_sort {
                // One slice is all that a round has time for.
                if granter.has_sorted {
                    granter.is_cut_short = true;
                    return Ok(());
                }
                let sort = Sort {
                    organization: self.endpoint.organization,
                    endpoint: self.endpoint.serial,
                    max_sequence: self.head,
                };
                self.tx
                    .sort_slice(sort, self.target.endpoint.order_by)
                    .await?;
                granter.has_sorted = true;
            } else if due.next_due.is_none_or(|due| due > self.now) {
                granter.note_due(due.next_due);
                granter.tracks.retain(|&other| other != track);
                return Ok(());
            }
        }
        Ok(())
    }

    fn refill(&self, track: Track, filling: &Filling, granter: &Granter) -> Refill {
        let endpoint = &self.target.endpoint;
        let is_in_order = endpoint.ordered && track != Track::Resent;
        // Each read goes further past the deliveries that wait for their keys.
        let read_ahead = if is_in_order {
            0
        } else {
            4 * granter.passed_over.len()
        };
        Refill {
            organization: self.endpoint.organization,
            endpoint: self.endpoint.serial,
            track,
            is_in_order,
            order_by: endpoint.order_by,
            keeps_batches: false,
            retention: self.retention(),
            now: self.now,
            max_sequence: self.head,
            skip: self
                .leases
                .sequences()
                .chain(granter.passed_over.iter().copied())
                .collect(),
            max_items: filling.wanted - filling.leased.len() + read_ahead,
            max_bytes: RECEIVE_BYTES - filling.bytes,
        }
    }

    fn retention(&self) -> Retention {
        let is_clock_trusted = self.writer.clock.trusted_now().is_some();
        Retention(is_clock_trusted.then(|| self.writer.settings.get().retention))
    }

    /// Leases one due delivery, gives it up, or leaves it as it is.
    fn lease(
        &mut self,
        waiting: WaitingDelivery,
        accepted_at: Time,
        filling: &mut Filling,
        granter: &mut Granter,
    ) {
        let WaitingDelivery {
            delivery,
            requeue_state,
            event,
            ..
        } = waiting;
        // A delivery in a format that this version lacks must go on waiting.
        if let Err(error) = formats::stored(&delivery.format) {
            filling.refusal = Some(error.into());
            return;
        }

        let has_expired = self
            .retention()
            .at_least(event.retention.of_deliveries())
            .has_expired(accepted_at, self.now);
        if has_expired || event.is_erased {
            let reason = if event.is_erased {
                ErrorCode::Erased
            } else {
                ErrorCode::Expired
            };
            granter.passed_over.insert(delivery.sequence);
            filling
                .given_up
                .push(outcome::give_up(delivery, requeue_state, reason));
            return;
        }
        if !filling.receive.visibility.allows(&delivery.event_type) {
            let detail =
                "The next delivery is of a `system.` event, which needs the scope audit:read";
            filling.refusal = Some(Error::Forbidden(detail.into()));
            return;
        }

        let receipt = Receipt {
            delivery: delivery.id,
            attempt: delivery.attempt_count + 1,
            ticket: requeue_state.ticket,
        };
        let key = self
            .target
            .endpoint
            .order_by
            .and_then(|order_by| event.order_key(order_by));
        let lease = Lease::new(receipt, key, filling.receive.lease, self.time());
        if self.leases.grant(lease) {
            filling.bytes += event.estimated_bytes();
            filling.leased.push(Leased {
                receipt,
                ends_at: lease.ends_at,
                delivery,
                event,
            });
        } else {
            granter.passed_over.insert(delivery.sequence);
        }
    }

    /// Stores what the round's leases have spent of their rates.
    pub async fn spend_rates(&mut self, granter: Granter) -> Result<()> {
        let attempts = granter.granted;
        let spent: Vec<_> = granter
            .rates
            .into_iter()
            .filter_map(|(owner, limiter)| {
                Some(SpentRate {
                    owner,
                    rate: limiter.rate?,
                    attempts,
                })
            })
            .collect();

        if let Some(deliveries_per_minute) = self.snapshot.deliveries_per_minute
            && attempts > 0
        {
            self.notice.pulled.push(Pulled {
                organization: self.endpoint.organization,
                deliveries_per_minute,
                count: attempts,
            });
        }
        self.tx.spend_rates(&spent, self.now).await
    }
}
