//! The two engines that hold the index, and how each divides a stream into blocks.
//!
//! A *block* is a fixed range of sequences. Its size is part of the stored format.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Engine {
    /// SQLite's full-text extension.
    Fts5,
    /// A GIN index over `tsvector`, on PostgreSQL.
    Gin,
}

/// An event that an engine found for a query.
#[derive(PartialEq, Eq)]
pub(super) struct Candidate {
    pub sequence: i64,
    /// Whether the index has the event's words in their order.
    pub is_ordered: bool,
}

impl Engine {
    /// Returns the engine of a store. Only a store on PostgreSQL is shared.
    pub fn for_store(is_shared: bool) -> Self {
        if is_shared { Self::Gin } else { Self::Fts5 }
    }

    /// Returns the size of a block, as a power of two. Blocks are large with FTS5, which gives its
    /// matches in order but for which each lookup is costly. They are small with GIN, for which a
    /// lookup is cheap but all its matches must be sorted.
    pub const fn block_bits(self) -> u32 {
        match self {
            Self::Fts5 => 15,
            Self::Gin => 12,
        }
    }

    pub fn block_of(self, sequence: i64) -> i64 {
        sequence >> self.block_bits()
    }

    /// Returns the first sequence of a block.
    pub fn block_start(self, block: i64) -> i64 {
        block << self.block_bits()
    }

    /// Returns the last sequence of a block.
    pub fn block_end(self, block: i64) -> i64 {
        self.block_start(block + 1) - 1
    }
}
