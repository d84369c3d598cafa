//! The pages that show the event types which can be subscribed to, and the reads of the catalogue
//! that other pages share.
//!
//! An event type's name is in the query and not in the path, since it may hold any character.

use std::collections::BTreeSet;

use serde_json::value::RawValue;
use tidings_engine::routing::EventType;
use tidings_operations::{
    catalog_search::{CatalogQuery, group_of},
    event_types::{EventTypeView, EventTypes},
};

use super::way_back::{self, WayBack};
use crate::console::prelude::*;

/// At most this many event types are listed on a page or offered as choices. Any other can still be
/// typed.
const MAX_TYPES: usize = 1000;
/// How many event types a page of the catalogue has.
const PAGE_TYPES: usize = 100;

pub fn routes() -> Routes {
    Routes::new()
        .route("/catalog", get(list))
        .route("/catalog/type", get(show))
}

#[derive(Template)]
#[template(path = "customer/catalog.html")]
struct ListPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    /// The groups to offer as choices.
    groups: BTreeSet<String>,
    page: Page<EventTypeView>,
}

async fn list(
    State(event_types): State<Arc<EventTypes>>,
    context: PageContext,
) -> HttpResult<Response> {
    let query = CatalogQuery {
        text: context.query.value("q"),
        group: Some(context.query.value("group")).filter(|group| !group.is_empty()),
    };
    let mut groups = read_groups(&event_types, &context).await?;
    groups.extend(query.group.clone());

    let reader = context.catalog_reader()?;
    let offset = offset_of(context.page_request());
    let page = event_types
        .search(reader, query, offset, PAGE_TYPES)
        .await?;

    let template = ListPage {
        context: &context,
        form: &context.query,
        groups,
        page,
    };
    Ok(context.show("Catalogue", template))
}

/// Returns the first [`MAX_TYPES`] groups. Any other is still found by searching for it.
async fn read_groups(event_types: &EventTypes, context: &PageContext) -> Result<BTreeSet<String>> {
    let reader = context.catalog_reader()?;
    let names = event_types.names(reader, usize::MAX).await?;

    let groups: BTreeSet<_> = names.iter().filter_map(group_of).collect();
    let offered = groups.into_iter().take(MAX_TYPES);
    Ok(offered.map(String::from).collect())
}

/// In a list that is sorted by name, the key of a page is the number of types before it.
fn offset_of(request: PageRequest) -> usize {
    match request.before {
        i64::MAX => 0,
        key => usize::try_from(key).unwrap_or(0),
    }
}

#[derive(Template)]
#[template(path = "customer/event_type.html")]
struct EventTypePage<'a> {
    context: &'a PageContext,
    entry: &'a EventTypeView,
    back: WayBack,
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
        back: WayBack::read(&context, way_back::CATALOG),
    };
    Ok(context.show(entry.name.as_str(), template))
}

/// Returns a page of up to [`MAX_TYPES`] event types, whatever the request's limit. The pages
/// follow one another in the order of the types' names.
pub async fn sorted_page(
    event_types: &EventTypes,
    context: &PageContext,
    request: PageRequest,
) -> Result<Page<EventTypeView>> {
    let reader = context.catalog_reader()?;
    let query = CatalogQuery::default();
    event_types
        .search(reader, query, offset_of(request), MAX_TYPES)
        .await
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
