//! Which parts of an endpoint's URL may be its password, and the URL with those parts masked.
//!
//! The secret parts are every value in the query, the fragment, and each long path segment that is
//! not made of words. When in doubt a segment is masked, since the endpoint's id still tells a
//! reader which endpoint is meant.

use std::ops::Range;

use super::{origin_end, token_detection::looks_random};

/// Stands for a secret part. No URL parser re-encodes it, so it is still recognised when a client
/// sends it back.
pub const MASK: &str = "***";
/// Stands for the whole query in the events that format version 3 wrote.
const OMITTED_QUERY: &str = "…";

/// Returns the URL with [`MASK`] for each secret part. Masking it again changes nothing.
pub fn mask(url: &str) -> String {
    replace_secret_parts(url, MASK)
}

/// Returns the URL by which histories and logs name an endpoint: masked, and without its query and
/// its fragment.
pub fn mask_without_query(url: &str) -> String {
    let end = url.find(['?', '#']).unwrap_or(url.len());
    let before_query = &url[..end];
    // An event holds a note in place of a URL that is too long.
    if !before_query.contains("://") {
        return before_query.into();
    }
    mask(before_query)
}

fn replace_secret_parts(url: &str, replacement: &str) -> String {
    let mut masked = url.to_owned();
    // Replacing from the end keeps the earlier ranges valid.
    for part in secret_parts(url).into_iter().rev() {
        masked.replace_range(part, replacement);
    }
    masked
}

/// Replaces the secret parts of whatever reads as a path or a URL in a text, such as an error page.
pub fn mask_paths_in(text: &str, replacement: &str) -> String {
    // This is put before a path to make a URL of it, and is taken off again after masking.
    const DUMMY_ORIGIN: &str = "https://host";
    let is_boundary = |letter: char| letter.is_whitespace() || "\"'<>".contains(letter);

    let mut masked = String::with_capacity(text.len());
    for chunk in text.split_inclusive(is_boundary) {
        let word_length = chunk.trim_end_matches(is_boundary).len();
        let (word, boundary) = chunk.split_at(word_length);
        let path_start = word.find('/').unwrap_or(word.len());
        let (before_path, path) = word.split_at(path_start);
        let masked_url = replace_secret_parts(&format!("{DUMMY_ORIGIN}{path}"), replacement);

        masked.push_str(before_path);
        masked.push_str(&masked_url[DUMMY_ORIGIN.len()..]);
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

/// Returns the byte ranges of the secret parts, in order. No range is empty.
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

/// Returns what comes before the first `separator` in that range of the URL, and what comes after
/// it if there is one.
fn split_once(
    url: &str,
    range: Range<usize>,
    separator: char,
) -> (Range<usize>, Option<Range<usize>>) {
    match url[range.clone()].find(separator) {
        Some(offset) => {
            let position = range.start + offset;
            (range.start..position, Some(position + 1..range.end))
        }
        None => (range, None),
    }
}

/// Returns the ranges into which `separator` divides that range of the URL.
fn split(url: &str, range: Range<usize>, separator: char) -> impl Iterator<Item = Range<usize>> {
    let mut rest = Some(range);
    std::iter::from_fn(move || {
        let (first, after) = split_once(url, rest.take()?, separator);
        rest = after;
        Some(first)
    })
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
            let url = format!("https://a.example{target}");
            let expected = format!("https://a.example{expected}");
            assert_eq!(mask(&url), expected);
            assert_eq!(mask(&expected), expected);
            assert!(is_masked(&expected), "{url}");
            assert!(!is_masked(&url), "{url}");
        }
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
