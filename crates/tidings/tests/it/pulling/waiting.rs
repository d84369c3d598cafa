//! A request that waits is woken by whatever makes a delivery available.
//!
//! Nothing shows when a request has begun to wait, so each test has the server do other work first. A request
//! that is not woken ends with nothing after 30 seconds, which fails the test.

use serde_json::json;

use super::start;
use crate::harness::{eventually, sequences};

#[tokio::test]
async fn each_of_several_waiting_workers_gets_its_part_of_what_is_published() {
    let (server, worker) = start(json!({})).await;
    let waiting = [worker.wait(), worker.wait(), worker.wait()];
    server.wait_for_due_work().await;

    server.acme.publish_many(25).await;

    let mut counts = Vec::new();
    for request in waiting {
        counts.push(request.await.unwrap().len());
    }
    counts.sort_unstable();
    assert_eq!(counts, [5, 10, 10]);
}

#[tokio::test]
async fn a_waiting_worker_gets_what_a_resumption_an_ack_or_another_workers_timeout_frees() {
    let (server, worker) = start(json!({"paused": true, "ordered": true})).await;
    server.acme.publish_many(2).await;

    let waiting = worker.wait();
    server.wait_for_due_work().await;
    assert!(!waiting.is_finished());
    server
        .acme
        .update_endpoint("a", json!({"paused": false}))
        .await;
    let first = waiting.await.unwrap();

    let waiting = worker.wait();
    server.wait_for_due_work().await;
    worker.ack(&first).await;
    assert_eq!(sequences(&waiting.await.unwrap()), [3]);

    let waiting = worker.wait();
    server.wait_for_due_work().await;
    server.advance_secs(60);
    server.acme.wait_for_delivery("a", "failed", 1).await;
    server.advance_secs(12);
    assert_eq!(waiting.await.unwrap()[0]["attempt"], 2);
}

#[tokio::test]
async fn a_delivery_that_is_resent_under_its_lease_goes_to_a_waiting_worker_after_the_ack() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish("t").await;
    let leased = worker.take().await;
    server
        .acme
        .resend("a", &json!({"id": leased[0]["deliveryId"]}))
        .await
        .expect_status(202);
    eventually("the resend", async || {
        (server.count_rows("resends") == 0).then_some(())
    })
    .await;
    let waiting = worker.wait();
    server.wait_for_due_work().await;
    assert!(!waiting.is_finished());

    worker.ack(&leased).await;

    assert_eq!(waiting.await.unwrap()[0]["attempt"], 2);
}

#[tokio::test]
async fn a_waiting_worker_gets_the_deliveries_of_a_large_fan_out() {
    let (server, worker) = start(json!({})).await;
    server.acme.create_pull_endpoint("b", json!({})).await;
    let waiting = worker.wait();
    server.wait_for_due_work().await;

    server.acme.publish_many(1000).await;

    assert_eq!(sequences(&waiting.await.unwrap())[0], 3);
}

#[tokio::test]
async fn a_wait_ends_with_nothing_at_its_time_and_at_a_stop() {
    let (server, worker) = start(json!({})).await;
    assert!(worker.receive(json!({"waitSeconds": 1})).await.is_empty());

    let waiting = worker.wait();
    server.wait_for_due_work().await;
    server.stop().await;

    assert!(waiting.await.unwrap().is_empty());
}
