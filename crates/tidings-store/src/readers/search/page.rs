//! The bytes of a segment. They are divided into *pages*, so that a lookup reads only the page that
//! has its term.
//!
//! A page is a list of *entries*, in the order of their terms. An entry is a term and its
//! *postings*: the events that have the term, each as its *offset* from the segment's first
//! sequence. An entry is written as:
//!
//! 1. One byte. Its high half is how many bytes the term shares with the one before it on the page,
//!    and its low half is how many more it has.
//! 2. Those further bytes.
//! 3. A varint, whose two low bits give the postings' form. The rest of it is the only offset, or
//!    else the length of what follows.
//! 4. The differences between the offsets as varints, or a bitmap of the offsets.

use std::mem;

use super::term::{TERM_BYTES, Term};
use crate::{Result, StoreError};

/// A page is no larger than this, unless it has only one entry. With its key, it then just fits in
/// one of PostgreSQL's pages, or two of SQLite's.
pub(super) const PAGE_BYTES: usize = 8000;
/// The most that the first three parts of an entry can take.
const MAX_HEAD_BYTES: usize = 1 + TERM_BYTES + MAX_VARINT_BYTES;
const MAX_VARINT_BYTES: usize = 3;

const FORM_BITS: usize = 2;
const SINGLE: usize = 0;
const DIFFERENCES: usize = 1;
const BITMAP: usize = 2;

const DAMAGED: StoreError = StoreError::Unreadable("a page of the search index");

pub(super) struct IndexPage {
    /// The page's last term, by which it is found.
    pub last_term: Vec<u8>,
    pub entries: Vec<u8>,
}

#[derive(Default)]
pub(super) struct PageWriter {
    pages: Vec<IndexPage>,
    /// The entries of the page that is being written.
    entries: Vec<u8>,
    last_term: Term,
    /// The fourth part of the entry that is being written.
    postings: Vec<u8>,
}

impl PageWriter {
    /// Adds an entry, unless it has no offsets. Terms must come in ascending order, and so must
    /// each one's offsets.
    pub fn push(&mut self, term: Term, offsets: &[u16]) {
        self.postings.clear();
        let (form, number) = match *offsets {
            [] => return,
            [only] => (SINGLE, usize::from(only)),
            // A difference takes at least a byte, so a bitmap is smaller from this density on.
            [.., last] if usize::from(last) / 8 < offsets.len() => {
                write_bitmap(&mut self.postings, offsets, last);
                (BITMAP, self.postings.len())
            }
            _ => {
                write_differences(&mut self.postings, offsets);
                (DIFFERENCES, self.postings.len())
            }
        };

        if self.entries.len() + MAX_HEAD_BYTES + self.postings.len() > PAGE_BYTES {
            self.end_page();
        }
        self.write_term(term);
        write_varint(&mut self.entries, (number << FORM_BITS) | form);
        self.entries.extend_from_slice(&self.postings);
    }

    pub fn finish(mut self) -> Vec<IndexPage> {
        self.end_page();
        self.pages
    }

    fn write_term(&mut self, term: Term) {
        let length = size_of::<u128>() - term.0.trailing_zeros() as usize / 8;
        let shared = length.min((term.0 ^ self.last_term.0).leading_zeros() as usize / 8);

        self.entries.push(((shared << 4) | (length - shared)) as u8);
        self.entries
            .extend_from_slice(&term.0.to_be_bytes()[shared..length]);
        self.last_term = term;
    }

    fn end_page(&mut self) {
        if self.entries.is_empty() {
            return;
        }
        self.pages.push(IndexPage {
            last_term: mem::take(&mut self.last_term).to_vec(),
            entries: self.entries.clone(),
        });
        self.entries.clear();
    }
}

fn write_bitmap(bytes: &mut Vec<u8>, offsets: &[u16], last: u16) {
    bytes.resize(usize::from(last) / 8 + 1, 0);
    for &offset in offsets {
        bytes[usize::from(offset) / 8] |= 1 << (offset % 8);
    }
}

fn write_differences(bytes: &mut Vec<u8>, offsets: &[u16]) {
    let mut previous = 0;
    for &offset in offsets {
        write_varint(bytes, usize::from(offset - previous));
        previous = offset;
    }
}

