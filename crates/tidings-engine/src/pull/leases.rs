//! One endpoint's leases: what may be handed out, and what a receipt is worth.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::Receipt;
use crate::{ErrorCode, Time, key_order::OrderKey};

/// The time by one node's clock. Another's may differ by more than a lease lasts.
#[derive(Clone, Copy, Debug)]
pub struct NodeTime {
    pub node: i64,
    pub now: Time,
}

/// A worker's exclusive hold on a delivery, for one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub sequence: i64,
    pub attempt: u32,
    pub ticket: i64,
    /// The delivery's key, if the endpoint is ordered by key.
    pub key: Option<OrderKey>,
    pub started_at: Time,
    /// The node that has set `ends_at`.
    pub node: i64,
    /// When `ends_at` was last set. It shows which leases a clock that is set back would lengthen.
    pub renewed_at: Time,
    pub ends_at: Time,
}

impl Lease {
    /// A lease for the attempt that `receipt` names, which begins now.
    pub fn new(
        receipt: Receipt,
        key: Option<OrderKey>,
        duration: Duration,
        time: NodeTime,
    ) -> Self {
        let NodeTime { node, now } = time;
        Self {
            sequence: receipt.sequence(),
            attempt: receipt.attempt,
            ticket: receipt.ticket,
            key,
            node,
            started_at: now,
            renewed_at: now,
            ends_at: now + duration,
        }
    }
}

/// What a worker says of a delivery that it was handed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Ack,
    /// The attempt has failed. `delay` takes the place of the retry schedule's next.
    Nack {
        delay: Option<Duration>,
    },
    /// The lease is to end this long from now.
    Extend(Duration),
}

/// What the store has of the delivery that a receipt names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    Waiting {
        /// The attempts that have ended.
        attempt_count: u32,
        ticket: i64,
        /// Why the last of them failed.
        error_code: Option<ErrorCode>,
    },
    Ended {
        attempt_count: u32,
        /// `None` for a success.
        error_code: Option<ErrorCode>,
    },
    /// The delivery was given up with its backlog, or removed, or has never been.
    Gone,
}

/// What a receipt is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The receipt is that of this lease, which the settlement ends or extends.
    Held(Lease),
    /// The receipt's attempt is recorded as failed, and there has been no other since. The
    /// settlement corrects that record.
    Late,
    /// The receipt's lease was the delivery's last attempt, and ran out. The work was done after all, so
    /// the delivery becomes a success.
    LateForExhausted,
    /// The same has been said before, so there is nothing to do.
    Repeated,
    Stale,
}

/// All of one endpoint's leases.
pub struct Leases {
    by_sequence: BTreeMap<i64, Lease>,
    keys: HashSet<OrderKey>,
    limit: usize,
}

impl Leases {
    /// `limit` is how many leases the endpoint may have at once.
    pub fn new(stored: Vec<Lease>, limit: usize) -> Self {
        Self {
            keys: stored.iter().filter_map(|lease| lease.key).collect(),
            by_sequence: stored
                .into_iter()
                .map(|lease| (lease.sequence, lease))
                .collect(),
            limit,
        }
    }

    /// Returns how many more leases may be granted.
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.by_sequence.len())
    }

    /// Returns the leases by sequence.
    pub fn iter(&self) -> impl Iterator<Item = &Lease> {
        self.by_sequence.values()
    }

    /// Returns the sequences of the deliveries that have a lease.
    pub fn sequences(&self) -> impl Iterator<Item = i64> {
        self.by_sequence.keys().copied()
    }

    /// Returns the leases whose time is up, apart from those that the `other_nodes` are there to time. Each
    /// keeps its delivery from other workers until it is [ended](Self::end).
    pub fn run_out(&self, now: Time, other_nodes: &[i64]) -> Vec<Lease> {
        let all = self.by_sequence.values().copied();
        all.filter(|lease| lease.ends_at <= now && !other_nodes.contains(&lease.node))
            .collect()
    }

    /// Says what a receipt is worth. `state` must not be older than these leases, so the receipts
    /// of one transaction are all judged before any of them ends a lease.
    pub fn judge(&self, receipt: Receipt, settlement: Settlement, state: DeliveryState) -> Verdict {
        let lease = self.by_sequence.get(&receipt.sequence());
        match (state, lease) {
            (DeliveryState::Waiting { .. }, Some(&lease)) => {
                let is_its_lease =
                    (lease.attempt, lease.ticket) == (receipt.attempt, receipt.ticket);
                if is_its_lease {
                    Verdict::Held(lease)
                } else {
                    Verdict::Stale
                }
            }
            (
                DeliveryState::Waiting {
                    attempt_count,
                    ticket,
                    error_code,
                },
                None,
            ) => {
                if (attempt_count, ticket) != (receipt.attempt, receipt.ticket) {
                    return Verdict::Stale;
                }
                match (error_code, settlement) {
                    (Some(ErrorCode::Timeout), _)
                    | (Some(ErrorCode::Rejected), Settlement::Ack) => Verdict::Late,
                    (Some(ErrorCode::Rejected), Settlement::Nack { .. }) => Verdict::Repeated,
                    _ => Verdict::Stale,
                }
            }
            (
                DeliveryState::Ended {
                    attempt_count,
                    error_code,
                },
                _,
            ) => {
                let has_ended_so = matches!(
                    (settlement, error_code),
                    (Settlement::Ack, None) | (Settlement::Nack { .. }, Some(ErrorCode::Rejected))
                );
                if attempt_count != receipt.attempt {
                    Verdict::Stale
                } else if has_ended_so {
                    Verdict::Repeated
                } else if (settlement, error_code) == (Settlement::Ack, Some(ErrorCode::Timeout)) {
                    Verdict::LateForExhausted
                } else {
                    Verdict::Stale
                }
            }
            (DeliveryState::Gone, _) => Verdict::Stale,
        }
    }

    /// Adds a lease. Returns false, and adds nothing, if there is no room, or if its delivery or its
    /// key has one already.
    #[must_use]
    pub fn grant(&mut self, lease: Lease) -> bool {
        let is_key_taken = lease.key.is_some_and(|key| self.keys.contains(&key));
        if self.room() == 0 || is_key_taken || self.by_sequence.contains_key(&lease.sequence) {
            return false;
        }
        self.keys.extend(lease.key);
        self.by_sequence.insert(lease.sequence, lease);
        true
    }

    /// Has a lease end `duration` from now, be that later or sooner than before.
    pub fn extend(&mut self, sequence: i64, duration: Duration, time: NodeTime) {
        let NodeTime { node, now } = time;
        if let Some(lease) = self.by_sequence.get_mut(&sequence) {
            lease.node = node;
            lease.renewed_at = now;
            lease.ends_at = now + duration;
        }
    }

    /// Removes a delivery's lease, if it is the one for this attempt.
    pub fn end(&mut self, sequence: i64, attempt: u32) {
        let Some(&lease) = self.by_sequence.get(&sequence) else {
            return;
        };
        if lease.attempt != attempt {
            return;
        }
        if let Some(key) = lease.key {
            self.keys.remove(&key);
        }
        self.by_sequence.remove(&sequence);
    }
}
