//! Making deliveries wait again, for a resend or a replay.
//!
//! A resend makes one more attempt. If its delivery has ended, the delivery stays in `ended` and
//! gets a row of `waiting` as well. A replay moves ended deliveries back to `waiting`, with a fresh
//! retry schedule. `waiting.rs` explains the columns that tell these rows apart.
//!
//! Only the holder of the partition may requeue, just as only it records outcomes. The endpoint
//! must have no cutoff left to sweep, and no unfiled success.

use std::{ops::RangeInclusive, sync::LazyLock};

use tidings_engine::{Day, EndpointSerial, Include, OrganizationSerial, Partitions, Time};

use super::key_order::range_of;
use crate::{
    Delivery, DeliveryVisibility, Horizon, Record, Replay, Result, Stored, Tx,
    sql::{IN_PARTITIONS, Param, params},
};

/// What is the same for all the deliveries that one transaction queues.
pub struct Requeue {
    pub endpoint: EndpointSerial,
    /// The endpoint's current epoch.
    pub epoch: i64,
    /// Whether the endpoint gets its deliveries in order, be it all of them or those of each key.
    pub has_order: bool,
    /// Whether that order is by key.
    pub is_keyed: bool,
    /// The [ticket](crate::RequeueState::ticket) that the deliveries get. It must be a new one.
    pub ticket: i64,
    pub now: Time,
    /// Deliveries that have expired are left alone, since retention may be removing them.
    pub horizon: Horizon,
}

/// The condition that selects the rows of `ended` to queue again. Its parameters, `?1` to `?8`,
/// come from [`Requeue::selection`].
static IS_SELECTED: LazyLock<String> = LazyLock::new(|| {
    let is_visible = DeliveryVisibility::condition("?7");
    let can_be_sent = Horizon::can_be_sent_sql("?4", "?8");
    format!(
        "endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND expired_event_id IS NULL
         AND (error_code IS NULL AND ?5 OR error_code IS NOT NULL AND ?6) AND {is_visible} AND {can_be_sent}"
    )
});

/// Why an ended delivery is queued again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RequeueKind {
    Resend,
    Replay { serial: i64, joins_live_track: bool },
}

impl Requeue {
    /// Returns the parameters for [`IS_SELECTED`].
    fn selection(
        &self,
        sequences: &RangeInclusive<i64>,
        include: &[Include],
        visibility: DeliveryVisibility,
    ) -> Vec<Param<'static>> {
        vec![
            Param::Integer(self.endpoint.0),
            Param::Integer(*sequences.start()),
            Param::Integer(*sequences.end()),
            Param::Integer(self.horizon.server.0),
            Param::Bool(include.contains(&Include::Success)),
            Param::Bool(include.contains(&Include::Exhausted)),
            visibility.param(),
            Param::Integer(self.horizon.now.0),
        ]
    }
}

impl Tx {
    /// Asks the holder of the partition to resend a delivery. Any node may ask. Asking again before
    /// the holder has queued the resend adds nothing.
    pub async fn request_resend(&self, delivery: &Delivery) -> Result<()> {
        let sql = "INSERT INTO resends (endpoint, sequence, organization) VALUES (?1, ?2, ?3)
                   ON CONFLICT DO NOTHING";
        let params = params![delivery.endpoint, delivery.sequence, delivery.organization];
        self.execute(sql, params).await?;
        Ok(())
    }

    pub async fn endpoints_with_resends(
        &self,
        partitions: Partitions,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial)>> {
        let sql =
            format!("SELECT DISTINCT organization, endpoint FROM resends WHERE {IN_PARTITIONS}");
        self.query_all(&sql, params![partitions]).await
    }

    /// Returns the first `limit` sequences for which a resend has been requested.
    pub async fn resend_requests(
        &self,
        endpoint: EndpointSerial,
        limit: usize,
    ) -> Result<Vec<i64>> {
        let sql = "SELECT sequence FROM resends WHERE endpoint = ?1 ORDER BY sequence LIMIT ?2";
        self.query_all(sql, params![endpoint, limit]).await
    }

    pub async fn remove_resend_request(
        &self,
        endpoint: EndpointSerial,
        sequence: i64,
    ) -> Result<()> {
        let sql = "DELETE FROM resends WHERE endpoint = ?1 AND sequence = ?2";
        self.execute(sql, params![endpoint, sequence]).await?;
        Ok(())
    }

