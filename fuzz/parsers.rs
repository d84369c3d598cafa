//! Tries the group of checks that `GROUP` names. One binary serves them all, since it is slow to
//! link.
#![no_main]

use std::sync::LazyLock;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("GROUP").unwrap_or_default();
    tidings::fuzz::GROUPS
        .iter()
        .find(|group| group.0 == name)
        .expect("GROUP must name a group")
        .1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
