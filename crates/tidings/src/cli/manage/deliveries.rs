//! `tidings deliveries`: lists, shows and resends an endpoint's deliveries. The commands of a pull
//! endpoint's workers are in [`leases`].

use anyhow::Result;
use http::Method;
use tidings_core::EventTime;
use tidings_engine::{DeliveryStatus, EndpointId, routing::EventType};
use uuid::Uuid;

use super::{Group, ListLimit, leases};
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
        #[arg(long, value_parser = values::one_of(DeliveryStatus::ALL, DeliveryStatus::as_str))]
        status: Option<DeliveryStatus>,
        /// Only those of this type
        #[arg(long = "type", value_name = "TYPE")]
        event_type: Option<EventType>,
        /// Events accepted at or after this time, or this long ago, such as 2h
        #[arg(long, value_name = "TIME", value_parser = values::past_time)]
        since: Option<EventTime>,
        /// Events accepted before this time, or this long ago
        #[arg(long, value_name = "TIME", value_parser = values::past_time)]
        until: Option<EventTime>,
        #[command(flatten)]
        limit: ListLimit,
    },
    /// Show one, with its body and its attempts
    Get { endpoint: EndpointId, id: Uuid },
    /// Ask for one more attempt, with the same id and body
    Resend { endpoint: EndpointId, id: Uuid },
    #[command(flatten)]
    Lease(leases::Command),
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let (command, api) = group.into_parts()?;
    match command {
        Command::List {
            endpoint,
            status,
            event_type,
            since,
            until,
            limit,
        } => {
            let path = format!("webhooks/{endpoint}/deliveries");
            let query = Fields::default()
                .with("status", status)
                .with("eventType", event_type)
                .with("since", since)
                .with("until", until);
            api.list(&path, query, limit, COLUMNS).await
        }
        Command::Get { endpoint, id } => {
            let path = format!("webhooks/{endpoint}/deliveries/{id}");
            api.get_and_print(&path).await
        }
        Command::Resend { endpoint, id } => {
            let path = format!("webhooks/{endpoint}/deliveries/{id}/resend");
            api.send_and_print(Method::POST, &path, Fields::default())
                .await?;
            api.note_unless_json("That is how it stood. One more attempt is queued.");
            Ok(())
        }
        Command::Lease(command) => leases::run(&api, command).await,
    }
}
