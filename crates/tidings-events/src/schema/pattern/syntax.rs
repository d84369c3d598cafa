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
}

impl Respelt {
    pub fn has_look_around(&self) -> bool {
        !self.look_arounds.is_empty()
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

    /// Reads one character or one escape.
    fn read_character(&mut self) {
        if let Some(character) = leading_surrogate_pair(self.rest) {
            self.replace(12, &format!(r"\u{{{:x}}}", u32::from(character)));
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

/// Returns the character at the start of `text`, if it is written as two escapes, like
/// `\uD83D\uDE00`.
fn leading_surrogate_pair(text: &str) -> Option<char> {
    let unit_at = |start: usize| {
        let digits = text.get(start..start + 6)?.strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let character = char::decode_utf16([unit_at(0)?, unit_at(6)?])
        .next()?
        .ok()?;
    (character.len_utf16() == 2).then_some(character)
}
