//! Finding the events that pass a filter, by the search index.

use std::ops::RangeInclusive;

use tidings_engine::{OrganizationSerial, Time};

use super::{
    EventFilter, Facets, Order, filter::Picker, search_document::words_of,
    search_query::SearchQuery, tokens::Engine,
};
use crate::{Event, Record, Result, Tx, sql::params, stream::EVENT_BYTES};

/// How many blocks one statement looks into on PostgreSQL, where a statement has a time limit.
const GIN_BLOCKS_AT_ONCE: i64 = 128;
/// How many rows a statement asks for, once the first has not filled the page.
const BATCH_ROWS: usize = 256;
/// A search reads at most this much of the events that the index has yet to take.
const MAX_UNINDEXED_EVENTS: usize = 20_000;
const MAX_UNINDEXED_BYTES: usize = 16 << 20;

/// An event that the index gave for a query.
#[derive(PartialEq, Eq)]
pub(super) struct Candidate {
    pub sequence: i64,
    pub is_ordered: bool,
}

/// How much of a stream the search index has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchCoverage {
    /// It lacks recent events at most.
    Current,
    /// It lacks older ones too, which a search can read for itself with
    /// [`EventFilter::reads_unindexed`].
    Behind,
    /// It lacks more than a search can read.
    FarBehind,
}

fn has_phrases(event: &Event, filter: &EventFilter) -> bool {
    let words = words_of(event);
    filter.phrases.iter().all(|phrase| words.contains(phrase))
}

/// The part of `sequences` that one statement covers, if it begins at `start`.
fn window(
    engine: Engine,
    sequences: &RangeInclusive<i64>,
    start: i64,
    order: Order,
) -> RangeInclusive<i64> {
    let blocks = if engine == Engine::Gin {
        GIN_BLOCKS_AT_ONCE
    } else {
        1
    };
    let block = engine.block_of(start);
    match order {
        Order::OldestFirst => {
            start..=(engine.block_start(block + blocks) - 1).min(*sequences.end())
        }
        Order::NewestFirst => {
            engine
                .block_start(block + 1 - blocks)
                .max(*sequences.start())..=start
        }
    }
}

impl Tx {
    /// Offers the matches among `sequences`, for as long as they are needed.
    pub(super) async fn look_up(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        mut sequences: RangeInclusive<i64>,
        order: Order,
        picker: &mut Picker,
    ) -> Result<()> {
        if sequences.is_empty() || picker.needs() == 0 {
            return Ok(());
        }
        let engine = Engine::of(self.is_shared());
        let query = SearchQuery::new(engine, filter);
        let mut start = order.first(&sequences);
        let mut limit = picker.needs();
        loop {
            let window = window(engine, &sequences, start, order);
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
                if query.needs_recheck(is_ordered)
                    && !self.recheck(organization, sequence, filter).await?
                {
                    continue;
                }
                if !picker.offer(sequence) {
                    return Ok(());
                }
            }

            // The next window begins at an event, so a gap in the sequences costs nothing however
            // wide it is.
            sequences = order.rest(&sequences, reached);
            match self.first_event(organization, &sequences, order).await? {
                Some(sequence) => start = sequence,
                None => return Ok(()),
            }
            limit = picker.needs().max(BATCH_ROWS);
        }
    }

    async fn recheck(
        &self,
        organization: OrganizationSerial,
        sequence: i64,
        filter: &EventFilter,
    ) -> Result<bool> {
        let event = self.event(organization, sequence).await?;
        Ok(event.is_some_and(|event| has_phrases(&event, filter)))
    }

    async fn first_event(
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
        self.one(
            &sql,
            params![organization, sequences.start(), sequences.end()],
        )
        .await
    }

    /// Events that were accepted at or after `recent` count as recent.
    pub async fn search_coverage(
        &self,
        organization: OrganizationSerial,
        recent: Time,
    ) -> Result<SearchCoverage> {
        let indexed = self.search_position(organization).await?;
        let unindexed = "FROM events WHERE organization = ?1 AND sequence > ?2 ORDER BY sequence";
        let sql = format!("SELECT accepted_at {unindexed} LIMIT 1");
        let oldest: Option<Time> = self.one(&sql, params![organization, indexed]).await?;
        if oldest.is_none_or(|oldest| oldest >= recent) {
            return Ok(SearchCoverage::Current);
        }

        let sql = format!("SELECT {EVENT_BYTES} {unindexed} LIMIT ?3");
        let sizes: Vec<usize> = self
            .all(
                &sql,
                params![organization, indexed, MAX_UNINDEXED_EVENTS + 1],
            )
            .await?;
        let can_be_read = sizes.len() <= MAX_UNINDEXED_EVENTS
            && sizes.iter().sum::<usize>() <= MAX_UNINDEXED_BYTES;
        Ok(if can_be_read {
            SearchCoverage::Behind
        } else {
            SearchCoverage::FarBehind
        })
    }

    /// As [`Tx::look_up`], among events that the index has yet to take, if the filter asks for
    /// that.
    pub(super) async fn search_unindexed(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        mut sequences: RangeInclusive<i64>,
        order: Order,
        picker: &mut Picker,
    ) -> Result<()> {
        if !filter.reads_unindexed {
            return Ok(());
        }
        let sql = format!(
            "SELECT {} FROM events WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3 ORDER BY sequence {} LIMIT ?4",
            Event::select_list(),
            order.sql()
        );
        while picker.needs() > 0 {
            let events: Vec<Event> = self
                .all(
                    &sql,
                    params![organization, sequences.start(), sequences.end(), BATCH_ROWS],
                )
                .await?;
            let Some(last) = events.last() else { break };
            sequences = order.rest(&sequences, last.sequence);
            for event in &events {
                if filter.matches(&Facets::of(event)) && has_phrases(event, filter) {
                    picker.offer(event.sequence);
                }
            }
        }
        Ok(())
    }
}
