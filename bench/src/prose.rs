//! Text for the search index, whose words are as unevenly used as a language's.

use std::sync::LazyLock;

const VOCABULARY: f64 = 20_000.0;

/// The word of this rank. The more common are the shorter.
pub fn word(rank: u64) -> String {
    let mut random = fastrand::Rng::with_seed(rank);
    (0..3 + rank.ilog(5)).map(|_| random.lowercase()).collect()
}

/// So many bytes of it, from any place.
pub fn passage(random: &mut fastrand::Rng, bytes: usize) -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let mut random = fastrand::Rng::with_seed(1);
        (0..1_000_000)
            .map(|_| word(VOCABULARY.powf(random.f64()) as u64) + " ")
            .collect()
    });
    &TEXT[random.usize(..TEXT.len() - bytes)..][..bytes]
}
