//! Following the stream as server-sent events.
//!
//! A subscriber is only a position. If it keeps up, it gets what the organization's subscribers
//! share; if not, it reads for itself, a little at a time and only when the last was taken. So
//! nothing piles up for one that is slow.
//!
//! Clients' parsers differ, and what is written here suits them all:
//!
//! - A blank line ends only a message that has data, and that data is JSON. `httpx-sse` and
//!   `fetch-event-source` hand their caller a message at every blank line.
//! - A position is sent with data too, since `eventsource` 4 ignores an `id:` that has none.
//! - The `id:` comes after the data. `fetch-event-source` takes it as soon as it is read, so it
//!   would skip an event whose data was cut off.
//! - A stream that can be resumed is cut, and not ended. `fetch-event-source` connects again only
//!   after an error.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tidings_events::{
    catalog::Catalog,
    error::{Error, Result},
};
use tidings_pipeline::live::{Frame, Listener, Recent};
use tidings_store::{Event, EventFilter, Facets, PageRequest, Tx, Visibility};
use tidings_transport::with_guard;
use tokio::time::{Instant, sleep};
use utoipa::IntoParams;

use super::{Listing, Streams, position, read};
use crate::{
    access::{EventRead, Within},
    query::Narrowing,
};

/// Of one read. It has at least one event, however large.
const READ_EVENTS: usize = 200;
const READ_BYTES: usize = 64 << 10;
/// One who is further behind reads alone, since its filter can then use the index.
const NEAR: i64 = 1000;
/// How often the credential is checked, and how long a stream is silent before a comment keeps proxies from closing it.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(15);
/// Tells a client how many milliseconds to wait before it connects again.
pub const RETRY_LINE: &str = "retry: 1000\n";
const COMMENT_LINE: &str = ":\n";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Start {
    /// The events after this sequence; 0 means from the oldest that is kept. `Last-Event-ID` goes first. With
    /// neither, only new events.
    #[param(value_type = Option<u64>)]
    after: Option<String>,
}

struct Subscriber {
    streams: Streams,
    permit: Within<EventRead>,
    filter: EventFilter,
    listener: Listener,
    /// Nothing up to here is left to send.
    position: i64,
    /// The last `id:` that was sent.
    told: i64,
}

/// A line break in JSON is only ever spacing, and each begins a new `data:` line.
fn frame(catalog: &Catalog, event: Event) -> Frame {
    let (sequence, facets) = (event.sequence, Facets::of(&event));
    let data = catalog
        .view(event)
        .json()
        .replace('\r', "")
        .replace('\n', "\ndata: ");
    Frame {
        sequence,
        facets,
        text: format!("data: {data}\nid: {sequence}\n\n").into(),
    }
}

/// A message that only moves the client's position. Its name keeps it from an `EventSource`'s `onmessage`. For code that
/// reads every message, its `type` is one that no event can have, since it has a space.
fn position_message(position: i64) -> String {
    let data = json!({"type": "stream position", "lastSequence": position});
    format!("event: position\ndata: {data}\nid: {position}\n\n")
}

impl Streams {
    /// It ends when its credential or its organization does. When the server stops or fails, it ends in an error.
    pub async fn follow(
        &self,
        mut permit: Within<EventRead>,
        narrowing: Narrowing,
        start: Start,
        last_event_id: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let (filter, organization) = (narrowing.filter(&permit.caller)?, permit.organization);
        let resumed = last_event_id
            .filter(|id| !id.is_empty())
            .map(|id| position("Last-Event-ID", id))
            .transpose()?;
        let after = resumed.or(start
            .after
            .map(|after| position("after", &after))
            .transpose()?);

        let listener = permit.listen(&self.live)?;
        permit.renew(&self.access).await?;
        let locate = async move |tx: Tx| -> Result<(i64, i64)> {
            let extent = tx
                .stream_extent(organization)
                .await?
                .ok_or(Error::NotFound("organization"))?;
            let position =
                super::kept(&tx, organization, extent, after.unwrap_or(extent.head)).await?;
            Ok((position, extent.head))
        };
        let (position, head) = self.store.read(locate).await?;
        self.live.advance(organization, head);

        let mut greeting = RETRY_LINE.to_owned();
        if after.is_none() {
            // Otherwise a client that reconnects before its first event would begin anew, and miss
            // what came meanwhile.
            greeting += &position_message(position);
        }
        let subscriber = Subscriber {
            streams: self.clone(),
            permit,
            filter,
            listener,
            position,
            told: position,
        };
        let rest = stream::try_unfold(subscriber, async |mut subscriber| {
            match subscriber.next().await {
                Ok(texts) => Ok(Some((stream::iter(texts).map(Ok::<_, Error>), subscriber))),
                Err(Error::Unauthenticated(_) | Error::NotFound(_)) => Ok(None),
                Err(error) => Err(error),
            }
        });
        Ok(stream::iter([Ok(greeting.into())]).chain(rest.try_flatten()))
    }
}

