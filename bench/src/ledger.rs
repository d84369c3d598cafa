//! A ledger records what became of each event of one load: when it was due to be published, whether
//! the server acknowledged it, and which endpoints have received it. Events are numbered from 0.

use std::{
    cmp::Reverse,
    fmt,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{payloads::Payloads, samples::Samples};

struct EventRecord {
    /// When the event was due to be published.
    due_at: Instant,
    acknowledged_at: Option<Instant>,
    /// The number of endpoints that have received the event.
    received_by: u32,
    /// When the event last arrived at any endpoint. Until it arrives, this is `due_at`.
    last_arrival: Instant,
}

/// A delivery that arrived at an endpoint which had already received the event.
pub struct Duplicate {
    pub event_number: usize,
    /// When the event had last arrived at that endpoint before this.
    pub previous_arrival: Instant,
    pub arrived_at: Instant,
}

#[derive(Default)]
pub struct Ledger {
    events: Vec<EventRecord>,
    /// The number of endpoints that each event should reach.
    fan_out: u32,
    /// When each delivery last arrived. Each event has `fan_out` entries in a row.
    arrivals: Vec<Option<Instant>>,
    /// The real JSON that the events hold, if they do.
    pub payloads: Option<&'static Payloads>,
    /// The number of events that the server has acknowledged.
    pub acknowledged: usize,
    /// The number of deliveries that have arrived, not counting duplicates.
    pub deliveries: usize,
    /// The number of deliveries of acknowledged events that have not arrived.
    pub missing: usize,
    pub first_arrival: Option<Instant>,
    pub duplicates: Vec<Duplicate>,
    pub bad_signatures: usize,
    /// The number of deliveries whose data was not the payload that was published.
    altered_payloads: usize,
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
            acknowledged_at: None,
            received_by: 0,
            last_arrival: due_at,
        });
        let deliveries = self.events.len() * self.fan_out as usize;
        self.arrivals.resize(deliveries, None);
        first..first + count
    }

    pub fn acknowledge(&mut self, event_numbers: Range<usize>, now: Instant) {
        for event in &mut self.events[event_numbers] {
            event.acknowledged_at = Some(now);
            self.acknowledged += 1;

            // A delivery can arrive before the publisher has read the acknowledgement.
            self.missing += (self.fan_out - event.received_by) as usize;
        }
    }

    pub fn record_arrival(&mut self, event_number: usize, endpoint: u32, now: Instant) {
        let event = &mut self.events[event_number];
        // At a fan-out of 1, the event may have gone to any of its organization's endpoints.
        let offset = endpoint % self.fan_out;
        let index = event_number * self.fan_out as usize + offset as usize;

        match self.arrivals[index].replace(now) {
            Some(previous_arrival) => self.duplicates.push(Duplicate {
                event_number,
                previous_arrival,
                arrived_at: now,
            }),
            None => {
                event.received_by += 1;
                self.deliveries += 1;
                if event.acknowledged_at.is_some() {
                    self.missing -= 1;
                }
            }
        }

        event.last_arrival = now;
        self.first_arrival.get_or_insert(now);
    }

    /// Returns the numbers of the events that the server has acknowledged.
    pub fn acknowledged_events(&self) -> Vec<usize> {
        let numbers = 0..self.events.len();
        numbers
            .filter(|&number| self.events[number].acknowledged_at.is_some())
            .collect()
    }

    /// Checks that each event arrived at least `response_time` after the one before it with the same
    /// key, and so only once that one was answered. The events must have had `keys` keys in turn, and
    /// have been published on one connection, so that their numbers are in the server's order.
    pub fn check_order(&self, keys: usize, response_time: Duration) -> Result<()> {
        for later in keys..self.events.len() {
            let earlier = later - keys;
            let answered_at = self.events[earlier].last_arrival + response_time;
            ensure!(
                self.events[later].last_arrival >= answered_at,
                "event {later} arrived before event {earlier}, which has the same key, was answered"
            );
        }
        Ok(())
    }

    /// Compares a delivery's data with the event's payload, if the load has payloads.
    pub fn check_payload(&mut self, event_number: usize, body: &[u8]) {
        if let Some(payloads) = self.payloads
            && !payloads.is_data_of(event_number, body)
        {
            self.altered_payloads += 1;
        }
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

    /// Returns the milliseconds from publish to acknowledgement of each acknowledged event that was
    /// due at `start` or later.
    pub fn acceptance_times_since(&self, start: Instant) -> Samples {
        self.times_since(start, |event| event.acknowledged_at)
    }

    /// Returns the milliseconds from publish to arrival of each arrived event that was due at
    /// `start` or later.
    pub fn arrival_times_since(&self, start: Instant) -> Samples {
        self.times_since(start, |event| {
            (event.received_by != 0).then_some(event.last_arrival)
        })
    }

    fn times_since(&self, start: Instant, end_of: fn(&EventRecord) -> Option<Instant>) -> Samples {
        self.events
            .iter()
            .filter(|event| event.due_at >= start)
            .filter_map(|event| Some(end_of(event)? - event.due_at))
            .map(|time| time.as_secs_f64() * 1000.0)
            .collect()
    }

    /// Returns the longest time in which nothing arrived, from `start` to the last arrival.
    pub fn longest_silence(&self, start: Instant) -> Duration {
        let arrived = self.events.iter().filter(|event| event.received_by != 0);
        let mut times: Vec<_> = arrived.map(|event| event.last_arrival).collect();
        times.push(start);
        times.sort_unstable();

        let silences = times.windows(2).map(|pair| pair[1] - pair[0]);
        silences.max().unwrap_or_default()
    }

    /// Returns the numbers of up to `limit` events that fared worst, each with what happened to it.
    /// Those are the missing ones or, if there are none, the slowest and the repeated ones.
    pub fn worst_events(&self, limit: usize) -> Vec<(usize, String)> {
        let numbered = self.events.iter().enumerate();
        if self.missing > 0 {
            return numbered
                .filter(|(_, event)| event.acknowledged_at.is_some())
                .filter(|(_, event)| event.received_by < self.fan_out)
                .map(|(number, _)| (number, "was acknowledged and has not arrived".into()))
                .take(limit)
                .collect();
        }

        let slowest = numbered
            .filter(|(_, event)| event.received_by != 0)
            .map(|(number, event)| (number, event.last_arrival - event.due_at))
            .min_by_key(|&(_, latency)| Reverse(latency))
            .map(|(number, latency)| (number, format!("was the slowest, at {latency:.1?}")));
        let repeated = self.duplicates.iter().map(|duplicate| {
            let gap = duplicate.arrived_at - duplicate.previous_arrival;
            (
                duplicate.event_number,
                format!("came again after {gap:.1?}"),
            )
        });
        slowest.into_iter().chain(repeated).take(limit).collect()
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
            self.altered_payloads == 0,
            "{} payloads did not arrive byte for byte",
            self.altered_payloads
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
        self.check_all_accepted()
    }

    /// Checks that no publish request failed.
    pub fn check_all_accepted(&self) -> Result<()> {
        ensure!(
            self.first_publish_error.is_none(),
            "an event was refused: {:?}",
            self.first_publish_error
        );
        Ok(())
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} events, {} acknowledged; {} deliveries, {} missing, {} duplicates, \
             {} bad signatures; {} requests throttled, {} failed",
            self.events.len(),
            self.acknowledged,
            self.deliveries,
            self.missing,
            self.duplicates.len(),
            self.bad_signatures,
            self.throttled_requests,
            self.failed_requests,
        )?;
        match &self.first_publish_error {
            Some(error) => write!(f, ", the first with {error}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_progress_is_no_silence_but_a_late_event_is() {
        let mut ledger = Ledger::new(1);
        let start = Instant::now();
        let seconds = Duration::from_secs;
        ledger.add_events(61, start);

        for number in 0..60 {
            ledger.record_arrival(number, 0, start + seconds(number as u64 + 1));
        }
        assert_eq!(ledger.longest_silence(start), seconds(1));

        ledger.record_arrival(60, 0, start + seconds(100));
        assert_eq!(ledger.longest_silence(start), seconds(40));
    }

    #[test]
    fn a_duplicate_is_dated_by_its_own_endpoint_among_many() {
        let mut ledger = Ledger::new(500);
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        ledger.add_events(1, start);
        ledger.acknowledge(0..1, start);

        for endpoint in 0..500 {
            ledger.record_arrival(0, endpoint, at(endpoint.into()));
        }
        assert!(ledger.check_exactly_once().is_ok());

        ledger.record_arrival(0, 300, at(900));
        assert_eq!(ledger.duplicates[0].previous_arrival, at(300));
    }

    #[test]
    fn only_acknowledged_events_can_be_lost_and_a_second_arrival_is_a_duplicate() {
        let mut ledger = Ledger::new(2);
        let now = Instant::now();

        ledger.add_events(3, now);
        ledger.record_arrival(0, 0, now);
        ledger.acknowledge(0..2, now);
        for (event_number, endpoint) in [(0, 1), (1, 0), (1, 0), (2, 0)] {
            ledger.record_arrival(event_number, endpoint, now);
        }

        assert_eq!(ledger.missing, 1);
        assert_eq!(ledger.deliveries, 4);
        assert_eq!(ledger.duplicates.len(), 1);
        assert!(ledger.check_nothing_lost().is_err());
        let fate = "was acknowledged and has not arrived".to_owned();
        assert_eq!(ledger.worst_events(5), [(1, fate)]);
    }
}