    /// Makes a delivery due now.
    ///
    /// A delivery that is waiting keeps its retry schedule, and moves to the track of resends. But
    /// the first delivery of an ordered track or of a key queue stays where it is, since the others must go on
    /// waiting for it.
    pub async fn queue_resend(&self, requeue: &Requeue, sequence: i64) -> Result<()> {
        if let Some(keeps_place) = self.keeps_place_when_resent(requeue, sequence).await? {
            if !keeps_place {
                self.leave_key_queues(vec![range_of(requeue.endpoint, sequence)])
                    .await?;
            }
            let sql = "UPDATE waiting SET ticket = ?3, due_at = ?4, retry_delay = 0, batch = NULL,
                       uncounted = uncounted
                           + CASE WHEN due_at > ?4 AND attempt_count > uncounted THEN 1 ELSE 0 END,
                       aside = aside OR NOT ?5, replayed = replayed AND ?5
                       WHERE endpoint = ?1 AND sequence = ?2";
            let params = params![
                requeue.endpoint,
                sequence,
                requeue.ticket,
                requeue.now,
                keeps_place
            ];
            self.execute(sql, params).await?;
            return Ok(());
        }

        let selection = requeue.selection(
            &(sequence..=sequence),
            Include::ALL,
            DeliveryVisibility::ALL,
        );
        self.queue_ended(requeue, &selection, RequeueKind::Resend)
            .await?;

        // The first attempt is now in `attempts`, so the delivery's row must not have it too.
        let sql = format!(
            "UPDATE ended
             SET first_started_at = NULL, first_duration_ms = NULL, first_response = NULL WHERE {}",
            *IS_SELECTED
        );
        self.execute(&sql, &selection).await?;
        Ok(())
    }

