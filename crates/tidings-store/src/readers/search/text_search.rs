//! A search for words and phrases, from its start to its page.
//!
//! A search may have to go through a whole stream, so it runs in *slices*. Each slice is a short
//! transaction, and the events that it has read are rechecked after that has ended. So no search
//! keeps a connection for long, however much it costs in all.

use std::{collections::VecDeque, mem, ops::RangeInclusive};

use tidings_engine::{OrganizationSerial, Time, search::Phrase};

use super::{
    document::words_of,
    lookup::{Lookup, SLICE_LOOKUP_COST},
    query::IndexQuery,
};
use crate::{
    Event, EventFilter, Facets, MAX_PAGE_BYTES, Order, Page, PageRequest, Result, StreamExtent, Tx,
    readers::collector::PageCollector, sql::params, stream::EVENT_BYTES,
};

const ORDER: Order = Order::NewestFirst;

/// Limits the events that one slice reads for rechecking.
const SLICE_EVENTS: usize = 256;
/// Limits the size of those events, if there is more than one.
const SLICE_EVENT_BYTES: usize = 512 << 10;
/// Limits the candidates that a search keeps between two slices.
const MAX_CANDIDATES: usize = 1024;

/// Limits the number of unindexed events that a search may read.
const MAX_UNINDEXED_EVENTS: usize = 20_000;
/// Limits the total size of the unindexed events that a search may read.
const MAX_UNINDEXED_BYTES: usize = 16 << 20;

/// How much of a stream the search index has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchCoverage {
    /// The index lacks only recent events, if any.
    Current,
    /// The index lacks older events too, which a search can read for itself.
    Behind,
    /// The index lacks more events than a search can read.
    FarBehind,
}

/// A search that is under way, newest event first. Call [`Tx::continue_search`] and
/// [`TextSearch::recheck`] in turn until the former gives a page.
pub struct TextSearch {
    organization: OrganizationSerial,
    filter: EventFilter,
    phrases: Vec<Phrase>,
    /// The sequences that the index has yet to take, and that are still to be looked at. Each of
    /// their events is a candidate.
    unindexed: RangeInclusive<i64>,
    lookup: Lookup,
    /// The candidates that are still to be read.
    candidates: VecDeque<i64>,
    /// The candidates that have been read, and are still to be rechecked.
    unchecked: Vec<Event>,
    has_rechecked: bool,
    collector: PageCollector,
}

impl TextSearch {
    /// Compares the events that the last slice has read with the search. This does not touch the
    /// database, but may take a while.
    pub fn recheck(&mut self) {
        for event in mem::take(&mut self.unchecked) {
            self.has_rechecked = true;
            if !self.collector.is_full() && self.matches(&event) {
                self.collector.offer(event.sequence);
            }
        }
    }

    fn matches(&self, event: &Event) -> bool {
        if !self.filter.matches_apart_from_time(&Facets::of(event)) {
            return false;
        }
        let words = words_of(event);
        self.phrases.iter().all(|phrase| words.contains(phrase))
    }

    fn is_done(&self) -> bool {
        let is_exhausted =
            self.candidates.is_empty() && self.unindexed.is_empty() && self.lookup.is_done();
        is_exhausted || self.collector.is_full()
    }
}

impl Tx {
    /// Returns how much of a stream the index has. Events that were accepted at or after
    /// `recent_since` count as recent.
    pub async fn search_coverage(
        &self,
        organization: OrganizationSerial,
        recent_since: Time,
    ) -> Result<SearchCoverage> {
        const UNINDEXED_EVENTS: &str =
            "FROM events WHERE organization = ?1 AND sequence > ?2 ORDER BY sequence";

        let position = self.search_position(organization).await?;
        let sql = format!("SELECT accepted_at {UNINDEXED_EVENTS} LIMIT 1");
        let oldest: Option<Time> = self
            .query_optional(&sql, params![organization, position])
            .await?;
        if oldest.is_none_or(|oldest| oldest >= recent_since) {
            return Ok(SearchCoverage::Current);
        }

        // The events are counted in growing steps, since few large ones are too many already.
        let sql = format!("SELECT {EVENT_BYTES} {UNINDEXED_EVENTS} LIMIT ?3");
        for limit in [MAX_UNINDEXED_EVENTS / 10, MAX_UNINDEXED_EVENTS + 1] {
            let sizes: Vec<usize> = self
                .query_all(&sql, params![organization, position, limit])
                .await?;
            if sizes.iter().sum::<usize>() > MAX_UNINDEXED_BYTES {
                break;
            }
            if sizes.len() < limit {
                return Ok(SearchCoverage::Behind);
            }
        }
        Ok(SearchCoverage::FarBehind)
    }

