//! A queue for each organization, from which a limited amount of work is taken in turns.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use tidings_engine::OrganizationSerial;

/// About how long writing a row takes. It puts what an organization asks for on the same scale as
/// what it has used.
const ROW_TIME: Duration = Duration::from_micros(10);

/// Items of up to this many rows go before larger ones. Otherwise many organizations with one large
/// item each would all pass an organization that has been sending small ones steadily.
const SMALL_ROWS: usize = 64;

/// Items of work, each of which costs a number of rows.
pub(super) struct FairQueue<T> {
    /// No organization's queue is empty.
    queues: HashMap<OrganizationSerial, OwnQueue<T>>,
    rows: usize,
    /// Whether the last taking began with an organization that had been passed over.
    has_just_promoted: bool,
}

struct OwnQueue<T> {
    items: VecDeque<(T, usize)>,
    /// How many takings in a row have had nothing of this organization.
    times_passed_over: usize,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            queues: HashMap::new(),
            rows: 0,
            has_just_promoted: false,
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
        self.queues
            .get(&organization)
            .map_or(0, |queue| queue.items.len())
    }

    pub fn push(&mut self, organization: OrganizationSerial, item: T, rows: usize) {
        let queue = self.queues.entry(organization).or_insert_with(|| OwnQueue {
            items: VecDeque::new(),
            times_passed_over: 0,
        });
        queue.items.push_back((item, rows));
        self.rows += rows;
    }

    /// Takes items of up to `max_rows` in all, or one larger item by itself. Organizations give one
    /// item at a time, up to `max_items_each`, in the order of their `recent_use`. Each one's items
    /// stay in order.
    pub fn take(
        &mut self,
        max_rows: usize,
        max_items_each: usize,
        recent_use: impl Fn(OrganizationSerial) -> Duration,
    ) -> Vec<T> {
        let has_few = |queue: &OwnQueue<T>| queue.items.len() <= max_items_each;
        if self.rows <= max_rows && self.queues.values().all(has_few) {
            return self.take_all();
        }

        let mut turns = self.in_order_of_turns(recent_use);
        for queue in self.queues.values_mut() {
            queue.times_passed_over += 1;
        }

        let mut taken = Vec::new();
        let mut room = max_rows;
        for _ in 0..max_items_each {
            if turns.is_empty() {
                break;
            }
            turns.retain(|&organization| {
                let limit = if taken.is_empty() { usize::MAX } else { room };
                let Some((item, rows)) = self.pop_within(organization, limit) else {
                    return false;
                };
                room = room.saturating_sub(rows);
                taken.push(item);
                true
            });
        }
        taken
    }

    fn take_all(&mut self) -> Vec<T> {
        self.rows = 0;
        let items = self.queues.drain().flat_map(|(_, queue)| queue.items);
        items.map(|(item, _)| item).collect()
    }

    /// Every other time, the organization that has been passed over the longest is *promoted* to the
    /// first place. So small items cannot keep a large one out, and wait for at most one large one.
    fn in_order_of_turns(
        &mut self,
        recent_use: impl Fn(OrganizationSerial) -> Duration,
    ) -> Vec<OrganizationSerial> {
        let passed_over = self
            .queues
            .iter()
            .filter(|(_, queue)| queue.times_passed_over > 0);
        let promoted = passed_over
            .max_by_key(|(_, queue)| queue.times_passed_over)
            .map(|(&organization, _)| organization)
            .filter(|_| !self.has_just_promoted);
        self.has_just_promoted = promoted.is_some();

        let mut organizations: Vec<_> = self.queues.keys().copied().collect();
        organizations.sort_by_cached_key(|&organization| {
            let (_, next_rows) = self.queues[&organization].items[0];
            let use_after_turn = recent_use(organization) + ROW_TIME * next_rows as u32;
            let is_promoted = Some(organization) == promoted;
            (
                !is_promoted,
                next_rows > SMALL_ROWS,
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
        let (item, rows) = queue.items.pop_front_if(|(_, rows)| *rows <= max_rows)?;
        queue.times_passed_over = 0;
        if queue.items.is_empty() {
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

        assert_eq!(queue.take(40, usize::MAX, recent_use), [-1, 0, 1, 2]);
        assert_eq!(queue.take(40, usize::MAX, recent_use), [3, 4, 5, 6]);
        assert_eq!(queue.take(1000, 2, recent_use), [7, 8]);
        assert_eq!(queue.rows(), 910);
    }

    #[test]
    fn large_items_go_alone_and_alternate_with_small_ones() {
        let mut queue = FairQueue::default();
        queue.push(BUSY, "large", 500);
        queue.push(BUSY, "large", 500);

        let mut groups = Vec::new();
        for _ in 0..4 {
            queue.push(QUIET, "small", 1);
            groups.push(queue.take(100, usize::MAX, recent_use));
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

    #[test]
    fn a_small_item_waits_for_one_large_one_however_many_organizations_have_those() {
        let mut queue = FairQueue::default();
        for serial in 10..60 {
            queue.push(OrganizationSerial(serial), "large", 500);
        }
        assert_eq!(queue.take(100, usize::MAX, recent_use), ["large"]);

        for _ in 0..3 {
            queue.push(BUSY, "small", 1);
            assert_eq!(queue.take(100, usize::MAX, recent_use), ["large"]);
            assert_eq!(queue.take(100, usize::MAX, recent_use), ["small"]);
        }
    }
}
