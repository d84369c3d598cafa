//! How many attempts at once, and how much memory, a receiver has earned.

use super::{
    Answer,
    share::{Share, Standing},
};

/// Attempts at once to a receiver that has not answered yet.
const FIRST_PACE: usize = 8;
/// Deliveries held ready for a receiver that answers, and for one that has not had the chance.
const WINDOW: usize = 1024;
const FIRST_WINDOW: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receiver {
    Untried,
    Answering,
    Silent,
}

pub(super) struct Pace {
    attempts: usize,
    receiver: Receiver,
}

/// `max` is what the endpoint's settings allow.
impl Pace {
    pub fn new() -> Self {
        Self {
            attempts: FIRST_PACE,
            receiver: Receiver::Untried,
        }
    }

    pub fn concurrency(&self, max: usize) -> usize {
        self.attempts.min(max)
    }

    pub fn is_answering(&self) -> bool {
        self.receiver == Receiver::Answering
    }

    /// Doubles with each round of answers, and halves with each timeout.
    pub fn learn(&mut self, answer: Answer, max: usize) {
        match answer {
            Answer::Received => {
                (self.receiver, self.attempts) = (Receiver::Answering, self.concurrency(max) + 1)
            }
            Answer::TimedOut => {
                (self.receiver, self.attempts) =
                    (Receiver::Silent, self.concurrency(max).div_ceil(2))
            }
            Answer::None => {}
        }
    }

    /// A receiver that has not been tried is trusted with one delivery.
    pub fn standing(&self, holding: usize) -> Standing {
        match self.receiver {
            Receiver::Answering => Standing::Trusted,
            Receiver::Untried if holding == 0 => Standing::Trusted,
            _ => Standing::Doubtful,
        }
    }

    /// How many deliveries to hold ready. Reading ahead is a luxury, which stops as memory fills.
    pub fn window(&self, max: usize, memory: &Share) -> usize {
        match self.receiver {
            Receiver::Answering if memory.used() < memory.total() / 4 => WINDOW,
            Receiver::Untried if memory.used() < memory.total() / 12 => FIRST_WINDOW,
            _ => self.concurrency(max),
        }
    }
}
