//! Other senders, whose signed webhooks feed an organization's stream.

mod body;
mod extra_fields;
pub mod ingest;
mod loops;

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    error::{Error, Findings, Result},
    report::{Facts, Report},
};
use tidings_pipeline::{
    change::{Change, Changes},
    clock::Clock,
    vault::{self, Vault},
};
use tidings_store::{EncryptedColumn, Page, PageRequest, Scheme, Source, Store, Stored, Tx};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    MAX_NAME,
    access::{SourceManage, Within},
};

const ABSENT: Error = Error::NotFound("source");
const MIN_KEY_BYTES: usize = 16;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSource {
    #[schema(max_length = 255)]
    name: Option<String>,
    /// How the sender signs: `skribly` or `standard`.
    #[schema(value_type = String, pattern = "^(skribly|standard)$")]
    scheme: Scheme,
    /// The sender's signing secret. A `whsec_` one has at least 16 bytes. By default one is generated, and shown once.
    #[schema(value_type = Option<String>, min_length = 1, max_length = 256)]
    secret: Option<SecretString>,
    /// The `source` of its events, within which their ids are unique. By default it is made of the source's id.
    #[schema(
        min_length = 1,
        max_length = 2048,
        example = "https://tracker.example.com"
    )]
    source: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Source)]
pub struct SourceView {
    id: String,
    /// Where the sender posts.
    url: String,
    name: Option<String>,
    #[schema(value_type = String)]
    scheme: Scheme,
    source: String,
    /// Only in the answer that generates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
}

#[derive(Clone)]
pub struct Sources {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub vault: Vault,
    pub public_url: Arc<str>,
}

impl Sources {
    fn view(&self, stored: Stored<Source>) -> SourceView {
        let Source {
            id,
            name,
            scheme,
            source,
            created_at,
            ..
        } = stored.record;
        SourceView {
            url: format!("{}/ingest/{id}", self.public_url),
            id,
            name,
            scheme,
            source,
            secret: None,
            created_at,
        }
    }

    pub async fn create(&self, permit: Within<SourceManage>, new: NewSource) -> Result<SourceView> {
        let is_generated = new.secret.is_none();
        let secret = new.secret.unwrap_or_else(|| vault::new_key("whsec_"));
        let mut findings = Findings::default();
        findings.text("name", new.name.as_ref(), 0..=MAX_NAME);
        findings.source("source", new.source.as_ref());
        // Only a `whsec_` secret has a least length. Any other is the sender's own, which must not
        // have to change.
        findings.text("secret", Some(secret.expose_secret()), 1..=256);
        if let Err(why) = ingest::Key::new(new.scheme, &secret) {
            findings.add("secret", why);
        }
        if let Some(encoded) = secret.expose_secret().strip_prefix("whsec_") {
            let decoded_bytes = encoded.trim_end_matches('=').len() * 3 / 4;
            findings.require(
                decoded_bytes >= MIN_KEY_BYTES,
                "secret",
                "must have base64 of at least 16 bytes after whsec_",
            );
        }
        findings.finish()?;

        // Random, since nothing else keeps a stranger from making the server read a body.
        let (id, organization) = (Uuid::new_v4().to_string(), permit.organization);
        let source = Source {
            secret: self
                .vault
                .encrypt(&secret, EncryptedColumn::SourceSecret.at(organization, &id)),
            source: new.source.unwrap_or_else(|| format!("urn:uuid:{id}")),
            id,
            organization,
            name: new.name,
            scheme: new.scheme,
            created_at: self.clock.now(),
        };
        let insert = async move |change: Change| {
            change
                .stream(organization)
                .await?
                .ok_or(Error::NotFound("organization"))?;
            change.report(
                organization,
                Some(permit.caller.author()),
                Report::saved(None, &facts(&source)),
            );
            Result::<_>::Ok(change.insert(source).await?)
        };
        let secret = is_generated.then(|| secret.expose_secret().into());
        Ok(SourceView {
            secret,
            ..self.view(self.changes.run(permit.organization, insert).await?)
        })
    }

    pub async fn get(&self, permit: Within<SourceManage>, id: Uuid) -> Result<SourceView> {
        Ok(self.view(
            self.store
                .read(async move |tx| find(&tx, permit.organization, id).await)
                .await?,
        ))
    }

    pub async fn list(
        &self,
        permit: Within<SourceManage>,
        page: PageRequest,
    ) -> Result<Page<SourceView>> {
        Ok(self
            .store
            .read(async move |tx| tx.sources(permit.organization, page).await)
            .await?
            .map(|source| self.view(source)))
    }

    pub async fn delete(&self, permit: Within<SourceManage>, id: Uuid) -> Result<()> {
        self.changes
            .run(permit.organization, async move |change| {
                change.access_revoked();
                let source = find(&change, permit.organization, id).await?;
                change.report(
                    permit.organization,
                    Some(permit.caller.author()),
                    Report::removed("deleted", &facts(&source)),
                );
                Ok(change.delete(&source).await?)
            })
            .await
    }
}

fn facts(
    Source {
        id,
        name,
        scheme,
        source,
        ..
    }: &Source,
) -> Facts {
    Facts::new(
        "source",
        id,
        json!({"id": id, "name": name, "scheme": scheme, "source": source}),
    )
}

async fn find(tx: &Tx, organization: OrganizationSerial, id: Uuid) -> Result<Stored<Source>> {
    tx.source(&id.to_string())
        .await?
        .filter(|source| source.organization == organization)
        .ok_or(ABSENT)
}
