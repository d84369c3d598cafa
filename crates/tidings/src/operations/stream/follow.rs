//! Following the stream as server-sent events.
//!
//! A subscriber is only a position. If it keeps up, it gets what the organization's subscribers share; if not, it reads
//! for itself, a little at a time and only when the last was taken. So nothing piles up for one that is slow.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use tidings_store::{Event, EventFilter, Facets, PageRequest};
use tokio::time::{Instant, sleep};
use utoipa::IntoParams;

use super::{Listing, position, read};
use crate::{
    app::App,
    catalog::Catalog,
    error::{Error, Result},
    input::Narrowing,
    live::{Frame, Listener, Recent},
    operations::access::{EventRead, Within},
    quota::charge,
};

/// Of one read. It has at least one event, however large.
const READ_EVENTS: usize = 200;
const READ_BYTES: usize = 64 << 10;
/// One who is further behind reads alone, since its filter can then use the index.
const NEAR: i64 = 1000;
/// How often the credential is checked, and how long a stream is silent before a comment keeps proxies from closing it.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(15);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Start {
    /// The events after this sequence; 0 means from the oldest that is kept. `Last-Event-ID` goes first. With
    /// neither, only new events.
    #[param(value_type = Option<u64>)]
    after: Option<String>,
}

struct Subscriber {
    app: App,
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
    let data = catalog.view(event).json().replace('\r', "").replace('\n', "\ndata: ");
    Frame { sequence, facets, text: format!("id: {sequence}\ndata: {data}\n\n").into() }
}

/// It ends when the credential does, when the server stops, or at an error. The client then connects again.
pub async fn open(
    app: &App,
    mut permit: Within<EventRead>,
    narrowing: Narrowing,
    start: Start,
    last_event_id: Option<&str>,
) -> Result<impl Stream<Item = Bytes> + use<>> {
    let (filter, organization) = (narrowing.filter(&permit.caller)?, permit.organization);
    let resumed = last_event_id.filter(|id| !id.is_empty()).map(|id| position("Last-Event-ID", id)).transpose()?;
    let after = resumed.or(start.after.map(|after| position("after", &after)).transpose()?);

    let listener = permit.listen(app)?;
    permit.renew(app).await?;
    let extent =
        app.store.read(async move |tx| tx.extent(organization).await).await?.ok_or(Error::NotFound("organization"))?;
    let position = after.map_or(Ok(extent.head), |after| super::kept(extent, after))?;
    app.live.advance(organization, extent.head);

    // An `id:` by itself is no event, and tells a client that has no position where to resume.
    let greeting = if after.is_some() { "retry: 1000\n\n".into() } else { format!("retry: 1000\nid: {position}\n\n") };
    let subscriber = Subscriber { app: app.clone(), permit, filter, listener, position, told: position };
    let rest = stream::unfold(subscriber, async |mut subscriber| Some((subscriber.next().await.ok()?, subscriber)));
    Ok(stream::iter([greeting.into()]).chain(rest.flat_map(stream::iter)))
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
            Box::pin(self.permit.renew(&self.app)).await?;
            let Some(head) = head else {
                channel.recent.try_lock().into_iter().for_each(|mut recent| recent.clear());
                continue;
            };
            let texts = Box::pin(self.take(head)).await?;
            if !texts.is_empty() {
                // Small ones go out in one write. Large ones stay shared.
                let is_small = texts.len() > 1 && texts.iter().map(Bytes::len).sum::<usize>() <= READ_BYTES / 4;
                return Ok(if is_small { vec![texts.concat().into()] } else { texts });
            }
        }
        // With a filter that passes little, the client's last id could otherwise expire.
        let has_moved = std::mem::replace(&mut self.told, self.position) < self.position;
        Ok(vec![if has_moved { format!("id: {}\n\n", self.position).into() } else { ":\n\n".into() }])
    }

    /// The next events that pass the filter, which may be none.
    async fn take(&mut self, head: i64) -> Result<Vec<Bytes>> {
        let channel = self.listener.channel.clone();
        // Also for a read of its own, so that an organization has one at a time that is not yet within the quota.
        let mut shared = channel.recent.lock().await;
        if head - self.position <= NEAR && self.position >= shared.through {
            shared.add(self.read(EventFilter::default()).await?);
        }
        if (shared.after..shared.through).contains(&self.position) {
            return Ok(self.pass(&shared));
        }
        let own = self.read(self.filter.clone()).await?;
        Ok(self.pass(&own))
    }

    fn pass(&mut self, recent: &Recent) -> Vec<Bytes> {
        let new =
            recent.frames.iter().filter(|frame| frame.sequence > self.position && self.filter.matches(&frame.facets));
        let texts = new.inspect(|frame| self.told = frame.sequence).map(|frame| frame.text.clone()).collect();
        self.position = recent.through;
        texts
    }

    async fn read(&self, filter: EventFilter) -> Result<Recent> {
        let (catalog, organization, after) = (self.app.catalog().await?, self.permit.organization, self.position);
        let work = async move |tx| {
            let request = PageRequest::first(READ_EVENTS);
            let Listing { page, last_sequence } =
                read(&tx, organization, &filter, Some(after), request, READ_BYTES).await?;
            Ok(Recent {
                after,
                through: last_sequence,
                frames: page.items.into_iter().map(|it| frame(&catalog, it)).collect(),
            })
        };
        let mut recent = self.app.long_read(organization, work).await?;
        let bytes = recent.frames.iter().map(|frame| frame.text.len()).sum();
        let portion = Arc::new(self.app.quotas.frames.take_within(SILENCE, organization, bytes).await?);
        for frame in &mut recent.frames {
            frame.text = charge(std::mem::take(&mut frame.text), portion.clone());
        }
        Ok(recent)
    }
}
