//! The bystander is the organization whose waits are measured. It publishes with a key of its own,
//! at a fixed rate whatever the server does, and its times count from when an event was due. It has
//! a harness of its own, so that the neighbour's deliveries do not delay the timing of its events.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::json;

use crate::{
    api::{Api, Call},
    harness::{Harness, RunningLoad},
    ledger::Ledger,
    load::{Load, Organizations},
    process::Process,
    receiver::Behavior,
    samples::Samples,
};

const ORGANIZATION: Organizations = Organizations::single("bystander", 1);
/// The rate is lower for a debug build, which would spend most of its time on more.
const EVENTS_PER_SECOND: u32 = if cfg!(debug_assertions) { 20 } else { 100 };
const CONNECTIONS: usize = 32;
/// By this time, at the full rate, each connection has been opened for its first event.
pub const WARM_UP_TIME: Duration = Duration::from_millis(400);
/// How long the last events may take to be answered and to arrive.
const SETTLING_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Bystander {
    harness: Harness,
    key: String,
    /// The size of its events' data, which a case may change.
    pub data_bytes: usize,
}

impl Bystander {
    /// Creates the organization, its endpoint and its key.
    pub fn subscribe(server: &Process) -> Result<Self> {
        let harness = Harness::new()?;
        harness.subscribe(server, ORGANIZATION, Behavior::Ok)?;

        let id = ORGANIZATION.id(0);
        let path = format!("/api/organizations/{id}/keys");
        let scopes = json!({"scopes": ["event:publish", "event:read"]});
        let created = Api::of(server).call(Call::post(&id, path, &scopes))?;
        let key = created["key"].as_str().context("no key")?.to_owned();
        Ok(Self {
            harness,
            key,
            data_bytes: Load::endless(ORGANIZATION).data_bytes,
        })
    }

    /// Returns a call with which the bystander reads its newest event.
    pub fn read_call(&self) -> Call {
        Call::get(&ORGANIZATION.id(0), "/api/events?limit=1").with_key(self.key.clone())
    }

    pub fn start(&self, server: &Process) -> RunningLoad<'_> {
        let load = Load {
            data_bytes: self.data_bytes,
            connections: CONNECTIONS,
            requests_per_second: Some(EVENTS_PER_SECOND),
            ..Load::endless(ORGANIZATION)
        };
        self.harness
            .start_load_with_key(vec![server.address], &self.key, load)
    }
}

/// What the bystander's events went through.
pub struct Waits {
    pub acceptance_ms: Samples,
    pub arrival_ms: Samples,
    /// The number of events that got an error, or whose connection failed.
    pub refused: usize,
    pub first_refusal: Option<String>,
    /// The number of events that got no answer, or that were accepted and did not arrive intact.
    pub outstanding: usize,
    pub duplicates: usize,
}

impl Waits {
    /// Stops the bystander's load, waits for its last events, and takes the times of those that
    /// were due at `start` or later.
    pub fn since(start: Instant, load: &RunningLoad) -> Self {
        load.stop();
        let deadline = Instant::now() + SETTLING_TIMEOUT;
        loop {
            sleep(Duration::from_millis(20));
            let waits = load.ledger(|ledger| {
                let is_settled = outstanding(ledger) == 0 || Instant::now() > deadline;
                is_settled.then(|| Self::read(start, ledger))
            });
            if let Some(waits) = waits {
                return waits;
            }
        }
    }

    fn read(start: Instant, ledger: &Ledger) -> Self {
        Self {
            acceptance_ms: ledger.acceptance_times_since(start),
            arrival_ms: ledger.arrival_times_since(start),
            refused: refused(ledger),
            first_refusal: ledger.first_publish_error.clone(),
            outstanding: outstanding(ledger),
            duplicates: ledger.duplicates.len(),
        }
    }
}

fn refused(ledger: &Ledger) -> usize {
    ledger.throttled_requests + ledger.failed_requests
}

fn outstanding(ledger: &Ledger) -> usize {
    let unanswered = ledger.event_count() - ledger.acknowledged - refused(ledger);
    unanswered + ledger.missing
}
