//! The search index's tokens, which are the same in what it holds of an event and in what it is
//! asked.
//!
//! Every token begins with its organization and its *block* of sequences. So no query can reach
//! another organization, and a page is looked up block by block until it is full: a word that is in
//! every event, or a prefix of many words, costs one block and not the stream. All of this is part
//! of the stored format.

use sha2::{Digest, Sha256};
use tidings_engine::{OrganizationSerial, routing::TypePattern};

/// In a query, this stands for the block's part of each token.
pub(super) const BLOCK: &str = "@";
/// Marks an event that has too many words to index in their order.
pub(super) const UNORDERED: &str = "u";
/// Marks each row of an event whose words are spread over several rows.
pub(super) const SPLIT: &str = "s";
/// The index has only the beginning of a longer word.
const MAX_WORD_BYTES: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    Fts5,
    Gin,
}

impl Engine {
    pub fn of(is_shared: bool) -> Self {
        if is_shared { Self::Gin } else { Self::Fts5 }
    }

    /// FTS5 gives its matches in order, and each lookup is dear. With GIN a lookup is cheap, and
    /// all matches are sorted.
    pub const fn block_bits(self) -> u32 {
        match self {
            Self::Fts5 => 15,
            Self::Gin => 12,
        }
    }

    pub fn block_of(self, sequence: i64) -> i64 {
        sequence >> self.block_bits()
    }

    /// The first sequence of a block.
    pub fn block_start(self, block: i64) -> i64 {
        block << self.block_bits()
    }
}

/// The letters are no hexadecimal digits, so each part has a clear end.
pub(super) fn block_name(organization: OrganizationSerial, block: i64) -> String {
    format!("{:x}g{block:x}", organization.0)
}

/// The part of a word that the index has.
pub(super) fn indexed_part(word: &str) -> &str {
    &word[..word.floor_char_boundary(MAX_WORD_BYTES)]
}

/// Whether a longer word can have the same token. A word is cut between characters, which take up
/// to four bytes.
pub(super) fn may_be_cut(word: &str) -> bool {
    word.len() + 4 > MAX_WORD_BYTES
}

/// A value that is matched whole.
fn facet(kind: &str, value: &str) -> String {
    let hash = Sha256::new()
        .chain_update(kind)
        .chain_update([0])
        .chain_update(value)
        .finalize();
    format!(
        "y{:x}",
        hash[..10]
            .iter()
            .fold(0u128, |number, &byte| number << 8 | u128::from(byte))
    )
}

pub(super) fn plain_facets(
    resource: Option<&str>,
    subject: Option<&str>,
    actor: Option<&str>,
) -> Vec<String> {
    let given = [
        ("resource", resource),
        ("subject", subject),
        ("actor", actor),
    ]
    .into_iter();
    given
        .filter_map(|(kind, value)| Some(facet(kind, value?)))
        .collect()
}

pub(super) fn type_facet(name: &str) -> String {
    facet("type", name)
}

/// Of the types that begin with `prefix`, which ends in a dot.
pub(super) fn prefix_facet(prefix: &str) -> String {
    facet("prefix", prefix)
}

/// `pattern` must not be `*`, which has no token.
pub(super) fn pattern_facet(pattern: &TypePattern) -> String {
    match pattern.prefix() {
        Some(prefix) => prefix_facet(prefix),
        None => type_facet(&pattern.to_string()),
    }
}
