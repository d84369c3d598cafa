//! The sender behind a source: the key that verifies its signatures, and how its retries are
//! recognized.

use http::{HeaderMap, HeaderValue};
use sha2::{Digest, Sha256};
use tidings_core::{standard, webhooks::TrackerEvent};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::draft::{
    Draft,
    message::{ExpiryCheck, IdMeaning, SourceMessage},
};
use tidings_transport::schemes::{SourceScheme, Verifier};
use uuid::Uuid;

use super::body::BodyFormat;

/// A source with its secret decrypted, ready to take requests.
pub struct SourceSender {
    pub(super) source_id: Uuid,
    pub organization: OrganizationSerial,
    /// The `source` attribute that its events get.
    pub(super) event_source: String,
    pub(super) scheme: SourceScheme,
    pub(super) verifier: Box<dyn Verifier>,
}

impl SourceSender {
    /// Works out how a retry of this message will be recognized. Retention removes the events that
    /// were accepted up to `retention_horizon`.
    pub(super) fn identify(
        &self,
        draft: &Draft,
        format: BodyFormat,
        headers: &HeaderMap,
        body: &[u8],
        retention_horizon: Time,
    ) -> SourceMessage {
        let digest = self.digest(draft, headers, body);
        let fallback_id = uuid::Builder::from_custom_bytes(digest).into_uuid();
        SourceMessage {
            digest,
            fallback_id: fallback_id.to_string(),
            id_meaning: self.id_meaning(draft, format, headers),
            expiry: self.expiry(draft, format, retention_horizon),
            forwarded_from: Vec::new(),
        }
    }

    /// Hashes parts of a message that are signed, and are the same in each retry.
    fn digest(&self, draft: &Draft, headers: &HeaderMap, body: &[u8]) -> [u8; 16] {
        let signed_id = if self.scheme.signs_id {
            headers.get(standard::ID)
        } else {
            None
        };

        let mut hasher = Sha256::new();
        let event_id = draft.id.as_deref().unwrap_or_default();
        for part in [event_id, draft.event_type.as_str()] {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        hasher.update(signed_id.map_or(body, HeaderValue::as_bytes));

        let hash = hasher.finalize();
        *hash.first_chunk().expect("SHA-256 has 32 bytes")
    }

    /// Says what the id that a message asks for can be trusted to name.
    fn id_meaning(&self, draft: &Draft, format: BodyFormat, headers: &HeaderMap) -> IdMeaning {
        // The Tracker may send one event as a delivery and as a CloudEvent, each encoded in its own
        // way.
        let is_from_tracker = self.scheme.is_used_by_tracker
            && TrackerEvent::from_event_type(draft.event_type.as_str()).is_some();

        match format {
            BodyFormat::Plain { has_id: true } => IdMeaning::Anything,
            BodyFormat::Plain { has_id: false } | BodyFormat::Envelope { has_id: false } => {
                if self.scheme.signs_id {
                    IdMeaning::WebhookId
                } else {
                    IdMeaning::Message
                }
            }
            _ if is_from_tracker && !headers.contains_key(standard::ID) => IdMeaning::Message,
            _ => IdMeaning::Event,
        }
    }

    /// Says how to recognize a message after retention has removed its event. Only a scheme that
    /// does not sign the time needs that, since its signatures never expire.
    fn expiry(
        &self,
        draft: &Draft,
        format: BodyFormat,
        retention_horizon: Time,
    ) -> Option<ExpiryCheck> {
        if self.scheme.signs_time {
            return None;
        }
        let time = draft.time.as_ref()?;

        // Only a Tracker delivery's `sent_at` says when a message was sent. A removed event whose
        // time is still within the retention came from a clock that was ahead, and must not shut
        // out what is sent now.
        let has_sending_time = format == BodyFormat::TrackerDelivery;
        Some(ExpiryCheck {
            signed_at: time.timestamp().into(),
            match_any_id_until: has_sending_time.then(|| retention_horizon + standard::TOLERANCE),
        })
    }
}
