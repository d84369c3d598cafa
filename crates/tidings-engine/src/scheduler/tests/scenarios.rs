//! Tests of particular situations. The checker also tests every start in them.

use std::time::Duration;

use super::{
    endpoint_of, organization_of,
    simulation::{Simulation, Step},
};
use crate::{
    EndpointSerial,
    scheduler::{Rate, ReceiverResponse, Track},
};

/// The first endpoint of the first organization.
const ENDPOINT: EndpointSerial = EndpointSerial(0);

/// Simulates one organization, with plenty of slots and deliveries of 1,000 bytes.
fn one_organization() -> Simulation {
    Simulation::new(1, 4096, 1000)
}

#[test]
fn the_usual_delivery_is_never_read_back() {
    let mut sim = one_organization();

    for _ in 0..10 {
        sim.publish_many(ENDPOINT, 64);
        sim.drain();
    }

    assert_eq!(sim.checker.starts.len(), 640);
    assert_eq!(sim.refill_reads, 0);
}

#[test]
fn a_backlog_larger_than_the_window_starts_in_order() {
    let mut sim = one_organization();
    sim.publish_many(ENDPOINT, 5000);
    assert!(sim.scheduler.memory.used() < 200 * 1000);

    sim.drain();

    assert_eq!(sim.checker.started_sequences(), Vec::from_iter(1..=5000));
}

#[test]
fn concurrency_grows_with_answers_and_shrinks_with_timeouts() {
    let mut sim = one_organization();
    sim.publish_many(ENDPOINT, 1000);

    let mut concurrency = vec![sim.checker.in_flight_to(ENDPOINT)];
    for answer in [
        ReceiverResponse::Received,
        ReceiverResponse::Received,
        ReceiverResponse::Received,
        ReceiverResponse::Received,
        ReceiverResponse::TimedOut,
    ] {
        sim.end_attempts_to(ENDPOINT, answer);
        concurrency.push(sim.checker.in_flight_to(ENDPOINT));
    }

    assert_eq!(concurrency, [8, 16, 32, 64, 64, 1]);
}

#[test]
fn hanging_endpoints_leave_slots_and_memory_for_others() {
    for item_bytes in [1000, 100_000] {
        let mut sim = Simulation::new(21, 256, item_bytes);
        for organization in 1..21 {
            for number in 0..10 {
                sim.publish_many(endpoint_of(organization, number), 20);
            }
        }

        sim.publish_many(ENDPOINT, 1);

        assert_eq!(sim.checker.in_flight_to(ENDPOINT), 1);
    }
}

#[test]
fn many_organizations_that_hang_on_large_events_leave_memory_for_others() {
    for is_restarted in [false, true] {
        let mut sim = Simulation::new(201, 4096, 1 << 20);
        // This is what the server has. The simulation's usual memory is too little for a refill to
        // fit in a last sixteenth that holds anything.
        sim.set_memory(96 << 20);
        for organization in 1..201 {
            sim.publish_many(endpoint_of(organization, 0), 2);
        }
        if is_restarted {
            sim.restart();
            sim.run_all_steps();
        }

        // Only the first few are taken straight from their commits, and the rest need refills.
        sim.publish_many(ENDPOINT, 50);
        for _ in 0..50 {
            sim.end_attempts_to(ENDPOINT, ReceiverResponse::Received);
        }
        assert_eq!(sim.store.waiting_for(ENDPOINT, Track::Live).count(), 0);

        sim.drain();
        assert!(sim.store.waiting.is_empty());
    }
}

#[test]
fn a_hanging_endpoint_does_not_hold_up_its_own_organizations_others() {
    let mut sim = Simulation::new(1, 256, 1000);
    for number in 1..20 {
        sim.publish_many(endpoint_of(0, number), 50);
    }

    sim.publish_many(ENDPOINT, 1);

    assert_eq!(sim.checker.in_flight_to(ENDPOINT), 1);
}

