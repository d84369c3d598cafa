//! Test sends, which send an endpoint an example event on request and store nothing.

use serde_json::{Value, json};

use crate::harness::{Receiver, Reply, SECRET, TestServer, as_str};

#[tokio::test]
async fn a_test_sends_the_example_once_and_leaves_no_trace() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Body(410, "no".into())).await;
    let event_type = json!({"example": {"total": 12}});
    server
        .operator
        .put("/api/event-types/invoice.paid", event_type)
        .await
        .expect_status(201);
    server
        .acme
        .put("/api/resources/r?publish=false", json!({}))
        .await
        .expect_status(201);
    let fields = json!({"eventTypes": ["invoice.*"], "resourceId": "r", "paused": true});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;

    let attempt = server
        .acme
        .post("/api/webhooks/a/test", json!({}))
        .await
        .expect_status(200);

    assert_eq!(attempt["responseCode"], 410);
    assert_eq!(attempt["responseBody"], "no");
    assert!(as_str(&attempt["error"]).contains("410"));

    let request = receiver.nth_request(1).await;
    assert!(request.is_signed_with(SECRET));
    assert_eq!(request.header("x-tidings-test"), "true");
    let body = request.json();
    assert_eq!(body["type"], "invoice.paid");
    assert_eq!(body["data"], json!({"total": 12}));
    assert_eq!(body["resource"]["id"], "r");

    server.advance_secs(3600);
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);
    assert_eq!(server.acme.list_deliveries("a", "").await.len(), 0);
    let endpoint = server.acme.get_endpoint("a").await;
    assert_eq!(endpoint["health"]["failingSince"], Value::Null);
    assert_eq!(server.acme.publish("t").await["sequence"], 2);
}

#[tokio::test]
async fn a_test_has_the_endpoints_format_and_a_type_that_can_go_out() {
    let server = TestServer::start("preset = 'skribly'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    server
        .acme
        .create_endpoint("tracker", &receiver.url("/"), json!({"format": "tracker"}))
        .await;
    server
        .acme
        .create_endpoint("cloud", &receiver.url("/"), json!({}))
        .await;
    let send_test = async |endpoint: &str, event_type: &str| {
        let path = format!("/api/webhooks/{endpoint}/test");
        server.acme.post(&path, json!({"type": event_type})).await
    };

    let attempt = send_test("tracker", "comment.created")
        .await
        .expect_status(200);

    let request = receiver.nth_request(1).await;
    assert_eq!(attempt["error"], Value::Null);
    assert_eq!(request.json()["event"], "comment.created");
    assert_eq!(request.header("x-skribly-test"), "true");

    send_test("tracker", "project_created")
        .await
        .expect_invalid("type");
    send_test("cloud", "unknown").await.expect_invalid("type");
}

#[tokio::test]
async fn tests_are_limited_and_follow_the_plan() {
    let server = TestServer::start("[plans.free]\nwebhooks = false").await;
    let _receiver = server.add_receiver("a", Reply::Status(204)).await;
    let send_test = async || server.acme.post("/api/webhooks/a/test", json!({})).await;

    for _ in 0..6 {
        send_test().await.expect_status(200);
        server.advance_secs(5);
    }
    let over_limit = send_test().await;
    over_limit.expect_problem(429, "too_many_requests");
    assert_eq!(over_limit.headers["retry-after"], "30");

    server.advance_secs(30);
    send_test().await.expect_status(200);

    server
        .operator
        .put("/api/organizations/acme", json!({"suspended": true}))
        .await
        .expect_status(200);
    send_test().await.expect_problem(409, "conflict");

    server
        .operator
        .put("/api/organizations/acme", json!({"planId": "free"}))
        .await
        .expect_status(200);
    send_test().await.expect_problem(403, "plan_required");
}
