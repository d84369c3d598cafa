//! Deliveries and attempts as callers see them.

use base64::prelude::*;
use serde::Serialize;
use serde_json::value::RawValue;
use tidings_engine::{
    DeliveryId, DeliveryStatus, EndpointId, ErrorCode, RetryPolicy, Time, health::Health,
    routing::EventType,
};
use tidings_events::formats::Format;
use tidings_store::{Attempt, Delivery, DeliveryRecord, Event};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Delivery)]
pub struct DeliveryView {
    /// The `webhook-id` of its attempts, unless they are batches.
    #[schema(value_type = String, format = "uuid")]
    pub id: DeliveryId,
    /// Only among an event's deliveries, which have no `payload`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub endpoint_id: Option<EndpointId>,
    pub event_id: String,
    /// The event's sequence, which is the delivery's place in a list.
    #[serde(skip)]
    pub sequence: i64,
    /// The event's subject.
    #[serde(skip)]
    pub subject: Option<String>,
    #[schema(value_type = String)]
    pub event_type: EventType,
    /// `pending` (no attempt has ended), `failed` (a retry is scheduled), `success` or `exhausted`.
    #[schema(value_type = schema::DeliveryStatus)]
    pub status: DeliveryStatus,
    /// The body as sent, if it is JSON. Null once the event has expired or is erased.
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
    /// Only while a worker holds it, and when one delivery is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub lease_ends_at: Option<Time>,
    /// The last 200, oldest first. Only when one delivery is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<AttemptView>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Attempt)]
pub struct AttemptView {
    /// Where it went, without the query, and with `***` for long random segments. Null if that is not known, and for a lease.
    pub url: Option<String>,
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
    pub id: DeliveryId,
    #[schema(value_type = String)]
    pub status: DeliveryStatus,
    pub attempt_count: u32,
}

/// The answer to a request to retry an endpoint's failed deliveries.
#[derive(Serialize, ToSchema)]
pub struct Retrying {
    /// How many deliveries were `failed` when the request came.
    pub retrying: usize,
}

/// A delivery's body as an answer shows it. It is either `json` or `base64`.
#[derive(Default)]
pub(crate) struct Payload {
    pub json: Option<Box<RawValue>>,
    pub base64: Option<String>,
    /// The content type of a body that is not JSON.
    pub binary_type: Option<String>,
}

impl Payload {
    pub fn of(delivery: &Delivery, event: &Event) -> Self {
        let Some(format) = Format::find(&delivery.format).filter(|_| !event.is_erased) else {
            return Self::default();
        };
        let body = format.render(delivery.id, event);
        if body.is_json {
            Self {
                json: serde_json::from_slice(&body.bytes).ok(),
                ..Self::default()
            }
        } else {
            Self {
                json: None,
                binary_type: Some(body.content_type.into()),
                base64: Some(BASE64_STANDARD.encode(body.bytes)),
            }
        }
    }
}

impl DeliveryView {
    /// Makes a view without attempts. `policy` and `health` are the endpoint's present ones.
    pub(super) fn new(record: DeliveryRecord, policy: &RetryPolicy, health: Health) -> Self {
        let max_attempts = max_attempts(&record, policy);
        let delivery = record.delivery;

        // No retry is made while the receiver's `Retry-After` holds the endpoint.
        let next_retry_at = match (record.next_retry_at, health.held_until) {
            (Some(due_at), Some(held_until)) => Some(due_at.max(held_until)),
            (due_at, _) => due_at,
        };

        let payload = record
            .event
            .as_ref()
            .map(|event| Payload::of(&delivery, event))
            .unwrap_or_default();

        Self {
            id: delivery.id,
            endpoint_id: None,
            event_id: record.event_id,
            sequence: delivery.sequence,
            subject: record.event.and_then(|event| event.subject),
            event_type: delivery.event_type,
            status: record.status,
            payload: payload.json,
            payload_base64: payload.base64,
            attempt_count: delivery.attempt_count,
            max_attempts,
            last_error: delivery.last_error,
            error_code: delivery.error_code,
            response_code: delivery.response_code,
            next_retry_at,
            created_at: delivery.created_at,
            lease_ends_at: None,
            attempts: None,
        }
    }
}

fn max_attempts(record: &DeliveryRecord, policy: &RetryPolicy) -> u32 {
    match record.status {
        // A delivery that is still waiting follows the endpoint's present policy, and has at least
        // the attempt that it waits for.
        DeliveryStatus::Pending | DeliveryStatus::Failed => {
            let allowed = record.off_schedule_attempts + policy.max_attempts();
            allowed.max(record.delivery.attempt_count + 1)
        }
        DeliveryStatus::Success | DeliveryStatus::Exhausted => record.delivery.max_attempts,
    }
}

impl AttemptView {
    /// `url` is the URL that the attempt went to, as the history shows it.
    pub(crate) fn new(attempt: Attempt, url: Option<&str>) -> Self {
        let response_body = attempt
            .response_body
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            url: url.map(String::from),
            started_at: attempt.started_at,
            duration_ms: attempt.duration_ms,
            response_code: attempt.response_code,
            response_body,
            error: attempt.error,
        }
    }
}

mod schema {
    use utoipa::{
        PartialSchema, ToSchema,
        openapi::{ObjectBuilder, RefOr, Schema, Type},
    };

    /// Stands in for the engine's type of this name in the OpenAPI document, of which the engine
    /// knows nothing.
    pub enum DeliveryStatus {}

    impl ToSchema for DeliveryStatus {}

    impl PartialSchema for DeliveryStatus {
        fn schema() -> RefOr<Schema> {
            let statuses = tidings_engine::DeliveryStatus::ALL;
            let words = statuses.iter().map(|status| status.as_str());
            ObjectBuilder::new()
                .schema_type(Type::String)
                .enum_values(Some(words))
                .into()
        }
    }
}
