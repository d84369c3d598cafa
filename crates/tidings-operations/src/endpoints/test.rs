//! Sending an example now. It goes from the node that was asked, past the lanes, and leaves no
//! history.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use tidings_core::{Data, JsonText};
use tidings_engine::{
    EndpointId, Time,
    routing::{EventType, Subscriber, TypePattern},
};
use tidings_events::{
    catalog::Catalog,
    draft::Draft,
    error::{Error, Result},
    formats,
    input::NamedResource,
};
use tidings_pipeline::{
    append,
    catalog::CurrentCatalog,
    change::{Change, Changes},
    clock::Clock,
    directory::Target,
    hold::StoreHold,
    sender::{self, Sender},
};
use tidings_store::{Endpoint, Event, Stored};
use tidings_transport::TEST_SEQUENCE;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{check_webhooks, find};
use crate::{
    access::{WebhookManage, Within},
    deliveries::AttemptView,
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

#[derive(Clone)]
pub struct TestSends {
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub catalog: CurrentCatalog,
    pub hold: StoreHold,
    pub sender: Arc<Sender>,
}

impl TestSends {
    pub async fn send(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        asked: TestSend,
    ) -> Result<AttemptView> {
        if self.hold.is_held() {
            return Err(Error::Restored);
        }
        let catalog = self.catalog.get().await?;
        let prepare = async move |change: Change| -> Result<_> {
            let target = Target::new(
                find(&change, permit.organization, &id).await?,
                &change.settings(),
            )?;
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
        let (event, target) = self.changes.run(permit.organization, prepare).await?;
        let (delivery, now) = (
            target.delivery(TEST_SEQUENCE, event.event_type.clone(), event.accepted_at),
            self.clock.now(),
        );
        let reply = self.sender.send(&target, &delivery, &event).await;
        if reply.is_shortage() {
            return Err(Error::SHORTAGE);
        }
        Ok(sender::stored_attempt(
            reply,
            now,
            self.clock.now().min(now + target.policy.timeout),
        )
        .into())
    }
}

fn checked(asked: EventType, target: &Target, catalog: &Catalog) -> Result<EventType> {
    let format = formats::stored(&target.endpoint.format)?;
    let event_type = format
        .full_type(asked)
        .ok_or_else(|| Error::invalid("type", format!("cannot go out in the {format} format")))?;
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
    Ok(change.record_test_send(endpoint, change.now).await?)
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
            .map(|stored| append::details(stored.record));
    }
    let owner = change.snapshot(endpoint.organization).await?;
    Ok(draft.to_event(
        &Uuid::now_v7().to_string(),
        owner.serial,
        owner.organization.clone(),
        resource,
        &change.settings().event_defaults,
        change.now,
    ))
}