impl Subscriber {
    async fn next(&mut self) -> Result<Vec<Bytes>> {
        let began = Instant::now();
        while began.elapsed() < SILENCE {
            let (channel, position) = (self.listener.channel.clone(), self.position);
            let head = tokio::select! {
                biased;
                () = channel.ended.cancelled() => return Err(Error::Stopping),
                Ok(head) = self.listener.head.wait_for(|&head| head > position) => Some(*head),
                () = sleep(CHECK_INTERVAL) => None,
            };
            // Boxed, as is the read, since thousands wait here and each would keep room for them.
            Box::pin(self.permit.renew(&self.streams.access)).await?;
            let Some(head) = head else {
                channel
                    .recent
                    .try_lock()
                    .into_iter()
                    .for_each(|mut recent| recent.clear());
                continue;
            };
            let texts = Box::pin(self.take(head)).await?;
            if !texts.is_empty() {
                // Small ones go out in one write. Large ones stay shared.
                let is_small = texts.len() > 1
                    && texts.iter().map(Bytes::len).sum::<usize>() <= READ_BYTES / 4;
                return Ok(if is_small {
                    vec![texts.concat().into()]
                } else {
                    texts
                });
            }
        }
        // With a filter that passes little, the client's last id could otherwise expire.
        let has_moved = std::mem::replace(&mut self.told, self.position) < self.position;
        Ok(vec![if has_moved {
            position_message(self.position).into()
        } else {
            COMMENT_LINE.into()
        }])
    }

    /// The next events that pass the filter, which may be none.
    async fn take(&mut self, head: i64) -> Result<Vec<Bytes>> {
        let channel = self.listener.channel.clone();
        // Also for a read of its own, so that an organization has one at a time that is not yet
        // within the quota.
        let mut shared = channel.recent.lock().await;
        if head - self.position <= NEAR && self.position >= shared.through {
            shared.add(self.read(EventFilter::new(Visibility::ALL)).await?);
        }
        if (shared.after..shared.through).contains(&self.position) {
            return Ok(self.pass(&shared));
        }
        let own = self.read(self.filter.clone()).await?;
        Ok(self.pass(&own))
    }

    fn pass(&mut self, recent: &Recent) -> Vec<Bytes> {
        let new = recent
            .frames
            .iter()
            .filter(|frame| frame.sequence > self.position && self.filter.matches(&frame.facets));
        let texts = new
            .inspect(|frame| self.told = frame.sequence)
            .map(|frame| frame.text.clone())
            .collect();
        self.position = recent.through;
        texts
    }

    async fn read(&self, filter: EventFilter) -> Result<Recent> {
        let (catalog, organization, after) = (
            self.streams.catalog.get().await?,
            self.permit.organization,
            self.position,
        );
        let work = async move |tx| {
            let request = PageRequest::first(READ_EVENTS);
            let Listing {
                page,
                last_sequence,
            } = read(&tx, organization, &filter, Some(after), request, READ_BYTES).await?;
            Ok(Recent {
                after,
                through: last_sequence,
                frames: page
                    .items
                    .into_iter()
                    .map(|it| frame(&catalog, it))
                    .collect(),
            })
        };
        let mut recent = self.streams.long_reads.read(organization, work).await?;
        let bytes = recent.frames.iter().map(|frame| frame.text.len()).sum();
        let portion = Arc::new(
            self.streams
                .frames
                .0
                .acquire_within(SILENCE, organization, bytes)
                .await?,
        );
        for frame in &mut recent.frames {
            frame.text = with_guard(std::mem::take(&mut frame.text), portion.clone());
        }
        Ok(recent)
    }
}
