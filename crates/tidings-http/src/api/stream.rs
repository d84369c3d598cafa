pub mod retry;

use axum::{Extension, http::HeaderMap, response::Response};
use serde::Serialize;
use tidings_events::view::EventView;
use tidings_operations::{
    query::Narrowing,
    stream::{EventDetails, Listing, Reading, Search, Streams, follow},
};
use tidings_pipeline::clock::Clock;
use utoipa::ToSchema;

use super::{prelude::*, streamed};
use crate::listener::Line;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct EventList {
    #[serde(flatten)]
    #[schema(inline)]
    list: List<EventView>,
    /// The next `after`. It passes what the filters left out.
    last_sequence: i64,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_events))
        .routes(routes!(get_event))
        .routes(routes!(follow_events))
        .routes(routes!(read_feed))
        .routes(routes!(search_events))
}

/// List events
///
/// Newest first, or with `after` oldest first. A position that retention has passed is 410 `cursor_expired`.
#[utoipa::path(
    get, path = "/api/events", tag = "Events",
    security(("bearer" = ["event:read"]), ("organizationKey" = ["event:read"])),
    params(Reading, Narrowing, Paging),
    responses((status = 200, body = EventList, description = "A page")),
)]
async fn list_events(
    State(streams): State<Arc<Streams>>,
    permit: Within<EventRead>,
    Query(reading): Query<Reading>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> HttpResult<Json<EventList>> {
    let Listing {
        page,
        last_sequence,
    } = streams
        .list(permit, narrowing, reading, paging.request()?)
        .await?;
    Ok(Json(EventList {
        list: page.into(),
        last_sequence,
    }))
}

/// Get an event
#[utoipa::path(
    get, path = "/api/events/{sequence}", tag = "Events",
    security(("bearer" = ["event:read"]), ("organizationKey" = ["event:read"])),
    responses((status = 200, body = EventDetails, description = "The event")),
)]
async fn get_event(
    State(streams): State<Arc<Streams>>,
    permit: Within<EventRead>,
    Path(sequence): Path<i64>,
) -> HttpResult<Json<EventDetails>> {
    Ok(streams.get(permit, sequence).await.map(Json)?)
}

/// Follow the stream
///
/// Server-sent events. Each `id:` is a sequence, and each `data:` an event as in the list. A message named
/// `position` is no event, and only moves the place from which the client resumes.
#[utoipa::path(
    get, path = "/api/events/stream", tag = "Events",
    security(("bearer" = ["event:read"]), ("organizationKey" = ["event:read"])),
    params(follow::Start, Narrowing, ("Last-Event-ID" = Option<String>, Header, description = "As `after`")),
    responses((status = 200, body = String, content_type = "text/event-stream", description = "It stays open")),
)]
async fn follow_events(
    State(streams): State<Arc<Streams>>,
    State(clock): State<Clock>,
    permit: Within<EventRead>,
    Query(start): Query<follow::Start>,
    Query(narrowing): Query<Narrowing>,
    Extension(line): Extension<Line>,
    headers: HeaderMap,
) -> HttpResult<Response> {
    let last_event_id = headers
        .get("last-event-id")
        .map(|id| String::from_utf8_lossy(id.as_bytes()));
    let events = streams
        .follow(permit, narrowing, start, last_event_id.as_deref())
        .await?;
    Ok(streamed::answer(&clock, line, "text/event-stream", events))
}

/// Read the activity feed
///
/// Events without their data, and without `system.` types.
#[utoipa::path(
    get, path = "/api/feed", tag = "Events",
    security(("bearer" = ["event:read"]), ("organizationKey" = ["event:read"])),
    params(Narrowing, Paging),
    responses((status = 200, body = List<EventView>, description = "A page")),
)]
async fn read_feed(
    State(streams): State<Arc<Streams>>,
    permit: Within<EventRead>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<EventView>> {
    Ok(streams
        .feed(permit, narrowing, paging.request()?)
        .await
        .map(List::from)?)
}

/// Search events
///
/// In the type, the subject, the actor and the values in `data`. Case and accents do not matter.
#[utoipa::path(
    get, path = "/api/search", tag = "Events",
    security(("bearer" = ["event:read"]), ("organizationKey" = ["event:read"])),
    params(Search, Narrowing, Paging),
    responses((status = 200, body = List<EventView>, description = "A page")),
)]
async fn search_events(
    State(streams): State<Arc<Streams>>,
    permit: Within<EventRead>,
    Query(search): Query<Search>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<EventView>> {
    Ok(streams
        .search(permit, narrowing, search, paging.request()?)
        .await
        .map(List::from)?)
}
