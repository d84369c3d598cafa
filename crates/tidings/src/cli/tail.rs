//! `tidings tail`.

use anyhow::Result;

use super::{client::Remote, follow::Following, output::cell};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    following: Following,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(Arguments { following, remote }: Arguments) -> Result<()> {
    let (client, output) = remote.open()?;
    let show = following.run(&client, async |heading, event| {
        let [time, summary] = ["receivedAt", "summary"].map(|field| cell(event, field));
        output.line(
            event,
            format_args!(
                "{:>6}  {time}  {}  {summary}",
                heading.sequence, heading.event_type
            ),
        )
    });
    show.await
}
