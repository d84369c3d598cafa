//! Random histories. The checker tests each start; this module tests what must have happened in the
//! end.

use std::time::Duration;

use fastrand::Rng;

use super::{
    endpoint_of,
    simulation::{Simulation, StoreRead},
    store::ModelSettings,
};
use crate::{
    Partitions, Time,
    batch::Batching,
    key_order::OrderBy,
    scheduler::{PAUSE_AFTER_FAILED_REFILL, Rate, ReceiverResponse, Return},
};

const ORGANIZATIONS: usize = 3;
const ACTIONS_PER_HISTORY: usize = 700;

/// Does one thing at random. The width of each range is that action's chance in a thousand.
fn random_action(sim: &mut Simulation, random: &mut Rng) {
    let organization = random.usize(..ORGANIZATIONS);
    let partition = Partitions(1 << organization);
    let endpoint = endpoint_of(organization, random.i64(0..3));
    let head = sim.store.heads[organization];

    match random.u32(..1000) {
        0..110 => sim.publish(endpoint),
        110..145 => sim.publish_elsewhere(endpoint),
        145..147 => sim.give_up_partitions(partition),
        147..160 => sim.take_partitions(partition),
        160..170 => {
            let first = head - random.i64(0..30);
            let last = head - random.i64(0..3).min(head);
            sim.requeue(endpoint, first..=last);
        }
        170..195 => {
            let sequence = head - random.i64(0..8);
            sim.requeue(endpoint, sequence..=sequence);
        }
        195..205 => sim.retry(endpoint),
        205..740 if !sim.steps.is_empty() => run_random_step(sim, random),
        740..900 if !sim.checker.in_flight.is_empty() => end_random_attempt(sim, random),
        900..960 => {
            let short_and_long = [random.i64(0..60), random.i64(0..1000)];
            sim.advance_clock(short_and_long[random.usize(..2)]);
        }
        960..962 => sim.sweep(),
        962 => sim.set_clock_back(Duration::from_secs(random.u64(1..4000))),
        963..993 => sim.change_settings(organization, |settings| {
            change_random_setting(settings, random)
        }),
        993..995 => sim.restart(),
        995.. => check_nothing_is_forgotten(sim),
        _ => {}
    }
}

fn one_in(chances: u8, random: &mut Rng) -> bool {
    random.u8(..chances) == 0
}

/// Runs one of the four oldest steps.
fn run_random_step(sim: &mut Simulation, random: &mut Rng) {
    let index = random.usize(..sim.steps.len().min(4));
    let store_read = if one_in(20, random) {
        StoreRead::Fails
    } else {
        StoreRead::Succeeds
    };
    sim.run_step(index, store_read);
}

fn end_random_attempt(sim: &mut Simulation, random: &mut Rng) {
    let in_flight = &sim.checker.in_flight;
    let delivery = in_flight[random.usize(..in_flight.len())];
    if one_in(30, random) {
        let has_several = sim
            .checker
            .members
            .get(&delivery.key)
            .is_some_and(|members| members.len() > 1);
        let reason = if has_several && random.bool() {
            Return::TooLarge
        } else {
            Return::Abandoned
        };
        return sim.return_attempt(delivery, reason);
    }
    let answer = [
        ReceiverResponse::Received,
        ReceiverResponse::TimedOut,
        ReceiverResponse::Inconclusive,
    ][random.usize(..3)];
    let retry_at = one_in(3, random).then(|| Time(sim.now.0 + random.i64(1..3000)));
    let held_until = one_in(20, random).then(|| Time(sim.now.0 + random.i64(1..2000)));
    sim.end_attempt(delivery, answer, retry_at, held_until);
}

fn change_random_setting(settings: &mut ModelSettings, random: &mut Rng) {
    let rate = one_in(3, random).then(|| Rate::per_second(random.u32(1..60)));
    match random.u8(..18) {
        0..3 => settings.lane.is_paused = one_in(3, random),
        3..6 => choose_order(settings, random),
        6..8 => settings.max_concurrency = random.bool().then(|| random.usize(1..5)),
        8..10 => settings.lane.max_concurrency = random.usize(1..20),
        10..12 => settings.lane.rate = rate,
        12..14 => settings.rate = rate,
        14 => settings.lane.generation += 1,
        15 => settings.lane.epoch += 1,
        _ => choose_batching(settings, random),
    }
}

