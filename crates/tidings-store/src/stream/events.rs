//! An event as it is stored, and reading events by their sequence.

use std::{
    collections::BTreeMap,
    num::NonZeroI32,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidings_core::{Data, EventTime, JsonText, envelope, events::Extension};
use tidings_engine::{
    OrganizationSerial, ResourceId, Time,
    key_order::{OrderBy, OrderKey},
    routing::EventType,
};

use super::{
    EventRetention,
    compression::{CompressedData, decompress},
};
use crate::{
    Json, Result, Tx, Visibility, VisibilityFacts,
    column::Value,
    sql::{FromRow, Param, Row, ToParam, keyed_sets, params, placeholders},
};

/// SQL for the size of an event once it has been read, apart from its short texts.
pub(crate) const EVENT_BYTES: &str = "octet_length(context) + COALESCE(raw_length, octet_length(data), octet_length(binary_data), 0)";
/// SQL for the size of a row of `events` on disk, apart from its short texts. It does not read the
/// data.
pub(crate) const STORED_EVENT_BYTES: &str =
    "octet_length(context) + COALESCE(octet_length(data), octet_length(binary_data), 0)";

/// Removing a stored event of this size is about as much work as removing so many small rows.
pub(crate) fn removal_rows(stored_bytes: usize) -> usize {
    2 + stored_bytes / 4096
}

/// Roughly the memory that one entry of a map takes, apart from its texts.
const MAP_ENTRY_BYTES: usize = 100;

#[derive(Clone, Debug)]
pub struct Event {
    pub organization: OrganizationSerial,
    pub sequence: i64,
    /// When the event was accepted. This never decreases along a stream, once the stream's
    /// [`TimeCorrections`](crate::TimeCorrections) are applied.
    pub accepted_at: Time,
    /// How many deliveries the event made. The publisher of a duplicate is told this number
    /// too.
    pub deliveries: u32,
    pub id: String,
    pub source: String,
    pub event_type: EventType,
    pub time: EventTime,
    pub subject: Option<String>,
    pub resource_id: Option<ResourceId>,
    pub context: Json<EventContext>,
    /// The bytes that were published: JSON, or text as a JSON string.
    pub data: Option<JsonText>,
    /// The bytes that were published, if they were binary. The event then has no `data`.
    pub binary_data: Option<Arc<[u8]>>,
    /// Whether the event goes into the audit log.
    pub audited: bool,
    /// Whether the event goes into inboxes.
    pub notifies: bool,
    /// A digest of the signed message that brought the event to a source. It is `None` for any
    /// other event, and for events that were stored before format version 4.
    pub message: Option<Vec<u8>>,
    /// For how long the event's plan and its type keep it.
    pub retention: EventRetention,
    /// Whether the event's type was internal when the event was accepted.
    pub was_internal: bool,
    /// Whether the event was brought in from another system's past.
    pub is_imported: bool,
    /// Whether the event has been erased. It then has no data and no subject, and little context.
    pub is_erased: bool,
}

/// The columns of an event, in the order of [`Event::to_row`] and of its [`FromRow`].
const COLUMNS: &[&str] = &[
    "organization",
    "sequence",
    "accepted_at",
    "deliveries",
    "id",
    "source",
    "event_type",
    "time",
    "subject",
    "resource_id",
    "context",
    "audited",
    "notifies",
    "message",
    "plan_days",
    "type_days",
    "internal",
    "imported",
    "erased",
    "raw_length",
    "data",
    "binary_data",
];

impl FromRow for Event {
    fn from_row(row: &mut Row) -> Result<Self> {
        let mut event = Self {
            organization: row.take()?,
            sequence: row.take()?,
            accepted_at: row.take()?,
            deliveries: row.take()?,
            id: row.take()?,
            source: row.take()?,
            event_type: row.take()?,
            time: row.take()?,
            subject: row.take()?,
            resource_id: row.take()?,
            context: row.take()?,
            audited: row.take()?,
            notifies: row.take()?,
            message: row.take()?,
            retention: row.take()?,
            was_internal: row.take()?,
            is_imported: row.take()?,
            is_erased: row.take()?,
            data: None,
            binary_data: None,
        };

        let raw_length = row.take()?;
        if let Some(stored) = row.take()? {
            let json = Row::new(vec![Value::Blob(decompress(stored, raw_length)?)]).take()?;
            event.data = Some(json);
        }
        if let Some(stored) = row.take()? {
            event.binary_data = Some(decompress(stored, raw_length)?.into());
        }
        row.note_decompressed(raw_length.unwrap_or(0));
        Ok(event)
    }
}

impl Event {
    /// Returns the columns for a `SELECT`, each qualified by the table's name.
    pub(crate) fn select_list() -> String {
        let qualified: Vec<_> = COLUMNS
            .iter()
            .map(|column| format!("events.{column}"))
            .collect();
        qualified.join(", ")
    }

    /// Returns an `INSERT` whose parameters are [`Event::to_row`].
    pub(super) fn insert_sql() -> String {
        let values = placeholders(COLUMNS.len());
        format!(
            "INSERT INTO events ({}) VALUES ({values})",
            COLUMNS.join(", ")
        )
    }

    pub(super) fn to_row<'a>(&'a self, compressed: Option<&'a CompressedData>) -> Vec<Param<'a>> {
        let stored_form = |raw: Param<'a>| match (raw, compressed) {
            (Param::Blob(_), Some(compressed)) => compressed.bytes.to_param(),
            (raw, _) => raw,
        };
        vec![
            self.organization.to_param(),
            self.sequence.to_param(),
            self.accepted_at.to_param(),
            self.deliveries.to_param(),
            self.id.to_param(),
            self.source.to_param(),
            self.event_type.to_param(),
            self.time.to_param(),
            self.subject.to_param(),
            self.resource_id.to_param(),
            self.context.to_param(),
            self.audited.to_param(),
            self.notifies.to_param(),
            self.message.to_param(),
            self.retention.plan_days.to_param(),
            self.retention.type_days.to_param(),
            self.was_internal.to_param(),
            self.is_imported.to_param(),
            self.is_erased.to_param(),
            compressed.map_or(Param::Null, |data| data.raw_length.to_param()),
            stored_form(self.data.to_param()),
            stored_form(self.binary_data.to_param()),
        ]
    }

    /// Returns the event's data, whether it is JSON or binary.
    pub fn any_data(&self) -> Option<Data> {
        match &self.data {
            Some(json) => Some(Data::Json(json.clone())),
            None => self.binary_data.clone().map(Data::Binary),
        }
    }

    pub fn order_key(&self, order_by: OrderBy) -> Option<OrderKey> {
        order_by.key(
            self.subject.as_deref(),
            self.resource_id.as_ref().map(ResourceId::as_str),
        )
    }

    pub fn actor_id(&self) -> Option<&String> {
        self.context.actor.as_ref()?.id.as_ref()
    }

    pub fn visibility_facts(&self) -> VisibilityFacts<'_> {
        VisibilityFacts {
            sequence: self.sequence,
            event_type: &self.event_type,
            resource_id: self.resource_id.as_ref(),
            was_internal: self.was_internal,
        }
    }

    /// Whether the event can have deliveries, now or in a replay.
    pub fn is_deliverable(&self) -> bool {
        !self.was_internal && !self.is_imported && !self.is_erased
    }

    /// Returns each text that the event has about its actor.
    pub(crate) fn actor_texts(&self) -> impl Iterator<Item = &String> {
        self.context
            .actor
            .iter()
            .flat_map(|actor| {
                [
                    &actor.kind,
                    &actor.id,
                    &actor.name,
                    &actor.email,
                    &actor.address,
                ]
            })
            .flatten()
    }

    /// Returns the size of the event's data, whether it is JSON or binary.
    pub(crate) fn data_bytes(&self) -> usize {
        let json_bytes = self.data.as_ref().map_or(0, |data| data.as_str().len());
        let binary_bytes = self.binary_data.as_ref().map_or(0, |data| data.len());
        json_bytes + binary_bytes
    }

    /// Estimates how much memory the event takes.
    pub fn estimated_bytes(&self) -> usize {
        let context = &*self.context;

        let text_bytes: usize = [&self.id, &self.source]
            .into_iter()
            .chain(&self.subject)
            .chain(&context.recipients)
            .chain(self.actor_texts())
            .map(|text| text.len() + size_of::<String>())
            .sum();
        let attribute_bytes: usize = context
            .resource
            .iter()
            .flat_map(|resource| &resource.attributes)
            .map(|(name, value)| map_entry_bytes(name, value.as_str()))
            .sum();
        let cloud_bytes = context
            .cloud
            .as_deref()
            .map_or(0, CloudAttributes::estimated_bytes);
        let trace_bytes = context.trace.as_deref().map_or(0, str::len);
        let audit_bytes = context
            .audit_details
            .as_ref()
            .map_or(0, |json| json.get().len());

        size_of::<Self>()
            + self.data_bytes()
            + text_bytes
            + attribute_bytes
            + cloud_bytes
            + trace_bytes
            + audit_bytes
    }
}

