//! A pull endpoint is under the same controls as any other.

use serde_json::json;

use super::start;
use crate::harness::{Reply, TestServer, eventually, field_values, sequences};

#[tokio::test]
async fn max_concurrency_bounds_the_leases_that_are_out_and_the_plans_does_not() {
    let (server, worker) = start(json!({"maxConcurrency": 3})).await;
    server
        .operator
        .put("/api/plans/small", json!({"maxConcurrency": 1}))
        .await
        .expect_status(201);
    server
        .operator
        .put("/api/organizations/acme", json!({"planId": "small"}))
        .await
        .expect_status(200);
    server.acme.publish_many(5).await;

    let leased = worker.take().await;
    assert_eq!(leased.len(), 3);
    assert!(worker.take().await.is_empty());

    worker.ack(&leased[..1]).await;
    assert_eq!(worker.take().await.len(), 1);
}

#[tokio::test]
async fn an_ordered_endpoint_hands_out_nothing_past_a_retry() {
    let (server, worker) = start(json!({"ordered": true})).await;
    server.acme.publish_many(2).await;

    let first = worker.take().await;
    assert_eq!(sequences(&first), [2]);
    assert!(worker.take().await.is_empty());
    worker.settle("nack", &first, json!({})).await;
    assert!(worker.take().await.is_empty());

    server.advance_secs(12);
    let retried = worker.take().await;
    assert_eq!(sequences(&retried), [2]);
    worker.ack(&retried).await;
    assert_eq!(sequences(&worker.take().await), [3]);
}

#[tokio::test]
async fn each_key_has_one_lease_at_a_time_and_a_long_queue_hides_no_other() {
    let (server, worker) = start(json!({"orderBy": "subject"})).await;
    server
        .acme
        .publish_all(&vec![json!({"type": "t", "subject": "stuck"}); 2500])
        .await;
    let of = |subject: &str| json!({"type": "t", "subject": subject});
    server
        .acme
        .publish_all(&[of("b"), of("b"), json!({"type": "t"}), json!({"type": "t"})])
        .await;

    let stuck = worker.receive(json!({"max": 1})).await;
    assert_eq!(sequences(&stuck), [2]);
    let others = worker.receive(json!({"max": 100, "waitSeconds": 30})).await;
    assert_eq!(sequences(&others), [2502, 2504, 2505]);

    worker.settle("nack", &stuck, json!({})).await;
    worker.ack(&others).await;
    assert_eq!(sequences(&worker.take().await), [2503]);
    worker.ack(&stuck).await;
    assert_eq!(sequences(&worker.take().await), [3]);
}

#[tokio::test]
async fn resends_and_replays_are_handed_out_again_and_an_old_receipt_does_not_end_them() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish_many(2).await;
    let first_time = worker.take().await;
    worker.ack(&first_time).await;

    let replay = server
        .acme
        .start_replay("a", json!({"include": ["success"]}))
        .await;
    server.acme.wait_for_replay(&replay).await;
    assert_eq!(worker.settle("ack", &first_time, json!({})).await, 2);
    let replayed = worker.take().await;
    assert_eq!(field_values(&replayed, "attempt"), json!([2, 2]));
    worker.ack(&replayed).await;
    assert_eq!(server.acme.get(&replay).await["succeeded"], 2);

    let waiting = worker.wait();
    let delivery = server.acme.wait_for_delivery("a", "success", 2).await;
    server.acme.resend("a", &delivery).await.expect_status(202);
    worker.ack(&waiting.await.unwrap()).await;
    server.acme.wait_for_delivery("a", "success", 3).await;
}

#[tokio::test]
async fn a_rate_limit_spaces_the_leases() {
    let (server, worker) = start(json!({"rateLimitPerSecond": 1})).await;
    server.acme.publish_many(3).await;

    assert_eq!(sequences(&worker.take().await), [2]);
    assert!(worker.take().await.is_empty());

    let waiting = worker.wait();
    server.advance_secs(1);
    assert_eq!(sequences(&waiting.await.unwrap()), [3]);
}

