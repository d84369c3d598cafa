//! What the search index holds of an event, in each database's notation.
//!
//! The index has every word of every event. A document is *ordered* if the index also has the order
//! of its words. That of a large event is *unordered*, since PostgreSQL could not store the order.
//! A search that depends on the order then reads the event itself.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
};

use tidings_engine::search::Words;

use super::{
    engine::Engine,
    tokens::{self, SPLIT_MARKER, UNORDERED_MARKER},
};
use crate::{Event, Store};

/// Limits the words of an ordered document, since a `tsvector` can number few more positions than
/// this.
const MAX_POSITIONS: usize = 16_000;
/// Limits how often one word may appear in an ordered document, since a `tsvector` keeps few more
/// positions of one word than this.
const MAX_REPEATS: usize = 255;
/// Limits the text of one row on PostgreSQL. A `tsvector` holds less than 1 MiB, and is smaller
/// than its text. This limit leaves room for the facets, and [`MAX_POSITIONS`] words always fit in
/// it.
const MAX_ROW_BYTES: usize = 1_000_000;

pub struct SearchDocument {
    pub(super) sequence: i64,
    pub(super) is_ordered: bool,
    /// The text of each of the document's rows. Only an unordered document on PostgreSQL can have
    /// more than one.
    pub(super) rows: Vec<String>,
}

impl Store {
    /// Makes an event's document. This does not touch the database, but may take a while for a
    /// large event.
    pub fn search_document(&self, event: &Event) -> SearchDocument {
        let engine = Engine::for_store(self.is_shared());
        let block = engine.block_of(event.sequence);
        let block_prefix = tokens::block_prefix(event.organization, block);

        let words = words_of(event);
        let is_ordered = can_keep_order(&words);
        let mut rows = if is_ordered {
            vec![ordered_row(engine, &block_prefix, &words)]
        } else {
            unordered_rows(engine, &block_prefix, &words)
        };

        let mut in_every_row = facets_of(event);
        if !is_ordered {
            in_every_row.push(UNORDERED_MARKER.into());
        }
        if rows.len() > 1 {
            in_every_row.push(SPLIT_MARKER.into());
        }
        for row in &mut rows {
            for token in &in_every_row {
                row.push_str(&block_prefix);
                row.push_str(token);
                row.push(' ');
            }
        }

        SearchDocument {
            sequence: event.sequence,
            is_ordered,
            rows,
        }
    }
}

/// Returns the words by which an event is found. An empty word separates each value from the next.
pub(super) fn words_of(event: &Event) -> Words {
    let mut words = Words::default();
    words.add(event.event_type.as_str());
    for text in event.subject.iter().chain(event.actor_texts()) {
        words.add(text);
    }
    if let Some(data) = &event.data {
        words.add_json(data.as_str());
    }
    words
}

/// Returns the tokens for an event's facets. Its type has one token, and one more for each of its
/// prefixes.
fn facets_of(event: &Event) -> Vec<String> {
    let resource = event.resource_id.as_ref().map(|id| id.as_str());
    let actor = event.actor_id().map(String::as_str);
    let mut facets = tokens::attribute_facets(resource, event.subject.as_deref(), actor);

    let event_type = event.event_type.as_str();
    for (dot, _) in event_type.match_indices('.') {
        facets.push(tokens::prefix_facet(&event_type[..=dot]));
    }
    facets.push(tokens::type_facet(event_type));
    facets
}

fn can_keep_order(words: &Words) -> bool {
    let positions = words.iter().count();
    if positions <= MAX_REPEATS {
        return true;
    }
    if positions > MAX_POSITIONS {
        return false;
    }

    let mut repeats = HashMap::<&str, usize>::new();
    for word in words.iter().filter(|word| !word.is_empty()) {
        let count = repeats.entry(tokens::indexed_part(word)).or_default();
        *count += 1;
        if *count > MAX_REPEATS {
            return false;
        }
    }
    true
}

/// Returns the row of an ordered document. The empty word between two values takes up a position,
/// so that no phrase runs from one value into the next.
fn ordered_row(engine: Engine, block_prefix: &str, words: &Words) -> String {
    let mut row = String::new();
    for (word, position) in words.iter().map(tokens::indexed_part).zip(1..) {
        // Writing to a `String` cannot fail.
        let _ = match engine {
            // FTS5 numbers the tokens itself, so the position needs a token that no query has.
            Engine::Fts5 if word.is_empty() => write!(row, "z "),
            Engine::Fts5 => write!(row, "{block_prefix}w{word} "),
            Engine::Gin if word.is_empty() => Ok(()),
            Engine::Gin => write!(row, "'{block_prefix}w{word}':{position} "),
        };
    }
    row
}

/// Returns the rows of an unordered document, which have each word once between them.
fn unordered_rows(engine: Engine, block_prefix: &str, words: &Words) -> Vec<String> {
    let mut rows = Vec::new();
    let mut row = String::new();
    let mut seen = HashSet::new();
    for word in words.iter().map(tokens::indexed_part) {
        let is_new = seen.insert(word);
        if word.is_empty() || !is_new {
            continue;
        }

        if engine == Engine::Gin && row.len() >= MAX_ROW_BYTES {
            rows.push(std::mem::take(&mut row));
        }
        // Writing to a `String` cannot fail.
        let _ = match engine {
            Engine::Fts5 => write!(row, "{block_prefix}w{word} "),
            Engine::Gin => write!(row, "'{block_prefix}w{word}' "),
        };
    }
    rows.push(row);
    rows
}
