//! Random histories of one pull endpoint, whose rounds apply the rules of leases to the model store.
//!
//! Workers die, answer late and repeat themselves. A node may crash before its round commits, or after
//! that and before it answers. The next round may be another node's, whose clock differs, and all clocks
//! jump. What the workers have been told is checked apart from the store.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;

use super::{
    DeliveryKey,
    histories::choose_order,
    store::{Delivery, ModelStore},
};
use crate::{
    DeliveryId, EndpointSerial, ErrorCode, OrganizationSerial, Time,
    pull::{DeliveryState, Lease, Leases, NodeTime, Receipt, Settlement, Verdict},
    scheduler::{Deliverable, LaneSettings, Refill, Retention, Sort, Track},
};

const ENDPOINT: EndpointSerial = EndpointSerial(0);
const MAX_FAILURES: u32 = 5;
/// A node that is no longer among the two.
const GONE: i64 = 2;

/// All that a round may write.
#[derive(Clone)]
struct Database {
    store: ModelStore,
    leases: Vec<Lease>,
    /// How each attempt has ended, by its delivery's sequence.
    attempts: BTreeMap<i64, Vec<Option<ErrorCode>>>,
}

/// One transaction.
struct Round {
    data: Database,
    leases: Leases,
    node: i64,
    now: Time,
}

impl Round {
    fn begin(data: &Database, node: i64, now: Time) -> Self {
        let lane = data.store.settings[0].lane;
        let limit = if lane.is_ordered {
            1
        } else {
            lane.max_concurrency
        };
        Self {
            leases: Leases::new(data.leases.clone(), limit),
            data: data.clone(),
            node,
            now,
        }
    }

    fn time(&self) -> NodeTime {
        NodeTime {
            node: self.node,
            now: self.now,
        }
    }

    fn lane(&self) -> LaneSettings {
        self.data.store.settings[0].lane
    }

    fn row(&self, sequence: i64) -> Option<Delivery> {
        self.data
            .store
            .waiting
            .get(&DeliveryKey::new(ENDPOINT, sequence))
            .copied()
    }

    fn attempts(&self, sequence: i64) -> &[Option<ErrorCode>] {
        self.data.attempts.get(&sequence).map_or(&[], Vec::as_slice)
    }

    fn state(&self, sequence: i64) -> DeliveryState {
        let attempt_count = self.attempts(sequence).len() as u32;
        let error_code = self.attempts(sequence).last().copied().flatten();
        match self.row(sequence) {
            Some(row) => DeliveryState::Waiting {
                attempt_count,
                ticket: row.ticket as i64,
                error_code,
            },
            None => DeliveryState::Ended {
                attempt_count,
                error_code,
            },
        }
    }

    fn new_lease(&self, receipt: Receipt, duration: Duration) -> Lease {
        let row = self.row(receipt.sequence()).unwrap();
        let key = self
            .lane()
            .order_by
            .and_then(|order_by| row.order_key(order_by));
        Lease::new(receipt, key, duration, self.time())
    }

    /// Returns whether the receipt was stale.
    fn settle(&mut self, receipt: Receipt, settlement: Settlement) -> bool {
        let failure = Some(ErrorCode::Rejected).filter(|_| settlement != Settlement::Ack);
        match (
            self.leases
                .judge(receipt, settlement, self.state(receipt.sequence())),
            settlement,
        ) {
            (Verdict::Stale, _) => return true,
            (Verdict::Repeated, _) => {}
            (Verdict::LateForExhausted, _) => {
                let attempts = self.data.attempts.get_mut(&receipt.sequence()).unwrap();
                *attempts.last_mut().unwrap() = None;
            }
            (Verdict::Held(lease), Settlement::Extend(duration)) => {
                self.leases.extend(lease.sequence, duration, self.time())
            }
            (Verdict::Late, Settlement::Extend(duration)) => {
                return !self.leases.grant(self.new_lease(receipt, duration));
            }
            (Verdict::Held(lease), _) => self.end(lease, failure),
            (Verdict::Late, _) => self.end(self.new_lease(receipt, Duration::ZERO), failure),
        }
        false
    }

    fn end(&mut self, lease: Lease, failure: Option<ErrorCode>) {
        self.leases.end(lease.sequence, lease.attempt);
        let Some(row) = self.row(lease.sequence) else {
            return;
        };
        let attempts = self.data.attempts.entry(lease.sequence).or_default();
        attempts.truncate(lease.attempt as usize - 1);
        attempts.push(failure);

        let is_retried = failure.is_some() && row.failures < MAX_FAILURES;
        let retry_at = is_retried.then(|| self.now + Duration::from_millis(500));
        self.data.store.record(
            Delivery {
                ticket: lease.ticket as u64,
                ..row
            },
            retry_at,
            None,
        );
    }

    fn reap(&mut self) {
        for lease in self.leases.run_out(self.now, &[1 - self.node]) {
            self.end(lease, Some(ErrorCode::Timeout));
        }
    }

