//! Shares the work of sending out among nodes.
//!
//! A *partition* is one of 64 fixed groups of organizations. Each partition is held by at most one
//! node, and only that node sends for its organizations.

use std::ops::{BitAnd, BitOr, Sub};

use crate::OrganizationSerial;

/// A set of partitions, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Partitions(pub u64);

impl Partitions {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    /// Returns the set of just the organization's partition. The store's queries compute the
    /// partition in the same way.
    pub fn of(organization: OrganizationSerial) -> Self {
        Self(1 << organization.0.rem_euclid(64))
    }

    /// Whether the organization's partition is in the set.
    pub fn contains(self, organization: OrganizationSerial) -> bool {
        !(self & Self::of(organization)).is_empty()
    }

    /// Whether the set has partition 0, whose holder also does the work that only one node needs to
    /// do.
    pub fn has_first_partition(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Returns how many partitions the node at position `rank` among `nodes` nodes should hold. The
    /// first nodes get the remainder.
    pub fn fair_share(rank: usize, nodes: usize) -> usize {
        Self::ALL.len() / nodes + usize::from(rank < Self::ALL.len() % nodes)
    }

    /// Returns up to `count` of these partitions. Odd ones come first, and so on for each higher
    /// bit, so that even two organizations with neighbouring serials go to different nodes.
    pub fn pick(self, count: usize) -> Self {
        (0..64u8)
            .rev()
            // Reversing the number's six bits makes the lowest bit decide the order.
            .map(|number| Self(1 << (number.reverse_bits() >> 2)))
            .filter(|&partition| !(self & partition).is_empty())
            .take(count)
            .collect()
    }

    /// Returns the partitions to give up in order to keep only `share` of them. Those that are
    /// `slow` to finish their attempts are given up last.
    pub fn surplus(self, share: usize, slow: Self) -> Self {
        let count = self.len().saturating_sub(share);
        let quick_surplus = (self - slow).pick(count);
        let slow_surplus = (self & slow).pick(count - quick_surplus.len());
        quick_surplus | slow_surplus
    }
}

impl BitOr for Partitions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Partitions {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Partitions {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Self> for Partitions {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::NONE, Self::bitor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_of_any_number_of_nodes_cover_every_partition() {
        for nodes in 1..100 {
            let shares = (0..nodes).map(|rank| Partitions::fair_share(rank, nodes));
            assert_eq!(shares.sum::<usize>(), 64);
        }
    }

    #[test]
    fn a_second_node_gets_every_other_organization_and_a_slow_partition_only_if_it_must() {
        let given = Partitions::ALL.surplus(32, Partitions::NONE);
        for serial in 1..200 {
            let is_odd = serial % 2 == 1;
            assert_eq!(given.contains(OrganizationSerial(serial)), is_odd);
        }

        let slow = Partitions::of(OrganizationSerial(1));
        assert_eq!(Partitions::ALL.surplus(1, slow), Partitions::ALL - slow);
        assert_eq!(Partitions::ALL.surplus(0, slow), Partitions::ALL);
    }
}
