//! `tidings replays`.

use anyhow::Result;
use http::Method;
use tidings_core::EventTime;
use tidings_engine::{EndpointId, Include};
use uuid::Uuid;

use super::{Group, Length};
use crate::cli::{client::Fields, output::Column, values};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("STATUS", "status"),
    ("QUEUED", "queued"),
    ("SINCE", "since"),
    ("UNTIL", "until"),
    ("INCLUDE", "include"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send an endpoint a stretch of the stream again
    Start {
        endpoint: EndpointId,
        /// Events accepted at or after this time, or this long ago, such as 2h
        #[arg(long, value_name = "TIME", value_parser = values::past)]
        since: EventTime,
        /// Events accepted before this time, or this long ago
        #[arg(long, value_name = "TIME", value_parser = values::past)]
        until: Option<EventTime>,
        /// Which deliveries, separated by commas [default: exhausted, and missing since the
        /// endpoint subscribed]
        #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::word(Include::ALL, Include::as_str))]
        include: Vec<Include>,
    },
    /// List an endpoint's
    List {
        endpoint: EndpointId,
        #[command(flatten)]
        length: Length,
    },
    /// Show how far one has come
    Get { endpoint: EndpointId, id: Uuid },
    /// Stop one. What it has queued is still sent
    Cancel { endpoint: EndpointId, id: Uuid },
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let ((command, api), path) = (group.open()?, |endpoint| {
        format!("webhooks/{endpoint}/replays")
    });
    match command {
        Command::Start {
            endpoint,
            since,
            until,
            include,
        } => {
            let fields = Fields::default()
                .with("since", since)
                .with("until", until)
                .with("include", include);
            api.write(Method::POST, &path(endpoint), fields).await
        }
        Command::List { endpoint, length } => {
            api.list(&path(endpoint), Fields::default(), length, COLUMNS)
                .await
        }
        Command::Get { endpoint, id } => api.show(&format!("{}/{id}", path(endpoint))).await,
        Command::Cancel { endpoint, id } => {
            api.delete(
                &format!("{}/{id}", path(endpoint)),
                "The replay queues no more.",
            )
            .await
        }
    }
}
