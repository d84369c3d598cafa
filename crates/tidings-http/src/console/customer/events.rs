//! The pages of the stream: the live list with its search, one event with its deliveries, and the
//! activity feed.
//!
//! The script keeps the list live by asking for the page again with `after`, which waits for a
//! later event. It always gets the newest page, so it cannot fall behind however fast events come.

use std::collections::HashMap;

use tidings_engine::{DeliveryId, EndpointId, routing::EventType};
use tidings_events::view::EventView;
use tidings_operations::{
    endpoints::reports::EndpointReports,
    event_types::EventTypes,
    query::EventQuery,
    stream::{EventDetails, ListQuery, Streams},
};

use super::{OrganizationSegment, catalog};
use crate::{
    api::parameters::{Narrowing, parse_position},
    console::{health, prelude::*},
};

/// The filters in the query. The template shows the first, and folds the others away.
const FILTERS: &[&str] = &["type", "resourceId", "subject", "actorId", "since", "until"];
const LONG_POLL_SECONDS: u32 = 25;

pub fn routes() -> Routes {
    Routes::new()
        .route("/events", get(list))
        .route("/events/{sequence}", get(show_event))
        .route("/activity", get(feed))
}

fn read_filters(context: &PageContext) -> Result<EventQuery> {
    context.query.read::<Narrowing>(FILTERS)?.into_query()
}

/// Returns a query parameter's value, unless that is missing or blank.
fn parameter(context: &PageContext, name: &str) -> Option<String> {
    Some(context.query.value(name)).filter(|value| !value.is_empty())
}

/// Returns the most readable name that an event has for its actor.
fn actor_label(event: &EventView) -> Option<&String> {
    let actor = &event.actor;
    [&actor.name, &actor.email, &actor.address, &actor.id]
        .into_iter()
        .find_map(Option::as_ref)
}

#[derive(Template)]
#[template(path = "customer/events.html")]
struct EventsPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    types: Vec<EventType>,
    /// The events, or `None` if the filters are invalid.
    found: Option<Page<EventView>>,
    /// See [`FoundEvents::live_position`].
    live_position: Option<i64>,
}

struct FoundEvents {
    page: Page<EventView>,
    /// The last sequence that the page knows of, if new events would belong on it.
    live_position: Option<i64>,
}

async fn list(
    State(streams): State<Arc<Streams>>,
    State(event_types): State<Arc<EventTypes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let events = match parameter(&context, "q") {
        Some(text) => search(&streams, &context, &text).await,
        None => list_newest(&streams, &context).await,
    };
    let has_items = matches!(&events, Ok(found) if !found.page.items.is_empty());
    if let Some(redirect) = context.retry_as_typed(has_items) {
        return Ok(redirect);
    }
    let (form, found) = context.query.with_search_result(events)?;
    let types = catalog::names(&event_types, &context).await?;

    let content = EventsPage {
        context: &context,
        form: &form,
        types,
        live_position: found.as_ref().and_then(|found| found.live_position),
        found: found.map(|found| found.page),
    };
    Ok(context.show_form("Events", &form, content))
}

/// Lists the newest events that pass the filters. With `after`, it first waits for a later one.
async fn list_newest(streams: &Streams, context: &PageContext) -> Result<FoundEvents> {
    if context.query.has_any(&["after"]) {
        wait_for_event(streams, context).await?;
    }

    let permit = context.within().await?;
    let query = ListQuery {
        events: read_filters(context)?,
        id: parameter(context, "id"),
        ..ListQuery::default()
    };
    let listing = streams.list(permit, query, context.page_request()).await?;

    let is_live = context.is_first_page() && !context.query.has_any(&["until", "id"]);
    Ok(FoundEvents {
        page: listing.page,
        live_position: is_live.then_some(listing.last_sequence),
    })
}

