//! The activity feed, which tells the application's events as sentences, day by day.

use tidings_engine::routing::{EventType, TypePattern};
use tidings_events::view::EventView;
use tidings_operations::{event_types::EventTypes, stream::Streams};

use super::{FILTERS, FoundEvents, parameter, read_filters, search};
use crate::console::{
    customer::{actor, catalog, way_back},
    prelude::*,
};

#[derive(Template)]
#[template(path = "customer/feed.html")]
struct FeedPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    types: Vec<EventType>,
    /// The events, or `None` if the filters are invalid.
    found: Option<FoundEvents>,
}

impl FeedPage<'_> {
    /// Groups the events by the visitor's days, each with its heading.
    fn days<'a>(&self, found: &'a FoundEvents) -> Vec<(String, &'a [EventView])> {
        let day = |event: &EventView| self.context.format(&event.received_at, "%A, %-d %B %Y");
        found
            .page
            .items
            .chunk_by(|newer, older| day(newer) == day(older))
            .map(|events| (day(&events[0]), events))
            .collect()
    }
}

pub async fn show(
    State(streams): State<Arc<Streams>>,
    State(event_types): State<Arc<EventTypes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let events = find_events(&streams, &context).await;
    let has_items = matches!(&events, Ok(found) if !found.page.items.is_empty());
    if let Some(redirect) = context.retry_as_typed(has_items) {
        return Ok(redirect);
    }
    let (form, found) = context.query.with_search_result(events)?;
    let types = catalog::names(&event_types, &context).await?;

    let content = FeedPage {
        context: &context,
        form: &form,
        types,
        found,
    };
    Ok(context.show_form("Activity", &form, content))
}

async fn find_events(streams: &Streams, context: &PageContext) -> Result<FoundEvents> {
    let permit = context.within().await?;
    let mut query = read_filters(context)?;
    if query.event_types.iter().any(TypePattern::is_system) {
        let problem = "must not begin with `system.`; those events are under Events and Audit log";
        return Err(Error::invalid("type", problem));
    }

    let Some(text) = parameter(context, "q") else {
        return Ok(FoundEvents {
            page: streams.feed(permit, query, context.page_request()).await?,
            live_position: None,
            has_more_with_id: false,
        });
    };

    // The feed has no `system.` events, and `*` matches every other type.
    if query.event_types.is_empty() {
        query
            .event_types
            .extend(TypePattern::try_from("*".to_owned()));
    }
    let mut found = search(streams, context, query, &text).await?;
    // A delivery's id finds its event whatever the filters are.
    found
        .page
        .items
        .retain(|event| !event.event_type.is_system());
    Ok(found)
}
