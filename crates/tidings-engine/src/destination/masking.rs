//! Which parts of an endpoint's URL may be its password, and the URL with those parts masked.
//!
//! The secret parts are every value in the query, the fragment, and each long path segment that is
//! not made of words. When in doubt a segment is masked, since the endpoint's id still tells a
//! reader which endpoint is meant.

use std::ops::Range;

use super::origin_end;

/// Stands for a secret part. No URL parser re-encodes it, so it is still recognised when a client
/// sends it back.
pub const MASK: &str = "***";
/// Stands for the whole query in the events that format version 3 wrote.
const OMITTED_QUERY: &str = "…";

/// A segment of fewer characters is too short to be a password.
const MIN_RANDOM_CHARACTERS: usize = 8;
/// What a segment of words stays within. The numbers leave room for an ordinary id or a date.
const MAX_WORD_LETTERS: usize = 15;
/// Random letters can often be spoken. So a word of more letters than this must also end as long
/// English words do.
const MAX_SHORT_WORD_LETTERS: usize = 9;
const WORD_ENDINGS: &[&str] = &[
    "able", "ance", "ate", "ated", "back", "board", "der", "ence", "event", "hook", "ies", "ing",
    "ion", "ity", "ler", "ment", "ner", "place", "point", "ter", "tor", "ure", "ver",
];
/// A key is often written in so many groups of one length, or more.
const MIN_KEY_GROUPS: usize = 4;
const MAX_CONSONANTS_IN_A_ROW: usize = 5;
const MAX_NUMBER_DIGITS: usize = 6;
const MAX_SEGMENT_DIGITS: usize = 8;

/// The URL with [`MASK`] for each secret part. Masking it again changes nothing.
pub fn mask(url: &str) -> String {
    replace_secret_parts(url, MASK)
}

fn replace_secret_parts(url: &str, replacement: &str) -> String {
    let mut masked = url.to_owned();
    for part in secret_parts(url).into_iter().rev() {
        masked.replace_range(part, replacement);
    }
    masked
}

/// Replaces the secret parts of whatever reads as a path or a URL in a text, such as an error page.
pub fn mask_paths_in(text: &str, replacement: &str) -> String {
    const ORIGIN: &str = "https://host";
    let is_boundary = |letter: char| letter.is_whitespace() || "\"'<>".contains(letter);
    let mut masked = String::with_capacity(text.len());
    for run in text.split_inclusive(is_boundary) {
        let (word, boundary) = run.split_at(run.trim_end_matches(is_boundary).len());
        let (before, path) = word.split_at(word.find('/').unwrap_or(word.len()));
        masked.push_str(before);
        masked.push_str(
            &replace_secret_parts(&format!("{ORIGIN}{path}"), replacement)[ORIGIN.len()..],
        );
        masked.push_str(boundary);
    }
    masked
}

/// Whether a part of the URL has been masked, so that it no longer leads to its receiver.
pub fn is_masked(url: &str) -> bool {
    url[origin_end(url)..]
        .split(['/', '?', '&', '=', '#'])
        .any(|part| part == MASK || part == OMITTED_QUERY)
}

