//! Respelling a pattern that was written for JavaScript or Python, so that Rust's parser reads it as
//! its author meant it.
//!
//! The validator translates the rest of JavaScript's syntax, such as the meaning of `\d`.

/// How a look-around begins, and which kind it is.
const OPENINGS: [(&str, LookAround); 4] = [
    ("(?=", LookAround::new(true, false)),
    ("(?!", LookAround::new(true, true)),
    ("(?<=", LookAround::new(false, false)),
    ("(?<!", LookAround::new(false, true)),
];
/// Begins the name of a group that stands for a look-around.
const GROUP_PREFIX: &str = "__look_around_";
/// A class that matches no character.
const NO_CHARACTER: &str = r"\P{Any}";
/// The length of an escape such as `\uD800`.
const UNIT_ESCAPE_BYTES: usize = 6;

#[derive(Clone, Copy)]
pub struct LookAround {
    pub is_ahead: bool,
    pub is_negated: bool,
}

impl LookAround {
    const fn new(is_ahead: bool, is_negated: bool) -> Self {
        Self {
            is_ahead,
            is_negated,
        }
    }
}

/// A pattern in which each look-around is a named group, since Rust's parser has no look-arounds.
#[derive(Default)]
pub struct Respelt {
    pub text: String,
    look_arounds: Vec<LookAround>,
    has_word_edge: bool,
}

impl Respelt {
    /// `\b` and `\B` count as look-arounds, because the validator's own engine takes letters beyond
    /// ASCII for parts of a word, and JavaScript does not.
    pub fn has_look_around(&self) -> bool {
        self.has_word_edge || !self.look_arounds.is_empty()
    }

    /// Returns the look-around that a group of this name stands for.
    pub(super) fn look_around(&self, group_name: &str) -> Option<LookAround> {
        let index: usize = group_name.strip_prefix(GROUP_PREFIX)?.parse().ok()?;
        self.look_arounds.get(index).copied()
    }
}

pub fn respell(pattern: &str) -> Respelt {
    let mut reader = Reader {
        rest: pattern,
        output: Respelt::default(),
    };
    while !reader.rest.is_empty() {
        reader.read_item();
    }
    reader.output
}

struct Reader<'a> {
    rest: &'a str,
    output: Respelt,
}

