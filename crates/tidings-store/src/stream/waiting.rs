//! Deliveries that have not ended, as lanes read them.

use std::sync::LazyLock;

use tidings_engine::{
    DeliveryId, EndpointSerial, ErrorCode, Format, OrganizationSerial, Time, routing::EventType, scheduler::Refill,
};

use crate::{
    Event, Record, Result, Tx,
    sql::{ToParam, params, record},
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

pub struct NewDelivery {
    pub delivery: Delivery,
    /// Its endpoint's.
    pub epoch: i64,
}

pub struct Due {
    pub deliveries: Vec<(Delivery, Event)>,
    /// Of the earliest delivery that was neither read nor skipped.
    pub next_due: Option<Time>,
}

/// An endpoint that has deliveries waiting.
pub struct Backlog {
    pub organization: OrganizationSerial,
    /// The organization's last sequence.
    pub through: i64,
    pub endpoint: EndpointSerial,
    pub due: Time,
}

impl Tx {
    pub(crate) async fn insert_waiting(&self, new: &NewDelivery, due: Time) -> Result<()> {
        static INSERT: LazyLock<String> = LazyLock::new(|| Delivery::insert_into("waiting", &["epoch", "due_at"]));
        let mut values = new.delivery.values();
        values.extend([new.epoch.to_param(), due.to_param()]);
        self.execute(&INSERT, &values).await.map(drop)
    }

    pub async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let sql = "SELECT endpoints.organization, streams.sequence, serial,
                          (SELECT MIN(due_at) FROM waiting WHERE endpoint = serial AND epoch = endpoints.epoch)
                   FROM endpoints JOIN streams ON streams.organization = endpoints.organization";
        let endpoints = self.all::<(_, _, _, Option<Time>)>(sql, &[]).await?;
        let backlogs = endpoints.into_iter().filter_map(|(organization, through, endpoint, due)| {
            Some(Backlog { organization, through, endpoint, due: due? })
        });
        Ok(backlogs.collect())
    }

    pub async fn has_waiting(&self, organization: OrganizationSerial) -> Result<bool> {
        let sql = "SELECT serial FROM endpoints WHERE organization = ?1
                   AND EXISTS (SELECT 1 FROM waiting WHERE endpoint = serial AND epoch = endpoints.epoch) LIMIT 1";
        Ok(self.one::<i64>(sql, params![organization]).await?.is_some())
    }

    /// Answers a lane's refill. `epoch` is its endpoint's in this same transaction.
    pub async fn due(&self, refill: &Refill, epoch: i64) -> Result<Due> {
        // The index alone picks them, so that few events are read only to be skipped. `+ 0` keeps the planner on it.
        let sql = "SELECT due_at, sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2 AND sequence + 0 <= ?3
                   ORDER BY due_at, sequence LIMIT ?4";
        let limit = refill.skip.len() + refill.max_items + 1;
        let mut keys: Vec<(Time, i64)> = self.all(sql, params![refill.endpoint, epoch, refill.through, limit]).await?;
        keys.retain(|(_, sequence)| !refill.skip.contains(sequence));
        let wanted = keys.partition_point(|&(due, _)| due <= refill.now).min(refill.max_items);

        static READ: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {}, {} FROM waiting
                 JOIN events ON events.organization = waiting.organization AND events.sequence = waiting.sequence
                 WHERE endpoint = ?1 AND epoch = ?2 AND (due_at, waiting.sequence) >= (?3, ?4)
                 ORDER BY due_at, waiting.sequence",
                Delivery::select_list(),
                Event::select_list(),
            )
        });
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        if let Some((due, sequence)) = keys[..wanted].first() {
            self.scan(&READ, params![refill.endpoint, epoch, due, sequence], |mut row| {
                let (size, delivery) = (row.bytes(), row.take::<Delivery>()?);
                if delivery.sequence == keys[deliveries.len()].1 {
                    deliveries.push((delivery, row.take()?));
                    bytes += size;
                }
                Ok(deliveries.len() < wanted && bytes < refill.max_bytes)
            })
            .await?;
        }
        Ok(Due { next_due: keys.get(deliveries.len()).map(|&(due, _)| due), deliveries })
    }
}
