//! What the search index is asked for a filter, in each database's notation.
//!
//! The index never leaves out an event that matches. Where it may also give an event that does not,
//! the query says so, and that event is *rechecked*: it is read from the store and compared with
//! the phrases.

use tidings_engine::{
    routing::{SYSTEM_PREFIX, TypePattern},
    search::Phrase,
};

use super::{
    engine::Engine,
    tokens::{self, BLOCK_PLACEHOLDER, SPLIT_MARKER, UNORDERED_MARKER},
};
use crate::EventFilter;

/// The index is asked for at most this many of a search's words. Any more are left to the recheck.
const MAX_WORDS: usize = 64;

pub(super) struct SearchQuery {
    /// The query in the engine's notation, with [`BLOCK_PLACEHOLDER`] in each token.
    pub text: String,
    /// Whether every candidate must be rechecked.
    rechecks_all: bool,
    /// Whether a candidate must be rechecked if its document is unordered.
    rechecks_unordered: bool,
}

impl EventFilter {
    /// Returns whether the search index can narrow the events for this filter. A filter with an id
    /// uses the index by id in its place.
    pub(in crate::readers) fn uses_search_index(&self) -> bool {
        let has_tokens = !self.phrases.is_empty()
            || !self.indexable_types().is_empty()
            || !self.attribute_facets().is_empty();
        has_tokens && self.id.is_none()
    }

    fn attribute_facets(&self) -> Vec<String> {
        let resource = self.resource_id.as_ref().map(|id| id.as_str());
        tokens::attribute_facets(resource, self.subject.as_deref(), self.actor_id.as_deref())
    }
}

impl SearchQuery {
    /// Makes the query for a filter, for which [`EventFilter::uses_search_index`] must be true.
    pub fn new(engine: Engine, filter: &EventFilter) -> Self {
        let text = Syntax::of(engine).filter(engine, filter);

        let words = || filter.phrases.iter().flat_map(|phrase| &phrase.words);
        let word_count = words().count();
        let may_match_longer_word = words().any(|word| tokens::may_match_longer_word(word));
        let needs_order = filter.phrases.iter().any(|phrase| phrase.words.len() > 1);
        let may_span_rows = engine == Engine::Gin && word_count > 1;

        Self {
            text,
            rechecks_all: word_count > MAX_WORDS || may_match_longer_word,
            rechecks_unordered: needs_order || may_span_rows,
        }
    }

    /// Returns whether a candidate may fail to have the phrases.
    pub fn needs_recheck(&self, is_ordered: bool) -> bool {
        self.rechecks_all || (self.rechecks_unordered && !is_ordered)
    }
}

/// An engine's notation for queries. Each method returns a term in that notation. Tokens have only
/// letters and digits, so none needs escaping.
struct Syntax {
    and: &'static str,
    or: &'static str,
    followed_by: &'static str,
    and_not: &'static str,
    /// What follows a token to match every token that begins with it.
    wildcard: &'static str,
    quote: &'static str,
}

impl Syntax {
    fn of(engine: Engine) -> Self {
        match engine {
            Engine::Fts5 => Self {
                and: " AND ",
                or: " OR ",
                followed_by: " + ",
                and_not: " NOT ",
                wildcard: "*",
                quote: "\"",
            },
            Engine::Gin => Self {
                and: " & ",
                or: " | ",
                followed_by: " <-> ",
                and_not: " & !",
                wildcard: ":*",
                quote: "'",
            },
        }
    }

    fn token(&self, token: &str) -> String {
        let quote = self.quote;
        format!("{quote}{BLOCK_PLACEHOLDER}{token}{quote}")
    }

    fn all(&self, terms: &[String]) -> String {
        format!("({})", terms.join(self.and))
    }

    fn any(&self, terms: &[String]) -> String {
        format!("({})", terms.join(self.or))
    }

    fn without(&self, term: &str, excluded: &str) -> String {
        format!("({term}{}{excluded})", self.and_not)
    }

    /// Returns the term for a whole filter.
    fn filter(&self, engine: Engine, filter: &EventFilter) -> String {
        let mut required = Vec::new();
        for facet in filter.attribute_facets() {
            required.push(self.token(&facet));
        }
        let patterns = filter.indexable_types();
        if !patterns.is_empty() {
            required.push(self.any_type(patterns));
        }
        if !filter.phrases.is_empty() {
            required.push(self.all_phrases(engine, &filter.phrases));
        }

        let has_required = self.all(&required);
        match self.excluded_types(filter) {
            Some(excluded) => self.without(&has_required, &excluded),
            None => has_required,
        }
    }

    fn any_type<'a>(&self, patterns: impl IntoIterator<Item = &'a TypePattern>) -> String {
        let terms: Vec<_> = patterns
            .into_iter()
            .map(|pattern| self.token(&tokens::pattern_facet(pattern)))
            .collect();
        self.any(&terms)
    }

    /// Returns the term for the `system.` types to leave out: all of them if the caller may not see
    /// them, or else those that `*` leaves out and no other pattern names.
    fn excluded_types(&self, filter: &EventFilter) -> Option<String> {
        let all_system = self.token(&tokens::prefix_facet(SYSTEM_PREFIX));
        if !filter.visibility.has_system_events() {
            return Some(all_system);
        }
        if !filter.event_types.iter().any(TypePattern::is_star) {
            return None;
        }

        let named: Vec<_> = filter
            .event_types
            .iter()
            .filter(|pattern| pattern.is_system())
            .collect();
        if named.is_empty() {
            return Some(all_system);
        }
        Some(self.without(&all_system, &self.any_type(named)))
    }

    /// Returns a term for each of the phrase's words.
    fn word_terms(&self, phrase: &Phrase) -> Vec<String> {
        let mut terms = Vec::new();
        for word in &phrase.words {
            let token = format!("w{}", tokens::indexed_part(word));
            terms.push(self.token(&token));
        }

        if phrase.ends_in_prefix
            && let Some(last) = terms.last_mut()
        {
            last.push_str(self.wildcard);
        }
        terms
    }

    /// Returns the term for a phrase, given those of its words. In an unordered document it is
    /// enough that all the words are there.
    fn phrase(&self, word_terms: &[String]) -> String {
        if let [only_word] = word_terms {
            return only_word.clone();
        }

        let in_order = format!("({})", word_terms.join(self.followed_by));
        let in_unordered = self.all(&[self.token(UNORDERED_MARKER), self.all(word_terms)]);
        self.any(&[in_order, in_unordered])
    }

    /// Returns the term for having all of `phrases`, of which there must be at least one.
    fn all_phrases(&self, engine: Engine, phrases: &[Phrase]) -> String {
        let mut all_word_terms = Vec::new();
        let mut phrase_terms = Vec::new();
        for phrase in phrases {
            let mut word_terms = self.word_terms(phrase);
            word_terms.truncate(MAX_WORDS - all_word_terms.len());
            if word_terms.is_empty() {
                break;
            }
            phrase_terms.push(self.phrase(&word_terms));
            all_word_terms.extend(word_terms);
        }

        let in_one_row = self.all(&phrase_terms);
        if engine == Engine::Fts5 || all_word_terms.len() == 1 {
            return in_one_row;
        }

        // No single row of a split document need have all the words. So such a document is found by
        // the longest word, which is the likeliest to be rare.
        let longest_word = all_word_terms
            .into_iter()
            .max_by_key(String::len)
            .unwrap_or_default();
        let in_split = self.all(&[self.token(SPLIT_MARKER), longest_word]);
        self.any(&[in_one_row, in_split])
    }
}
