//! A history is a long stream of the neighbour's events. Each event is in search, the audit log and
//! the admins' inbox. It has been delivered to the endpoint `0`, and waits for the paused endpoint
//! `held`.

use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    stage::{NEIGHBOUR, Stage},
    tagged::TaggedEvents,
};
use crate::{
    api::{Call, wait_until},
    metrics, prose,
    receiver::Behavior,
};

const EVENTS: usize = 100_000;
const BATCH_SIZE: usize = 250;
/// The events with even numbers have the first type, and those with odd numbers the second.
const TYPES: [&str; 2] = ["issue.opened", "issue.closed"];
/// The events' actors take turns. There is an even number of them, so each has only one type.
const ACTORS: usize = 100;

pub struct History {
    pub event_count: usize,
    /// Expects each event at the endpoint `0`, and at an endpoint `1` that a replay may add.
    pub events: TaggedEvents,
    /// A sequence that comes after all of the events.
    pub last_sequence: u64,
    pub ended_at: Instant,
}

impl History {
    pub fn write(stage: &Stage) -> Result<Self> {
        let api = stage.api;
        for event_type in TYPES {
            let path = format!("/api/event-types/{event_type}");
            api.call(Call::put(NEIGHBOUR, path, &json!({"audit": true})))?;
        }
        stage.subscribe(1, Behavior::Ok, |_| json!({"eventTypes": TYPES}))?;
        let held = json!({
            "id": "held",
            "url": stage.harness.endpoint_url(Behavior::Hang, 0),
            "eventTypes": TYPES,
            "paused": true,
        });
        api.call(Call::post(NEIGHBOUR, "/api/webhooks", &held))?;

        let event_count = stage.size(EVENTS);
        let events = TaggedEvents::expect(&stage.harness, event_count, 2);
        api.call_each(4, event_count.div_ceil(BATCH_SIZE), |batch_number| {
            let mut random = fastrand::Rng::with_seed(batch_number as u64);
            let first = batch_number * BATCH_SIZE;
            let batch: Value = (first..event_count.min(first + BATCH_SIZE))
                .map(|number| event(number, events.tag(number), &mut random))
                .collect();
            Call::publish(NEIGHBOUR, &batch)
        })?;
        let last_sequence = stage.publish_marker()?;
        let ended_at = Instant::now();

        wait_until("the history had been delivered", || {
            Ok(events.ledger(|ledger| ledger.deliveries == event_count))
        })?;
        metrics::wait_for_readers(&stage.server)?;
        Ok(Self {
            event_count,
            events,
            last_sequence,
            ended_at,
        })
    }
}

fn event(number: usize, tag: String, random: &mut fastrand::Rng) -> Value {
    json!({
        "type": TYPES[number % TYPES.len()],
        "subject": format!("SKR-{}", number / 10),
        "recipients": ["role:admin"],
        "actor": {"id": format!("user{}", number % ACTORS)},
        "data": {"title": prose::passage(random, 100), "tag": tag},
    })
}
