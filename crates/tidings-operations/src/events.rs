//! Publishing.

use std::sync::Arc;

use serde::Serialize;
use tidings_engine::{OrganizationSerial, routing::EventType};
use tidings_events::{
    accepted::Accepted,
    catalog::Catalog,
    error::{Error, Result},
    idempotency::{KeyHeader, RequestKey},
    publication::{self, Form, Posted},
    schema::Budget,
};
use tidings_pipeline::{catalog::CurrentCatalog, commit::Committer, quota::QuotaPermit};
use tidings_store::{Scope, Store};
use utoipa::ToSchema;

use super::access::{EventPublish, Within};

/// The answer has the shape of the request: one event, or a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Published {
    One(Accepted),
    Batch { data: Vec<Accepted> },
}

impl Published {
    fn new(mut data: Vec<Accepted>, is_batch: bool) -> Self {
        data.pop_if(|_| !is_batch)
            .map_or(Self::Batch { data }, Self::One)
    }
}

/// A request's body, with its room. Work that goes on after the caller has hung up keeps that room.
pub struct Upload {
    pub bytes: Vec<u8>,
    pub room: [Option<QuotaPermit>; 2],
}

/// A larger body, or one that takes more than a moment to check, is read on a thread of its own, so that it holds up no other request.
const INLINE_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub struct Publishing {
    pub store: Store,
    pub catalog: CurrentCatalog,
    pub committer: Arc<Committer>,
}

impl Publishing {
    pub async fn publish(
        &self,
        permit: Within<EventPublish>,
        form: Form,
        key: Option<KeyHeader>,
        trace: Option<Box<str>>,
        body: Upload,
    ) -> Result<Published> {
        let (key, body) = match key {
            Some(header) => digest(header, body)
                .await
                .map(|(key, body)| (Some(key), body))?,
            None => (None, body),
        };
        let read = move |body: &[u8], catalog: &Catalog, budget: &Budget| {
            publication::events(body, &form, catalog, budget)
        };
        let (posted, _room) = match (self.read_upload(trace, body, read).await, key) {
            (Ok((posted, room)), key) => (Posted { key, ..posted }, room),
            // The catalogue may have changed since the same request was accepted.
            (Err(refusal), Some(key)) => {
                return self.repeat(permit.organization, key).await?.ok_or(refusal);
            }
            (Err(refusal), None) => return Err(refusal),
        };
        let may_read = |event_type: &EventType| {
            permit.caller.has(Scope::EventRead) && permit.caller.visibility().allows(event_type)
        };
        self.commit(permit.organization, posted)
            .await
            .map_err(|error| error.hiding_unless(may_read))
    }

    /// The answer to a request whose key has been used. `None` if it has not.
    async fn repeat(
        &self,
        organization: OrganizationSerial,
        key: RequestKey,
    ) -> Result<Option<Published>> {
        let name = key.name.clone();
        let mut used = self
            .store
            .read(async move |tx| tx.idempotency_keys(&[(organization, name.as_str())]).await)
            .await?;
        let Some(first) = used.pop() else {
            return Ok(None);
        };
        Ok(Some(Published::new(
            key.answer_after(&first)?,
            first.answer.is_batch,
        )))
    }

    /// Returns the events with the body's room, which the caller keeps until they are stored. `trace` is the request's,
    /// for the events that have none of their own.
    pub(super) async fn read_upload(
        &self,
        trace: Option<Box<str>>,
        Upload { bytes: body, room }: Upload,
        read: impl Fn(&[u8], &Catalog, &Budget) -> Result<Posted> + Send + 'static,
    ) -> Result<(Posted, [Option<QuotaPermit>; 2])> {
        let catalog = self.catalog.get().await?;
        let at_once = (body.len() <= INLINE_BYTES)
            .then(Budget::for_a_moment)
            .and_then(|budget| Some(read(&body, &catalog, &budget)).filter(|_| !budget.is_spent()));
        let at_length = move || read(&body, &catalog, &Budget::for_request());
        let (posted, room) = match at_once {
            Some(posted) => ((posted, drop(at_length)).0, room),
            None => tokio::task::spawn_blocking(move || (at_length(), room))
                .await
                .map_err(|_| Error::Stopping)?,
        };
        let mut posted = posted?;
        posted
            .drafts
            .iter_mut()
            .filter(|draft| draft.trace.is_none())
            .for_each(|draft| draft.trace.clone_from(&trace));
        Ok((posted, room))
    }

    /// Events that have been read and checked.
    pub async fn commit(
        &self,
        organization: OrganizationSerial,
        posted: Posted,
    ) -> Result<Published> {
        let is_batch = posted.is_batch;
        let accepted = self.committer.publish(organization, posted).await?;
        Ok(Published::new(accepted, is_batch))
    }
}

async fn digest(header: KeyHeader, body: Upload) -> Result<(RequestKey, Upload)> {
    if body.bytes.len() <= INLINE_BYTES {
        return Ok((header.with_body(&body.bytes), body));
    }
    tokio::task::spawn_blocking(move || (header.with_body(&body.bytes), body))
        .await
        .map_err(|_| Error::Stopping)
}
