//! Hiding an endpoint's secrets in its receiver's answers.
//!
//! Error pages often repeat the request, and the history is read by people who may not know its
//! credentials. So before an answer is kept, each secret in it is replaced: in any letter case,
//! under several layers of escaping, and also where only a piece of it appears.

mod unescape;

use std::ops::Range;

use base64::prelude::*;
use secrecy::{ExposeSecret, SecretString};
use tidings_engine::destination::masking;

use self::unescape::Unescaped;

const HIDDEN: &[u8] = Redactor::HIDDEN.as_bytes();
/// Of an answer.
const KEPT_BYTES: usize = 4 << 10;
/// The search goes this much further, so that it recognises a secret which the limit cuts in two.
const LOOKAHEAD_BYTES: usize = 1 << 10;
/// Enough for a URL in an HTML page in a JSON string.
const MAX_ESCAPE_LAYERS: usize = 3;
/// Any run of this many bytes of a secret is hidden. A shorter run could be ordinary text.
const PIECE_BYTES: usize = 8;
/// A value that is shorter than this, such as `true`, is hidden only together with its name or
/// scheme.
const MIN_ALONE_BYTES: usize = 5;

/// Knows one endpoint's secrets, each in [folded](fold) form. It does not print.
#[derive(Default)]
pub struct Redactor {
    /// Each [piece](pieces) of the secrets that are hidden even in part, in order.
    known_pieces: Vec<u64>,
    hidden_whole: Vec<Box<[u8]>>,
}

impl Redactor {
    /// Stands for a secret.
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
        // A short first word of letters is a scheme, such as `Bearer`, which is no secret.
        let is_scheme = |word: &str| {
            word.len() < PIECE_BYTES && word.bytes().all(|byte| byte.is_ascii_alphabetic())
        };
        let Some((scheme, token)) = value.split_once(' ').filter(|(word, _)| is_scheme(word))
        else {
            return self.add(value);
        };
        let token = token.trim_start();
        self.add_labelled(value, token);

        let decoded = BASE64_STANDARD_NO_PAD
            .decode(token.trim_end_matches('='))
            .unwrap_or_default();
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(pair) = str::from_utf8(&decoded)
        {
            self.add_whole(pair);
            // Some services take their key as the user's name.
            pair.splitn(2, ':')
                .filter(|half| half.len() >= MIN_ALONE_BYTES)
                .for_each(|half| self.add(half));
        }
    }

    fn add_url(&mut self, url: &SecretString) {
        let url = url.expose_secret();
        for part in masking::secret_parts(url) {
            let label_start = url[..part.start]
                .rfind(['/', '?', '&', '#'])
                .map_or(0, |at| at + 1);
            self.add_labelled(&url[label_start..part.end], &url[part]);
        }
    }

    /// `labelled` is the value with its name or scheme before it, if it has one.
    fn add_labelled(&mut self, labelled: &str, value: &str) {
        if value.len() >= MIN_ALONE_BYTES {
            self.add(value);
        }
        if value.len() < PIECE_BYTES && labelled != value {
            self.add_whole(labelled);
        }
    }

    fn add(&mut self, secret: &str) {
        for spelling in spellings(secret) {
            if spelling.len() >= PIECE_BYTES {
                self.known_pieces.extend(pieces(&spelling));
            } else {
                self.hidden_whole.push(spelling);
            }
        }
        self.known_pieces.sort_unstable();
        self.known_pieces.dedup();
    }

    fn add_whole(&mut self, secret: &str) {
        self.hidden_whole.extend(spellings(secret));
    }

    /// The part of an answer that the history keeps: its start, with `[hidden]` for each secret.
    pub fn keep(&self, answer: &[u8]) -> Vec<u8> {
        let kept_end = answer.len().min(KEPT_BYTES);
        let mut secrets = self.find(&answer[..answer.len().min(KEPT_BYTES + LOOKAHEAD_BYTES)]);
        secrets.retain(|secret| secret.start < kept_end);
        secrets.sort_unstable_by_key(|secret| secret.start);

        let mut kept = Vec::with_capacity(kept_end);
        let mut hidden_until = None;
        for secret in secrets {
            // Secrets that overlap or touch share one mark.
            if hidden_until.is_none_or(|end| secret.start > end) {
                kept.extend(&answer[hidden_until.unwrap_or(0)..secret.start]);
                kept.extend(HIDDEN);
            }
            hidden_until = hidden_until.max(Some(secret.end));
        }
        kept.extend(
            answer
                .get(hidden_until.unwrap_or(0)..kept_end)
                .unwrap_or_default(),
        );
        kept.truncate(KEPT_BYTES);
        kept
    }

    /// The ranges of the answer that spell a secret or a piece of one, in no order.
    fn find(&self, answer: &[u8]) -> Vec<Range<usize>> {
        // Most answers are empty or a short word, and cost no more than this.
        let could_hold_piece = !self.known_pieces.is_empty() && answer.len() >= PIECE_BYTES;
        if !could_hold_piece
            && self
                .hidden_whole
                .iter()
                .all(|secret| secret.len() > answer.len())
        {
            return Vec::new();
        }
        let mut found = Vec::new();
        for layer in layers(answer) {
            let text = fold(&layer.bytes);
            for (at, piece) in pieces(&text).enumerate() {
                if self.known_pieces.binary_search(&piece).is_ok() {
                    found.push(layer.source(at..at + PIECE_BYTES));
                }
            }
            for secret in &self.hidden_whole {
                found.extend(occurrences(&text, secret).map(|range| layer.source(range)));
            }
        }
        found
    }
}