/// The byte ranges of the secret parts, in order. None is empty.
pub fn secret_parts(url: &str) -> Vec<Range<usize>> {
    let (before_fragment, fragment) = split_once(url, origin_end(url)..url.len(), '#');
    let (path, query) = split_once(url, before_fragment, '?');

    let mut parts: Vec<_> = split(url, path, '/')
        .filter(|segment| looks_random(&url[segment.clone()]))
        .collect();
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

/// What comes before the first `separator` in that range of the URL, and what comes after it if
/// there is one.
fn split_once(
    url: &str,
    range: Range<usize>,
    separator: char,
) -> (Range<usize>, Option<Range<usize>>) {
    match url[range.clone()].find(separator) {
        Some(offset) => (
            range.start..range.start + offset,
            Some(range.start + offset + 1..range.end),
        ),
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
    let pieces = Vec::from_iter(segment.split(|it: char| !it.is_alphanumeric()));
    let is_grouped =
        pieces.len() >= MIN_KEY_GROUPS && pieces.iter().all(|piece| piece.len() == pieces[0].len());
    let is_hexadecimal = segment.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_words = pieces.iter().all(|piece| is_name(piece));
    has_parameter || digits > MAX_SEGMENT_DIGITS || is_grouped || is_hexadecimal || !is_words
}

/// Whether this is a word or several in camel case, a short number, or the first followed by the
/// second.
fn is_name(piece: &str) -> bool {
    let letters = piece.trim_end_matches(|it: char| it.is_ascii_digit());
    if piece.len() - letters.len() > MAX_NUMBER_DIGITS || !letters.chars().all(char::is_alphabetic)
    {
        return false;
    }
    if !letters.chars().any(char::is_lowercase) {
        return is_word(letters);
    }
    // Splitting drops each word's capital. Random letters change case too often to leave two
    // letters after each.
    let mut words = letters.split(char::is_uppercase);
    words.next().is_some_and(is_word)
        && words.all(|rest| rest.chars().count() >= 2 && is_word(rest))
}

fn is_word(letters: &str) -> bool {
    let is_vowel =
        |letter: char| !letter.is_ascii() || "aeiouy".contains(letter.to_ascii_lowercase());
    let can_be_spoken = letters
        .split(is_vowel)
        .all(|consonants| consonants.len() <= MAX_CONSONANTS_IN_A_ROW);
    let lower = letters.to_ascii_lowercase();
    let has_ending = |word: &str| WORD_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let ends_as_a_word = has_ending(&lower) || lower.strip_suffix('s').is_some_and(has_ending);
    // Tokens are ASCII.
    let is_plausible =
        letters.len() <= MAX_SHORT_WORD_LETTERS || ends_as_a_word || !letters.is_ascii();
    letters.chars().count() <= MAX_WORD_LETTERS && can_be_spoken && is_plausible
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn query_values_and_random_segments_are_masked() {
        for (target, expected) in [
            (
                "/api/hook?code=abc&v=2&empty=",
                "/api/hook?code=***&v=***&empty=",
            ),
            ("?bare-token", "?***"),
            ("/?c2VjcmV0dG9rZW4=", "/?***="),
            ("/in?next=/a?b=c#part", "/in?next=***#***"),
            (
                "/services/T024BE7LD/B01/XXXXXXXXXXXXXXXXXXXXXXXX",
                "/services/***/B01/***",
            ),
            (
                "/api/webhooks/123456789012345678/aB3-dE_fGh1jKl",
                "/api/webhooks/***/***",
            ),
            (
                "/webhook/0909db67-f7aa-4ff1-b7f4-ba25667d2571/",
                "/webhook/***/",
            ),
            ("/bot1234567:AAHdqTcvCH/sendMessage", "/***/sendMessage"),
            ("/with/key/kQzRtYbNmWpLsXvC", "/with/key/***"),
            ("/in/aoeuidhatonesuhitadeon", "/in/***"),
            ("/hook;token=word", "/***"),
            (
                "/h/kdoeuwmaxpqi/deadbeef/abcd-efgh-ijkl-mnop",
                "/h/***/***/***",
            ),
        ] {
            let (url, expected) = (
                format!("https://a.example{target}"),
                format!("https://a.example{expected}"),
            );
            assert_eq!(mask(&url), expected);
            assert_eq!(mask(&expected), expected);
            assert!(is_masked(&expected) && !is_masked(&url), "{url}");
        }
    }

    #[test]
    fn hardly_any_token_of_random_letters_passes_for_a_word() {
        let mut random = fastrand::Rng::with_seed(1);
        let tokens = (0..3000)
            .map(|number| String::from_iter((0..10 + number % 6).map(|_| random.lowercase())));
        assert!(tokens.filter(|token| !looks_random(token)).count() < 10);
    }

    #[test]
    fn paths_are_masked_wherever_a_text_has_them() {
        let page = r#"<pre>Cannot POST /in/Zk3Qm9Xr7Lw2?code=a</pre> {"url":"https://a.example/?key=b", "why": "żółć"}"#;
        let masked = r#"<pre>Cannot POST /in/***?code=***</pre> {"url":"https://a.example/?key=***", "why": "żółć"}"#;
        assert_eq!(mask_paths_in(page, MASK), masked);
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
