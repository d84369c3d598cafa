//! Reading through the escapes with which a receiver may write a secret back: those of JSON and
//! string literals, of URLs, and of HTML.

use std::ops::Range;

/// The longest entity that is read is `&#x` with eight digits and `;`.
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
    sources: Vec<Range<usize>>,
}

/// What an escape stands for.
enum Meaning {
    Byte(u8),
    Character(char),
    Nothing,
}

impl Unescaped {
    /// With no layer undone yet.
    pub fn new(original: &[u8]) -> Self {
        Self {
            bytes: original.into(),
            sources: (0..original.len()).map(|at| at..at + 1).collect(),
        }
    }

    /// The range of the original that spelt these bytes, of which there must be at least one.
    pub fn source(&self, bytes: Range<usize>) -> Range<usize> {
        self.sources[bytes.start].start..self.sources[bytes.end - 1].end
    }

    /// With one more layer undone, or `None` if no escape is left.
    pub fn next_layer(&self) -> Option<Self> {
        (0..self.bytes.len()).find_map(|at| read_escape(&self.bytes[at..]))?;

        let mut next = Self {
            bytes: Vec::with_capacity(self.bytes.len()),
            sources: Vec::with_capacity(self.bytes.len()),
        };
        let mut at = 0;
        while at < self.bytes.len() {
            let (meaning, length) =
                read_escape(&self.bytes[at..]).unwrap_or((Meaning::Byte(self.bytes[at]), 1));
            match meaning {
                Meaning::Byte(byte) => next.bytes.push(byte),
                Meaning::Character(character) => next
                    .bytes
                    .extend(character.encode_utf8(&mut [0; 4]).bytes()),
                Meaning::Nothing => {}
            }
            next.sources
                .resize(next.bytes.len(), self.source(at..at + length));
            at += length;
        }
        Some(next)
    }
}

/// The escape at the start of `text`, with its length in bytes.
fn read_escape(text: &[u8]) -> Option<(Meaning, usize)> {
    match text {
        [b'%', digits @ ..] => Some((byte(digits)?, 3)),
        [b'\\', b'x', digits @ ..] => Some((byte(digits)?, 4)),
        [b'\\', b'u', digits @ ..] => Some((character(digits.get(..4)?, 16)?, 6)),
        [b'\\', escaped, ..] if escaped.is_ascii_punctuation() => {
            Some((Meaning::Byte(*escaped), 2))
        }
        [b'&', ..] => read_entity(text),
        // Without its zeros, ASCII text in UTF-16 reads as it does in UTF-8.
        [0, ..] => Some((Meaning::Nothing, 1)),
        _ => None,
    }
}

fn read_entity(text: &[u8]) -> Option<(Meaning, usize)> {
    let end = text
        .iter()
        .take(MAX_ENTITY_BYTES)
        .position(|&byte| byte == b';')?;
    let meaning = match &text[1..end] {
        [b'#', b'x' | b'X', digits @ ..] => character(digits, 16)?,
        [b'#', digits @ ..] => character(digits, 10)?,
        name => Meaning::Character(
            ENTITIES
                .iter()
                .find(|(known, _)| known.as_bytes() == name)?
                .1,
        ),
    };
    Some((meaning, end + 1))
}

/// From the two hexadecimal digits at the start of `text`.
fn byte(text: &[u8]) -> Option<Meaning> {
    let value = number(text.get(..2)?, 16)?;
    value.try_into().ok().map(Meaning::Byte)
}

fn character(digits: &[u8], radix: u32) -> Option<Meaning> {
    char::from_u32(number(digits, radix)?).map(Meaning::Character)
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    let append = |value: u32, &digit: &u8| {
        value
            .checked_mul(radix)?
            .checked_add(char::from(digit).to_digit(radix)?)
    };
    digits.iter().try_fold(0, append)
}