    fn receive(&mut self, track: Track, max: usize, duration: Duration) -> Vec<Receipt> {
        let organization = OrganizationSerial(0);
        let max_sequence = self.data.store.heads[0];
        let refill = Refill {
            organization,
            endpoint: ENDPOINT,
            track,
            is_in_order: self.lane().is_ordered && track != Track::Resent,
            order_by: self.lane().order_by,
            keeps_batches: false,
            retention: Retention(None),
            now: self.now,
            max_sequence,
            skip: self.leases.sequences().collect(),
            max_items: max.min(self.leases.room()),
            max_bytes: usize::MAX / 2,
        };
        let due = self.data.store.read_due(&refill);
        if due.needs_sort {
            self.data.store.sort_slice(Sort {
                organization,
                endpoint: ENDPOINT,
                max_sequence,
            });
        }

        let mut receipts = Vec::new();
        for item in due.items {
            let receipt = Receipt {
                delivery: DeliveryId::new(item.sequence, 0),
                attempt: self.attempts(item.sequence).len() as u32 + 1,
                ticket: item.delivery.ticket as i64,
            };
            if self.leases.grant(self.new_lease(receipt, duration)) {
                receipts.push(receipt);
            }
        }
        receipts
    }

    fn commit(mut self) -> Database {
        self.data.leases = self.leases.iter().copied().collect();
        self.data
    }
}

/// A lease as its worker has been promised it.
struct Promise {
    receipt: Receipt,
    until: Time,
    /// The delivery, and the order that the endpoint had, when it was handed out.
    row: Delivery,
    lane: LaneSettings,
}

struct History {
    random: Rng,
    data: Database,
    now: Time,
    /// Every receipt that a worker has got.
    receipts: Vec<Receipt>,
    /// The leases that their workers have not let go of.
    promises: Vec<Promise>,
    /// The latest handing out of each delivery, whether or not a worker has heard of it.
    latest: BTreeMap<i64, Receipt>,
    /// The endpoint's settings when each delivery last got a lease.
    granted_under: BTreeMap<i64, LaneSettings>,
}

impl History {
    /// Begins a round on one of two nodes. The second one's clock is ahead by more than any lease lasts.
    fn begin(&mut self) -> Round {
        let node = self.random.u64(0..2);
        Round::begin(
            &self.data,
            node.cast_signed(),
            self.now + Duration::from_secs(3 * node),
        )
    }

    /// Replaces the second node with a new one. Either node then times its leases.
    fn fail_over(&mut self) {
        for lease in self.data.leases.iter_mut().filter(|lease| lease.node == 1) {
            lease.node = GONE;
        }
    }

    fn has_crashed(&mut self) -> bool {
        self.random.u8(..15) == 0
    }

    fn commit(&mut self, round: Round) {
        for lease in round.leases.iter() {
            let is_same = |stored: &Lease| {
                (stored.sequence, stored.attempt) == (lease.sequence, lease.attempt)
            };
            if !self.data.leases.iter().any(is_same) {
                self.granted_under.insert(lease.sequence, round.lane());
            }
        }
        self.data = round.commit();
    }

    fn receive(&mut self) {
        let mut round = self.begin();
        round.reap();
        let duration = Duration::from_millis(self.random.u64(100..2000));
        let receipts = round.receive(
            Track::ALL[self.random.usize(..3)],
            self.random.usize(1..5),
            duration,
        );
        let until = self.now + duration;
        if self.has_crashed() {
            return;
        }
        self.commit(round);

        let is_answered = !self.has_crashed();
        for receipt in receipts {
            self.check_order(receipt);
            self.latest.insert(receipt.sequence(), receipt);
            if is_answered {
                self.promise(receipt, until);
                self.receipts.push(receipt);
            }
        }
    }

    fn check_order(&self, receipt: Receipt) {
        let store = &self.data.store;
        let lane = store.settings[0].lane;
        let row = store.waiting[&DeliveryKey::new(ENDPOINT, receipt.sequence())];
        let mut earlier = store
            .waiting_for(ENDPOINT, row.track)
            .filter(|other| other.key < row.key);
        let has_overtaken =
            row.track != Track::Resent && earlier.any(|other| are_in_one_order(&lane, &row, other));
        assert!(!has_overtaken, "out of order");
    }

    /// Notes what a worker has been told, and checks that no other has been told the same.
    fn promise(&mut self, receipt: Receipt, until: Time) {
        let lane = self.granted_under[&receipt.sequence()];
        let row = self.data.store.waiting[&DeliveryKey::new(ENDPOINT, receipt.sequence())];
        let now = self.now;
        self.promises
            .retain(|other| other.until > now && other.receipt != receipt);
        for other in &self.promises {
            assert_ne!(
                other.receipt.sequence(),
                receipt.sequence(),
                "two live leases"
            );
            let has_same_order =
                (other.lane.is_ordered, other.lane.order_by) == (lane.is_ordered, lane.order_by);
            assert!(
                !has_same_order || !are_in_one_order(&lane, &row, &other.row),
                "two of one key at a time"
            );
        }
        self.promises.push(Promise {
            receipt,
            until,
            row,
            lane,
        });
    }

