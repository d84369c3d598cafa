//! How much work the checks of one request may do.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use super::LazySchema;

/// The budget of one request. Ordinary schemas take a few steps for each value, and a step takes
/// some tens of nanoseconds at most.
const REQUEST_STEPS: u64 = 40_000_000;
/// The budget of a check that runs on one of the async runtime's threads.
const INLINE_STEPS: u64 = 100_000;

/// The steps that are left for checking data against schemas.
pub struct SchemaBudget {
    steps: Cell<u64>,
    /// The schemas that were passed over because they are not compiled yet. This is `None` on a
    /// thread that may block, where they are compiled at once.
    uncompiled: Option<RefCell<Vec<Arc<LazySchema>>>>,
}

impl SchemaBudget {
    /// The budget for all the events of one request, on a thread that may block.
    pub fn for_request() -> Self {
        Self::new(REQUEST_STEPS)
    }

    /// A budget so small that it can be spent on a thread that other tasks are waiting for. It does
    /// not allow for compiling, so see [`Self::take_uncompiled`].
    pub fn for_inline_check() -> Self {
        Self {
            steps: Cell::new(INLINE_STEPS),
            uncompiled: Some(RefCell::default()),
        }
    }

    pub(super) fn new(steps: u64) -> Self {
        Self {
            steps: Cell::new(steps),
            uncompiled: None,
        }
    }

    /// Whether no steps are left. If so, the validator's verdict means nothing.
    pub fn is_spent(&self) -> bool {
        self.steps.get() == 0
    }

    /// Returns the schemas that were passed over because they are not compiled yet. If there are
    /// any, the checks mean nothing and must be made again.
    pub fn take_uncompiled(&self) -> Vec<Arc<LazySchema>> {
        let uncompiled = self.uncompiled.as_ref();
        uncompiled.map(RefCell::take).unwrap_or_default()
    }

    /// Whether `schema` may be used now. If not, it is noted as passed over.
    pub(crate) fn admit(&self, schema: &Arc<LazySchema>) -> bool {
        match &self.uncompiled {
            Some(uncompiled) if !schema.is_compiled() => {
                uncompiled.borrow_mut().push(schema.clone());
                false
            }
            _ => true,
        }
    }

    pub(super) fn spend(&self, steps: u64) {
        self.steps.set(self.steps.get().saturating_sub(steps));
    }
}
