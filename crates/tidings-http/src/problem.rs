//! The one place where errors become answers: `application/problem+json`, RFC 9457.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tidings_events::error::{EarlierEvent, Error, Findings};
use tidings_store::StoreError;
use utoipa::ToSchema;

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
    pub errors: Option<Findings>,
    /// With `cursor_expired`: the oldest sequence that is kept.
    #[serde(rename = "oldestSequence", skip_serializing_if = "Option::is_none")]
    oldest_sequence: Option<i64>,
    /// With `id_conflict`: the event that has the id, if the caller may read it.
    #[serde(rename = "earlierEvent", skip_serializing_if = "Option::is_none")]
    #[schema(inline)]
    earlier_event: Option<EarlierEvent>,
}

/// What a handler or an extractor returns.
pub type HttpResult<T> = Result<T, HttpError>;

/// An error on its way to becoming an answer.
pub struct HttpError(pub Error);

impl<E: Into<Error>> From<E> for HttpError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (status, code) = match &error {
            Error::Unreadable(_) => (StatusCode::BAD_REQUEST, "unreadable_body"),
            Error::Unauthenticated(_) | Error::Signature(_) => {
                (StatusCode::UNAUTHORIZED, "unauthorized")
            }
            Error::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Error::PlanRequired => (StatusCode::FORBIDDEN, "plan_required"),
            Error::EndpointLimit(_) => (StatusCode::FORBIDDEN, "endpoint_limit"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Error::Method => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Error::Timeout => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
            Error::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Error::IdConflict(_) => (StatusCode::CONFLICT, "id_conflict"),
            Error::Expired { .. } => (StatusCode::GONE, "cursor_expired"),
            Error::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Error::ContentType(_) => (
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "unsupported_content_type",
            ),
            Error::Invalid(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid"),
            Error::TooMany { .. } | Error::OverShare(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "too_many_requests")
            }
            Error::Overloaded(_) | Error::Stopping | Error::Store(StoreError::Unavailable(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Error::Restored => (StatusCode::SERVICE_UNAVAILABLE, "restored"),
            Error::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        };
        let detail = match &error {
            Error::Store(error) => {
                tracing::error!(%error, "a request failed");
                "The store could not carry this out. The server's log has the cause".into()
            }
            other => other.to_string(),
        };
        let oldest_sequence = if let Error::Expired { oldest } = error {
            Some(oldest)
        } else {
            None
        };
        let (errors, earlier_event) = match error {
            Error::Invalid(findings) => (Some(findings), None),
            Error::IdConflict(conflict) => {
                let field = conflict
                    .index
                    .map_or_else(|| "id".into(), |index| format!("[{index}].id"));
                let mut findings = Findings::default();
                findings.add(field, "is that of an earlier event of another type");
                (Some(findings), conflict.earlier)
            }
            _ => (None, None),
        };
        let title = status.canonical_reason().unwrap_or_default();
        Problem {
            status: status.as_u16(),
            title,
            detail,
            code,
            errors,
            oldest_sequence,
            earlier_event,
        }
    }
}

impl Problem {
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let wait = if let Error::TooMany { seconds, .. } = self.0 {
            seconds
        } else {
            1
        };
        let problem = Problem::from(self.0);
        let status = problem.status();
        let mut response = (status, Json(&problem)).into_response();
        // The console makes a page of it.
        response.extensions_mut().insert(problem);

        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        // These may come before the request's body is read, and the connection cannot be used again
        // then.
        if matches!(status.as_u16(), 401 | 403 | 429 | 503) {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        match status {
            StatusCode::UNAUTHORIZED => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, wait.into())
            }
            _ => None,
        };
        response
    }
}