#[tokio::test]
async fn leases_and_requests_spend_one_rate_of_the_plan() {
    let (server, worker) = start(json!({"eventTypes": ["pulled"]})).await;
    server
        .operator
        .put("/api/plans/slow", json!({"deliveriesPerMinute": 1}))
        .await
        .expect_status(201);
    server
        .operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .expect_status(200);
    let receiver = server.add_receiver("pushed", Reply::Status(204)).await;
    server
        .acme
        .update_endpoint("pushed", json!({"eventTypes": ["pushed"]}))
        .await;

    server.acme.publish("pushed").await;
    server.acme.wait_for_delivery("pushed", "success", 1).await;
    server.acme.publish("pulled").await;
    assert!(worker.take().await.is_empty());

    server.advance_secs(60);
    assert_eq!(worker.take().await.len(), 1);
    // On PostgreSQL the lanes hear of the lease by their poll, which any revocation waits for.
    server.wait_for_due_work().await;
    server.acme.publish("pushed").await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);

    server.advance_secs(60);
    receiver.wait_for_requests(2).await;
}

#[tokio::test]
async fn deliveries_that_nobody_asks_for_wait_for_the_retention_and_are_no_failure() {
    let server = TestServer::start("retention = '30d'").await;
    let worker = server.acme.create_pull_endpoint("a", json!({})).await;
    server.acme.publish("t").await;
    server.advance_secs(20 * 86_400);
    let newer = server.acme.publish_event(json!({"type": "t"})).await;

    server.advance_secs(10 * 86_400);

    assert_eq!(sequences(&worker.take().await), [newer]);
    let expired = server.acme.wait_for_deliveries("a", "exhausted", 1).await;
    assert_eq!(
        (&expired[0]["errorCode"], &expired[0]["attemptCount"]),
        (&json!("expired"), &json!(0))
    );
    let endpoint = server.acme.get_endpoint("a").await;
    assert_eq!(
        (&endpoint["active"], &endpoint["health"]["failingSince"]),
        (&json!(true), &json!(null))
    );
}

#[tokio::test]
async fn workers_that_have_failed_and_then_stay_away_cost_the_endpoint_none_of_its_backlog() {
    let (server, worker) = start(json!({"retry": {"delaysSeconds": []}})).await;
    server.acme.publish_many(12).await;
    worker.settle("nack", &worker.take().await, json!({})).await;
    let kept = server.acme.publish_event(json!({"type": "t"})).await;

    server.advance_secs(6 * 86_400);

    assert_eq!(server.count_rows("health WHERE disable_at IS NOT NULL"), 0);
    assert_eq!(sequences(&worker.take().await), [kept]);
}

#[tokio::test]
async fn a_replay_goes_on_past_a_key_that_has_thousands_waiting() {
    let server = TestServer::start("").await;
    server
        .acme
        .publish_all(&vec![json!({"type": "t", "subject": "busy"}); 5000])
        .await;
    let last = server
        .acme
        .publish_event(json!({"type": "t", "subject": "other"}))
        .await;
    let worker = server
        .acme
        .create_pull_endpoint("a", json!({"orderBy": "subject"}))
        .await;

    server
        .acme
        .start_replay("a", json!({"include": ["missing"]}))
        .await;

    assert_eq!(
        sequences(&worker.receive(json!({"max": 1, "waitSeconds": 30})).await),
        [1]
    );
    assert_eq!(sequences(&worker.wait().await.unwrap()), [last]);
}

#[tokio::test]
async fn what_a_worker_has_said_of_a_delivery_expires_with_its_event() {
    let server = TestServer::start("retention = '1h'").await;
    let worker = server.acme.create_pull_endpoint("a", json!({})).await;
    server.acme.publish("t").await;
    worker
        .settle(
            "nack",
            &worker.take().await,
            json!({"error": "Ada has no address"}),
        )
        .await;
    server.wait_for_readers().await;

    server.advance_secs(3600);
    assert!(worker.take().await.is_empty());

    server
        .sweep_until_rows("events WHERE event_type = 't'", 0)
        .await;
    let expired = server.acme.wait_for_delivery("a", "exhausted", 1).await;
    assert_eq!(expired["errorCode"], "expired");
    assert!(!expired.to_string().contains("Ada"), "{expired}");
}

#[tokio::test]
async fn deleting_the_endpoint_leaves_none_of_its_rows() {
    let (server, worker) = start(json!({"orderBy": "subject", "rateLimitPerSecond": 100})).await;
    server
        .acme
        .publish_event(json!({"type": "t", "subject": "s"}))
        .await;
    assert_eq!(worker.take().await.len(), 1);

    server
        .acme
        .delete("/api/webhooks/a")
        .await
        .expect_status(204);

    eventually("the sweep", async || {
        server.advance_secs(1);
        let tables = ["waiting", "leases", "order_marks", "paces", "pull_tokens"];
        tables
            .iter()
            .all(|table| server.count_rows(table) == 0)
            .then_some(())
    })
    .await;
}
