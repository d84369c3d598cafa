//! Finding the events that an endpoint is *missing*: those that it would get if they were published
//! now, but of which it has no delivery. A replay and its dry run both go by this.

use tidings_engine::{filter::Document, routing::Subscriber};
use tidings_events::{catalog::Catalog, error::Result};
use tidings_store::{RoutingFields, Tx, Visibility};

use crate::directory::Target;

pub struct MissingEvents<'a> {
    pub catalog: &'a Catalog,
    pub target: &'a Target,
    /// What the caller who asked may see.
    pub visibility: Visibility,
    /// Only events after this sequence count as missing.
    pub after: i64,
}

impl MissingEvents<'_> {
    /// Returns those of `events` that are missing. They are a stretch of the stream, in either order.
    pub async fn among(
        &self,
        tx: &Tx,
        mut events: Vec<RoutingFields>,
    ) -> Result<Vec<RoutingFields>> {
        let sequences = events.iter().map(|event| event.sequence);
        let (Some(first), Some(last)) = (sequences.clone().min(), sequences.max()) else {
            return Ok(events);
        };

        let endpoint = &self.target.endpoint;
        let with_delivery = tx
            .sequences_with_delivery(endpoint.serial(), &(first..=last))
            .await?;
        events.retain(|event| {
            !with_delivery.contains(&event.sequence)
                && self.visibility.allows(&event.event_type)
                && event.sequence > self.after
        });

        // A replay that began before format version 4 may reach back to a deleted resource with the
        // same id.
        if let Some(id) = &endpoint.resource_id
            && let Some(resource) = tx.resource(endpoint.organization, id).await?
        {
            events.retain(|event| !resource.is_newer_than(event));
        }

        let mut missing = Vec::new();
        for event in events {
            if self.would_route(tx, &event).await? {
                missing.push(event);
            }
        }
        Ok(missing)
    }

    /// Whether the event would be routed to the endpoint if it were published now. The whole event
    /// is read only if the endpoint has a filter.
    async fn would_route(&self, tx: &Tx, fields: &RoutingFields) -> Result<bool> {
        let rules = self.catalog.rules_of(&fields.event_type);
        let is_subscribed = self.target.wants(
            &fields.event_type,
            fields.resource_id.as_ref(),
            rules.organization_only,
        );
        if !is_subscribed {
            return Ok(false);
        }
        let endpoint = &self.target.endpoint;
        let Some(filter) = endpoint.event_filter.as_deref() else {
            return Ok(true);
        };

        let Some(event) = tx
            .event(endpoint.organization, fields.sequence, Visibility::ALL)
            .await?
        else {
            return Ok(false);
        };
        let json = rules.json_for_filters(event, std::iter::once(filter));
        Ok(filter.matches(&mut Document::new(&json)))
    }
}
