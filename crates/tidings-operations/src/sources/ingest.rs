//! A source's request: verified, read in whichever format it has, and published.

use std::{sync::Arc, time::UNIX_EPOCH};

use http::{HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use tidings_core::{
    standard::{self, KeyError, VerifyingKey},
    webhooks::{self, TrackerEvent},
};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    catalog::Catalog,
    draft::{
        Draft,
        message::{Expiry, IdNames, Message},
    },
    error::{Error, Result},
    publication::Posted,
    schema::Budget,
    trace,
};
use tidings_pipeline::{
    cache::{Cache, Caches},
    clock::Clock,
    long_reads::LongReads,
    settings::CurrentSettings,
    vault::Vault,
};
use tidings_store::{EncryptedColumn, Scheme, Source, Store, StoreError};
use uuid::Uuid;

use super::{
    body::{self, Form},
    loops::Origin,
};
use crate::events::{Published, Publishing, Upload};

/// A source with its secret opened.
pub struct Sender {
    id: Uuid,
    pub organization: OrganizationSerial,
    source: String,
    key: Key,
}

pub(super) enum Key {
    Skribly(SecretString),
    Standard(Box<VerifyingKey>),
}

impl Key {
    pub(super) fn new(scheme: Scheme, secret: &SecretString) -> Result<Self, KeyError> {
        let text = secret.expose_secret();
        match (scheme, text.starts_with("whpk_")) {
            (Scheme::Standard, true) => {
                Ok(Self::Standard(VerifyingKey::from_public_key(text)?.into()))
            }
            (Scheme::Standard, false) => {
                Ok(Self::Standard(VerifyingKey::from_secret(text)?.into()))
            }
            (Scheme::Skribly, true) => Err(KeyError::Public),
            (Scheme::Skribly, false) => Ok(Self::Skribly(secret.clone())),
        }
    }
}

#[derive(Clone)]
pub struct Ingest {
    pub store: Store,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub vault: Vault,
    pub caches: Caches,
    pub senders: Cache<Uuid, Arc<Sender>>,
    pub publishing: Arc<Publishing>,
}

impl Ingest {
    pub async fn sender(&self, id: Uuid) -> Result<Arc<Sender>> {
        self.caches.invalidate_if_stale();
        let load = async {
            let stored = self
                .store
                .read(async move |tx| tx.source(&id.to_string()).await)
                .await?
                .ok_or(super::ABSENT)?;
            let Source {
                organization,
                scheme,
                secret,
                source,
                ..
            } = stored.record;
            let secret = self.vault.decrypt(
                &secret,
                EncryptedColumn::SourceSecret.at(organization, &id.to_string()),
            );
            let key = secret.and_then(|secret| Key::new(scheme, &secret).ok());
            Ok(Arc::new(Sender {
                id,
                organization,
                source,
                key: key.ok_or(StoreError::Unreadable("a source's secret"))?,
            }))
        };
        self.senders.get(id, load).await
    }

    pub async fn receive(
        &self,
        sender: Arc<Sender>,
        headers: HeaderMap,
        body: Upload,
    ) -> Result<Published> {
        match &sender.key {
            Key::Standard(key) => standard::verify(
                std::slice::from_ref(key),
                &headers,
                &body.bytes,
                UNIX_EPOCH + self.clock.wall().since(Time::EPOCH),
            )?,
            Key::Skribly(secret) => {
                webhooks::verify_webhook_request(&body.bytes, &headers, secret.expose_secret())?
            }
        }
        let source_id = sender.id;
        // The sender may show its refusals to nobody.
        let refused = |error: &Error| {
            tracing::warn!(source = %source_id, error = ?error.to_string(), "a source's signed request was refused");
        };
        self.publish(sender, headers, body)
            .await
            .inspect_err(refused)
    }

    async fn publish(
        &self,
        sender: Arc<Sender>,
        headers: HeaderMap,
        body: Upload,
    ) -> Result<Published> {
        let organization = sender.organization;
        let (origin, body) = self.trace_back(organization, &headers, body).await?;
        let forwarded_from = match origin {
            Origin::Elsewhere => Vec::new(),
            Origin::Forwarded(events) => events,
            Origin::Returned(accepted) => {
                tracing::info!(source = %sender.id, "an organization's own event came back to its source, and was not stored");
                return Ok(Published::One(accepted));
            }
        };
        let trace = trace::of_request(&headers);
        let config = self.settings.get();
        let horizon = self.clock.last_trusted() - config.retention;
        let read = move |bytes: &[u8], catalog: &Catalog, budget: &Budget| {
            let (mut draft, form) = body::read(
                bytes,
                &headers,
                &sender.source,
                &config.event_defaults.resource_name,
            )?;
            let message = sender.identify(&draft, form, &headers, bytes, horizon);
            draft.message = Some(Box::new(Message {
                forwarded_from: forwarded_from.clone(),
                ..message
            }));
            Ok(Posted::one(draft.check(catalog, budget)?, bytes.len()))
        };
        let (posted, _room) = self.publishing.read_upload(trace, body, read).await?;
        self.publishing.commit(organization, posted).await
    }
}

impl Sender {
    /// Says how a retry of this message is known. Retention removes the events that were accepted
    /// up to `horizon`.
    fn identify(
        &self,
        draft: &Draft,
        form: Form,
        headers: &HeaderMap,
        body: &[u8],
        horizon: Time,
    ) -> Message {
        // `skribly` signs only the body, so whoever has captured a request can change its
        // `webhook-id`.
        let is_skribly = matches!(self.key, Key::Skribly(_));
        let signed_id = headers.get(standard::ID).filter(|_| !is_skribly);

        let mut hasher = Sha256::new();
        for part in [
            draft.id.as_deref().unwrap_or_default(),
            draft.event_type.as_str(),
        ] {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        hasher.update(signed_id.map_or(body, HeaderValue::as_bytes));
        let digest: [u8; 16] = *hasher
            .finalize()
            .first_chunk()
            .expect("SHA-256 has 32 bytes");

        // The Tracker may send one event as a delivery and as a CloudEvent, each encoded in its own
        // way.
        let is_trackers =
            is_skribly && TrackerEvent::from_event_type(draft.event_type.as_str()).is_some();
        let id_names = match form {
            Form::Plain { has_id: true } => IdNames::Anything,
            Form::Plain { has_id: false } | Form::Envelope { has_id: false } => {
                if is_skribly {
                    IdNames::Message
                } else {
                    IdNames::WebhookId
                }
            }
            _ if is_trackers && !headers.contains_key(standard::ID) => IdNames::Message,
            _ => IdNames::Event,
        };
        let expiry = draft
            .time
            .as_ref()
            .filter(|_| is_skribly)
            .map(|time| Expiry {
                signed_at: time.timestamp().into(),
                // Only `sent_at` says when a message was sent. A removed event whose time is still
                // within the retention came from a clock that was ahead, and must not shut out what
                // is sent now.
                any_until: (form == Form::TrackerDelivery).then(|| horizon + standard::TOLERANCE),
            });
        let fallback_id = uuid::Builder::from_custom_bytes(digest)
            .into_uuid()
            .to_string();
        Message {
            digest,
            fallback_id,
            id_names,
            expiry,
            forwarded_from: Vec::new(),
        }
    }
}
