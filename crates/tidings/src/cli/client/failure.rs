//! Why a call gave no result.

use std::{collections::BTreeMap, error::Error, time::Duration};

use http::{StatusCode, header, response::Parts};
use serde::Deserialize;
use tidings_engine::health::{HealthRules, ReceiverSignal};

use crate::cli::{exit::Exit, output::plain};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Usage(&'static str),
    /// Nothing was sent.
    #[error("cannot reach {server}: {why}")]
    Unreachable { server: String, why: String },
    #[error("{server} did not answer: {why}")]
    Unanswered { server: String, why: String },
    #[error("the answer of {server} is not that of a Tidings server; check --url")]
    Foreign { server: String },
    #[error("{}", plain(&problem.detail))]
    Refused {
        status: StatusCode,
        problem: Problem,
        retry_after: Option<Duration>,
    },
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub detail: String,
    /// Empty if something in front of the server answered.
    pub code: String,
    #[serde(default)]
    pub errors: BTreeMap<String, Vec<String>>,
    pub oldest_sequence: Option<i64>,
}

/// The innermost, which says the most and has no URL in it.
pub fn cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

impl Failure {
    pub(super) fn of(
        Parts {
            status, headers, ..
        }: &Parts,
        body: &[u8],
    ) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let problem = serde_json::from_slice(body).unwrap_or_else(|_| {
            let detail = match header(header::LOCATION) {
                Some(to) => {
                    format!("the server redirects to {to}, where the key is not sent; check --url")
                }
                None => format!("the server, or something in front of it, answered {status}"),
            };
            Problem {
                detail,
                ..Problem::default()
            }
        });
        if problem.errors.contains_key("x-organization-id") {
            return Self::Usage("an operator key needs --organization or TIDINGS_ORGANIZATION");
        }
        let (rules, now) = (
            HealthRules {
                honor_retry_after: true,
                auto_disable: false,
            },
            jiff::Timestamp::now().into(),
        );
        let retry_after =
            match rules.signal(Some(status.as_u16()), header(header::RETRY_AFTER), now) {
                Some(ReceiverSignal::WaitUntil(then)) => Some(then.since(now)),
                _ => None,
            };
        Self::Refused {
            status: *status,
            problem,
            retry_after,
        }
    }

    pub fn exit(&self) -> Exit {
        match self {
            Self::Usage(_) => Exit::Usage,
            Self::Unreachable { .. } | Self::Unanswered { .. } => Exit::Unavailable,
            Self::Foreign { .. } => Exit::Failed,
            Self::Refused {
                status, problem, ..
            } => match status.as_u16() {
                401 | 403 => Exit::Denied,
                // A script may take 4 as proof that something is not there, which only Tidings can
                // give.
                404 | 410 if !problem.code.is_empty() => Exit::Absent,
                408 | 429 | 500.. => Exit::Unavailable,
                _ => Exit::Failed,
            },
        }
    }

    pub(super) fn is_from_elsewhere(&self) -> bool {
        match self {
            Self::Refused {
                status, problem, ..
            } => *status == StatusCode::NOT_FOUND && problem.code.is_empty(),
            other => matches!(other, Self::Foreign { .. }),
        }
    }

    /// Whether the request may have been carried out all the same.
    pub fn leaves_doubt(&self) -> bool {
        match self {
            Self::Usage(_) | Self::Unreachable { .. } => false,
            Self::Unanswered { .. } | Self::Foreign { .. } => true,
            Self::Refused { status, .. } => status.is_server_error(),
        }
    }
}
