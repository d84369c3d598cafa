//! What came of an attempt.

use std::{error::Error, io};

use http::StatusCode;
use tidings_engine::ErrorCode;

/// As much as the receiver said, and what went wrong if anything did.
#[derive(Default)]
pub struct Reply {
    pub status: Option<u16>,
    pub retry_after: Option<String>,
    /// The start of the answer's body, with the endpoint's secrets hidden.
    pub body: Vec<u8>,
    pub failure: Option<Failure>,
}

impl Reply {
    /// Whether this machine lacked the resources to make the attempt.
    pub fn is_shortage(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.is_shortage)
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        Self {
            failure: Some(failure),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: ErrorCode,
    /// What went wrong, in plain words for the customer.
    pub message: String,
    /// This machine had no socket or memory to spare, which says nothing of the endpoint.
    pub is_shortage: bool,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        // The message may quote the receiver, and PostgreSQL cannot store U+0000.
        let message = message.into().replace('\0', "");
        Self {
            code,
            message,
            is_shortage: false,
        }
    }

    /// `step` says what failed because of `cause`.
    pub(crate) fn from_io(code: ErrorCode, step: &str, cause: &io::Error) -> Self {
        let is_shortage = matches!(
            cause.raw_os_error(),
            Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM)
        );
        Self {
            is_shortage,
            ..Self::new(code, format!("{step}: {cause}"))
        }
    }

    /// `None` if the status is a success.
    pub(crate) fn from_status(status: u16) -> Option<Self> {
        if (200..300).contains(&status) {
            return None;
        }

        let mut message = format!("The endpoint answered {status}");
        if let Some(reason) = StatusCode::from_u16(status)
            .ok()
            .and_then(|code| code.canonical_reason())
        {
            message += " ";
            message += reason;
        }
        if (300..400).contains(&status) {
            message += "; redirects are not followed";
        }
        Some(Self::new(ErrorCode::HttpStatus, message))
    }
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        let message = if error.is_parse() {
            format!("The endpoint's answer is not valid HTTP: {error}")
        } else if let Some(cause) = error.source()
            && !error.is_canceled()
        {
            format!("The connection broke before the endpoint answered: {cause}")
        } else {
            "The endpoint closed the connection without answering".into()
        };
        Self::new(ErrorCode::Connection, message)
    }
}
