//! Finding the event that already has the id which a source's message asks for.

use tidings_core::EventTime;
use tidings_engine::OrganizationSerial;

use crate::{
    EventContext, Json, Receipt, Result, Tx,
    sql::{FromRow, Row, params},
};

/// Asks for the event that has the same `source` and `id` as a message.
pub struct MessageQuery<'a> {
    pub organization: OrganizationSerial,
    pub source: &'a str,
    pub id: &'a str,
    /// The message's data, which is compared with the event's.
    pub data: Option<&'a [u8]>,
}

/// An event with the same `source` and `id` as a message. It may or may not have come from that
/// message.
#[derive(Clone, Debug)]
pub struct SameIdEvent {
    pub receipt: Receipt,
    pub time: EventTime,
    /// The digest of the message that brought the event. See
    /// [`Event::message`](crate::Event::message).
    pub message_digest: Option<Vec<u8>>,
    pub has_same_data: bool,
    pub subject: Option<String>,
    pub context: EventContext,
}

impl FromRow for SameIdEvent {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            receipt: row.take()?,
            time: row.take()?,
            message_digest: row.take()?,
            has_same_data: row.take()?,
            subject: row.take()?,
            context: row.take::<Json<EventContext>>()?.0,
        })
    }
}

impl Tx {
    /// Returns the event with each query's `source` and `id`, if one is stored. The database
    /// compares the data, so that a small request cannot make a commit load a large event.
    pub async fn same_id_events(
        &self,
        queries: &[MessageQuery<'_>],
    ) -> Result<Vec<Option<SameIdEvent>>> {
        let sql = "SELECT sequence, deliveries, event_type, time, message,
                          COALESCE(data, binary_data) IS NOT DISTINCT FROM ?4, subject, context
                   FROM events WHERE id = ?1 AND organization + 0 = ?2 AND source = ?3";
        let sets = queries
            .iter()
            .map(|query| params![query.id, query.organization, query.source, query.data].to_vec())
            .collect();
        self.query_optional_each(sql, sets).await
    }
}
