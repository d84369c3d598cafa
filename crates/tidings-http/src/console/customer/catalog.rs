//! The pages that show the event types which can be subscribed to, and the reads of the catalogue
//! that other pages share.
//!
//! An event type's name is in the query and not in the path, since it may hold any character.

use serde_json::value::RawValue;
use tidings_engine::routing::EventType;
use tidings_operations::event_types::EventTypeView;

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
    frame: &'a Frame,
    page: Page<EventTypeView>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let page = sorted_page(&frame, frame.page_request()).await?;
    let template = ListPage {
        frame: &frame,
        page,
    };
    Ok(frame.show("Catalogue", template))
}

#[derive(Template)]
#[template(path = "customer/event_type.html")]
struct EventTypePage<'a> {
    frame: &'a Frame,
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

async fn show(frame: Frame) -> HttpResult<Response> {
    let entry = named_in_query(&frame).await?;
    let template = EventTypePage {
        frame: &frame,
        entry: &entry,
    };
    Ok(frame.show(entry.name.as_str(), template))
}

/// Returns a page of up to [`MAX_TYPES`] event types, whatever the request's limit, sorted by name.
pub async fn sorted_page(frame: &Frame, request: PageRequest) -> Result<Page<EventTypeView>> {
    let reader = catalog_reader(frame)?;
    let request = PageRequest {
        limit: MAX_TYPES,
        ..request
    };
    let mut page = frame.services.event_types.list(reader, request).await?;
    page.items.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(page)
}

/// Returns the event types to offer as choices, sorted by name.
pub async fn all(frame: &Frame) -> Result<Vec<EventTypeView>> {
    let page = sorted_page(frame, PageRequest::first(MAX_TYPES)).await?;
    Ok(page.items)
}

/// Returns only the names to offer as choices, which is cheaper than [`all`].
pub async fn names(frame: &Frame) -> Result<Vec<EventType>> {
    let reader = catalog_reader(frame)?;
    frame.services.event_types.names(reader, MAX_TYPES).await
}

/// Returns the event type that the query's `name` names.
pub async fn named_in_query(frame: &Frame) -> Result<EventTypeView> {
    let Ok(name) = frame.query.get("name").parse() else {
        return Err(Error::NotFound("event type"));
    };
    let reader = catalog_reader(frame)?;
    frame.services.event_types.get(reader, name).await
}

fn catalog_reader(frame: &Frame) -> Result<Caller> {
    frame.signed_in()?.into_catalog_reader()
}
