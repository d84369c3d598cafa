//! The routes that manage sources, and the one to which their senders post.

use axum::{extract::Request, response::Response};
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, de};
use tidings_events::{accepted::Accepted, error::Error, publication::MAX_EVENT_BYTES};
use tidings_operations::{
    access::Access,
    events::PublishOutcome,
    sources::{
        CreateSource, SourceView, Sources,
        ingest::{Compression, Ingest},
    },
};
use tidings_transport::schemes::SourceScheme;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{events::publish_response, permits::count_against, prelude::*};
use crate::{listener::CallerConnection, uploads::Uploads};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSource {
    #[schema(max_length = 255)]
    name: Option<String>,
    /// How the sender signs: `skribly` or `standard`.
    #[schema(value_type = String, pattern = "^(skribly|standard)$")]
    #[serde(deserialize_with = "deserialize_scheme")]
    scheme: SourceScheme,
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

fn deserialize_scheme<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<SourceScheme, D::Error> {
    let name = String::deserialize(deserializer)?;
    SourceScheme::parse(&name).map_err(de::Error::custom)
}

impl From<NewSource> for CreateSource {
    fn from(fields: NewSource) -> Self {
        Self {
            name: fields.name,
            scheme: fields.scheme,
            secret: fields.secret,
            source: fields.source,
        }
    }
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_source, list_sources))
        .routes(routes!(get_source, delete_source))
        .routes(routes!(receive))
}

/// Create a source
///
/// Signed webhooks that another sender posts to its `url` are published in the organization.
#[utoipa::path(
    post, path = "/api/sources", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    request_body = NewSource,
    responses((status = 201, body = SourceView, description = "Created")),
)]
async fn create_source(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Body(fields): Body<NewSource>,
) -> HttpResult<(StatusCode, Json<SourceView>)> {
    let source = sources.create(permit, fields.into()).await?;
    Ok((StatusCode::CREATED, Json(source)))
}

/// List sources
#[utoipa::path(
    get, path = "/api/sources", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    params(Paging),
    responses((status = 200, body = List<SourceView>, description = "A page")),
)]
async fn list_sources(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Query(paging): Query<Paging>,
) -> HttpResult<List<SourceView>> {
    let page = sources.list(permit, paging.into_page_request()?).await?;
    Ok(List::from(page))
}

/// Get a source
#[utoipa::path(
    get, path = "/api/sources/{id}", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    responses((status = 200, body = SourceView, description = "Without its secret")),
)]
async fn get_source(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Path(id): Path<Uuid>,
) -> HttpResult<Json<SourceView>> {
    let source = sources.get(permit, id).await?;
    Ok(Json(source))
}

/// Delete a source
///
/// The events that it brought stay.
#[utoipa::path(
    delete, path = "/api/sources/{id}", tag = "Sources",
    security(("bearer" = ["source:manage"]), ("organizationKey" = ["source:manage"])),
    responses((status = 204, description = "It is gone")),
)]
async fn delete_source(
    State(sources): State<Arc<Sources>>,
    permit: Within<SourceManage>,
    Path(id): Path<Uuid>,
) -> HttpResult<StatusCode> {
    sources.delete(permit, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Receive a source's signed webhook
///
/// The signature is the credential. The body is a CloudEvent, a Tracker's delivery, a standard envelope, or
/// `{"type", "timestamp", "data"}`, under any content type, and may be compressed with gzip or deflate. The `webhook-`
/// headers may begin with `svix-` instead.
#[utoipa::path(
    post, path = "/ingest/{id}", tag = "Sources",
    params(
        ("webhook-id" = Option<String>, Header, description = "With the scheme `standard`"),
        ("webhook-timestamp" = Option<String>, Header, description = "With the scheme `standard`"),
        ("webhook-signature" = Option<String>, Header, description = "With the scheme `standard`"),
        ("X-Skribly-Signature" = Option<String>, Header, description = "With the scheme `skribly`"),
    ),
    request_body = Object,
    responses(
        (status = 202, body = Accepted, description = "Stored"),
        (status = 200, body = Accepted, description = "It was stored before"),
    ),
)]
async fn receive(
    State(access): State<Arc<Access>>,
    State(ingest): State<Arc<Ingest>>,
    State(uploads): State<Arc<Uploads>>,
    Path(id): Path<Uuid>,
    request: Request,
) -> HttpResult<Response> {
    let connection = request.extensions().get::<CallerConnection>().cloned();
    let outcome = read_and_publish(&access, &ingest, &uploads, id, request).await;

    // Anyone may know a source's URL, and must not be able to use up its organization's refusals.
    if let Some(connection) = connection
        && outcome.as_ref().is_err_and(needs_no_signature)
    {
        connection.forget_organization();
    }
    Ok(publish_response(outcome?))
}

async fn read_and_publish(
    access: &Access,
    ingest: &Ingest,
    uploads: &Uploads,
    source_id: Uuid,
    request: Request,
) -> Result<PublishOutcome> {
    let (head, body) = request.into_parts();
    let sender = ingest.find_sender(source_id).await?;
    let organization = sender.organization;
    count_against(&head, organization)?;

    let publisher_permit = access.admit_publisher(organization)?;
    let body = uploads
        .read_events(body, MAX_EVENT_BYTES, organization, Some(publisher_permit))
        .await?;

    let compression = Compression::detect(&head.headers, &body.bytes)?;
    ingest
        .receive(sender, head.headers, compression, body)
        .await
}

/// Whether a caller who cannot sign can cause this error.
fn needs_no_signature(error: &Error) -> bool {
    matches!(
        error,
        Error::Signature(_)
            | Error::UnreadableBody(_)
            | Error::UnsupportedContentType(_)
            | Error::TooLarge(_)
            | Error::BodyTimeout
            | Error::OrganizationOverQuota(_)
    )
}