pub(super) fn choose_order(settings: &mut ModelSettings, random: &mut Rng) {
    let orders = [
        (false, None),
        (true, None),
        (false, Some(OrderBy::Subject)),
        (false, Some(OrderBy::Resource)),
    ];
    (settings.lane.is_ordered, settings.lane.order_by) = orders[random.usize(..orders.len())];
}

fn choose_batching(settings: &mut ModelSettings, random: &mut Rng) {
    settings.lane.batching = random.bool().then(|| Batching {
        max_events: random.u32(2..8),
        max_wait_seconds: random.u32(0..=1),
    });
}

/// Lets the work under way end, and checks that no delivery is forgotten, even for a while.
fn check_nothing_is_forgotten(sim: &mut Simulation) {
    sim.succeed_until_idle();
    let since = sim.now;
    sim.advance_clock(PAUSE_AFTER_FAILED_REFILL.as_millis() as i64);
    sim.succeed_until_idle();
    sim.checker
        .check_nothing_left_waiting(&sim.store, sim.held, since);
}

/// Checks that all that is waiting now goes out while one endpoint gets an event for each attempt
/// that ends anywhere.
fn check_a_flood_starves_nothing(sim: &mut Simulation) {
    let mut older: Vec<_> = sim.store.waiting.keys().copied().collect();
    let max_rounds = 40 * (older.len() + 10);
    for _ in 0..max_rounds {
        sim.publish(endpoint_of(0, 0));
        sim.succeed_once();
        sim.advance_clock(100);

        older.retain(|key| sim.store.waiting.contains_key(key));
        if older.is_empty() {
            return;
        }
    }
    panic!("{older:?} starved");
}

fn run_random_history(seed: u64) -> Simulation {
    let mut random = Rng::with_seed(seed);
    let item_bytes = [1000, 300_000, 1 << 20][seed as usize % 3];
    let slots = random.usize(8..64);
    let mut sim = Simulation::new(ORGANIZATIONS as i64, slots, item_bytes);
    for organization in 0..ORGANIZATIONS {
        sim.change_settings(organization, |settings| {
            choose_order(settings, &mut random);
            choose_batching(settings, &mut random);
        });
    }
    if seed % 2 == 1 {
        sim.set_retention(Duration::from_millis(random.u64(500..5000)));
    }

    for _ in 0..ACTIONS_PER_HISTORY {
        random_action(&mut sim, &mut random);
        // Two in three of the histories evict whenever they can.
        if !(seed / 6).is_multiple_of(3) {
            sim.evict_idle();
        }
    }
    sim
}

/// Ends every pause, takes every partition back, and waits until all retries are due and all holds
/// are over.
fn unblock_everything(sim: &mut Simulation) {
    for organization in 0..ORGANIZATIONS {
        sim.change_settings(organization, |settings| settings.lane.is_paused = false);
    }
    while sim.held != Partitions::ALL {
        sim.succeed_once();
        sim.take_partitions(Partitions::ALL);
    }
    sim.advance_clock(3000);
}

#[test]
fn in_any_history_everything_is_sent_within_the_rules_and_no_lane_starves() {
    for seed in 0..2000 {
        println!("seed {seed}");
        let mut sim = run_random_history(seed);

        unblock_everything(&mut sim);
        check_a_flood_starves_nothing(&mut sim);
        sim.drain();

        let published: i64 = sim.store.heads.iter().sum();
        assert_eq!(sim.store.waiting.len(), 0, "deliveries were never started");
        assert_eq!(sim.store.ended.len() as i64, published);
        assert_eq!(sim.scheduler.lanes.len(), 0);
        assert_eq!(sim.scheduler.memory.used(), 0);
    }
}
