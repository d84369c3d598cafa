//! The stream: live, searched, as a feed, and one event with its deliveries.

use std::collections::HashMap;

use tidings_engine::{DeliveryId, EndpointId, routing::EventType};
use tidings_events::view::EventView;
use tidings_operations::stream::{EventDetails, Listing};

use super::{Named, catalog};
use crate::console::{health, prelude::*};

const FILTERS: &[&str] = &["type", "resourceId", "subject", "actorId", "since", "until"];
const LONG_POLL_SECONDS: u32 = 25;

pub fn routes() -> Routes {
    Routes::new()
        .route("/events", get(list))
        .route("/events/{sequence}", get(one))
        .route("/activity", get(feed))
}

fn actor(event: &EventView) -> Option<&String> {
    [
        &event.actor.name,
        &event.actor.email,
        &event.actor.address,
        &event.actor.id,
    ]
    .into_iter()
    .flatten()
    .next()
}

#[derive(Template)]
#[template(path = "customer/events.html")]
struct List<'a> {
    frame: &'a Frame,
    form: &'a Form,
    types: Vec<EventType>,
    found: Option<Page<EventView>>,
    /// If new events would belong on this page: the last sequence that it knows of.
    follows: Option<i64>,
}

/// The event whose id was searched for, or the id of one of its deliveries. The index has neither.
async fn identified(frame: &Frame) -> Result<Option<EventView>> {
    let (services, id) = (&frame.services, frame.query.value("q"));
    if let Ok(delivery) = serde_json::from_value::<DeliveryId>(json!(id))
        && let Ok(found) = services
            .streams
            .get(frame.within().await?, delivery.sequence())
            .await
        && found
            .deliveries
            .iter()
            .flatten()
            .any(|it| it.id == delivery)
    {
        return Ok(Some(found.event));
    }
    let (filters, reading) = (
        frame.query.read(FILTERS)?,
        Form::default().with("id", id).read(&["id"])?,
    );
    match services
        .streams
        .list(
            frame.within().await?,
            filters,
            reading,
            PageRequest::first(1),
        )
        .await
    {
        Ok(mut listing) => Ok(listing.page.items.pop()),
        Err(Error::Invalid(_)) => Ok(None),
        Err(other) => Err(other),
    }
}

/// With `after`, it first waits for a later event that passes the filters. So the script follows
/// the stream by asking for the page again, and cannot fall behind however fast events come.
async fn find(frame: &Frame) -> Result<(Page<EventView>, Option<i64>)> {
    let (services, query) = (&frame.services, &frame.query);
    if !query.value("q").is_empty() {
        let mut page = services
            .streams
            .search(
                frame.within().await?,
                query.read(FILTERS)?,
                query.read(&["q"])?,
                frame.page(),
            )
            .await?;
        if let Some(event) = identified(frame).await?.filter(|_| frame.is_first_page()) {
            page.items.retain(|found| found.sequence != event.sequence);
            page.items.insert(0, event);
        }
        return Ok((page, None));
    }
    if query.has_any(&["after"]) {
        let reading = query
            .clone()
            .with("wait", LONG_POLL_SECONDS)
            .read(&["after", "wait"])?;
        match services
            .streams
            .list(
                frame.within().await?,
                query.read(FILTERS)?,
                reading,
                PageRequest::first(1),
            )
            .await
        {
            Ok(_) | Err(Error::Expired { .. }) => {
                frame
                    .within::<EventRead>()
                    .await?
                    .renew(&services.access)
                    .await?
            }
            Err(error) => return Err(error),
        }
    }
    let Listing {
        page,
        last_sequence,
    } = services
        .streams
        .list(
            frame.within().await?,
            query.read(FILTERS)?,
            query.read(&["id"])?,
            frame.page(),
        )
        .await?;
    Ok((
        page,
        (frame.is_first_page() && !query.has_any(&["until", "id"])).then_some(last_sequence),
    ))
}

async fn list(frame: Frame) -> HttpResult<Response> {
    let (form, found) = frame.query.outcome(find(&frame).await)?;
    let ((found, follows), types) = (found.unzip(), catalog::names(&frame).await?);
    Ok(frame.show_form(
        "Events",
        &form,
        List {
            frame: &frame,
            form: &form,
            types,
            found,
            follows: follows.flatten(),
        },
    ))
}

#[derive(Template)]
#[template(path = "customer/event.html")]
struct One<'a> {
    frame: &'a Frame,
    details: EventDetails,
    urls: HashMap<EndpointId, String>,
}

async fn one(frame: Frame, Path((_, sequence)): Path<(Named, i64)>) -> HttpResult<Response> {
    let details = frame
        .services
        .streams
        .get(frame.within().await?, sequence)
        .await?;
    let urls = super::endpoints::urls(&frame).await?;
    Ok(frame.show(
        "Event",
        One {
            frame: &frame,
            details,
            urls,
        },
    ))
}

#[derive(Template)]
#[template(path = "customer/feed.html")]
struct Feed<'a> {
    frame: &'a Frame,
    page: Page<EventView>,
}

impl Feed<'_> {
    fn days(&self) -> Vec<(String, &[EventView])> {
        let day = |event: &EventView| self.frame.format(&event.received_at, "%A, %-d %B %Y");
        self.page
            .items
            .chunk_by(|one, other| day(one) == day(other))
            .map(|events| (day(&events[0]), events))
            .collect()
    }
}

async fn feed(frame: Frame) -> HttpResult<Response> {
    let page = frame
        .services
        .streams
        .feed(
            frame.within().await?,
            frame.query.read(FILTERS)?,
            frame.page(),
        )
        .await?;
    Ok(frame.show(
        "Activity",
        Feed {
            frame: &frame,
            page,
        },
    ))
}
