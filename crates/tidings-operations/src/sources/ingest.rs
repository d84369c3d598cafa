//! Taking a source's request: it is verified, parsed in whichever format it has, and published.
//!
//! The request is taken as headers and bytes, since those are what its sender signed.

use std::sync::Arc;

use http::HeaderMap;
use tidings_core::{VerifyError, standard};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    catalog::Catalog,
    error::{Error, Result},
    publication::ParsedPublication,
    schema::SchemaBudget,
    trace,
};
use tidings_pipeline::{
    blocking::run_blocking_for,
    cache::{AccessCache, Owned},
    clock::Clock,
    hold::StoreHold,
    long_reads::LongReads,
    metrics::Metrics,
    settings::CurrentSettings,
    vault::Vault,
};
use tidings_store::{EncryptedColumn, StoreError, Tx};
use tidings_transport::schemes::SourceScheme;
use uuid::Uuid;

use super::{
    NO_SUCH_SOURCE, body,
    loops::{self, DeliveryClaim, Origin},
    packing,
};
use crate::{
    access::Access,
    events::{PublishOutcome, Publishing, Upload},
    parsing::MAX_INLINE_BYTES,
};

pub use super::{packing::Compression, sender::SourceSender};

/// Signatures up to this length are verified on the request's own task. It is enough for two of the
/// longest kind, as a sender has while it rotates its key.
const MAX_INLINE_SIGNATURE_BYTES: usize = 256;

/// The operations behind a source's URL. They take no permit, since the signature is the
/// credential.
#[derive(Clone)]
pub struct Ingest {
    pub access: Arc<Access>,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub hold: StoreHold,
    pub settings: CurrentSettings,
    pub vault: Vault,
    pub senders: AccessCache<Uuid, Arc<SourceSender>>,
    pub publishing: Arc<Publishing>,
    pub metrics: Arc<Metrics>,
}

impl Ingest {
    /// Finds the sender of the source with this id. That comes before the body is read, since the
    /// body counts against the quotas of the source's organization.
    pub async fn find_sender(&self, source_id: Uuid) -> Result<Arc<SourceSender>> {
        self.senders
            .get(source_id, self.load_sender(source_id))
            .await
    }

    async fn load_sender(&self, source_id: Uuid) -> Result<Owned<Arc<SourceSender>>> {
        let found = self.access.lookups.source(source_id).await?;
        let source = found.ok_or(NO_SUCH_SOURCE)?;
        let scheme = SourceScheme::parse(&source.scheme)
            .map_err(|_| StoreError::Unreadable("a source's scheme"))?;

        let id = source_id.to_string();
        let binding = EncryptedColumn::SourceSecret.at(source.organization, &id);
        let verifier = self
            .vault
            .decrypt(&source.secret, binding)
            .and_then(|secret| (scheme.new_verifier)(&secret).ok())
            .ok_or(StoreError::Unreadable("a source's secret"))?;

        let sender = SourceSender {
            source_id,
            organization: source.organization,
            event_source: source.source,
            scheme,
            verifier,
        };
        Ok(Owned {
            owner: sender.organization,
            value: Arc::new(sender),
        })
    }

    /// Verifies a request's signature, and publishes its event. A held store takes no request.
    pub async fn receive(
        &self,
        sender: Arc<SourceSender>,
        mut headers: HeaderMap,
        compression: Option<Compression>,
        mut body: Upload,
    ) -> Result<PublishOutcome> {
        if self.hold.is_held() {
            return Err(Error::HeldAfterRestore);
        }

        if sender.scheme.signs_id {
            standard::rename_svix_headers(&mut headers);
        }
        let now = self.clock.wall();
        let organization = sender.organization;
        let count_refusal = |_: &Error| self.metrics.count_source_refusal("signature");
        let _decompressed_permit = if let Some(compression) = compression {
            let parser = &self.publishing.parser;
            let permit = parser.admit_decompressed(organization).await?;

            let (sender, headers) = (sender.clone(), headers.clone());
            let verify = move || {
                let verified = verify_compressed(&sender, &headers, compression, body, now);
                (verified, permit)
            };
            let (verified, permit) = run_blocking_for(organization, verify).await?;
            body = verified.inspect_err(count_refusal)?;
            Some(permit)
        } else {
            let verified = verify_uncompressed(&sender, &headers, body, now).await?;
            body = verified.inspect_err(count_refusal)?;
            None
        };

        let source_id = sender.source_id;
        let outcome = self.publish(sender, headers, body).await;
        if let Err(error) = &outcome {
            if !error.is_transient() {
                self.metrics.count_source_refusal("content");
            }
            // The rejection is logged because the sender may show it to nobody.
            tracing::warn!(
                source = %source_id,
                error = ?error.to_string(),
                "a source's signed request was refused"
            );
        }
        outcome
    }