    /// Prepares a search for the events that pass the filter and have all of `phrases`, of which
    /// there must be at least one. It passes over the events that the index has yet to take if the
    /// `coverage` is current, and otherwise reads them.
    pub async fn begin_search(
        &self,
        organization: OrganizationSerial,
        filter: EventFilter,
        phrases: Vec<Phrase>,
        extent: StreamExtent,
        coverage: SearchCoverage,
        page: PageRequest,
    ) -> Result<TextSearch> {
        let newest = extent.head.min(page.before.saturating_sub(1));
        let sequences = self
            .narrow_by_time("events", organization, &filter, extent.oldest..=newest)
            .await?;
        let (first, mut last) = sequences.into_inner();

        let indexed_through = self.search_position(organization).await?;
        if coverage == SearchCoverage::Current {
            last = last.min(indexed_through);
        }
        let indexed = first..=last.min(indexed_through);
        let query = IndexQuery::new(&filter, &phrases);

        Ok(TextSearch {
            organization,
            filter,
            phrases,
            unindexed: first.max(indexed_through + 1)..=last,
            lookup: Lookup::new(organization, query, indexed, ORDER),
            candidates: VecDeque::new(),
            unchecked: Vec::new(),
            has_rechecked: false,
            collector: PageCollector::new(page.offset, page.limit),
        })
    }

    /// Runs one slice of a search. Returns the page if that was the last.
    pub async fn continue_search(&self, search: &mut TextSearch) -> Result<Option<Page<Event>>> {
        let max_cost = search.lookup.cost() + SLICE_LOOKUP_COST;
        while !search.is_done() {
            if !search.candidates.is_empty() {
                self.read_candidates(search).await?;
                return Ok(None);
            } else if !search.unindexed.is_empty() {
                self.find_unindexed_candidates(search).await?;
            } else if search.lookup.cost() < max_cost {
                self.find_indexed_candidates(search).await?;
            } else {
                return Ok(None);
            }
        }

        let items = self
            .events_at(search.organization, search.collector.page(), MAX_PAGE_BYTES)
            .await?;
        let next = search.collector.next_key(items.len());
        Ok(Some(Page { items, next }))
    }

    async fn find_unindexed_candidates(&self, search: &mut TextSearch) -> Result<()> {
        let sql = "SELECT sequence FROM events
                   WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3
                   ORDER BY sequence DESC LIMIT ?4";
        let (first, last) = search.unindexed.clone().into_inner();
        let params = params![search.organization, first, last, MAX_CANDIDATES];
        let sequences: Vec<i64> = self.query_all(sql, params).await?;

        let reached = sequences.last().copied().unwrap_or(first);
        search.unindexed = ORDER.remaining(&search.unindexed, reached);
        search.candidates = sequences.into();
        Ok(())
    }

    async fn find_indexed_candidates(&self, search: &mut TextSearch) -> Result<()> {
        let lookup = &mut search.lookup;
        if lookup.is_exact() {
            let needed = search.collector.needed();
            for sequence in self.next_candidates(lookup, needed).await? {
                search.collector.offer(sequence);
            }
        } else {
            search.candidates = self.next_candidates(lookup, MAX_CANDIDATES).await?.into();
        }
        Ok(())
    }

    async fn read_candidates(&self, search: &mut TextSearch) -> Result<()> {
        // Most candidates are matches, so the first slice reads no more than the page needs.
        let count = if search.has_rechecked {
            SLICE_EVENTS
        } else {
            SLICE_EVENTS.min(search.collector.needed())
        };
        let sequences: Vec<i64> = search.candidates.iter().copied().take(count).collect();
        search.unchecked = self
            .events_at(search.organization, &sequences, SLICE_EVENT_BYTES)
            .await?;

        match search.unchecked.last() {
            Some(last) => search.candidates.retain(|&next| next < last.sequence),
            // Retention has removed the first candidate since it was found, and so the older ones
            // too.
            None => search.candidates.clear(),
        }
        Ok(())
    }
}
