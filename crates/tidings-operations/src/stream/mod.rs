//! Reading the stream: by pages, as a feed and by search.

pub mod follow;

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tidings_engine::{OrganizationSerial, search};
use tidings_events::{
    error::{Error, Findings, Result},
    view::EventView,
};
use tidings_pipeline::{
    catalog::CurrentCatalog, clock::Clock, live::Live, long_reads::LongReads, quota::Quota,
};
use tidings_store::{
    Event, EventFilter, MAX_PAGE_BYTES, Order, Page, PageRequest, Scope, SearchCoverage, Store,
    StreamExtent, Tx,
};
use tokio::time::{Instant, sleep, sleep_until};
use utoipa::{IntoParams, ToSchema};

use super::{
    access::{EventRead, Within},
    deliveries::DeliveryView,
};
use crate::{access::Access, deliveries::Deliveries, query::Narrowing};

const MAX_WAIT_SECONDS: u32 = 30;
/// Between the reads of a long poll whose filter passes none of the events that come.
const POLL_SPACING: Duration = Duration::from_millis(50);
/// The most words and phrases in a search. Each may have to be looked for in the whole text of an event.
const MAX_PHRASES: usize = 1000;
/// A search may lack the events of this last while, which is more than the index lags behind a busy node.
const INDEXING_TIME: Duration = Duration::from_mins(2);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Reading {
    /// The events after this sequence, oldest first. 0 means from the oldest that is kept.
    #[param(value_type = Option<u64>)]
    after: Option<String>,
    /// With `after`: hold an empty answer back for up to this many seconds.
    #[param(value_type = Option<u32>, maximum = 30)]
    wait: Option<String>,
    /// The event's own id.
    id: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Words that must all occur, `"a phrase"` or `prefix*`. With no word in it, nothing is found.
    #[serde(default)]
    #[param(required = false)]
    q: String,
}

#[derive(Serialize, ToSchema)]
pub struct EventDetails {
    #[serde(flatten)]
    pub event: EventView,
    /// With `webhook:read`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<Vec<DeliveryView>>,
}

/// A page, and the sequence up to which nothing else matches.
pub struct Listing<T> {
    pub page: Page<T>,
    pub last_sequence: i64,
}

fn position(field: &str, text: &str) -> Result<i64> {
    let sequence = text
        .trim()
        .parse()
        .ok()
        .filter(|sequence| (0..i64::MAX).contains(sequence));
    sequence.ok_or_else(|| Error::invalid(field, "must be an event's sequence, or 0"))
}

/// The position, if going on from there misses nothing. 0 is the one before the oldest.
async fn kept(
    tx: &Tx,
    organization: OrganizationSerial,
    StreamExtent { oldest, head }: StreamExtent,
    after: i64,
) -> Result<i64> {
    if after > head {
        return Err(Error::invalid(
            "after",
            format!("is beyond the stream's last sequence, which is {head}"),
        ));
    }
    // The sequences between `after` and the oldest event may be a gap that never had events.
    let skips_sequences = after > 0 && after < oldest - 1;
    if skips_sequences && after < tx.last_removed_sequence(organization, oldest).await? {
        return Err(Error::Expired { oldest });
    }
    Ok(after.max(oldest - 1))
}

/// Oldest first if there is an `after`, and then the key of the next page is negative.
async fn read(
    tx: &Tx,
    organization: OrganizationSerial,
    filter: &EventFilter,
    after: Option<i64>,
    request: PageRequest,
    max_bytes: usize,
) -> Result<Listing<Event>> {
    let extent = tx
        .stream_extent(organization)
        .await?
        .ok_or(Error::NotFound("organization"))?;
    let Some(after) = after else {
        let sequences = extent.oldest..=extent.head.min(request.before.saturating_sub(1));
        let page = tx
            .events(
                organization,
                filter,
                (sequences, Order::NewestFirst),
                request,
                max_bytes,
            )
            .await?;
        return Ok(Listing {
            page,
            last_sequence: extent.head,
        });
    };
    let sequences = kept(tx, organization, extent, after).await? + 1..=extent.head;
    let Page { items, next } = tx
        .events(
            organization,
            filter,
            (sequences, Order::OldestFirst),
            request,
            max_bytes,
        )
        .await?;
    Ok(Listing {
        last_sequence: next.unwrap_or(extent.head),
        page: Page {
            items,
            next: next.map(|last| -last),
        },
    })
}

#[derive(Clone)]
pub struct Streams {
    pub store: Store,
    pub long_reads: LongReads,
    pub clock: Clock,
    pub catalog: CurrentCatalog,
    pub live: Arc<Live>,
    pub access: Arc<Access>,
    pub deliveries: Arc<Deliveries>,
    pub frames: FrameQuota,
}

impl Streams {
    async fn page(
        &self,
        organization: OrganizationSerial,
        filter: EventFilter,
        after: Option<i64>,
        request: PageRequest,
    ) -> Result<Listing<EventView>> {
        let catalog = self.catalog.get().await?;
        self.long_reads
            .read(organization, async move |tx| {
                let Listing {
                    page,
                    last_sequence,
                } = read(&tx, organization, &filter, after, request, MAX_PAGE_BYTES).await?;
                Ok(Listing {
                    page: page.map(|event| catalog.view(event)),
                    last_sequence,
                })
            })
            .await
    }

