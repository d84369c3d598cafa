//! Asking for a stretch of the stream to be sent again. `recovery` carries it out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidings_engine::{EndpointId, Include, OrganizationSerial, ReplayStatus, Time};
use tidings_events::{
    error::{Error, Findings, Result},
    input::QueryTime,
    report::Report,
};
use tidings_pipeline::change::{Change, Changes};
use tidings_store::{Endpoint, Json, Page, PageRequest, Replay, Store, Stored, Tx};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    access::{WebhookManage, WebhookRead, Within},
    endpoints,
};
use crate::words;

/// Of one endpoint.
const MAX_RUNNING: usize = 4;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReplay {
    /// Events accepted at or after this time.
    #[schema(value_type = String, format = DateTime)]
    since: QueryTime,
    /// Events accepted before this time. In any case, none that is accepted after this request.
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<QueryTime>,
    /// Any of `exhausted`, `success` and `missing`. By default `exhausted`, and those `missing` that were accepted
    /// since the endpoint was created or its `eventTypes` or `filter` last changed. Naming `missing` reaches all.
    #[schema(value_type = Option<Vec<words::Include>>, min_items = 1, example = json!(["exhausted", "missing"]))]
    include: Option<Vec<Include>>,
    #[serde(skip)]
    keeps_to_subscription: bool,
}

impl NewReplay {
    /// Makes `missing` reach only as far back as it does by default, even though `include` names it.
    pub fn keep_to_subscription(&mut self) {
        self.keeps_to_subscription = true;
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
    /// How much of its stretch of the stream it has been through.
    #[serde(skip)]
    pub percent: i64,
}

fn view(stored: Stored<Replay>) -> ReplayView {
    let (passed, all) = (
        stored.next_sequence - stored.first_sequence,
        stored.last_sequence + 1 - stored.first_sequence,
    );
    let percent = if stored.status == ReplayStatus::Done {
        100
    } else {
        100 * passed / all.max(1)
    };
    let missing_after =
        Some(stored.missing_after).filter(|&sequence| sequence >= stored.first_sequence.max(1));
    let Replay {
        id,
        status,
        queued,
        since,
        until,
        includes,
        created_at,
        ..
    } = stored.record;
    ReplayView {
        id,
        status,
        queued,
        since,
        until,
        include: includes.0,
        missing_after,
        created_at,
        percent,
    }
}

async fn find(
    tx: &Tx,
    organization: OrganizationSerial,
    endpoint: &EndpointId,
    id: Uuid,
) -> Result<Stored<Replay>> {
    let endpoint = endpoints::find(tx, organization, endpoint).await?;
    tx.replay(endpoint.serial(), &id.to_string())
        .await?
        .ok_or(Error::NotFound("replay"))
}

#[derive(Clone)]
pub struct Replays {
    pub store: Store,
    pub changes: Arc<Changes>,
}

impl Replays {
    pub async fn start(
        &self,
        permit: Within<WebhookManage>,
        id: EndpointId,
        new: NewReplay,
    ) -> Result<ReplayView> {
        let (since, until) = (new.since.0, new.until.map(|time| time.0));
        let keeps_to_subscription = new.keeps_to_subscription || new.include.is_none();
        let asked = new
            .include
            .unwrap_or(vec![Include::Exhausted, Include::Missing]);
        let includes: Vec<_> = Include::ALL
            .iter()
            .copied()
            .filter(|kind| asked.contains(kind))
            .collect();
        let mut findings = Findings::default();
        findings.require(
            until.is_none_or(|until| until > since),
            "until",
            "must be later than since",
        );
        findings.require(
            !includes.is_empty(),
            "include",
            "must name at least one of exhausted, success and missing",
        );
        findings.finish()?;

        self.changes
            .run(permit.organization, async move |change| {
                let organization = permit.organization;
                let found = endpoints::find_taking(&change, organization, &id).await?;
                let endpoint = found.serial();
                if change.running_replay_count(organization, endpoint).await? >= MAX_RUNNING {
                    return Err(Error::Conflict(
                        "Four replays are running for this endpoint. Wait for one, or cancel it"
                            .into(),
                    ));
                }
                let asked_for = change.sequences_between(organization, since, until).await?;
                let first_allowed = resource_created_after(&change, &found).await? + 1;
                let sequences = first_allowed.max(*asked_for.start())..=*asked_for.end();
                let missing_after = if keeps_to_subscription {
                    subscribed_after(&change, &found).await?
                } else {
                    0
                };
                let replay = Replay {
                    id: Uuid::now_v7().to_string(),
                    organization,
                    endpoint,
                    since,
                    until,
                    includes: Json(includes),
                    missing_after,
                    with_system: permit.caller.visibility(),
                    status: if sequences.is_empty() {
                        ReplayStatus::Done
                    } else {
                        ReplayStatus::Running
                    },
                    first_sequence: *sequences.start(),
                    next_sequence: *sequences.start(),
                    last_sequence: *sequences.end(),
                    queued: 0,
                    created_at: change.now,
                };
                change.recovery_asked();
                let replay = view(change.insert(replay).await?);
                let report =
                    Report::about("system.replay.started", Some(&endpoints::facts(&found)))
                        .with("replay", &replay);
                change.report(organization, Some(permit.caller.author()), report);
                Ok(replay)
            })
            .await
    }

    pub async fn get(
        &self,
        permit: Within<WebhookRead>,
        endpoint: EndpointId,
        id: Uuid,
    ) -> Result<ReplayView> {
        self.store
            .read(async move |tx| find(&tx, permit.organization, &endpoint, id).await)
            .await
            .map(view)
    }

    pub async fn list(
        &self,
        permit: Within<WebhookRead>,
        id: EndpointId,
        page: PageRequest,
    ) -> Result<Page<ReplayView>> {
        let read = async move |tx: Tx| {
            let endpoint = endpoints::find(&tx, permit.organization, &id).await?;
            Ok(tx.replays(endpoint.serial(), page).await?.map(view))
        };
        self.store.read(read).await
    }

    pub async fn cancel(
        &self,
        permit: Within<WebhookManage>,
        endpoint: EndpointId,
        id: Uuid,
    ) -> Result<()> {
        self.changes
            .run(permit.organization, async move |change| {
                Ok(change
                    .cancel_replay(&find(&change, permit.organization, &endpoint, id).await?)
                    .await?)
            })
            .await
    }
}

/// The last sequence before an endpoint's resource was created, or 0 for an endpoint of the whole organization.
async fn resource_created_after(tx: &Tx, endpoint: &Endpoint) -> Result<i64> {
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

/// The last sequence before an endpoint got the `eventTypes` and `filter` that it has.
async fn subscribed_after(change: &Change, endpoint: &Endpoint) -> Result<i64> {
    if let Some(sequence) = endpoint.subscribed_after {
        return Ok(sequence);
    }
    // Format 3 did not record it, but reported each change in an event, which the new settings
    // already routed.
    if let Some(sequence) = change
        .last_subscription_event(endpoint.organization, &endpoint.id)
        .await?
    {
        return Ok(sequence - 1);
    }
    // The change is older than the audit log reaches, and no later than the endpoint's last one.
    let latest = endpoint
        .updated_at
        .min(change.now - change.settings().audit_retention);
    last_sequence_before(
        change,
        endpoint.organization,
        latest.max(endpoint.created_at),
    )
    .await
}

async fn last_sequence_before(
    tx: &Tx,
    organization: OrganizationSerial,
    time: Time,
) -> Result<i64> {
    Ok(tx
        .sequences_between(organization, time, None)
        .await?
        .start()
        - 1)
}
