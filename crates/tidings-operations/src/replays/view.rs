//! A replay as callers see it.

use serde::Serialize;
use tidings_engine::{Include, ReplayStatus, Time};
use tidings_store::{Replay, ReplayResults, Stored};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Replay)]
pub struct ReplayView {
    pub id: String,
    /// `running`, `done` (all is queued, and some may not have been sent yet) or `cancelled`.
    #[schema(value_type = String)]
    pub status: ReplayStatus,
    /// Deliveries so far.
    pub queued: usize,
    /// How many of them have arrived. This and the next two are null if the replay's results were not kept.
    pub succeeded: Option<usize>,
    /// How many of them were given up.
    pub failed: Option<usize>,
    /// How many of them wait for an attempt, be it the first or a retry.
    pub waiting: Option<usize>,
    /// How many of the waiting deliveries have failed, and wait for a retry that is not due yet.
    #[serde(skip)]
    pub retrying: usize,
    /// How many deliveries a later replay took over while they were waiting.
    #[serde(skip)]
    pub taken_over: usize,
    #[schema(value_type = String, format = DateTime)]
    pub since: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Time>,
    #[schema(value_type = Vec<String>)]
    pub include: Vec<Include>,
    /// Events up to this sequence were left out as `missing`, since they are from before the endpoint's present
    /// `eventTypes` and `filter`. Null if `missing` reaches all of the range.
    pub missing_after: Option<i64>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// How much of its range of sequences the replay has been through.
    #[serde(skip)]
    pub percent: i64,
}

impl ReplayView {
    pub(super) fn new(stored: Stored<Replay>, results: Option<ReplayResults>) -> Self {
        let replay = stored.record;
        let percent = percent_done(&replay);
        let leaves_out_events = replay.missing_after >= replay.first_sequence.max(1);
        let failed = results.map(|results| {
            let others = results.succeeded + results.waiting + results.taken_over;
            replay.queued.saturating_sub(others)
        });

        Self {
            id: replay.id,
            status: replay.status,
            queued: replay.queued,
            succeeded: results.map(|results| results.succeeded),
            failed,
            waiting: results.map(|results| results.waiting),
            retrying: results.map_or(0, |results| results.retrying),
            taken_over: results.map_or(0, |results| results.taken_over),
            since: replay.since,
            until: replay.until,
            include: replay.includes.0,
            missing_after: leaves_out_events.then_some(replay.missing_after),
            created_at: replay.created_at,
            percent,
        }
    }
}

fn percent_done(replay: &Replay) -> i64 {
    if replay.status == ReplayStatus::Done {
        return 100;
    }
    let done = replay.next_sequence - replay.first_sequence;
    let total = replay.last_sequence + 1 - replay.first_sequence;
    100 * done / total.max(1)
}
