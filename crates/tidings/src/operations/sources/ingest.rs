//! A source's request: verified, read in whichever format it has, and published.

use std::{sync::Arc, time::UNIX_EPOCH};

use http::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::{
    envelope::Resource,
    events::{CloudEvent, EventData},
    standard::{self, VerifyingKey},
    webhooks::{self, Received},
};
use tidings_engine::{OrganizationSerial, ResourceId, Time};
use tidings_store::{Scheme, Source, StoreError};
use uuid::Uuid;

use crate::{
    app::App,
    error::Result,
    input::NamedResource,
    operations::{
        events::{self, Published},
        resources,
    },
    publish::{Draft, read::Posted},
    schema::Budget,
    vault::Place,
};

/// A source with its secret opened.
pub struct Sender {
    pub organization: OrganizationSerial,
    source: String,
    key: Key,
}

enum Key {
    Skribly(SecretString),
    Standard(Box<VerifyingKey>),
}

pub async fn sender(app: &App, id: Uuid) -> Result<Arc<Sender>> {
    let load = async {
        let stored = app.store.read(async move |tx| tx.source(&id.to_string()).await).await?.ok_or(super::ABSENT)?;
        let Source { id, organization, scheme, secret, source, .. } = stored.record;
        let key = app.vault.open(&secret, Place::SourceSecret(organization, &id)).and_then(|secret| match scheme {
            Scheme::Skribly => Some(Key::Skribly(secret)),
            Scheme::Standard => Some(Key::Standard(VerifyingKey::from_secret(secret.expose_secret()).ok()?.into())),
        });
        Ok(Arc::new(Sender { organization, source, key: key.ok_or(StoreError::Unreadable("a source's secret"))? }))
    };
    app.access.senders.get(id, load).await
}

pub async fn receive(app: &App, sender: Arc<Sender>, headers: HeaderMap, body: Vec<u8>) -> Result<Published> {
    match &sender.key {
        Key::Standard(key) => standard::verify(
            std::slice::from_ref(key),
            &headers,
            &body,
            UNIX_EPOCH + app.clock.now().since(Time::EPOCH),
        )?,
        Key::Skribly(secret) => webhooks::verify_webhook_request(&body, &headers, secret.expose_secret())?,
    }
    events::read_and_commit(app, sender.organization, body, move |body, catalog| {
        let received = webhooks::parse_any_webhook_request(body, &headers, &sender.source)?;
        let draft = Draft { source: Some(sender.source.clone()), ..draft(received)? };
        Ok(Posted::one(draft.check(catalog, &Budget::for_request())?, body.len()))
    })
    .await
}

/// The sender cannot be asked to change, so a resource that Tidings could not keep as it is never costs the event.
fn draft(Received { mut event, resource, .. }: Received) -> Result<Draft> {
    let named = ["resourceid", "mailboxid"].map(|name| event.remove_extension(name)).into_iter().flatten().next();
    let (named, described) = (named.map(|id| id.to_string()), resource.or_else(|| project(&event)));
    let id = named.or_else(|| Some(described.as_ref()?.id.clone())).and_then(|id| id.parse::<ResourceId>().ok());

    let new_resource = id.as_ref().map(|id| {
        let fits = |resource: &Resource| {
            resource.id == id.as_str() && resources::check(Some(&resource.name), Some(&resource.attributes)).is_ok()
        };
        Box::new(described.filter(fits).unwrap_or_else(|| bare(id.as_str(), None)))
    });
    let resource = id.map(|id| NamedResource { id, field: "resourceid" });
    Ok(Draft { resource, new_resource, ..Draft::from_cloud_event(event)? })
}

/// A Tracker issue's, by its key.
fn project(event: &CloudEvent) -> Option<Resource> {
    let project = match event.typed_data().ok()? {
        EventData::IssueCreated(data) | EventData::IssueUpdated(data) => data.issue.project,
        EventData::CommentCreated(data) => data.issue.project,
        _ => None,
    }?;
    Some(bare(&project.key?, project.name))
}

fn bare(id: &str, name: Option<String>) -> Resource {
    Resource { id: id.into(), name: name.unwrap_or_else(|| id.into()), attributes: Default::default() }
}
