use tidings_engine::{ErrorCode, Next, Partitions, Time};

use crate::scene::Scene;

#[tokio::test]
async fn history_is_the_same_after_every_slice_of_two_cutoffs() {
    let mut scene = Scene::new().await;
    scene.publish(5, 10).await;
    scene.cut_off(ErrorCode::EndpointInactive).await;
    scene.publish(2, 10).await;
    scene.cut_off(ErrorCode::PlanRequired).await;
    scene.publish(1, 10).await;

    let expected = [
        &[None][..],
        &[Some(ErrorCode::PlanRequired); 2],
        &[Some(ErrorCode::EndpointInactive); 5],
    ]
    .concat();
    loop {
        let errors: Vec<_> = scene
            .history(Default::default())
            .await
            .iter()
            .map(|record| record.delivery.error_code)
            .collect();
        assert_eq!(
            (errors, scene.due(scene.refill(10)).await.0),
            (expected.clone(), vec![8])
        );
        if !scene
            .write(async |tx| tx.sweep_cutoff(Partitions::ALL, 2).await)
            .await
        {
            break;
        }
    }
}

#[tokio::test]
async fn retention_takes_events_up_to_the_horizon_and_keeps_a_record_only_of_what_was_waiting() {
    let scene = Scene::new().await;
    let old = scene.publish(7, 10).await;
    scene.publish(1, 11).await;
    for delivery in &old[1..] {
        scene.attempt(delivery, Next::Success).await;
    }
    scene.expire(10).await;
    let kept = async || -> Vec<_> {
        let history = scene.history(Default::default()).await;
        history
            .into_iter()
            .map(|record| (record.event_id, record.event.is_some()))
            .collect()
    };
    assert_eq!(
        kept().await,
        [("event-8".into(), true), ("event-1".into(), false)]
    );

    assert!(
        !scene
            .write(async |tx| tx.sweep_expired(Partitions::ALL, Time(9), 10).await)
            .await
    );
    assert!(
        scene
            .write(async |tx| tx.sweep_expired(Partitions::ALL, Time(10), 10).await)
            .await
    );
    assert_eq!(kept().await, [("event-8".into(), true)]);
}

#[tokio::test]
async fn a_round_of_retention_that_is_overtaken_spares_newer_events() {
    let scene = Scene::new().await;
    scene.publish(2, 10).await;
    scene.read_all().await;
    let stale = scene
        .store
        .read(async |tx| tx.expiry(Partitions::ALL, Time(10), 10, 10).await)
        .await
        .unwrap()
        .unwrap();
    scene.expire(10).await;
    scene.publish(1, 20).await;
    scene
        .write(async move |tx| tx.remove_events(&stale.positions, Time(10)).await)
        .await;
    assert_eq!(scene.due(scene.refill(20)).await.0, [3]);
}
