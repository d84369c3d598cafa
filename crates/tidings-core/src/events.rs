//! [CloudEvents 1.0](https://cloudevents.io), and Skribly's catalogue of eight types.
//!
//! [`CloudEvent`] is an event of any type. [`create_event`] and [`parse_event`] also check it
//! against the catalogue.
//!
//! ```
//! use tidings_core::{events::{self, EventData, data::{SessionFinished, SessionOutcome}}, jiff};
//!
//! let data =
//!     SessionFinished::new("session-42", SessionOutcome::Completed, 310, jiff::Timestamp::now());
//! let mut event =
//!     events::create_event("https://agent.example", EventData::SessionFinished(data))?;
//! event.subject = Some("session-42".into());
//!
//! let parsed = events::parse_event(&event.to_json())?;
//! assert_eq!(parsed.event_type, "agent.session.finished");
//! assert!(matches!(
//!     parsed.typed_data()?,
//!     EventData::SessionFinished(data) if data.duration_seconds == 310.0
//! ));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use crate::event_model::{CloudEvent, EventData, Extension, data};
use jiff::Timestamp;
use uuid::Uuid;

use crate::{Data, Error, JsonText, webhooks::WebhookDelivery};

/// Creates an event with a new id and the current time. `source` is a URI reference, such as
/// `https://agent.example`.
///
/// It fails if [`parse_event`] would reject the result, as it would one with a duration that is not
/// a number.
pub fn create_event(source: &str, data: EventData) -> Result<CloudEvent, Error> {
    let mut event = CloudEvent::new(Uuid::now_v7().to_string(), source, data.event_type());
    event.time = Some(Timestamp::now().into());
    event.data = Some(Data::Json(JsonText::encode(&data)?));

    event.check()?;
    event.typed_data()?;
    Ok(event)
}

/// Reads a CloudEvent whose type is in the catalogue and whose data fits it.
/// [`CloudEvent::from_json`] reads an event of any type.
///
/// ```
/// use tidings_core::events::parse_event;
///
/// let json = br#"{"specversion": "1.0", "id": "1", "source": "/t", "type": "tracker.issue.created", "data": {"issue": {}}}"#;
/// assert_eq!(parse_event(json).unwrap_err().to_string(), "data.issue.key is required");
/// ```
pub fn parse_event(json: &[u8]) -> Result<CloudEvent, Error> {
    let event = CloudEvent::from_json(json)?;
    event.typed_data()?;
    Ok(event)
}

/// Converts a Tracker's delivery into a CloudEvent: its id and time stay, its event's name gains
/// the prefix `tracker.`, and the issue's key becomes the subject.
///
/// The data is encoded again. [`parse_any_webhook_body`](crate::webhooks::parse_any_webhook_body)
/// keeps its bytes.
pub fn event_from_webhook_delivery(
    delivery: &WebhookDelivery,
    source: &str,
) -> Result<CloudEvent, Error> {
    let data = JsonText::encode(&delivery.data())?;
    delivery.to_cloud_event(source, data)
}
