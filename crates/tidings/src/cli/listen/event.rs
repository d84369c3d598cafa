//! An event of the stream, made again as the server stored it: the reverse of `event_view.rs`.

use std::{collections::BTreeMap, num::NonZeroI32, sync::Arc};

use anyhow::{Context as _, Result};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_core::{EventTime, envelope, events::Extension};
use tidings_engine::{OrganizationSerial, routing::EventType};
use tidings_events::view::{EXPLICIT_ACTOR_TYPE, EXPLICIT_DATA, SYSTEM_ACTOR};
use tidings_store::{CloudAttributes, Event, EventContext, Json};

use crate::config::Config;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct View<'a> {
    sequence: i64,
    id: String,
    source: String,
    #[serde(rename = "type")]
    event_type: EventType,
    time: EventTime,
    received_at: EventTime,
    subject: Option<String>,
    organization: Arc<envelope::Organization>,
    resource: Option<Arc<envelope::Resource>>,
    actor: Box<envelope::Actor>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    data_content_type: Option<String>,
    data_schema: Option<String>,
    data_base64: Option<String>,
    #[serde(default)]
    extensions: BTreeMap<String, Extension>,
    #[serde(default)]
    explicit: Vec<String>,
}

/// It has all that a body shows. What the stream leaves out of that, `config` gives.
pub fn read(json: &RawValue, config: &Config) -> Result<Event> {
    let mut view: View<'_> = serde_json::from_str(json.get()).context("an event cannot be read")?;
    let is_explicit = |field| view.explicit.iter().any(|name| name == field);
    view.actor
        .kind
        .take_if(|kind| kind == SYSTEM_ACTOR && !is_explicit(EXPLICIT_ACTOR_TYPE));
    let data = view
        .data
        .or(is_explicit(EXPLICIT_DATA).then_some(RawValue::NULL));
    let cloud = CloudAttributes {
        data_content_type: view.data_content_type,
        data_schema: view.data_schema,
        extensions: view.extensions,
    };
    Ok(Event {
        organization: OrganizationSerial(0),
        sequence: view.sequence,
        accepted_at: view.received_at.timestamp().into(),
        deliveries: 0,
        id: view.id,
        source: view.source,
        event_type: view.event_type,
        subject: view.subject,
        resource_id: view
            .resource
            .as_ref()
            .map(|resource| resource.id.parse())
            .transpose()?,
        context: Json(EventContext {
            trace: None,
            forwarded_from: Vec::new(),
            organization: view.organization,
            resource_name: config.event_defaults.resource_name.clone(),
            utc_offset: NonZeroI32::new(
                config
                    .event_defaults
                    .time_zone
                    .to_offset(view.time.timestamp())
                    .seconds(),
            ),
            resource: view.resource,
            actor: Some(view.actor),
            recipients: Vec::new(),
            cloud: Some(cloud.into()),
        }),
        time: view.time,
        data: data.map(Into::into),
        binary_data: view
            .data_base64
            .map(|encoded| BASE64_STANDARD.decode(encoded))
            .transpose()?
            .map(Into::into),
        audited: false,
        notifies: false,
        message: None,
    })
}
