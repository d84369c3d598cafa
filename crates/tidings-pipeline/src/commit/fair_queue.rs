//! A queue for each organization, from which a limited amount of work is taken in turns.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use tidings_engine::OrganizationSerial;

/// About how long writing a row takes. It puts what an organization asks for on the same scale as
/// what it has used.
const ROW_TIME: Duration = Duration::from_micros(10);

/// Items of work, each of which costs a number of rows.
pub(super) struct FairQueue<T> {
    /// No organization's queue is empty.
    queues: HashMap<OrganizationSerial, VecDeque<(T, usize)>>,
    rows: usize,
    /// The first organization that got nothing the last time. It goes first the next time, so that
    /// a large item is not kept out for ever by small ones.
    passed_over: Option<OrganizationSerial>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            queues: HashMap::new(),
            rows: 0,
            passed_over: None,
        }
    }
}

impl<T> FairQueue<T> {
    /// The cost of all the items together.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty()
    }

    /// How many items the organization has waiting.
    pub fn len_of(&self, organization: OrganizationSerial) -> usize {
        self.queues.get(&organization).map_or(0, VecDeque::len)
    }

    pub fn push(&mut self, organization: OrganizationSerial, item: T, rows: usize) {
        self.rows += rows;
        self.queues
            .entry(organization)
            .or_default()
            .push_back((item, rows));
    }

    /// Takes items of up to `max_rows` in all, or one larger item by itself. Organizations give one
    /// item at a time, in the order of their `recent_use`, and each one's items stay in order.
    pub fn take(
        &mut self,
        max_rows: usize,
        recent_use: impl Fn(OrganizationSerial) -> Duration,
    ) -> Vec<T> {
        if self.rows <= max_rows {
            return self.take_all();
        }

        let mut turns = self.in_order_of_turns(recent_use);
        let mut taken = Vec::new();
        let mut room = max_rows;
        let mut is_first_round = true;
        while !turns.is_empty() {
            turns.retain(|&organization| {
                let limit = if taken.is_empty() { usize::MAX } else { room };
                let Some((item, rows)) = self.pop_within(organization, limit) else {
                    if is_first_round {
                        self.passed_over.get_or_insert(organization);
                    }
                    return false;
                };
                room = room.saturating_sub(rows);
                taken.push(item);
                true
            });
            is_first_round = false;
        }
        taken
    }

    pub fn take_all(&mut self) -> Vec<T> {
        self.rows = 0;
        self.passed_over = None;
        let queues = self.queues.drain().map(|(_, queue)| queue);
        queues.flatten().map(|(item, _)| item).collect()
    }

    fn in_order_of_turns(
        &mut self,
        recent_use: impl Fn(OrganizationSerial) -> Duration,
    ) -> Vec<OrganizationSerial> {
        let passed_over = self.passed_over.take();
        let mut organizations: Vec<_> = self.queues.keys().copied().collect();
        organizations.sort_by_cached_key(|&organization| {
            let (_, next_rows) = self.queues[&organization][0];
            let use_after_turn = recent_use(organization) + ROW_TIME * next_rows as u32;
            (
                Some(organization) != passed_over,
                use_after_turn,
                organization,
            )
        });
        organizations
    }

    /// Takes the organization's next item, unless it has none or that costs more than `max_rows`.
    fn pop_within(
        &mut self,
        organization: OrganizationSerial,
        max_rows: usize,
    ) -> Option<(T, usize)> {
        let queue = self.queues.get_mut(&organization)?;
        let (item, rows) = queue.pop_front_if(|(_, rows)| *rows <= max_rows)?;
        if queue.is_empty() {
            self.queues.remove(&organization);
        }
        self.rows -= rows;
        Some((item, rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: OrganizationSerial = OrganizationSerial(1);
    const QUIET: OrganizationSerial = OrganizationSerial(2);

    fn recent_use(organization: OrganizationSerial) -> Duration {
        if organization == BUSY {
            Duration::from_secs(1)
        } else {
            Duration::ZERO
        }
    }

    #[test]
    fn a_flood_keeps_its_order_and_lets_a_later_organization_in_at_once() {
        let mut queue = FairQueue::default();
        for number in 0..100 {
            queue.push(BUSY, number, 10);
        }
        queue.push(QUIET, -1, 10);

        assert_eq!(queue.take(40, recent_use), [-1, 0, 1, 2]);
        assert_eq!(queue.take(40, recent_use), [3, 4, 5, 6]);
        assert_eq!(queue.rows(), 930);
    }

    #[test]
    fn large_items_go_alone_and_alternate_with_small_ones() {
        let mut queue = FairQueue::default();
        queue.push(BUSY, "large", 500);
        queue.push(BUSY, "large", 500);

        let mut groups = Vec::new();
        for _ in 0..4 {
            queue.push(QUIET, "small", 1);
            groups.push(queue.take(100, recent_use));
        }

        assert_eq!(
            groups,
            [
                vec!["small"],
                vec!["large"],
                vec!["small", "small"],
                vec!["large"]
            ]
        );
    }
}
