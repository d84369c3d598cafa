//! `tidings tail`: prints a line for each of an organization's events as it comes.

use anyhow::Result;
use serde_json::value::RawValue;

use super::{
    client::ServerFlags,
    follow::{EventHeader, FollowFlags},
    output::{Output, field_text},
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    stream: FollowFlags,
    #[command(flatten)]
    server: ServerFlags,
}

pub async fn run(Arguments { stream, server }: Arguments) -> Result<()> {
    let (client, output) = server.into_client()?;
    stream
        .follow(&client, async |header, event| {
            print_event(output, header, event)
        })
        .await
}

fn print_event(output: Output, header: EventHeader, event: &RawValue) -> Result<()> {
    let EventHeader {
        sequence,
        event_type,
    } = header;
    let time = field_text(event, "receivedAt");
    let summary = field_text(event, "summary");
    output.print_line(
        event,
        format_args!("{sequence:>6}  {time}  {event_type}  {summary}"),
    )
}
