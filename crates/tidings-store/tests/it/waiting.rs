use tidings_engine::{
    DeliveryStatus, ErrorCode, Next, Partitions, Time,
    scheduler::{Gap, Refill, Track},
};
use tidings_store::DeliveryFilter;

use crate::scene::Scene;

#[tokio::test]
async fn a_refill_brings_what_is_due_in_order_and_says_when_the_next_is() {
    let scene = Scene::new().await;
    let deliveries = scene.publish(5, 10).await;
    scene.attempt(&deliveries[0], Next::RetryAt(Time(50))).await;
    scene.attempt(&deliveries[1], Next::Success).await;

    assert_eq!(scene.due(scene.refill(9)).await, (vec![], Some(10)));
    assert_eq!(scene.due(scene.refill(49)).await, (vec![3, 4, 5], Some(50)));
    assert_eq!(scene.due(scene.refill(50)).await, (vec![3, 4, 5, 1], None));
    assert_eq!(
        scene
            .due(Refill {
                through: 3,
                ..scene.refill(50)
            })
            .await,
        (vec![3, 1], None)
    );
    assert_eq!(
        scene
            .due(Refill {
                skip: [4, 1].into(),
                ..scene.refill(50)
            })
            .await,
        (vec![3, 5], None)
    );
    assert_eq!(
        scene
            .due(Refill {
                max_items: 2,
                ..scene.refill(50)
            })
            .await,
        (vec![3, 4], Some(10))
    );
    assert_eq!(
        scene
            .due(Refill {
                max_bytes: 1,
                ..scene.refill(50)
            })
            .await,
        (vec![3], Some(10))
    );

    let (organization, endpoint) = (scene.organization, scene.endpoint.serial());
    let own = scene
        .write(async move |tx| tx.inventory(Partitions::of(organization)).await)
        .await;
    assert_eq!(
        (own.heads, own.backlogs),
        (
            vec![(organization, 5)],
            vec![(organization, endpoint, Track::Live, Time(10))]
        )
    );
    let others = scene
        .write(async move |tx| {
            tx.inventory(Partitions::ALL - Partitions::of(organization))
                .await
        })
        .await;
    assert!(others.heads.is_empty() && others.backlogs.is_empty());
}

#[tokio::test]
async fn a_gap_is_read_in_bounded_steps_with_the_deliveries_that_are_still_waiting() {
    let scene = Scene::new().await;
    let deliveries = scene.publish(3000, 10).await;
    scene.attempt(&deliveries[2], Next::Success).await;
    let read = async |after| {
        let gaps = [(
            Gap {
                organization: scene.organization,
                after,
                head: 3000,
            },
            vec![scene.endpoint.serial()],
        )];
        let missed = scene
            .write(async move |tx| tx.missed(&gaps).await)
            .await
            .remove(0);
        let waiting = missed
            .events
            .iter()
            .flat_map(|event| &event.deliveries)
            .map(|new| new.delivery.sequence);
        (missed.through, waiting.collect::<Vec<_>>())
    };
    let (through, first) = read(1).await;
    assert!(through < 3000 && first.into_iter().eq([2].into_iter().chain(4..=through)));
    assert_eq!(read(through).await, (3000, (through + 1..=3000).collect()));

    scene.expire(10).await;
    assert_eq!(read(1).await, (3000, vec![]));
}

#[tokio::test]
async fn recording_an_outcome_twice_counts_it_once() {
    let scene = Scene::new().await;
    let cases = [
        (Next::Success, DeliveryStatus::Success, None),
        (
            Next::RetryAt(Time(50)),
            DeliveryStatus::Failed,
            Some(ErrorCode::HttpStatus),
        ),
        (
            Next::Exhausted,
            DeliveryStatus::Exhausted,
            Some(ErrorCode::HttpStatus),
        ),
    ];
    for (delivery, (next, status, error)) in scene.publish(3, 10).await.iter().zip(cases) {
        scene.attempt(delivery, next).await;
        scene.attempt(delivery, next).await;
        assert_eq!(scene.state(delivery).await, Some((status, error, 1)));
    }
}

#[tokio::test]
async fn every_time_range_finds_what_a_plain_filter_would() {
    let scene = Scene::new().await;
    let times = [10, 10, 11, 14, 14, 14, 15, 19];
    for time in times {
        scene.publish(1, time).await;
    }
    // Expired deliveries keep their record, though their events are gone.
    scene.expire(11).await;
    for since in 9..=20 {
        for until in since..=20 {
            let filter = DeliveryFilter {
                since: Some(Time(since)),
                until: Some(Time(until)),
                ..Default::default()
            };
            let found: Vec<_> = scene
                .history(filter)
                .await
                .iter()
                .rev()
                .map(|record| record.delivery.created_at.0)
                .collect();
            assert_eq!(
                found,
                times
                    .into_iter()
                    .filter(|time| (since..until).contains(time))
                    .collect::<Vec<_>>()
            );
        }
    }
}
