//! Reading through the escapes with which a receiver may write a secret back: those of JSON and
//! string literals, of URLs, and of HTML.

use std::ops::Range;

/// Limits an HTML entity. The longest that is read is `&#x` with eight digits and `;`.
const MAX_ENTITY_BYTES: usize = 12;
/// HTML's names for the punctuation that a credential may hold.
const ENTITIES: &[(&str, char)] = &[
    ("amp", '&'),
    ("apos", '\''),
    ("ast", '*'),
    ("bsol", '\\'),
    ("colon", ':'),
    ("comma", ','),
    ("commat", '@'),
    ("dollar", '$'),
    ("equals", '='),
    ("excl", '!'),
    ("grave", '`'),
    ("gt", '>'),
    ("Hat", '^'),
    ("lbrace", '{'),
    ("lbrack", '['),
    ("lcub", '{'),
    ("lowbar", '_'),
    ("lpar", '('),
    ("lsqb", '['),
    ("lt", '<'),
    ("nbsp", ' '),
    ("num", '#'),
    ("percnt", '%'),
    ("period", '.'),
    ("plus", '+'),
    ("quest", '?'),
    ("quot", '"'),
    ("rbrace", '}'),
    ("rbrack", ']'),
    ("rcub", '}'),
    ("rpar", ')'),
    ("rsqb", ']'),
    ("semi", ';'),
    ("sol", '/'),
    ("verbar", '|'),
    ("vert", '|'),
];

/// A text with some layers of escaping undone, which remembers where in the original each byte came
/// from.
pub(super) struct Unescaped {
    pub bytes: Vec<u8>,
    /// For each byte, the range of the original that spelt it.
    origins: Vec<Range<usize>>,
}

/// What an escape stands for.
enum Meaning {
    Byte(u8),
    Character(char),
    Nothing,
}

struct Escape {
    meaning: Meaning,
    /// How many bytes spell the escape.
    length: usize,
}

impl Unescaped {
    /// The original text, with no layer undone yet.
    pub fn new(original: &[u8]) -> Self {
        Self {
            bytes: original.into(),
            origins: (0..original.len())
                .map(|offset| offset..offset + 1)
                .collect(),
        }
    }

    /// The range of the original that spelt this range of `bytes`, which must not be empty.
    pub fn original_range(&self, range: Range<usize>) -> Range<usize> {
        let first = &self.origins[range.start];
        let last = &self.origins[range.end - 1];
        first.start..last.end
    }

    /// The text with one more layer undone, or `None` if no escape is left.
    pub fn next_layer(&self) -> Option<Self> {
        let has_escape =
            (0..self.bytes.len()).any(|offset| read_escape(&self.bytes[offset..]).is_some());
        if !has_escape {
            return None;
        }

        let mut next = Self {
            bytes: Vec::with_capacity(self.bytes.len()),
            origins: Vec::with_capacity(self.bytes.len()),
        };
        let mut offset = 0;
        while offset < self.bytes.len() {
            // A byte that begins no escape stands for itself.
            let Escape { meaning, length } = read_escape(&self.bytes[offset..]).unwrap_or(Escape {
                meaning: Meaning::Byte(self.bytes[offset]),
                length: 1,
            });
            next.push(meaning, self.original_range(offset..offset + length));
            offset += length;
        }
        Some(next)
    }

    /// Appends the bytes of `meaning`, all of which came from `origin`.
    fn push(&mut self, meaning: Meaning, origin: Range<usize>) {
        match meaning {
            Meaning::Byte(byte) => self.bytes.push(byte),
            Meaning::Character(character) => {
                let mut buffer = [0; 4];
                self.bytes
                    .extend(character.encode_utf8(&mut buffer).bytes());
            }
            Meaning::Nothing => {}
        }
        self.origins.resize(self.bytes.len(), origin);
    }
}

/// Reads the escape at the start of `text`, if there is one.
fn read_escape(text: &[u8]) -> Option<Escape> {
    let (meaning, length) = match text {
        [b'%', digits @ ..] => (parse_hex_byte(digits)?, "%00".len()),
        [b'\\', b'x', digits @ ..] => (parse_hex_byte(digits)?, r"\x00".len()),
        [b'\\', b'u', digits @ ..] => (parse_character(digits.get(..4)?, 16)?, r"\u0000".len()),
        [b'\\', escaped, ..] if escaped.is_ascii_punctuation() => (Meaning::Byte(*escaped), 2),
        [b'&', ..] => return read_entity(text),
        // Without its zeros, ASCII text in UTF-16 reads as it does in UTF-8.
        [0, ..] => (Meaning::Nothing, 1),
        _ => return None,
    };
    Some(Escape { meaning, length })
}

/// Reads the HTML entity at the start of `text`, which begins with `&`.
fn read_entity(text: &[u8]) -> Option<Escape> {
    let semicolon = text
        .iter()
        .take(MAX_ENTITY_BYTES)
        .position(|&byte| byte == b';')?;

    let meaning = match &text[1..semicolon] {
        [b'#', b'x' | b'X', digits @ ..] => parse_character(digits, 16)?,
        [b'#', digits @ ..] => parse_character(digits, 10)?,
        name => {
            let (_, character) = ENTITIES
                .iter()
                .find(|(known, _)| known.as_bytes() == name)?;
            Meaning::Character(*character)
        }
    };
    Some(Escape {
        meaning,
        length: semicolon + 1,
    })
}

/// Parses the two hexadecimal digits at the start of `text`.
fn parse_hex_byte(text: &[u8]) -> Option<Meaning> {
    let value = parse_number(text.get(..2)?, 16)?;
    value.try_into().ok().map(Meaning::Byte)
}

fn parse_character(digits: &[u8], radix: u32) -> Option<Meaning> {
    let code_point = parse_number(digits, radix)?;
    char::from_u32(code_point).map(Meaning::Character)
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    let mut value = 0u32;
    for &digit in digits {
        let digit = char::from(digit).to_digit(radix)?;
        value = value.checked_mul(radix)?.checked_add(digit)?;
    }
    Some(value)
}
