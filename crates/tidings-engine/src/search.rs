//! What search takes a word to be, in an event and in a query. The databases' own parsers differ, so they get these.

use std::collections::{HashMap, HashSet};

use unicode_normalization::char::{decompose_compatible, is_combining_mark};

/// A longer word is known by its beginning.
const MAX_WORD_BYTES: usize = 40;
const MAX_QUERY_WORDS: usize = 64;
/// PostgreSQL numbers little more than so many words of a text, and so many places of one word.
const MAX_PLACES: usize = 16_000;
const MAX_REPEATS: usize = 255;
/// It also holds a text in under 1 MiB, where each word takes up to [`WORD_OVERHEAD`] beside its own bytes.
const MAX_BYTES: usize = 1_000_000;
const WORD_OVERHEAD: usize = 20;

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

/// Of Thai, Lao, Khmer, Japanese and Chinese, which put no spaces between words. Each such letter is a word.
fn stands_alone(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{eff}' | '\u{1780}'..='\u{17ff}' | '\u{3005}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}')
}

/// Words in lower case and without accents, each followed by a space. An empty one parts two values, so that no
/// phrase runs from one into the next.
#[derive(Debug, Default)]
pub struct Words {
    text: String,
    /// Of the word that is being written, with what was cut off.
    length: usize,
    /// There were too many to keep in order. Each is there once, and any phrase of them matches.
    pub is_unordered: bool,
}

impl Words {
    pub fn add(&mut self, value: &str) {
        let before = self.text.len();
        for letter in value.chars() {
            match letter {
                'a'..='z' | 'A'..='Z' | '0'..='9' => self.push(letter.to_ascii_lowercase()),
                '\0'..='\x7f' => self.end_word(),
                _ => decompose_compatible(letter, |part| part.to_lowercase().for_each(|part| self.fold(part))),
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
        self.length += letter.len_utf8();
        if self.length <= MAX_WORD_BYTES {
            self.text.push(letter);
        }
    }

    fn end_word(&mut self) {
        self.text.extend((std::mem::take(&mut self.length) > 0).then_some(' '));
    }

    /// Adds the strings, numbers and booleans of valid JSON, and not its keys. A number is read as it was written.
    pub fn add_json(&mut self, json: &str) {
        let mut rest = json;
        while let Some(start) = rest.find(|it: char| it == '"' || it.is_ascii_alphanumeric()) {
            let value;
            (value, rest) = rest[start..].split_at(value_length(&rest[start..]));
            if value == "null" || rest.trim_ascii_start().starts_with(':') {
                continue;
            }
            // Half a surrogate pair is valid JSON and no text, and leaves the string as it was written.
            let unescaped = value.contains('\\').then(|| serde_json::from_str::<String>(value).ok()).flatten();
            self.add(unescaped.as_deref().unwrap_or(value));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.text.split_terminator(' ')
    }

    /// As many as every database can hold.
    pub fn bounded(self) -> Self {
        let (places, mut repeats) = (self.iter().count(), HashMap::<_, usize>::new());
        let mut is_too_frequent =
            |word| *repeats.entry(word).and_modify(|count| *count += 1).or_insert(1) > MAX_REPEATS;
        if places <= MAX_REPEATS || places <= MAX_PLACES && !self.iter().any(|it| !it.is_empty() && is_too_frequent(it))
        {
            return self;
        }
        let (mut seen, mut bytes) = (HashSet::from([""]), 0);
        let fitting = self.iter().filter(|word| seen.insert(word)).take_while(|word| {
            bytes += word.len() + WORD_OVERHEAD;
            bytes <= MAX_BYTES
        });
        Self { text: fitting.flat_map(|word| [word, " "]).collect(), length: 0, is_unordered: true }
    }
}

/// Of the string, number or keyword with which `json` begins.
fn value_length(json: &str) -> usize {
    let Some(string) = json.strip_prefix('"') else {
        return json.find([',', ']', '}', ' ', '\n', '\r', '\t']).unwrap_or(json.len());
    };
    let mut is_escaped = false;
    let is_end = |byte| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && byte == b'\\';
        !was_escaped && byte == b'"'
    };
    string.bytes().position(is_end).map_or(json.len(), |end| end + 2)
}

/// Words that must occur one after the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Phrase {
    /// At least one.
    pub words: Vec<String>,
    /// The last is only the beginning of a word.
    pub is_open: bool,
}

/// Reads anything. What is in quotes is a phrase, and so is what has no space in it, such as an e-mail address.
pub fn parse(query: &str) -> Vec<Phrase> {
    let (mut phrases, mut room) = (Vec::new(), MAX_QUERY_WORDS);
    let mut parts = query.split(['"', '“', '”', '„']).enumerate().peekable();
    while let Some((number, part)) = parts.next() {
        let is_quoted = number % 2 == 1 && parts.peek().is_some();
        let star_follows = is_quoted && parts.peek().is_some_and(|(_, next)| next.starts_with('*'));
        for text in part.split(|letter: char| !is_quoted && letter.is_whitespace()) {
            let mut all = Words::default();
            all.add(text);
            let words: Vec<_> = all.iter().filter(|word| !word.is_empty()).take(room).map(String::from).collect();
            room -= words.len();
            phrases.extend((!words.is_empty()).then(|| Phrase { words, is_open: star_follows || text.ends_with('*') }));
        }
    }
    phrases
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_json(json: &str) -> Words {
        let mut words = Words::default();
        words.add_json(json);
        words.bounded()
    }

    #[test]
    fn case_accents_and_keys_are_left_out() {
        for (json, expected) in [
            (r#""ZAŻÓŁĆ Straße İstanbul ﬁn ΟΔΌΣ""#, "zazolc strasse istanbul fin οδοσ  "),
            (r#"{"key" : "SKR-42", "n": [1.10, null, true], "e": "a\"b\\", "": ""}"#, "skr 42  1 10  true  a b  "),
            (r#"["za\u017c\u00f3\u0142\u0107\nx\u0000y", "東京 ok🎉go"]"#, "zazolc x y  東 京 ok go  "),
            ("123456789012345678901234567890", "123456789012345678901234567890  "),
        ] {
            assert_eq!(of_json(json).text, expected);
        }
    }

    #[test]
    fn a_text_that_is_too_long_for_places_keeps_each_word_once() {
        assert!(!of_json(&format!("\"{}\"", "a b ".repeat(MAX_REPEATS))).is_unordered);
        let words = of_json(&format!("\"{}c\"", "a b ".repeat(MAX_REPEATS + 1)));
        assert_eq!((&*words.text, words.is_unordered), ("a b c ", true));
    }

    #[test]
    fn any_query_is_phrases() {
        let show = |phrase: Phrase| phrase.words.join(" ") + if phrase.is_open { "*" } else { "" };
        for (query, expected) in [
            ("ann@example.com SKR-4*", "ann example com|skr 4*"),
            (r#"“Export is” empty "a b"* "c d*""#, "export is|empty|a b*|c d*"),
            (r#"NOT (a:b) "open end"#, "not|a b|open|end"),
            ("* \" ' & \0", ""),
        ] {
            assert_eq!(Vec::from_iter(parse(query).into_iter().map(show)).join("|"), expected);
        }
    }
}
