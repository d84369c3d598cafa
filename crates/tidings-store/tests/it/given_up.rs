//! An attempt ends after its delivery was given up.

use tidings_engine::{
    DeliveryStatus::{Exhausted, Success},
    ErrorCode, Next, Partitions, Time,
};

use crate::scene::Scene;

#[tokio::test]
async fn after_a_cutoff_a_success_counts_and_a_failure_is_not_retried() {
    for is_swept in [false, true] {
        let mut scene = Scene::new().await;
        let deliveries = scene.publish(2, 10).await;
        scene.cut_off(ErrorCode::PlanRequired).await;
        while is_swept
            && scene
                .write(async |tx| tx.sweep_cutoff(Partitions::ALL, 10).await)
                .await
        {}

        scene.attempt(&deliveries[0], Next::Success).await;
        scene.attempt(&deliveries[1], Next::RetryAt(Time(20))).await;
        assert_eq!(scene.state(&deliveries[0]).await, Some((Success, None, 1)));
        assert_eq!(
            scene.state(&deliveries[1]).await,
            Some((Exhausted, Some(ErrorCode::PlanRequired), 1))
        );
        assert_eq!(scene.due(scene.refill(100)).await, (vec![], None));
    }
}

#[tokio::test]
async fn after_expiry_a_failure_is_recorded_and_not_retried() {
    let scene = Scene::new().await;
    let deliveries = scene.publish(1, 10).await;
    scene.expire(10).await;
    scene.attempt(&deliveries[0], Next::RetryAt(Time(20))).await;
    assert_eq!(
        scene.state(&deliveries[0]).await,
        Some((Exhausted, Some(ErrorCode::Expired), 1))
    );
    assert_eq!(scene.due(scene.refill(100)).await, (vec![], None));
}

#[tokio::test]
async fn between_the_slices_of_an_erasure_an_outcome_leaves_nothing_behind() {
    let scene = Scene::new().await;
    let (deliveries, endpoint) = (scene.publish(12, 10).await, scene.endpoint.clone());
    scene
        .write(async move |tx| tx.erase_endpoint(&endpoint).await)
        .await;
    for delivery in deliveries.iter().rev() {
        scene.attempt(delivery, Next::Exhausted).await;
        scene
            .write(async |tx| tx.sweep_erasure(Partitions::ALL, 2).await)
            .await;
    }
    while scene
        .write(async |tx| tx.sweep_erasure(Partitions::ALL, 2).await)
        .await
    {}
    assert!(scene.history(Default::default()).await.is_empty());
}
