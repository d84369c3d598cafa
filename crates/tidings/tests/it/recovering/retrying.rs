//! `POST /api/webhooks/{id}/retry`, which makes every failed delivery due now.

use http::Method;
use serde_json::{Value, json};

use crate::harness::{ApiClient, Receiver, Reply, TestServer, eventually};

const SLOW_RETRIES: &str = r#"retry_delays = ["30m", "2h"]"#;

async fn retry(client: &ApiClient, endpoint: &str) -> Value {
    let path = format!("/api/webhooks/{endpoint}/retry");
    client
        .send(Method::POST, &path, "")
        .await
        .expect_status(202)
}

#[tokio::test]
async fn failed_deliveries_go_to_the_new_url_at_once() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let _broken = server.add_receiver("a", Reply::Status(404)).await;
    let bystander = server.add_receiver("b", Reply::Status(500)).await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("a", "failed", 3).await;
    server.acme.wait_for_deliveries("b", "failed", 3).await;
    let fixed = Receiver::start(Reply::Status(204)).await;
    server
        .acme
        .update_endpoint("a", json!({"url": fixed.url("/")}))
        .await;

    assert_eq!(retry(&server.acme, "a").await, json!({"retrying": 3}));

    server.acme.wait_for_deliveries("a", "success", 3).await;
    assert_eq!(fixed.count(), 3);
    assert_eq!(bystander.count(), 3);
    assert_eq!(retry(&server.acme, "a").await, json!({"retrying": 0}));
}

#[tokio::test]
async fn each_retry_spends_one_attempt_of_the_schedule() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("a", "failed", 1).await;

    retry(&server.acme, "a").await;
    let delivery = server.acme.wait_for_delivery("a", "failed", 2).await;
    let wait = TestServer::next_retry_time(&delivery).since(server.now());
    assert!(wait.as_secs() >= 2 * 3600, "{wait:?}");
    assert_eq!(delivery["maxAttempts"], 3);

    retry(&server.acme, "a").await;
    server.acme.wait_for_delivery("a", "exhausted", 3).await;
    assert_eq!(receiver.count(), 3);
}

#[tokio::test]
async fn an_ordered_endpoint_is_unblocked_and_keeps_its_order() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    server.acme.publish_many(4).await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    receiver.set_reply(Reply::Status(204));

    assert_eq!(retry(&server.acme, "a").await["retrying"], 1);

    server.acme.wait_for_deliveries("a", "success", 4).await;
    assert_eq!(receiver.sequences(), [2, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_hold_is_lifted_for_good_and_the_failures_still_count() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let receiver = server
        .add_receiver("a", Reply::RetryAfter(429, "3000"))
        .await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("a", "failed", 1).await;
    let before = server.acme.get_endpoint("a").await;
    assert!(before["health"]["pausedUntil"].is_string());
    server.acme.publish("t").await;
    receiver.set_reply(Reply::Status(500));
    server.advance_secs(10);

    retry(&server.acme, "a").await;

    receiver.wait_for_requests(3).await;
    server.acme.wait_for_deliveries("a", "failed", 2).await;
    let server = server.restart(SLOW_RETRIES).await;
    let after = server.acme.get_endpoint("a").await;
    assert_eq!(after["health"]["pausedUntil"], Value::Null);
    assert_eq!(
        after["health"]["failingSince"],
        before["health"]["failingSince"]
    );
}

#[tokio::test]
async fn a_retry_obeys_the_rate_limit_and_a_pause() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("a", "failed", 3).await;
    receiver.set_reply(Reply::Status(204));
    let limits = json!({"paused": true, "rateLimitPerSecond": 1});
    server.acme.update_endpoint("a", limits).await;

    retry(&server.acme, "a").await;
    eventually("the request's end", async || {
        (server.count_rows("retries") == 0).then_some(())
    })
    .await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 3);

    server
        .acme
        .update_endpoint("a", json!({"paused": false}))
        .await;
    for arrived in 1..=3 {
        server.advance_secs(1);
        server
            .acme
            .wait_for_deliveries("a", "success", arrived)
            .await;
        server.wait_for_due_work().await;
        assert_eq!(receiver.count(), 3 + arrived);
    }
}

#[tokio::test]
async fn a_backlog_of_several_slices_is_retried_once_each() {
    const BACKLOG: usize = 1200;
    let server = TestServer::start(SLOW_RETRIES).await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    for _ in 0..2 {
        server.acme.publish_many(BACKLOG / 2).await;
    }
    receiver.wait_for_requests(BACKLOG).await;
    server.acme.wait_for_deliveries("a", "pending", 0).await;
    receiver.set_reply(Reply::Status(204));

    assert_eq!(retry(&server.acme, "a").await["retrying"], BACKLOG);

    server.acme.wait_for_deliveries("a", "failed", 0).await;
    assert_eq!(receiver.count(), 2 * BACKLOG);
}

#[tokio::test]
async fn an_inactive_endpoint_cannot_be_retried() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("a", Reply::Status(500)).await;
    server
        .acme
        .update_endpoint("a", json!({"active": false}))
        .await;

    let response = server.acme.post("/api/webhooks/a/retry", json!({})).await;

    response.expect_status(409);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn any_postgres_node_can_lift_a_hold_and_retry() {
    let first = TestServer::start(SLOW_RETRIES).await;
    let second = first.start_peer(SLOW_RETRIES).await;
    let receiver = first
        .add_receiver("a", Reply::RetryAfter(503, "3000"))
        .await;
    first.acme.publish("t").await;
    first.acme.wait_for_delivery("a", "failed", 1).await;

    retry(&first.acme, "a").await;
    first.acme.wait_for_delivery("a", "failed", 2).await;
    receiver.set_reply(Reply::Status(204));
    retry(&second.acme, "a").await;

    second.acme.wait_for_delivery("a", "success", 3).await;
}

#[tokio::test]
async fn a_retry_leaves_out_what_its_caller_may_not_see() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    let fields = json!({"eventTypes": ["t", "system.endpoint.created"]});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    server.acme.publish("t").await;
    server.acme.wait_for_deliveries("a", "failed", 2).await;
    let manager = server
        .operator
        .client_with_new_key("acme", &["webhook:manage"])
        .await;
    receiver.set_reply(Reply::Status(204));

    assert_eq!(retry(&manager, "a").await["retrying"], 1);

    server.acme.wait_for_deliveries("a", "success", 1).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 3);
}