#[test]
fn far_off_retries_cost_one_timer_and_no_memory() {
    let mut sim = one_organization();
    sim.publish_many(ENDPOINT, 100);

    while !sim.checker.in_flight.is_empty() {
        sim.end_attempts_to(ENDPOINT, ReceiverResponse::Inconclusive);
    }

    assert_eq!(sim.scheduler.lane_timers.len(), 1);
    assert_eq!(sim.scheduler.memory.used(), 0);
    assert_eq!(
        sim.scheduler.deadline(),
        Some(sim.now + Duration::from_secs(30))
    );
}

#[test]
fn an_ordered_endpoint_does_not_wait_for_the_record_of_a_success() {
    let mut sim = one_organization();
    sim.change_settings(0, |settings| settings.lane.is_ordered = true);
    sim.publish_many(ENDPOINT, 100);

    // No step runs here, so no outcome is written.
    while let Some(&delivery) = sim.checker.in_flight.first() {
        sim.end_attempt(delivery, ReceiverResponse::Received, None, None);
    }

    assert_eq!(sim.checker.started_sequences(), Vec::from_iter(1..=100));
    assert_eq!(sim.store.waiting.len(), 100);
    assert_eq!(sim.refill_reads, 0);
}

#[test]
fn a_replay_and_new_events_take_turns() {
    let mut sim = one_organization();
    sim.change_settings(0, |settings| settings.lane.max_concurrency = 1);
    sim.publish_many(ENDPOINT, 50);
    sim.drain();

    sim.requeue(ENDPOINT, 1..=50);
    sim.publish_many(ENDPOINT, 50);
    sim.drain();

    let next_fifty = &sim.checker.starts[50..100];
    let replayed = next_fifty
        .iter()
        .filter(|delivery| delivery.track == Track::Replayed)
        .count();
    assert!((24..=26).contains(&replayed), "{replayed}");
}

#[test]
fn a_rate_is_reached_though_timers_are_late() {
    for (endpoint_rate, organization_rate) in [
        (Some(Rate::per_second(500)), None),
        (None, Some(Rate::per_minute(30_000))),
    ] {
        let mut sim = one_organization();
        sim.change_settings(0, |settings| {
            settings.lane.rate = endpoint_rate;
            settings.rate = organization_rate;
        });
        sim.publish_many(ENDPOINT, 1100);

        for _ in 0..100 {
            sim.advance_clock(20);
            sim.succeed_until_idle();
        }

        let sent = sim.checker.starts.len();
        assert!((1000..=1026).contains(&sent), "{sent}");
    }
}

#[test]
fn a_failure_may_be_recorded_before_its_attempt_is_reported() {
    let mut sim = one_organization();
    sim.change_settings(0, |settings| settings.lane.is_ordered = true);
    sim.publish_many(ENDPOINT, 3);
    let delivery = sim.checker.in_flight[0];
    let retry_at = Some(sim.now + Duration::from_millis(500));

    sim.steps.push(Step::WriteOutcome {
        deliveries: vec![delivery],
        retry_at,
        hold: None,
    });
    sim.run_all_steps();
    sim.end_attempt(delivery, ReceiverResponse::Received, retry_at, None);
    // The outcome is already written, so the second write is dropped.
    sim.steps.clear();
    sim.drain();

    assert_eq!(sim.checker.started_sequences(), [1, 1, 2, 3]);
}

