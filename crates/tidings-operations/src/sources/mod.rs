//! Sources: other senders, whose signed webhooks feed an organization's stream.
//!
//! This module creates, lists and deletes them. [`ingest`] takes their requests.

mod body;
mod extra_fields;
pub mod ingest;
mod loops;
mod packing;
mod resource;
mod sender;
mod spelling;

use std::{ops::RangeInclusive, sync::Arc};

use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::json;
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    error::{Error, FieldErrors, Result},
    report::{ObjectState, SystemEvent},
};
use tidings_pipeline::{
    change::{Change, Changes},
    clock::Clock,
    long_reads::LongReads,
    vault::{self, Vault},
};
use tidings_store::{EncryptedColumn, Page, PageRequest, Source, Stored, Tx};
use tidings_transport::schemes::SourceScheme;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    MAX_NAME,
    access::{SourceManage, Within},
};

const NO_SUCH_SOURCE: Error = Error::NotFound("source");

const SECRET_LENGTH: RangeInclusive<usize> = 1..=256;
/// A secret with this prefix is a key in base64, as Standard Webhooks defines it.
const STANDARD_SECRET_PREFIX: &str = "whsec_";
const MIN_STANDARD_KEY_BYTES: usize = 16;

/// A request to create a source.
pub struct CreateSource {
    pub name: Option<String>,
    /// How the sender signs its requests.
    pub scheme: SourceScheme,
    /// The sender's signing secret. If there is none, one is generated and shown once.
    pub secret: Option<SecretString>,
    /// The `source` of its events, within which their ids are unique. If there is none, it is made
    /// from the source's id.
    pub source: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Source)]
pub struct SourceView {
    pub id: String,
    /// Where the sender posts.
    pub url: String,
    pub name: Option<String>,
    pub scheme: String,
    pub source: String,
    /// Only in the answer that generates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
}

/// The operations that manage an organization's sources.
#[derive(Clone)]
pub struct Sources {
    pub long_reads: LongReads,
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub vault: Vault,
    pub public_url: Arc<str>,
}

impl Sources {
    /// Creates a source. The result has its secret only if that was generated here.
    pub async fn create(
        &self,
        permit: Within<SourceManage>,
        command: CreateSource,
    ) -> Result<SourceView> {
        let is_generated = command.secret.is_none();
        let secret = command
            .secret
            .unwrap_or_else(|| vault::new_key(STANDARD_SECRET_PREFIX));

        let mut errors = FieldErrors::default();
        errors.check_text("name", command.name.as_ref(), 0..=MAX_NAME);
        errors.check_source("source", command.source.as_ref());
        check_secret(&mut errors, command.scheme, &secret);
        errors.into_result()?;

        // The id is random, since nothing else keeps a stranger from making the server read a body.
        let id = Uuid::new_v4().to_string();
        let organization = permit.organization;
        let binding = EncryptedColumn::SourceSecret.at(organization, &id);
        let source = Source {
            secret: self.vault.encrypt(&secret, binding),
            source: command.source.unwrap_or_else(|| format!("urn:uuid:{id}")),
            id,
            organization,
            name: command.name,
            scheme: command.scheme.as_str().into(),
            created_at: self.clock.now(),
        };

        let insert = async move |change: Change| -> Result<Stored<Source>> {
            if change.stream(organization).await?.is_none() {
                return Err(Error::NotFound("organization"));
            }
            let report = SystemEvent::saved(None, &object_state(&source));
            change.report(organization, Some(permit.caller.author()), report);
            Ok(change.insert(source).await?)
        };
        let stored = self.changes.run(organization, insert).await?;

        let mut view = self.view(stored);
        if is_generated {
            view.secret = Some(secret.expose_secret().into());
        }
        Ok(view)
    }

    pub async fn get(&self, permit: Within<SourceManage>, id: Uuid) -> Result<SourceView> {
        let source = self
            .long_reads
            .read(permit.organization, async move |tx| {
                find(&tx, permit.organization, id).await
            })
            .await?;
        Ok(self.view(source))
    }

    pub async fn list(
        &self,
        permit: Within<SourceManage>,
        page: PageRequest,
    ) -> Result<Page<SourceView>> {
        let sources = self
            .long_reads
            .read(permit.organization, async move |tx| {
                Ok(tx.sources(permit.organization, page).await?)
            })
            .await?;
        Ok(sources.map(|source| self.view(source)))
    }

    /// Deletes a source. The events that it brought stay.
    pub async fn delete(&self, permit: Within<SourceManage>, id: Uuid) -> Result<()> {
        self.changes
            .run(permit.organization, async move |change| {
                change.access_revoked(permit.organization);
                let source = find(&change, permit.organization, id).await?;

                let report = SystemEvent::removed("deleted", &object_state(&source));
                change.report(permit.organization, Some(permit.caller.author()), report);
                Ok(change.delete(&source).await?)
            })
            .await
    }

    fn view(&self, stored: Stored<Source>) -> SourceView {
        let source = stored.record;
        SourceView {
            url: format!("{}/ingest/{}", self.public_url, source.id),
            id: source.id,
            name: source.name,
            scheme: source.scheme,
            source: source.source,
            secret: None,
            created_at: source.created_at,
        }
    }
}

fn check_secret(errors: &mut FieldErrors, scheme: SourceScheme, secret: &SecretString) {
    let text = secret.expose_secret();
    errors.check_text("secret", Some(text), SECRET_LENGTH);
    if let Err(error) = (scheme.new_verifier)(secret) {
        errors.add("secret", error);
    }

    // Only a `whsec_` secret has a minimum length. Any other is the sender's own, which must not
    // have to change.
    if let Some(encoded) = text.strip_prefix(STANDARD_SECRET_PREFIX) {
        let decoded_bytes = encoded.trim_end_matches('=').len() * 3 / 4;
        errors.require(
            decoded_bytes >= MIN_STANDARD_KEY_BYTES,
            "secret",
            "must have base64 of at least 16 bytes after whsec_",
        );
    }
}

/// Returns what a `system.` event says about a source, which leaves out its secret.
fn object_state(source: &Source) -> ObjectState {
    let fields = json!({
        "id": source.id,
        "name": source.name,
        "scheme": source.scheme,
        "source": source.source,
    });
    ObjectState::new("source", &source.id, fields)
}

async fn find(tx: &Tx, organization: OrganizationSerial, id: Uuid) -> Result<Stored<Source>> {
    tx.source(&id.to_string())
        .await?
        .filter(|source| source.organization == organization)
        .ok_or(NO_SUCH_SOURCE)
}
