//! Publishing.

use serde::Serialize;
use utoipa::ToSchema;

use super::access::{EventPublish, Within};
use crate::{
    app::App,
    error::Result,
    publish::{Accepted, read},
};

/// The answer has the shape of the request: one event, or a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Published {
    One(Accepted),
    Batch { data: Vec<Accepted> },
}

pub async fn publish(app: &App, permit: Within<EventPublish>, body: Vec<u8>) -> Result<Published> {
    let posted = read::events(&body, &*app.catalog().await?)?;
    drop(body);
    let is_batch = posted.is_batch;
    let fan_out = app.directory.known(permit.organization).map_or(0, |snapshot| snapshot.routes.breadth());
    let mut data = app.committer.publish(permit.organization, posted, fan_out).await?;
    Ok(data.pop_if(|_| !is_batch).map_or(Published::Batch { data }, Published::One))
}
