//! Guesses whether a segment of a URL is a random token, or is made of ordinary words and numbers.

/// A segment of fewer characters is too short to be a password.
const MIN_RANDOM_CHARACTERS: usize = 8;
/// A segment with this many groups of one length, or more, is written as keys often are.
const MIN_KEY_GROUPS: usize = 4;

/// The limits on the digits of one number and of a whole segment leave room for an ordinary id or a
/// date.
const MAX_NUMBER_DIGITS: usize = 6;
const MAX_SEGMENT_DIGITS: usize = 8;

const MAX_WORD_LETTERS: usize = 15;
const MAX_CONSONANTS_IN_A_ROW: usize = 5;
/// Random letters can often be pronounced. So a word of more letters than this must also end as
/// long English words do, in one of [`WORD_ENDINGS`].
const MAX_SHORT_WORD_LETTERS: usize = 9;
const WORD_ENDINGS: &[&str] = &[
    "able", "ance", "ate", "ated", "back", "board", "der", "ence", "event", "hook", "ies", "ing",
    "ion", "ity", "ler", "ment", "ner", "place", "point", "ter", "tor", "ure", "ver",
];

pub(super) fn looks_random(segment: &str) -> bool {
    if segment.chars().count() < MIN_RANDOM_CHARACTERS {
        return false;
    }

    // A segment may have a parameter, as in `hook;token=value`.
    let has_parameter = segment.contains('=');
    let has_many_digits = segment.bytes().filter(u8::is_ascii_digit).count() > MAX_SEGMENT_DIGITS;
    let is_hexadecimal = segment.bytes().all(|byte| byte.is_ascii_hexdigit());

    let pieces: Vec<_> = segment.split(|c: char| !c.is_alphanumeric()).collect();
    let has_equal_groups =
        pieces.len() >= MIN_KEY_GROUPS && pieces.iter().all(|piece| piece.len() == pieces[0].len());
    let is_made_of_names = pieces.iter().all(|piece| is_name(piece));

    has_parameter || has_many_digits || has_equal_groups || is_hexadecimal || !is_made_of_names
}

/// Whether `piece` is one or more words in camel case, a short number, or such words followed by
/// such a number.
fn is_name(piece: &str) -> bool {
    let letters = piece.trim_end_matches(|c: char| c.is_ascii_digit());
    let trailing_digits = piece.len() - letters.len();
    if trailing_digits > MAX_NUMBER_DIGITS || !letters.chars().all(char::is_alphabetic) {
        return false;
    }
    if !letters.chars().any(char::is_lowercase) {
        return is_word(letters);
    }

    // Splitting drops each word's capital. Random letters change case too often to leave two
    // letters after each.
    let mut words = letters.split(char::is_uppercase);
    let starts_with_word = words.next().is_some_and(is_word);
    starts_with_word && words.all(|rest| rest.chars().count() >= 2 && is_word(rest))
}

fn is_word(letters: &str) -> bool {
    if letters.chars().count() > MAX_WORD_LETTERS || !is_pronounceable(letters) {
        return false;
    }
    // Tokens are ASCII, so letters of any other kind are taken for a word.
    letters.len() <= MAX_SHORT_WORD_LETTERS || has_word_ending(letters) || !letters.is_ascii()
}

fn is_pronounceable(letters: &str) -> bool {
    let is_vowel =
        |letter: char| !letter.is_ascii() || "aeiouy".contains(letter.to_ascii_lowercase());
    letters
        .split(is_vowel)
        .all(|consonants| consonants.len() <= MAX_CONSONANTS_IN_A_ROW)
}

/// Whether the word, or its singular, ends in one of [`WORD_ENDINGS`].
fn has_word_ending(letters: &str) -> bool {
    let has_ending = |word: &str| WORD_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let word = letters.to_ascii_lowercase();
    has_ending(&word) || word.strip_suffix('s').is_some_and(has_ending)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardly_any_token_of_random_letters_passes_for_a_word() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut taken_for_words = 0;
        for number in 0..3000 {
            let length = 10 + number % 6;
            let token: String = (0..length).map(|_| random.lowercase()).collect();
            if !looks_random(&token) {
                taken_for_words += 1;
            }
        }
        assert!(taken_for_words < 10);
    }
}
