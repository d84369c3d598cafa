use std::time::Duration;

use serde_json::json;

use crate::rig::{Receiver, Reply, Rig, SECRET};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Follows the newest delivery to `a` through its retries, none of which may be early or more than
/// a tenth late.
pub async fn follow(rig: &Rig, receiver: &Receiver, delays: &[u64]) {
    for (attempts, &delay) in (1..).zip(delays) {
        let due = Rig::retry_time(&rig.acme.delivery("a", "failed", attempts).await);
        let (wait, delay) = (due.since(rig.now()), Duration::from_secs(delay));
        assert!(
            delay <= wait && wait <= delay.mul_f64(1.1),
            "{wait:?} after attempt {attempts}"
        );
        rig.move_to(due - MILLISECOND);
        rig.settle().await;
        assert_eq!(receiver.count(), attempts as usize);
        rig.move_to(due);
    }
}

#[tokio::test]
async fn a_failing_delivery_has_five_attempts_on_the_schedule_each_signed_anew() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Body(503, "busy".into())).await;
    rig.acme.publish("t").await;
    follow(&rig, &receiver, &[30, 120, 600, 1800]).await;

    let delivery = rig.acme.delivery("a", "exhausted", 5).await;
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
    rig.advance(86_400);
    rig.settle().await;
    let (requests, attempts) = (
        receiver.received(),
        delivery["attempts"].as_array().unwrap(),
    );
    assert_eq!((requests.len(), attempts.len()), (5, 5));
    for (request, attempt) in requests.iter().zip(attempts) {
        let started_at: jiff::Timestamp =
            serde_json::from_value(attempt["startedAt"].clone()).unwrap();
        assert_eq!(
            (request.timestamp(), &attempt["responseBody"]),
            (started_at.as_second() as u64, &json!("busy"))
        );
        assert_eq!(
            (&request.body, request.header("webhook-id")),
            (&requests[0].body, requests[0].header("webhook-id"))
        );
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
        let (rig, receiver) = (
            Rig::start("retry_delays = ['7s', '1m']").await,
            Receiver::start(Reply::Status(500)).await,
        );
        rig.acme
            .subscribe("a", &receiver.url("/"), json!({"retry": retry}))
            .await;
        rig.acme.publish("t").await;
        follow(&rig, &receiver, delays).await;
        assert_eq!(
            rig.acme
                .delivery("a", "exhausted", delays.len() as u32 + 1)
                .await["maxAttempts"],
            delays.len() + 1
        );
    }
}

#[tokio::test]
async fn an_attempt_times_out_at_fifteen_seconds_or_at_the_endpoints_own_limit() {
    for (retry, seconds) in [(json!(null), 15), (json!({"timeoutSeconds": 2}), 2)] {
        let (rig, receiver) = (Rig::start("").await, Receiver::start(Reply::Hang).await);
        rig.acme
            .subscribe("a", &receiver.url("/"), json!({"retry": retry}))
            .await;
        rig.acme.publish("t").await;
        receiver.wait_for(1).await;

        let deadline = rig.now() + Duration::from_secs(seconds);
        rig.move_to(deadline - MILLISECOND);
        rig.settle().await;
        rig.acme.delivery("a", "pending", 0).await;
        rig.move_to(deadline);
        let delivery = rig.acme.delivery("a", "failed", 1).await;
        assert_eq!(
            (&delivery["errorCode"], &delivery["responseCode"]),
            (&json!("timeout"), &json!(null))
        );
        assert_eq!(delivery["attempts"][0]["durationMs"], seconds * 1000);
    }
}

#[tokio::test]
async fn a_retry_has_the_first_body_and_goes_to_the_current_url() {
    let rig = Rig::start("").await;
    rig.acme
        .put(
            "/api/resources/r",
            json!({"name": "Before", "attributes": {"ratio": 5.528595762929651e-8}}),
        )
        .await
        .is(201);
    let (old, new) = (
        rig.receiver("a", Reply::Status(500)).await,
        Receiver::start(Reply::Status(200)).await,
    );
    rig.acme
        .post("/api/events", json!({"type": "t", "resourceId": "r"}))
        .await
        .is(202);
    rig.acme.delivery("a", "failed", 1).await;

    rig.operator
        .put("/api/organizations/acme", json!({"name": "Renamed"}))
        .await
        .is(200);
    rig.acme
        .put("/api/resources/r", json!({"name": "After"}))
        .await
        .is(200);
    rig.acme
        .patch("/api/webhooks/a", json!({"url": new.url("/")}))
        .await
        .is(200);
    let rig = rig.restart("resource_name = 'renamed'").await;
    rig.advance(33);

    assert_eq!(new.request(1).await.body, old.request(1).await.body);
    let delivery = rig.acme.delivery("a", "success", 2).await;
    assert_eq!(
        (
            &delivery["lastError"],
            &delivery["errorCode"],
            &delivery["responseCode"]
        ),
        (&json!(null), &json!(null), &json!(200))
    );
}

#[tokio::test]
async fn a_backlog_larger_than_a_lane_arrives_whole_and_once() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Hang).await;
    for _ in 0..3 {
        rig.acme
            .post("/api/events", json!(vec![json!({"type": "t"}); 1000]))
            .await
            .is(202);
    }
    receiver.reply(Reply::Status(204));
    receiver.wait_for(3000).await;
    rig.acme.count_reaches("a", "pending", 0).await;

    let sequence = |request: &crate::rig::Received| {
        request.header("x-tidings-sequence").parse::<u32>().unwrap()
    };
    let mut sequences: Vec<_> = receiver.received().iter().map(sequence).collect();
    sequences.sort();
    assert!(sequences.into_iter().eq(2..=3001));
}
