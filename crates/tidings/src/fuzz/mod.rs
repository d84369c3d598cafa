//! What must hold of the project's own parsers, whatever they are given. `fuzz/run` looks for input
//! that breaks one of these. Each line of a file in `seeds/` is such input, and is tried by the
//! tests too.
#![allow(clippy::unwrap_used)]

mod json;
mod wire;
mod words;

/// Each group's name, its check, and its seeds.
type Group = (&'static str, fn(&[u8]), &'static str);

pub const GROUPS: [Group; 7] = [
    ("events", wire::events, include_str!("seeds/events.txt")),
    (
        "webhooks",
        wire::webhooks,
        include_str!("seeds/webhooks.txt"),
    ),
    (
        "addresses",
        words::addresses,
        include_str!("seeds/addresses.txt"),
    ),
    ("search", words::search, include_str!("seeds/search.txt")),
    (
        "pointers",
        json::pointers,
        include_str!("seeds/pointers.txt"),
    ),
    ("schemas", json::schemas, include_str!("seeds/schemas.txt")),
    ("files", json::files, include_str!("seeds/files.txt")),
];

/// A tab parts the input of a check that takes two texts.
fn two_texts(input: &[u8]) -> Option<(&str, &str)> {
    str::from_utf8(input).ok()?.split_once('\t')
}

/// `None` unless it is JSON that the server would take, and that has a tree to compare with.
fn tree(text: &str) -> Option<serde_json::Value> {
    tidings_core::refuse_reserved_key(text)
        .ok()
        .and_then(|()| serde_json::from_str(text).ok())
}

#[test]
fn every_seed_passes() {
    for (name, check, seeds) in GROUPS {
        assert!(seeds.lines().count() >= 3, "{name}");
        seeds.lines().for_each(|seed| check(seed.as_bytes()));
    }
}
