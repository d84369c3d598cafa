//! How many deliveries a change would give up, so that a front end can ask first.

/// A number of waiting deliveries. Counting takes time in proportion to the count, so it stops at a
/// limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct WaitingCount {
    pub count: usize,
    /// Whether more are waiting than were counted.
    pub has_more: bool,
}

impl WaitingCount {
    const MAX: usize = 10_000;
    /// How far the store is to count. One past the limit shows whether there are more.
    pub(crate) const COUNT_TO: usize = Self::MAX + 1;

    /// Takes the result of counting up to [`Self::COUNT_TO`].
    pub(crate) fn new(counted: usize) -> Self {
        Self {
            count: counted.min(Self::MAX),
            has_more: counted > Self::MAX,
        }
    }
}
