//! The pages that show the event types which can be subscribed to, and the reads of the catalogue
//! that other pages share.
//!
//! An event type's name is in the query and not in the path, since it may hold any character.

use serde_json::value::RawValue;
use tidings_engine::routing::EventType;
use tidings_operations::event_types::{EventTypeView, EventTypes};

use crate::console::prelude::*;

/// At most this many event types are listed on a page or offered as choices. Any other can still be
/// typed.
const MAX_TYPES: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/catalog", get(list))
        .route("/catalog/type", get(show))
}

#[derive(Template)]
#[template(path = "customer/catalog.html")]
struct ListPage<'a> {
    context: &'a PageContext,
    page: Page<EventTypeView>,
}

async fn list(
    State(event_types): State<Arc<EventTypes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let page = sorted_page(&event_types, &context, context.page_request()).await?;
    let template = ListPage {
        context: &context,
        page,
    };
    Ok(context.show("Catalogue", template))
}

#[derive(Template)]
#[template(path = "customer/event_type.html")]
struct EventTypePage<'a> {
    context: &'a PageContext,
    entry: &'a EventTypeView,
}

impl EventTypePage<'_> {
    /// The title of each of the page's sections, with its JSON if the event type has any.
    fn sections(&self) -> [(&str, Option<String>); 2] {
        let indented = |json: &RawValue| wording::indented(json.get());
        [
            ("Example", self.entry.example.as_deref().map(indented)),
            ("Schema", self.entry.schema.as_deref().map(indented)),
        ]
    }
}

async fn show(
    State(event_types): State<Arc<EventTypes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let entry = named_in_query(&event_types, &context).await?;
    let template = EventTypePage {
        context: &context,
        entry: &entry,
    };
    Ok(context.show(entry.name.as_str(), template))
}

/// Returns a page of up to [`MAX_TYPES`] event types, whatever the request's limit, sorted by name.
pub async fn sorted_page(
    event_types: &EventTypes,
    context: &PageContext,
    request: PageRequest,
) -> Result<Page<EventTypeView>> {
    let reader = context.catalog_reader()?;
    let request = PageRequest {
        limit: MAX_TYPES,
        ..request
    };
    let mut page = event_types.list(reader, request).await?;
    page.items.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(page)
}

/// Returns the event types to offer as choices, sorted by name.
pub async fn all(event_types: &EventTypes, context: &PageContext) -> Result<Vec<EventTypeView>> {
    let page = sorted_page(event_types, context, PageRequest::first(MAX_TYPES)).await?;
    Ok(page.items)
}

/// Returns only the names to offer as choices, which is cheaper than [`all`].
pub async fn names(event_types: &EventTypes, context: &PageContext) -> Result<Vec<EventType>> {
    let reader = context.catalog_reader()?;
    event_types.names(reader, MAX_TYPES).await
}

/// Returns the event type that the query's `name` names.
pub async fn named_in_query(
    event_types: &EventTypes,
    context: &PageContext,
) -> Result<EventTypeView> {
    let Ok(name) = context.query.get("name").parse() else {
        return Err(Error::NotFound("event type"));
    };
    let reader = context.catalog_reader()?;
    event_types.get(reader, name).await
}
