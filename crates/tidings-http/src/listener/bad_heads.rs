//! Answers a request whose head is malformed or too large with a problem, like any other error.
//!
//! hyper refuses such a request by itself, with a status and no body, and has no hook for that. So
//! its socket holds back whatever it writes while no response of the router's is under way, which
//! can only be such a refusal.

use axum::http::StatusCode;
use uuid::Uuid;

use super::REQUEST_ID;
use crate::problem::Problem;

/// Limits a request's first line and headers together.
pub(super) const MAX_HEAD_BYTES: usize = 128 << 10;

/// Reads the status from the start of a response, such as `HTTP/1.1 414 URI Too Long`.
pub(super) fn status_of(response: &[u8]) -> Option<StatusCode> {
    let digits = response.split(|&byte| byte == b' ').nth(1)?;
    StatusCode::from_bytes(digits).ok()
}

/// Returns the whole response that takes the place of hyper's refusal.
pub(super) fn response(status: StatusCode) -> String {
    let body = serde_json::to_string(&problem(status)).expect("its keys are strings");
    format!(
        "HTTP/1.1 {status}\r\n\
         content-type: application/problem+json\r\n\
         content-length: {length}\r\n\
         cache-control: no-store\r\n\
         connection: close\r\n\
         {REQUEST_ID}: {id}\r\n\
         \r\n\
         {body}",
        length = body.len(),
        id = Uuid::now_v7(),
    )
}

/// The limits on the URL and on the number of headers are hyper's.
fn problem(status: StatusCode) -> Problem {
    match status {
        StatusCode::URI_TOO_LONG => {
            let detail = "A request's path and query may be at most 65,534 bytes";
            Problem::new(StatusCode::URI_TOO_LONG, "too_large", detail.into())
        }
        StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => {
            let detail = "A request's head, with its URL, may be at most 128 KiB and have at most \
                          100 headers";
            Problem::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "too_large",
                detail.into(),
            )
        }
        _ => {
            let detail = "The request's first line or one of its headers is not valid HTTP/1.1";
            Problem::new(StatusCode::BAD_REQUEST, "unreadable_request", detail.into())
        }
    }
}
