//! The page of one event, with what became of it at each endpoint.

use tidings_operations::stream::{
    EventDetails, Streams,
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
    fn explanation(&self, absentee: &Absentee) -> &'static str {
        match absentee.reason {
            Absence::Deleted => "The event was queued for it.",
            Absence::Inactive => "It had been deactivated before the event.",
            Absence::Filtered => "Its filter left the event out.",
            Absence::AddedLater => "It was added after the event.",
            Absence::SubscribedLater => "It was subscribed to this type only after the event.",
            Absence::NotQueued => "Nothing was queued for it, and its own settings do not say why.",
        }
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
