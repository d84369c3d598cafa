//! What a round is asked, and what it answers.

use std::{collections::HashSet, time::Duration};

use tidings_engine::{
    Time,
    pull::{Receipt, Settlement},
};
use tidings_store::{Delivery, DeliveryVisibility, Event};

/// Asks for leases.
#[derive(Clone, Copy)]
pub struct Receive {
    pub max: usize,
    pub lease: Duration,
    /// What the worker may see. It is refused, and not passed over, if it would get anything else.
    pub visibility: DeliveryVisibility,
}

/// Says the same of several leases.
pub struct Settle {
    pub receipts: Vec<Receipt>,
    pub settlement: Settlement,
    /// Why the deliveries were rejected.
    pub error: Option<String>,
}

/// A delivery that has been handed to a worker.
pub struct Leased {
    pub receipt: Receipt,
    pub ends_at: Time,
    pub delivery: Delivery,
    pub event: Event,
}

/// What one request to receive has got.
#[derive(Default)]
pub struct Handout {
    /// Oldest first.
    pub deliveries: Vec<Leased>,
    /// The round has had other work to do first, so asking again at once may bring more.
    pub is_cut_short: bool,
    /// When the passing of time alone may next bring something.
    pub next_due: Option<Time>,
}

pub(super) enum Request {
    Receive(Receive),
    Settle(Settle),
    /// Asks for nothing but the round, which ends the leases that have run out.
    Reap,
}

/// The answer to any request, which fills only its own part.
#[derive(Default)]
pub(super) struct Answer {
    pub handout: Handout,
    pub stale: Vec<Receipt>,
}

impl Request {
    pub fn is_receive(&self) -> bool {
        matches!(self, Self::Receive(_))
    }

    pub fn receipts(&self) -> &[Receipt] {
        match self {
            Self::Settle(settle) => &settle.receipts,
            Self::Receive(_) | Self::Reap => &[],
        }
    }

    /// Returns how many deliveries the request may write.
    pub fn deliveries(&self) -> usize {
        match self {
            Self::Receive(receive) => receive.max,
            other => other.receipts().len(),
        }
    }

    /// Whether both name the same delivery. They cannot share a round then, since a round judges all its
    /// receipts by what it found at its start.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.receipts().is_empty() || other.receipts().is_empty() {
            return false;
        }
        let sequences: HashSet<_> = self
            .receipts()
            .iter()
            .map(|receipt| receipt.sequence())
            .collect();
        other
            .receipts()
            .iter()
            .any(|receipt| sequences.contains(&receipt.sequence()))
    }
}
