//! Which parts of an endpoint's URL may be its password, and the URL with those parts masked.
//!
//! The secret parts are every value in the query, the fragment, and each long path segment that is not made of words.
//! When in doubt a segment is masked, since the endpoint's id still tells a reader which endpoint is meant.

use std::ops::Range;

use super::origin_end;

/// Stands for a secret part. No URL parser re-encodes it, so it is still recognised when a client sends it back.
pub const MASK: &str = "***";
/// Stands for the whole query in the events that format version 3 wrote.
const OMITTED_QUERY: &str = "…";

/// A segment of fewer characters is too short to be a password.
const MIN_RANDOM_CHARACTERS: usize = 8;
/// What a segment of words stays within. The numbers leave room for an ordinary id or a date.
const MAX_WORD_LETTERS: usize = 15;
const MAX_CONSONANTS_IN_A_ROW: usize = 5;
const MAX_NUMBER_DIGITS: usize = 6;
const MAX_SEGMENT_DIGITS: usize = 8;

/// The URL with [`MASK`] for each secret part. Masking it again changes nothing.
pub fn mask(url: &str) -> String {
    let mut masked = url.to_owned();
    for part in secret_parts(url).into_iter().rev() {
        masked.replace_range(part, MASK);
    }
    masked
}

/// Whether a part of the URL has been masked, so that it no longer leads to its receiver.
pub fn is_masked(url: &str) -> bool {
    url[origin_end(url)..].split(['/', '?', '&', '=', '#']).any(|part| part == MASK || part == OMITTED_QUERY)
}

/// The byte ranges of the secret parts, in order. None is empty.
pub fn secret_parts(url: &str) -> Vec<Range<usize>> {
    let (before_fragment, fragment) = split_once(url, origin_end(url)..url.len(), '#');
    let (path, query) = split_once(url, before_fragment, '?');

    let mut parts: Vec<_> = split(url, path, '/').filter(|segment| looks_random(&url[segment.clone()])).collect();
    for parameter in query.into_iter().flat_map(|query| split(url, query, '&')) {
        match split_once(url, parameter, '=') {
            // A token that is padded with `=` reads as a name.
            (name, Some(value)) if looks_random(&url[name.clone()]) => parts.extend([name, value]),
            (_, Some(value)) | (value, None) => parts.push(value),
        }
    }
    parts.extend(fragment);
    parts.retain(|part| !part.is_empty() && &url[part.clone()] != OMITTED_QUERY);
    parts
}

/// What comes before the first `separator` in that range of the URL, and what comes after it if there is one.
fn split_once(url: &str, range: Range<usize>, separator: char) -> (Range<usize>, Option<Range<usize>>) {
    match url[range.clone()].find(separator) {
        Some(offset) => (range.start..range.start + offset, Some(range.start + offset + 1..range.end)),
        None => (range, None),
    }
}

fn split(url: &str, range: Range<usize>, separator: char) -> impl Iterator<Item = Range<usize>> {
    let mut rest = Some(range);
    std::iter::from_fn(move || {
        let (first, after) = split_once(url, rest.take()?, separator);
        rest = after;
        Some(first)
    })
}

fn looks_random(segment: &str) -> bool {
    if segment.chars().count() < MIN_RANDOM_CHARACTERS {
        return false;
    }
    // As in `hook;token=value`.
    let has_parameter = segment.contains('=');
    let digits = segment.bytes().filter(u8::is_ascii_digit).count();
    let is_words = segment.split(|it: char| !it.is_alphanumeric()).all(is_name);
    has_parameter || digits > MAX_SEGMENT_DIGITS || !is_words
}

/// Whether this is a word or several in camel case, a short number, or the first followed by the second.
fn is_name(piece: &str) -> bool {
    let letters = piece.trim_end_matches(|it: char| it.is_ascii_digit());
    if piece.len() - letters.len() > MAX_NUMBER_DIGITS || !letters.chars().all(char::is_alphabetic) {
        return false;
    }
    if !letters.chars().any(char::is_lowercase) {
        return is_word(letters);
    }
    // Splitting drops each word's capital. Random letters change case too often to leave two letters after each.
    let mut words = letters.split(char::is_uppercase);
    words.next().is_some_and(is_word) && words.all(|rest| rest.chars().count() >= 2 && is_word(rest))
}

fn is_word(letters: &str) -> bool {
    let is_vowel = |letter: char| !letter.is_ascii() || "aeiouy".contains(letter.to_ascii_lowercase());
    let can_be_spoken = letters.split(is_vowel).all(|consonants| consonants.len() <= MAX_CONSONANTS_IN_A_ROW);
    letters.chars().count() <= MAX_WORD_LETTERS && can_be_spoken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn query_values_and_random_segments_are_masked() {
        for (target, expected) in [
            ("/api/hook?code=abc&v=2&empty=", "/api/hook?code=***&v=***&empty="),
            ("?bare-token", "?***"),
            ("/?c2VjcmV0dG9rZW4=", "/?***="),
            ("/in?next=/a?b=c#part", "/in?next=***#***"),
            ("/services/T024BE7LD/B01/XXXXXXXXXXXXXXXXXXXXXXXX", "/services/***/B01/***"),
            ("/api/webhooks/123456789012345678/aB3-dE_fGh1jKl", "/api/webhooks/***/***"),
            ("/webhook/0909db67-f7aa-4ff1-b7f4-ba25667d2571/", "/webhook/***/"),
            ("/bot1234567:AAHdqTcvCH/sendMessage", "/***/sendMessage"),
            ("/with/key/kQzRtYbNmWpLsXvC", "/with/key/***"),
            ("/in/aoeuidhatonesuhitadeon", "/in/***"),
            ("/hook;token=word", "/***"),
        ] {
            let (url, expected) = (format!("https://a.example{target}"), format!("https://a.example{expected}"));
            assert_eq!(mask(&url), expected);
            assert_eq!(mask(&expected), expected);
            assert!(is_masked(&expected) && !is_masked(&url), "{url}");
        }
    }

    #[test]
    fn paths_made_of_words_are_left_alone() {
        for target in [
            "",
            "/",
            "/api/v2/webhooks/incoming-order-notifications",
            "/.netlify/functions/stripeWebhookHandler",
            "/customers/12345/oauth2_callback.php",
            "/2026-07-18/WEBHOOKS/zamówienia",
            "/hook?…",
        ] {
            let url = format!("https://a.example:8443{target}");
            assert_eq!(mask(&url), url);
        }
    }
}