/// Waits until an event after the position `after` passes the filters, or the long poll ends.
async fn wait_for_event(streams: &Streams, context: &PageContext) -> Result<()> {
    let permit = context.within().await?;
    let events = read_filters(context)?;
    let after = parameter(context, "after")
        .map(|text| parse_position("after", &text))
        .transpose()?;
    let query = ListQuery {
        events,
        id: None,
        after,
        wait_seconds: Some(LONG_POLL_SECONDS),
    };

    match streams.list(permit, query, PageRequest::first(1)).await {
        // An expired position does no harm, since the page is read anew.
        Ok(_) | Err(Error::CursorExpired { .. }) => {}
        Err(error) => return Err(error),
    }

    // The credential may have been revoked during the wait.
    let permit = context.within::<EventRead>().await?;
    permit.revalidate(&context.access).await
}

/// Searches for `text`. If that is the id of an event or of a delivery, which the index does not
/// have, the event is put first.
async fn search(streams: &Streams, context: &PageContext, text: &str) -> Result<FoundEvents> {
    let permit = context.within().await?;
    let query = read_filters(context)?;
    let mut page = streams
        .search(permit, query, text, context.page_request())
        .await?;

    let identified = match find_by_delivery_id(streams, context, text).await? {
        Some(event) => Some(event),
        None => find_by_event_id(streams, context, text).await?,
    };
    if let Some(event) = identified
        && context.is_first_page()
    {
        page.items.retain(|found| found.sequence != event.sequence);
        page.items.insert(0, event);
    }
    Ok(FoundEvents {
        page,
        live_position: None,
    })
}

async fn find_by_delivery_id(
    streams: &Streams,
    context: &PageContext,
    text: &str,
) -> Result<Option<EventView>> {
    let Ok(id) = serde_json::from_value::<DeliveryId>(json!(text)) else {
        return Ok(None);
    };
    let permit = context.within().await?;
    let Ok(details) = streams.get(permit, id.sequence()).await else {
        return Ok(None);
    };

    let deliveries = details.deliveries.unwrap_or_default();
    let has_delivery = deliveries.iter().any(|delivery| delivery.id == id);
    Ok(has_delivery.then_some(details.event))
}

async fn find_by_event_id(
    streams: &Streams,
    context: &PageContext,
    text: &str,
) -> Result<Option<EventView>> {
    let query = ListQuery {
        events: read_filters(context)?,
        id: Some(text.to_owned()),
        ..ListQuery::default()
    };
    let permit = context.within().await?;

    match streams.list(permit, query, PageRequest::first(1)).await {
        Ok(mut listing) => Ok(listing.page.items.pop()),
        // The text cannot be an event's id.
        Err(Error::Invalid(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

#[derive(Template)]
#[template(path = "customer/event.html")]
struct EventPage<'a> {
    context: &'a PageContext,
    details: EventDetails,
    urls: HashMap<EndpointId, String>,
}

async fn show_event(
    State(streams): State<Arc<Streams>>,
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
    Path((_, sequence)): Path<(OrganizationSegment, i64)>,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let details = streams.get(permit, sequence).await?;
    let urls = super::endpoints::masked_urls(&reports, &context).await?;

    let content = EventPage {
        context: &context,
        details,
        urls,
    };
    Ok(context.show("Event", content))
}

#[derive(Template)]
#[template(path = "customer/feed.html")]
struct FeedPage<'a> {
    context: &'a PageContext,
    page: Page<EventView>,
}

impl FeedPage<'_> {
    /// Groups the events by the visitor's days, each with its heading.
    fn days(&self) -> Vec<(String, &[EventView])> {
        let day = |event: &EventView| self.context.format(&event.received_at, "%A, %-d %B %Y");
        self.page
            .items
            .chunk_by(|newer, older| day(newer) == day(older))
            .map(|events| (day(&events[0]), events))
            .collect()
    }
}

async fn feed(State(streams): State<Arc<Streams>>, context: PageContext) -> HttpResult<Response> {
    let permit = context.within().await?;
    let query = read_filters(&context)?;
    let page = streams.feed(permit, query, context.page_request()).await?;

    let content = FeedPage {
        context: &context,
        page,
    };
    Ok(context.show("Activity", content))
}