    /// Publishes the event of a verified request, unless the organization has had it before.
    async fn publish(
        &self,
        sender: Arc<SourceSender>,
        headers: HeaderMap,
        mut body: Upload,
    ) -> Result<PublishOutcome> {
        body.bytes = packing::to_utf8(&headers, body.bytes)?;

        let organization = sender.organization;
        let (origin, body) = self.find_origin(organization, &headers, body).await?;
        let forwarded_from = match origin {
            Origin::Elsewhere => Vec::new(),
            Origin::Forwarded(path) => path,
            Origin::Returned(duplicate) => {
                tracing::info!(
                    source = %sender.source_id,
                    "an organization's own event came back to its source, and was not stored"
                );
                return Ok(PublishOutcome {
                    events: vec![duplicate],
                    is_batch: false,
                });
            }
        };

        let trace = trace::from_headers(&headers);
        let settings = self.settings.get();
        let retention_horizon = self.clock.last_trusted() - settings.retention;
        let parse = move |bytes: &[u8], catalog: &Catalog, budget: &SchemaBudget| {
            let resource_name = &settings.event_defaults.resource_name;
            let source = &sender.event_source;
            let (mut draft, format) =
                body::parse(bytes, &headers, sender.scheme, source, resource_name)?;

            let mut message = sender.identify(&draft, format, &headers, bytes, retention_horizon);
            message.forwarded_from.clone_from(&forwarded_from);
            draft.message = Some(Box::new(message));

            let checked = draft.check(catalog, budget)?;
            Ok(ParsedPublication::single(checked, bytes.len()))
        };

        let (publication, _quota_permits) = self
            .publishing
            .parse_upload(organization, trace, body, parse)
            .await?;
        self.publishing.commit(organization, publication).await
    }

    /// Says where a verified request to a source of `organization` comes from, and hands its body
    /// back.
    async fn find_origin(
        &self,
        organization: OrganizationSerial,
        headers: &HeaderMap,
        body: Upload,
    ) -> Result<(Origin, Upload)> {
        let Some(claim) = DeliveryClaim::parse(headers, &body.bytes, &self.settings.get().brand)
        else {
            return Ok((Origin::Elsewhere, body));
        };

        let now = self.clock.now();
        let read = async move |tx: Tx| {
            let origin = loops::find_origin(&tx, organization, &claim, &body.bytes, now).await?;
            Ok((origin, body))
        };
        self.long_reads.read(organization, read).await
    }
}

/// Verifies a body, and hands it back. The outer error says that it could not be verified at all.
async fn verify_uncompressed(
    sender: &Arc<SourceSender>,
    headers: &HeaderMap,
    body: Upload,
    now: Time,
) -> Result<Result<Upload>> {
    let verify =
        move |sender: &SourceSender, headers: &HeaderMap, body: Upload| -> Result<Upload> {
            sender.verifier.verify(headers, &body.bytes, now)?;
            Ok(body)
        };

    let signatures = headers.get_all("webhook-signature");
    let signature_bytes: usize = signatures.iter().map(|value| value.len()).sum();
    if body.bytes.len() <= MAX_INLINE_BYTES && signature_bytes <= MAX_INLINE_SIGNATURE_BYTES {
        return Ok(verify(sender, headers, body));
    }

    let sender = sender.clone();
    let headers = headers.clone();
    run_blocking_for(sender.organization, move || verify(&sender, &headers, body)).await
}

/// Verifies a compressed body, and returns it decompressed. Some senders sign what they send, and
/// others leave the compression to an HTTP client, after they have signed.
fn verify_compressed(
    sender: &SourceSender,
    headers: &HeaderMap,
    compression: Compression,
    mut body: Upload,
    now: Time,
) -> Result<Upload> {
    body.bytes = match sender.verifier.verify(headers, &body.bytes, now) {
        Ok(()) => compression.undo(&body.bytes)?,
        Err(VerifyError::Mismatch) => {
            let bytes = compression.undo(&body.bytes).map_err(|error| match error {
                Error::TooLarge(_) => error,
                _ => VerifyError::Mismatch.into(),
            })?;
            sender.verifier.verify(headers, &bytes, now)?;
            bytes
        }
        Err(other) => return Err(other.into()),
    };
    Ok(body)
}
