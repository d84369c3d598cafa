//! Following an organization's stream, for `tail` and `listen`.
//!
//! It polls, since server-sent events do not keep the bytes of `data`. A follower is only a
//! position, which moves when an event has been dealt with. So no outage loses an event, and the
//! position is all that a later run needs.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_engine::{
    ResourceId,
    routing::{EventType, TypePattern},
};

use super::{
    client::{Client, Failure, Fields, PAGE_ITEMS, Problem},
    exit::Exit,
    output::{Closed, note},
    signals::interruption,
    values,
};

/// Less than the idle time after which proxies commonly close a connection.
const WAIT_SECONDS: u32 = 25;

#[derive(clap::Args)]
pub struct Following {
    /// Only this type or `prefix.*`; repeatable
    #[arg(long = "type", value_name = "TYPE", value_parser = values::pattern)]
    pub types: Vec<TypePattern>,
    /// Only this resource's events
    #[arg(long, value_name = "ID")]
    pub resource: Option<ResourceId>,
    /// Begin after this event; 0 is from the oldest that is kept [default: with the next new one]
    #[arg(long, value_name = "SEQUENCE", value_parser = clap::value_parser!(i64).range(0..))]
    after: Option<i64>,
    /// Exit at the end of the stream
    #[arg(long, requires = "after")]
    pub no_follow: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    data: Vec<Box<RawValue>>,
    has_more: bool,
    last_sequence: i64,
}

#[derive(Deserialize)]
pub struct Heading {
    pub sequence: i64,
    #[serde(rename = "type")]
    pub event_type: EventType,
}

impl Following {
    /// Gives `take` each event in order, until Ctrl-C.
    pub async fn run(
        &self,
        client: &Client,
        take: impl AsyncFnMut(Heading, &RawValue) -> Result<()>,
    ) -> Result<()> {
        let mut position = match self.after {
            Some(after) => after,
            None => {
                read(client, &Fields::default().with("limit", 1))
                    .await?
                    .last_sequence
            }
        };
        let stop = interruption()?;
        if !self.no_follow {
            note(format!(
                "Following the stream after sequence {position}. Ctrl-C stops."
            ));
        }
        let began = position;
        let result = tokio::select! {
            result = self.advance(client, &mut position, take) => result,
            () = stop => if self.no_follow { Err(Exit::Interrupted.because("interrupted")) } else { Ok(()) },
        };
        let is_resumable = match &result {
            Ok(()) => !self.no_follow,
            Err(error) if error.is::<Closed>() || Exit::of(error) == Exit::Absent => false,
            Err(_) => position != began || self.after.is_none(),
        };
        if is_resumable {
            note(format!(
                "To go on from here and miss nothing, add --after {position}"
            ));
        }
        result
    }

    async fn advance(
        &self,
        client: &Client,
        position: &mut i64,
        mut take: impl AsyncFnMut(Heading, &RawValue) -> Result<()>,
    ) -> Result<()> {
        // Several types are filtered here, since they may be more than a query takes.
        let only = self.types.first().filter(|_| self.types.len() == 1);
        let query = Fields::default()
            .with("type", only)
            .with("resourceId", &self.resource)
            .with("limit", PAGE_ITEMS);
        let mut wait = None;
        loop {
            let page = read(
                client,
                &query.clone().with("after", *position).with("wait", wait),
            )
            .await;
            let page = page.map_err(|failure| explain(failure, *position))?;
            for event in &page.data {
                let heading: Heading =
                    serde_json::from_str(event.get()).context("an event cannot be read")?;
                let sequence = heading.sequence;
                if self.types.is_empty()
                    || self
                        .types
                        .iter()
                        .any(|pattern| pattern.matches(&heading.event_type))
                {
                    take(heading, event).await?;
                }
                *position = sequence;
            }
            *position = page.last_sequence;
            if self.no_follow && !page.has_more {
                return Ok(());
            }
            // Not in the first request, whose prompt answer shows that there is a server worth
            // waiting for.
            wait = (!self.no_follow).then_some(WAIT_SECONDS);
        }
    }
}

async fn read(client: &Client, query: &Fields) -> Result<Page, Failure> {
    let mut tries = 0;
    let page = client.insist(Duration::MAX, note, async || {
        tries += 1;
        // So that the server's return shows at once.
        let query = if tries == 1 {
            query.clone()
        } else {
            query.clone().without("wait")
        };
        client.get("events", &query).await
    });
    let page = page.await?;
    if tries > 1 {
        note("The server is back.");
    }
    Ok(page)
}

fn explain(failure: Failure, position: i64) -> anyhow::Error {
    match failure {
        Failure::Refused { problem: Problem { oldest_sequence: Some(oldest), .. }, .. } => Exit::Absent.because(format!(
            "events {} to {} are past their retention, and gone. To go on with the oldest that is kept, use --after 0",
            position + 1,
            oldest - 1,
        )),
        other => other.into(),
    }
}
