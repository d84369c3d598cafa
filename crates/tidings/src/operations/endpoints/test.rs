//! Sending an example now. It goes from the node that was asked, past the lanes, and leaves no
//! history.

use std::time::Duration;

use serde::Deserialize;
use tidings_core::{Data, JsonText, webhooks::TrackerEvent};
use tidings_engine::{
    EndpointId, Format, Time,
    routing::{EventType, Subscriber, TypePattern},
};
use tidings_store::{Endpoint, Event, Stored};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{check_webhooks, find};
use crate::{
    app::App,
    catalog::Catalog,
    change::Change,
    directory::Target,
    dispatch,
    egress::TEST_SEQUENCE,
    error::{Error, Result},
    input::NamedResource,
    operations::{
        access::{WebhookManage, Within},
        deliveries::AttemptView,
    },
    publish::{self, Draft},
};

const WINDOW: Duration = Duration::from_secs(60);
const OF_ENDPOINT: usize = 6;
const OF_ORGANIZATION: usize = 30;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TestSend {
    /// By default, one that the endpoint subscribes to.
    #[serde(rename = "type")]
    #[schema(value_type = Option<String>)]
    event_type: Option<EventType>,
}

pub async fn send(
    app: &App,
    permit: Within<WebhookManage>,
    id: EndpointId,
    asked: TestSend,
) -> Result<AttemptView> {
    if app.installation.is_held() {
        return Err(Error::Restored);
    }
    let catalog = app.catalog().await?;
    let prepare = async move |change: Change| -> Result<_> {
        let target = Target::new(
            find(&change, permit.organization, &id).await?,
            &change.app.config(),
        );
        check_webhooks(&change, permit.organization).await?;
        if change
            .organization_by_serial(permit.organization)
            .await?
            .is_some_and(|owner| owner.suspended)
        {
            return Err(Error::Conflict(
                "The organization is suspended, so nothing is sent".into(),
            ));
        }
        let event_type = match asked.event_type {
            Some(given) => checked(given, &target, &catalog)?,
            None => default_type(&target, &catalog),
        };
        count(&change, &target.endpoint).await?;
        Ok((
            example(&change, &target.endpoint, event_type).await?,
            target,
        ))
    };
    let (event, target) = Change::run(app, permit.organization, prepare).await?;
    let (delivery, now) = (
        target.delivery(TEST_SEQUENCE, event.event_type.clone(), event.accepted_at),
        app.clock.now(),
    );
    let reply = dispatch::send(app, &target, &delivery, &event).await;
    if reply.is_shortage() {
        return Err(Error::SHORTAGE);
    }
    Ok(reply
        .into_attempt(now, app.clock.now().min(now + target.policy.timeout))
        .into())
}

fn checked(mut event_type: EventType, target: &Target, catalog: &Catalog) -> Result<EventType> {
    if target.endpoint.format == Format::Tracker {
        let named = |known: &TrackerEvent| {
            [known.name(), known.event_type()].contains(&event_type.as_str())
        };
        let known = TrackerEvent::ALL
            .iter()
            .copied()
            .find(named)
            .and_then(|known| known.event_type().parse().ok());
        event_type =
            known.ok_or_else(|| Error::invalid("type", "cannot go out in the tracker format"))?;
    }
    catalog
        .rules(&event_type)
        .map_err(|why| Error::invalid("type", why))?;
    Ok(event_type)
}

/// The first that it names, else the first in the catalogue that it would get, else one made up to match.
fn default_type(target: &Target, catalog: &Catalog) -> EventType {
    let is_wanted = |name: &&EventType| {
        target.wants(name, target.resource(), catalog.of(name).organization_only)
    };
    let made_up = |pattern: &TypePattern| pattern.to_string().replace('*', "test").parse().ok();
    (target.patterns().iter().find_map(TypePattern::exact))
        .or_else(|| catalog.described().filter(is_wanted).min().cloned())
        .or_else(|| target.patterns().iter().find_map(made_up))
        .unwrap_or_else(|| "test".parse().expect("it is a name"))
}

async fn count(change: &Change, endpoint: &Stored<Endpoint>) -> Result<()> {
    let recent = change
        .test_sends(endpoint.organization, change.now - WINDOW)
        .await?;
    let own = recent
        .iter()
        .filter(|(to, _)| *to == endpoint.serial())
        .map(|send| send.1)
        .collect();
    for (times, limit, what) in [
        (own, OF_ENDPOINT, "An endpoint may get six tests a minute"),
        (
            Vec::<Time>::from_iter(recent.iter().map(|send| send.1)),
            OF_ORGANIZATION,
            "An organization may send thirty tests a minute",
        ),
    ] {
        if times.len() >= limit {
            let seconds = (times[0] + WINDOW).since(change.now).as_secs_f64().ceil() as u64;
            return Err(Error::TooMany { what, seconds });
        }
    }
    Ok(change.count_test_send(endpoint, change.now).await?)
}

async fn example(change: &Change, endpoint: &Endpoint, event_type: EventType) -> Result<Event> {
    let example = change
        .catalog_entry(&event_type)
        .await?
        .and_then(|entry| entry.record.example);
    let data = JsonText::new(example.as_ref().map_or("{}", |json| json.get()))?;
    let mut draft = Draft {
        data: Some(Data::Json(data)),
        ..Draft::new(event_type)
    };
    let mut resource = None;
    if let Some(id) = &endpoint.resource_id {
        draft.resource = Some(NamedResource {
            id: id.clone(),
            field: "resourceId",
        });
        resource = change
            .resource(endpoint.organization, id)
            .await?
            .map(|stored| publish::details(stored.record));
    }
    let owner = change
        .app
        .directory
        .current(change, endpoint.organization)
        .await?;
    Ok(draft.to_event(
        &Uuid::now_v7().to_string(),
        &owner,
        resource,
        &change.app.config(),
        change.now,
    ))
}
