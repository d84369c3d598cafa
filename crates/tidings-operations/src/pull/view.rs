//! What a worker is answered.

use serde::Serialize;
use serde_json::value::RawValue;
use tidings_engine::{DeliveryId, Time, pull::Receipt, routing::EventType};
use tidings_pipeline::pull::Leased;
use utoipa::ToSchema;

use crate::deliveries::Payload;

/// The deliveries that a worker has been handed.
#[derive(Serialize, ToSchema)]
pub struct Received {
    /// Oldest first. It is empty if nothing was due before the wait ended.
    pub data: Vec<LeasedDelivery>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeasedDelivery {
    /// Names this lease in `ack`, `nack` and `extend`. Treat it as opaque.
    #[schema(value_type = String)]
    pub receipt: Receipt,
    /// The same in every attempt.
    #[schema(value_type = String, format = "uuid")]
    pub delivery_id: DeliveryId,
    pub event_id: String,
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub event_type: EventType,
    pub sequence: i64,
    /// From 1.
    pub attempt: u32,
    #[schema(value_type = String, format = DateTime)]
    pub lease_ends_at: Time,
    /// The body in the endpoint's format, if it is JSON.
    #[schema(value_type = Value)]
    pub payload: Option<Box<RawValue>>,
    /// The body, if it is not JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_base64: Option<String>,
    /// Only with `payloadBase64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
}

/// The answer to `ack`, `nack` and `extend`.
#[derive(Serialize, ToSchema)]
pub struct Settled {
    /// The receipts that changed nothing, because their delivery has been handed out again or has ended otherwise.
    #[schema(value_type = Vec<String>)]
    pub stale: Vec<Receipt>,
}

impl From<Leased> for LeasedDelivery {
    fn from(leased: Leased) -> Self {
        let Leased {
            receipt,
            ends_at,
            delivery,
            event,
        } = leased;
        let payload = Payload::of(&delivery, &event);
        Self {
            receipt,
            delivery_id: delivery.id,
            event_id: event.id,
            event_type: delivery.event_type,
            sequence: delivery.sequence,
            attempt: receipt.attempt,
            lease_ends_at: ends_at,
            payload: payload.json,
            payload_base64: payload.base64,
            content_type: payload.binary_type,
        }
    }
}
