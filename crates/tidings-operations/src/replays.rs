//! Starting, reading and cancelling replays.
//!
//! A *replay* sends an endpoint the events of a range of time again. These operations only store
//! the request, as a range of sequences. [`tidings_pipeline::recovery`] carries it out.
//!
//! An event is *missing* if the endpoint would get it now, but has no delivery of it.

use std::{ops::RangeInclusive, sync::Arc};

use serde::Serialize;
use tidings_engine::{EndpointId, Include, OrganizationSerial, ReplayStatus, Time};
use tidings_events::{
    error::{Error, FieldErrors, Result},
    report::SystemEvent,
};
use tidings_pipeline::change::{Change, Changes};
use tidings_store::{Endpoint, Json, Page, PageRequest, Replay, Store, Stored, Tx};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    access::{WebhookManage, WebhookRead, Within},
    endpoints,
};

const MAX_RUNNING_PER_ENDPOINT: usize = 4;
const DEFAULT_INCLUDES: &[Include] = &[Include::Exhausted, Include::Missing];

/// The command to start a replay.
pub struct StartReplay {
    /// The replay covers events that were accepted at or after this time.
    pub since: Time,
    /// The replay covers events that were accepted before this time. It never covers one that is
    /// accepted after it has started.
    pub until: Option<Time>,
    /// What to send. By default that is exhausted deliveries and missing events.
    pub include: Option<Vec<Include>>,
    /// Counts an event as missing only if it was accepted after the endpoint got its present event
    /// types and filter. This is always so when `include` is left to its default.
    pub limit_missing_to_subscription: bool,
}

impl StartReplay {
    /// Returns what to send, in a fixed order and without duplicates.
    fn includes(&self) -> Vec<Include> {
        let requested = self.include.as_deref().unwrap_or(DEFAULT_INCLUDES);
        Include::ALL
            .iter()
            .copied()
            .filter(|include| requested.contains(include))
            .collect()
    }

