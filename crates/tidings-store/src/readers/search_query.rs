//! What the search index is asked for a filter, in each database's notation.
//!
//! The index never leaves out an event that matches. Where it may also give one that does not, the
//! query says so, and that event is *rechecked*: read from the store and compared with the phrases.

use tidings_engine::{
    routing::{SYSTEM_PREFIX, TypePattern},
    search::Phrase,
};

use super::{
    EventFilter,
    tokens::{self, BLOCK, Engine, SPLIT, UNORDERED},
};

/// The index is asked for this many of a search's words. Any more are left to the recheck.
const MAX_WORDS: usize = 64;

pub(super) struct SearchQuery {
    /// With [`BLOCK`] in each token.
    pub text: String,
    rechecks_all: bool,
    rechecks_unordered: bool,
}

impl EventFilter {
    fn plain_facets(&self) -> Vec<String> {
        let resource = self.resource_id.as_ref().map(|id| id.as_str());
        tokens::plain_facets(resource, self.subject.as_deref(), self.actor_id.as_deref())
    }

    pub(super) fn uses_index(&self) -> bool {
        let narrows = !self.phrases.is_empty()
            || !self.narrow_types().is_empty()
            || !self.plain_facets().is_empty();
        narrows && self.id.is_none()
    }
}

impl SearchQuery {
    /// The filter must use the index.
    pub fn new(engine: Engine, filter: &EventFilter) -> Self {
        let syntax = Syntax::of(engine);
        let mut required = Vec::from_iter(
            filter
                .plain_facets()
                .iter()
                .map(|facet| syntax.token(facet)),
        );
        if !filter.narrow_types().is_empty() {
            required.push(syntax.any_type(filter.narrow_types()));
        }
        if !filter.phrases.is_empty() {
            required.push(syntax.words(engine, &filter.phrases));
        }
        let mut text = syntax.all(&required);
        if let Some(excluded) = syntax.excluded_types(filter) {
            text = syntax.without(&text, &excluded);
        }

        let words = || filter.phrases.iter().flat_map(|phrase| &phrase.words);
        let needs_order = filter.phrases.iter().any(|phrase| phrase.words.len() > 1);
        let may_span_rows = engine == Engine::Gin && words().count() > 1;
        Self {
            text,
            rechecks_all: words().count() > MAX_WORDS
                || words().any(|word| tokens::may_be_cut(word)),
            rechecks_unordered: needs_order || may_span_rows,
        }
    }

    /// Whether an event that the index gave may fail to have the phrases.
    pub fn needs_recheck(&self, is_ordered: bool) -> bool {
        self.rechecks_all || self.rechecks_unordered && !is_ordered
    }
}

/// Tokens are only letters and digits, so none needs escaping.
struct Syntax {
    and: &'static str,
    or: &'static str,
    followed_by: &'static str,
    and_not: &'static str,
    prefix: &'static str,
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
                prefix: "*",
                quote: "\"",
            },
            Engine::Gin => Self {
                and: " & ",
                or: " | ",
                followed_by: " <-> ",
                and_not: " & !",
                prefix: ":*",
                quote: "'",
            },
        }
    }

    fn token(&self, token: &str) -> String {
        format!("{0}{BLOCK}{token}{0}", self.quote)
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

    fn any_type<'a>(&self, patterns: impl IntoIterator<Item = &'a TypePattern>) -> String {
        self.any(&Vec::from_iter(
            patterns
                .into_iter()
                .map(|pattern| self.token(&tokens::pattern_facet(pattern))),
        ))
    }

    /// Those of Tidings' own types that the caller may not see, or that `*` leaves out and no other
    /// pattern names.
    fn excluded_types(&self, filter: &EventFilter) -> Option<String> {
        let system = self.token(&tokens::prefix_facet(SYSTEM_PREFIX));
        if filter.hides_system {
            return Some(system);
        }
        if !filter.event_types.iter().any(TypePattern::is_star) {
            return None;
        }
        let named = Vec::from_iter(
            filter
                .event_types
                .iter()
                .filter(|pattern| pattern.is_system()),
        );
        Some(if named.is_empty() {
            system
        } else {
            self.without(&system, &self.any_type(named))
        })
    }

    /// A term for each of the phrase's words.
    fn terms(&self, phrase: &Phrase) -> Vec<String> {
        let term = |word: &String| self.token(&format!("w{}", tokens::indexed_part(word)));
        let mut terms = Vec::from_iter(phrase.words.iter().map(term));
        if let Some(last) = terms.last_mut().filter(|_| phrase.is_open) {
            last.push_str(self.prefix);
        }
        terms
    }

    /// In an unordered event, it is enough that all the terms are there.
    fn phrase(&self, terms: &[String]) -> String {
        if let [only] = terms {
            return only.clone();
        }
        let in_order = format!("({})", terms.join(self.followed_by));
        let unordered = self.all(&[self.token(UNORDERED), self.all(terms)]);
        self.any(&[in_order, unordered])
    }

    /// There must be a phrase.
    fn words(&self, engine: Engine, phrases: &[Phrase]) -> String {
        let mut all_terms = Vec::new();
        let mut required = Vec::new();
        for phrase in phrases {
            let mut terms = self.terms(phrase);
            terms.truncate(MAX_WORDS - all_terms.len());
            if terms.is_empty() {
                break;
            }
            required.push(self.phrase(&terms));
            all_terms.extend(terms);
        }
        let in_one_row = self.all(&required);
        if engine == Engine::Fts5 || all_terms.len() == 1 {
            return in_one_row;
        }
        // No one row of a split event need have all the words, so it is found by the longest, as
        // the likeliest to be rare.
        let longest = all_terms
            .into_iter()
            .max_by_key(String::len)
            .unwrap_or_default();
        self.any(&[in_one_row, self.all(&[self.token(SPLIT), longest])])
    }
}
