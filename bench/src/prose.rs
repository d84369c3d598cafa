//! Made-up text for the search index. As in a real language, a few words are very common and most
//! are rare.

use std::sync::LazyLock;

const VOCABULARY_SIZE: f64 = 20_000.0;
const WORDS_IN_TEXT: usize = 1_000_000;

/// The text from which all passages are taken. It is the same in every run.
static TEXT: LazyLock<String> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    for _ in 0..WORDS_IN_TEXT {
        // This makes a word's frequency roughly the inverse of its rank, which is Zipf's law.
        let rank = VOCABULARY_SIZE.powf(random.f64()) as u64;
        text.push_str(&word(rank));
        text.push(' ');
    }
    text
});

/// Returns the word of the given rank, where 1 is the most common. Common words are shorter.
pub fn word(rank: u64) -> String {
    let mut random = fastrand::Rng::with_seed(rank);
    let length = 3 + rank.ilog(5);
    (0..length).map(|_| random.lowercase()).collect()
}

/// Returns `length` bytes from a random position in the text.
pub fn passage(random: &mut fastrand::Rng, length: usize) -> &'static str {
    let start = random.usize(..TEXT.len() - length);
    &TEXT[start..start + length]
}
