//! The event types that can be subscribed to. A name is in the query, since it may hold any
//! character.

use tidings_engine::routing::EventType;
use tidings_operations::event_types::EventTypeView;

use crate::console::prelude::*;

/// Of those that are offered as choices. Any other can still be typed.
const MAX_TYPES: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .route("/catalog", get(list))
        .route("/catalog/type", get(one))
}

/// In the order of their names.
pub async fn page(frame: &Frame, request: PageRequest) -> Result<Page<EventTypeView>> {
    let mut page = frame
        .services
        .event_types
        .list(
            frame.signed_in()?.into_catalog_reader()?,
            PageRequest {
                limit: MAX_TYPES,
                ..request
            },
        )
        .await?;
    page.items
        .sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(page)
}

pub async fn all(frame: &Frame) -> Result<Vec<EventTypeView>> {
    Ok(page(frame, PageRequest::first(MAX_TYPES)).await?.items)
}

pub async fn names(frame: &Frame) -> Result<Vec<EventType>> {
    frame
        .services
        .event_types
        .names(frame.signed_in()?.into_catalog_reader()?, MAX_TYPES)
        .await
}

/// The one that the query names.
pub async fn named(frame: &Frame) -> Result<EventTypeView> {
    let name = frame
        .query
        .get("name")
        .parse()
        .map_err(|_| Error::NotFound("event type"))?;
    frame
        .services
        .event_types
        .get(frame.signed_in()?.into_catalog_reader()?, name)
        .await
}

#[derive(Template)]
#[template(path = "customer/catalog.html")]
struct List<'a> {
    frame: &'a Frame,
    page: Page<EventTypeView>,
}

async fn list(frame: Frame) -> HttpResult<Response> {
    Ok(frame.show(
        "Catalogue",
        List {
            frame: &frame,
            page: page(&frame, frame.page()).await?,
        },
    ))
}

#[derive(Template)]
#[template(path = "customer/event_type.html")]
struct One<'a> {
    frame: &'a Frame,
    entry: &'a EventTypeView,
}

impl One<'_> {
    fn parts(&self) -> [(&str, Option<String>); 2] {
        let parts = [
            ("Example", &self.entry.example),
            ("Schema", &self.entry.schema),
        ];
        parts.map(|(title, json)| {
            (
                title,
                json.as_ref().map(|json| wording::indented(json.get())),
            )
        })
    }
}

async fn one(frame: Frame) -> HttpResult<Response> {
    let entry = &named(&frame).await?;
    Ok(frame.show(
        entry.name.as_str(),
        One {
            frame: &frame,
            entry,
        },
    ))
}
