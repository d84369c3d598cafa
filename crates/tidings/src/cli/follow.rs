//! Follows an organization's stream of events, for `tail` and `listen`.
//!
//! It uses long polling, because server-sent events do not keep the bytes of `data`. Its only state
//! is a *position*: the sequence up to which events have been dealt with. The position moves only
//! after an event is handled, so no outage loses an event, and a later run needs nothing else to
//! resume.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::value::RawValue;
use tidings_engine::{
    ResourceId,
    routing::{EventType, TypePattern},
};

use super::{
    client::{Client, ClientError, Fields, MAX_PAGE_ITEMS},
    exit::{Exit, interrupted_error},
    outcome::exit_for,
    output::{StdoutClosed, note},
    signals::interruption,
    values,
};

/// How long the server may hold a poll open. It is less than the idle time after which proxies
/// commonly close a connection.
pub const LONG_POLL_SECONDS: u32 = 25;

/// The flags that say which events to follow.
#[derive(clap::Args)]
pub struct FollowFlags {
    /// Only this type or `prefix.*`; repeatable
    #[arg(long = "type", value_name = "TYPE", value_parser = values::type_pattern)]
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

/// One page of the stream.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    data: Vec<Box<RawValue>>,
    has_more: bool,
    last_sequence: i64,
}

/// The fields of an event that are needed to follow the stream.
#[derive(Deserialize)]
pub struct EventHeader {
    pub sequence: i64,
    #[serde(rename = "type")]
    pub event_type: EventType,
}

impl FollowFlags {
    /// Passes each event to `handle` in order, until the command is interrupted or, with
    /// `--no-follow`, the stream ends. It then tells the user how to resume, if that is of use.
    pub async fn follow(
        &self,
        client: &Client,
        handle: impl AsyncFnMut(EventHeader, &RawValue) -> Result<()>,
    ) -> Result<()> {
        let start = match self.after {
            Some(after) => after,
            None => latest_sequence(client).await?,
        };
        let stop = interruption()?;
        if !self.no_follow {
            note(format!(
                "Following the stream after sequence {start}. Ctrl-C stops."
            ));
        }

        let mut position = start;
        let result = tokio::select! {
            result = self.poll(client, &mut position, handle) => result,
            () = stop => {
                // A signal is the normal way to stop following, but cuts `--no-follow` short.
                if self.no_follow { Err(interrupted_error()) } else { Ok(()) }
            }
        };

        let should_show_position = match &result {
            Ok(()) => !self.no_follow,
            Err(error) if error.is::<StdoutClosed>() || exit_for(error) == Exit::NotFound => false,
            Err(_) => position != start || self.after.is_none(),
        };
        if should_show_position {
            note(format!(
                "To go on from here and miss nothing, add --after {position}"
            ));
        }
        result
    }

    /// Reads page after page, and moves `position` past each event once it is dealt with.
    async fn poll(
        &self,
        client: &Client,
        position: &mut i64,
        mut handle: impl AsyncFnMut(EventHeader, &RawValue) -> Result<()>,
    ) -> Result<()> {
        // The server filters by a single type. Several are filtered here, because there may be more
        // of them than a query takes.
        let single_type = match &self.types[..] {
            [pattern] => Some(pattern),
            _ => None,
        };
        let base_query = Fields::default()
            .with("type", single_type)
            .with("resourceId", &self.resource)
            .with("limit", MAX_PAGE_ITEMS);

        // The first request does not wait, because its prompt response shows that there is a
        // server, and only then are failed requests retried.
        let mut wait_seconds = None;
        loop {
            let query = base_query
                .clone()
                .with("after", *position)
                .with("wait", wait_seconds);
            let page = read_page(client, &query)
                .await
                .map_err(|error| explain_expiry(error, *position))?;

            for event in &page.data {
                let header: EventHeader =
                    serde_json::from_str(event.get()).context("an event cannot be read")?;
                let sequence = header.sequence;
                if self.wants(&header.event_type) {
                    handle(header, event).await?;
                }
                *position = sequence;
            }
            *position = page.last_sequence;

            if !self.no_follow {
                wait_seconds = Some(LONG_POLL_SECONDS);
            } else if !page.has_more {
                return Ok(());
            }
        }
    }

    fn wants(&self, event_type: &EventType) -> bool {
        self.types.is_empty() || self.types.iter().any(|pattern| pattern.matches(event_type))
    }
}

async fn latest_sequence(client: &Client) -> Result<i64, ClientError> {
    let query = Fields::default().with("limit", 1);
    let page = read_page(client, &query).await?;
    Ok(page.last_sequence)
}

/// Reads one page of the stream, and retries for as long as the server is unavailable.
async fn read_page(client: &Client, query: &Fields) -> Result<Page, ClientError> {
    let mut tries = 0;
    let request = async || {
        tries += 1;
        // A retry does not wait for new events, so that the user sees at once that the server is
        // back.
        let query = if tries == 1 {
            query.clone()
        } else {
            query.clone().without("wait")
        };
        client.get("events", &query).await
    };
    let page = client.retry(Duration::MAX, note, request).await?;

    if tries > 1 {
        note("The server is back.");
    }
    Ok(page)
}

/// If `error` says that the events after `position` have expired, replaces it with one that tells
/// the user how to go on.
fn explain_expiry(error: ClientError, position: i64) -> anyhow::Error {
    if let ClientError::Rejected { problem, .. } = &error
        && let Some(oldest) = problem.oldest_sequence
    {
        return Exit::NotFound.error(format!(
            "events {} to {} are past their retention, and gone. To go on with the oldest that is \
             kept, use --after 0",
            position + 1,
            oldest - 1,
        ));
    }
    error.into()
}
