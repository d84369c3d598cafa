use axum::{
    extract::Request,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use tidings_events::{
    accepted::Accepted,
    error::Error,
    idempotency::KeyHeader,
    publication::{Form, MAX_BODY_BYTES, NewEvent},
    trace,
};
use tidings_operations::events::{Published, Publishing};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ArrayBuilder, OneOfBuilder, Ref, RefOr, Schema},
};

use super::{body, prelude::*};
use crate::uploads::Uploads;

/// One event, or an array of them.
struct Publication;

impl PartialSchema for Publication {
    fn schema() -> RefOr<Schema> {
        let event = Ref::from_schema_name(NewEvent::name());
        OneOfBuilder::new()
            .item(event.clone())
            .item(ArrayBuilder::new().items(event).max_items(Some(1000)))
            .into()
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
/// Answered once it is on disk. A batch is stored whole or not at all. CloudEvents 1.0 are taken in structured, batch
/// and binary mode; in binary mode the attributes are `ce-` headers, and the body is data of any content type. An
/// event with the `source` and `id` of an earlier one is a duplicate, or 409 `id_conflict` if its `type` differs.
#[utoipa::path(
    post, path = "/api/events", tag = "Events",
    security(("bearer" = ["event:publish"]), ("organizationKey" = ["event:publish"])),
    params((
        "Idempotency-Key" = Option<String>, Header, min_length = 1, max_length = 255,
        description = "Makes a request safe to repeat. Within the retention, the same key with the same body and `ce-` \
                       headers stores nothing and is answered as a duplicate. With another body it is 422",
    )),
    request_body(content(
        (Publication = "application/json"),
        (Object = "application/cloudevents+json"),
        (Vec<Object> = "application/cloudevents-batch+json"),
    )),
    responses(
        (status = 202, body = Published, description = "Stored"),
        (status = 200, body = Accepted, description = "A single event that was stored before"),
    ),
)]
async fn publish(
    State(publishing): State<Arc<Publishing>>,
    State(uploads): State<Arc<Uploads>>,
    mut permit: Within<EventPublish>,
    request: Request,
) -> HttpResult<Response> {
    let (head, body) = request.into_parts();
    let body = uploads
        .read_events(
            body,
            MAX_BODY_BYTES,
            permit.organization,
            permit.place.take(),
        )
        .await?;
    let trace = trace::of_request(&head.headers);
    let key = KeyHeader::read(&head.headers)?;
    Ok(publishing
        .publish(permit, form(head.headers)?, key, trace, body)
        .await
        .map(respond)?)
}

/// The content type comes first, as in the HTTP binding: a structured event may repeat its attributes as headers.
fn form(headers: HeaderMap) -> Result<Form> {
    match &*body::media_type(&headers)? {
        "application/cloudevents+json" => Ok(Form::CloudEvent),
        "application/cloudevents-batch+json" => Ok(Form::CloudEventBatch),
        other if other.starts_with("application/cloudevents") => Err(Error::ContentType(format!(
            "Of the CloudEvents formats only JSON is supported, and not {other}"
        ))),
        _ if headers.keys().any(|name| name.as_str().starts_with("ce-")) => {
            Ok(Form::BinaryMode(headers))
        }
        "application/json" => Ok(Form::Json),
        other => Err(body::not_json(other)),
    }
}

pub(super) fn respond(published: Published) -> Response {
    let is_repeat = matches!(
        published,
        Published::One(Accepted {
            duplicate: true,
            ..
        })
    );
    let status = if is_repeat {
        StatusCode::OK
    } else {
        StatusCode::ACCEPTED
    };
    (status, Json(published)).into_response()
}
