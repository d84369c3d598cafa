//! What the search index is asked for a filter and some phrases.

use std::{cmp::Reverse, ops::RangeInclusive};

use tidings_engine::{
    routing::{SYSTEM_PREFIX, TypePattern},
    search::Phrase,
};

use super::term::{self, Term};
use crate::EventFilter;

/// The index is asked for at most this many of a search's words and pairs. Any more are left to the
/// recheck.
const MAX_TEXT_CLAUSES: usize = 64;

/// Some terms, of which an event must have one to meet the clause.
#[derive(PartialEq, Eq)]
pub(super) enum Clause {
    /// These terms, which are sorted.
    AnyOf(Vec<Term>),
    Within(RangeInclusive<Term>),
}

impl Clause {
    const NEVER: Self = Self::AnyOf(Vec::new());

    fn only(term: Term) -> Self {
        Self::AnyOf(vec![term])
    }

    fn any_type<'a>(patterns: impl IntoIterator<Item = &'a TypePattern>) -> Self {
        let mut terms: Vec<_> = patterns.into_iter().map(Term::type_pattern).collect();
        terms.sort_unstable();
        Self::AnyOf(terms)
    }

    /// Returns the lowest and the highest of its terms, or `None` if it has none.
    pub fn bounds(&self) -> Option<(Term, Term)> {
        match self {
            Self::AnyOf(terms) => Some((*terms.first()?, *terms.last()?)),
            Self::Within(range) => Some((*range.start(), *range.end())),
        }
    }

    pub fn has(&self, term: Term) -> bool {
        match self {
            Self::AnyOf(terms) => terms.binary_search(&term).is_ok(),
            Self::Within(range) => range.contains(&term),
        }
    }
}

pub(super) struct IndexQuery {
    /// A candidate meets all of these, of which there is at least one. Those that are likely to
    /// rule out the most come first.
    pub required: Vec<Clause>,
    /// A candidate does not meet this, unless it also meets `exempt`.
    pub excluded: Clause,
    pub exempt: Clause,
    /// Whether every candidate is a match, so that none has to be rechecked.
    pub is_exact: bool,
}

impl EventFilter {
    /// Returns whether the search index can narrow the events for this filter. A filter with an id
    /// uses the index by id in its place.
    pub(in crate::readers) fn uses_search_index(&self) -> bool {
        let has_facets = !self.indexable_types().is_empty() || !self.attribute_terms().is_empty();
        has_facets && self.id.is_none()
    }

    fn attribute_terms(&self) -> Vec<Term> {
        let resource = self.resource_id.as_ref().map(|id| id.as_str());
        Term::attributes(resource, self.subject.as_deref(), self.actor_id.as_deref())
    }
}

impl IndexQuery {
    /// Makes a query. If there is no phrase, [`EventFilter::uses_search_index`] must be true.
    pub fn new(filter: &EventFilter, phrases: &[Phrase]) -> Self {
        let mut of_text = text_clauses(phrases);
        let is_exact = of_text.len() <= MAX_TEXT_CLAUSES && phrases.iter().all(is_one_short_word);
        of_text.truncate(MAX_TEXT_CLAUSES);

        let mut required: Vec<_> = filter
            .attribute_terms()
            .into_iter()
            .map(Clause::only)
            .collect();
        required.extend(of_text);
        let patterns = filter.indexable_types();
        if !patterns.is_empty() {
            required.push(Clause::any_type(patterns));
        }

        // The `system.` types are left out if the caller may not see them. Otherwise `*` leaves out
        // those that no other pattern names.
        let all_system = Clause::only(Term::type_prefix(SYSTEM_PREFIX));
        let (excluded, exempt) = if !filter.visibility.has_system_events() {
            (all_system, Clause::NEVER)
        } else if filter.event_types.iter().any(TypePattern::is_star) {
            let patterns = filter.event_types.iter();
            let named = Clause::any_type(patterns.filter(|pattern| pattern.is_system()));
            (all_system, named)
        } else {
            (Clause::NEVER, Clause::NEVER)
        };

        Self {
            required,
            excluded,
            exempt,
            is_exact,
        }
    }

    pub fn clauses(&self) -> impl Iterator<Item = &Clause> {
        self.required.iter().chain([&self.excluded, &self.exempt])
    }
}

fn is_one_short_word(phrase: &Phrase) -> bool {
    matches!(&phrase.words[..], [word] if term::is_short(word))
}

/// Returns a clause for each different word, pair and prefix. Longer words are likelier to be rare,
/// so they come first. Prefixes cost the most to look up, so they come last.
fn text_clauses(phrases: &[Phrase]) -> Vec<Clause> {
    let mut terms = Vec::new();
    let mut prefixes = Vec::new();
    for phrase in phrases {
        let mut words = &phrase.words[..];
        if phrase.ends_in_prefix
            && let Some(prefix) = words.split_off_last()
        {
            prefixes.push((Reverse(prefix.len()), prefix));
        }

        for word in words {
            terms.push((Reverse(word.len()), Term::word(word)));
        }
        for neighbours in words.windows(2) {
            let length = neighbours[0].len() + neighbours[1].len();
            let pair = Term::pair(Term::word(&neighbours[0]), Term::word(&neighbours[1]));
            terms.extend(pair.map(|pair| (Reverse(length), pair)));
        }
    }
    terms.sort_unstable();
    terms.dedup();
    prefixes.sort_unstable();

    let mut clauses: Vec<_> = terms
        .into_iter()
        .map(|(_, term)| Clause::only(term))
        .collect();
    for (_, prefix) in prefixes {
        clauses.push(Clause::Within(Term::words_with_prefix(prefix)));
    }
    clauses.dedup();
    clauses
}
