//! What search takes a word to be, in an event and in a query. The databases' own parsers differ,
//! so they get these.

use std::{collections::HashSet, fmt};

use serde::{Deserializer, de::Visitor};
use unicode_normalization::char::{decompose_compatible, is_combining_mark};

/// Letters whose stroke or ligature Unicode does not take apart.
fn plain(letter: char) -> Option<&'static str> {
    Some(match letter {
        'ł' => "l",
        'ø' => "o",
        'đ' | 'ð' => "d",
        'ħ' => "h",
        'ŧ' => "t",
        'ı' => "i",
        'ß' => "ss",
        'æ' => "ae",
        'œ' => "oe",
        'þ' => "th",
        'ς' => "σ",
        _ => return None,
    })
}

/// Also the points of Hebrew and Arabic, and the soft hyphen.
fn is_accent(mark: char) -> bool {
    matches!(mark, '\u{ad}' | '\u{300}'..='\u{36f}' | '\u{fe00}'..='\u{fe0f}')
        || matches!(mark, '\u{591}'..='\u{6ed}') && is_combining_mark(mark)
}

/// Of Thai, Lao, Khmer, Japanese and Chinese, which put no spaces between words. Each such letter
/// is a word.
fn stands_alone(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{1780}'..='\u{17ff}' | '\u{3005}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}')
}

/// Words in lower case and without accents, each followed by a space. An empty one parts two
/// values, so that no phrase runs from one into the next.
#[derive(Debug, Default)]
pub struct Words {
    text: String,
}

impl Words {
    pub fn add(&mut self, value: &str) {
        let before = self.text.len();
        for letter in value.chars() {
            match letter {
                'a'..='z' | 'A'..='Z' | '0'..='9' => self.push(letter.to_ascii_lowercase()),
                '\0'..='\x7f' => self.end_word(),
                _ => decompose_compatible(letter, |part| {
                    part.to_lowercase().for_each(|part| self.fold(part))
                }),
            }
        }
        self.end_word();
        self.text.extend((self.text.len() > before).then_some(' '));
    }

    fn fold(&mut self, letter: char) {
        match plain(letter) {
            Some(letters) => letters.chars().for_each(|letter| self.push(letter)),
            None if is_accent(letter) => {}
            None if !letter.is_alphanumeric() && !is_combining_mark(letter) => self.end_word(),
            None if stands_alone(letter) => {
                self.end_word();
                self.push(letter);
                self.end_word();
            }
            None => self.push(letter),
        }
    }

    fn push(&mut self, letter: char) {
        self.text.push(letter);
    }

    fn end_word(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with(' ') {
            self.text.push(' ');
        }
    }

    /// Adds the strings, numbers and booleans of valid JSON, and not its keys. A number is read as
    /// it was written.
    pub fn add_json(&mut self, json: &str) {
        let mut rest = json;
        while let Some(start) = rest.find(|it: char| it == '"' || it.is_ascii_alphanumeric()) {
            let value;
            (value, rest) = rest[start..].split_at(value_length(&rest[start..]));
            if value == "null" || rest.trim_ascii_start().starts_with(':') {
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
        self.text.split_terminator(' ')
    }

    /// Whether the phrase's words follow one another within one value.
    pub fn contains(&self, phrase: &Phrase) -> bool {
        let end = if phrase.is_open { "" } else { " " };
        let after_space = format!(" {}{end}", phrase.words.join(" "));
        self.text.starts_with(&after_space[1..]) || self.text.contains(&after_space)
    }
}

/// The text of a JSON string. Half a surrogate pair is valid JSON but no character, so it is read
/// as bytes and becomes U+FFFD, which leaves the rest of the string searchable.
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

/// Of the string, number or keyword with which `json` begins.
fn value_length(json: &str) -> usize {
    let Some(string) = json.strip_prefix('"') else {
        return json
            .find([',', ']', '}', ' ', '\n', '\r', '\t'])
            .unwrap_or(json.len());
    };
    let mut is_escaped = false;
    let is_end = |byte| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && byte == b'\\';
        !was_escaped && byte == b'"'
    };
    string
        .bytes()
        .position(is_end)
        .map_or(json.len(), |end| end + 2)
}

/// Words that must occur one after the other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Phrase {
    /// At least one.
    pub words: Vec<String>,
    /// The last is only the beginning of a word.
    pub is_open: bool,
}

/// Reads anything. What is in quotes is a phrase, and so is what has no space in it, such as an
/// e-mail address. A phrase that is repeated is listed once.
pub fn parse(query: &str) -> Vec<Phrase> {
    let mut phrases = Vec::new();
    let mut parts = query.split(['"', '“', '”', '„']).enumerate().peekable();
    while let Some((number, part)) = parts.next() {
        let is_quoted = number % 2 == 1 && parts.peek().is_some();
        let star_follows = is_quoted && parts.peek().is_some_and(|(_, next)| next.starts_with('*'));
        for text in part.split(|letter: char| !is_quoted && letter.is_whitespace()) {
            let mut all = Words::default();
            all.add(text);
            let words: Vec<_> = all
                .iter()
                .filter(|word| !word.is_empty())
                .map(String::from)
                .collect();
            phrases.extend((!words.is_empty()).then(|| Phrase {
                words,
                is_open: star_follows || text.ends_with('*'),
            }));
        }
    }
    let mut seen = HashSet::new();
    phrases.retain(|phrase| seen.insert(phrase.clone()));
    phrases
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_json(json: &str) -> Words {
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
            (
                "123456789012345678901234567890",
                "123456789012345678901234567890  ",
            ),
        ] {
            assert_eq!(of_json(json).text, expected);
        }
    }

    #[test]
    fn a_phrase_is_whole_words_within_one_value() {
        let words = of_json(r#"["red apple pie", "green", "tea"]"#);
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
        let show = |phrase: Phrase| phrase.words.join(" ") + if phrase.is_open { "*" } else { "" };
        for (query, expected) in [
            ("ann@example.com SKR-4*", "ann example com|skr 4*"),
            (
                r#"“Export is” empty "a b"* "c d*""#,
                "export is|empty|a b*|c d*",
            ),
            (r#"NOT (a:b) "open end"#, "not|a b|open|end"),
            ("* \" ' & \0", ""),
        ] {
            assert_eq!(
                Vec::from_iter(parse(query).into_iter().map(show)).join("|"),
                expected
            );
        }
    }
}
