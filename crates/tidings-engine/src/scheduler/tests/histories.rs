//! Random histories. The referee checks each start; these check what must happen in the end.

use fastrand::Rng;

use super::*;

const ORGANIZATIONS: usize = 3;

fn act(world: &mut World, random: &mut Rng) {
    let organization = random.usize(..ORGANIZATIONS);
    let (to, head) = (
        endpoint(organization, random.i64(0..3)),
        world.store.heads[organization],
    );
    match random.u32(..1000) {
        0..110 => world.publish(to),
        110..145 => world.publish_elsewhere(to),
        145..147 => world.give_up(Partitions(1 << organization)),
        147..160 => world.take(Partitions(1 << organization)),
        160..170 => world.requeue(
            to,
            head - random.i64(0..30)..=head - random.i64(0..3).min(head),
        ),
        170..195 => {
            let sequence = head - random.i64(0..8);
            world.requeue(to, sequence..=sequence);
        }
        195..740 if !world.reports.is_empty() => {
            world.report(
                random.usize(..world.reports.len().min(4)),
                random.u8(..20) == 0,
            );
        }
        740..900 if !world.referee.in_flight.is_empty() => {
            let job = world.referee.in_flight[random.usize(..world.referee.in_flight.len())];
            let answer = [Answer::Received, Answer::TimedOut, Answer::None][random.usize(..3)];
            let retry_at = (random.u8(..3) == 0).then(|| Time(world.now.0 + random.i64(1..3000)));
            let held_until =
                (random.u8(..20) == 0).then(|| Time(world.now.0 + random.i64(1..2000)));
            world.finish(job, answer, retry_at, held_until);
        }
        900..960 => world.advance([random.i64(0..60), random.i64(0..1000)][random.usize(..2)]),
        960..962 => world.sweep(),
        962 => world.set_back(Duration::from_secs(random.u64(1..4000))),
        963..993 => world.change(organization, |model| revise(model, random)),
        993..995 => world.restart(),
        995.. => come_to_rest(world),
        _ => {}
    }
}

fn revise(model: &mut Model, random: &mut Rng) {
    let rate = (random.u8(..3) == 0).then(|| Rate::per_second(random.u32(1..60)));
    match random.u8(..16) {
        0..3 => model.lane.is_paused = random.u8(..3) == 0,
        3..6 => model.lane.is_ordered = random.bool(),
        6..8 => model.limit = random.bool().then(|| random.usize(1..5)),
        8..10 => model.lane.max_concurrency = random.usize(1..20),
        10..12 => model.lane.rate = rate,
        12..14 => model.rate = rate,
        14 => model.lane.generation += 1,
        _ => model.lane.epoch += 1,
    }
}

/// Nothing may be forgotten, even for a while.
fn come_to_rest(world: &mut World) {
    while world.succeed_once() {}
    let since = world.now;
    world.advance(PAUSE_AFTER_FAILED_REFILL.as_millis() as i64);
    while world.succeed_once() {}
    world.referee.check_idle(&world.store, world.held, since);
}

/// All that is waiting now must go out while one endpoint gets an event for each attempt that ends
/// anywhere.
fn outlast_a_flood(world: &mut World) {
    let mut older: Vec<_> = world.store.waiting.keys().copied().collect();
    for _ in 0..40 * (older.len() + 10) {
        world.publish(endpoint(0, 0));
        world.succeed_once();
        world.advance(100);
        older.retain(|key| world.store.waiting.contains_key(key));
        if older.is_empty() {
            return;
        }
    }
    panic!("{older:?} starved");
}

#[test]
fn in_any_history_everything_is_sent_within_the_rules_and_no_lane_starves() {
    for seed in 0..2000 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let item_bytes = [1000, 300_000, 1 << 20][seed as usize % 3];
        let mut world = World::new(ORGANIZATIONS as i64, random.usize(8..64), item_bytes);
        (0..ORGANIZATIONS).for_each(|organization| {
            world.change(organization, |model| model.lane.is_ordered = random.bool())
        });
        if seed % 2 == 1 {
            world.set_retention(Duration::from_millis(random.u64(500..5000)));
        }
        (0..700).for_each(|_| act(&mut world, &mut random));

        (0..ORGANIZATIONS).for_each(|organization| {
            world.change(organization, |model| model.lane.is_paused = false)
        });
        while world.held != Partitions::ALL {
            world.succeed_once();
            world.take(Partitions::ALL);
        }
        world.advance(3000);
        outlast_a_flood(&mut world);
        world.drain();
        assert_eq!(
            world.store.waiting.len(),
            0,
            "deliveries were never started"
        );
        assert_eq!(
            world.store.ended.len() as i64,
            world.store.heads.iter().sum::<i64>()
        );
        assert_eq!(
            (world.scheduler.lanes.len(), world.scheduler.memory.used()),
            (0, 0)
        );
    }
}
