//! Where in its organization's stream a resource begins.
//!
//! A deleted resource's id can be used again. So a resource records the stream's head when it is
//! created, and the events up to that sequence are not about it.

use serde_json::Map;
use tidings_engine::{ResourceId, Time};

use crate::{Json, Resource, RoutingFields, Stream};

impl Resource {
    /// Creates a resource that has its id as its name, and no attributes. The caller must have
    /// locked `stream`.
    pub fn new(stream: &Stream, id: ResourceId, now: Time) -> Self {
        Self {
            organization: stream.organization,
            name: id.to_string(),
            id,
            attributes: Json(Map::new()),
            deleted: false,
            created_at: now,
            updated_at: now,
            created_after: Some(stream.sequence),
            described_at: None,
        }
    }

    /// Whether an event was accepted before this resource was created.
    pub fn is_newer_than(&self, event: &RoutingFields) -> bool {
        match self.created_after {
            Some(sequence) => event.sequence <= sequence,
            None => event.accepted_at < self.created_at,
        }
    }
}
