pub mod retry;

use axum::{Extension, http::HeaderMap, response::Response};
use serde::Serialize;
use utoipa::ToSchema;

use super::{prelude::*, streamed};
use crate::{
    event_view::EventView,
    input::Narrowing,
    listener::Line,
    operations::stream::{self, EventDetails, Listing, Reading, Search, follow},
};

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
    State(app): State<App>,
    permit: Within<EventRead>,
    Query(reading): Query<Reading>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> Result<Json<EventList>> {
    let Listing {
        page,
        last_sequence,
    } = stream::list(&app, permit, narrowing, reading, paging.request()?).await?;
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
    State(app): State<App>,
    permit: Within<EventRead>,
    Path(sequence): Path<i64>,
) -> Result<Json<EventDetails>> {
    stream::get(&app, permit, sequence).await.map(Json)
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
    State(app): State<App>,
    permit: Within<EventRead>,
    Query(start): Query<follow::Start>,
    Query(narrowing): Query<Narrowing>,
    Extension(line): Extension<Line>,
    headers: HeaderMap,
) -> Result<Response> {
    let last_event_id = headers
        .get("last-event-id")
        .map(|id| String::from_utf8_lossy(id.as_bytes()));
    let events = follow::open(&app, permit, narrowing, start, last_event_id.as_deref()).await?;
    Ok(streamed::answer(&app, line, "text/event-stream", events))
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
    State(app): State<App>,
    permit: Within<EventRead>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> Result<List<EventView>> {
    stream::feed(&app, permit, narrowing, paging.request()?)
        .await
        .map(List::from)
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
    State(app): State<App>,
    permit: Within<EventRead>,
    Query(search): Query<Search>,
    Query(narrowing): Query<Narrowing>,
    Query(paging): Query<Paging>,
) -> Result<List<EventView>> {
    stream::search(&app, permit, narrowing, search, paging.request()?)
        .await
        .map(List::from)
}
