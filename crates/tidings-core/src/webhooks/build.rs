//! Builds signed requests, ready to be posted.

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;
use uuid::Uuid;

use super::{Encoding, TrackerEvent, WebhookDelivery, parse_webhook_body, signed_headers};
use crate::{
    Error, EventTime,
    event_model::{CloudEvent, EventData},
    json::php,
};

/// A signed request to `POST`. Queueing and retrying it are up to the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The content type, the event's name and the signature.
    pub headers: HeaderMap,
    /// The bytes that were signed.
    pub body: Vec<u8>,
}

impl Request {
    fn signed(
        event: &str,
        content_type: &'static str,
        body: Vec<u8>,
        secret: &str,
    ) -> Result<Self, Error> {
        let mut headers = signed_headers(event, &body, secret)?;
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Ok(Self { headers, body })
    }
}

/// A delivery in the Tracker's format, to be sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewDelivery<D> {
    /// The delivery's id. Keep it the same in every retry.
    pub id: String,
    /// What happened.
    pub event: TrackerEvent,
    /// When the delivery is sent. It is written to the second.
    pub sent_at: Timestamp,
    /// One of the structs in [`events::data`](crate::events::data), or anything else that
    /// serializes to the same shape. A [`JsonText`](crate::JsonText) is written as it is, whatever
    /// the encoding.
    pub data: D,
    /// Which flags PHP would have been given.
    pub encoding: Encoding,
}

impl<D: Serialize> NewDelivery<D> {
    /// Creates a delivery with a new UUID, the current time and the default encoding.
    pub fn new(event: TrackerEvent, data: D) -> Self {
        Self {
            id: Uuid::new_v4().to_string(),
            event,
            sent_at: Timestamp::now(),
            data,
            encoding: Encoding::default(),
        }
    }

    /// Returns the body alone, with `sent_at` in a time zone. The data is not checked.
    pub fn to_json(&self, time_zone: &TimeZone) -> Result<Vec<u8>, Error> {
        #[derive(Serialize)]
        struct Body<'a, D> {
            id: &'a str,
            event: &'a str,
            sent_at: EventTime,
            data: &'a D,
        }

        let sent_at = EventTime::in_zone(self.sent_at, time_zone)
            .map_err(|_| Error::invalid("sent_at", "is before the year 0"))?;
        let body = Body {
            id: &self.id,
            event: self.event.name(),
            sent_at,
            data: &self.data,
        };
        php::encode(&body, self.encoding).map(String::into_bytes)
    }
}

/// Converts a typed delivery, for a sender who wants the compiler to match the data to the event.
impl From<&WebhookDelivery> for NewDelivery<EventData> {
    fn from(delivery: &WebhookDelivery) -> Self {
        Self {
            id: delivery.id().into(),
            event: delivery.event(),
            sent_at: delivery.sent_at().timestamp(),
            data: delivery.data(),
            encoding: Encoding::default(),
        }
    }
}

/// Builds a request as the Tracker makes it: the body byte for byte as PHP encodes it, and both
/// pairs of headers.
///
/// It fails if the data does not fit the event. Members keep the order in which the data
/// serializes, which for a `serde_json::Value` is alphabetical unless `serde_json` has its feature
/// `preserve_order`.
///
/// ```
/// use tidings_core::{
///     jiff::tz,
///     webhooks::{Encoding, NewDelivery, TrackerEvent, build_webhook_request}
/// };
///
/// let data = serde_json::json!({"issue": {"key": "ACME-7", "title": "A/Ż"}});
/// let mut delivery = NewDelivery::new(TrackerEvent::IssueCreated, data);
/// delivery.id = "d1".into();
/// delivery.sent_at = "2026-10-29T19:10:36Z".parse()?;
/// delivery.encoding = Encoding::Escaped;
///
/// let request = build_webhook_request(&delivery, "secret", &tz::offset(1).to_time_zone())?;
/// let body = r#"{"id":"d1","event":"issue.created","sent_at":"2026-10-29T20:10:36+01:00","data":{"issue":{"key":"ACME-7","title":"A\/\u017b"}}}"#;
/// assert_eq!(request.body, body.as_bytes());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn build_webhook_request(
    delivery: &NewDelivery<impl Serialize>,
    secret: &str,
    time_zone: &TimeZone,
) -> Result<Request, Error> {
    let body = delivery.to_json(time_zone)?;
    // Reading the body back checks that the data fits the event.
    parse_webhook_body(&body)?;
    Request::signed(delivery.event.name(), "application/json", body, secret)
}

/// Builds a request with an event of any type as `application/cloudevents+json`, signed as the
/// Tracker's deliveries are.
pub fn build_event_request(event: &CloudEvent, secret: &str) -> Result<Request, Error> {
    event.check()?;
    Request::signed(
        &event.event_type,
        "application/cloudevents+json",
        event.to_json(),
        secret,
    )
}
