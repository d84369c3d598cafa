//! Batches: several of an endpoint's deliveries, its *members*, in one request.
//!
//! A batch is not stored until it has failed. Its members are then marked with its [`BatchKey`], and
//! are a *stored batch*, which is retried with the same members.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::DeliveryId;

/// A batch's body has at most this size, unless it has only one member.
pub const MAX_BATCH_BYTES: usize = 1 << 20;
/// The highest value of [`Batching::max_events`].
pub const MAX_BATCH_EVENTS: u32 = 1000;

/// An endpoint's settings for batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batching {
    pub max_events: u32,
    /// How long a delivery may wait for others to fill its batch.
    pub max_wait_seconds: u32,
}

impl Batching {
    pub fn max_wait(self) -> Duration {
        Duration::from_secs(self.max_wait_seconds.into())
    }
}

/// Tells an endpoint's stored batches apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BatchKey(pub i64);

/// Identifies a batch by its members, and by nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchIdentity {
    /// The request's `webhook-id`. It has the form of a delivery's id, with the first member's
    /// sequence.
    pub id: DeliveryId,
    pub key: BatchKey,
}

impl BatchIdentity {
    /// `members` must be oldest first.
    pub fn of(members: &[DeliveryId]) -> Self {
        let mut hasher = Sha256::new();
        for member in members {
            hasher.update(member.0.as_bytes());
        }
        let digest: [u8; 32] = hasher.finalize().into();

        let first_sequence = members.first().map_or(0, |member| member.sequence());
        Self {
            id: DeliveryId::new(
                first_sequence,
                u128::from_be_bytes(std::array::from_fn(|index| digest[index])),
            ),
            key: BatchKey(i64::from_be_bytes(std::array::from_fn(|index| {
                digest[16 + index]
            }))),
        }
    }
}

/// What the members of one batch must have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchGroup {
    /// The name of their format.
    pub format: &'static str,
    /// The stored batch that they belong to, if any.
    pub stored: Option<BatchKey>,
    /// How far they are in their retry schedule, so that all of them are retried at one time.
    pub scheduled_attempts: u32,
}

/// A delivery as a member of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchMember {
    pub group: BatchGroup,
    /// What the member counts against [`MAX_BATCH_BYTES`], which is at least what it adds to the body.
    pub bytes: usize,
}
