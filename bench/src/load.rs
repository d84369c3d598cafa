//! A load describes a series of events to publish: for which organizations, of what size, how fast
//! and for how long. Its *fan-out* is the number of endpoints that each event goes to.

use std::time::Duration;

use crate::payloads::Payloads;

/// A set of organizations that each have the same number of endpoints. Endpoint N of an
/// organization subscribes to the event types `one.N` and `all`.
#[derive(Clone, Copy)]
pub struct Organizations {
    /// Each organization's id is this prefix followed by its number.
    pub id_prefix: &'static str,
    pub count: usize,
    pub endpoints_each: u32,
}

impl Organizations {
    pub const fn single(id_prefix: &'static str, endpoints: u32) -> Self {
        Self {
            id_prefix,
            count: 1,
            endpoints_each: endpoints,
        }
    }

    pub fn id(&self, number: usize) -> String {
        format!("{}{number}", self.id_prefix)
    }
}

#[derive(Clone, Copy)]
pub struct Load {
    /// Each request goes to one of these organizations, chosen at random.
    pub organizations: Organizations,
    /// Whether an event goes to all of its organization's endpoints, rather than to a random one.
    pub to_all_endpoints: bool,
    /// The number of events in a request.
    pub batch_size: usize,
    /// The approximate size of an event's `data`.
    pub data_bytes: usize,
    /// Whether the text in an event's `data` is made of words, rather than being one long word.
    pub is_prose: bool,
    /// Real JSON to publish as the events' `data`, in place of made-up text.
    pub payloads: Option<&'static Payloads>,
    /// JSON members to add to each event, each followed by a comma.
    pub extra_members: &'static str,
    /// The number of subjects that the events have in turn, or `None` for events with no subject.
    pub subjects: Option<usize>,
    pub connections: usize,
    /// The rate at which to publish. With `None`, each connection sends its next request as soon as
    /// the last one is answered.
    pub requests_per_second: Option<u32>,
    /// Whether a connection that gets 429 or 503 waits for a second, as `Retry-After` asks.
    pub obeys_retry_after: bool,
    /// The load ends after this time or after `max_events`, whichever comes first.
    pub duration: Duration,
    pub max_events: usize,
}

impl Load {
    /// Returns a load of single 1 KiB events to every endpoint, at full speed, until it is stopped.
    pub fn endless(organizations: Organizations) -> Self {
        Self {
            organizations,
            to_all_endpoints: true,
            batch_size: 1,
            data_bytes: 1024,
            is_prose: false,
            payloads: None,
            extra_members: "",
            subjects: None,
            connections: 64,
            requests_per_second: None,
            obeys_retry_after: false,
            duration: Duration::MAX,
            max_events: usize::MAX,
        }
    }

    /// Returns a load like [`Load::endless`] that ends after `duration`.
    pub fn lasting(duration: Duration, organizations: Organizations) -> Self {
        Self {
            duration,
            ..Self::endless(organizations)
        }
    }

    /// Returns a load like [`Load::endless`] that ends after `count` events.
    pub fn of_events(count: usize, organizations: Organizations) -> Self {
        Self {
            max_events: count,
            ..Self::endless(organizations)
        }
    }

    pub fn fan_out(&self) -> u32 {
        if self.to_all_endpoints {
            self.organizations.endpoints_each
        } else {
            1
        }
    }
}
