//! Test sends: one attempt to deliver an example event to an endpoint, made while the caller waits.
//!
//! The node that was asked makes the attempt. It bypasses the scheduler's lanes, and leaves nothing
//! in the stream or the delivery history. Test sends have rate limits of their own.

use std::{sync::Arc, time::Duration};

use tidings_core::{Data, JsonText};
use tidings_engine::{
    EndpointId, OrganizationSerial, Time,
    destination::masking::mask_without_query,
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
    sender::{self, Load, Outgoing, Sender},
};
use tidings_store::{Endpoint, Event, Stored};
use tidings_transport::TEST_SEQUENCE;
use uuid::Uuid;

use crate::{
    access::{WebhookManage, Within},
    deliveries::AttemptView,
    endpoints::{find_for_deliveries, require_plan_with_webhooks},
};

/// The rate limits count the test sends within this time before now.
const RATE_WINDOW: Duration = Duration::from_secs(60);
const ENDPOINT_LIMIT: RateLimit = RateLimit {
    max_sends: 6,
    message: "An endpoint may get six tests a minute",
};
const ORGANIZATION_LIMIT: RateLimit = RateLimit {
    max_sends: 30,
    message: "An organization may send thirty tests a minute",
};

/// The operation that sends an endpoint a test.
#[derive(Clone)]
pub struct TestSends {
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub catalog: CurrentCatalog,
    pub hold: StoreHold,
    pub sender: Arc<Sender>,
}

impl TestSends {
    /// Sends the example of `event_type`, or by default of a type that the endpoint subscribes to.
    /// An attempt that fails is a result, not an error.
    pub async fn send(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        event_type: Option<EventType>,
    ) -> Result<AttemptView> {
        if self.hold.is_held() {
            return Err(Error::HeldAfterRestore);
        }

        let organization = permit.organization;
        let catalog = self.catalog.get().await?;
        let prepare = async move |change: Change| -> Result<_> {
            let endpoint = find_for_deliveries(&change, &permit.caller, organization, &id).await?;
            if endpoint.is_pull() {
                let why = "A pull endpoint has no URL to send a test to. Publish an event, and receive that";
                return Err(Error::Conflict(why.into()));
            }
            let target = Target::new(endpoint, &change.settings())?;
            require_plan_with_webhooks(&change, organization).await?;
            check_not_suspended(&change, organization).await?;

            let event_type = match event_type {
                Some(requested) => resolve_type(requested, &target, &catalog)?,
                None => default_type(&target, &catalog),
            };
            record_within_rate_limits(&change, &target.endpoint).await?;
            let event = example_event(&change, &target.endpoint, event_type).await?;
            Ok((event, target))
        };
        let (event, target) = self.changes.run(organization, prepare).await?;

        let delivery =
            target.new_delivery(TEST_SEQUENCE, event.event_type.clone(), event.accepted_at);
        let started_at = self.clock.now();
        let outgoing = [Outgoing {
            delivery: &delivery,
            event: Some(&event),
        }];
        let load = match target.endpoint.batching {
            Some(_) => Load::Batch(&outgoing),
            None => Load::Single(&outgoing[0]),
        };
        let reply = self.sender.send(&target, load).await;
        if reply.own_fault().is_some() {
            return Err(Error::OUT_OF_SOCKETS);
        }

        let ended_at = self.clock.now().min(started_at + target.policy.timeout);
        let attempt = sender::stored_attempt(&target, reply, started_at, ended_at);
        let url = mask_without_query(&target.endpoint.masked_url);
        Ok(AttemptView::new(attempt, Some(&url)))
    }
}

async fn check_not_suspended(change: &Change, serial: OrganizationSerial) -> Result<()> {
    let organization = change.organization_by_serial(serial).await?;
    if organization.is_some_and(|organization| organization.suspended) {
        return Err(Error::Conflict(
            "The organization is suspended, so nothing is sent".into(),
        ));
    }
    Ok(())
}

