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
};

/// The answer has the shape of the request: one event, or a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Published {
    One(Accepted),
    Batch { data: Vec<Accepted> },
}

/// A larger body is read on a thread of its own, so that it holds up no other request.
const INLINE_BYTES: usize = 64 << 10;

pub async fn publish(app: &App, permit: Within<EventPublish>, form: Form, body: Vec<u8>) -> Result<Published> {
    read_and_commit(app, permit.organization, body, move |body, catalog| read::events(body, &form, catalog)).await
}

pub(super) async fn read_and_commit(
    app: &App,
    organization: OrganizationSerial,
    body: Vec<u8>,
    read: impl FnOnce(&[u8], &Catalog) -> Result<Posted> + Send + 'static,
) -> Result<Published> {
    let (catalog, is_small) = (app.catalog().await?, body.len() <= INLINE_BYTES);
    let read = move || read(&body, &catalog);
    let posted =
        if is_small { read() } else { tokio::task::spawn_blocking(read).await.map_err(|_| Error::Stopping)? }?;

    let is_batch = posted.is_batch;
    let fan_out = app.directory.known(organization).map_or(0, |snapshot| snapshot.routes.breadth());
    let mut data = app.committer.publish(organization, posted, fan_out).await?;
    Ok(data.pop_if(|_| !is_batch).map_or(Published::Batch { data }, Published::One))
}
