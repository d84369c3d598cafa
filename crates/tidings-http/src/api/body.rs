//! The API's JSON bodies: the extractor that reads a request's, and the response to a `PUT`.

use axum::{
    Json,
    extract::{FromRequest, Request},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Serialize, de::DeserializeOwned};
use tidings_events::{
    error::{Error, Result},
    input::json,
};
use tidings_operations::Put;

use crate::{
    problem::{HttpError, HttpResult},
    uploads::read_small,
};

/// The largest body that [`Body`] accepts. The routes that take events have limits of their own.
pub const MAX_BYTES: usize = 256 << 10;

/// Extracts a body that is a JSON object. An empty body is read as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> HttpResult<Self> {
        let (head, body) = request.into_parts();
        let bytes = read_small(&head.extensions, body, MAX_BYTES).await?;

        let text = match media_type(&head.headers)?.as_str() {
            _ if bytes.is_empty() => "{}",
            "application/json" | "application/merge-patch+json" => json::body_text(&bytes)?,
            other => return Err(not_json(other).into()),
        };
        Ok(Self(json::parse_object(text)?))
    }
}

/// The body of a route that takes none: empty, or `{}`.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

/// Returns the request's media type, in lower case and without parameters, or an empty string if it
/// has none. A compressed body is an error.
pub fn media_type(headers: &HeaderMap) -> Result<String> {
    let encoding = headers.get(header::CONTENT_ENCODING);
    if encoding.is_some_and(|encoding| encoding != "identity") {
        return Err(Error::UnsupportedContentType(
            "A compressed body is not supported; send it without Content-Encoding".into(),
        ));
    }

    let content_type = headers
        .get(header::CONTENT_TYPE)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default();
    let without_parameters = content_type.split(';').next().unwrap_or_default();
    Ok(without_parameters.trim().to_ascii_lowercase())
}

/// The error for a body that should be JSON, but has the media type `found`.
pub fn not_json(found: &str) -> Error {
    let found = if found.is_empty() { "missing" } else { found };
    Error::UnsupportedContentType(format!(
        "Send `Content-Type: application/json`; the content type was {found}"
    ))
}

/// The response to a `PUT`: 201 if it created something, and otherwise 200.
pub struct Saved<T>(pub Put<T>);

impl<T: Serialize> IntoResponse for Saved<T> {
    fn into_response(self) -> Response {
        let Self(put) = self;
        let status = if put.created {
            StatusCode::CREATED
        } else {
            StatusCode::OK
        };
        (status, Json(put.value)).into_response()
    }
}