/// Returns the full name of the type that the caller asked for, if the endpoint's format can carry
/// it and the catalogue allows it.
fn resolve_type(requested: EventType, target: &Target, catalog: &Catalog) -> Result<EventType> {
    let format = formats::stored(&target.endpoint.format)?;
    let Some(event_type) = format.full_type(requested) else {
        return Err(Error::invalid(
            "type",
            format!("cannot go out in the {format} format"),
        ));
    };
    match catalog.rules_for_publishing(&event_type) {
        Err(problem) => Err(Error::invalid("type", problem)),
        Ok(rules) if rules.internal => Err(Error::invalid(
            "type",
            "is internal, and is never delivered",
        )),
        Ok(_) => Ok(event_type),
    }
}

/// Chooses a type for the endpoint: the first that it subscribes to by name, else the first in the
/// catalogue that it would get, else one that is made up to match a wildcard.
fn default_type(target: &Target, catalog: &Catalog) -> EventType {
    let patterns = target.patterns();
    let mut named_types = patterns.iter().filter_map(TypePattern::exact);
    if let Some(named) = named_types.find(|name| !catalog.rules_of(name).internal) {
        return named;
    }

    let is_wanted = |event_type: &&EventType| {
        let rules = catalog.rules_of(event_type);
        rules
            .routed(event_type, target.resource(), rules.audit)
            .is_some_and(|routed| target.wants(routed))
    };
    if let Some(described) = catalog.described_types().filter(is_wanted).min() {
        return described.clone();
    }

    for pattern in patterns {
        let made_up = pattern.to_string().replace('*', "test");
        if let Ok(event_type) = made_up.parse() {
            return event_type;
        }
    }
    "test".parse().expect("it is a name")
}

/// A limit on the test sends within [`RATE_WINDOW`].
struct RateLimit {
    max_sends: usize,
    message: &'static str,
}

impl RateLimit {
    /// `sent_at` has the times of the sends within the window, oldest first.
    fn check(&self, sent_at: &[Time], now: Time) -> Result<()> {
        if sent_at.len() < self.max_sends {
            return Ok(());
        }
        let until_oldest_expires = (sent_at[0] + RATE_WINDOW).since(now);
        Err(Error::RateLimited {
            what: self.message,
            seconds: until_oldest_expires.as_secs_f64().ceil() as u64,
        })
    }
}

/// Records a test send, or fails if the endpoint or its organization has reached its limit.
async fn record_within_rate_limits(change: &Change, endpoint: &Stored<Endpoint>) -> Result<()> {
    let recent = change
        .test_sends(endpoint.organization, change.now - RATE_WINDOW)
        .await?;

    let mut endpoint_sends = Vec::new();
    let mut organization_sends = Vec::new();
    for (serial, sent_at) in recent {
        organization_sends.push(sent_at);
        if serial == endpoint.serial() {
            endpoint_sends.push(sent_at);
        }
    }
    ENDPOINT_LIMIT.check(&endpoint_sends, change.now)?;
    ORGANIZATION_LIMIT.check(&organization_sends, change.now)?;

    change.record_test_send(endpoint, change.now).await?;
    Ok(())
}

/// Makes an event whose data is the catalogue's example of the type, or `{}` if there is none.
async fn example_event(
    change: &Change,
    endpoint: &Endpoint,
    event_type: EventType,
) -> Result<Event> {
    let entry = change.catalog_entry(&event_type).await?;
    // A name that is made up for a wildcard may happen to be that of an internal type.
    let example = entry
        .filter(|entry| !entry.internal)
        .and_then(|entry| entry.record.example);
    let data = JsonText::new(example.as_ref().map_or("{}", |json| json.get()))?;
    let mut draft = Draft {
        data: Some(Data::Json(data)),
        ..Draft::new(event_type)
    };

    let mut resource_details = None;
    if let Some(id) = &endpoint.resource_id {
        draft.resource = Some(NamedResource {
            id: id.clone(),
            field: "resourceId",
        });
        let resource = change.resource(endpoint.organization, id).await?;
        resource_details = resource.map(|stored| append::envelope_resource(stored.record));
    }

    let snapshot = change.snapshot(endpoint.organization).await?;
    Ok(draft.to_event(
        &Uuid::now_v7().to_string(),
        snapshot.serial,
        snapshot.organization.clone(),
        resource_details,
        &change.settings().event_defaults,
        change.now,
    ))
}
