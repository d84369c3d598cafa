//! A source's request: verified, read in whichever format it has, and published.

use std::{sync::Arc, time::UNIX_EPOCH};

use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::{
    envelope::Resource,
    events::{CloudEvent, EventData},
    standard::{self, KeyError, VerifyingKey},
    webhooks::{self, Received},
};
use tidings_engine::{OrganizationSerial, ResourceId, Time};
use tidings_store::{Scheme, Source, StoreError};
use uuid::Uuid;

use crate::{
    app::App,
    catalog::Catalog,
    error::{Error, Result},
    input::NamedResource,
    operations::{
        events::{self, Published, Upload},
        resources,
    },
    publish::{Draft, IfUnknown, read::Posted},
    schema::Budget,
    trace,
    vault::Place,
};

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
            (Scheme::Standard, true) => Ok(Self::Standard(VerifyingKey::from_public_key(text)?.into())),
            (Scheme::Standard, false) => Ok(Self::Standard(VerifyingKey::from_secret(text)?.into())),
            (Scheme::Skribly, true) => Err(KeyError::Public),
            (Scheme::Skribly, false) => Ok(Self::Skribly(secret.clone())),
        }
    }
}

pub async fn sender(app: &App, id: Uuid) -> Result<Arc<Sender>> {
    app.forget_if_stale();
    let load = async {
        let stored = app.store.read(async move |tx| tx.source(&id.to_string()).await).await?.ok_or(super::ABSENT)?;
        let Source { organization, scheme, secret, source, .. } = stored.record;
        let secret = app.vault.open(&secret, Place::SourceSecret(organization, &id.to_string()));
        let key = secret.and_then(|secret| Key::new(scheme, &secret).ok());
        Ok(Arc::new(Sender { id, organization, source, key: key.ok_or(StoreError::Unreadable("a source's secret"))? }))
    };
    app.access.senders.get(id, load).await
}

pub async fn receive(app: &App, sender: Arc<Sender>, headers: HeaderMap, body: Upload) -> Result<Published> {
    match &sender.key {
        Key::Standard(key) => standard::verify(
            std::slice::from_ref(key),
            &headers,
            &body.bytes,
            UNIX_EPOCH + app.clock.now().since(Time::EPOCH),
        )?,
        Key::Skribly(secret) => webhooks::verify_webhook_request(&body.bytes, &headers, secret.expose_secret())?,
    }
    let (id, organization, trace) = (sender.id, sender.organization, trace::of_request(&headers));
    let read = move |body: &[u8], catalog: &Catalog, budget: &Budget| {
        let received = webhooks::parse_any_webhook_request(body, &headers, &sender.source)?;
        let draft = Draft { source: Some(sender.source.clone()), ..draft(received)? };
        Ok(Posted::one(draft.check(catalog, budget)?, body.len()))
    };
    // The sender may show its refusals to nobody.
    let refused = |error: &Error| tracing::warn!(source = %id, error = ?error.to_string(), "a source's signed request was refused");
    events::read_and_commit(app, organization, trace, body, read).await.inspect_err(refused)
}

/// The sender cannot be asked to change, so a resource that Tidings could not keep as it is never costs the event.
fn draft(Received { mut event, resource, .. }: Received) -> Result<Draft> {
    let named = ["resourceid", "mailboxid"].map(|name| event.remove_extension(name)).into_iter().flatten().next();
    let (project, guess) = project(&event);
    let described = resource.or(project);
    let (id, if_unknown) = match named.map(|id| id.to_string()).or_else(|| Some(described.as_ref()?.id.clone())) {
        Some(id) => {
            let fits = |resource: &Resource| {
                resource.id == id && resources::check(Some(&resource.name), Some(&resource.attributes)).is_ok()
            };
            let new = described.filter(fits).unwrap_or_else(|| bare(&id, None));
            (Some(id), IfUnknown::Create(new.into()))
        }
        None => (guess, IfUnknown::Omit),
    };
    let resource = id.and_then(|id| id.parse::<ResourceId>().ok()).map(|id| NamedResource { id, field: "resourceid" });
    Ok(Draft { resource, if_unknown, ..Draft::from_cloud_event(event)? })
}

/// A Tracker issue's project, and what the issue's key begins with, which is all that a deletion says of it.
fn project(event: &CloudEvent) -> (Option<Resource>, Option<String>) {
    let (project, key) = match event.typed_data() {
        Ok(EventData::IssueCreated(data) | EventData::IssueUpdated(data)) => (data.issue.project, data.issue.key),
        Ok(EventData::CommentCreated(data)) => (data.issue.project, data.issue.key),
        Ok(EventData::IssueDeleted(data)) => (None, data.issue.key),
        _ => return (None, None),
    };
    (
        project.and_then(|project| Some(bare(&project.key?, project.name))),
        key.rsplit_once('-').map(|(start, _)| start.into()),
    )
}

fn bare(id: &str, name: Option<String>) -> Resource {
    Resource { id: id.into(), name: name.unwrap_or_else(|| id.into()), attributes: Default::default() }
}