/// Writes a number seven bits at a time, the lowest first. A byte's high bit says that more follow.
fn write_varint(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for index in 0..MAX_VARINT_BYTES {
        let byte = *bytes.split_off_first()?;
        number |= usize::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[derive(Clone, Copy)]
pub(super) enum Postings<'a> {
    Single(usize),
    Differences(&'a [u8]),
    Bitmap(&'a [u8]),
}

impl Postings<'_> {
    /// Calls `on_offset` with each offset, in ascending order.
    pub fn for_each(self, mut on_offset: impl FnMut(usize)) {
        match self {
            Self::Single(offset) => on_offset(offset),
            Self::Differences(mut bytes) => {
                let mut offset = 0;
                while let Some(difference) = read_varint(&mut bytes) {
                    offset += difference;
                    on_offset(offset);
                }
            }
            Self::Bitmap(bytes) => {
                for (index, &byte) in bytes.iter().enumerate() {
                    let mut bits = byte;
                    while bits != 0 {
                        on_offset(8 * index + bits.trailing_zeros() as usize);
                        bits &= bits - 1;
                    }
                }
            }
        }
    }
}

/// Reads the entries of one page.
pub(super) struct PageReader<'a> {
    rest: &'a [u8],
    last_term: Term,
}

impl<'a> PageReader<'a> {
    pub fn new(entries: &'a [u8]) -> Self {
        Self {
            rest: entries,
            last_term: Term::default(),
        }
    }

    fn read_term(&mut self) -> Option<Term> {
        let lengths = usize::from(*self.rest.split_off_first()?);
        let shared_bits = 8 * (lengths >> 4);
        let further_bytes = self.rest.split_off(..lengths & 0xf)?;

        let shared = self.last_term.0 & !(u128::MAX >> shared_bits);
        let further = Term::from_bytes(further_bytes).0 >> shared_bits;
        self.last_term = Term(shared | further);
        Some(self.last_term)
    }

    fn read_postings(&mut self) -> Option<Postings<'a>> {
        let varint = read_varint(&mut self.rest)?;
        let number = varint >> FORM_BITS;
        match varint % (1 << FORM_BITS) {
            SINGLE => Some(Postings::Single(number)),
            DIFFERENCES => self.rest.split_off(..number).map(Postings::Differences),
            BITMAP => self.rest.split_off(..number).map(Postings::Bitmap),
            _ => None,
        }
    }
}

impl<'a> Iterator for PageReader<'a> {
    type Item = Result<(Term, Postings<'a>)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        match (self.read_term(), self.read_postings()) {
            (Some(term), Some(postings)) => Some(Ok((term, postings))),
            _ => Some(Err(DAMAGED)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postings_of_every_density_read_back_across_pages() {
        let mut written = Vec::new();
        for step in (1..3000).step_by(7).chain([65_535, 70_000]) {
            let offsets: Vec<u16> = (0..=u16::MAX).step_by(step).collect();
            written.push((Term::word(&format!("w{step:05}")), offsets));
        }
        written.push((Term::word("z-is-a-word-with-a-hash"), vec![u16::MAX]));

        let mut writer = PageWriter::default();
        for (term, offsets) in &written {
            writer.push(*term, offsets);
        }
        let pages = writer.finish();

        let mut read = Vec::new();
        for page in &pages {
            for entry in PageReader::new(&page.entries) {
                let (term, postings) = entry.unwrap();
                let mut offsets = Vec::new();
                postings.for_each(|offset| offsets.push(offset as u16));
                read.push((term, offsets));
            }
            assert_eq!(page.last_term, read.last().unwrap().0.to_vec());
        }
        assert!(pages.len() > 5);
        assert_eq!(read, written);
    }

    #[test]
    fn a_page_that_is_cut_short_is_an_error() {
        let mut writer = PageWriter::default();
        writer.push(Term::word("word"), &[1, 500, 900]);
        let entries = writer.finish().remove(0).entries;

        for length in 1..entries.len() {
            let entry = PageReader::new(&entries[..length]).next().unwrap();
            assert!(entry.is_err(), "{length}");
        }
    }
}
