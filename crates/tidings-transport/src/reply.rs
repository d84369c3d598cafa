//! What came of an attempt.

use std::io;

use http::StatusCode;
use tidings_engine::ErrorCode;

use crate::system_error;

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
    /// Why this machine could not make the attempt, if it could not.
    pub fn own_fault(&self) -> Option<OwnFault> {
        self.failure.as_ref()?.own_fault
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
    pub own_fault: Option<OwnFault>,
}

/// A cause of failure that lies with this machine, and so says nothing of the endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnFault {
    /// The system had no socket or memory to spare.
    Shortage,
    /// The request could not be made, or not in time.
    NoRequest,
}

impl Failure {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        // The message may quote the receiver, and PostgreSQL cannot store U+0000.
        let message = message.into().replace('\0', "");
        Self {
            code,
            message,
            own_fault: None,
        }
    }

    pub fn no_request(message: impl Into<String>) -> Self {
        Self {
            own_fault: Some(OwnFault::NoRequest),
            ..Self::new(ErrorCode::Connection, message)
        }
    }

    /// `step` says what failed because of `cause`.
    pub(crate) fn from_io(code: ErrorCode, step: &str, cause: &io::Error) -> Self {
        Self {
            own_fault: system_error::is_shortage(cause).then_some(OwnFault::Shortage),
            ..Self::new(code, format!("{step}: {}", system_error::describe(cause)))
        }
    }

    /// `status` is not a success. `redirect_target` is where a redirect led, if that is known.
    pub(crate) fn from_status(status: u16, redirect_target: Option<&str>) -> Self {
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
            // The URL comes last, so that no punctuation is copied with it.
            if let Some(target) = redirect_target {
                message += ". It led to ";
                message += target;
            }
        }
        Self::new(ErrorCode::HttpStatus, message)
    }
}
