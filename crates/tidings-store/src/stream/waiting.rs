//! Deliveries that have not ended. Each is on one *track*: the live deliveries, the resent ones or
//! the replayed ones.
//!
//! These columns of `waiting` say what resends and replays have done to a delivery:
//!
//! - `aside`: the delivery is on the track of resends or of replays, and not on the live track.
//! - `replayed`: the delivery is on the track of replays.
//! - `replay`: the replay among whose results the delivery counts, whichever track it is on.
//! - `extra`: the row is the resend of a delivery that has ended, and that stays in `ended`.
//! - `ticket`: the delivery's *ticket*, a number that changes whenever it is queued anew. An
//!   outcome with an older ticket is counted, but schedules nothing.
//! - `uncounted`: how many of the delivery's attempts are no part of its present retry schedule.

use std::sync::Arc;

use tidings_engine::{
    DeliveryId, EndpointSerial, ErrorCode, OrganizationSerial, Partitions, Time,
    routing::EventType,
    scheduler::{Inventory, Track},
};

use crate::{
    Result, Tx,
    sql::{IN_PARTITIONS, params, record, single_param_sets},
};

record! {
    /// The columns that `waiting` and `ended` have in common.
    pub struct Delivery in "waiting" {
        pub endpoint: EndpointSerial,
        pub sequence: i64,
        pub organization: OrganizationSerial,
        pub id: DeliveryId,
        pub event_type: EventType,
        /// The name of the format in which the delivery is sent.
        pub format: Arc<str>,
        /// When the delivery's event was accepted.
        pub created_at: Time,
        pub attempt_count: u32,
        pub max_attempts: u32,
        pub response_code: Option<u16>,
        pub error_code: Option<ErrorCode>,
        pub last_error: Option<String>,
    }
}

record! {
    /// What resends and replays have done to a waiting delivery. The default is for a delivery that
    /// was queued when its event was published, and has been neither resent nor replayed.
    #[derive(Copy, Default)]
    pub struct RequeueState in "waiting" {
        /// Whether this is the resend of a delivery that has ended. The delivery gets one more
        /// attempt, and stays ended.
        pub is_resend_of_ended as "extra": bool,
        /// Changes whenever the delivery is queued anew, so that the outcome of an earlier attempt
        /// cannot undo the resend or the replay.
        pub ticket: i64,
        /// How many of the delivery's attempts are no part of its present retry schedule.
        pub off_schedule_attempts as "uncounted": u32,
    }
}

/// Stands in for a worker's own words in whatever outlives them.
pub const REJECTED_MESSAGE: &str = "A worker rejected the delivery";

impl Delivery {
    /// Returns `last_error` as another event may repeat it. A worker's reason may quote this delivery's
    /// event, and must go when that is erased.
    pub fn shareable_error(&self) -> Option<&str> {
        match self.error_code {
            Some(ErrorCode::Rejected) => Some(REJECTED_MESSAGE),
            _ => self.last_error.as_deref(),
        }
    }
}

/// A delivery that a newly appended event has made.
pub struct NewDelivery {
    pub delivery: Delivery,
    /// The endpoint's epoch when the delivery was queued.
    pub epoch: i64,
}

/// Returns the SQL condition that a row of `waiting` is on the track, and is not
/// [parked](tidings_engine::key_order).
pub(super) fn track_condition(track: Track) -> &'static str {
    match track {
        Track::Live => "aside = FALSE AND parked = FALSE",
        Track::Resent => "aside = TRUE AND parked = FALSE AND NOT replayed",
        // A plain `replayed` would let the planner take the index by sequence, and then sort.
        Track::Replayed => "aside = TRUE AND parked = FALSE AND replayed <> FALSE",
    }
}

impl Tx {
    /// Returns all that a node needs in order to start sending for some partitions.
    pub async fn inventory(&self, partitions: Partitions) -> Result<Inventory> {
        let sql = format!(
            "SELECT organization, COALESCE(expanded_through, sequence) FROM streams
             WHERE {IN_PARTITIONS}"
        );
        let heads = self.query_all(&sql, params![partitions]).await?;

        let mut backlogs = Vec::new();
        for track in Track::ALL {
            let sql = format!(
                "SELECT organization, serial, (SELECT due_at FROM waiting
                     WHERE endpoint = serial AND epoch = endpoints.epoch AND {}
                     ORDER BY due_at LIMIT 1)
                 FROM endpoints WHERE {IN_PARTITIONS}",
                track_condition(track)
            );
            let endpoints: Vec<(OrganizationSerial, EndpointSerial, Option<Time>)> =
                self.query_all(&sql, params![partitions]).await?;
            for (organization, endpoint, first_due_at) in endpoints {
                if let Some(first_due_at) = first_due_at {
                    backlogs.push((organization, endpoint, track, first_due_at));
                }
            }
        }

        // Deliveries may be parked with no head before them while a sort from the start is under way.
        let sql = format!(
            "SELECT organization, serial FROM endpoints WHERE {IN_PARTITIONS}
             AND (order_by IS NOT NULL OR (SELECT 1 FROM order_marks WHERE endpoint = serial) = 1)"
        );
        let to_sort: Vec<(OrganizationSerial, EndpointSerial)> =
            self.query_all(&sql, params![partitions]).await?;
        for (organization, endpoint) in to_sort {
            for track in [Track::Live, Track::Replayed] {
                backlogs.push((organization, endpoint, track, Time::EPOCH));
            }
        }

        let holds = self.endpoint_holds(partitions).await?;
        Ok(Inventory {
            heads,
            backlogs,
            holds,
        })
    }

    /// Returns those of the organizations that have deliveries waiting to be sent, or unexpanded. Deliveries
    /// that were cut off count until they are swept, since a node that has yet to hear of the cutoff
    /// may still be sending them.
    pub async fn organizations_with_backlog(
        &self,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = "SELECT organization FROM streams WHERE organization = ?1
                   AND (expanded_through IS NOT NULL OR EXISTS (
                        SELECT 1 FROM endpoints WHERE organization = ?1 AND endpoint_type = 'webhook'
                        AND EXISTS (SELECT 1 FROM waiting WHERE endpoint = serial)))
                   LIMIT 1";
        let found = self
            .query_optional_each(sql, single_param_sets(organizations))
            .await?;
        Ok(found.into_iter().flatten().collect())
    }
}
