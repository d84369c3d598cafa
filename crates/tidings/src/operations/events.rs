//! Publishing.

use serde::Serialize;
use tidings_engine::OrganizationSerial;
use utoipa::ToSchema;

use super::access::{EventPublish, Within};
use crate::{
    app::App,
    catalog::Catalog,
    error::{Error, Result},
    publish::{
        Accepted,
        read::{self, Form, Posted},
    },
    quota::Portion,
    schema::Budget,
};

/// The answer has the shape of the request: one event, or a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Published {
    One(Accepted),
    Batch { data: Vec<Accepted> },
}

/// A request's body, with its room. Work that goes on after the caller has hung up keeps that room.
pub struct Upload {
    pub bytes: Vec<u8>,
    pub room: [Option<Portion>; 2],
}

/// A larger body, or one that takes more than a moment to check, is read on a thread of its own, so that it holds up no other request.
const INLINE_BYTES: usize = 64 << 10;

pub async fn publish(
    app: &App,
    permit: Within<EventPublish>,
    form: Form,
    trace: Option<Box<str>>,
    body: Upload,
) -> Result<Published> {
    read_and_commit(app, permit.organization, trace, body, move |body, catalog, budget| {
        read::events(body, &form, catalog, budget)
    })
    .await
}

/// `trace` is the request's, for the events that have none of their own.
pub(super) async fn read_and_commit(
    app: &App,
    organization: OrganizationSerial,
    trace: Option<Box<str>>,
    Upload { bytes: body, room }: Upload,
    read: impl Fn(&[u8], &Catalog, &Budget) -> Result<Posted> + Send + 'static,
) -> Result<Published> {
    let catalog = app.catalog().await?;
    let at_once = (body.len() <= INLINE_BYTES)
        .then(Budget::for_a_moment)
        .and_then(|budget| Some(read(&body, &catalog, &budget)).filter(|_| !budget.is_spent()));
    let at_length = move || read(&body, &catalog, &Budget::for_request());
    let (posted, _room) = match at_once {
        Some(posted) => ((posted, drop(at_length)).0, room),
        None => tokio::task::spawn_blocking(move || (at_length(), room)).await.map_err(|_| Error::Stopping)?,
    };
    let mut posted = posted?;
    posted.drafts.iter_mut().filter(|draft| draft.trace.is_none()).for_each(|draft| draft.trace.clone_from(&trace));
    commit(app, organization, posted).await
}

/// Events that have been read and checked.
pub async fn commit(app: &App, organization: OrganizationSerial, posted: Posted) -> Result<Published> {
    let is_batch = posted.is_batch;
    let fan_out = app.directory.known(organization).map_or(0, |snapshot| snapshot.routes.breadth());
    let mut data = app.committer.publish(organization, posted, fan_out).await?;
    Ok(data.pop_if(|_| !is_batch).map_or(Published::Batch { data }, Published::One))
}
