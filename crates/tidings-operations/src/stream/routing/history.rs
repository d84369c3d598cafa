//! The settings that an organization's endpoints had when an event was accepted.
//!
//! Only an endpoint's present settings are stored. Its earlier ones come from the `system.` events
//! that follow the event in the stream, which retention keeps at least as long. The first of those
//! about an endpoint says what the endpoint was like before.

use std::collections::HashMap;
use tidings_engine::EndpointType;
use tidings_store::pull_endpoint_name;

use serde::Deserialize;
use serde_json::{Map, Value};
use tidings_engine::{
    EndpointId, ResourceId, Time,
    destination::masking::mask_without_query,
    filter::Filter,
    routing::{Subscriber, TypePattern},
};
use tidings_events::{
    error::{Error, Result},
    formats, system,
};
use tidings_store::{
    Endpoint, Event, EventFilter, MAX_PAGE_BYTES, Order, Page, PageRequest, Tx, Visibility,
};

/// Limits the changes to endpoints that are read for one event.
const MAX_CHANGES: usize = 1000;

/// The settings that decide whether an endpoint gets an event, named as `system.` events name them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Subscription {
    pub active: bool,
    event_types: Vec<TypePattern>,
    resource_id: Option<ResourceId>,
    pub filter: Option<Filter>,
    format: String,
}

impl Subscription {
    pub fn of(endpoint: &Endpoint) -> Self {
        let subscription = Self {
            active: endpoint.active,
            event_types: endpoint.event_types.to_vec(),
            resource_id: endpoint.resource_id.clone(),
            filter: endpoint.event_filter.as_deref().cloned(),
            format: endpoint.format.to_string(),
        };
        subscription.narrowed_by_format()
    }

    /// Keeps only the types that the endpoint's format can carry.
    fn narrowed_by_format(mut self) -> Self {
        if let Ok(format) = formats::stored(&self.format) {
            self.event_types = format.routed_patterns(&self.event_types);
        }
        self
    }
}

impl Subscriber for Subscription {
    fn resource(&self) -> Option<&ResourceId> {
        self.resource_id.as_ref()
    }

    fn patterns(&self) -> &[TypePattern] {
        &self.event_types
    }

    fn takes_only_audited(&self) -> bool {
        formats::stored(&self.format).is_ok_and(|format| format.carries_audit_entries)
    }
}

/// An endpoint as it was when the event was accepted, or when it was added after that. What is not
/// known is `None`.
#[derive(Default)]
pub(super) struct EarlierSettings {
    pub url: Option<String>,
    pub subscription: Option<Subscription>,
    pub is_added_later: bool,
}

/// The data of a `system.endpoint.` event.
#[derive(Deserialize)]
struct EndpointChange {
    endpoint: Map<String, Value>,
    #[serde(default)]
    changes: Map<String, Value>,
}

impl EarlierSettings {
    /// Undoes the change that an event reports. A creation has nothing before it, and is left as it
    /// is.
    fn before(report: &Event) -> Option<Self> {
        let change: EndpointChange = serde_json::from_str(report.data.as_ref()?.as_str()).ok()?;
        let is_added_later = report.event_type.as_str() == system::ENDPOINT_CREATED;

        let mut fields = change.endpoint;
        if !is_added_later {
            for (name, values) in change.changes {
                fields.insert(name, values["from"].clone());
            }
        }

        let text_of = |name: &str| fields.get(name).and_then(Value::as_str);
        let url = if text_of("type") == Some(EndpointType::Pull.as_str()) {
            text_of("id")
                .and_then(|id| id.parse().ok())
                .map(|id| pull_endpoint_name(&id))
        } else {
            text_of("url").map(mask_without_query)
        };
        // This fails if a setting was too long for the event to hold.
        let subscription = serde_json::from_value::<Subscription>(fields.into()).ok();
        Some(Self {
            url,
            subscription: subscription.map(Subscription::narrowed_by_format),
            is_added_later,
        })
    }
}

pub(super) struct DeletedEndpoint {
    pub id: EndpointId,
    pub earlier: EarlierSettings,
    pub deleted_at: Time,
}

/// What has happened to an organization's endpoints since an event.
pub(super) struct History {
    changed: HashMap<EndpointId, EarlierSettings>,
    pub deleted: Vec<DeletedEndpoint>,
    /// Whether every change since the event was read.
    pub is_complete: bool,
}

impl History {
    pub async fn since(tx: &Tx, event: &Event) -> Result<Self> {
        let reports = read_later_changes(tx, event).await?;
        let mut history = Self {
            changed: HashMap::new(),
            deleted: Vec::new(),
            is_complete: reports.next.is_none(),
        };
        for report in &reports.items {
            history.add(report);
        }
        Ok(history)
    }

    fn add(&mut self, report: &Event) {
        let subject = report.subject.as_deref().unwrap_or_default();
        let Ok(id) = subject.parse::<EndpointId>() else {
            return;
        };
        // The operator's stream has copies of some types, about other organizations' endpoints.
        let is_copy = system::COPIED_TO_OPERATOR.contains(&report.event_type.as_str())
            && !is_about_own_organization(report);
        if is_copy {
            return;
        }

        let earlier = match self.changed.remove(&id) {
            Some(earlier) => earlier,
            None => EarlierSettings::before(report).unwrap_or_default(),
        };
        // After a deletion the id is free, and any later event with it is about another endpoint.
        if report.event_type.as_str() == system::ENDPOINT_DELETED {
            self.deleted.push(DeletedEndpoint {
                id,
                earlier,
                deleted_at: report.accepted_at,
            });
        } else {
            self.changed.insert(id, earlier);
        }
    }

    /// Returns the settings that an existing endpoint had at `accepted_at`.
    pub fn take_earlier(&mut self, endpoint: &Endpoint, accepted_at: Time) -> EarlierSettings {
        if let Some(earlier) = self.changed.remove(&endpoint.id) {
            return earlier;
        }

        let is_unchanged = self.is_complete || endpoint.updated_at < accepted_at;
        if !is_unchanged {
            return EarlierSettings::default();
        }
        EarlierSettings {
            url: Some(mask_without_query(&endpoint.name())),
            subscription: Some(Subscription::of(endpoint)),
            is_added_later: false,
        }
    }
}

/// Whether the organization that a report's data names is the one whose stream has the report.
fn is_about_own_organization(report: &Event) -> bool {
    let json = report.data.as_ref().map_or("", |data| data.as_str());
    let data: Value = serde_json::from_str(json).unwrap_or_default();
    data["organization"]["id"] == report.context.organization.id
}

/// Reads the events that report changes to endpoints after `event`, oldest first. They are read
/// whatever the caller may see, since only the endpoints' settings are taken from them.
async fn read_later_changes(tx: &Tx, event: &Event) -> Result<Page<Event>> {
    let filter = EventFilter {
        event_types: system::patterns(&["system.endpoint.*"]),
        ..EventFilter::new(Visibility::ALL)
    };
    let stream = tx.stream(event.organization).await?;
    let head = stream.ok_or(Error::NotFound("organization"))?.sequence;

    let changes = tx
        .events(
            event.organization,
            &filter,
            event.sequence + 1..=head,
            Order::OldestFirst,
            PageRequest::first(MAX_CHANGES),
            MAX_PAGE_BYTES,
        )
        .await?;
    Ok(changes)
}
