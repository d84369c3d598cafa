//! An attempt ends after its delivery was resent or replayed.

use tidings_engine::{
    DeliveryStatus::{Exhausted, Pending, Success},
    ErrorCode, Include, Next, Partitions, Time,
    scheduler::{Refill, Track},
};
use tidings_store::{Delivery, Requeue, Turn};

use crate::scene::Scene;

fn requeue(scene: &Scene, ticket: i64) -> Requeue {
    Requeue {
        endpoint: scene.endpoint.serial(),
        epoch: scene.endpoint.epoch,
        is_ordered: true,
        ticket,
        now: Time(50),
        horizon: Time(5),
    }
}

async fn replay(scene: &Scene, ticket: i64) -> usize {
    let to = requeue(scene, ticket);
    scene
        .write(async move |tx| tx.reopen(&to, &(1..=100), Include::ALL, true).await)
        .await
}

async fn resend(scene: &Scene, ticket: i64, sequence: i64) {
    let to = requeue(scene, ticket);
    scene
        .write(async move |tx| tx.resend(&to, sequence).await)
        .await;
}

async fn due(scene: &Scene, track: Track) -> Vec<(Delivery, Turn)> {
    let (refill, epoch) = (
        Refill {
            track,
            ..scene.refill(50)
        },
        scene.endpoint.epoch,
    );
    let due = scene
        .store
        .read(async move |tx| tx.due(&refill, epoch).await)
        .await
        .unwrap();
    due.deliveries
        .into_iter()
        .map(|(delivery, turn, _)| (delivery, turn))
        .collect()
}

#[tokio::test]
async fn an_attempt_from_before_a_replay_is_counted_and_leaves_the_fresh_schedule_whole() {
    let mut scene = Scene::new().await;
    let first = scene.publish(1, 10).await.remove(0);
    scene.cut_off(ErrorCode::EndpointInactive).await;
    scene
        .write(async |tx| tx.sweep_cutoff(Partitions::ALL, 10).await)
        .await;
    assert_eq!(replay(&scene, 1).await, 1);

    scene.attempt(&first, Next::Exhausted).await;
    assert_eq!(scene.state(&first).await, Some((Pending, None, 1)));
    let (again, turn) = due(&scene, Track::Replayed).await.remove(0);
    assert_eq!((again.attempt_count, turn.uncounted), (1, 1));
    scene.attempt_in(&again, turn, Next::Success).await;
    assert_eq!(scene.state(&first).await, Some((Success, None, 2)));
}

#[tokio::test]
async fn a_resend_during_an_attempt_is_one_more_and_only_the_first_stays_live() {
    let scene = Scene::new().await;
    let deliveries = scene.publish(2, 10).await;
    for (delivery, ticket) in deliveries.iter().zip(1..) {
        resend(&scene, ticket, delivery.sequence).await;
        scene.attempt(delivery, Next::RetryAt(Time(1000))).await;
    }
    for (track, sequence) in [(Track::Live, 1), (Track::Resent, 2)] {
        let due = Vec::from_iter(
            due(&scene, track)
                .await
                .iter()
                .map(|(it, _)| (it.sequence, it.attempt_count)),
        );
        assert_eq!(due, [(sequence, 1)]);
    }
}

#[tokio::test]
async fn a_replay_takes_over_from_a_resend_that_is_under_way() {
    let scene = Scene::new().await;
    let first = scene.publish(1, 10).await.remove(0);
    scene.attempt(&first, Next::Success).await;
    resend(&scene, 1, 1).await;
    assert_eq!(
        (
            scene.state(&first).await,
            scene.history(Default::default()).await.len()
        ),
        (Some((Success, None, 1)), 1)
    );

    let (extra, turn) = due(&scene, Track::Resent).await.remove(0);
    replay(&scene, 2).await;
    scene.attempt_in(&extra, turn, Next::Success).await;
    let (again, turn) = due(&scene, Track::Replayed).await.remove(0);
    scene.attempt_in(&again, turn, Next::Exhausted).await;
    assert_eq!(
        scene.state(&first).await,
        Some((Exhausted, Some(ErrorCode::HttpStatus), 3))
    );
}

#[tokio::test]
async fn a_cutoff_drops_a_resend_and_what_retention_may_be_removing_is_left_alone() {
    let mut scene = Scene::new().await;
    let deliveries = [
        scene.publish(1, 5).await.remove(0),
        scene.publish(1, 10).await.remove(0),
    ];
    for (delivery, ticket) in deliveries.iter().zip(1..) {
        scene.attempt(delivery, Next::Success).await;
        resend(&scene, ticket, delivery.sequence).await;
    }
    assert_eq!(due(&scene, Track::Resent).await.len(), 1);
    scene.cut_off(ErrorCode::EndpointInactive).await;
    scene
        .write(async |tx| tx.sweep_cutoff(Partitions::ALL, 10).await)
        .await;
    assert_eq!(scene.state(&deliveries[1]).await, Some((Success, None, 1)));
    assert_eq!(replay(&scene, 3).await, 1);
}

#[tokio::test]
async fn a_resend_during_an_attempt_that_succeeds_cannot_undo_it() {
    let scene = Scene::new().await;
    let first = scene.publish(1, 10).await.remove(0);
    resend(&scene, 1, 1).await;
    scene.attempt(&first, Next::Success).await;
    assert_eq!(scene.state(&first).await, Some((Success, None, 1)));
    let (again, turn) = due(&scene, Track::Resent).await.remove(0);
    assert!(turn.extra && again.error_code.is_none() && due(&scene, Track::Live).await.is_empty());
}
