//! What the search index holds of an event, in each database's notation.
//!
//! The index has every word of every event. Of a large event it does not have their order, since
//! PostgreSQL could not store that; a search that depends on the order then reads the event itself.

use std::{
    collections::{HashMap, HashSet},
    fmt::Write,
};

use tidings_engine::search::Words;

use super::tokens::{self, Engine, SPLIT, UNORDERED};
use crate::{Event, Store};

/// A `tsvector` numbers little more than so many words, and so many places of one word.
const MAX_PLACES: usize = 16_000;
const MAX_REPEATS: usize = 255;
/// A `tsvector` holds under 1 MiB, and takes less than its notation. This leaves room for the
/// facets. [`MAX_PLACES`] words always fit.
const MAX_ROW_BYTES: usize = 1_000_000;

pub struct SearchDocument {
    pub(super) sequence: i64,
    pub(super) is_ordered: bool,
    /// The text of each of its rows. Only an unordered document on PostgreSQL can have more than
    /// one.
    pub(super) rows: Vec<String>,
}

/// The words by which an event is found.
pub(super) fn words_of(event: &Event) -> Words {
    let mut words = Words::default();
    words.add(event.event_type.as_str());
    let actor = event
        .context
        .actor
        .iter()
        .flat_map(|it| [&it.kind, &it.id, &it.name, &it.email, &it.address]);
    for text in event.subject.iter().chain(actor.flatten()) {
        words.add(text);
    }
    if let Some(data) = &event.data {
        words.add_json(data.as_str());
    }
    words
}

fn facets_of(event: &Event) -> Vec<String> {
    let resource = event.resource_id.as_ref().map(|id| id.as_str());
    let actor = event.actor_id().map(String::as_str);
    let mut facets = tokens::plain_facets(resource, event.subject.as_deref(), actor);
    let name = event.event_type.as_str();
    facets.extend(
        name.match_indices('.')
            .map(|(dot, _)| tokens::prefix_facet(&name[..=dot])),
    );
    facets.push(tokens::type_facet(name));
    facets
}

fn can_keep_order(words: &Words) -> bool {
    let places = words.iter().count();
    if places <= MAX_REPEATS {
        return true;
    }
    let mut repeats = HashMap::<&str, usize>::new();
    let is_too_frequent = |word| {
        let count = repeats.entry(tokens::indexed_part(word)).or_default();
        *count += 1;
        *count > MAX_REPEATS
    };
    places <= MAX_PLACES
        && !words
            .iter()
            .filter(|word| !word.is_empty())
            .any(is_too_frequent)
}

impl Store {
    /// It may take a while for a large event, and does not touch the database.
    pub fn search_document(&self, event: &Event) -> SearchDocument {
        let engine = Engine::of(self.is_shared());
        let block = tokens::block_name(event.organization, engine.block_of(event.sequence));
        let words = words_of(event);
        let mut facets = facets_of(event);

        let is_ordered = can_keep_order(&words);
        let mut rows = if is_ordered {
            vec![ordered_row(engine, &block, &words)]
        } else {
            facets.push(UNORDERED.into());
            unordered_rows(engine, &block, &words)
        };
        if rows.len() > 1 {
            facets.push(SPLIT.into());
        }
        for row in &mut rows {
            row.extend(facets.iter().flat_map(|facet| [&block, facet, " "]));
        }
        SearchDocument {
            sequence: event.sequence,
            is_ordered,
            rows,
        }
    }
}

/// The empty word between two values takes a place, so that no phrase runs from one value into the
/// next.
fn ordered_row(engine: Engine, block: &str, words: &Words) -> String {
    let mut row = String::new();
    for (word, place) in words.iter().map(tokens::indexed_part).zip(1..) {
        let _ = match engine {
            Engine::Fts5 if word.is_empty() => write!(row, "z "),
            Engine::Fts5 => write!(row, "{block}w{word} "),
            Engine::Gin if word.is_empty() => Ok(()),
            Engine::Gin => write!(row, "'{block}w{word}':{place} "),
        };
    }
    row
}

/// Each word once.
fn unordered_rows(engine: Engine, block: &str, words: &Words) -> Vec<String> {
    let mut rows = Vec::new();
    let mut row = String::new();
    let mut seen = HashSet::from([""]);
    for word in words
        .iter()
        .map(tokens::indexed_part)
        .filter(|word| seen.insert(word))
    {
        if engine == Engine::Gin && row.len() >= MAX_ROW_BYTES {
            rows.push(std::mem::take(&mut row));
        }
        let _ = match engine {
            Engine::Fts5 => write!(row, "{block}w{word} "),
            Engine::Gin => write!(row, "'{block}w{word}' "),
        };
    }
    rows.push(row);
    rows
}