/// The text as it is, and then with each layer of escaping undone.
fn layers(text: &[u8]) -> impl Iterator<Item = Unescaped> {
    std::iter::successors(Some(Unescaped::new(text)), Unescaped::next_layer)
        .take(1 + MAX_ESCAPE_LAYERS)
}

/// A secret may itself hold what reads as an escape, and a receiver may undo that, as with `%2B` in
/// a query.
fn spellings(secret: &str) -> impl Iterator<Item = Box<[u8]>> {
    layers(secret.as_bytes())
        .map(|layer| fold(&layer.bytes))
        .filter(|spelling| !spelling.is_empty())
}

/// Evens out what receivers change in passing: the letter case, and `+` for a space in a query.
fn fold(text: &[u8]) -> Box<[u8]> {
    text.iter()
        .map(|&byte| {
            if byte == b'+' {
                b' '
            } else {
                byte.to_ascii_lowercase()
            }
        })
        .collect()
}

/// Each run of [`PIECE_BYTES`], as one number.
fn pieces(text: &[u8]) -> impl Iterator<Item = u64> {
    text.windows(PIECE_BYTES)
        .map(|piece| u64::from_ne_bytes(piece.try_into().expect("a piece is as long as a u64")))
}

/// Where the whole secret is. A short one counts only where it is not a part of a longer word.
fn occurrences(text: &[u8], secret: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let is_in_word = |range: &Range<usize>| {
        let neighbours = [text[..range.start].last(), text.get(range.end)];
        neighbours
            .into_iter()
            .flatten()
            .any(u8::is_ascii_alphanumeric)
    };
    text.windows(secret.len())
        .enumerate()
        .filter(move |(_, window)| window[0] == secret[0] && *window == secret)
        .map(|(at, window)| at..at + window.len())
        .filter(move |range| range.len() >= PIECE_BYTES || !is_in_word(range))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(header: &str, answer: &[u8]) -> Vec<u8> {
        let mut redactor = Redactor::default();
        redactor.add_header(&header.into());
        redactor.keep(answer)
    }

    #[test]
    fn a_secret_that_looks_escaped_is_hidden_in_each_spelling() {
        for answer in [
            r#"a%41"b\c&amp;d"#,
            r#"a%41\"b\\c\u0026amp;d"#,
            "a%2541%22b%5Cc%26amp%3Bd",
            r#"aA"b\c&d"#,
        ] {
            assert_eq!(
                keep(r#"a%41"b\c&amp;d"#, answer.as_bytes()),
                HIDDEN,
                "{answer}"
            );
        }
    }

    #[test]
    fn a_short_secret_is_hidden_only_as_a_word_of_its_own() {
        assert_eq!(
            keep("pass", b"pass, password, bypass"),
            b"[hidden], password, bypass"
        );
    }

    #[test]
    fn a_secret_is_hidden_in_utf_16() {
        let answer: Vec<_> = "a-long-token"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(keep("a-long-token", &answer), b"[hidden]\0");
    }

    #[test]
    fn an_answer_without_a_secret_is_kept_byte_for_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = b"%\\&#;xu0129afF\0\xff amp";
        for _ in 0..2000 {
            let answer: Vec<_> = (0..random.usize(..60))
                .map(|_| alphabet[random.usize(..alphabet.len())])
                .collect();
            assert_eq!(keep("Bearer a-long-token", &answer), answer);
        }
    }
}