#[test]
fn a_rate_is_reached_though_the_backlog_is_as_old_as_the_retention() {
    for (endpoint_rate, organization_rate) in [
        (Some(Rate::per_second(5)), None),
        (None, Some(Rate::per_minute(600))),
    ] {
        let mut sim = one_organization();
        let endpoints = [endpoint_of(0, 0), endpoint_of(0, 1)];
        sim.set_retention(Duration::from_secs(10));
        sim.change_settings(0, |settings| {
            settings.lane.rate = endpoint_rate;
            settings.rate = organization_rate;
        });

        // For a minute, one endpoint gets 10 events a second, and the other 50.
        for _ in 0..600 {
            sim.publish_many(endpoints[0], 1);
            sim.publish_many(endpoints[1], 5);
            sim.advance_clock(100);
            sim.succeed_until_idle();
        }

        for endpoint in endpoints {
            let starts = sim.checker.starts.iter();
            let sent = starts
                .filter(|delivery| delivery.key.endpoint == endpoint)
                .count();
            assert!((295..=305).contains(&sent), "{sent}");
        }
    }
}

#[test]
fn an_ordered_endpoint_goes_on_at_the_moment_when_its_first_delivery_expires() {
    let mut sim = one_organization();
    sim.set_retention(Duration::from_secs(60));
    sim.change_settings(0, |settings| settings.lane.is_ordered = true);
    sim.publish_many(ENDPOINT, 1);
    sim.end_attempts_to(ENDPOINT, ReceiverResponse::Inconclusive);
    sim.advance_clock(5000);
    sim.publish_many(ENDPOINT, 1);
    sim.advance_clock(4999);
    sim.set_retention(Duration::from_secs(10));
    sim.run_all_steps();
    assert_eq!(sim.checker.in_flight_to(ENDPOINT), 0);

    sim.advance_clock(1);
    sim.run_all_steps();

    assert_eq!(sim.checker.started_sequences(), [1, 2]);
}

#[test]
fn an_ordered_replay_waits_for_a_delivery_that_a_resend_still_has_in_flight() {
    let mut sim = one_organization();
    sim.change_settings(0, |settings| settings.lane.is_ordered = true);
    sim.publish_many(ENDPOINT, 3);
    sim.drain();
    sim.requeue(ENDPOINT, 1..=1);
    sim.run_all_steps();

    // As in the real store, the replay takes the delivery over from the resend.
    sim.store.give_up_backlog(organization_of(ENDPOINT));
    sim.requeue(ENDPOINT, 1..=3);
    sim.drain();

    assert_eq!(sim.checker.started_sequences()[3..], [1, 1, 2, 3]);
}

#[test]
fn an_idle_organization_is_evicted_and_its_next_event_is_not_read_back() {
    let mut sim = one_organization();
    sim.publish_many(ENDPOINT, 1);
    sim.drain();

    sim.evict_idle();

    assert_eq!(sim.scheduler.organizations.len(), 0);
    assert_eq!(sim.scheduler.slots.account_count(), 0);
    assert_eq!(sim.scheduler.memory.account_count(), 0);
    sim.publish_many(ENDPOINT, 1);
    assert_eq!(sim.checker.started_sequences(), [1, 2]);
    assert_eq!(sim.refill_reads, 0);
}

#[test]
fn a_late_commit_does_not_bring_back_the_settings_from_before_an_eviction() {
    let mut sim = one_organization();
    sim.publish(ENDPOINT);
    sim.change_settings(0, |settings| settings.lane.is_paused = true);
    sim.evict_idle();

    sim.run_all_steps();
    assert!(sim.checker.starts.is_empty());

    sim.change_settings(0, |settings| settings.lane.is_paused = false);
    sim.drain();
    assert_eq!(sim.checker.started_sequences(), [1]);
}

#[test]
fn eviction_does_not_reset_an_organizations_rate() {
    let mut sim = one_organization();
    sim.change_settings(0, |settings| settings.rate = Some(Rate::per_minute(1)));
    sim.publish_many(ENDPOINT, 1);
    sim.succeed_until_idle();

    sim.advance_clock(30_000);
    sim.evict_idle();
    sim.publish_many(ENDPOINT, 1);
    assert_eq!(sim.checker.started_sequences(), [1]);

    sim.advance_clock(30_000);
    assert_eq!(sim.checker.started_sequences(), [1, 2]);
}
