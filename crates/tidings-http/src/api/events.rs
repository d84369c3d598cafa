//! The route that publishes events. Those that read them are in [`stream`](super::stream).

use axum::{
    extract::Request,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tidings_events::{
    accepted::Accepted,
    error::Error,
    idempotency::KeyHeader,
    publication::{ContentMode, MAX_BODY_BYTES, NewEvent},
    trace,
};
use tidings_operations::events::{PublishCommand, PublishOutcome, Publishing};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ArrayBuilder, OneOfBuilder, Ref, RefOr, Schema},
};

use super::{body, prelude::*};
use crate::uploads::Uploads;

/// Describes the request's body in the OpenAPI document: one event, or an array of them.
struct Publication;

impl PartialSchema for Publication {
    fn schema() -> RefOr<Schema> {
        let event = Ref::from_schema_name(NewEvent::name());
        let batch = ArrayBuilder::new()
            .items(event.clone())
            .max_items(Some(1000));
        OneOfBuilder::new().item(event).item(batch).into()
    }
}

impl ToSchema for Publication {
    fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push((NewEvent::name().into(), NewEvent::schema()));
        NewEvent::schemas(schemas);
    }
}

/// The answer has the shape of the request: one event, or a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Published {
    One(Accepted),
    Batch { data: Vec<Accepted> },
}

impl From<PublishOutcome> for Published {
    fn from(outcome: PublishOutcome) -> Self {
        let mut events = outcome.events;
        if !outcome.is_batch
            && let Some(event) = events.pop()
        {
            return Self::One(event);
        }
        Self::Batch { data: events }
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
    let publisher_permit = permit.quota_permit.take();
    let body = uploads
        .read_events(body, MAX_BODY_BYTES, permit.organization, publisher_permit)
        .await?;

    let command = PublishCommand {
        trace: trace::from_headers(&head.headers),
        idempotency_key: KeyHeader::from_headers(&head.headers)?,
        content_mode: content_mode(head.headers)?,
        body,
    };
    let outcome = publishing.publish(permit, command).await?;
    Ok(publish_response(outcome))
}

/// Says how a request's events are encoded. The content type takes precedence over `ce-` headers,
/// as in the CloudEvents HTTP binding, since a structured event may repeat its attributes as
/// headers.
fn content_mode(headers: HeaderMap) -> Result<ContentMode> {
    match &*body::media_type(&headers)? {
        "application/cloudevents+json" => Ok(ContentMode::CloudEvent),
        "application/cloudevents-batch+json" => Ok(ContentMode::CloudEventBatch),
        other if other.starts_with("application/cloudevents") => {
            Err(Error::UnsupportedContentType(format!(
                "Of the CloudEvents formats only JSON is supported, and not {other}"
            )))
        }
        _ if headers.keys().any(|name| name.as_str().starts_with("ce-")) => {
            Ok(ContentMode::BinaryMode(headers))
        }
        "application/json" => Ok(ContentMode::Json),
        other => Err(body::not_json(other)),
    }
}

/// Responds with 200 to a single event that was stored before, and with 202 to anything else.
pub(super) fn publish_response(outcome: PublishOutcome) -> Response {
    let published = Published::from(outcome);
    let is_duplicate = matches!(&published, Published::One(event) if event.duplicate);
    let status = if is_duplicate {
        StatusCode::OK
    } else {
        StatusCode::ACCEPTED
    };
    (status, Json(published)).into_response()
}
