//! The search index's tokens, which are the same in an event's document and in a query.
//!
//! Every token begins with a *block prefix*, which names its organization and its block of
//! sequences. So no query can reach another organization, and a page is looked up block by block
//! until it is full. A word that is in every event, or a prefix of many words, then costs one block
//! and not the whole stream.
//!
//! After the block prefix comes `w` and a word, or `y` and the hash of a facet, or one of the
//! markers below. All of this is part of the stored format.

use sha2::{Digest, Sha256};
use tidings_engine::{OrganizationSerial, routing::TypePattern};

/// Stands for the block prefix of each token in a query, until the query is run on a block.
pub(super) const BLOCK_PLACEHOLDER: &str = "@";
/// Marks an event that has too many words to index in their order.
pub(super) const UNORDERED_MARKER: &str = "u";
/// Marks each row of an event whose words are spread over several rows.
pub(super) const SPLIT_MARKER: &str = "s";

/// The index has only the beginning of a word that is longer than this.
const MAX_WORD_BYTES: usize = 40;
/// The length of the longest character in UTF-8.
const MAX_CHAR_BYTES: usize = 4;
/// How much of a facet's hash goes into its token.
const FACET_HASH_BYTES: usize = 10;

/// Returns the block prefix. Neither its `g` nor the letter that follows the prefix is a
/// hexadecimal digit, so each number has a clear end.
pub(super) fn block_prefix(organization: OrganizationSerial, block: i64) -> String {
    format!("{:x}g{block:x}", organization.0)
}

/// Returns the part of a word that the index has.
pub(super) fn indexed_part(word: &str) -> &str {
    &word[..word.floor_char_boundary(MAX_WORD_BYTES)]
}

/// Returns whether a longer word can have the same token as this one. A word is cut between
/// characters, so the cut can come a little before the limit.
pub(super) fn may_match_longer_word(word: &str) -> bool {
    word.len() + MAX_CHAR_BYTES > MAX_WORD_BYTES
}

/// Returns the token for a facet, which is a value that is matched whole.
fn facet(kind: &str, value: &str) -> String {
    let hash = Sha256::new()
        .chain_update(kind)
        .chain_update([0])
        .chain_update(value)
        .finalize();

    let mut number = 0_u128;
    for &byte in &hash[..FACET_HASH_BYTES] {
        number = (number << 8) | u128::from(byte);
    }
    format!("y{number:x}")
}

/// Returns a token for each of the resource, the subject and the actor that is given.
pub(super) fn attribute_facets(
    resource: Option<&str>,
    subject: Option<&str>,
    actor: Option<&str>,
) -> Vec<String> {
    let attributes = [
        ("resource", resource),
        ("subject", subject),
        ("actor", actor),
    ];

    let mut facets = Vec::new();
    for (kind, value) in attributes {
        if let Some(value) = value {
            facets.push(facet(kind, value));
        }
    }
    facets
}

/// Returns the token for one event type.
pub(super) fn type_facet(name: &str) -> String {
    facet("type", name)
}

/// Returns the token for the event types that begin with `prefix`, which must end in a dot.
pub(super) fn prefix_facet(prefix: &str) -> String {
    facet("prefix", prefix)
}

/// Returns the token for the event types that match `pattern`. It must not be `*`, which has no
/// token.
pub(super) fn pattern_facet(pattern: &TypePattern) -> String {
    match pattern.prefix() {
        Some(prefix) => prefix_facet(prefix),
        None => type_facet(&pattern.to_string()),
    }
}