/// Estimates the memory of one entry of a map. `text` is the entry's value, if that is a string.
fn map_entry_bytes(name: &str, text: Option<&str>) -> usize {
    name.len() + text.map_or(0, str::len) + MAP_ENTRY_BYTES
}

/// Everything that a delivery's body shows apart from the event's own columns. It is stored as it
/// was when the event was accepted, so that the body is the same whenever it is rendered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventContext {
    pub organization: Arc<envelope::Organization>,
    pub resource_name: Arc<str>,
    /// The offset of the server's time zone at the event's time, in seconds. `None` means 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub utc_offset: Option<NonZeroI32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<Arc<envelope::Resource>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub actor: Option<Box<envelope::Actor>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipients: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Arc<CloudAttributes>>,
    /// The value for the header `traceparent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Box<str>>,
    /// The events of other organizations from which this one was forwarded, through this
    /// installation's own endpoints and sources. Each is an organization and a sequence, and the
    /// original event comes first. No body shows them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forwarded_from: Vec<(OrganizationSerial, i64)>,
    /// What the event says for the audit log alone, as JSON. Only an audit entry shows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit_details: Option<Arc<RawValue>>,
}

impl EventContext {
    /// Returns what an erased event keeps of its context. Every field is named here, so that a new one
    /// cannot survive an erasure unnoticed.
    pub(crate) fn erased(self) -> Self {
        let actor_kind = self.actor.and_then(|actor| actor.kind);
        let actor = actor_kind.map(|kind| envelope::Actor {
            kind: Some(kind),
            ..Default::default()
        });
        Self {
            organization: self.organization,
            resource_name: self.resource_name,
            utc_offset: self.utc_offset,
            resource: self.resource,
            actor: actor.map(Box::new),
            recipients: Vec::new(),
            cloud: None,
            trace: None,
            forwarded_from: self.forwarded_from,
            audit_details: None,
        }
    }
}

