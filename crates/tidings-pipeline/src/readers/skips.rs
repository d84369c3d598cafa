//! Putting off writes that would only move a position.
//!
//! To *skip* is to move a position past events of which none is for the reader. Most events make no
//! inbox item and no audit entry, and a durable write for each pass would take the writer from
//! publishers. So while events keep coming, skips are stored only every few seconds. Nothing is
//! lost if one is never stored, since the reader then finds it again.

use std::{
    collections::BTreeSet,
    mem,
    time::{Duration, Instant},
};

use tidings_engine::OrganizationSerial;

/// Skips are stored at once until the reader has had no idle pass for this long.
const SHORT_BURST: Duration = Duration::from_secs(1);
/// How often skips are stored after that. Retention waits for them.
const STORE_INTERVAL: Duration = Duration::from_secs(5);

/// What a pass does with a batch that is only a skip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OnSkip {
    Store,
    Defer,
}

/// The streams in which one reader has a skip to store.
pub(super) struct DeferredSkips {
    streams: BTreeSet<OrganizationSerial>,
    idle_at: Instant,
    stored_at: Instant,
}

impl DeferredSkips {
    pub fn new(now: Instant) -> Self {
        Self {
            streams: BTreeSet::new(),
            idle_at: now,
            stored_at: now,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub fn extend(&mut self, streams: Vec<OrganizationSerial>) {
        self.streams.extend(streams);
    }

    /// Notes that the reader has found no stream to have grown.
    pub fn note_idle(&mut self, now: Instant) {
        self.idle_at = now;
    }

    /// Decides what the next pass does with skips. If it stores them, this adds the streams that
    /// have one to those that the pass takes.
    pub fn begin_pass(
        &mut self,
        now: Instant,
        streams: &mut BTreeSet<OrganizationSerial>,
    ) -> OnSkip {
        let is_short_burst = now.duration_since(self.idle_at) < SHORT_BURST;
        let is_due = now.duration_since(self.stored_at) >= STORE_INTERVAL;
        if !is_short_burst && !is_due {
            return OnSkip::Defer;
        }

        self.stored_at = now;
        streams.extend(mem::take(&mut self.streams));
        OnSkip::Store
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_a_lasting_load_skips_are_stored_every_few_seconds_and_when_it_ends() {
        let start = Instant::now();
        let after_passes = |count| start + Duration::from_millis(200) * count;
        let mut skips = DeferredSkips::new(start);

        let mut storing_passes = Vec::new();
        for pass in 0..60 {
            match skips.begin_pass(after_passes(pass), &mut BTreeSet::new()) {
                OnSkip::Store => storing_passes.push(pass),
                OnSkip::Defer => skips.extend(vec![OrganizationSerial(1)]),
            }
        }
        assert_eq!(storing_passes, [0, 1, 2, 3, 4, 29, 54]);

        let mut streams = BTreeSet::new();
        skips.note_idle(after_passes(60));
        let on_skip = skips.begin_pass(after_passes(60), &mut streams);
        assert_eq!(on_skip, OnSkip::Store);
        assert_eq!(streams, BTreeSet::from([OrganizationSerial(1)]));
    }
}
