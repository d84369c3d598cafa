//! How far an attempt has come, which is all that is left of it when its time runs out.

use std::time::Duration;

use tidings_engine::ErrorCode;

use crate::{reply::Failure, response::Response};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Resolving,
    Connecting,
    Handshaking,
    /// There is a connection, and the request or the rest of its body is being made.
    Preparing,
    Sending,
    /// All of the request has been sent that can be.
    Receiving,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub stage: Stage,
    pub response: Response,
}

impl Progress {
    /// What it means that the time has run out here. A status decides the attempt however slow the
    /// rest is, except that a success counts only if the whole request was sent.
    pub fn at_timeout(&self, timeout: Duration) -> Result<(), Failure> {
        if let Some(head) = &self.response.head
            && (self.stage == Stage::Receiving || !head.is_success())
        {
            return Ok(());
        }

        let what = match self.stage {
            Stage::Resolving => "The endpoint's name was not resolved",
            Stage::Connecting => "The endpoint did not accept a connection",
            Stage::Handshaking => "The endpoint did not finish the TLS handshake",
            Stage::Preparing => {
                return Err(Failure::no_request("The request was not made in time"));
            }
            Stage::Sending => "The endpoint did not read the whole request",
            Stage::Receiving => "The endpoint did not answer",
        };
        let advice = match self.stage {
            Stage::Connecting => ". Check that it is running, and that no firewall drops us",
            Stage::Handshaking => ". Check that this port serves HTTPS",
            _ => "",
        };
        let seconds = timeout.as_secs_f64();
        let message = format!("{what} within {seconds} s{advice}");
        Err(Failure::new(ErrorCode::Timeout, message))
    }
}