/// The attributes that an event can have only if it was published as a CloudEvent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CloudAttributes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_schema: Option<String>,
    /// The extension attributes, without those that Tidings reads as the actor, the resource and
    /// the recipients.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extensions: BTreeMap<String, Extension>,
}

impl CloudAttributes {
    fn estimated_bytes(&self) -> usize {
        let content_type_bytes = self.data_content_type.as_deref().map_or(0, str::len);
        let schema_bytes = self.data_schema.as_deref().map_or(0, str::len);
        let extension_bytes: usize = self
            .extensions
            .iter()
            .map(|(name, value)| map_entry_bytes(name, value.as_str()))
            .sum();

        content_type_bytes + schema_bytes + extension_bytes
    }
}

static SELECT_EVENT: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT {} FROM events WHERE organization = ?1 AND sequence = ?2",
        Event::select_list()
    )
});

impl Tx {
    /// Returns the event at each sequence, for sending it.
    pub async fn events_to_send(
        &self,
        organization: OrganizationSerial,
        sequences: &[i64],
    ) -> Result<Vec<Option<Event>>> {
        self.query_optional_each(&SELECT_EVENT, keyed_sets(organization, sequences))
            .await
    }

    pub async fn event(
        &self,
        organization: OrganizationSerial,
        sequence: i64,
        visibility: &Visibility,
    ) -> Result<Option<Event>> {
        let event: Option<Event> = self
            .query_optional(&SELECT_EVENT, params![organization, sequence])
            .await?;
        Ok(event.filter(|event| visibility.allows(event.visibility_facts())))
    }

    /// Returns the id of the event with each organization and sequence, if it is still stored.
    pub async fn event_ids(
        &self,
        keys: &[(OrganizationSerial, i64)],
    ) -> Result<Vec<Option<String>>> {
        let sql = "SELECT id FROM events WHERE organization = ?1 AND sequence = ?2";
        let sets = keys
            .iter()
            .map(|(organization, sequence)| params![*organization, *sequence].to_vec())
            .collect();
        self.query_optional_each(sql, sets).await
    }
}
