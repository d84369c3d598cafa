//! The second half of a round: leasing due deliveries to the workers that have asked.

use tidings_engine::{
    ErrorCode, Time,
    pull::{Lease, Receipt},
    scheduler::{Rate, RateLimiter, Track},
};
use tidings_events::{error::Error, formats};
use tidings_store::{PaceOwner, Pulled, Result, SpentRate, WaitingDelivery};

use super::{
    due::{Candidate, Demand, DueReader},
    request::{Handout, Leased, Receive, Request},
    round::Round,
};
use crate::outcome;

/// A request gets no further delivery once its events have this size.
const RECEIVE_BYTES: usize = 1 << 20;

/// What a round's requests to receive share.
pub(super) struct Granter {
    /// The tracks in the order of their turns. There are none if the endpoint hands out nothing.
    tracks: Vec<Track>,
    /// The rates that the endpoint is under.
    rates: Vec<(PaceOwner, RateLimiter)>,
    reader: DueReader,
    /// What the requests that have not been served yet ask for.
    unserved: Demand,
    granted: usize,
}

impl Round<'_> {
    pub async fn granter(&self, requests: &[Request], first_track: usize) -> Result<Granter> {
        let endpoint = &self.target.endpoint;
        let is_open = self.snapshot.active_target(self.endpoint.serial).is_some()
            && !endpoint.paused
            && !self.snapshot.is_suspended;
        let receives = requests.iter().filter(|request| request.is_receive());
        let unserved = Demand {
            deliveries: receives.clone().map(Request::deliveries).sum(),
            bytes: receives.count() * RECEIVE_BYTES,
        };

        let mut tracks = Vec::new();
        let mut rates = Vec::new();
        if is_open && unserved.deliveries > 0 {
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
            reader: DueReader::default(),
            unserved,
            granted: 0,
        })
    }

    /// Leases what one request may have. The inner error is that request's alone.
    pub async fn grant(
        &mut self,
        granter: &mut Granter,
        receive: Receive,
    ) -> Result<Result<Handout, Error>> {
        let mut allowed = granter.unserved.deliveries.min(self.leases.room());
        for (_, limiter) in &granter.rates {
            allowed = limiter.allowance(allowed, self.now);
        }

        let mut leased = Vec::new();
        let mut bytes = 0;
        let mut given_up = Vec::new();
        let mut refusal = None;
        'tracks: for &track in &granter.tracks {
            while leased.len() < receive.max.min(allowed) && bytes < RECEIVE_BYTES {
                let demand = Demand {
                    deliveries: allowed - leased.len(),
                    bytes: granter.unserved.bytes - bytes,
                };
                let Some(candidate) = granter.reader.take(self, track, demand).await? else {
                    continue 'tracks;
                };
                let sequence = candidate.waiting.delivery.sequence;

                if let Some(reason) = self.reason_to_give_up(&candidate) {
                    let WaitingDelivery {
                        delivery,
                        requeue_state,
                        ..
                    } = candidate.waiting;
                    given_up.push(outcome::give_up(delivery, requeue_state, reason));
                    granter.reader.passed_over.insert(sequence);
                } else if let Err(error) = check_may_have(receive, &candidate.waiting) {
                    refusal = Some(error);
                    granter.reader.put_back(track, candidate);
                    break 'tracks;
                } else if let Some(delivery) = self.lease(candidate.waiting, receive) {
                    bytes += delivery.event.estimated_bytes();
                    leased.push(delivery);
                } else {
                    granter.reader.passed_over.insert(sequence);
                }
            }
        }

        granter.reader.is_cut_short |= !given_up.is_empty();
        self.record(given_up).await?;
        let next_start = granter.finish_request(receive, leased.len(), self.now);
        if let Some(error) = refusal.filter(|_| leased.is_empty()) {
            return Ok(Err(error));
        }

        leased.sort_by_key(|leased| leased.delivery.sequence);
        Ok(Ok(Handout {
            deliveries: leased,
            is_cut_short: granter.reader.is_cut_short,
            next_due: next_start.or(granter.reader.next_due),
        }))
    }

    fn reason_to_give_up(&self, candidate: &Candidate) -> Option<ErrorCode> {
        let event = &candidate.waiting.event;
        if event.is_erased {
            return Some(ErrorCode::Erased);
        }
        let retention = self.retention.at_least(event.retention.of_deliveries());
        retention
            .has_expired(candidate.accepted_at, self.now)
            .then_some(ErrorCode::Expired)
    }

    /// Returns `None` if another delivery with the same key has a lease.
    fn lease(&mut self, waiting: WaitingDelivery, receive: Receive) -> Option<Leased> {
        let WaitingDelivery {
            delivery,
            requeue_state,
            event,
            ..
        } = waiting;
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
        let lease = Lease::new(receipt, key, receive.lease, self.time());

        let is_granted = self.leases.grant(lease);
        is_granted.then_some(Leased {
            receipt,
            ends_at: lease.ends_at,
            delivery,
            event,
        })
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

impl Granter {
    /// Counts a request that has got `count` leases. Returns when the rates allow the next, unless that is now.
    fn finish_request(&mut self, receive: Receive, count: usize, now: Time) -> Option<Time> {
        self.unserved.deliveries -= receive.max;
        self.unserved.bytes -= RECEIVE_BYTES;
        self.granted += count;
        // The next request begins with another track.
        if !self.tracks.is_empty() {
            self.tracks.rotate_left(1);
        }

        let mut next_start = None;
        for (_, limiter) in &mut self.rates {
            (0..count).for_each(|_| limiter.count_attempt(now));
            next_start = next_start.max(limiter.next_start());
        }
        next_start.filter(|&start| start > now)
    }
}

/// A delivery that this worker cannot be given goes on waiting, for another worker or another version.
fn check_may_have(receive: Receive, waiting: &WaitingDelivery) -> Result<(), Error> {
    formats::stored(&waiting.delivery.format)?;
    if !receive.visibility.allows(&waiting.delivery.event_type) {
        let detail = "The next delivery is of a `system.` event, which needs the scope audit:read";
        return Err(Error::Forbidden(detail.into()));
    }
    Ok(())
}
