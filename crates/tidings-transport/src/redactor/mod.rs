//! Hiding an endpoint's secrets in its receiver's responses.
//!
//! Error pages often repeat the request, and a response is shown to people who may not know the
//! endpoint's credentials. So each secret in it is replaced: in any letter case, under several
//! layers of escaping, and also where only a *piece* of it appears. A piece is any run of
//! [`PIECE_BYTES`] bytes of the secret.

mod unescape;

use std::ops::Range;

use base64::prelude::*;
use secrecy::{ExposeSecret, SecretString};
use tidings_engine::destination::masking;

use self::unescape::Unescaped;

const HIDDEN: &[u8] = Redactor::HIDDEN.as_bytes();
/// Limits how much of a response's body is kept.
const KEPT_BYTES: usize = 4 << 10;
/// The search goes this much further, so that it recognises a secret which the limit cuts in two.
const LOOKAHEAD_BYTES: usize = 1 << 10;
/// Limits the layers of escaping that are undone. This is enough for a URL in an HTML page in a
/// JSON string.
const MAX_ESCAPE_LAYERS: usize = 3;
/// Any run of this many bytes of a secret is hidden. A shorter run could be ordinary text.
const PIECE_BYTES: usize = 8;
/// A value that is shorter than this, such as `true`, is hidden only together with its name or
/// scheme.
const MIN_ALONE_BYTES: usize = 5;

/// Knows one endpoint's secrets, each in [normalized](normalize) form. It has no `Debug`, so that
/// they cannot be printed.
#[derive(Default)]
pub struct Redactor {
    /// Every piece of the secrets that are hidden even in part, sorted for binary search.
    known_pieces: Vec<u64>,
    /// The secrets that are hidden only where they appear whole.
    whole_secrets: Vec<Box<[u8]>>,
}

impl Redactor {
    /// The text that takes the place of a secret.
    pub const HIDDEN: &str = "[hidden]";

    /// Takes an endpoint's URL, the value of its `authHeader` and its signing secret. One that
    /// cannot be decrypted may be left out, since it is never sent either.
    pub fn new(
        url: Option<&SecretString>,
        auth_header: Option<&SecretString>,
        signing_secret: Option<&SecretString>,
    ) -> Self {
        let mut redactor = Self::default();
        if let Some(value) = auth_header {
            redactor.add_header(value);
        }
        if let Some(url) = url {
            redactor.add_url(url);
        }
        // The signing secret is not sent, but a debugging page may print the receiver's
        // configuration.
        if let Some(secret) = signing_secret.map(ExposeSecret::expose_secret) {
            redactor.add_whole(secret);
            if let Some(key) = secret.strip_prefix("whsec_") {
                redactor.add_whole(key);
            }
        }
        redactor
    }

    fn add_header(&mut self, value: &SecretString) {
        let value = value.expose_secret();
        let Some((scheme, token)) = value
            .split_once(' ')
            .filter(|(word, _)| is_auth_scheme(word))
        else {
            self.add(value);
            return;
        };

        let token = token.trim_start();
        self.add_labelled(value, token);
        if scheme.eq_ignore_ascii_case("basic") {
            self.add_basic_credentials(token);
        }
    }

    /// Adds the `user:password` that a Basic token encodes, since a receiver may show it decoded.
    fn add_basic_credentials(&mut self, token: &str) {
        let Ok(decoded) = BASE64_STANDARD_NO_PAD.decode(token.trim_end_matches('=')) else {
            return;
        };
        let Ok(credentials) = str::from_utf8(&decoded) else {
            return;
        };

        self.add_whole(credentials);
        // The user's name counts as a secret too, since some services take their key there.
        for half in credentials.splitn(2, ':') {
            if half.len() >= MIN_ALONE_BYTES {
                self.add(half);
            }
        }
    }

    fn add_url(&mut self, url: &SecretString) {
        let url = url.expose_secret();
        for secret in masking::secret_parts(url) {
            let label_start = url[..secret.start]
                .rfind(['/', '?', '&', '#'])
                .map_or(0, |separator| separator + 1);
            self.add_labelled(&url[label_start..secret.end], &url[secret]);
        }
    }

    /// Adds a value that may be too short to hide by itself. `labelled` is the value with its name
    /// or scheme before it, if it has one.
    fn add_labelled(&mut self, labelled: &str, value: &str) {
        if value.len() >= MIN_ALONE_BYTES {
            self.add(value);
        }
        if value.len() < PIECE_BYTES && labelled != value {
            self.add_whole(labelled);
        }
    }

    /// Adds a secret that is hidden even in part, if it is long enough to have pieces.
    fn add(&mut self, secret: &str) {
        for spelling in spellings(secret) {
            if spelling.len() >= PIECE_BYTES {
                self.known_pieces.extend(pieces(&spelling));
            } else {
                self.whole_secrets.push(spelling);
            }
        }
        self.known_pieces.sort_unstable();
        self.known_pieces.dedup();
    }

    /// Adds a secret that is hidden only where all of it appears.
    fn add_whole(&mut self, secret: &str) {
        self.whole_secrets.extend(spellings(secret));
    }

