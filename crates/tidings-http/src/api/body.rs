//! Bodies: reading one within its bounds, and answering a `PUT`.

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

pub const MAX_BYTES: usize = 256 << 10;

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
    type Rejection = HttpError;

    async fn from_request(request: Request, _: &S) -> HttpResult<Self> {
        let (head, body) = request.into_parts();
        let bytes = read_small(body, MAX_BYTES).await?;
        Ok(match &*media_type(&head.headers)? {
            _ if bytes.is_empty() => json::object("{}"),
            "application/json" | "application/merge-patch+json" => {
                json::object(json::text(&bytes)?)
            }
            other => Err(not_json(other)),
        }
        .map(Self)?)
    }
}

/// The answer to a `PUT`: 201 if it created something, and else 200.
pub struct Saved<T>(pub Put<T>);

impl<T: Serialize> IntoResponse for Saved<T> {
    fn into_response(self) -> Response {
        (
            if self.0.created {
                StatusCode::CREATED
            } else {
                StatusCode::OK
            },
            Json(self.0.value),
        )
            .into_response()
    }
}

/// The body of a route that takes none: empty, or `{}`.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}