impl Reader<'_> {
    fn read_item(&mut self) {
        for (opening, look_around) in OPENINGS {
            if self.rest.starts_with(opening) {
                let index = self.output.look_arounds.len();
                self.output.look_arounds.push(look_around);
                self.replace(opening.len(), &format!("(?P<{GROUP_PREFIX}{index}>"));
                return;
            }
        }

        if self.rest.starts_with('[') {
            self.read_class();
        } else if self.rest.starts_with(r"\Z") {
            // This is how Python writes the end of the text.
            self.replace(2, "$");
        } else if starts_with_word_edge(self.rest) {
            self.output.has_word_edge = true;
            self.copy(2);
        } else if starts_with_lone_surrogate(self.rest) {
            self.replace(UNIT_ESCAPE_BYTES, NO_CHARACTER);
        } else if self.rest.starts_with('{') && !starts_with_count(self.rest) {
            self.replace(1, r"\{");
        } else {
            self.read_character();
        }
    }

    fn read_class(&mut self) {
        let is_negated = self.rest.starts_with("[^");
        let opening_length = if is_negated { 2 } else { 1 };

        match self.rest[opening_length..].strip_prefix(']') {
            // In Python's `[^]a]`, the first `]` is a member of the class.
            Some(after) if has_unopened_bracket(after) => {
                self.copy(opening_length);
                self.replace(1, r"\]");
            }
            // JavaScript's `[^]` matches any character, and its `[]` none.
            Some(_) => {
                let class = if is_negated { r"[\s\S]" } else { r"[^\s\S]" };
                self.replace(opening_length + 1, class);
                return;
            }
            None => self.copy(opening_length),
        }

        // A hyphen beside a class such as `\w` makes no range, as in `[\w-.]`.
        let mut follows_class = false;
        while !self.rest.is_empty() && !self.rest.starts_with(']') {
            if starts_with_lone_surrogate(self.rest) {
                self.read_surrogate_in_class();
                follows_class = self.output.text.ends_with(NO_CHARACTER);
                continue;
            }
            let is_class = starts_with_class_escape(self.rest);
            match self.rest.strip_prefix('-') {
                Some(after) if follows_class || starts_with_class_escape(after) => {
                    self.replace(1, r"\-");
                }
                _ => self.read_character(),
            }
            follows_class = is_class;
        }
    }

    /// No text has a surrogate, and Rust's parser refuses them. So they are left out of the class.
    fn read_surrogate_in_class(&mut self) {
        let range_end = self.rest[UNIT_ESCAPE_BYTES..]
            .strip_prefix('-')
            .filter(|end| !end.starts_with(']') && !starts_with_class_escape(end));
        match range_end {
            None if self.output.text.ends_with('-') => {
                self.replace(UNIT_ESCAPE_BYTES, r"\uD7FF");
            }
            Some(end) if starts_with_surrogate(end) => {
                self.replace(2 * UNIT_ESCAPE_BYTES + 1, NO_CHARACTER);
            }
            Some(_) => self.replace(UNIT_ESCAPE_BYTES, r"\uE000"),
            None => self.replace(UNIT_ESCAPE_BYTES, NO_CHARACTER),
        }
    }

    /// Reads one character or one escape.
    fn read_character(&mut self) {
        if let Some(character) = leading_surrogate_pair(self.rest) {
            self.replace(
                2 * UNIT_ESCAPE_BYTES,
                &format!(r"\u{{{:x}}}", u32::from(character)),
            );
            return;
        }

        let mut characters = self.rest.chars();
        match (characters.next(), characters.next(), characters.next()) {
            (Some('\\'), Some('p' | 'P' | 'u' | 'U' | 'x' | 'b'), Some('{')) => {
                let end = self.rest.find('}').map_or(self.rest.len(), |end| end + 1);
                self.copy(end);
            }
            // To Rust, `\<` and `\>` are the edges of a word, and only ASCII can be escaped.
            (Some('\\'), Some(escaped), _) if "<>".contains(escaped) || !escaped.is_ascii() => {
                self.replace(1, "");
                self.copy(escaped.len_utf8());
            }
            (Some('\\'), Some(_), _) => self.copy(2),
            (first, ..) => self.copy(first.map_or(0, char::len_utf8)),
        }
    }

    fn copy(&mut self, bytes: usize) {
        let rest = self.rest;
        self.replace(bytes, &rest[..bytes]);
    }

    fn replace(&mut self, bytes: usize, replacement: &str) {
        self.output.text.push_str(replacement);
        self.rest = &self.rest[bytes..];
    }
}

/// Whether `text`, which begins with a brace, begins with a count such as `{2,5}`.
fn starts_with_count(text: &str) -> bool {
    let after_digits = text[1..].trim_start_matches(|c| matches!(c, '0'..='9' | ',' | ' '));
    let count = &text[1..text.len() - after_digits.len()];
    after_digits.starts_with('}') && count.contains(|c: char| c.is_ascii_digit())
}

/// Rust's own forms, such as `\b{start}`, are left to its engine.
fn starts_with_word_edge(text: &str) -> bool {
    text.starts_with(r"\B") || (text.starts_with(r"\b") && !text.starts_with(r"\b{"))
}

fn starts_with_class_escape(text: &str) -> bool {
    text.strip_prefix('\\')
        .is_some_and(|escaped| escaped.starts_with(['d', 'D', 's', 'S', 'w', 'W', 'p', 'P']))
}

/// Whether the first bracket in `text` that is not escaped is a closing one.
fn has_unopened_bracket(text: &str) -> bool {
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'[' => return false,
            b']' => return true,
            _ => {}
        }
    }
    false
}

/// Returns the UTF-16 unit at the start of `text`, if it is written as an escape, like `\u00E9`.
fn leading_unit(text: &str) -> Option<u16> {
    let digits = text.get(..UNIT_ESCAPE_BYTES)?.strip_prefix(r"\u")?;
    u16::from_str_radix(digits, 16).ok()
}

fn starts_with_surrogate(text: &str) -> bool {
    matches!(leading_unit(text), Some(0xD800..=0xDFFF))
}

fn starts_with_lone_surrogate(text: &str) -> bool {
    starts_with_surrogate(text) && leading_surrogate_pair(text).is_none()
}

/// Returns the character at the start of `text`, if it is written as two escapes, like
/// `\uD83D\uDE00`.
fn leading_surrogate_pair(text: &str) -> Option<char> {
    let first = leading_unit(text)?;
    let second = leading_unit(&text[UNIT_ESCAPE_BYTES..])?;
    let character = char::decode_utf16([first, second]).next()?.ok()?;
    (character.len_utf16() == 2).then_some(character)
}