    /// The start of a response's body, with `[hidden]` in place of each secret.
    pub fn redacted_excerpt(&self, body: &[u8]) -> Vec<u8> {
        let kept_end = body.len().min(KEPT_BYTES);
        let searched_end = body.len().min(KEPT_BYTES + LOOKAHEAD_BYTES);

        let mut secrets = self.find_secrets(&body[..searched_end]);
        secrets.retain(|secret| secret.start < kept_end);
        secrets.sort_unstable_by_key(|secret| secret.start);

        let mut excerpt = Vec::with_capacity(kept_end);
        // Everything before this offset in the body has been either copied or hidden.
        let mut position = 0;
        for (index, secret) in secrets.into_iter().enumerate() {
            // Secrets that overlap or touch share one mark.
            if index == 0 || secret.start > position {
                excerpt.extend(&body[position..secret.start]);
                excerpt.extend(HIDDEN);
            }
            position = position.max(secret.end);
        }
        if position < kept_end {
            excerpt.extend(&body[position..kept_end]);
        }

        // A mark can be longer than the secret that it replaces.
        excerpt.truncate(KEPT_BYTES);
        excerpt
    }

    /// The ranges of `body` that spell a secret or a piece of one, in no particular order.
    fn find_secrets(&self, body: &[u8]) -> Vec<Range<usize>> {
        // Most bodies are empty or a short word, and cost no more than this check.
        if !self.could_fit_secret(body.len()) {
            return Vec::new();
        }

        let mut found = Vec::new();
        for layer in layers(body) {
            let text = normalize(&layer.bytes);
            for (offset, piece) in pieces(&text).enumerate() {
                if self.known_pieces.binary_search(&piece).is_ok() {
                    found.push(layer.original_range(offset..offset + PIECE_BYTES));
                }
            }
            for secret in &self.whole_secrets {
                found.extend(occurrences(&text, secret).map(|range| layer.original_range(range)));
            }
        }
        found
    }

    /// Whether a text of `length` bytes is long enough to hold anything that must be hidden.
    fn could_fit_secret(&self, length: usize) -> bool {
        let could_fit_piece = !self.known_pieces.is_empty() && length >= PIECE_BYTES;
        could_fit_piece
            || self
                .whole_secrets
                .iter()
                .any(|secret| secret.len() <= length)
    }
}

/// Whether a header's first word is a scheme such as `Bearer`, which is not a secret. Any short
/// word of letters is taken for one.
fn is_auth_scheme(word: &str) -> bool {
    word.len() < PIECE_BYTES && word.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// The text as it is, and then with each layer of escaping undone.
fn layers(text: &[u8]) -> impl Iterator<Item = Unescaped> {
    std::iter::successors(Some(Unescaped::new(text)), Unescaped::next_layer)
        .take(1 + MAX_ESCAPE_LAYERS)
}

/// The normalized forms in which a secret may come back. A secret may itself hold what reads as an
/// escape, and a receiver may undo that, as with `%2B` in a query.
fn spellings(secret: &str) -> impl Iterator<Item = Box<[u8]>> {
    layers(secret.as_bytes())
        .map(|layer| normalize(&layer.bytes))
        .filter(|spelling| !spelling.is_empty())
}

/// Evens out what receivers change in passing: the letter case, and `+` for a space in a query.
fn normalize(text: &[u8]) -> Box<[u8]> {
    text.iter()
        .map(|&byte| match byte {
            b'+' => b' ',
            _ => byte.to_ascii_lowercase(),
        })
        .collect()
}

/// Each run of [`PIECE_BYTES`] in `text`, packed into one number.
fn pieces(text: &[u8]) -> impl Iterator<Item = u64> {
    text.windows(PIECE_BYTES)
        .map(|piece| u64::from_ne_bytes(piece.try_into().expect("a piece is as long as a u64")))
}

/// The ranges of `text` that are the whole secret. A short secret counts only where it is not a
/// part of a longer word.
fn occurrences(text: &[u8], secret: &[u8]) -> impl Iterator<Item = Range<usize>> {
    text.windows(secret.len())
        .enumerate()
        // Comparing the first bytes rules out most windows cheaply.
        .filter(move |(_, window)| window[0] == secret[0] && *window == secret)
        .map(|(offset, window)| offset..offset + window.len())
        .filter(move |range| range.len() >= PIECE_BYTES || !is_inside_word(text, range))
}

fn is_inside_word(text: &[u8], range: &Range<usize>) -> bool {
    let before = text[..range.start].last();
    let after = text.get(range.end);
    before.is_some_and(u8::is_ascii_alphanumeric) || after.is_some_and(u8::is_ascii_alphanumeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(header: &str, body: &[u8]) -> Vec<u8> {
        let mut redactor = Redactor::default();
        redactor.add_header(&header.into());
        redactor.redacted_excerpt(body)
    }

    #[test]
    fn a_secret_that_looks_escaped_is_hidden_in_each_spelling() {
        for body in [
            r#"a%41"b\c&amp;d"#,
            r#"a%41\"b\\c\u0026amp;d"#,
            "a%2541%22b%5Cc%26amp%3Bd",
            r#"aA"b\c&d"#,
        ] {
            assert_eq!(
                redact(r#"a%41"b\c&amp;d"#, body.as_bytes()),
                HIDDEN,
                "{body}"
            );
        }
    }

    #[test]
    fn a_short_secret_is_hidden_only_as_a_word_of_its_own() {
        assert_eq!(
            redact("pass", b"pass, password, bypass"),
            b"[hidden], password, bypass"
        );
    }

    #[test]
    fn a_secret_is_hidden_in_utf_16() {
        let body: Vec<_> = "a-long-token"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(redact("a-long-token", &body), b"[hidden]\0");
    }

    #[test]
    fn a_body_without_a_secret_is_kept_byte_for_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"%\\&#;xu0129afF\0\xff amp";
        for _ in 0..2000 {
            let body: Vec<_> = (0..random.usize(..60))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            assert_eq!(redact("Bearer a-long-token", &body), body);
        }
    }
}
