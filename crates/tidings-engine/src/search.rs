//! Splits events and search queries into words.
//!
//! The search index and the searches both use these words, so they agree on what a word is.

use std::{collections::HashSet, fmt, iter};

use icu_properties::{CodePointMapData, props::LineBreak};
use serde::{Deserializer, de::Visitor};
use unicode_normalization::char::is_combining_mark;

use crate::text;

/// The word that stands for a space or punctuation between two [syllables](is_syllable). Without
/// it, the end of one word and the start of the next would read as a third word. No text has this
/// word, since it is punctuation itself.
const GAP: &str = "·";

/// Maps each ASCII letter or digit to its lower case, and any other byte to a space.
const FOLDED_ASCII: [u8; 256] = {
    let mut table = [b' '; 256];
    let mut index = 0;
    while index < table.len() {
        let byte = index as u8;
        if byte.is_ascii_alphanumeric() {
            table[index] = byte.to_ascii_lowercase();
        }
        index += 1;
    }
    table
};

/// Whether the letter is of a script in which spaces do not mark every word: Chinese, Japanese,
/// Thai, Lao, Khmer, Burmese and their like, and Korean, which joins its particles to a word.
///
/// Such a letter with its marks is called a *syllable* here. Each counts as a word, so a word of
/// those languages is a phrase of syllables.
fn is_syllable(letter: char) -> bool {
    if letter.is_ascii() {
        return false;
    }
    // These are the classes of letters between which Unicode may break a line with no space.
    matches!(
        CodePointMapData::<LineBreak>::new().get(letter),
        LineBreak::Ideographic
            | LineBreak::ConditionalJapaneseStarter
            | LineBreak::Nonstarter
            | LineBreak::ComplexContext
            | LineBreak::Aksara
            | LineBreak::AksaraStart
            | LineBreak::H2
            | LineBreak::H3
            | LineBreak::JL
            | LineBreak::JV
            | LineBreak::JT
    )
}

/// The [folded](text::fold) words of some values, each followed by a space. An empty word separates
/// two values, so that no phrase runs from one into the next.
#[derive(Debug, Default)]
pub struct Words {
    text: String,
}

impl Words {
    /// Adds the words of one value.
    ///
    /// A [half-space](text::HALF_SPACE) ends a word. People often leave it out when they type, so
    /// what it divides is also added in one piece.
    pub fn add(&mut self, value: &str) {
        if value.is_ascii() {
            self.push_ascii_value(value);
            return;
        }
        if !value.contains(text::HALF_SPACE) {
            self.push_value(value);
            return;
        }
        self.push_value(&text::hyphenate_half_spaces(value));
        for piece in value.split_whitespace() {
            if piece.contains(text::HALF_SPACE) {
                self.push_value(piece);
            }
        }
    }

    /// Does what [`Self::push_value`] does, several times as fast. Most text is ASCII, and the
    /// loop has no branch that depends on where its words end.
    fn push_ascii_value(&mut self, value: &str) {
        const CHUNK_BYTES: usize = 128;

        let length_before = self.text.len();
        let mut follows_word = false;
        let mut folded = [0; CHUNK_BYTES];
        for chunk in value.as_bytes().chunks(CHUNK_BYTES) {
            let mut length = 0;
            for &byte in chunk {
                let folded_byte = FOLDED_ASCII[usize::from(byte)];
                let is_in_word = folded_byte != b' ';
                // A space that follows no word is overwritten by the next byte.
                folded[length] = folded_byte;
                length += usize::from(is_in_word | follows_word);
                follows_word = is_in_word;
            }
            self.text
                .push_str(str::from_utf8(&folded[..length]).unwrap_or_default());
        }
        if follows_word {
            self.text.push(' ');
        }

        // An empty word ends the value.
        if self.text.len() > length_before {
            self.text.push(' ');
        }
    }

    fn push_value(&mut self, value: &str) {
        let length_before = self.text.len();
        let mut follows_syllable = false;
        for character in text::fold(value).chars() {
            if !character.is_ascii() && is_combining_mark(character) {
                // A mark belongs to the letter before it, and means nothing without one.
                if self.is_within_word() {
                    self.text.push(character);
                }
            } else if character.is_alphanumeric() {
                let is_syllable = is_syllable(character);
                if is_syllable && follows_syllable && !self.is_within_word() {
                    self.text.push_str(GAP);
                }
                if is_syllable || follows_syllable {
                    self.end_word();
                }
                self.text.push(character);
                follows_syllable = is_syllable;
            } else {
                self.end_word();
            }
        }
        self.end_word();

        // An empty word ends the value.
        if self.text.len() > length_before {
            self.text.push(' ');
        }
    }

    fn is_within_word(&self) -> bool {
        !self.text.is_empty() && !self.text.ends_with(' ')
    }

    fn end_word(&mut self) {
        if self.is_within_word() {
            self.text.push(' ');
        }
    }

