//! The one place where errors become answers: `application/problem+json`, RFC 9457.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use tidings_store::StoreError;
use utoipa::ToSchema;

use crate::{
    error::{EarlierEvent, Error},
    input::Findings,
};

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

impl Error {
    pub fn into_problem(self) -> Problem {
        let (status, code) = match &self {
            Self::Unreadable(_) => (StatusCode::BAD_REQUEST, "unreadable_body"),
            Self::Unauthenticated(_) | Self::Signature(_) => {
                (StatusCode::UNAUTHORIZED, "unauthorized")
            }
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::PlanRequired => (StatusCode::FORBIDDEN, "plan_required"),
            Self::EndpointLimit(_) => (StatusCode::FORBIDDEN, "endpoint_limit"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::Method => (StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed"),
            Self::Timeout => (StatusCode::REQUEST_TIMEOUT, "request_timeout"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::IdConflict(_) => (StatusCode::CONFLICT, "id_conflict"),
            Self::Expired { .. } => (StatusCode::GONE, "cursor_expired"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::ContentType(_) => (
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "unsupported_content_type",
            ),
            Self::Invalid(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid"),
            Self::TooMany { .. } | Self::OverShare(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "too_many_requests")
            }
            Self::Overloaded(_) | Self::Stopping | Self::Store(StoreError::Unavailable(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::Restored => (StatusCode::SERVICE_UNAVAILABLE, "restored"),
            Self::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        };
        let detail = match &self {
            Self::Store(error) => {
                tracing::error!(%error, "a request failed");
                "The store could not carry this out. The server's log has the cause".into()
            }
            other => other.to_string(),
        };
        let oldest_sequence = if let Self::Expired { oldest } = self {
            Some(oldest)
        } else {
            None
        };
        let (errors, earlier_event) = match self {
            Self::Invalid(findings) => (Some(findings), None),
            Self::IdConflict(conflict) => {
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

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let wait = if let Self::TooMany { seconds, .. } = self {
            seconds
        } else {
            1
        };
        let problem = self.into_problem();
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
