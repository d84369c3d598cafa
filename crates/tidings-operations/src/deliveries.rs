//! An endpoint's history, and sending one of it again.

use std::sync::Arc;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidings_engine::{
    DeliveryId, DeliveryStatus, EndpointId, ErrorCode, RetryPolicy, Time, health::Health,
    routing::EventType,
};
use tidings_events::{
    error::{Error, Result},
    formats::{self, Format},
    input::QueryTime,
};
use tidings_pipeline::{
    change::Changes,
    directory::{Directory, Target, retry_policy},
    long_reads::LongReads,
    settings::CurrentSettings,
};
use tidings_store::{
    Attempt, DeliveryFilter, DeliveryRecord, Endpoint, Event, Page, PageRequest, Store, Stored, Tx,
};
use utoipa::{IntoParams, ToSchema};

use super::{
    access::{Caller, WebhookManage, WebhookRead, Within},
    endpoints,
};
use crate::words;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Filter {
    #[param(value_type = Option<String>, pattern = "^(pending|failed|success|exhausted)$")]
    status: Option<DeliveryStatus>,
    #[param(value_type = Option<String>)]
    event_type: Option<EventType>,
    /// Events accepted at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<QueryTime>,
    /// Events accepted before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<QueryTime>,
    #[serde(skip)]
    #[param(ignore)]
    max_passed: Option<u32>,
}

impl Filter {
    /// For a page that must come quickly, even if it is short or empty with more to come.
    pub fn within(self, max_passed: u32) -> Self {
        Self {
            max_passed: Some(max_passed),
            ..self
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Delivery)]
pub struct DeliveryView {
    /// The `webhook-id` of its attempts.
    #[schema(value_type = String, format = "uuid")]
    pub id: DeliveryId,
    /// Only among an event's deliveries, which have no `payload`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub endpoint_id: Option<EndpointId>,
    pub event_id: String,
    /// Of its event.
    #[serde(skip)]
    pub subject: Option<String>,
    #[schema(value_type = String)]
    pub event_type: EventType,
    /// `pending` (no attempt has ended), `failed` (a retry is scheduled), `success` or `exhausted`.
    #[schema(value_type = words::DeliveryStatus)]
    pub status: DeliveryStatus,
    /// The body as sent, if it is JSON. Null once the event has expired.
    #[schema(value_type = Value)]
    pub payload: Option<Box<RawValue>>,
    /// The body as sent, if it is not JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
    pub attempt_count: u32,
    pub max_attempts: u32,
    pub last_error: Option<String>,
    #[schema(value_type = Option<String>)]
    pub error_code: Option<ErrorCode>,
    pub response_code: Option<u16>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_retry_at: Option<Time>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// The last 200, oldest first. Only when one delivery is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<AttemptView>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Attempt)]
pub struct AttemptView {
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Time,
    pub duration_ms: u32,
    pub response_code: Option<u16>,
    /// Its first 4 KiB.
    pub response_body: Option<String>,
    pub error: Option<String>,
}

/// The delivery as it stood when the resend was asked for. It has no payload, which needs `webhook:read`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resend {
    #[schema(value_type = String, format = "uuid")]
    id: DeliveryId,
    #[schema(value_type = String)]
    status: DeliveryStatus,
    attempt_count: u32,
}

impl From<Attempt> for AttemptView {
    fn from(
        Attempt {
            started_at,
            duration_ms,
            response_code,
            response_body,
            error,
        }: Attempt,
    ) -> Self {
        let response_body = response_body.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            started_at,
            duration_ms,
            response_code,
            response_body,
            error,
        }
    }
}

fn view(record: DeliveryRecord, policy: &RetryPolicy, health: Health) -> DeliveryView {
    let DeliveryRecord {
        delivery,
        status,
        next_retry_at,
        off_schedule_attempts: uncounted,
        event_id,
        event,
    } = record;
    let max_attempts = match status {
        // What is still waiting follows the endpoint's present policy, and has at least the attempt
        // that it waits for.
        DeliveryStatus::Pending | DeliveryStatus::Failed => {
            (uncounted + policy.max_attempts()).max(delivery.attempt_count + 1)
        }
        DeliveryStatus::Success | DeliveryStatus::Exhausted => delivery.max_attempts,
    };
    let body = event
        .as_ref()
        .zip(Format::find(&delivery.format))
        .map(|(event, format)| format.render(delivery.id, event));
    DeliveryView {
        payload: body
            .as_ref()
            .filter(|body| body.is_json)
            .and_then(|body| serde_json::from_slice(&body.bytes).ok()),
        payload_base64: body
            .filter(|body| !body.is_json)
            .map(|body| BASE64_STANDARD.encode(body.bytes)),
        id: delivery.id,
        endpoint_id: None,
        subject: event.as_ref().and_then(|event| event.subject.clone()),
        event_id,
        event_type: delivery.event_type,
        status,
        attempt_count: delivery.attempt_count,
        max_attempts,
        last_error: delivery.last_error,
        error_code: delivery.error_code,
        response_code: delivery.response_code,
        next_retry_at: next_retry_at
            .map(|due| health.held_until.map_or(due, |until| due.max(until))),
        created_at: delivery.created_at,
        attempts: None,
    }
}

