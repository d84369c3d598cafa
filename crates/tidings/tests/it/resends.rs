//! Resends, which make one more attempt of a delivery, outside its retry schedule.

use serde_json::{Value, json};

use crate::harness::{Receiver, Reply, TestServer};

fn response_codes(delivery: &Value) -> Vec<Value> {
    delivery["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["responseCode"].clone())
        .collect()
}

#[tokio::test]
async fn a_resend_has_the_same_id_and_body_and_its_failure_does_not_undo_success() {
    let server = TestServer::start("").await;
    let receiver = server
        .add_receiver("a", Reply::Body(200, "fine".into()))
        .await;
    server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;

    receiver.set_reply(Reply::Status(500));
    server
        .acme
        .update_endpoint("a", json!({"format": "raw"}))
        .await;
    server.acme.resend("a", &delivery).await.expect_status(202);

    let resent = server.acme.wait_for_delivery("a", "success", 2).await;
    assert_eq!(response_codes(&resent), [200, 500]);
    assert_eq!(resent["attempts"][0], delivery["attempts"][0]);
    assert_eq!(resent["responseCode"], 200);
    assert_eq!(resent["lastError"], Value::Null);

    let first = receiver.nth_request(1).await;
    let second = receiver.nth_request(2).await;
    assert_eq!(first.header("webhook-id"), second.header("webhook-id"));
    assert_eq!(first.body, second.body);

    // The failed resend is not retried.
    server.advance_secs(3600);
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn a_resend_of_a_failed_delivery_leaves_its_schedule_whole_and_can_end_an_exhausted_one() {
    let server = TestServer::start("retry_delays = ['10s']").await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;

    server.acme.resend("a", &delivery).await.expect_status(202);
    assert_eq!(
        server.acme.wait_for_delivery("a", "failed", 2).await["maxAttempts"],
        3
    );

    server.advance_secs(12);
    server.acme.wait_for_delivery("a", "exhausted", 3).await;

    receiver.set_reply(Reply::Status(502));
    server.acme.resend("a", &delivery).await.expect_status(202);
    let exhausted = server.acme.wait_for_delivery("a", "exhausted", 4).await;
    assert_eq!(exhausted["responseCode"], 502);

    receiver.set_reply(Reply::Status(204));
    server.acme.resend("a", &delivery).await.expect_status(202);
    let succeeded = server.acme.wait_for_delivery("a", "success", 5).await;
    assert_eq!(response_codes(&succeeded), [500, 500, 500, 502, 204]);
}

#[tokio::test]
async fn a_resend_skips_the_order_and_resending_the_first_delivery_unblocks_the_others() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    server.acme.publish_many(4).await;
    let first = server
        .acme
        .wait_for_deliveries("a", "failed", 1)
        .await
        .remove(0);

    receiver.set_reply(Reply::Status(204));
    let newest = server.acme.list_deliveries("a", "").await.remove(0);
    server.acme.resend("a", &newest).await.expect_status(202);
    server.acme.wait_for_delivery("a", "success", 1).await;

    server.acme.resend("a", &first).await.expect_status(202);
    server.acme.wait_for_deliveries("a", "success", 4).await;
    assert_eq!(receiver.sequences(), [2, 5, 2, 3, 4]);
}

#[tokio::test]
async fn a_resend_waits_out_a_pause_and_a_restart() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("a", Reply::Status(204)).await;
    server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;

    server
        .acme
        .update_endpoint("a", json!({"paused": true}))
        .await;
    server.acme.resend("a", &delivery).await.expect_status(202);

    let server = server.restart("").await;

    server
        .acme
        .update_endpoint("a", json!({"paused": false}))
        .await;
    server.acme.wait_for_delivery("a", "success", 2).await;
}

#[tokio::test]
async fn resend_and_replay_are_refused_when_nothing_could_be_sent() {
    let server = TestServer::start("retention = '20s'\n[plans.free]\nwebhooks = false").await;
    let _receiver = server.add_receiver("a", Reply::Status(500)).await;
    server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("a", "failed", 1).await;
    server.advance_secs(33);
    server.acme.wait_for_delivery("a", "exhausted", 1).await;

    let answer = server.acme.resend("a", &delivery).await;
    assert!(answer.expect_problem(409, "conflict").contains("expired"));

    let assert_both_rejected = async |status, code| {
        let resend = server.acme.resend("a", &delivery).await;
        resend.expect_problem(status, code);

        let range = json!({"since": "2026-01-01T00:00:00Z"});
        let replay = server.acme.post("/api/webhooks/a/replays", range).await;
        replay.expect_problem(status, code);
    };

    server
        .acme
        .update_endpoint("a", json!({"active": false}))
        .await;
    assert_both_rejected(409, "conflict").await;

    server
        .operator
        .put("/api/organizations/acme", json!({"planId": "free"}))
        .await
        .expect_status(200);
    assert_both_rejected(403, "plan_required").await;
}