    pub async fn list(
        &self,
        mut permit: Within<EventRead>,
        narrowing: Narrowing,
        reading: Reading,
        request: PageRequest,
    ) -> Result<Listing<EventView>> {
        let given = reading
            .after
            .map(|after| position("after", &after))
            .transpose()?;
        let continued = request
            .before
            .checked_neg()
            .filter(|last| (1..i64::MAX).contains(last));
        let (mut after, wait) = (
            continued.or(given),
            reading.wait.map(|wait| wait.parse().unwrap_or(u32::MAX)),
        );
        let mut findings = Findings::default();
        findings.text("id", reading.id.as_ref(), 1..=255);
        findings.number("wait", wait, 0..=MAX_WAIT_SECONDS);
        findings.require(wait.is_none() || after.is_some(), "wait", "needs after");
        findings.require(
            wait.is_none() || request.offset == 0,
            "wait",
            "cannot be used together with offset",
        );
        let is_backwards = request.before != i64::MAX && continued.is_none();
        findings.require(
            !is_backwards || given.is_none(),
            "cursor",
            "is of a list without after",
        );
        findings.finish()?;
        let filter = EventFilter {
            id: reading.id,
            ..narrowing.filter(&permit.caller)?
        };
        let Some(wait) = wait.filter(|&wait| wait > 0) else {
            return self.page(permit.organization, filter, after, request).await;
        };

        let (mut listener, deadline) = (
            permit.listen(&self.live)?,
            Instant::now() + Duration::from_secs(wait.into()),
        );
        loop {
            let (began, listing) = (
                Instant::now(),
                self.page(permit.organization, filter.clone(), after, request)
                    .await?,
            );
            let last = listing.last_sequence;
            if !listing.page.items.is_empty() {
                return Ok(listing);
            }
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Ok(listing),
                () = listener.channel.ended.cancelled() => return Ok(listing),
                _ = listener.head.wait_for(|&head| head > last) => after = Some(last),
            }
            sleep(POLL_SPACING.saturating_sub(began.elapsed())).await;
            permit.renew(&self.access).await?;
        }
    }

    pub async fn get(&self, permit: Within<EventRead>, sequence: i64) -> Result<EventDetails> {
        let (catalog, this) = (self.catalog.get().await?, self.clone());
        self.long_reads
            .read(permit.organization, async move |tx| {
                let found = tx
                    .event(permit.organization, sequence, permit.caller.visibility())
                    .await?;
                let event = found.ok_or(Error::NotFound("event"))?;
                let deliveries = if permit.caller.has(Scope::WebhookRead) {
                    Some(this.deliveries.of_event(&tx, &event).await?)
                } else {
                    None
                };
                Ok(EventDetails {
                    event: catalog.view(event),
                    deliveries,
                })
            })
            .await
    }

    pub async fn feed(
        &self,
        permit: Within<EventRead>,
        narrowing: Narrowing,
        request: PageRequest,
    ) -> Result<Page<EventView>> {
        let filter = EventFilter {
            visibility: permit.caller.visibility().without_system_events(),
            ..narrowing.filter(&permit.caller)?
        };
        Ok(self
            .page(permit.organization, filter, None, request)
            .await?
            .page
            .map(EventView::without_data))
    }

    pub async fn search(
        &self,
        permit: Within<EventRead>,
        narrowing: Narrowing,
        Search { q }: Search,
        request: PageRequest,
    ) -> Result<Page<EventView>> {
        let mut filter = EventFilter {
            phrases: search::parse(&q),
            ..narrowing.filter(&permit.caller)?
        };
        if filter.phrases.is_empty() {
            return Ok(Page {
                items: Vec::new(),
                next: None,
            });
        }
        if filter.phrases.len() > MAX_PHRASES {
            return Err(Error::invalid(
                "q",
                format!("must have at most {MAX_PHRASES} different words and phrases"),
            ));
        }
        let organization = permit.organization;
        let catalog = self.catalog.get().await?;
        let recent = self.clock.now() - INDEXING_TIME;
        self.long_reads
            .read(organization, async move |tx| {
                // While the index is being made again, a result from it alone would look complete
                // and not be.
                filter.reads_unindexed = match tx.search_coverage(organization, recent).await? {
                    SearchCoverage::Current => false,
                    SearchCoverage::Behind => true,
                    SearchCoverage::FarBehind => {
                        return Err(Error::Overloaded("events that search has yet to index"));
                    }
                };
                let listing =
                    read(&tx, organization, &filter, None, request, MAX_PAGE_BYTES).await?;
                Ok(listing.page.map(|event| catalog.view(event)))
            })
            .await
    }
}

/// Limits the bytes of server-sent events, from when they are read until the last stream has written them.
#[derive(Clone)]
pub struct FrameQuota(Arc<Quota>);

impl Default for FrameQuota {
    fn default() -> Self {
        Self(Quota::new("events that streams have yet to read", 32 << 20, 128 << 20).into())
    }
}
