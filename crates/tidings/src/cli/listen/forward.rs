//! Delivers one message to the developer's receiver.
//!
//! Nothing else will retry an event of the stream, so a receiver that is down or busy is waited
//! for, and the stream waits with it. Any other response is final, because a handler that is still
//! being written fails often, and must not hold back the events after it.
//!
//! The server retries a pull endpoint's delivery, so there only a receiver that cannot be reached
//! is waited for.

use std::{fmt, time::Instant};

use anyhow::Result;
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use tidings_engine::{DeliveryId, routing::EventType};
use tidings_transport::Message;
use url::Url;

use super::signer::Signer;
use crate::cli::{
    client::{Backoff, http_client_builder, root_cause},
    output::note,
};

/// How much of a response's body is kept, and printed with `--json`.
const KEPT_BYTES: usize = 4 << 10;
/// How much of the body of a rejection is printed without `--json`.
const SHOWN_CHARACTERS: usize = 200;

/// The developer's receiver, and how to call it.
pub struct Receiver {
    http: reqwest::Client,
    url: Url,
    /// The headers that every request has, besides those that the signer adds.
    headers: HeaderMap,
    signer: Signer,
}

/// The receiver's final response to one event.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    id: DeliveryId,
    sequence: i64,
    event_type: EventType,
    /// It is `None` if the receiver took the request and gave no response.
    response_code: Option<u16>,
    response_body: String,
    duration_ms: u128,
    /// Why there was no response.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip)]
    origin: Origin,
}

/// Where a message comes from, which decides who retries it.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Stream,
    PullEndpoint,
}

impl Receiver {
    pub fn new(url: Url, headers: HeaderMap, signer: Signer) -> Result<Self> {
        // A receiver is restarted at every edit, so a kept connection would often be a dead one.
        let http = http_client_builder(&url)
            .no_proxy()
            .pool_max_idle_per_host(0)
            .build()?;
        Ok(Self {
            http,
            url,
            headers,
            signer,
        })
    }

    /// Sends `message` until the receiver gives a final response.
    pub async fn deliver(
        &self,
        origin: Origin,
        event_type: &EventType,
        message: &Message<'_>,
    ) -> Outcome {
        let sequence = message.sequence;
        let is_from_stream = origin == Origin::Stream;
        let mut backoff = Backoff::new();
        loop {
            let started = Instant::now();
            let cause = match self.attempt(message).await {
                Err(error) if is_from_stream || error.is_connect() => root_cause(&error),
                Ok((status, _)) if is_from_stream && is_busy_or_starting(status.as_u16()) => {
                    format!("it answered {status}")
                }
                result => {
                    let error = result.as_ref().err().map(|error| root_cause(error));
                    let (status, body) = result.ok().unzip();
                    return Outcome {
                        id: message.id,
                        sequence,
                        event_type: event_type.clone(),
                        response_code: status.map(|status| status.as_u16()),
                        response_body: String::from_utf8_lossy(&body.unwrap_or_default()).into(),
                        duration_ms: started.elapsed().as_millis(),
                        error,
                        origin,
                    };
                }
            };

            let notify =
                |cause: &str| note(format!("Event {sequence} waits for the receiver: {cause}"));
            backoff.wait(cause, None, notify).await;
        }
    }

    /// Signs and sends `message` once. Returns the response's status and the start of its body.
    async fn attempt(&self, message: &Message<'_>) -> reqwest::Result<(StatusCode, Vec<u8>)> {
        let mut headers = self.headers.clone();
        self.signer.sign(message, &mut headers);
        let mut response = self
            .http
            .post(self.url.clone())
            .headers(headers)
            .body(message.body.clone())
            .send()
            .await?;

        let mut body = Vec::new();
        while body.len() < KEPT_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        body.truncate(KEPT_BYTES);
        Ok((response.status(), body))
    }
}

/// Whether `status` calls for a retry. A development proxy responds with 502 to 504 while the
/// application behind it starts.
fn is_busy_or_starting(status: u16) -> bool {
    matches!(status, 429 | 502..=504)
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        matches!(self.response_code, Some(200..300))
    }

    /// Whether the failure says more about the receiver's state than about this event.
    pub fn is_receiver_unavailable(&self) -> bool {
        self.response_code.is_none_or(is_busy_or_starting)
    }

    /// Describes a failure for the delivery's history.
    pub fn reason(&self) -> String {
        let summary = match self.response_code {
            Some(code) => format!("The receiver answered {code}"),
            None => "The receiver did not answer".into(),
        };
        match self.detail() {
            "" => summary,
            detail => format!("{summary}: {detail}"),
        }
    }

    /// The response's body, or why there was none.
    fn detail(&self) -> &str {
        self.error.as_deref().unwrap_or(self.response_body.trim())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            sequence,
            event_type,
            response_code,
            duration_ms,
            ..
        } = self;
        let code = response_code.map_or("-".into(), |code| code.to_string());
        write!(
            f,
            "{sequence:>6}  {code:>3}  {duration_ms:>4} ms  {event_type}"
        )?;
        if self.is_success() {
            return Ok(());
        }

        match self.origin {
            Origin::Stream => write!(f, "  refused (--after {} sends it again)", sequence - 1)?,
            Origin::PullEndpoint => write!(f, "  rejected")?,
        }
        write!(f, "  {:.SHOWN_CHARACTERS$}", self.detail())
    }
}
