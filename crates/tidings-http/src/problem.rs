//! The one place where errors become responses: `application/problem+json`, RFC 9457.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tidings_events::error::{EarlierEvent, Error, FieldErrors};
use tidings_store::StoreError;
use utoipa::ToSchema;

/// The `Retry-After` of a 429 or 503 whose error does not say how long to wait.
const DEFAULT_RETRY_AFTER_SECONDS: u64 = 1;

// The body of an error response. Its doc comments are part of the OpenAPI document.
#[derive(Clone, Serialize, ToSchema)]
pub struct Problem {
    status: u16,
    title: &'static str,
    /// For people. Its wording may change.
    pub detail: String,
    /// For programs. Later releases may add values.
    pub code: &'static str,
    /// With 422 and with `id_conflict`: what is wrong, by field.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, Vec<String>>>)]
    pub errors: Option<FieldErrors>,
    /// With `cursor_expired`: the oldest sequence that is kept.
    #[serde(rename = "oldestSequence", skip_serializing_if = "Option::is_none")]
    oldest_sequence: Option<i64>,
    /// With `id_conflict`: the event that has the id, if the caller may read it.
    #[serde(rename = "earlierEvent", skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    earlier_event: Option<EarlierEvent>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, code: &'static str, detail: String) -> Self {
        Self {
            status: status.as_u16(),
            title: status.canonical_reason().unwrap_or_default(),
            detail,
            code,
            errors: None,
            oldest_sequence: None,
            earlier_event: None,
        }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, code) = status_and_code(&error);
        let detail = match &error {
            Error::Store(error) => {
                tracing::error!(%error, "a request failed");
                "The store could not carry this out. The server's log has the cause".into()
            }
            other => other.to_string(),
        };
        let mut problem = Problem::new(status, code, detail);

        match error {
            Error::CursorExpired { oldest } => problem.oldest_sequence = Some(oldest),
            Error::Invalid(field_errors) => problem.errors = Some(field_errors),
            Error::IdConflict(conflict) => {
                let field = match conflict.index {
                    Some(index) => format!("[{index}].id"),
                    None => "id".to_owned(),
                };
                let mut field_errors = FieldErrors::default();
                field_errors.add(field, "is that of an earlier event of another type");
                problem.errors = Some(field_errors);
                problem.earlier_event = conflict.earlier;
            }
            _ => {}
        }
        problem
    }
}

/// A test of the manual finds the codes by searching this file for these pairs, so they must keep
/// their shape.
fn status_and_code(error: &Error) -> (StatusCode, &'static str) {
    match error {
        Error::UnreadableBody(_) => (StatusCode::BAD_REQUEST, "unreadable_body"),
        Error::Unauthenticated(_) | Error::Signature(_) => {
            (StatusCode::UNAUTHORIZED, "unauthorized")
        }
        Error::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
        Error::PlanRequired => (StatusCode::FORBIDDEN, "plan_required"),
        Error::EndpointLimit(_) => (StatusCode::FORBIDDEN, "endpoint_limit"),
        Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
        Error::MethodNotAllowed => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
        Error::BodyTimeout => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
        Error::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
        Error::IdConflict(_) => (StatusCode::CONFLICT, "id_conflict"),
        Error::CursorExpired { .. } => (StatusCode::GONE, "cursor_expired"),
        Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
        Error::UnsupportedContentType(_) => (
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_content_type",
        ),
        Error::Invalid(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid"),
        Error::RateLimited { .. } | Error::OrganizationOverQuota(_) => {
            (StatusCode::TOO_MANY_REQUESTS, "too_many_requests")
        }
        Error::Overloaded(_) | Error::Stopping | Error::Store(StoreError::Unavailable(_)) => {
            (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
        }
        Error::HeldAfterRestore => (StatusCode::SERVICE_UNAVAILABLE, "restored"),
        Error::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
    }
}

/// What a handler or an extractor returns.
pub type HttpResult<T> = Result<T, HttpError>;

/// An error that can become a response. It exists because [`Error`] belongs to another crate.
pub struct HttpError(pub Error);

impl<E: Into<Error>> From<E> for HttpError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let retry_after_seconds = match self.0 {
            Error::RateLimited { seconds, .. } => seconds,
            _ => DEFAULT_RETRY_AFTER_SECONDS,
        };
        let problem = Problem::from(self.0);
        let status = problem.status();
        let mut response = (status, Json(&problem)).into_response();
        // The console's middleware looks for the problem here, and shows it as a page.
        response.extensions_mut().insert(problem);

        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        // These statuses may be sent before the request's body is read, and then the connection
        // cannot be used again.
        if matches!(status.as_u16(), 401 | 403 | 429 | 503) {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        match status {
            StatusCode::UNAUTHORIZED => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, retry_after_seconds.into());
            }
            _ => {}
        }
        response
    }
}
