//! Appending to an organization's stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroI32,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};
use tidings_core::{Data, EventTime, JsonText, envelope, events::Extension};
use tidings_engine::{OrganizationSerial, ResourceId, Time, routing::EventType};

use super::time_corrections::counted_time;
use crate::{
    Delivery, Json, NewDelivery, Record, Result, Tx,
    sql::{each_alone, params, record, together},
};

record! {
    pub struct Event in "events" {
        pub organization: OrganizationSerial,
        pub sequence: i64,
        /// Never less than that of an earlier sequence, once its stream's
        /// [`TimeCorrections`](crate::TimeCorrections) are applied.
        pub accepted_at: Time,
        /// How many deliveries it made, which is also the answer to a duplicate.
        pub deliveries: u32,
        pub id: String,
        pub source: String,
        pub event_type: EventType,
        pub time: EventTime,
        pub subject: Option<String>,
        pub resource_id: Option<ResourceId>,
        pub context: Json<Context>,
        /// The bytes that were published: JSON, or text as a JSON string.
        pub data: Option<JsonText>,
        /// In place of `data`.
        pub binary_data: Option<Arc<[u8]>>,
        /// Whether it is for the audit log, and for an inbox.
        pub audited: bool,
        pub notifies: bool,
        /// A digest of the signed message that brought it to a source. `None` for any other event,
        /// and for those that were stored before format version 4.
        pub message: Option<Vec<u8>>,
    }
}

impl Event {
    pub fn any_data(&self) -> Option<Data> {
        self.data
            .clone()
            .map(Data::Json)
            .or_else(|| self.binary_data.clone().map(Data::Binary))
    }

    pub fn actor_id(&self) -> Option<&String> {
        self.context.actor.as_ref()?.id.as_ref()
    }

    /// Roughly what it takes in memory.
    pub fn bytes(&self) -> usize {
        let Context {
            resource,
            actor,
            recipients,
            cloud,
            trace,
            ..
        } = &*self.context;
        let attributes = resource.iter().flat_map(|resource| &resource.attributes);
        let actor = actor.iter().flat_map(|actor| {
            [
                &actor.kind,
                &actor.id,
                &actor.name,
                &actor.email,
                &actor.address,
            ]
        });
        let texts = [&self.id, &self.source]
            .into_iter()
            .chain(&self.subject)
            .chain(recipients)
            .chain(actor.flatten());
        size_of::<Self>()
            + self.data.as_ref().map_or(0, |data| data.as_str().len())
            + self.binary_data.as_ref().map_or(0, |data| data.len())
            + texts
                .map(|text| text.len() + size_of::<String>())
                .sum::<usize>()
            + attributes
                .map(|(name, value)| name.len() + value.as_str().map_or(0, str::len) + 100)
                .sum::<usize>()
            + cloud.as_ref().map_or(0, |cloud| cloud.bytes())
            + trace.as_deref().map_or(0, str::len)
    }
}

/// Everything else that a body shows, as it was at acceptance, so that the body is the same
/// whenever it is rendered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    pub organization: Arc<envelope::Organization>,
    pub resource_name: Arc<str>,
    /// Of the server's time zone at the event's time, in seconds. `None` is 0.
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
    /// For the header `traceparent`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Box<str>>,
    /// The events of other organizations that it was forwarded from, through this installation's
    /// own endpoints and sources: each as its organization and sequence, the first one first. No
    /// body shows them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forwarded_from: Vec<(OrganizationSerial, i64)>,
}

/// What only an event that was published as a CloudEvent can have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CloudAttributes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_schema: Option<String>,
    /// Without those that Tidings reads as the actor, the resource and the recipients.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extensions: BTreeMap<String, Extension>,
}

impl CloudAttributes {
    fn bytes(&self) -> usize {
        let extensions = self
            .extensions
            .iter()
            .map(|(name, value)| name.len() + value.as_str().map_or(0, str::len) + 100);
        self.data_content_type
            .iter()
            .chain(&self.data_schema)
            .map(String::len)
            .chain(extensions)
            .sum()
    }
}

record! {
    /// The head of an organization's stream.
    pub struct Stream in "streams" {
        pub organization: OrganizationSerial,
        /// The last one given out.
        pub sequence: i64,
        pub accepted_at: Time,
        /// Of its settings: the organization, its plan and its endpoints.
        pub version: i64,
    }
}

/// What the publisher of an event is told, and the type that a duplicate must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub sequence: i64,
    pub deliveries: u32,
    pub event_type: EventType,
}

pub struct Appended {
    pub event: Arc<Event>,
    pub deliveries: Vec<NewDelivery>,
}

/// Of an event's row, apart from its short texts. It does not read the data.
pub(crate) const EVENT_BYTES: &str =
    "octet_length(context) + COALESCE(octet_length(data), octet_length(binary_data), 0)";

const STREAM: &str =
    "SELECT organization, sequence, accepted_at, version FROM streams WHERE organization = ?1";

impl Tx {
    /// `None` if the organization is deleted.
    pub async fn stream(&self, organization: OrganizationSerial) -> Result<Option<Stream>> {
        self.one(STREAM, params![organization]).await
    }

