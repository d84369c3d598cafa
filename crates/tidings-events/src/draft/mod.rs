//! A *draft* is an event that has been read and is not stored yet.

pub mod message;

use std::{num::NonZeroI32, sync::Arc};

use jiff::tz::TimeZone;
use serde_json::{Map, Value};
use tidings_core::{
    Data, EventTime,
    envelope::{self, Actor},
    events::CloudEvent,
};
use tidings_engine::{OrganizationSerial, Time, routing::EventType};
use tidings_store::{CloudAttributes, Event, EventContext, Json};

use self::message::Message;
use crate::{
    catalog::Catalog,
    error::{Error, Findings, Result},
    input::{MAX_USER_ID, NamedResource, json},
    rules::Rules,
    schema::{Budget, Schema},
    trace,
};

const MAX_RECIPIENTS: usize = 1000;
const MAX_DEPTH: usize = 100;

#[derive(Clone)]
pub struct Draft {
    pub event_type: EventType,
    pub id: Option<String>,
    pub source: Option<String>,
    pub subject: Option<String>,
    pub time: Option<EventTime>,
    pub resource: Option<NamedResource>,
    pub actor: Option<Box<Actor>>,
    pub recipients: Vec<String>,
    pub data: Option<Data>,
    pub cloud: Option<Arc<CloudAttributes>>,
    pub trace: Option<Box<str>>,
    pub if_unknown: IfUnknown,
    /// Only if it came to a source.
    pub message: Option<Box<Message>>,
    /// Of its type. Set by [`Draft::check`].
    pub rules: Arc<Rules>,
}

/// What becomes of an event whose resource has never existed.
#[derive(Clone, Debug)]
pub enum IfUnknown {
    Refuse,
    /// It came to a source, whose sender says this of the resource.
    Create(Box<Description>),
    /// The resource was a guess, and the event goes without it.
    Omit,
}

/// What a source's sender says of a resource.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub name: Option<String>,
    pub attributes: Map<String, Value>,
}

/// The installation's settings that fill in what a draft leaves unsaid.
#[derive(Clone)]
pub struct EventDefaults {
    /// The `source` of an event that is published without one.
    pub source: String,
    /// The envelope's key for the resource.
    pub resource_name: Arc<str>,
    /// The zone in which the `tracker` format writes times.
    pub time_zone: TimeZone,
}

impl Draft {
    pub fn new(event_type: EventType) -> Self {
        Self {
            event_type,
            id: None,
            source: None,
            subject: None,
            time: None,
            resource: None,
            actor: None,
            recipients: Vec::new(),
            data: None,
            cloud: None,
            trace: None,
            if_unknown: IfUnknown::Refuse,
            message: None,
            rules: Rules::none().clone(),
        }
    }

    /// Reads the actor, the resource and the recipients from their extensions, and keeps the
    /// others.
    pub fn from_cloud_event(mut event: CloudEvent) -> Result<Self> {
        let actor = Some(event.actor()).filter(|actor| *actor != Actor::default());
        event.set_actor(Actor::default());
        let mut resource_in = |field| {
            let id = event
                .remove_extension(field)
                .map(|id| id.to_string().parse());
            id.transpose().map_err(|why| Error::invalid(field, why))
        };
        let resource = NamedResource::either([
            ("resourceid", resource_in("resourceid")?),
            ("mailboxid", resource_in("mailboxid")?),
        ])?;
        let recipients = event
            .remove_extension("recipients")
            .map(|list| list.to_string())
            .unwrap_or_default();
        let cloud = CloudAttributes {
            extensions: event
                .extensions()
                .map(|(name, value)| (name.into(), value.clone()))
                .collect(),
            data_content_type: event.data_content_type,
            data_schema: event.data_schema,
        };
        Ok(Self {
            id: Some(event.id),
            source: Some(event.source),
            subject: event.subject,
            time: event.time,
            resource,
            actor: actor.map(Box::new),
            recipients: recipients
                .split(',')
                .map(str::trim)
                .filter(|id| !id.is_empty())
                .map(String::from)
                .collect(),
            data: event.data,
            trace: cloud
                .extensions
                .get(trace::PARENT.as_str())
                .and_then(|parent| trace::checked(&parent.to_string())),
            cloud: (cloud != CloudAttributes::default()).then(|| cloud.into()),
            ..Self::new(
                event
                    .event_type
                    .try_into()
                    .map_err(|why| Error::invalid("type", why))?,
            )
        })
    }

