use axum::extract::Request;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ArrayBuilder, OneOfBuilder, Ref, RefOr, Schema},
};

use super::{body, prelude::*};
use crate::{
    operations::events::{self, Published},
    publish::{Accepted, read::NewEvent},
};

/// One event, or an array of them.
struct Publication;

impl PartialSchema for Publication {
    fn schema() -> RefOr<Schema> {
        let event = Ref::from_schema_name(NewEvent::name());
        OneOfBuilder::new().item(event.clone()).item(ArrayBuilder::new().items(event).max_items(Some(1000))).into()
    }
}

impl ToSchema for Publication {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push((NewEvent::name().into(), NewEvent::schema()));
        NewEvent::schemas(schemas);
    }
}

pub fn routes() -> Routes {
    Routes::new().routes(routes!(publish))
}

/// Publish an event or a batch
///
/// Answered once it is on disk. A batch is stored whole or not at all.
#[utoipa::path(
    post, path = "/api/events", tag = "Events",
    security(("bearer" = ["event:publish"]), ("organizationKey" = ["event:publish"])),
    request_body = Publication,
    responses(
        (status = 202, body = Published, description = "Stored"),
        (status = 200, body = Accepted, description = "A single event that was stored before"),
    ),
)]
async fn publish(
    State(app): State<App>,
    permit: Within<EventPublish>,
    request: Request,
) -> Result<(StatusCode, Json<Published>)> {
    let (head, body) = request.into_parts();
    let (bytes, _room) = body::read_events(body, &app, permit.organization).await?;
    let published = match &*body::media_type(&head.headers)? {
        "application/json" => events::publish(&app, permit, bytes).await?,
        other => return Err(body::not_json(other)),
    };
    let is_repeat = matches!(published, Published::One(Accepted { duplicate: true, .. }));
    Ok((if is_repeat { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(published)))
}
