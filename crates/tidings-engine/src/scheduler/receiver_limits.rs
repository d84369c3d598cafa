//! How many attempts at once, and how much memory, a receiver has earned by answering.
//!
//! The limits grow with answers and shrink with timeouts, so that a receiver that hangs ties up
//! little of what all endpoints share.

use super::{
    ReceiverResponse,
    fair_share::{FairShare, Trust},
};

/// How many attempts may be in flight to a receiver that has not answered yet.
const INITIAL_CONCURRENCY: usize = 8;
/// How many deliveries a track keeps ready for a receiver that answers.
const ANSWERING_WINDOW: usize = 1024;
/// How many deliveries a track keeps ready for a receiver that has not had the chance to answer.
const UNTRIED_WINDOW: usize = 128;

/// What the latest answer or timeout showed of the receiver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReceiverState {
    Untried,
    Answering,
    TimingOut,
}

/// In these methods, `max_concurrency` is what the endpoint's settings allow.
pub(super) struct ReceiverLimits {
    earned_concurrency: usize,
    state: ReceiverState,
}

impl ReceiverLimits {
    pub fn new() -> Self {
        Self {
            earned_concurrency: INITIAL_CONCURRENCY,
            state: ReceiverState::Untried,
        }
    }

    /// Returns how many attempts may be in flight.
    pub fn concurrency(&self, max_concurrency: usize) -> usize {
        self.earned_concurrency.min(max_concurrency)
    }

    pub fn is_answering(&self) -> bool {
        self.state == ReceiverState::Answering
    }

    /// Adjusts the concurrency after an attempt. Each answer adds one, so it doubles with each
    /// round of answers. Each timeout halves it.
    pub fn observe(&mut self, answer: ReceiverResponse, max_concurrency: usize) {
        let concurrency = self.concurrency(max_concurrency);
        match answer {
            ReceiverResponse::Received => {
                self.state = ReceiverState::Answering;
                self.earned_concurrency = concurrency + 1;
            }
            ReceiverResponse::TimedOut => {
                self.state = ReceiverState::TimingOut;
                self.earned_concurrency = concurrency.div_ceil(2);
            }
            ReceiverResponse::Inconclusive => {}
        }
    }

    /// Returns how far a lane that already has `deliveries_held` is trusted with more. A receiver
    /// that has not been tried is trusted with one delivery.
    pub fn trust(&self, deliveries_held: usize) -> Trust {
        match self.state {
            ReceiverState::Answering => Trust::Trusted,
            ReceiverState::Untried if deliveries_held == 0 => Trust::Trusted,
            _ => Trust::Doubtful,
        }
    }

    /// Returns how many deliveries a track should keep ready. Reading ahead is only an
    /// optimization, so it stops as memory fills.
    pub fn window(&self, max_concurrency: usize, memory: &FairShare) -> usize {
        match self.state {
            ReceiverState::Answering if memory.used() < memory.total() / 4 => ANSWERING_WINDOW,
            ReceiverState::Untried if memory.used() < memory.total() / 12 => UNTRIED_WINDOW,
            _ => self.concurrency(max_concurrency),
        }
    }
}
