//! Events that a case publishes in a way of its own, such as through the outbox, and whose
//! deliveries a ledger still has to account for.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    api::wait_until,
    harness::Harness,
    ledger::Ledger,
    receiver::{Receiver, Tag},
};

pub struct TaggedEvents {
    receiver: Arc<Receiver>,
    load_id: u32,
}

impl TaggedEvents {
    /// Has the receiver expect `count` events, each at the endpoints numbered below `fan_out`.
    pub fn expect(harness: &Harness, count: usize, fan_out: usize) -> Self {
        let now = Instant::now();
        let mut ledger = Ledger::new(fan_out as u32);
        let event_numbers = ledger.add_events(count, now);
        ledger.acknowledge(event_numbers, now);

        Self {
            receiver: harness.receiver.clone(),
            load_id: harness.receiver.add_ledger(ledger),
        }
    }

    /// Returns the string that has to be the last one in an event's data.
    pub fn tag(&self, event_number: usize) -> String {
        let tag = Tag {
            load_id: self.load_id,
            event_number,
        };
        tag.to_string()
    }

    /// Returns a small event to which all endpoints subscribe.
    pub fn event(&self, event_number: usize) -> Value {
        json!({"type": "all", "data": {"tag": self.tag(event_number)}})
    }

    pub fn ledger<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        self.receiver
            .with_ledger(self.load_id, |ledger| read(ledger))
    }

    /// Waits until every delivery has arrived, and checks that none came twice.
    pub fn wait_for_all(&self) -> Result<()> {
        wait_until("all deliveries had arrived", || {
            Ok(self.ledger(|ledger| ledger.missing == 0))
        })?;
        self.ledger(Ledger::check_exactly_once)
    }
}