    fn check(&self) -> Result<()> {
        let mut errors = FieldErrors::default();
        if let Some(until) = self.until {
            errors.require(until > self.since, "until", "must be later than since");
        }
        errors.require(
            !self.includes().is_empty(),
            "include",
            "must name at least one of exhausted, success and missing",
        );
        errors.into_result()
    }
}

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
    fn new(stored: Stored<Replay>) -> Self {
        let replay = stored.record;
        let percent = percent_done(&replay);
        let leaves_out_events = replay.missing_after >= replay.first_sequence.max(1);

        Self {
            id: replay.id,
            status: replay.status,
            queued: replay.queued,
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

/// The operations on an endpoint's replays.
#[derive(Clone)]
pub struct Replays {
    pub store: Store,
    pub changes: Arc<Changes>,
}

impl Replays {
    /// Stores a replay, which runs in the background. One that covers no event is done at once.
    pub async fn start(
        &self,
        permit: Within<WebhookManage>,
        endpoint_id: EndpointId,
        command: StartReplay,
    ) -> Result<ReplayView> {
        command.check()?;
        let limits_missing = command.limit_missing_to_subscription || command.include.is_none();
        let organization = permit.organization;

        self.changes
            .run(organization, async move |change| {
                let endpoint =
                    endpoints::find_deliverable(&change, organization, &endpoint_id).await?;
                check_running_limit(&change, &endpoint).await?;

                let sequences = sequences_to_replay(&change, &endpoint, &command).await?;
                let missing_after = if limits_missing {
                    last_sequence_before_subscription(&change, &endpoint).await?
                } else {
                    0
                };
                let status = if sequences.is_empty() {
                    ReplayStatus::Done
                } else {
                    ReplayStatus::Running
                };
                let replay = Replay {
                    id: Uuid::now_v7().to_string(),
                    organization,
                    endpoint: endpoint.serial(),
                    since: command.since,
                    until: command.until,
                    includes: Json(command.includes()),
                    missing_after,
                    visibility: permit.caller.visibility(),
                    status,
                    first_sequence: *sequences.start(),
                    next_sequence: *sequences.start(),
                    last_sequence: *sequences.end(),
                    queued: 0,
                    created_at: change.now,
                };
                change.recovery_asked();
                let stored = change.insert(replay).await?;

                let view = ReplayView::new(stored);
                let state = endpoints::object_state(&endpoint);
                let report = SystemEvent::about("system.replay.started", Some(&state))
                    .with_data("replay", &view);
                change.report(organization, Some(permit.caller.author()), report);
                Ok(view)
            })
            .await
    }

    pub async fn get(
        &self,
        permit: Within<WebhookRead>,
        endpoint_id: EndpointId,
        id: Uuid,
    ) -> Result<ReplayView> {
        let replay = self
            .store
            .read(async move |tx| find(&tx, permit.organization, &endpoint_id, id).await)
            .await?;
        Ok(ReplayView::new(replay))
    }

    pub async fn list(
        &self,
        permit: Within<WebhookRead>,
        endpoint_id: EndpointId,
        page: PageRequest,
    ) -> Result<Page<ReplayView>> {
        self.store
            .read(async move |tx| {
                let endpoint = endpoints::find(&tx, permit.organization, &endpoint_id).await?;
                let replays = tx.replays(endpoint.serial(), page).await?;
                Ok(replays.map(ReplayView::new))
            })
            .await
    }

    /// Stops a replay from queueing more deliveries. Those that it has queued are still sent.
    pub async fn cancel(
        &self,
        permit: Within<WebhookManage>,
        endpoint_id: EndpointId,
        id: Uuid,
    ) -> Result<()> {
        self.changes
            .run(permit.organization, async move |change| {
                let replay = find(&change, permit.organization, &endpoint_id, id).await?;
                change.cancel_replay(&replay).await?;
                Ok(())
            })
            .await
    }
}

async fn find(
    tx: &Tx,
    organization: OrganizationSerial,
    endpoint_id: &EndpointId,
    id: Uuid,
) -> Result<Stored<Replay>> {
    let endpoint = endpoints::find(tx, organization, endpoint_id).await?;
    let replay = tx.replay(endpoint.serial(), &id.to_string()).await?;
    replay.ok_or(Error::NotFound("replay"))
}

async fn check_running_limit(tx: &Tx, endpoint: &Stored<Endpoint>) -> Result<()> {
    let running = tx
        .running_replay_count(endpoint.organization, endpoint.serial())
        .await?;
    if running >= MAX_RUNNING_PER_ENDPOINT {
        return Err(Error::Conflict(
            "Four replays are running for this endpoint. Wait for one, or cancel it".into(),
        ));
    }
    Ok(())
}

/// Returns the sequences in the command's range of time. For an endpoint of one resource they begin
/// after that was created, since earlier events with its id belong to a resource that was deleted.
async fn sequences_to_replay(
    tx: &Tx,
    endpoint: &Endpoint,
    command: &StartReplay,
) -> Result<RangeInclusive<i64>> {
    let requested = tx
        .sequences_between(endpoint.organization, command.since, command.until)
        .await?;
    let first_allowed = last_sequence_before_resource(tx, endpoint).await? + 1;
    let first = first_allowed.max(*requested.start());
    Ok(first..=*requested.end())
}

/// Returns the last sequence before an endpoint's resource was created, or 0 for an endpoint of the
/// whole organization.
async fn last_sequence_before_resource(tx: &Tx, endpoint: &Endpoint) -> Result<i64> {
    let Some(id) = &endpoint.resource_id else {
        return Ok(0);
    };
    let resource = tx
        .resource(endpoint.organization, id)
        .await?
        .ok_or(Error::NotFound("resource"))?;
    match resource.created_after {
        Some(sequence) => Ok(sequence),
        None => last_sequence_before(tx, endpoint.organization, resource.created_at).await,
    }
}

/// Returns the last sequence before an endpoint got its present event types and filter.
async fn last_sequence_before_subscription(change: &Change, endpoint: &Endpoint) -> Result<i64> {
    if let Some(sequence) = endpoint.subscribed_after {
        return Ok(sequence);
    }

    // Version 3 of the store's format did not record the sequence. But it reported each change in a
    // `system.` event, which was the first event to be routed by the new settings.
    let organization = endpoint.organization;
    if let Some(sequence) = change
        .last_subscription_event(organization, &endpoint.id)
        .await?
    {
        return Ok(sequence - 1);
    }

    // The subscription is older than the audit log reaches, and no newer than the endpoint's last
    // update. The latest time that fits both is taken.
    let audit_log_start = change.now - change.settings().audit_retention;
    let latest_possible = endpoint.updated_at.min(audit_log_start);
    let subscribed_at = latest_possible.max(endpoint.created_at);
    last_sequence_before(change, organization, subscribed_at).await
}

async fn last_sequence_before(
    tx: &Tx,
    organization: OrganizationSerial,
    time: Time,
) -> Result<i64> {
    let later = tx.sequences_between(organization, time, None).await?;
    Ok(later.start() - 1)
}