    /// Whether others may be waiting for a delivery, and it for none. Returns `None` if it has ended.
    async fn keeps_place_when_resent(
        &self,
        requeue: &Requeue,
        sequence: i64,
    ) -> Result<Option<bool>> {
        let is_first = match (requeue.has_order, requeue.is_keyed) {
            (false, _) => "FALSE",
            (true, true) => "NOT parked",
            (true, false) => {
                "CASE WHEN replayed THEN NOT EXISTS (SELECT 1 FROM waiting AS earlier
                     WHERE earlier.endpoint = ?1 AND earlier.sequence < ?2 AND earlier.replayed)
                 ELSE NOT EXISTS (SELECT 1 FROM waiting AS earlier
                     WHERE earlier.endpoint = ?1 AND earlier.sequence < ?2 AND NOT earlier.aside) END"
            }
        };
        let sql = format!("SELECT {is_first} FROM waiting WHERE endpoint = ?1 AND sequence = ?2");
        self.query_optional(&sql, params![requeue.endpoint, sequence])
            .await
    }

    /// Moves ended deliveries back to `waiting` with a fresh retry schedule. Returns how many.
    pub async fn replay_ended(
        &self,
        requeue: &Requeue,
        replay: &Stored<Replay>,
        sequences: &RangeInclusive<i64>,
    ) -> Result<usize> {
        let selection = requeue.selection(sequences, &replay.includes, replay.visibility);

        // The replay takes the place of any resend that is waiting for the same delivery.
        let sql = format!(
            "DELETE FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND extra
             AND (SELECT 1 FROM ended WHERE {} AND sequence = waiting.sequence) IS NOT NULL",
            *IS_SELECTED
        );
        self.execute(&sql, &selection).await?;

        let kind = RequeueKind::Replay {
            serial: replay.serial,
            joins_live_track: replay.joins_live_track(requeue.has_order),
        };
        self.queue_ended(requeue, &selection, kind).await?;

        let sql = format!("DELETE FROM ended WHERE {}", *IS_SELECTED);
        self.execute(&sql, &selection).await
    }

    /// Adds a row of `waiting` for each selected row of `ended`. A first attempt that is stored in
    /// its delivery's row is copied to `attempts`.
    async fn queue_ended(
        &self,
        requeue: &Requeue,
        selection: &[Param<'_>],
        kind: RequeueKind,
    ) -> Result<()> {
        const COPIED_COLUMNS: &str = "endpoint, sequence, organization, id, event_type, format,
                                      created_at, attempt_count, max_attempts";

        let sql = format!(
            "INSERT INTO attempts (endpoint, sequence, number, organization,
                                   started_at, duration_ms, response_code, response_body,
                                   generation)
             SELECT endpoint, sequence, 1, organization,
                    first_started_at, first_duration_ms, response_code, first_response,
                    first_generation
             FROM ended WHERE {} AND first_started_at IS NOT NULL",
            *IS_SELECTED
        );
        self.execute(&sql, selection).await?;

        // A replayed delivery is pending again, so it does not keep its last result.
        let (last_result, replay) = match kind {
            RequeueKind::Resend => ("response_code, error_code, last_error", None),
            RequeueKind::Replay { serial, .. } => ("NULL, NULL, NULL", Some(serial)),
        };
        let sql = format!(
            "INSERT INTO waiting ({COPIED_COLUMNS}, response_code, error_code, last_error,
                                  uncounted, aside, epoch, ticket, extra, replayed, due_at,
                                  replay)
             SELECT {COPIED_COLUMNS}, {last_result}, attempt_count, ?9, ?10, ?11, ?12, ?13, ?14,
                    ?15
             FROM ended WHERE {}",
            *IS_SELECTED
        );
        let is_resend = kind == RequeueKind::Resend;
        let is_replayed = matches!(
            kind,
            RequeueKind::Replay {
                joins_live_track: false,
                ..
            }
        );
        let is_aside = is_resend || is_replayed;
        let new_values = params![
            is_aside,
            requeue.epoch,
            requeue.ticket,
            is_resend,
            is_replayed,
            requeue.now,
            replay
        ];
        let params = [selection, new_values].concat();
        self.execute(&sql, &params).await?;
        Ok(())
    }

    /// Queues a replay's deliveries for events of which the endpoint has no delivery yet. Returns
    /// how many.
    pub async fn replay_missing(
        &self,
        requeue: &Requeue,
        replay: &Stored<Replay>,
        deliveries: &[Delivery],
    ) -> Result<usize> {
        let replay_columns = ["aside", "replayed", "epoch", "due_at", "replay"];
        let is_aside = !replay.joins_live_track(requeue.has_order);
        let replay_values = params![
            is_aside,
            is_aside,
            requeue.epoch,
            requeue.now,
            replay.serial
        ];
        let sql = Delivery::insert_into("waiting", &replay_columns);

        // An event may have expired or been erased since it was found to be missing.
        let sequences: Vec<_> = deliveries
            .iter()
            .map(|delivery| delivery.sequence)
            .collect();
        let events = self
            .routing_fields_at(replay.organization, &sequences)
            .await?;
        let mut rows = Vec::new();
        let mut used = 0;
        for (delivery, event) in deliveries.iter().zip(events) {
            if event.is_some_and(|event| event.can_be_sent(requeue.horizon)) {
                rows.push(delivery.values_and(replay_values));
                used += i64::from(!delivery.event_type.is_system());
            }
        }

        let inserted = self.execute_each(&sql, rows).await?;
        self.count_deliveries_in_usage(replay.organization, Day::of(requeue.now), used)
            .await?;
        Ok(inserted.len())
    }

    /// Returns whether at least `count` resent or replayed deliveries are waiting, and not for their keys.
    pub async fn has_resent_or_replayed(
        &self,
        endpoint: EndpointSerial,
        epoch: i64,
        count: usize,
    ) -> Result<bool> {
        let sql = "SELECT sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2 AND aside = TRUE
                   AND parked = FALSE ORDER BY due_at LIMIT 1 OFFSET ?3";
        let found: Option<i64> = self
            .query_optional(sql, params![endpoint, epoch, count - 1])
            .await?;
        Ok(found.is_some())
    }

    /// As [`has_waiting_behind`](Self::has_waiting_behind), without the deliveries that wait for their keys.
    pub async fn has_unparked_behind(
        &self,
        replay: &Replay,
        epoch: i64,
        count: usize,
    ) -> Result<bool> {
        // `+ 0` keeps the planner on the index by due time, where the parked ones lie apart.
        let sql = "SELECT sequence FROM waiting WHERE endpoint = ?1 AND epoch = ?2 AND aside IN (FALSE, TRUE)
                   AND parked = FALSE AND sequence + 0 >= ?3 AND sequence + 0 < ?4 LIMIT 1 OFFSET ?5";
        let offset = count - 1;
        let params = params![
            replay.endpoint,
            epoch,
            replay.first_sequence,
            replay.next_sequence,
            offset
        ];
        let found: Option<i64> = self.query_optional(sql, params).await?;
        Ok(found.is_some())
    }

    /// Returns whether at least `count` deliveries are waiting in the part of its range that a
    /// replay has been through.
    pub async fn has_waiting_behind(&self, replay: &Replay, count: usize) -> Result<bool> {
        let sql =
            "SELECT sequence FROM waiting WHERE endpoint = ?1 AND sequence >= ?2 AND sequence < ?3
                   ORDER BY sequence LIMIT 1 OFFSET ?4";
        let offset = count - 1;
        let params = params![
            replay.endpoint,
            replay.first_sequence,
            replay.next_sequence,
            offset
        ];
        let found: Option<i64> = self.query_optional(sql, params).await?;
        Ok(found.is_some())
    }
}