async fn find(
    tx: &Tx,
    caller: &Caller,
    endpoint: &Stored<Endpoint>,
    id: DeliveryId,
) -> Result<DeliveryRecord> {
    tx.delivery(endpoint, id, caller.visibility())
        .await?
        .ok_or(Error::NotFound("delivery"))
}

#[derive(Clone)]
pub struct Deliveries {
    pub store: Store,
    pub long_reads: LongReads,
    pub changes: Arc<Changes>,
    pub settings: CurrentSettings,
    pub directory: Arc<Directory>,
}

impl Deliveries {
    /// To each of the organization's endpoints, oldest endpoint first.
    pub(super) async fn of_event(&self, tx: &Tx, event: &Event) -> Result<Vec<DeliveryView>> {
        let snapshot = self.directory.current(tx, event.organization).await?;
        let mut endpoints = Vec::from_iter(
            snapshot
                .endpoints
                .iter()
                .map(|(&serial, target)| (serial, target.endpoint.epoch)),
        );
        endpoints.sort_unstable();
        let mut views = Vec::new();
        for record in tx.deliveries_of_event(event.sequence, &endpoints).await? {
            let (
                Target {
                    endpoint, policy, ..
                },
                event_id,
            ) = (
                &*snapshot.endpoints[&record.delivery.endpoint],
                event.id.clone(),
            );
            let health = if record.next_retry_at.is_some() {
                tx.health(endpoint).await?
            } else {
                Health::default()
            };
            let view = view(DeliveryRecord { event_id, ..record }, policy, health);
            views.push(DeliveryView {
                endpoint_id: Some(endpoint.id.clone()),
                ..view
            });
        }
        Ok(views)
    }

    pub async fn list(
        &self,
        permit: Within<WebhookRead>,
        endpoint: EndpointId,
        Filter {
            status,
            event_type,
            since,
            until,
            max_passed,
        }: Filter,
        page: PageRequest,
    ) -> Result<Page<DeliveryView>> {
        let (since, until) = (since.map(|time| time.0), until.map(|time| time.0));
        let filter = DeliveryFilter {
            status,
            event_type,
            since,
            until,
            visibility: permit.caller.visibility(),
            max_scanned: max_passed,
        };
        let config = self.settings.get();
        self.long_reads
            .read(permit.organization, async move |tx| {
                let endpoint = endpoints::find(&tx, permit.organization, &endpoint).await?;
                let (policy, health) = (
                    retry_policy(&endpoint, &config)?,
                    tx.health(&endpoint).await?,
                );
                Ok(tx
                    .deliveries(&endpoint, &filter, page)
                    .await?
                    .map(|record| view(record, &policy, health)))
            })
            .await
    }

    pub async fn get(
        &self,
        permit: Within<WebhookRead>,
        endpoint: EndpointId,
        id: DeliveryId,
    ) -> Result<DeliveryView> {
        let config = self.settings.get();
        self.store
            .read(async move |tx| {
                let endpoint = endpoints::find(&tx, permit.organization, &endpoint).await?;
                let record = find(&tx, &permit.caller, &endpoint, id).await?;
                let attempts = Some(
                    tx.attempts(&record.delivery)
                        .await?
                        .into_iter()
                        .map(Into::into)
                        .collect(),
                );
                Ok(DeliveryView {
                    attempts,
                    ..view(
                        record,
                        &retry_policy(&endpoint, &config)?,
                        tx.health(&endpoint).await?,
                    )
                })
            })
            .await
    }

    /// The bytes that its attempts carry.
    pub async fn sent_body(
        &self,
        permit: Within<WebhookRead>,
        endpoint: EndpointId,
        id: DeliveryId,
    ) -> Result<Vec<u8>> {
        let read = async move |tx: Tx| {
            let endpoint = endpoints::find(&tx, permit.organization, &endpoint).await?;
            let DeliveryRecord {
                delivery, event, ..
            } = find(&tx, &permit.caller, &endpoint, id).await?;
            Ok(formats::stored(&delivery.format)?
                .render(
                    delivery.id,
                    &event.ok_or(Error::NotFound("body: its event has expired"))?,
                )
                .bytes)
        };
        self.store.read(read).await
    }

    pub async fn resend(
        &self,
        permit: Within<WebhookManage>,
        endpoint: EndpointId,
        id: DeliveryId,
    ) -> Result<Resend> {
        self.changes
            .run(permit.organization, async move |change| {
                let endpoint =
                    endpoints::find_taking(&change, permit.organization, &endpoint).await?;
                let record = find(&change, &permit.caller, &endpoint, id).await?;
                if record.event.is_none()
                    || record.delivery.created_at + change.settings().retention
                        <= change.clock().last_trusted()
                {
                    return Err(Error::Conflict(
                        "The delivery's event has expired, so there is nothing to send".into(),
                    ));
                }
                change.request_resend(&record.delivery).await?;
                change.recovery_asked();
                Ok(Resend {
                    id,
                    status: record.status,
                    attempt_count: record.delivery.attempt_count,
                })
            })
            .await
    }
}
