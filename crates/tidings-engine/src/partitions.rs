//! Sharing the sending out among nodes. Each organization belongs to one of 64 partitions, and each
//! partition is held by at most one node.

use std::ops::{BitAnd, BitOr, Sub};

use crate::OrganizationSerial;

/// A set of partitions, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Partitions(pub u64);

impl Partitions {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u64::MAX);

    /// The store's queries compute the same.
    pub fn of(organization: OrganizationSerial) -> Self {
        Self(1 << organization.0.rem_euclid(64))
    }

    pub fn contains(self, organization: OrganizationSerial) -> bool {
        !(self & Self::of(organization)).is_empty()
    }

    /// Their holder also does what only one node needs to.
    pub fn has_first(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// How many the node of this rank is to hold.
    pub fn share(rank: usize, nodes: usize) -> usize {
        Self::ALL.len() / nodes + usize::from(rank < Self::ALL.len() % nodes)
    }

    /// Up to `count` of them. Odd ones come first, and so on for each bit, so that even two
    /// organizations are parted.
    pub fn pick(self, count: usize) -> Self {
        let each = (0..64u8)
            .rev()
            .map(|number| Self(1 << (number.reverse_bits() >> 2)));
        each.filter(|&one| !(self & one).is_empty())
            .take(count)
            .collect()
    }

    /// What to give up in order to keep only `share`. Those that are `slow` to fall quiet go last.
    pub fn surplus(self, share: usize, slow: Self) -> Self {
        let count = self.len().saturating_sub(share);
        let quick = (self - slow).pick(count);
        quick | (self & slow).pick(count - quick.len())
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
            assert_eq!(
                (0..nodes)
                    .map(|rank| Partitions::share(rank, nodes))
                    .sum::<usize>(),
                64
            );
        }
    }

    #[test]
    fn a_second_node_gets_every_other_organization_and_a_slow_partition_only_if_it_must() {
        let given = Partitions::ALL.surplus(32, Partitions::NONE);
        assert!(
            (1..200).all(|serial| given.contains(OrganizationSerial(serial)) == (serial % 2 == 1))
        );

        let slow = Partitions::of(OrganizationSerial(1));
        assert_eq!(Partitions::ALL.surplus(1, slow), Partitions::ALL - slow);
        assert_eq!(Partitions::ALL.surplus(0, slow), Partitions::ALL);
    }
}
