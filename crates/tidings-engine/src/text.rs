//! Compares text as a reader does.
//!
//! To *fold* a text is to take away what a reader would not count as a difference: case, accents,
//! the choice among Unicode's ways to write one letter, and characters that cannot be seen. The
//! search index holds folded words, so these rules are part of its stored format.

use icu_properties::{CodePointSetData, props::DefaultIgnorableCodePoint};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

/// Whether the character has no shape of its own. Soft hyphens, zero-width spaces, joiners,
/// direction marks and variation selectors are such characters.
fn is_invisible(character: char) -> bool {
    !character.is_ascii()
        && CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
}

/// Returns pasted text as its reader would have typed it: composed, with ordinary spaces, and
/// without [invisible](is_invisible) characters. Those that belong to the spelling of a word or an
/// emoji stay.
pub fn as_typed(text: &str) -> String {
    let mut typed = String::with_capacity(text.len());
    for character in text.chars() {
        let follows_non_ascii = typed.ends_with(|last: char| !last.is_ascii());
        let is_spelling = follows_non_ascii && shapes_its_neighbour(character);
        if matches!(character, '\u{a0}' | '\u{202f}') {
            typed.push(' ');
        } else if is_spelling || !is_invisible(character) {
            typed.push(character);
        }
    }
    typed.nfc().collect()
}

/// Whether the character is a joiner, a variation selector or a tag of a flag.
fn shapes_its_neighbour(character: char) -> bool {
    matches!(
        character,
        '\u{200c}' | '\u{200d}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0020}'..='\u{e01ef}'
    )
}

/// The zero-width non-joiner. Between letters of the Arabic script it is seen, as the *half-space*
/// with which Persian sets a prefix or a suffix off from its word.
pub const HALF_SPACE: char = '\u{200c}';

/// Puts a hyphen in place of each [half-space](HALF_SPACE), which folding would take away.
pub fn hyphenate_half_spaces(text: &str) -> String {
    let mut hyphenated = String::with_capacity(text.len());
    for part in text.split(HALF_SPACE) {
        if hyphenated.ends_with(is_arabic_script) && part.starts_with(is_arabic_script) {
            hyphenated.push('-');
        }
        hyphenated.push_str(part);
    }
    hyphenated
}

/// Whether the character is in one of Unicode's Arabic blocks, which have the vowel points too.
fn is_arabic_script(character: char) -> bool {
    matches!(
        character,
        '\u{600}'..='\u{6ff}'
            | '\u{750}'..='\u{77f}'
            | '\u{870}'..='\u{8ff}'
            | '\u{fb50}'..='\u{fdff}'
            | '\u{fe70}'..='\u{fefc}'
    )
}

/// Folds a text.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    let mut rest = text;
    // Most text is ASCII, which needs none of Unicode's tables.
    while let Some(start) = rest.bytes().position(|byte| !byte.is_ascii()) {
        let (ascii, from_other) = rest.split_at(start);
        let length = from_other.bytes().position(|byte| byte.is_ascii());
        let (other, after) = from_other.split_at(length.unwrap_or(from_other.len()));

        folded.push_str(ascii);
        push_folded(&mut folded, other);
        rest = after;
    }
    folded.push_str(rest);
    folded.make_ascii_lowercase();
    folded
}

fn push_folded(folded: &mut String, text: &str) {
    // What remains without the accents is composed again, so that a Korean syllable or a voiced
    // kana is one letter, and does not begin with another.
    let letters = text
        .chars()
        .filter(|&character| !is_invisible(character))
        .map(trade_mark_as_space)
        .nfkd()
        .flat_map(char::to_lowercase)
        .filter(|&character| !is_accent(character))
        .nfc();

    for letter in letters {
        match replacement_for(letter) {
            Some(replacement) => folded.push_str(replacement),
            None => folded.push(letter),
        }
    }
}

/// Unicode spells `™` and `℠` out in letters, which would join the name that they follow.
fn trade_mark_as_space(character: char) -> char {
    match character {
        '™' | '℠' => ' ',
        other => other,
    }
}

/// Whether the character only adorns a word: an accent, a vowel point of Hebrew or Arabic, or the
/// stroke that stretches an Arabic word.
fn is_accent(character: char) -> bool {
    match character {
        '\u{300}'..='\u{36f}' | '\u{1ab0}'..='\u{1aff}' | '\u{1dc0}'..='\u{1dff}' => true,
        '\u{20d0}'..='\u{20ff}' | '\u{fe20}'..='\u{fe2f}' => true,
        '\u{640}' => true,
        '\u{591}'..='\u{6ed}' => is_combining_mark(character),
        _ => false,
    }
}

/// Returns the plain spelling of a letter whose stroke or ligature Unicode does not take apart.
fn replacement_for(letter: char) -> Option<&'static str> {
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
        // Keyboards and word processors choose among these apostrophes and dashes by themselves.
        '‘' | '’' | 'ʼ' => "'",
        '\u{2010}'..='\u{2015}' | '−' => "-",
        _ => return None,
    })
}

/// What was typed to find something by its name. Unlike a [search](crate::search) of events, it
/// also matches within a word.
#[derive(Clone, Debug, Default)]
pub struct NameQuery {
    /// The folded parts of the query, which were separated by spaces.
    parts: Vec<String>,
}

impl NameQuery {
    pub fn new(query: &str) -> Self {
        let parts = fold(query).split_whitespace().map(String::from).collect();
        Self { parts }
    }

    /// Whether the query has nothing to look for, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Whether each part of the query is in at least one of the names.
    pub fn matches(&self, names: &[&str]) -> bool {
        let folded = fold(&names.join(" "));
        self.parts.iter().all(|part| folded.contains(part))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_that_read_alike_fold_alike() {
        for (text, expected) in [
            ("Gesamt\u{ad}betrag", "gesamtbetrag"),
            ("\u{feff}\u{202a}a\u{200b}b\u{2060}c\u{200f}", "abc"),
            ("E\u{301}MILE Émile", "emile emile"),
            ("ЯНДЕКС", "яндекс"),
            ("ＡＢＣ\u{a0}１", "abc 1"),
            ("\u{1100}\u{1167}\u{11af}", "결"),
            ("ｶｰﾄﾞ カート\u{3099}", "カード カード"),
            ("葛\u{e0100}", "葛"),
            ("مـرحـبًا", "مرحبا"),
            ("O’Neil–Acme™", "o'neil-acme "),
        ] {
            assert_eq!(fold(text), expected, "{text}");
        }
    }

    #[test]
    fn a_name_must_have_every_part_of_the_query() {
        let names = ["org-7", "Bäckerei Müller GmbH"];
        for (query, expected) in [
            ("MÜLL", true),
            ("gmbh  backerei", true),
            ("org-7 müller", true),
            ("müller ag", false),
            ("%", false),
        ] {
            assert_eq!(NameQuery::new(query).matches(&names), expected, "{query}");
        }
    }
}
