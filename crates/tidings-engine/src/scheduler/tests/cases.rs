//! Particular stories.

use super::*;

#[test]
fn the_usual_delivery_is_never_read_back() {
    let mut world = World::new(1, 4096, 1000);
    for _ in 0..10 {
        world.publish_many(endpoint(0, 0), 64);
        world.drain();
    }
    assert_eq!((world.referee.starts.len(), world.reads), (640, 0));
}

#[test]
fn a_backlog_larger_than_the_window_starts_in_order() {
    let mut world = World::new(1, 4096, 1000);
    world.publish_many(endpoint(0, 0), 5000);
    assert!(world.scheduler.memory.used() < 200 * 1000);
    world.drain();
    assert!(
        world
            .referee
            .starts
            .iter()
            .map(|job| job.key.1)
            .eq(1..=5000)
    );
}

#[test]
fn concurrency_grows_with_answers_and_shrinks_with_timeouts() {
    let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
    world.publish_many(to, 1000);
    let mut paces = vec![world.referee.flying_to(to)];
    for answer in [
        Answer::Received,
        Answer::Received,
        Answer::Received,
        Answer::Received,
        Answer::TimedOut,
    ] {
        world.round(to, answer);
        paces.push(world.referee.flying_to(to));
    }
    assert_eq!(paces, [8, 16, 32, 64, 64, 1]);
}

#[test]
fn hanging_endpoints_leave_slots_and_memory_for_others() {
    for item_bytes in [1000, 100_000] {
        let mut world = World::new(21, 256, item_bytes);
        for organization in 1..21 {
            (0..10).for_each(|number| world.publish_many(endpoint(organization, number), 20));
        }
        world.publish_many(endpoint(0, 0), 1);
        assert_eq!(world.referee.flying_to(endpoint(0, 0)), 1);
    }
}

#[test]
fn a_hanging_endpoint_does_not_hold_up_its_own_organizations_others() {
    let mut world = World::new(1, 256, 1000);
    (1..20).for_each(|number| world.publish_many(endpoint(0, number), 50));
    world.publish_many(endpoint(0, 0), 1);
    assert_eq!(world.referee.flying_to(endpoint(0, 0)), 1);
}

#[test]
fn far_off_retries_cost_one_timer_and_no_memory() {
    let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
    world.publish_many(to, 100);
    while !world.referee.in_flight.is_empty() {
        world.round(to, Answer::None);
    }
    assert_eq!(
        (world.scheduler.timers.len(), world.scheduler.memory.used()),
        (1, 0)
    );
    assert_eq!(
        world.scheduler.deadline(),
        Some(world.now + Duration::from_secs(30))
    );
}

#[test]
fn an_ordered_endpoint_does_not_wait_for_the_record_of_a_success() {
    let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
    world.change(0, |model| model.lane.is_ordered = true);
    world.publish_many(to, 100);
    while let Some(&job) = world.referee.in_flight.first() {
        world.finish(job, Answer::Received, None, None);
    }
    assert!(world.referee.starts.iter().map(|job| job.key.1).eq(1..=100));
    assert_eq!((world.store.waiting.len(), world.reads), (100, 0));
}

#[test]
fn a_replay_and_new_events_take_turns() {
    let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
    world.change(0, |model| model.lane.max_concurrency = 1);
    world.publish_many(to, 50);
    world.drain();
    world.requeue(to, 1..=50);
    world.publish_many(to, 50);
    world.drain();
    let replayed = world.referee.starts[50..100]
        .iter()
        .filter(|job| job.track == Track::Replayed)
        .count();
    assert!((24..=26).contains(&replayed), "{replayed}");
}

#[test]
fn a_rate_is_reached_though_timers_are_late() {
    for (of_endpoint, of_organization) in [
        (Some(Rate::per_second(500)), None),
        (None, Some(Rate::per_minute(30_000))),
    ] {
        let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
        world.change(0, |model| {
            (model.lane.rate, model.rate) = (of_endpoint, of_organization)
        });
        world.publish_many(to, 1100);
        for _ in 0..100 {
            world.advance(20);
            while world.succeed_once() {}
        }
        assert!(
            (1000..=1026).contains(&world.referee.starts.len()),
            "{}",
            world.referee.starts.len()
        );
    }
}

#[test]
fn a_failure_may_be_recorded_before_its_attempt_is_reported() {
    let (mut world, to) = (World::new(1, 4096, 1000), endpoint(0, 0));
    world.change(0, |model| model.lane.is_ordered = true);
    world.publish_many(to, 3);
    let (first, retry_at) = (
        world.referee.in_flight[0],
        Some(world.now + Duration::from_millis(500)),
    );
    world
        .reports
        .push(world::Report::Write(first, retry_at, None));
    world.report_all();
    world.finish(first, Answer::Received, retry_at, None);
    world.reports.clear();
    world.drain();
    assert!(
        world
            .referee
            .starts
            .iter()
            .map(|job| job.key.1)
            .eq([1, 1, 2, 3])
    );
}

#[test]
fn a_rate_is_reached_though_the_backlog_is_as_old_as_the_retention() {
    for (of_endpoint, of_organization) in [
        (Some(Rate::per_second(5)), None),
        (None, Some(Rate::per_minute(600))),
    ] {
        let mut world = World::new(1, 4096, 1000);
        let endpoints = [endpoint(0, 0), endpoint(0, 1)];
        world.set_retention(Duration::from_secs(10));
        world.change(0, |model| {
            model.lane.rate = of_endpoint;
            model.rate = of_organization;
        });

        // A minute of 10 events a second for the one, and 50 for the other.
        for _ in 0..600 {
            world.publish_many(endpoints[0], 1);
            world.publish_many(endpoints[1], 5);
            world.advance(100);
            while world.succeed_once() {}
        }

        for to in endpoints {
            let sent = world
                .referee
                .starts
                .iter()
                .filter(|job| job.key.0 == to)
                .count();
            assert!((295..=305).contains(&sent), "{sent}");
        }
    }
}

#[test]
fn an_ordered_endpoint_goes_on_at_the_moment_when_its_first_delivery_expires() {
    let mut world = World::new(1, 4096, 1000);
    let to = endpoint(0, 0);
    world.set_retention(Duration::from_secs(60));
    world.change(0, |model| model.lane.is_ordered = true);
    world.publish_many(to, 1);
    world.round(to, Answer::None);
    world.advance(5000);
    world.publish_many(to, 1);
    world.advance(4999);
    world.set_retention(Duration::from_secs(10));
    world.report_all();
    assert_eq!(world.referee.flying_to(to), 0);

    world.advance(1);
    world.report_all();

    assert!(world.referee.starts.iter().map(|job| job.key.1).eq([1, 2]));
}

#[test]
fn an_ordered_replay_waits_for_a_delivery_that_a_resend_still_has_in_flight() {
    let mut world = World::new(1, 4096, 1000);
    let to = endpoint(0, 0);
    world.change(0, |model| model.lane.is_ordered = true);
    world.publish_many(to, 3);
    world.drain();
    world.requeue(to, 1..=1);
    world.report_all();

    // As in the real store, the replay takes the delivery over from the resend.
    world.store.cut_off(owner(to));
    world.requeue(to, 1..=3);
    world.drain();

    assert!(
        world.referee.starts[3..]
            .iter()
            .map(|job| job.key.1)
            .eq([1, 1, 2, 3])
    );
}
