//! Deliveries that have not ended, as lanes read them.

use std::sync::LazyLock;

use tidings_engine::{
    DeliveryId, EndpointSerial, ErrorCode, Format, OrganizationSerial, Partitions, Time,
    routing::EventType,
    scheduler::{Inventory, Refill, Track},
};

use crate::{
    Event, Record, Result, TimeCorrections, Tx,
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
    /// Empty unless one of the deliveries would have expired without them.
    pub corrections: TimeCorrections,
}

/// That a row of `waiting` is on the track.
fn is_on(track: Track) -> &'static str {
    match track {
        Track::Live => "aside = FALSE",
        Track::Resent => "aside = TRUE AND NOT replayed",
        // Not plain `replayed`, which would let the planner take the index by sequence, and sort.
        Track::Replayed => "aside = TRUE AND replayed <> FALSE",
    }
}

impl Tx {
    /// All that a node needs in order to start sending for some partitions.
    pub async fn inventory(&self, partitions: Partitions) -> Result<Inventory> {
        let sql = format!("SELECT organization, sequence FROM streams WHERE {IN_PARTITIONS}");
        let heads = self.all(&sql, params![partitions]).await?;
        let mut backlogs = Vec::new();
        for track in Track::ALL {
            let sql = format!(
                "SELECT organization, serial, (SELECT due_at FROM waiting
                     WHERE endpoint = serial AND epoch = endpoints.epoch AND {} ORDER BY due_at LIMIT 1)
                 FROM endpoints WHERE {IN_PARTITIONS}",
                is_on(track)
            );
            let endpoints = self
                .all::<(_, _, Option<Time>)>(&sql, params![partitions])
                .await?;
            backlogs.extend(
                endpoints
                    .into_iter()
                    .filter_map(|(owner, endpoint, due)| Some((owner, endpoint, track, due?))),
            );
        }
        Ok(Inventory {
            heads,
            backlogs,
            holds: self.holds(partitions).await?,
        })
    }

    /// Those that have deliveries waiting. Ones that were cut off count until they are swept, since
    /// a node that has yet to hear of it may still be sending them.
    pub async fn backlogged(
        &self,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = "SELECT organization FROM endpoints WHERE organization = ?1
                   AND EXISTS (SELECT 1 FROM waiting WHERE endpoint = serial) LIMIT 1";
        Ok(self
            .one_each(sql, each_alone(organizations))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Answers a lane's refill. `epoch` is its endpoint's in this same transaction.
    pub async fn due(&self, refill: &Refill, epoch: i64) -> Result<Due> {
        // An index picks them, so that few events are read only to be skipped.
        let limit = refill.skip.len() + refill.max_items + 1;
        let mut keys = if refill.is_in_order {
            self.keys_by_sequence(refill, epoch, limit).await?
        } else {
            self.keys_by_due_time(refill, epoch, limit).await?
        };
        if refill.stops_at_skipped() {
            keys.truncate(
                keys.iter()
                    .take_while(|(_, sequence)| !refill.skip.contains(sequence))
                    .count(),
            );
        }
        keys.retain(|(_, sequence)| !refill.skip.contains(sequence));
        let wanted = keys
            .iter()
            .take_while(|&&(due, _)| due <= refill.now)
            .count()
            .min(refill.max_items);

        static READ: LazyLock<String> = LazyLock::new(|| {
            format!(
                "SELECT {}, {}, {} FROM waiting, events
                 WHERE endpoint = ?1 AND waiting.sequence = ?2 AND events.organization = ?3 AND events.sequence = ?2",
                Delivery::select_list(),
                Turn::select_list(),
                Event::select_list(),
            )
        });
        let mut deliveries: Vec<(Delivery, Turn, Event)> = Vec::new();
        let (mut bytes, mut read) = (0, 0);
        while read < wanted && bytes < refill.max_bytes {
            // No more are asked for than the sizes so far suggest will fit.
            let fit = (refill.max_bytes - bytes) / (bytes / read.max(1)).max(1);
            let (first, some) = (
                read,
                &keys[read..wanted.min(read + fit.clamp(1, 1 + 16 * read))],
            );
            let sets = some
                .iter()
                .map(|key| params![refill.endpoint, key.1, refill.organization].to_vec())
                .collect();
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
        let oldest = deliveries
            .iter()
            .map(|(delivery, ..)| delivery.created_at)
            .min();
        let corrections = self.corrections_if_expired(refill, oldest).await?;
        Ok(Due {
            next_due: keys.get(read).map(|&(due, _)| due),
            deliveries,
            corrections,
        })
    }

    /// The due times and sequences of a track's first deliveries. `+ 0` keeps the planner off the
    /// primary key.
    async fn keys_by_due_time(
        &self,
        refill: &Refill,
        epoch: i64,
        limit: usize,
    ) -> Result<Vec<(Time, i64)>> {
        let sql = format!(
            "SELECT due_at, sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2 AND {} AND sequence + 0 <= ?3
             ORDER BY due_at, sequence LIMIT ?4",
            is_on(refill.track)
        );
        self.all(&sql, params![refill.endpoint, epoch, refill.through, limit])
            .await
    }

    /// As [`Tx::keys_by_due_time`], for an ordered track. A delivery that expires before its retry
    /// is due at that moment. `+ 0` keeps the planner off the index on due times.
    async fn keys_by_sequence(
        &self,
        refill: &Refill,
        epoch: i64,
        limit: usize,
    ) -> Result<Vec<(Time, i64)>> {
        // Replayed ones have an index of their own, so that looking for them does not walk the live
        // backlog.
        let (table, is_on_track) = match refill.track {
            Track::Replayed if !self.is_shared() => {
                ("waiting INDEXED BY waiting_replayed", "replayed")
            }
            Track::Replayed => ("waiting", "replayed"),
            track => ("waiting", is_on(track)),
        };
        let sql = format!(
            "SELECT due_at, sequence, created_at FROM {table}
             WHERE endpoint = ?1 AND epoch + 0 = ?2 AND {is_on_track} AND sequence <= ?3 ORDER BY sequence LIMIT ?4"
        );
        let rows: Vec<(Time, i64, Time)> = self
            .all(&sql, params![refill.endpoint, epoch, refill.through, limit])
            .await?;

        let oldest = rows.iter().map(|&(_, _, created_at)| created_at).min();
        let corrections = self.corrections_if_expired(refill, oldest).await?;
        let key = |(due_at, sequence, created_at)| {
            let accepted_at = corrections.apply(sequence, created_at);
            (refill.retention.end_of_wait(accepted_at, due_at), sequence)
        };
        Ok(rows.into_iter().map(key).collect())
    }

    /// An event that a slow clock stamped can look expired. The usual refill finds none that does,
    /// and reads nothing here.
    async fn corrections_if_expired(
        &self,
        refill: &Refill,
        oldest: Option<Time>,
    ) -> Result<TimeCorrections> {
        if oldest.is_some_and(|accepted_at| refill.retention.has_expired(accepted_at, refill.now)) {
            return self.time_corrections(refill.organization).await;
        }
        Ok(TimeCorrections::default())
    }
}