    /// Settles one of the last receipts, which may be held, late, stale or settled already.
    fn settle(&mut self) {
        let back = self.random.usize(..self.receipts.len().min(6));
        let receipt = self.receipts[self.receipts.len() - 1 - back];
        let duration = Duration::from_millis(self.random.u64(100..2000));
        let choices = [
            Settlement::Ack,
            Settlement::Ack,
            Settlement::Nack { delay: None },
            Settlement::Extend(duration),
        ];
        let settlement = choices[self.random.usize(..choices.len())];

        let mut round = self.begin();
        let before = (
            round.row(receipt.sequence()),
            round.attempts(receipt.sequence()).to_vec(),
        );
        let is_stale = round.settle(receipt, settlement);
        let after = (
            round.row(receipt.sequence()),
            round.attempts(receipt.sequence()).to_vec(),
        );

        let is_latest = self.latest[&receipt.sequence()] == receipt;
        assert!(
            is_latest || before == after,
            "an old receipt has changed its delivery"
        );
        assert!(
            !is_stale || before == after,
            "a stale receipt has changed its delivery"
        );
        let is_promised = self
            .promises
            .iter()
            .any(|promise| promise.receipt == receipt && promise.until > self.now);
        assert!(
            !is_promised || !is_stale || before.0.is_none(),
            "a live lease was not honoured"
        );

        let until = self.now + duration;
        if self.has_crashed() {
            return;
        }
        self.commit(round);
        match settlement {
            Settlement::Extend(_) if !is_stale => self.promise(receipt, until),
            _ => self.promises.retain(|promise| promise.receipt != receipt),
        }
    }

    /// Sets all clocks back, and the stored times with them.
    fn set_clock_back(&mut self, jump: Duration) {
        self.now = self.now - jump;
        self.data.store.set_times_back(jump);
        for lease in &mut self.data.leases {
            lease.ends_at = lease.ends_at - jump;
        }
        for promise in &mut self.promises {
            promise.until = promise.until - jump;
        }
    }

    fn act(&mut self) {
        let recent = (self.data.store.heads[0] - self.random.i64(0..10)).max(1);
        match self.random.u8(..100) {
            0..15 => _ = self.data.store.append(ENDPOINT, self.now),
            15..55 => self.receive(),
            55..83 if !self.receipts.is_empty() => self.settle(),
            83..92 => self.now = self.now + Duration::from_millis(self.random.u64(..700)),
            92 => self.now = self.now + Duration::from_secs(self.random.u64(..4000)),
            93 => {
                let jump = Duration::from_secs(self.random.u64(..4000));
                self.set_clock_back(jump);
            }
            94..96 => self
                .data
                .store
                .resend(DeliveryKey::new(ENDPOINT, recent), self.now),
            96..98 => self
                .data
                .store
                .replay(ENDPOINT, &(recent - 8..=recent), self.now),
            98 => self.change_settings(),
            99 => self.fail_over(),
            _ => {}
        }
    }

    fn change_settings(&mut self) {
        let settings = Arc::make_mut(&mut self.data.store.settings[0]);
        choose_order(settings, &mut self.random);
        settings.lane.max_concurrency = self.random.usize(1..12);
    }

    /// Has a reliable worker take all that is left.
    fn drain(&mut self) {
        for _ in 0..2000 {
            self.now = self.now + Duration::from_secs(1);
            let mut round = self.begin();
            round.reap();
            for track in Track::ALL {
                for receipt in round.receive(track, 100, Duration::from_secs(60)) {
                    assert!(!round.settle(receipt, Settlement::Ack));
                }
            }
            self.data = round.commit();
            if self.data.store.waiting.is_empty() {
                return;
            }
        }
        panic!("{:?} were never handed out", self.data.store.waiting);
    }
}

fn are_in_one_order(lane: &LaneSettings, one: &Delivery, other: &Delivery) -> bool {
    let have_same_key = |order_by| {
        one.order_key(order_by).is_some() && one.order_key(order_by) == other.order_key(order_by)
    };
    lane.is_ordered || lane.order_by.is_some_and(have_same_key)
}

#[test]
fn in_any_history_no_delivery_is_lost_or_has_two_leases_and_no_order_breaks() {
    for seed in 0..400 {
        println!("seed {seed}");
        let mut history = History {
            random: Rng::with_seed(seed),
            data: Database {
                store: ModelStore::new(1, 1000),
                leases: Vec::new(),
                attempts: BTreeMap::new(),
            },
            now: Time(1_000_000_000_000),
            receipts: Vec::new(),
            promises: Vec::new(),
            latest: BTreeMap::new(),
            granted_under: BTreeMap::new(),
        };
        history.change_settings();
        for _ in 0..400 {
            history.act();
        }

        history.drain();

        for sequence in 1..=history.data.store.heads[0] {
            let attempts = &history.data.attempts[&sequence];
            let is_exhausted = attempts.len() > 1 && attempts.last() != Some(&None);
            assert!(
                attempts.contains(&None) || is_exhausted,
                "{sequence} was lost: {attempts:?}"
            );
        }
    }
}