    /// Adds the strings, numbers and booleans of valid JSON, and not its keys. A number is read as
    /// it was written.
    pub fn add_json(&mut self, json: &str) {
        let mut rest = json;
        let begins_value = |byte: u8| byte == b'"' || byte.is_ascii_alphanumeric();
        while let Some(start) = rest.bytes().position(begins_value) {
            let end = start + value_length(&rest[start..]);
            let value = &rest[start..end];
            rest = &rest[end..];

            let is_key = rest.trim_ascii_start().starts_with(':');
            if value == "null" || is_key {
                continue;
            }
            let unescaped = if value.contains('\\') {
                unescape(value)
            } else {
                None
            };
            self.add(unescaped.as_deref().unwrap_or(value));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        // Words are too short for `str::split`, whose search takes long to start.
        let mut rest = self.text.as_str();
        iter::from_fn(move || {
            let length = rest.bytes().position(|byte| byte == b' ')?;
            let word = &rest[..length];
            rest = &rest[length + 1..];
            Some(word)
        })
    }

    /// Whether the phrase's words follow one another within one value.
    pub fn contains(&self, phrase: &Phrase) -> bool {
        let end = if phrase.ends_in_prefix { "" } else { " " };
        let after_space = format!(" {}{end}", phrase.words.join(" "));
        self.text.starts_with(&after_space[1..]) || self.text.contains(&after_space)
    }
}

/// Returns the text of a JSON string. Half a surrogate pair is valid JSON but no character, so it
/// is read as bytes and becomes U+FFFD, which leaves the rest of the string searchable.
fn unescape(json: &str) -> Option<String> {
    struct LossyText;

    impl Visitor<'_> for LossyText {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    serde_json::Deserializer::from_str(json)
        .deserialize_bytes(LossyText)
        .ok()
}

/// Returns the length in bytes of the string, number or keyword with which `json` begins.
fn value_length(json: &str) -> usize {
    let Some(string) = json.strip_prefix('"') else {
        return json
            .find([',', ']', '}', ' ', '\n', '\r', '\t'])
            .unwrap_or(json.len());
    };

    for (length, _) in string.match_indices('"') {
        let before = string[..length].bytes().rev();
        let backslashes = before.take_while(|&byte| byte == b'\\').count();
        let is_escaped = backslashes % 2 == 1;
        if !is_escaped {
            // The two quotes count too.
            return length + 2;
        }
    }
    json.len()
}

/// Words that must occur one after the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Phrase {
    /// The words, of which there is at least one.
    pub words: Vec<String>,
    /// The last word is a prefix, which matches any word that begins with it.
    pub ends_in_prefix: bool,
}

/// Splits a query into phrases. No query is invalid. What is in quotes is a phrase, and so is what
/// has no space in it, such as an e-mail address. A phrase that is repeated is listed once.
pub fn parse(query: &str) -> Vec<Phrase> {
    // Folding comes first, so that nothing invisible hides a `*`, and full-width signs count too.
    let query = text::fold(&text::hyphenate_half_spaces(query));

    let mut phrases = Vec::new();
    let mut parts = query.split(['"', '“', '”', '„']).enumerate().peekable();
    while let Some((number, part)) = parts.next() {
        // A quote that is never closed quotes nothing.
        let is_quoted = number % 2 == 1 && parts.peek().is_some();
        let star_follows = is_quoted && parts.peek().is_some_and(|(_, next)| next.starts_with('*'));
        for text in part.split(|letter: char| !is_quoted && letter.is_whitespace()) {
            let words = split_into_words(text);
            if !words.is_empty() {
                phrases.push(Phrase {
                    words,
                    ends_in_prefix: star_follows || text.ends_with('*'),
                });
            }
        }
    }

    let mut seen = HashSet::new();
    phrases.retain(|phrase| seen.insert(phrase.clone()));
    phrases
}

fn split_into_words(text: &str) -> Vec<String> {
    let mut words = Words::default();
    words.add(text);
    words
        .iter()
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words_of_json(json: &str) -> Words {
        let mut words = Words::default();
        words.add_json(json);
        words
    }

    #[test]
    fn case_accents_and_keys_are_left_out() {
        for (json, expected) in [
            (
                r#""ZAŻÓŁĆ Straße İstanbul ﬁn ΟΔΌΣ""#,
                "zazolc strasse istanbul fin οδοσ  ",
            ),
            (
                r#"{"key" : "SKR-42", "n": [1.10, null, true], "e": "a\"b\\", "": ""}"#,
                "skr 42  1 10  true  a b  ",
            ),
            (
                r#"["za\u017c\u00f3\u0142\u0107\nx\u0000y", "東京 ok🎉go"]"#,
                "zazolc x y  東 京 ok go  ",
            ),
            (r#"["API가 결제", "ปีนี้"]"#, "api 가 · 결 제  ปี นี้  "),
            (
                "123456789012345678901234567890",
                "123456789012345678901234567890  ",
            ),
        ] {
            assert_eq!(words_of_json(json).text, expected);
        }
    }

    #[test]
    fn ascii_has_the_same_words_by_either_way_of_splitting() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..300 {
            let value: String = (0..length).map(|_| random.char('\0'..='\x7f')).collect();
            let mut by_word = Words::default();
            let mut by_character = Words::default();

            by_word.push_ascii_value(&value);
            by_character.push_value(&value);

            assert_eq!(by_word.text, by_character.text, "{value:?}");
        }
    }

    #[test]
    fn a_phrase_is_whole_words_within_one_value() {
        let words = words_of_json(r#"["red apple pie", "green", "tea"]"#);
        for (query, expected) in [
            ("red-apple", true),
            ("apple-pie", true),
            ("apple-p*", true),
            ("tea", true),
            ("apple-p", false),
            ("ed-apple", false),
            ("red-pie", false),
            ("green-tea", false),
        ] {
            assert_eq!(words.contains(&parse(query)[0]), expected, "{query}");
        }
    }

    #[test]
    fn any_query_is_phrases() {
        let show =
            |phrase: Phrase| phrase.words.join(" ") + if phrase.ends_in_prefix { "*" } else { "" };
        for (query, expected) in [
            ("ann@example.com SKR-4*", "ann example com|skr 4*"),
            (
                r#"“Export is” empty "a b"* "c d*""#,
                "export is|empty|a b*|c d*",
            ),
            (r#"NOT (a:b) "open end"#, "not|a b|open|end"),
            ("* \" ' & \0", ""),
        ] {
            let phrases: Vec<_> = parse(query).into_iter().map(show).collect();
            assert_eq!(phrases.join("|"), expected);
        }
    }
}
