//! Getting one body to the developer's receiver.
//!
//! A receiver that is down or busy is waited for, and the stream waits with it. Any other answer is
//! final: a handler that is being written fails often, and must not hold back the events after it.

use std::{fmt, time::Instant};

use anyhow::Result;
use http::{HeaderMap, StatusCode};
use serde::Serialize;
use tidings_engine::{DeliveryId, routing::EventType};
use tidings_transport::Message;
use url::Url;

use super::signer::Signer;
use crate::cli::{
    client::{self, Pauses, cause},
    follow::Heading,
    output::note,
};

const KEPT_BYTES: usize = 4 << 10;
const SHOWN_CHARACTERS: usize = 200;

pub struct Receiver {
    http: reqwest::Client,
    url: Url,
    headers: HeaderMap,
    signer: Signer,
}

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
        let http = client::builder(&url)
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

    pub async fn deliver(
        &self,
        Heading {
            sequence,
            event_type,
        }: &Heading,
        message: &Message<'_>,
    ) -> Outcome {
        let mut pauses = Pauses::new();
        loop {
            let began = Instant::now();
            let why = match self.attempt(message).await {
                // Those from 502 are what a development proxy answers while the application behind
                // it starts.
                Ok((status, _)) if matches!(status.as_u16(), 429 | 502..=504) => {
                    format!("it answered {status}")
                }
                Err(error) => cause(&error),
                Ok((status, answer)) => {
                    return Outcome {
                        id: message.id,
                        sequence: *sequence,
                        event_type: event_type.clone(),
                        response_code: status.as_u16(),
                        response_body: String::from_utf8_lossy(&answer).into(),
                        duration_ms: began.elapsed().as_millis(),
                    };
                }
            };
            pauses
                .wait(why, None, |why| {
                    note(format!("Event {sequence} waits for the receiver: {why}"))
                })
                .await;
        }
    }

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
        let mut answer = Vec::new();
        while answer.len() < KEPT_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            answer.extend(chunk);
        }
        answer.truncate(KEPT_BYTES);
        Ok((response.status(), answer))
    }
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
            let answer = self.response_body.trim();
            write!(
                f,
                "  refused (--after {} sends it again)  {answer:.SHOWN_CHARACTERS$}",
                sequence - 1
            )?;
        }
        Ok(())
    }
}
