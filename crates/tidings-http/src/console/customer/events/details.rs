//! The page of one event, with what became of it at each endpoint.

use std::collections::HashSet;

use tidings_engine::{DeliveryStatus, EndpointId};
use tidings_operations::stream::{
    EventDetails, SkipReason, Skipped, Streams,
    routing::{Absence, Absentee, Routing},
};

use crate::console::{
    customer::{
        OrganizationSegment, actor,
        way_back::{self, WayBack},
    },
    health,
    prelude::*,
};

/// Limits the endpoints with no delivery that the page lists.
const MAX_ABSENTEES: usize = 50;

#[derive(Template)]
#[template(path = "customer/event.html")]
struct EventPage<'a> {
    context: &'a PageContext,
    details: EventDetails,
    routing: Routing,
    back: WayBack,
}

impl EventPage<'_> {
    fn is_pull(&self, id: &EndpointId) -> bool {
        self.routing
            .recipients
            .get(id)
            .is_some_and(|recipient| recipient.is_pull)
    }

    fn skipped(&self) -> impl Iterator<Item = &Skipped> {
        self.details.skipped.iter().flatten()
    }

    /// Returns the endpoints that neither are nor were subscribed to the event, each with the reason.
    fn unsubscribed(&self) -> Vec<(&EndpointId, &'static str)> {
        let listed: HashSet<_> = self
            .routing
            .absentees
            .iter()
            .map(|absentee| &absentee.id)
            .collect();
        let unlisted = self
            .skipped()
            .filter(|skipped| !listed.contains(&skipped.endpoint_id));
        unlisted
            .filter_map(|skipped| Some((&skipped.endpoint_id, explain_skip(skipped.reason)?)))
            .collect()
    }

    fn explanation(&self, absentee: &Absentee) -> &'static str {
        match absentee.reason {
            Absence::Deleted => "The event was queued for it.",
            Absence::Inactive => "It had been deactivated before the event.",
            Absence::Filtered => "Its filter left the event out.",
            Absence::AddedLater => "It was added after the event.",
            Absence::SubscribedLater => "It was subscribed to this type only after the event.",
            Absence::NotQueued => {
                let skipped = self
                    .skipped()
                    .find(|skipped| skipped.endpoint_id == absentee.id);
                let explanation = skipped.and_then(|skipped| explain_skip(skipped.reason));
                explanation
                    .unwrap_or("Nothing was queued for it, and its own settings do not say why.")
            }
        }
    }
}

/// Explains the reasons that an endpoint's own history does not show.
fn explain_skip(reason: SkipReason) -> Option<&'static str> {
    match reason {
        SkipReason::Plan => Some("The plan does not include webhooks."),
        SkipReason::Resource => Some("It gets only the events of something else."),
        SkipReason::Type => Some("It is not subscribed to this type."),
        SkipReason::Expired => Some("The record of its delivery, if it had one, has expired."),
        _ => None,
    }
}

pub async fn show(
    State(streams): State<Arc<Streams>>,
    context: PageContext,
    Path((_, sequence)): Path<(OrganizationSegment, i64)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let details = streams.get(permit, sequence).await?;
    let permit = context.within().await?;
    let routing = streams.routing(permit, &details).await?;

    let content = EventPage {
        context: &context,
        details,
        routing,
        back: WayBack::read(&context, way_back::EVENTS),
    };
    Ok(context.show("Event", content))
}
