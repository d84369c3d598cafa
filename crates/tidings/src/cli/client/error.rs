//! The ways in which a call to the API can fail, and what each means for the command.

use std::{collections::BTreeMap, error::Error, time::Duration};

use http::{StatusCode, header, response::Parts};
use serde::Deserialize;
use tidings_engine::health::{HealthRules, ReceiverSignal};

use crate::cli::{exit::Exit, output::escape_controls};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The command's arguments do not make a valid request.
    #[error("{0}")]
    Usage(&'static str),
    /// No connection could be made, so nothing was sent.
    #[error("cannot reach {server}: {why}")]
    Unreachable { server: String, why: String },
    /// The request may have been sent, but no complete response came.
    #[error("{server} did not answer: {why}")]
    NoResponse { server: String, why: String },
    /// The response has a success status, but not the body that Tidings would send.
    #[error("the answer of {server} is not that of a Tidings server; check --url")]
    UnexpectedBody { server: String },
    /// The response has a status other than a success.
    #[error("{}", escape_controls(&problem.detail))]
    Rejected {
        status: StatusCode,
        problem: Problem,
        retry_after: Option<Duration>,
    },
}

/// The problem+json body of an error response.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub detail: String,
    /// The API's error code. It is empty if the response came from something in front of the
    /// server.
    pub code: String,
    /// What is wrong with the request, by the path of the field.
    #[serde(default)]
    pub errors: BTreeMap<String, Vec<String>>,
    /// The oldest event that is still kept, if the request asked for events that have expired.
    pub oldest_sequence: Option<i64>,
}

impl ClientError {
    /// Interprets a response whose status is not a success.
    pub(super) fn from_response(head: &Parts, body: &[u8]) -> Self {
        let problem = serde_json::from_slice(body).unwrap_or_else(|_| Problem::from_head(head));
        if problem.errors.contains_key("x-organization-id") {
            return Self::Usage("an operator key needs --organization or TIDINGS_ORGANIZATION");
        }
        Self::Rejected {
            status: head.status,
            problem,
            retry_after: parse_retry_after(head),
        }
    }

    pub fn exit(&self) -> Exit {
        match self {
            Self::Usage(_) => Exit::Usage,
            Self::Unreachable { .. } | Self::NoResponse { .. } => Exit::Unavailable,
            Self::UnexpectedBody { .. } => Exit::Failed,
            Self::Rejected {
                status, problem, ..
            } => match status.as_u16() {
                401 | 403 => Exit::Denied,
                // A script may take this exit code as proof that something does not exist. Only
                // Tidings can say that, so a proxy's 404 does not count.
                404 | 410 if problem.is_from_tidings() => Exit::NotFound,
                408 | 429 | 500.. => Exit::Unavailable,
                _ => Exit::Failed,
            },
        }
    }

    /// Whether the request may have been carried out in spite of the error.
    pub fn may_have_succeeded(&self) -> bool {
        match self {
            Self::Usage(_) | Self::Unreachable { .. } => false,
            Self::NoResponse { .. } | Self::UnexpectedBody { .. } => true,
            Self::Rejected { status, .. } => status.is_server_error(),
        }
    }

    /// Whether the response is a page or a 404 of something other than Tidings.
    pub(super) fn is_from_another_server(&self) -> bool {
        match self {
            Self::Rejected {
                status, problem, ..
            } => *status == StatusCode::NOT_FOUND && !problem.is_from_tidings(),
            Self::UnexpectedBody { .. } => true,
            Self::Usage(_) | Self::Unreachable { .. } | Self::NoResponse { .. } => false,
        }
    }

    /// How long the response asked the caller to wait before it tries again.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Rejected { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

impl Problem {
    /// Describes a response whose body is not one of the API's problems.
    fn from_head(head: &Parts) -> Self {
        let detail = match header_text(head, header::LOCATION) {
            Some(to) => {
                format!("the server redirects to {to}, where the key is not sent; check --url")
            }
            None => format!(
                "the server, or something in front of it, answered {}",
                head.status
            ),
        };
        Self {
            detail,
            ..Self::default()
        }
    }

    fn is_from_tidings(&self) -> bool {
        !self.code.is_empty()
    }
}

/// Returns the message of the innermost error, which says the most and has no URL in it.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    match error.source() {
        Some(source) => root_cause(source),
        None => error.to_string(),
    }
}

/// Reads `Retry-After` by the same rules that the server applies to a receiver's response.
fn parse_retry_after(head: &Parts) -> Option<Duration> {
    let rules = HealthRules {
        honor_retry_after: true,
        auto_disable: false,
    };
    let now = jiff::Timestamp::now().into();
    let value = header_text(head, header::RETRY_AFTER);
    match rules.signal(Some(head.status.as_u16()), value, now) {
        Some(ReceiverSignal::WaitUntil(time)) => Some(time.since(now)),
        _ => None,
    }
}

fn header_text(head: &Parts, name: header::HeaderName) -> Option<&str> {
    head.headers.get(name)?.to_str().ok()
}
