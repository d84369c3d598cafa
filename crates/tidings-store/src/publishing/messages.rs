//! Finding the event that already has the id which a source's message asks for.

use tidings_core::EventTime;
use tidings_engine::{OrganizationSerial, routing::EventType};

use crate::{
    Context, Json, Receipt, Result, Tx,
    sql::{FromRow, Row, params},
};

pub struct MessageQuery<'a> {
    pub organization: OrganizationSerial,
    pub source: &'a str,
    pub id: &'a str,
    /// The message's data, to compare the event's with.
    pub data: Option<&'a [u8]>,
}

/// An event with the same `source` and `id` as a message. It may or may not have come from that
/// message.
#[derive(Clone, Debug)]
pub struct Namesake {
    pub receipt: Receipt,
    pub time: EventTime,
    /// See [`Event::message`](crate::Event::message).
    pub message: Option<Vec<u8>>,
    pub has_same_data: bool,
    pub subject: Option<String>,
    pub context: Context,
}

impl FromRow for Namesake {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (sequence, deliveries, event_type): (i64, u32, EventType) = row.take()?;
        let receipt = Receipt {
            sequence,
            deliveries,
            event_type,
        };
        let (time, message, has_same_data) = row.take()?;
        let (subject, Json(context)) = row.take()?;
        Ok(Self {
            receipt,
            time,
            message,
            has_same_data,
            subject,
            context,
        })
    }
}

impl Tx {
    /// The database compares the data, so that a small request cannot make a commit load a large
    /// event.
    pub async fn namesakes(&self, queries: &[MessageQuery<'_>]) -> Result<Vec<Option<Namesake>>> {
        let sql = "SELECT sequence, deliveries, event_type, time, message, COALESCE(data, binary_data) IS NOT DISTINCT FROM ?4,
                   subject, context FROM events WHERE id = ?1 AND organization + 0 = ?2 AND source = ?3";
        let sets = queries
            .iter()
            .map(|query| params![query.id, query.organization, query.source, query.data].to_vec());
        self.one_each(sql, sets.collect()).await
    }
}
