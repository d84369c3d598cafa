//! Who may pull, and what a pull endpoint may be given.

use serde_json::json;

use super::start;
use crate::harness::{Worker, as_str};

#[tokio::test]
async fn a_pull_endpoint_has_no_url_keeps_its_type_and_can_be_sent_back() {
    let (server, worker) = start(json!({})).await;
    let endpoint = server.acme.get_endpoint("a").await;
    let shown = json!([
        endpoint["type"],
        endpoint["url"],
        endpoint["maxConcurrency"],
        endpoint["pullToken"]
    ]);
    assert_eq!(shown, json!(["pull", null, 1024, null]));
    server.acme.update_endpoint("a", endpoint).await;

    for (field, value) in [
        ("type", json!("webhook")),
        ("url", json!("http://127.0.0.1:1/")),
        ("authHeader", json!({"name": "X-Key", "value": "v"})),
        ("batch", json!({"maxEvents": 2})),
    ] {
        server
            .acme
            .patch("/api/webhooks/a", json!({field: value}))
            .await
            .expect_invalid(field);
    }
    server
        .acme
        .post("/api/webhooks/a/test", json!({}))
        .await
        .expect_problem(409, "conflict");

    server
        .acme
        .create_endpoint("pushed", "http://127.0.0.1:1/", json!({}))
        .await;
    server
        .acme
        .post("/api/webhooks/pushed/receive", json!({}))
        .await
        .expect_problem(409, "conflict");
    assert!(!server.store.contains_text(&worker.token));
}

#[tokio::test]
async fn a_token_reaches_only_the_four_routes_of_its_own_endpoint() {
    let (server, worker) = start(json!({})).await;
    server.acme.create_pull_endpoint("b", json!({})).await;
    let other = server.operator.create_organization("other").await;
    let same_id = other.create_pull_endpoint("a", json!({})).await;
    server.acme.publish("t").await;

    worker
        .api
        .post("/api/webhooks/b/receive", json!({}))
        .await
        .expect_status(404);
    for path in [
        "/api/webhooks/a",
        "/api/webhooks/a/deliveries",
        "/api/events",
        "/api/event-types",
    ] {
        assert!(
            worker
                .api
                .get(path)
                .await
                .expect_problem(401, "unauthorized")
                .contains("pull token")
        );
    }
    worker
        .api
        .post("/api/webhooks/a/rotate-secret", json!({}))
        .await
        .expect_status(401);

    assert!(same_id.take().await.is_empty());
    let leased = worker.take().await;
    assert_eq!(same_id.settle("ack", &leased, json!({})).await, 1);
    worker.ack(&leased).await;
}

#[tokio::test]
async fn pulling_and_getting_a_token_need_the_right_to_read_events() {
    let (server, _) = start(json!({})).await;
    let manager = server
        .operator
        .client_with_new_key("acme", &["webhook:create", "webhook:manage"])
        .await;
    let reader = server
        .operator
        .client_with_new_key("acme", &["webhook:manage", "event:read"])
        .await;

    let fields = json!({"type": "pull", "eventTypes": ["*"]});
    for (path, body) in [
        ("", fields),
        ("/a/rotate-secret", json!({})),
        ("/a/receive", json!({})),
    ] {
        let refused = manager.post(&format!("/api/webhooks{path}"), body).await;
        assert!(
            refused
                .expect_problem(403, "forbidden")
                .contains("event:read")
        );
    }

    server.acme.publish("t").await;
    let received = reader
        .post("/api/webhooks/a/receive", json!({}))
        .await
        .expect_status(200);
    assert_eq!(received["data"][0]["type"], "t");
}

#[tokio::test]
async fn a_backlog_of_system_events_is_closed_to_whoever_may_not_see_them() {
    let (server, worker) = start(json!({"eventTypes": ["system.*"]})).await;
    let reader = server
        .operator
        .client_with_new_key("acme", &["webhook:manage", "event:read"])
        .await;
    reader
        .post("/api/webhooks/a/receive", json!({}))
        .await
        .expect_status(403);

    server
        .acme
        .update_endpoint("a", json!({"eventTypes": ["*"]}))
        .await;

    reader
        .post("/api/webhooks/a/receive", json!({}))
        .await
        .expect_status(403);
    reader
        .post("/api/webhooks/a/rotate-secret", json!({}))
        .await
        .expect_status(403);
    assert_eq!(worker.take().await[0]["attempt"], 1);
}

#[tokio::test]
async fn a_rotation_ends_the_old_token_after_its_grace_and_keeps_the_leases() {
    let (server, first) = start(json!({})).await;
    let rotate = async |fields| {
        let endpoint = server
            .acme
            .post("/api/webhooks/a/rotate-secret", fields)
            .await
            .expect_status(200);
        Worker::new(&server.operator, "a", as_str(&endpoint["pullToken"]))
    };
    server.acme.publish("t").await;
    let leased = first.take().await;

    let second = rotate(json!({"graceSeconds": 10})).await;
    server.advance_secs(9);
    first.call("receive", json!({})).await.expect_status(200);
    server.advance_secs(1);
    first.call("receive", json!({})).await.expect_status(401);

    // A request that is waiting is refused too, and is handed nothing.
    let waiting = second.call("receive", json!({"waitSeconds": 30}));
    let (waited, third) = tokio::join!(waiting, rotate(json!({})));
    waited.expect_status(401);
    third.ack(&leased).await;

    server
        .acme
        .delete("/api/webhooks/a")
        .await
        .expect_status(204);
    third.call("receive", json!({})).await.expect_status(401);
}
