use serde_json::{Value, json};

use crate::rig::{Receiver, Reply, Rig, SECRET, text};

#[tokio::test]
async fn a_test_sends_the_example_once_and_leaves_no_trace() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Body(410, "no".into())).await,
    );
    rig.operator
        .put(
            "/api/event-types/invoice.paid",
            json!({"example": {"total": 12}}),
        )
        .await
        .is(201);
    rig.acme
        .put("/api/resources/r?publish=false", json!({}))
        .await
        .is(201);
    rig.acme
        .subscribe(
            "a",
            &receiver.url("/"),
            json!({"eventTypes": ["invoice.*"], "resourceId": "r", "paused": true}),
        )
        .await;

    let attempt = rig
        .acme
        .post("/api/webhooks/a/test", json!({}))
        .await
        .is(200);
    assert_eq!(
        (&attempt["responseCode"], &attempt["responseBody"]),
        (&json!(410), &json!("no"))
    );
    assert!(text(&attempt["error"]).contains("410"));
    let (request, body) = (receiver.request(1).await, receiver.request(1).await.json());
    assert!(request.is_signed_with(SECRET) && request.header("x-tidings-test") == "true");
    assert_eq!(
        (&body["type"], &body["data"], &body["resource"]["id"]),
        (&json!("invoice.paid"), &json!({"total": 12}), &json!("r"))
    );

    rig.advance(3600);
    rig.settle().await;
    assert_eq!(
        (receiver.count(), rig.acme.deliveries("a", "").await.len()),
        (1, 0)
    );
    assert_eq!(
        rig.acme.endpoint("a").await["health"]["failingSince"],
        Value::Null
    );
    assert_eq!(rig.acme.publish("t").await["sequence"], 2);
}

#[tokio::test]
async fn a_test_has_the_endpoints_format_and_a_type_that_can_go_out() {
    let (rig, receiver) = (
        Rig::start("preset = 'skribly'").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .subscribe("tracker", &receiver.url("/"), json!({"format": "tracker"}))
        .await;
    rig.acme
        .subscribe("cloud", &receiver.url("/"), json!({}))
        .await;
    let attempt = rig
        .acme
        .post(
            "/api/webhooks/tracker/test",
            json!({"type": "comment.created"}),
        )
        .await
        .is(200);
    let request = receiver.request(1).await;
    assert_eq!(
        (&attempt["error"], &request.json()["event"]),
        (&Value::Null, &json!("comment.created"))
    );
    assert_eq!(request.header("x-skribly-test"), "true");
    rig.acme
        .post(
            "/api/webhooks/tracker/test",
            json!({"type": "project_created"}),
        )
        .await
        .is_invalid("type");
    rig.acme
        .post("/api/webhooks/cloud/test", json!({"type": "unknown"}))
        .await
        .is_invalid("type");
}

#[tokio::test]
async fn tests_are_limited_and_follow_the_plan() {
    let rig = Rig::start("[plans.free]\nwebhooks = false").await;
    let (_receiver, test) = (rig.receiver("a", Reply::Status(204)).await, async || {
        rig.acme.post("/api/webhooks/a/test", json!({})).await
    });
    for _ in 0..6 {
        test().await.is(200);
        rig.advance(5);
    }
    let refused = test().await;
    refused.is_problem(429, "too_many_requests");
    assert_eq!(refused.headers["retry-after"], "30");
    rig.advance(30);
    test().await.is(200);

    rig.operator
        .put("/api/organizations/acme", json!({"suspended": true}))
        .await
        .is(200);
    test().await.is_problem(409, "conflict");
    rig.operator
        .put("/api/organizations/acme", json!({"planId": "free"}))
        .await
        .is(200);
    test().await.is_problem(403, "plan_required");
}
