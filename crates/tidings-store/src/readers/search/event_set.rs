//! A set of one segment's events, in which a lookup combines postings.

/// A bitmap of offsets.
pub(super) struct EventSet(Vec<u64>);

const WORD_BITS: usize = u64::BITS as usize;

impl EventSet {
    /// Makes an empty set, with room for the offsets below `capacity`.
    pub fn new(capacity: usize) -> Self {
        Self(vec![0; capacity.div_ceil(WORD_BITS)])
    }

    /// Adds an offset, if there is room for it.
    pub fn insert(&mut self, offset: usize) {
        if let Some(word) = self.0.get_mut(offset / WORD_BITS) {
            *word |= 1 << (offset % WORD_BITS);
        }
    }

    pub fn intersect(&mut self, other: &Self) {
        for (word, other_word) in self.0.iter_mut().zip(&other.0) {
            *word &= other_word;
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (word, other_word) in self.0.iter_mut().zip(&other.0) {
            *word &= !other_word;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    /// Returns the offsets in ascending order.
    pub fn offsets(&self) -> Vec<usize> {
        let mut offsets = Vec::new();
        for (index, &word) in self.0.iter().enumerate() {
            let mut bits = word;
            while bits != 0 {
                offsets.push(index * WORD_BITS + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
        offsets
    }
}
