//! Reading the deliveries that a round may lease. One read serves all its requests.

use std::collections::{HashSet, VecDeque};

use tidings_engine::{
    Time,
    scheduler::{Refill, Sort, Track},
};
use tidings_store::{Result, WaitingDelivery};

use super::round::Round;

/// How often a round reads one track, if what it has read could not all be handed out.
const MAX_READS_PER_TRACK: usize = 6;

/// A due delivery that has no lease.
pub(super) struct Candidate {
    pub waiting: WaitingDelivery,
    /// The time from which its retention counts.
    pub accepted_at: Time,
}

/// How much a round's requests may still take together.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    pub deliveries: usize,
    pub bytes: usize,
}

/// What a round has read of the three tracks.
#[derive(Default)]
pub(super) struct DueReader {
    tracks: [TrackReader; Track::ALL.len()],
    /// The candidates that were taken and not leased, and must not be read again.
    pub passed_over: HashSet<i64>,
    has_sorted: bool,
    /// There may be more due than this round has had time to find.
    pub is_cut_short: bool,
    /// When the first delivery that is not due yet will be.
    pub next_due: Option<Time>,
}

#[derive(Default)]
struct TrackReader {
    candidates: VecDeque<Candidate>,
    reads: usize,
    /// Another read would bring nothing.
    is_drained: bool,
}

impl DueReader {
    /// Takes the track's next candidate, and reads more if there is none left.
    pub async fn take(
        &mut self,
        round: &Round<'_>,
        track: Track,
        demand: Demand,
    ) -> Result<Option<Candidate>> {
        loop {
            let reader = &mut self.tracks[track as usize];
            if !reader.candidates.is_empty()
                || reader.is_drained
                || reader.reads == MAX_READS_PER_TRACK
            {
                return Ok(reader.candidates.pop_front());
            }
            reader.reads += 1;
            self.read(round, track, demand).await?;
        }
    }

    /// Leaves a candidate for the next request.
    pub fn put_back(&mut self, track: Track, candidate: Candidate) {
        self.tracks[track as usize].candidates.push_front(candidate);
    }

    async fn read(&mut self, round: &Round<'_>, track: Track, demand: Demand) -> Result<()> {
        let endpoint = &round.target.endpoint;
        let refill = self.refill(round, track, demand);
        let due = round.tx.due_deliveries(&refill, endpoint.epoch).await?;

        let reader = &mut self.tracks[track as usize];
        for waiting in due.deliveries {
            let accepted_at = due
                .corrections
                .apply(waiting.delivery.sequence, waiting.delivery.created_at);
            reader.candidates.push_back(Candidate {
                waiting,
                accepted_at,
            });
        }

        if !due.needs_sort {
            reader.is_drained = due.next_due.is_none_or(|due| due > round.now);
            let in_future = due.next_due.filter(|_| reader.is_drained);
            self.next_due = self.next_due.into_iter().chain(in_future).min();
        } else if self.has_sorted {
            // One slice is all that a round has time for.
            reader.is_drained = true;
            self.is_cut_short = true;
        } else {
            let sort = Sort {
                organization: endpoint.organization,
                endpoint: endpoint.serial(),
                max_sequence: round.head,
            };
            round.tx.sort_slice(sort, endpoint.order_by).await?;
            self.has_sorted = true;
        }
        Ok(())
    }

    fn refill(&self, round: &Round<'_>, track: Track, demand: Demand) -> Refill {
        let endpoint = &round.target.endpoint;
        let is_in_order = endpoint.ordered && track != Track::Resent;
        // Each read goes further past the deliveries that wait for their keys.
        let read_ahead = if is_in_order {
            0
        } else {
            4 * self.passed_over.len()
        };
        Refill {
            organization: endpoint.organization,
            endpoint: endpoint.serial(),
            track,
            is_in_order,
            order_by: endpoint.order_by,
            keeps_batches: false,
            retention: round.retention,
            now: round.now,
            max_sequence: round.head,
            skip: round
                .leases
                .sequences()
                .chain(self.passed_over.iter().copied())
                .collect(),
            max_items: demand.deliveries + read_ahead,
            max_bytes: demand.bytes,
        }
    }
}