    pub fn source<'a>(&'a self, defaults: &'a EventDefaults) -> &'a str {
        self.source.as_deref().unwrap_or(&defaults.source)
    }

    /// With no sequence and no deliveries yet. `resource` is the one that it names, if that exists.
    pub fn to_event(
        &self,
        id: &str,
        serial: OrganizationSerial,
        organization: Arc<envelope::Organization>,
        resource: Option<Arc<envelope::Resource>>,
        defaults: &EventDefaults,
        now: Time,
    ) -> Event {
        let time = self.time.clone().unwrap_or_else(|| now.timestamp().into());
        let utc_offset = NonZeroI32::new(defaults.time_zone.to_offset(time.timestamp()).seconds());
        let (data, binary_data) = match self.data.clone() {
            Some(Data::Json(json)) => (Some(json), None),
            Some(Data::Binary(bytes)) => (None, Some(bytes)),
            None => (None, None),
        };
        Event {
            organization: serial,
            sequence: 0,
            accepted_at: now,
            deliveries: 0,
            id: id.into(),
            source: self.source(defaults).into(),
            event_type: self.event_type.clone(),
            time,
            subject: self.subject.clone(),
            resource_id: self
                .resource
                .as_ref()
                .filter(|_| resource.is_some())
                .map(|named| named.id.clone()),
            context: Json(EventContext {
                organization,
                resource_name: defaults.resource_name.clone(),
                resource,
                actor: self.actor.clone(),
                recipients: self.recipients.clone(),
                utc_offset,
                cloud: self.cloud.clone(),
                trace: self.trace.clone(),
                forwarded_from: self
                    .message
                    .as_ref()
                    .map(|message| message.forwarded_from.clone())
                    .unwrap_or_default(),
            }),
            data,
            binary_data,
            audited: self.rules.audit,
            notifies: self.rules.notify.is_some() || !self.recipients.is_empty(),
            message: self.message.as_ref().map(|message| message.digest.to_vec()),
        }
    }

    /// Holds it to the limits and to the catalogue.
    pub fn check(mut self, catalog: &Catalog, budget: &Budget) -> Result<Self> {
        let mut findings = Findings::default();
        match catalog.rules(&self.event_type) {
            Ok(rules) => {
                self.rules = rules.clone();
                self.check_data(rules.schema.as_deref(), budget, &mut findings);
            }
            Err(why) => findings.add("type", why),
        }
        if let Some(cloud) = &self.cloud {
            findings.text("datacontenttype", cloud.data_content_type.as_ref(), 1..=255);
            findings.text("dataschema", cloud.data_schema.as_ref(), 1..=2048);
        }
        findings.text("id", self.id.as_ref(), 1..=255);
        findings.source("source", self.source.as_ref());
        findings.text("subject", self.subject.as_ref(), 1..=255);
        if let Some(Actor {
            kind,
            id,
            name,
            email,
            address,
        }) = self.actor.as_deref()
        {
            findings.text("actor.type", kind.as_ref(), 1..=255);
            for (field, text) in [
                ("actor.id", id),
                ("actor.name", name),
                ("actor.email", email),
                ("actor.address", address),
            ] {
                findings.text(field, text.as_ref(), 0..=2048);
            }
        }
        findings.require(
            self.recipients.len() <= MAX_RECIPIENTS,
            "recipients",
            "must have at most 1,000 items",
        );
        self.recipients
            .iter()
            .for_each(|recipient| findings.text("recipients", Some(recipient), 1..=MAX_USER_ID));
        findings.finish().map(|()| self)
    }

    fn check_data(&self, schema: Option<&Schema>, budget: &Budget, findings: &mut Findings) {
        let json = match &self.data {
            Some(Data::Binary(_)) => {
                return findings.require(
                    schema.is_none(),
                    "data",
                    "must be JSON, with a JSON content type, since its type has a schema",
                );
            }
            Some(Data::Json(json)) => json.as_str(),
            None => "null",
        };
        // The event itself is the first level.
        if json::depth(json) >= MAX_DEPTH {
            findings.add("data", "must not nest the event more than 100 levels deep");
        } else if let Some(schema) = schema {
            schema.check("data", json, budget, findings);
        }
    }
}
