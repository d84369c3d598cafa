//! Checks that must hold of the project's own parsers, whatever input they are given. A check
//! panics if it does not hold.
//!
//! `fuzz/run` looks for input that breaks a check. It starts from the *seeds*, which are the lines
//! of the files in `seeds/`. The tests try every seed too.
#![allow(clippy::unwrap_used)]

mod json;
mod wire;
mod words;

/// The checks that are fuzzed together.
pub struct Group {
    /// The name by which `fuzz/run` chooses the group.
    pub name: &'static str,
    pub check: fn(&[u8]),
    /// Inputs to start from, one on each line.
    pub seeds: &'static str,
}

pub const GROUPS: [Group; 7] = [
    Group {
        name: "events",
        check: wire::events,
        seeds: include_str!("seeds/events.txt"),
    },
    Group {
        name: "webhooks",
        check: wire::webhooks,
        seeds: include_str!("seeds/webhooks.txt"),
    },
    Group {
        name: "addresses",
        check: words::addresses,
        seeds: include_str!("seeds/addresses.txt"),
    },
    Group {
        name: "search",
        check: words::search,
        seeds: include_str!("seeds/search.txt"),
    },
    Group {
        name: "pointers",
        check: json::pointers,
        seeds: include_str!("seeds/pointers.txt"),
    },
    Group {
        name: "schemas",
        check: json::schemas,
        seeds: include_str!("seeds/schemas.txt"),
    },
    Group {
        name: "files",
        check: json::files,
        seeds: include_str!("seeds/files.txt"),
    },
];

/// Splits the input of a check that takes two texts, at the first tab.
fn split_at_tab(input: &[u8]) -> Option<(&str, &str)> {
    str::from_utf8(input).ok()?.split_once('\t')
}

/// Parses JSON into a tree, to compare the project's own parsers with. Returns `None` if the server
/// would not take the text, or if serde_json cannot make a tree of it.
fn parse_tree(text: &str) -> Option<serde_json::Value> {
    tidings_core::refuse_reserved_key(text).ok()?;
    serde_json::from_str(text).ok()
}

#[test]
fn every_seed_passes() {
    for Group { name, check, seeds } in GROUPS {
        assert!(seeds.lines().count() >= 3, "{name}");
        for seed in seeds.lines() {
            check(seed.as_bytes());
        }
    }
}
