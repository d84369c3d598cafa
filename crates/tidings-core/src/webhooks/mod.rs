//! Skribly's webhook requests: the Tracker's deliveries, events in their envelope, and the
//! signature that both carry.
//!
//! ```
//! use tidings_core::{
//!     events::data::{Issue, IssueChanged},
//!     jiff::tz::TimeZone,
//!     webhooks::{self, NewDelivery, TrackerEvent, WebhookDelivery},
//! };
//!
//! // The sender posts `request.body` with `request.headers`.
//! let data = IssueChanged::new(Issue::new("ACME-7", "The export is empty"));
//! let delivery = NewDelivery::new(TrackerEvent::IssueUpdated, data);
//! let request = webhooks::build_webhook_request(&delivery, "the shared secret", &TimeZone::UTC)?;
//!
//! // The receiver verifies the bytes as they arrived, and only then reads them.
//! webhooks::verify_webhook_request(&request.body, &request.headers, "the shared secret")?;
//! let WebhookDelivery::IssueUpdated(updated) =
//!     webhooks::parse_webhook_body(&request.body)? else { panic!() };
//! assert_eq!(updated.data.issue.key, "ACME-7");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod any;
mod build;
mod delivery;
mod signature;

use std::time::Duration;

pub use any::{Received, parse_any_webhook_body, parse_any_webhook_request};
pub use build::{NewDelivery, Request, build_event_request, build_webhook_request};
pub use delivery::{Delivery, TrackerEvent, WebhookDelivery, parse_webhook_body};
pub use signature::{
    sign_webhook_body, signed_headers, verify_webhook_request, verify_webhook_signature,
    webhook_event_of,
};

pub use crate::json::php::Encoding;

/// When a sender tries again, and how long it waits for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeliveryPolicy {
    /// How many attempts are made in all.
    pub tries: u32,
    /// The wait after the first failure, after the second, and so on.
    pub backoff: &'static [Duration],
    /// The time limit for one attempt.
    pub timeout: Duration,
}

/// The Tracker's policy: 3 tries, 10 and 60 seconds apart, each with 5 seconds to be answered.
pub const WEBHOOK_DELIVERY_POLICY: DeliveryPolicy = DeliveryPolicy {
    tries: 3,
    backoff: &[Duration::from_secs(10), Duration::from_secs(60)],
    timeout: Duration::from_secs(5),
};
