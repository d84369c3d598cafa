//! Finding the events that pass a filter, by the search index.
//!
//! A lookup goes through the stream one *window* at a time. A window is the range of sequences that
//! one statement covers.

use std::ops::RangeInclusive;

use tidings_engine::{OrganizationSerial, Time};

use super::{
    document::words_of,
    engine::{Candidate, Engine},
    query::SearchQuery,
};
use crate::{
    Event, EventFilter, Facets, Order, Record, Result, Tx, Visibility,
    readers::collector::PageCollector, sql::params, stream::EVENT_BYTES,
};

/// Limits the blocks in one window on PostgreSQL, where a statement has a time limit.
const GIN_BLOCKS_PER_WINDOW: i64 = 128;
/// How many rows a statement asks for, when the first statement has not filled the page or when
/// unindexed events are read.
const BATCH_ROWS: usize = 256;
/// Limits the number of unindexed events that a search may read.
const MAX_UNINDEXED_EVENTS: usize = 20_000;
/// Limits the total size of the unindexed events that a search may read.
const MAX_UNINDEXED_BYTES: usize = 16 << 20;

/// How much of a stream the search index has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchCoverage {
    /// The index lacks only recent events, if any.
    Current,
    /// The index lacks older events too, which a search can read for itself with
    /// [`EventFilter::reads_unindexed`].
    Behind,
    /// The index lacks more events than a search can read.
    FarBehind,
}

fn has_phrases(event: &Event, filter: &EventFilter) -> bool {
    let words = words_of(event);
    filter.phrases.iter().all(|phrase| words.contains(phrase))
}

/// Returns the window of `sequences` that begins at `start`, going in the given order.
fn window_from(
    engine: Engine,
    sequences: &RangeInclusive<i64>,
    start: i64,
    order: Order,
) -> RangeInclusive<i64> {
    let blocks_per_window = match engine {
        Engine::Fts5 => 1,
        Engine::Gin => GIN_BLOCKS_PER_WINDOW,
    };
    let start_block = engine.block_of(start);

    match order {
        Order::OldestFirst => {
            let highest = engine.block_end(start_block + blocks_per_window - 1);
            start..=highest.min(*sequences.end())
        }
        Order::NewestFirst => {
            let lowest = engine.block_start(start_block + 1 - blocks_per_window);
            lowest.max(*sequences.start())..=start
        }
    }
}

impl Tx {
    /// Offers the collector the matches among `sequences`, until it is full. The index must have
    /// taken those sequences.
    pub(in crate::readers) async fn search_indexed(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        mut sequences: RangeInclusive<i64>,
        order: Order,
        collector: &mut PageCollector,
    ) -> Result<()> {
        if sequences.is_empty() || collector.is_full() {
            return Ok(());
        }
        let engine = Engine::for_store(self.is_shared());
        let query = SearchQuery::new(engine, filter);

        let mut start = order.first(&sequences);
        let mut limit = collector.needed();
        loop {
            let window = window_from(engine, &sequences, start, order);
            let mut candidates = match engine {
                Engine::Fts5 => {
                    self.fts5_candidates(organization, &query.text, &window, order, limit)
                        .await?
                }
                Engine::Gin => {
                    self.gin_candidates(organization, &query.text, &window, order, limit)
                        .await?
                }
            };
            // A statement that reached its limit may not have covered the whole window.
            let reached = match candidates.last() {
                Some(last) if candidates.len() == limit => last.sequence,
                _ => order.last(&window),
            };

            // Several rows of one event may match.
            candidates.dedup();
            for Candidate {
                sequence,
                is_ordered,
            } in candidates
            {
                let is_match = !query.needs_recheck(is_ordered)
                    || self.recheck_phrases(organization, sequence, filter).await?;
                if is_match {
                    collector.offer(sequence);
                }
                if collector.is_full() {
                    return Ok(());
                }
            }

            // The next window begins at an event, so a gap in the sequences costs nothing however
            // wide it is.
            sequences = order.remaining(&sequences, reached);
            match self
                .first_stored_sequence(organization, &sequences, order)
                .await?
            {
                Some(sequence) => start = sequence,
                None => return Ok(()),
            }
            limit = collector.needed().max(BATCH_ROWS);
        }
    }

    /// Reads an event, and returns whether it has the filter's phrases.
    async fn recheck_phrases(
        &self,
        organization: OrganizationSerial,
        sequence: i64,
        filter: &EventFilter,
    ) -> Result<bool> {
        let event = self.event(organization, sequence, Visibility::ALL).await?;
        Ok(event.is_some_and(|event| has_phrases(&event, filter)))
    }

    /// Returns the first of `sequences`, in the given order, at which an event is stored.
    async fn first_stored_sequence(
        &self,
        organization: OrganizationSerial,
        sequences: &RangeInclusive<i64>,
        order: Order,
    ) -> Result<Option<i64>> {
        if sequences.is_empty() {
            return Ok(None);
        }

        let sql = format!(
            "SELECT sequence FROM events WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3
             ORDER BY sequence {} LIMIT 1",
            order.sql()
        );
        let params = params![organization, *sequences.start(), *sequences.end()];
        self.query_optional(&sql, params).await
    }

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

        let sql = format!("SELECT {EVENT_BYTES} {UNINDEXED_EVENTS} LIMIT ?3");
        let limit = MAX_UNINDEXED_EVENTS + 1;
        let sizes: Vec<usize> = self
            .query_all(&sql, params![organization, position, limit])
            .await?;
        let total_bytes: usize = sizes.iter().sum();

        if sizes.len() <= MAX_UNINDEXED_EVENTS && total_bytes <= MAX_UNINDEXED_BYTES {
            Ok(SearchCoverage::Behind)
        } else {
            Ok(SearchCoverage::FarBehind)
        }
    }

    /// Does the work of [`Tx::search_indexed`] among events that the index has yet to take, by
    /// reading each of them. It does nothing unless the filter has
    /// [`EventFilter::reads_unindexed`].
    pub(in crate::readers) async fn search_unindexed(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        mut sequences: RangeInclusive<i64>,
        order: Order,
        collector: &mut PageCollector,
    ) -> Result<()> {
        if !filter.reads_unindexed {
            return Ok(());
        }

        let sql = format!(
            "SELECT {} FROM events WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3
             ORDER BY sequence {} LIMIT ?4",
            Event::select_list(),
            order.sql()
        );
        while !collector.is_full() {
            let params = params![
                organization,
                *sequences.start(),
                *sequences.end(),
                BATCH_ROWS
            ];
            let events: Vec<Event> = self.query_all(&sql, params).await?;
            let Some(last) = events.last() else {
                break;
            };
            sequences = order.remaining(&sequences, last.sequence);

            for event in &events {
                if filter.matches(&Facets::of(event)) && has_phrases(event, filter) {
                    collector.offer(event.sequence);
                }
            }
        }
        Ok(())
    }
}
