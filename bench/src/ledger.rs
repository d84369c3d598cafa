//! A ledger records what became of each event of one load: when it was due to be published, whether
//! the server acknowledged it, and which endpoints have received it. Events are numbered from 0.

use std::{ops::Range, time::Instant};

use anyhow::{Result, ensure};

use crate::samples::Samples;

/// The number of endpoints that a ledger can tell apart for one event.
pub const MAX_ENDPOINTS: u32 = u16::BITS;

struct EventRecord {
    /// When the event was due to be published.
    due_at: Instant,
    is_acknowledged: bool,
    /// A bit for each endpoint that has received the event.
    received_by: u16,
    /// When the event last arrived at any endpoint. Until it arrives, this is `due_at`.
    last_arrival: Instant,
}

/// A delivery that arrived at an endpoint which had already received the event.
pub struct Duplicate {
    /// When the event had last arrived before this.
    pub previous_arrival: Instant,
    pub arrived_at: Instant,
}

#[derive(Default)]
pub struct Ledger {
    events: Vec<EventRecord>,
    /// The number of endpoints that each event should reach.
    fan_out: u32,
    /// The number of events that the server has acknowledged.
    pub acknowledged: usize,
    /// The number of deliveries that have arrived, not counting duplicates.
    pub deliveries: usize,
    /// The number of deliveries of acknowledged events that have not arrived.
    pub missing: usize,
    pub first_arrival: Option<Instant>,
    pub duplicates: Vec<Duplicate>,
    pub bad_signatures: usize,
    /// A description of the first publish request that did not succeed.
    pub first_publish_error: Option<String>,
    /// The number of publish requests that were answered with 429 or 503.
    pub throttled_requests: usize,
    /// The number of publish requests that failed in any other way.
    pub failed_requests: usize,
}

impl Ledger {
    pub fn new(fan_out: u32) -> Self {
        Self {
            fan_out,
            ..Self::default()
        }
    }

    pub fn event_count(&self) -> usize {
        self.events.len()
    }

    /// Adds events that are about to be published, and returns their numbers.
    pub fn add_events(&mut self, count: usize, due_at: Instant) -> Range<usize> {
        let first = self.events.len();
        self.events.resize_with(first + count, || EventRecord {
            due_at,
            is_acknowledged: false,
            received_by: 0,
            last_arrival: due_at,
        });
        first..first + count
    }

    pub fn acknowledge(&mut self, event_numbers: Range<usize>) {
        for event in &mut self.events[event_numbers] {
            event.is_acknowledged = true;
            self.acknowledged += 1;

            // A delivery can arrive before the publisher has read the acknowledgement.
            let already_arrived = event.received_by.count_ones();
            self.missing += (self.fan_out - already_arrived) as usize;
        }
    }

    pub fn record_arrival(&mut self, event_number: usize, endpoint: u8, now: Instant) {
        let event = &mut self.events[event_number];
        let endpoint_bit = 1 << endpoint;

        if event.received_by & endpoint_bit == 0 {
            event.received_by |= endpoint_bit;
            self.deliveries += 1;
            if event.is_acknowledged {
                self.missing -= 1;
            }
        } else {
            self.duplicates.push(Duplicate {
                previous_arrival: event.last_arrival,
                arrived_at: now,
            });
        }

        event.last_arrival = now;
        self.first_arrival.get_or_insert(now);
    }

    /// Returns when the first event was due to be published.
    pub fn started_at(&self) -> Instant {
        self.events[0].due_at
    }

    /// Returns the deliveries per second, from `start` to the last arrival.
    pub fn rate_since(&self, start: Instant) -> f64 {
        let arrivals = self.events.iter().map(|event| event.last_arrival);
        let end = arrivals.max().unwrap_or(start);
        self.deliveries as f64 / (end - start).as_secs_f64()
    }

    /// Returns the deliveries per second, from the first publish to the last arrival.
    pub fn rate(&self) -> f64 {
        self.rate_since(self.started_at())
    }

    /// Returns each event's time from publish to arrival, in milliseconds.
    pub fn latencies(&self) -> Samples {
        self.events
            .iter()
            .map(|event| (event.last_arrival - event.due_at).as_secs_f64() * 1000.0)
            .collect()
    }

    /// Checks that every acknowledged event has reached all of its endpoints, correctly signed.
    pub fn check_nothing_lost(&self) -> Result<()> {
        ensure!(
            self.acknowledged > 0,
            "no event was acknowledged: {:?}",
            self.first_publish_error
        );
        ensure!(
            self.bad_signatures == 0,
            "{} signatures did not verify",
            self.bad_signatures
        );
        ensure!(
            self.missing == 0,
            "{} deliveries of acknowledged events were lost",
            self.missing
        );
        Ok(())
    }

    /// Checks that every event was accepted and delivered exactly once, which must be so when the
    /// server suffered no fault.
    pub fn check_exactly_once(&self) -> Result<()> {
        self.check_nothing_lost()?;
        ensure!(
            self.duplicates.is_empty(),
            "{} deliveries arrived twice",
            self.duplicates.len()
        );
        ensure!(
            self.first_publish_error.is_none(),
            "an event was refused: {:?}",
            self.first_publish_error
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_acknowledged_events_can_be_lost_and_a_second_arrival_is_a_duplicate() {
        let mut ledger = Ledger::new(2);
        let now = Instant::now();

        ledger.add_events(3, now);
        ledger.record_arrival(0, 0, now);
        ledger.acknowledge(0..2);
        for (event_number, endpoint) in [(0, 9), (1, 0), (1, 0), (2, 0)] {
            ledger.record_arrival(event_number, endpoint, now);
        }

        assert_eq!(ledger.missing, 1);
        assert_eq!(ledger.deliveries, 4);
        assert_eq!(ledger.duplicates.len(), 1);
        assert!(ledger.check_nothing_lost().is_err());
    }
}
