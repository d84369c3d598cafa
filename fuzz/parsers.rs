//! Runs the group of checks that the environment variable `GROUP` names. One binary serves all the
//! groups, since it is slow to link.
#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("GROUP").unwrap_or_default();
    let group = tidings::fuzz::GROUPS
        .iter()
        .find(|group| group.name == name)
        .expect("GROUP must name a group");
    group.check
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
