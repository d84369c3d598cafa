//! Deliveries that have not ended, as lanes read them.

use std::sync::LazyLock;

use tidings_engine::{
    DeliveryId, EndpointSerial, ErrorCode, Format, OrganizationSerial, Partitions, Time,
    routing::EventType,
    scheduler::{Inventory, Refill, Track},
};

use crate::{
    Event, Record, Result, Tx,
    sql::{IN_PARTITIONS, each_alone, params, record},
};

record! {
    /// What `waiting` and `ended` have in common.
    pub struct Delivery in "waiting" {
        pub endpoint: EndpointSerial,
        pub sequence: i64,
        pub organization: OrganizationSerial,
        pub id: DeliveryId,
        pub event_type: EventType,
        pub format: Format,
        /// When its event was accepted.
        pub created_at: Time,
        pub attempt_count: u32,
        pub max_attempts: u32,
        pub response_code: Option<u16>,
        pub error_code: Option<ErrorCode>,
        pub last_error: Option<String>,
    }
}

record! {
    /// How a delivery came to be waiting. The default is that its event was published.
    #[derive(Copy, Default)]
    pub struct Turn in "waiting" {
        /// It is one more attempt of a delivery that has ended, and stays so.
        pub extra: bool,
        /// Changes whenever it is queued anew, so that an attempt from before cannot undo that.
        pub ticket: i64,
        /// Attempts that are no part of its present schedule.
        pub uncounted: u32,
    }
}

pub struct NewDelivery {
    pub delivery: Delivery,
    /// Its endpoint's.
    pub epoch: i64,
}

pub struct Due {
    pub deliveries: Vec<(Delivery, Turn, Event)>,
    /// Of the first delivery that was neither read nor skipped.
    pub next_due: Option<Time>,
}

impl Tx {
    /// All that a node needs in order to start sending for some partitions.
    pub async fn inventory(&self, partitions: Partitions) -> Result<Inventory> {
        let sql = format!("SELECT organization, sequence FROM streams WHERE {IN_PARTITIONS}");
        let heads = self.all(&sql, params![partitions]).await?;
        let sql = format!(
            "SELECT organization, serial, (SELECT due_at FROM waiting
                 WHERE endpoint = serial AND epoch = endpoints.epoch AND aside = ?2 ORDER BY due_at LIMIT 1)
             FROM endpoints WHERE {IN_PARTITIONS}"
        );
        let mut backlogs = Vec::new();
        for track in Track::BOTH {
            let endpoints = self.all::<(_, _, Option<Time>)>(&sql, params![partitions, track == Track::Aside]).await?;
            backlogs.extend(
                endpoints.into_iter().filter_map(|(owner, endpoint, due)| Some((owner, endpoint, track, due?))),
            );
        }
        Ok(Inventory { heads, backlogs, holds: self.holds(partitions).await? })
    }

    /// Those that have deliveries waiting. Ones that were cut off count until they are swept, since a node that has yet to
    /// hear of it may still be sending them.
    pub async fn backlogged(&self, organizations: &[OrganizationSerial]) -> Result<Vec<OrganizationSerial>> {
        let sql = "SELECT organization FROM endpoints WHERE organization = ?1
                   AND EXISTS (SELECT 1 FROM waiting WHERE endpoint = serial) LIMIT 1";
        Ok(self.one_each(sql, each_alone(organizations)).await?.into_iter().flatten().collect())
    }

    /// Answers a lane's refill. `epoch` is its endpoint's in this same transaction.
    pub async fn due(&self, refill: &Refill, epoch: i64) -> Result<Due> {
        // An index picks them, so that few events are read only to be skipped. `+ 0` keeps the planner off the other.
        let sql = if refill.is_in_order {
            "SELECT due_at, sequence FROM waiting WHERE endpoint = ?1 AND epoch + 0 = ?2 AND aside = ?3 AND sequence <= ?4
             ORDER BY sequence LIMIT ?5"
        } else {
            "SELECT due_at, sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2 AND aside = ?3 AND sequence + 0 <= ?4
             ORDER BY due_at, sequence LIMIT ?5"
        };
        let (aside, limit) = (refill.track == Track::Aside, refill.skip.len() + refill.max_items + 1);
        let mut keys: Vec<(Time, i64)> =
            self.all(sql, params![refill.endpoint, epoch, aside, refill.through, limit]).await?;
        keys.retain(|(_, sequence)| !refill.skip.contains(sequence));
        let wanted = keys.iter().take_while(|&&(due, _)| due <= refill.now).count().min(refill.max_items);

        static READ: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {}, {}, {} FROM waiting, events
                 WHERE endpoint = ?1 AND waiting.sequence = ?2 AND events.organization = ?3 AND events.sequence = ?2",
                Delivery::select_list(),
                Turn::select_list(),
                Event::select_list(),
            )
        });
        let (mut deliveries, mut bytes, mut read) = (Vec::new(), 0, 0);
        while read < wanted && bytes < refill.max_bytes {
            // No more are asked for than the sizes so far suggest will fit.
            let fit = (refill.max_bytes - bytes) / (bytes / read.max(1)).max(1);
            let (first, some) = (read, &keys[read..wanted.min(read + fit.clamp(1, 1 + 16 * read))]);
            let sets = some.iter().map(|key| params![refill.endpoint, key.1, refill.organization].to_vec()).collect();
            read += some.len();
            self.scan_each(&READ, sets, |index, mut row| {
                bytes += row.bytes();
                deliveries.push(row.take()?);
                if bytes >= refill.max_bytes {
                    read = first + index + 1;
                }
                Ok(bytes < refill.max_bytes)
            })
            .await?;
        }
        Ok(Due { next_due: keys.get(read).map(|&(due, _)| due), deliveries })
    }
}
