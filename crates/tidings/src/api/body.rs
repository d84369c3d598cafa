//! Bodies: reading one within its bounds, and answering a `PUT`.

use std::time::Duration;

use axum::{
    Json,
    extract::{FromRequest, Request},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use serde::{Serialize, de::DeserializeOwned};
use tidings_engine::OrganizationSerial;
use tokio::time::{Instant, timeout_at};

use crate::{
    app::App,
    error::{Error, Result},
    input::json,
    operations::{Put, events::Upload},
    quota::{PATIENCE, Portion},
};

pub const MAX_BYTES: usize = 256 << 10;
const TIMEOUT: Duration = Duration::from_secs(60);
/// A client that is cut off while it sends never reads the answer, so a body up to this size is
/// heard out first.
const MAX_DISCARDED_BYTES: usize = 64 << 20;
/// A body up to this size needs no room in the quota: the limit on requests in progress bounds
/// those.
const SMALL_BYTES: usize = 64 << 10;

/// Reads events, which may be large. `place` is the request's, among the organization's publishers.
pub async fn read_events(
    body: axum::body::Body,
    limit: usize,
    app: &App,
    organization: OrganizationSerial,
    place: Option<Portion>,
) -> Result<Upload> {
    let expected = body
        .size_hint()
        .exact()
        .map_or(limit, |length| length as usize);
    let mut portion = None;
    let make_room = async {
        app.quotas
            .bodies
            .take_within(PATIENCE, organization, expected)
            .await
            .map(|taken| portion = Some(taken))
    };
    Ok(Upload {
        bytes: read(body, limit, make_room).await?,
        room: [place, portion],
    })
}

/// Reads a body that is too small to need room in the quota.
pub async fn read_small(body: axum::body::Body, limit: usize) -> Result<Vec<u8>> {
    read(body, limit, async { Ok(()) }).await
}

/// `make_room` is awaited once the body turns out not to be small.
async fn read(
    mut body: axum::body::Body,
    limit: usize,
    make_room: impl Future<Output = Result<()>>,
) -> Result<Vec<u8>> {
    let too_large = || match limit >> 20 {
        0 => Error::TooLarge(format!("The body may be at most {} KiB", limit >> 10)),
        mebibytes => Error::TooLarge(format!("The body may be at most {mebibytes} MiB")),
    };
    if body.size_hint().lower() > MAX_DISCARDED_BYTES as u64 {
        return Err(too_large());
    }
    let (mut bytes, mut length, mut make_room, mut deadline) =
        (Vec::new(), 0, Some(make_room), Instant::now() + TIMEOUT);
    while length <= MAX_DISCARDED_BYTES
        && let Some(frame) = timeout_at(deadline, body.frame())
            .await
            .map_err(|_| Error::Timeout)?
    {
        let frame = frame.map_err(|error| {
            Error::Unreadable(format!("The body did not arrive whole: {error}"))
        })?;
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        if let Some(make_room) = make_room.take_if(|_| length > SMALL_BYTES) {
            make_room.await?;
            deadline = Instant::now() + TIMEOUT;
        }
        if length <= limit {
            bytes.extend_from_slice(&data);
        }
    }
    if length <= limit {
        Ok(bytes)
    } else {
        Err(too_large())
    }
}

/// In lower case and without parameters; empty if there is none.
pub fn media_type(headers: &HeaderMap) -> Result<String> {
    if headers
        .get(header::CONTENT_ENCODING)
        .is_some_and(|coding| coding != "identity")
    {
        return Err(Error::ContentType(
            "A compressed body is not supported; send it without Content-Encoding".into(),
        ));
    }
    let value = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    Ok(value
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase())
}

pub fn not_json(found: &str) -> Error {
    let found = if found.is_empty() { "missing" } else { found };
    Error::ContentType(format!(
        "Send `Content-Type: application/json`; the content type was {found}"
    ))
}

/// A JSON object. No body at all is read as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let (head, body) = request.into_parts();
        let bytes = read_small(body, MAX_BYTES).await?;
        match &*media_type(&head.headers)? {
            _ if bytes.is_empty() => json::object("{}"),
            "application/json" | "application/merge-patch+json" => {
                json::object(json::text(&bytes)?)
            }
            other => Err(not_json(other)),
        }
        .map(Self)
    }
}

impl<T: Serialize> IntoResponse for Put<T> {
    fn into_response(self) -> Response {
        (
            if self.created {
                StatusCode::CREATED
            } else {
                StatusCode::OK
            },
            Json(self.value),
        )
            .into_response()
    }
}

/// The body of a route that takes none: empty, or `{}`.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}
