//! Listing events by pages. A *long poll* is a request for a page that waits for an event if there
//! is none yet.

use std::{ops::RangeInclusive, time::Duration};

use tidings_events::{
    error::{FieldErrors, Result},
    view::EventView,
};
use tidings_store::{EventFilter, PageRequest};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Listing, StreamPosition, Streams, page};
use crate::{
    access::{EventRead, Within},
    query::EventQuery,
};

const EVENT_ID_LENGTH: RangeInclusive<usize> = 1..=255;
const MAX_WAIT_SECONDS: u32 = 30;
/// The minimum time between a long poll's reads. It matters when events keep coming and the filter
/// passes none of them.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Says which events are listed, and in which direction.
#[derive(Default)]
pub struct ListQuery {
    pub events: EventQuery,
    /// An event must have this id.
    pub id: Option<String>,
    /// Lists the events after this position, oldest first. Without it, the newest come first.
    pub after: Option<StreamPosition>,
    /// How long to wait for an event if there is none after the position yet.
    pub wait_seconds: Option<u32>,
}

impl ListQuery {
    /// Checks the query against the page request, and returns the position from which to list. A
    /// cursor's position takes precedence over the query's.
    fn checked_position(&self, request: PageRequest) -> Result<Option<i64>> {
        let cursor_position = page::position_in_cursor(request);
        let after = cursor_position.or(self.after.map(StreamPosition::sequence));

        let mut errors = FieldErrors::default();
        errors.check_text("id", self.id.as_ref(), EVENT_ID_LENGTH);
        errors.check_number("wait", self.wait_seconds, 0..=MAX_WAIT_SECONDS);
        if self.wait_seconds.is_some() {
            errors.require(after.is_some(), "wait", "needs after");
            errors.require(
                request.offset == 0,
                "wait",
                "cannot be used together with offset",
            );
        }
        let has_newest_first_cursor = request.before != i64::MAX && cursor_position.is_none();
        if has_newest_first_cursor && self.after.is_some() {
            errors.add("cursor", "is of a list without after");
        }
        errors.into_result()?;

        Ok(after)
    }
}

impl Streams {
    /// Returns a page of events, after waiting for one if the query asks for that.
    pub async fn list(
        &self,
        permit: Within<EventRead>,
        query: ListQuery,
        request: PageRequest,
    ) -> Result<Listing<EventView>> {
        let after = query.checked_position(request)?;
        let mut filter = query.events.into_filter(&permit.caller)?;
        filter.id = query.id;

        match query.wait_seconds {
            None | Some(0) => {
                self.read_views(permit.organization, filter, after, request)
                    .await
            }
            Some(seconds) => {
                let max_wait = Duration::from_secs(seconds.into());
                self.long_poll(permit, filter, after, request, max_wait)
                    .await
            }
        }
    }

    /// Reads again after each commit, until a page has an event. It returns an empty page if the
    /// time runs out or listeners are told to leave.
    async fn long_poll(
        &self,
        mut permit: Within<EventRead>,
        filter: EventFilter,
        mut after: Option<i64>,
        request: PageRequest,
        max_wait: Duration,
    ) -> Result<Listing<EventView>> {
        let mut listener = permit.listen(&self.live)?;
        let deadline = Instant::now() + max_wait;

        loop {
            let began = Instant::now();
            let listing = self
                .read_views(permit.organization, filter.clone(), after, request)
                .await?;
            if !listing.page.items.is_empty() {
                return Ok(listing);
            }

            let read_through = listing.last_sequence;
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Ok(listing),
                () = listener.channel.ended.cancelled() => return Ok(listing),
                _ = listener.head.wait_for(|&head| head > read_through) => {}
            }
            after = Some(read_through);

            sleep(MIN_POLL_INTERVAL.saturating_sub(began.elapsed())).await;
            permit.revalidate(&self.access).await?;
        }
    }
}
