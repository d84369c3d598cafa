//! Tests of particular situations with batches and with order by key.

use std::time::Duration;

use super::simulation::Simulation;
use crate::{
    EndpointSerial,
    batch::Batching,
    key_order::OrderBy,
    scheduler::{ReceiverResponse, Return},
};

const ENDPOINT: EndpointSerial = EndpointSerial(0);

fn with_batches(max_events: u32, max_wait_seconds: u32, item_bytes: usize) -> Simulation {
    let mut sim = Simulation::new(1, 4096, item_bytes);
    sim.change_settings(0, |settings| {
        settings.lane.batching = Some(Batching {
            max_events,
            max_wait_seconds,
        })
    });
    sim
}

/// Publishes while the endpoint is paused, and then resumes it.
fn build_backlog(sim: &mut Simulation, count: usize) {
    sim.change_settings(0, |settings| settings.lane.is_paused = true);
    sim.publish_many(ENDPOINT, count);
    sim.change_settings(0, |settings| settings.lane.is_paused = false);
}

#[test]
fn a_batch_goes_when_it_is_full_or_its_first_member_has_waited_long_enough() {
    let mut sim = with_batches(10, 30, 1000);

    sim.publish_many(ENDPOINT, 13);
    sim.advance_clock(29_999);
    assert_eq!(sim.checker.batch_sizes, [10]);

    sim.advance_clock(1);
    assert_eq!(sim.checker.batch_sizes, [10, 3]);
}

#[test]
fn a_backlog_goes_out_in_full_batches() {
    let mut sim = with_batches(300, 0, 1000);
    build_backlog(&mut sim, 3100);

    sim.drain();

    assert_eq!(
        sim.checker.batch_sizes,
        [[300; 10].as_slice(), &[100]].concat()
    );
}

#[test]
fn batches_stay_smaller_for_an_hour_after_a_refusal() {
    let mut sim = with_batches(8, 10, 1000);
    sim.publish_many(ENDPOINT, 8);

    sim.return_attempt(sim.checker.in_flight[0], Return::TooLarge);
    sim.succeed_until_idle();
    sim.advance_clock(3_599_000);
    sim.publish_many(ENDPOINT, 4);
    assert_eq!(sim.checker.batch_sizes, [8, 4, 4, 4]);

    sim.advance_clock(1000);
    sim.publish_many(ENDPOINT, 8);
    assert_eq!(sim.checker.batch_sizes, [8, 4, 4, 4, 8]);
}

#[test]
fn deliveries_that_wait_for_their_batches_leave_the_memory_to_others() {
    let mut sim = with_batches(1000, 300, 50_000);

    for number in 0..200 {
        sim.publish_many(EndpointSerial(number), 15);
    }

    assert!(sim.checker.batch_sizes.is_empty());
    assert!(sim.scheduler.memory.used() < sim.scheduler.memory.total() / 10);
}

#[test]
fn a_stuck_key_holds_up_no_other_and_its_queue_takes_no_memory() {
    let mut sim = Simulation::new(1, 4096, 1000);
    sim.change_settings(0, |settings| {
        settings.lane.order_by = Some(OrderBy::Subject)
    });
    sim.publish_many(ENDPOINT, 1);
    let in_an_hour = sim.now + Duration::from_hours(1);
    sim.end_attempt(
        sim.checker.in_flight[0],
        ReceiverResponse::Received,
        Some(in_an_hour),
        None,
    );

    sim.publish_many(ENDPOINT, 399);
    sim.succeed_until_idle();

    let left: Vec<_> = sim.store.waiting.keys().map(|key| key.sequence).collect();
    assert_eq!(left, Vec::from_iter((1..400).step_by(4)));
    assert_eq!(sim.scheduler.memory.used(), 0);
    sim.drain();
    assert!(sim.store.waiting.is_empty());
}
