//! The retry schedule, the timeout of an attempt, and what a retry sends.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Receiver, Reply, SECRET, TestServer};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Follows the newest delivery to `a` through its retries, none of which may be early or more than
/// a tenth late.
pub async fn follow_retries(server: &TestServer, receiver: &Receiver, delays: &[u64]) {
    for (attempts, &delay_seconds) in (1..).zip(delays) {
        let delivery = server.acme.wait_for_delivery("a", "failed", attempts).await;
        let due = TestServer::next_retry_time(&delivery);
        let wait = due.since(server.now());
        let delay = Duration::from_secs(delay_seconds);
        assert!(
            delay <= wait && wait <= delay.mul_f64(1.1),
            "{wait:?} after attempt {attempts}"
        );

        server.advance_to(due - MILLISECOND);
        server.wait_for_due_work().await;
        assert_eq!(receiver.count(), attempts as usize);

        server.advance_to(due);
    }
}

#[tokio::test]
async fn a_failing_delivery_has_five_attempts_on_the_schedule_each_signed_anew() {
    let server = TestServer::start("").await;
    let receiver = server
        .add_receiver("a", Reply::Body(503, "busy".into()))
        .await;

    server.acme.publish("t").await;
    follow_retries(&server, &receiver, &[30, 120, 600, 1800]).await;

    let delivery = server.acme.wait_for_delivery("a", "exhausted", 5).await;
    for (field, value) in [
        ("maxAttempts", json!(5)),
        ("responseCode", json!(503)),
        ("errorCode", json!("http_status")),
        (
            "lastError",
            json!("The endpoint answered 503 Service Unavailable"),
        ),
        ("nextRetryAt", json!(null)),
    ] {
        assert_eq!(delivery[field], value, "{field}");
    }

    server.advance_secs(86_400);
    server.wait_for_due_work().await;
    let requests = receiver.received();
    let attempts = delivery["attempts"].as_array().unwrap();
    assert_eq!(requests.len(), 5);
    assert_eq!(attempts.len(), 5);

    let first = &requests[0];
    for (request, attempt) in requests.iter().zip(attempts) {
        let started_at: jiff::Timestamp =
            serde_json::from_value(attempt["startedAt"].clone()).unwrap();
        assert_eq!(request.timestamp(), started_at.as_second() as u64);
        assert_eq!(attempt["responseBody"], "busy");
        assert_eq!(request.body, first.body);
        assert_eq!(request.header("webhook-id"), first.header("webhook-id"));
        assert!(request.is_signed_with(SECRET));
    }
}

#[tokio::test]
async fn the_schedule_is_the_endpoints_own_or_else_the_servers() {
    for (retry, delays) in [
        (json!(null), &[7, 60][..]),
        (json!({"delaysSeconds": [1]}), &[1]),
        (json!({"delaysSeconds": []}), &[]),
    ] {
        let server = TestServer::start("retry_delays = ['7s', '1m']").await;
        let receiver = Receiver::start(Reply::Status(500)).await;
        server
            .acme
            .create_endpoint("a", &receiver.url("/"), json!({"retry": retry}))
            .await;

        server.acme.publish("t").await;
        follow_retries(&server, &receiver, delays).await;

        let max_attempts = delays.len() as u32 + 1;
        let delivery = server
            .acme
            .wait_for_delivery("a", "exhausted", max_attempts)
            .await;
        assert_eq!(delivery["maxAttempts"], max_attempts);
    }
}

#[tokio::test]
async fn an_attempt_times_out_at_fifteen_seconds_or_at_the_endpoints_own_limit() {
    for (retry, seconds) in [(json!(null), 15), (json!({"timeoutSeconds": 2}), 2)] {
        let server = TestServer::start("").await;
        let receiver = Receiver::start(Reply::Hang).await;
        server
            .acme
            .create_endpoint("a", &receiver.url("/"), json!({"retry": retry}))
            .await;
        server.acme.publish("t").await;
        receiver.wait_for_requests(1).await;

        let deadline = server.now() + Duration::from_secs(seconds);
        server.advance_to(deadline - MILLISECOND);
        server.wait_for_due_work().await;
        server.acme.wait_for_delivery("a", "pending", 0).await;

        server.advance_to(deadline);
        let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
        assert_eq!(delivery["errorCode"], "timeout");
        assert_eq!(delivery["responseCode"], json!(null));
        assert_eq!(delivery["attempts"][0]["durationMs"], seconds * 1000);
    }
}

#[tokio::test]
async fn a_retry_has_the_first_body_and_goes_to_the_current_url() {
    let server = TestServer::start("").await;
    let resource = json!({"name": "Before", "attributes": {"ratio": 5.528595762929651e-8}});
    server
        .acme
        .put("/api/resources/r", resource)
        .await
        .expect_status(201);
    let old = server.add_receiver("a", Reply::Status(500)).await;
    let new = Receiver::start(Reply::Status(200)).await;

    server
        .acme
        .post("/api/events", json!({"type": "t", "resourceId": "r"}))
        .await
        .expect_status(202);
    server.acme.wait_for_delivery("a", "failed", 1).await;

    server
        .operator
        .put("/api/organizations/acme", json!({"name": "Renamed"}))
        .await
        .expect_status(200);
    server
        .acme
        .put("/api/resources/r", json!({"name": "After"}))
        .await
        .expect_status(200);
    server
        .acme
        .patch("/api/webhooks/a", json!({"url": new.url("/")}))
        .await
        .expect_status(200);
    let server = server.restart("resource_name = 'renamed'").await;
    server.advance_secs(33);

    assert_eq!(new.nth_request(1).await.body, old.nth_request(1).await.body);
    let delivery = server.acme.wait_for_delivery("a", "success", 2).await;
    assert_eq!(delivery["lastError"], json!(null));
    assert_eq!(delivery["errorCode"], json!(null));
    assert_eq!(delivery["responseCode"], 200);
}

#[tokio::test]
async fn a_backlog_larger_than_a_lane_arrives_whole_and_once() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;

    for _ in 0..3 {
        server
            .acme
            .post("/api/events", json!(vec![json!({"type": "t"}); 1000]))
            .await
            .expect_status(202);
    }

    receiver.set_reply(Reply::Status(204));
    receiver.wait_for_requests(3000).await;
    server.acme.wait_for_deliveries("a", "pending", 0).await;

    let mut sequences = receiver.sequences();
    sequences.sort();
    assert!(sequences.into_iter().eq(2..=3001));
}
