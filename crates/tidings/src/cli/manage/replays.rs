//! `tidings replays`: starts, lists, shows and cancels an endpoint's replays.

use anyhow::Result;
use http::Method;
use tidings_core::EventTime;
use tidings_engine::{EndpointId, Include};
use uuid::Uuid;

use super::{Group, ListLimit};
use crate::cli::{client::Fields, output::Column, values};

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("STATUS", "status"),
    ("QUEUED", "queued"),
    ("SUCCEEDED", "succeeded"),
    ("FAILED", "failed"),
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
        #[arg(long, value_name = "TIME", value_parser = values::past_time)]
        since: EventTime,
        /// Events accepted before this time, or this long ago
        #[arg(long, value_name = "TIME", value_parser = values::past_time)]
        until: Option<EventTime>,
        /// Which deliveries, separated by commas [default: exhausted, and missing since the
        /// endpoint subscribed]
        #[arg(long, value_name = "LIST", value_delimiter = ',')]
        #[arg(value_parser = values::one_of(Include::ALL, Include::as_str))]
        include: Vec<Include>,
        /// Only count what it would queue
        #[arg(long)]
        dry_run: bool,
    },
    /// List an endpoint's
    List {
        endpoint: EndpointId,
        #[command(flatten)]
        limit: ListLimit,
    },
    /// Show how far one has come
    Get { endpoint: EndpointId, id: Uuid },
    /// Stop one. What it has queued is still sent
    Cancel { endpoint: EndpointId, id: Uuid },
}

pub async fn run(group: Group<Command>) -> Result<()> {
    let (command, api) = group.into_parts()?;
    match command {
        Command::Start {
            endpoint,
            since,
            until,
            include,
            dry_run,
        } => {
            let path = format!("webhooks/{endpoint}/replays");
            let fields = Fields::default()
                .with("since", since)
                .with("until", until)
                .with("include", include)
                .with("dryRun", dry_run.then_some(true));
            api.send_and_print(Method::POST, &path, fields).await?;
            if !dry_run {
                api.note_unless_json(
                    "It goes on by itself. `replays get` shows how many have succeeded and failed.",
                );
            }
            Ok(())
        }
        Command::List { endpoint, limit } => {
            let path = format!("webhooks/{endpoint}/replays");
            api.list(&path, Fields::default(), limit, COLUMNS).await
        }
        Command::Get { endpoint, id } => {
            let path = format!("webhooks/{endpoint}/replays/{id}");
            api.get_and_print(&path).await
        }
        Command::Cancel { endpoint, id } => {
            let path = format!("webhooks/{endpoint}/replays/{id}");
            api.delete(&path, "The replay queues no more.").await
        }
    }
}
