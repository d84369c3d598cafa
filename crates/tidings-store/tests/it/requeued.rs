//! What happens when an attempt ends after its delivery was resent or replayed.

use tidings_engine::{
    DeliveryStatus::{Exhausted, Pending, Success},
    ErrorCode, Include, NextStep, ReplayStatus, Time,
    scheduler::{Refill, Track},
};
use tidings_store::{
    Delivery, DeliveryFilter, DeliveryVisibility, Json, Replay, Requeue, RequeueState,
};

use crate::harness::{Harness, horizon_at};

const NOW: i64 = 50;
/// Retention may be removing the events that were accepted at or before this time.
const RETENTION_HORIZON: i64 = 5;

fn requeue_request(harness: &Harness, ticket: i64) -> Requeue {
    Requeue {
        endpoint: harness.endpoint.serial(),
        epoch: harness.endpoint.epoch,
        has_order: true,
        is_keyed: false,
        ticket,
        now: Time(NOW),
        horizon: horizon_at(RETENTION_HORIZON),
    }
}

/// Replays every delivery that has ended, and returns how many were queued again.
async fn replay(harness: &Harness, ticket: i64) -> usize {
    let request = requeue_request(harness, ticket);
    let replay = Replay {
        id: format!("replay-{ticket}"),
        organization: harness.organization,
        endpoint: harness.endpoint.serial(),
        since: Time(0),
        until: None,
        includes: Json(vec![Include::Exhausted, Include::Success]),
        missing_after: 0,
        visibility: DeliveryVisibility::ALL,
        status: ReplayStatus::Running,
        first_sequence: 1,
        next_sequence: 1,
        last_sequence: 100,
        queued: 0,
        created_at: Time(NOW),
    };
    harness
        .write(async move |tx| {
            let replay = tx.create_replay(replay).await?;
            tx.replay_ended(&request, &replay, &(1..=100)).await
        })
        .await
}

async fn resend(harness: &Harness, ticket: i64, sequence: i64) {
    let request = requeue_request(harness, ticket);
    harness
        .write(async move |tx| tx.queue_resend(&request, sequence).await)
        .await;
}

/// Returns the deliveries that are due on a track, each with how it was queued.
async fn due_on(harness: &Harness, track: Track) -> Vec<(Delivery, RequeueState)> {
    let refill = Refill {
        track,
        ..harness.refill(NOW)
    };
    let epoch = harness.endpoint.epoch;
    let due = harness
        .read(async move |tx| tx.due_deliveries(&refill, epoch).await)
        .await;
    due.deliveries
        .into_iter()
        .map(|waiting| (waiting.delivery, waiting.requeue_state))
        .collect()
}

#[tokio::test]
async fn an_attempt_from_before_a_replay_is_counted_and_leaves_the_fresh_schedule_whole() {
    let mut harness = Harness::new().await;
    let delivery = harness.publish_one(10).await;
    harness.cut_off(ErrorCode::EndpointInactive).await;
    harness.sweep_cutoff(10).await;
    assert_eq!(replay(&harness, 1).await, 1);

    harness.record_attempt(&delivery, NextStep::Exhausted).await;
    assert_eq!(harness.state(&delivery).await, Some((Pending, None, 1)));

    let (replayed, queued_as) = due_on(&harness, Track::Replayed).await.remove(0);
    assert_eq!(replayed.attempt_count, 1);
    assert_eq!(queued_as.off_schedule_attempts, 1);

    harness
        .record_requeued_attempt(&replayed, queued_as, NextStep::Success)
        .await;
    assert_eq!(harness.state(&delivery).await, Some((Success, None, 2)));
}

#[tokio::test]
async fn a_resend_during_an_attempt_is_one_more_and_only_the_first_stays_live() {
    let harness = Harness::new().await;
    let deliveries = harness.publish(2, 10).await;
    for (delivery, ticket) in deliveries.iter().zip(1..) {
        resend(&harness, ticket, delivery.sequence).await;
        harness
            .record_attempt(delivery, NextStep::RetryAt(Time(1000)))
            .await;
    }

    for (track, sequence) in [(Track::Live, 1), (Track::Resent, 2)] {
        let due = due_on(&harness, track).await;
        let attempt_counts: Vec<_> = due
            .iter()
            .map(|(delivery, _)| (delivery.sequence, delivery.attempt_count))
            .collect();
        assert_eq!(attempt_counts, [(sequence, 1)]);
    }
}

#[tokio::test]
async fn a_replay_takes_over_from_a_resend_that_is_under_way() {
    let harness = Harness::new().await;
    let delivery = harness.publish_one(10).await;
    harness.record_attempt(&delivery, NextStep::Success).await;
    resend(&harness, 1, 1).await;
    assert_eq!(harness.state(&delivery).await, Some((Success, None, 1)));
    assert_eq!(
        harness
            .history(DeliveryFilter::new(DeliveryVisibility::ALL))
            .await
            .len(),
        1
    );

    let (resent, queued_as) = due_on(&harness, Track::Resent).await.remove(0);
    replay(&harness, 2).await;
    harness
        .record_requeued_attempt(&resent, queued_as, NextStep::Success)
        .await;

    let (replayed, queued_as) = due_on(&harness, Track::Replayed).await.remove(0);
    harness
        .record_requeued_attempt(&replayed, queued_as, NextStep::Exhausted)
        .await;
    assert_eq!(
        harness.state(&delivery).await,
        Some((Exhausted, Some(ErrorCode::HttpStatus), 3))
    );
}

#[tokio::test]
async fn a_cutoff_drops_a_resend_and_what_retention_may_be_removing_is_left_alone() {
    let mut harness = Harness::new().await;
    let expiring = harness.publish_one(RETENTION_HORIZON).await;
    let recent = harness.publish_one(10).await;
    for (delivery, ticket) in [(&expiring, 1), (&recent, 2)] {
        harness.record_attempt(delivery, NextStep::Success).await;
        resend(&harness, ticket, delivery.sequence).await;
    }
    assert_eq!(due_on(&harness, Track::Resent).await.len(), 1);

    harness.cut_off(ErrorCode::EndpointInactive).await;
    harness.sweep_cutoff(10).await;
    assert_eq!(harness.state(&recent).await, Some((Success, None, 1)));
    assert_eq!(replay(&harness, 3).await, 1);
}

#[tokio::test]
async fn a_resend_during_an_attempt_that_succeeds_cannot_undo_it() {
    let harness = Harness::new().await;
    let delivery = harness.publish_one(10).await;
    resend(&harness, 1, 1).await;
    harness.record_attempt(&delivery, NextStep::Success).await;
    assert_eq!(harness.state(&delivery).await, Some((Success, None, 1)));

    let (resent, queued_as) = due_on(&harness, Track::Resent).await.remove(0);
    assert!(queued_as.is_resend_of_ended);
    assert!(resent.error_code.is_none());
    assert!(due_on(&harness, Track::Live).await.is_empty());
}
