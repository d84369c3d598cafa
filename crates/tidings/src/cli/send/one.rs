//! One event, from flags.

use anyhow::Result;
use http::Method;
use serde::Serialize;
use serde_json::value::RawValue;
use tidings_core::EventTime;
use tidings_engine::{ResourceId, routing::EventType};
use uuid::Uuid;

use super::PATIENCE;
use crate::cli::{
    client::{Client, Failure},
    exit::Exit,
    output::{Output, cell, count, note},
    signals::interruption,
    values,
};

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "One event, instead of a file")]
#[group(requires = "event_type")]
pub struct Event {
    /// Such as invoice.paid
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(rename = "type")]
    event_type: Option<EventType>,
    /// Any JSON. Its bytes reach the receiver unchanged
    #[arg(long, value_name = "JSON", value_parser = values::json, allow_negative_numbers = true)]
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Box<RawValue>>,
    /// The same source and id again is a duplicate, which is not stored [default: a new UUID]
    #[arg(long)]
    id: Option<String>,
    /// Where it happened [default: the server's]
    #[arg(long, value_name = "URI")]
    source: Option<String>,
    /// What it concerns
    #[arg(long, value_name = "TEXT")]
    subject: Option<String>,
    /// When it happened, in RFC 3339 [default: now]
    #[arg(long)]
    time: Option<EventTime>,
    /// The resource that it belongs to
    #[arg(long, value_name = "ID")]
    #[serde(rename = "resourceId")]
    resource: Option<ResourceId>,
    /// Who caused it, such as {"type": "user", "id": "7"}
    #[arg(long, value_name = "JSON", value_parser = values::json)]
    actor: Option<Box<RawValue>>,
    /// A user whose inbox gets it; repeatable
    #[arg(long = "recipient", value_name = "USER")]
    recipients: Vec<String>,
}

impl Event {
    pub fn is_given(&self) -> bool {
        self.event_type.is_some()
    }

    pub async fn send(mut self, client: &Client, output: Output) -> Result<()> {
        let id = self
            .id
            .get_or_insert_with(|| Uuid::now_v7().to_string())
            .clone();
        let (json, stop, mut is_in_doubt) = (serde_json::to_string(&self)?, interruption()?, false);
        let publish = client.insist(PATIENCE, note, async || {
            let before = std::mem::replace(&mut is_in_doubt, true);
            let result = client
                .write::<Box<RawValue>>(Method::POST, "events", json.clone())
                .await;
            is_in_doubt = before || result.as_ref().is_err_and(Failure::leaves_doubt);
            result
        });
        let result = tokio::select! {
            result = publish => result.map_err(Into::into),
            () = stop => Err(Exit::Interrupted.because("interrupted")),
        };
        if result.is_err() && is_in_doubt {
            note(format!(
                "The event may have been stored. To send it again with no duplicate, add --id {id}"
            ));
        }
        let answer = result?;
        let [sequence, deliveries, duplicate] =
            ["sequence", "deliveries", "duplicate"].map(|field| cell(&answer, field));
        let endpoints = count(deliveries.parse().unwrap_or(0), "endpoint");
        let done = if duplicate == "true" {
            "was already stored"
        } else {
            "is stored"
        };
        output.line(
            &answer,
            format_args!("Event {id} {done} as sequence {sequence}, for {endpoints}."),
        )
    }
}
