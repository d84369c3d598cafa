//! `tidings deliveries`.

use anyhow::Result;
use http::Method;
use tidings_core::EventTime;
use tidings_engine::{DeliveryStatus, EndpointId, routing::EventType};
use uuid::Uuid;

use super::{Group, Length};
use crate::cli::{client::Fields, output::Column, values};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("CREATED", "createdAt"),
    ("TYPE", "eventType"),
    ("STATUS", "status"),
    ("ATTEMPTS", "attemptCount"),
    ("CODE", "responseCode"),
    ("ERROR", "lastError"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an endpoint's
    List {
        endpoint: EndpointId,
        /// Only those with this status
        #[arg(long, value_parser = values::word(DeliveryStatus::ALL, DeliveryStatus::as_str))]
        status: Option<DeliveryStatus>,
        /// Only those of this type
        #[arg(long = "type", value_name = "TYPE")]
        event_type: Option<EventType>,
        /// Events accepted at or after this time, or this long ago, such as 2h
        #[arg(long, value_name = "TIME", value_parser = values::past)]
        since: Option<EventTime>,
        /// Events accepted before this time, or this long ago
        #[arg(long, value_name = "TIME", value_parser = values::past)]
        until: Option<EventTime>,
        #[command(flatten)]
        length: Length,
    },
    /// Show one, with its body and its attempts
    Get { endpoint: EndpointId, id: Uuid },
    /// Ask for one more attempt, with the same id and body
    Resend { endpoint: EndpointId, id: Uuid },
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let ((command, api), none) = (group.open()?, Fields::default());
    match command {
        Command::List {
            endpoint,
            status,
            event_type,
            since,
            until,
            length,
        } => {
            let query = none
                .with("status", status)
                .with("eventType", event_type)
                .with("since", since)
                .with("until", until);
            api.list(
                &format!("webhooks/{endpoint}/deliveries"),
                query,
                length,
                COLUMNS,
            )
            .await
        }
        Command::Get { endpoint, id } => {
            api.show(&format!("webhooks/{endpoint}/deliveries/{id}"))
                .await
        }
        Command::Resend { endpoint, id } => {
            api.write(
                Method::POST,
                &format!("webhooks/{endpoint}/deliveries/{id}/resend"),
                none,
            )
            .await?;
            api.tell("That is how it stood. One more attempt is queued.");
            Ok(())
        }
    }
}
