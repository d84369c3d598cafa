//! What became of each event of one load.

use std::{ops::Range, time::Instant};

use anyhow::{Result, ensure};

use crate::table::Samples;

struct Entry {
    /// When it was to be published.
    due: Instant,
    is_acknowledged: bool,
    /// A bit for each endpoint that has it.
    arrivals: u16,
    last_arrival: Instant,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    /// Deliveries that each event is to make.
    fan_out: u32,
    pub acknowledged: usize,
    /// Without duplicates.
    pub deliveries: usize,
    /// Deliveries of acknowledged events that have not arrived.
    pub missing: usize,
    pub first_arrival: Option<Instant>,
    /// For each duplicate: when its event had last arrived, and when it arrived again.
    pub duplicates: Vec<(Instant, Instant)>,
    pub bad_signatures: usize,
    /// The first failure to publish.
    pub refusal: Option<String>,
    /// Requests that got 429 or 503, and those that failed otherwise.
    pub put_off: usize,
    pub failed: usize,
}

impl Ledger {
    pub fn new(fan_out: u32) -> Self {
        Self {
            fan_out,
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the new events' numbers.
    pub fn open(&mut self, count: usize, due: Instant) -> Range<usize> {
        let first = self.entries.len();
        self.entries.resize_with(first + count, || Entry {
            due,
            is_acknowledged: false,
            arrivals: 0,
            last_arrival: due,
        });
        first..first + count
    }

    pub fn acknowledge(&mut self, numbers: Range<usize>) {
        for entry in &mut self.entries[numbers] {
            entry.is_acknowledged = true;
            self.acknowledged += 1;
            self.missing += (self.fan_out - entry.arrivals.count_ones()) as usize;
        }
    }

    pub fn arrive(&mut self, number: usize, endpoint: u8, now: Instant) {
        let (entry, bit) = (&mut self.entries[number], 1 << endpoint);
        if entry.arrivals & bit == 0 {
            entry.arrivals |= bit;
            self.deliveries += 1;
            self.missing -= usize::from(entry.is_acknowledged);
        } else {
            self.duplicates.push((entry.last_arrival, now));
        }
        entry.last_arrival = now;
        self.first_arrival.get_or_insert(now);
    }

    pub fn due(&self, number: usize) -> Instant {
        self.entries[number].due
    }

    /// Deliveries a second, from `start` to the last arrival.
    pub fn rate_from(&self, start: Instant) -> f64 {
        let end = self
            .entries
            .iter()
            .map(|entry| entry.last_arrival)
            .max()
            .unwrap_or(start);
        self.deliveries as f64 / (end - start).as_secs_f64()
    }

    /// From the first publish.
    pub fn rate(&self) -> f64 {
        self.rate_from(self.due(0))
    }

    /// From publish to arrival, in milliseconds.
    pub fn latencies(&self) -> Samples {
        self.entries
            .iter()
            .map(|entry| (entry.last_arrival - entry.due).as_secs_f64() * 1000.0)
            .collect()
    }

    pub fn check_nothing_lost(&self) -> Result<()> {
        ensure!(
            self.acknowledged > 0,
            "no event was acknowledged: {:?}",
            self.refusal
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

    /// For a server that was left alone.
    pub fn check_exact(&self) -> Result<()> {
        self.check_nothing_lost()?;
        ensure!(
            self.duplicates.is_empty(),
            "{} deliveries arrived twice",
            self.duplicates.len()
        );
        ensure!(
            self.refusal.is_none(),
            "an event was refused: {:?}",
            self.refusal
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_acknowledged_events_can_be_lost_and_a_second_arrival_is_a_duplicate() {
        let (mut ledger, now) = (Ledger::new(2), Instant::now());
        ledger.open(3, now);
        ledger.arrive(0, 0, now);
        ledger.acknowledge(0..2);
        [(0, 9), (1, 0), (1, 0), (2, 0)]
            .into_iter()
            .for_each(|(number, endpoint)| ledger.arrive(number, endpoint, now));
        assert_eq!(
            (ledger.missing, ledger.deliveries, ledger.duplicates.len()),
            (1, 4, 1)
        );
        assert!(ledger.check_nothing_lost().is_err());
    }
}