    pub async fn streams(
        &self,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<Option<Stream>>> {
        self.one_each(STREAM, each_alone(organizations)).await
    }

    /// Holds them until the commit, so that sequences commit in order. Those that are deleted are
    /// left out. The operator's comes last, as it does after any change to another.
    pub async fn lock_streams(
        &self,
        organizations: &BTreeSet<OrganizationSerial>,
    ) -> Result<Vec<Stream>> {
        let sql = if self.is_shared() {
            format!("{STREAM} FOR NO KEY UPDATE")
        } else {
            STREAM.into()
        };
        let in_order = organizations
            .range(OrganizationSerial(1)..)
            .chain(organizations.get(&OrganizationSerial::OPERATOR));
        Ok(self
            .one_each(&sql, each_alone(in_order))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Every change to an organization's settings begins with this, which also locks its stream.
    /// Returns the new version, or `None` if the organization is deleted.
    pub async fn advance_version(&self, organization: OrganizationSerial) -> Result<Option<i64>> {
        let sql =
            "UPDATE streams SET version = version + 1 WHERE organization = ?1 RETURNING version";
        self.one(sql, params![organization]).await
    }

    /// As [`Tx::advance_version`], for many. They must be in order, which is how commits lock them
    /// too.
    pub async fn advance_versions(&self, organizations: &[OrganizationSerial]) -> Result<()> {
        let sql = "UPDATE streams SET version = version + 1 WHERE organization = ?1";
        self.execute_each(sql, each_alone(organizations))
            .await
            .map(drop)
    }

    /// For each organization, source and id: that of the event, if there is one.
    pub async fn receipts(
        &self,
        keys: &[(OrganizationSerial, &str, &str)],
    ) -> Result<Vec<Option<Receipt>>> {
        let sql = "SELECT sequence, deliveries, event_type FROM events WHERE id = ?1 AND organization + 0 = ?2 AND source = ?3";
        let sets = keys
            .iter()
            .map(|(organization, source, id)| params![*id, *organization, *source].to_vec())
            .collect();
        let found = self.one_each(sql, sets).await?.into_iter();
        let receipt = |(sequence, deliveries, event_type)| Receipt {
            sequence,
            deliveries,
            event_type,
        };
        Ok(found.map(|found| found.map(receipt)).collect())
    }

    pub async fn event(
        &self,
        organization: OrganizationSerial,
        sequence: i64,
    ) -> Result<Option<Event>> {
        static READ: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {} FROM events WHERE organization = ?1 AND sequence = ?2",
                Event::select_list()
            )
        });
        self.one(&READ, params![organization, sequence]).await
    }

    pub async fn event_ids(
        &self,
        keys: &[(OrganizationSerial, i64)],
    ) -> Result<Vec<Option<String>>> {
        let sets = keys
            .iter()
            .map(|key| params![key.0, key.1].to_vec())
            .collect();
        self.one_each(
            "SELECT id FROM events WHERE organization = ?1 AND sequence = ?2",
            sets,
        )
        .await
    }

    /// Stores the next events of each of some locked streams, with their deliveries due at `now`.
    pub async fn append(&self, streams: &[&[Appended]], now: Time) -> Result<()> {
        static EVENT: LazyLock<String> = LazyLock::new(|| Event::insert_into("events", &[]));
        static DELIVERY: LazyLock<String> =
            LazyLock::new(|| Delivery::insert_into("waiting", &["epoch", "due_at"]));
        let (mut events, mut deliveries, mut heads) = (Vec::new(), Vec::new(), Vec::new());
        for appended in streams.iter().copied().flatten() {
            events.push(appended.event.values());
            for NewDelivery { delivery, epoch } in &appended.deliveries {
                deliveries.push(delivery.values_and(params![*epoch, now]));
            }
        }
        for Appended { event, .. } in streams.iter().filter_map(|events| events.last()) {
            heads.push(params![event.organization, event.sequence, event.accepted_at].to_vec());
        }
        let rows = together(
            self.execute_each(&EVENT, events),
            self.execute_each(&DELIVERY, deliveries),
        );
        let sql = "UPDATE streams SET sequence = ?2, accepted_at = ?3 WHERE organization = ?1";
        together(rows, self.execute_each(sql, heads))
            .await
            .map(drop)
    }

    /// A sequence that parts the stream at `time`: stored events before it were accepted earlier,
    /// the others not. `None` if that is true of the oldest one, so that nothing is known of what
    /// retention has removed.
    pub(crate) async fn sequence_at(
        &self,
        organization: OrganizationSerial,
        time: Time,
    ) -> Result<Option<i64>> {
        self.sequence_in("events", organization, time).await
    }

    /// The same, among the rows of any table that has some of the stream's events.
    pub(crate) async fn sequence_in(
        &self,
        table: &str,
        organization: OrganizationSerial,
        time: Time,
    ) -> Result<Option<i64>> {
        let sql = &format!(
            "SELECT sequence, {} FROM {table} WHERE organization = ?1 AND sequence >= ?2 ORDER BY sequence LIMIT 1",
            counted_time(table)
        );
        let (mut found, mut low) = (None, 1);
        let mut high = self
            .stream(organization)
            .await?
            .map_or(0, |stream| stream.sequence)
            + 1;
        while low < high {
            let middle = low + (high - low) / 2;
            match self
                .one::<(i64, Time)>(sql, params![organization, middle])
                .await?
            {
                Some((sequence, accepted_at)) if accepted_at < time => {
                    (found, low) = (Some(sequence + 1), sequence + 1)
                }
                _ => high = middle,
            }
        }
        Ok(found)
    }
}
