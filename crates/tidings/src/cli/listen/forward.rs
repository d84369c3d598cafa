//! Delivers one message to the developer's receiver.
//!
//! A receiver that is down or busy is waited for, and the stream waits with it. Any other response
//! is final, because a handler that is still being written fails often, and must not hold back the
//! events after it.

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
    follow::EventHeader,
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
    response_code: u16,
    response_body: String,
    duration_ms: u128,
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
    pub async fn deliver(&self, header: &EventHeader, message: &Message<'_>) -> Outcome {
        let sequence = header.sequence;
        let mut backoff = Backoff::new();
        loop {
            let started = Instant::now();
            let cause = match self.attempt(message).await {
                Err(error) => root_cause(&error),
                Ok((status, _)) if is_busy_or_starting(status) => format!("it answered {status}"),
                Ok((status, body)) => {
                    return Outcome {
                        id: message.id,
                        sequence,
                        event_type: header.event_type.clone(),
                        response_code: status.as_u16(),
                        response_body: String::from_utf8_lossy(&body).into(),
                        duration_ms: started.elapsed().as_millis(),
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
fn is_busy_or_starting(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 502..=504)
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.response_code)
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
        write!(
            f,
            "{sequence:>6}  {response_code}  {duration_ms:>4} ms  {event_type}"
        )?;
        if !self.is_success() {
            let body = self.response_body.trim();
            write!(
                f,
                "  refused (--after {} sends it again)  {body:.SHOWN_CHARACTERS$}",
                sequence - 1
            )?;
        }
        Ok(())
    }
}
