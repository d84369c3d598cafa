//! What the search index holds of an event, and asks for a filter, in each database's notation.
//!
//! Every token begins with its organization and its *block* of sequences. So no query can reach another organization,
//! and a page is looked up block by block until it is full: a word that is in every event, or a prefix of many words,
//! costs one block and not the stream. All of this is part of the stored format.

use std::fmt::Write;

use sha2::{Digest, Sha256};
use tidings_engine::{
    OrganizationSerial,
    routing::SYSTEM_PREFIX,
    search::{Phrase, Words},
};

use super::{EventFilter, Facets};

/// In a query, this stands for the block's part of each token.
pub(super) const BLOCK: &str = "@";
/// The token of an event whose words are in no order.
const UNORDERED: &str = "u";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    Fts5,
    Gin,
}

/// A value that is matched whole.
fn facet(kind: &str, value: &str) -> String {
    let hash = Sha256::new().chain_update(kind).chain_update([0]).chain_update(value).finalize();
    format!("y{:x}", hash[..10].iter().fold(0u128, |number, &byte| number << 8 | u128::from(byte)))
}

fn plain_facets(resource: Option<&str>, subject: Option<&str>, actor: Option<&str>) -> Vec<String> {
    let given = [("resource", resource), ("subject", subject), ("actor", actor)].into_iter();
    given.filter_map(|(kind, value)| Some(facet(kind, value?))).collect()
}

impl EventFilter {
    fn facets(&self) -> Vec<String> {
        let resource = self.resource_id.as_ref().map(|id| id.as_str());
        let mut facets = plain_facets(resource, self.subject.as_deref(), self.actor_id.as_deref());
        facets.extend(self.narrow_type().map(|pattern| match pattern.prefix() {
            Some(prefix) => facet("prefix", prefix),
            None => facet("type", &pattern.to_string()),
        }));
        facets
    }

    pub(super) fn uses_index(&self) -> bool {
        self.id.is_none() && !(self.phrases.is_empty() && self.facets().is_empty())
    }
}

impl Engine {
    /// FTS5 gives its matches in order, and each lookup is dear. With GIN a lookup is cheap, and all matches are sorted.
    pub fn block_of(self, sequence: i64) -> i64 {
        sequence >> if self == Self::Fts5 { 15 } else { 12 }
    }

    /// The letters are no hexadecimal digits, so each part has a clear end.
    pub fn block_name(organization: OrganizationSerial, block: i64) -> String {
        format!("{:x}g{block:x}", organization.0)
    }

    pub fn document(self, organization: OrganizationSerial, sequence: i64, event: &Facets, words: &Words) -> String {
        let (block, mut text) = (Self::block_name(organization, self.block_of(sequence)), String::new());
        for (word, place) in words.iter().zip(1..) {
            let _ = match self {
                Self::Fts5 if word.is_empty() => write!(text, "z "),
                Self::Fts5 => write!(text, "{block}w{word} "),
                Self::Gin if word.is_empty() => Ok(()),
                Self::Gin if words.is_unordered => write!(text, "'{block}w{word}' "),
                Self::Gin => write!(text, "'{block}w{word}':{place} "),
            };
        }
        let (name, resource) = (event.event_type.as_str(), event.resource_id.as_ref().map(|id| id.as_str()));
        let mut facets = plain_facets(resource, event.subject.as_deref(), event.actor_id.as_deref());
        facets.extend(name.match_indices('.').map(|(dot, _)| facet("prefix", &name[..=dot])));
        facets.push(facet("type", name));
        facets.extend(words.is_unordered.then(|| UNORDERED.into()));
        text.extend(facets.iter().flat_map(|facet| [&block, facet, " "]));
        text
    }

    /// The filter must use the index. Its words are only letters and digits, so none can be syntax.
    pub fn query(self, filter: &EventFilter) -> String {
        let [and, or, then, not, open, quote] = match self {
            Self::Fts5 => [" AND ", " OR ", " + ", " NOT ", "*", "\""],
            Self::Gin => [" & ", " | ", " <-> ", " & !", ":*", "'"],
        };
        let token = |token: &str| format!("{quote}{BLOCK}{token}{quote}");
        let phrase = |Phrase { words, is_open }: &Phrase| {
            let (words, end) =
                (Vec::from_iter(words.iter().map(|word| token(&format!("w{word}")))), if *is_open { open } else { "" });
            match &words[..] {
                [word] => format!("{word}{end}"),
                _ => format!("(({}{end}){or}({}{and}{}{end}))", words.join(then), token(UNORDERED), words.join(and)),
            }
        };
        let all: Vec<_> =
            filter.facets().iter().map(|facet| token(facet)).chain(filter.phrases.iter().map(phrase)).collect();
        match all.join(and) {
            all if filter.leaves_out_system() => format!("({all}){not}{}", token(&facet("prefix", SYSTEM_PREFIX))),
            all => all,
        }
    }
}
