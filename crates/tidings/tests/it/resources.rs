//! Resources: their attributes, the events that announce them, and what their deletion removes.

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer, eventually};

#[tokio::test]
async fn creating_and_deleting_are_announced_to_organization_endpoints_only() {
    let server = TestServer::start("resource_name = 'mailbox'").await;
    let all = server.add_receiver("all", Reply::Status(204)).await;

    let mailbox = json!({
        "name": "Support",
        "attributes": {"zone": "eu", "address": "support@acme.example"},
    });
    server
        .acme
        .put("/api/resources/support", mailbox)
        .await
        .expect_status(201);

    let created = all.nth_request(1).await;
    assert!(created.text().contains(
        r#"{"id":"support","name":"Support","zone":"eu","address":"support@acme.example"}"#
    ));
    assert_eq!(created.json()["type"], "mailbox_created");
    assert_eq!(created.json()["data"], json!({}));

    let narrowed = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"resourceId": "support"});
    server
        .acme
        .create_endpoint("narrowed", &narrowed.url("/"), fields)
        .await;
    let rename = json!({"name": "Help"});
    let renamed = server
        .acme
        .put("/api/resources/support", rename)
        .await
        .expect_status(200);
    assert_eq!(renamed["attributes"]["zone"], "eu");

    server
        .acme
        .delete("/api/resources/support")
        .await
        .expect_status(204);
    let deleted = all.nth_request(2).await.json();
    assert_eq!(deleted["type"], "mailbox_deleted");
    assert_eq!(deleted["mailbox"]["name"], "Help");

    server.wait_for_due_work().await;
    assert_eq!(all.count(), 2);
    assert_eq!(narrowed.count(), 0);
}

#[tokio::test]
async fn publish_false_leaves_the_events_out() {
    let server = TestServer::start("").await;

    server
        .acme
        .put("/api/resources/a?publish=false", json!({}))
        .await
        .expect_status(201);
    server
        .acme
        .delete("/api/resources/a?publish=false")
        .await
        .expect_status(204);

    assert_eq!(server.acme.publish("first").await["sequence"], 1);

    server
        .acme
        .put("/api/resources/a?publish=no", json!({}))
        .await
        .expect_invalid("publish");
}

#[tokio::test]
async fn deleting_a_resource_deletes_its_endpoints_and_cancels_their_retries() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    server
        .acme
        .put("/api/resources/a", json!({}))
        .await
        .expect_status(201);
    server
        .acme
        .create_endpoint("narrowed", &receiver.url("/"), json!({"resourceId": "a"}))
        .await;
    server
        .acme
        .post("/api/events", json!({"type": "t", "resourceId": "a"}))
        .await
        .expect_status(202);
    server.acme.wait_for_delivery("narrowed", "failed", 1).await;

    server
        .acme
        .delete("/api/resources/a")
        .await
        .expect_status(204);

    server
        .acme
        .get("/api/webhooks/narrowed")
        .await
        .expect_problem(404, "not_found");

    server.advance_secs(3600);
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);
    eventually("the sweep", async || {
        (server.count_rows("waiting") + server.count_rows("attempts") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_late_event_carries_a_deleted_resource_as_it_last_was() {
    let server = TestServer::start("").await;
    server
        .acme
        .put("/api/resources/a", json!({"name": "Last"}))
        .await
        .expect_status(201);
    server
        .acme
        .delete("/api/resources/a")
        .await
        .expect_status(204);
    let receiver = server.add_receiver("all", Reply::Status(204)).await;

    server
        .acme
        .post("/api/events", json!({"type": "t", "resourceId": "a"}))
        .await
        .expect_status(202);

    assert_eq!(
        receiver.nth_request(1).await.json()["resource"],
        json!({"id": "a", "name": "Last"})
    );

    server
        .acme
        .get("/api/resources/a")
        .await
        .expect_problem(404, "not_found");
    assert!(server.acme.list("/api/resources").await.is_empty());
    server
        .acme
        .try_create_endpoint("late", &receiver.url("/"), json!({"mailboxId": "a"}))
        .await
        .expect_invalid("mailboxId");

    let recreated = server
        .acme
        .put("/api/resources/a", json!({}))
        .await
        .expect_status(201);
    assert_eq!(recreated["name"], "a");
}

#[tokio::test]
async fn attributes_are_flat_and_an_answer_can_be_sent_back() {
    let server = TestServer::start("").await;

    server
        .acme
        .put("/api/resources/a", json!({"attributes": {"tags": []}}))
        .await
        .expect_invalid("attributes.tags");
    server
        .acme
        .put("/api/resources/a", json!({"attributes": {"id": "b"}}))
        .await
        .expect_invalid("attributes.id");

    let bulky: serde_json::Map<_, _> = (0..5)
        .map(|name| (name.to_string(), "a".repeat(2000).into()))
        .collect();
    server
        .acme
        .put("/api/resources/a", json!({"attributes": bulky}))
        .await
        .expect_invalid("attributes");

    server
        .acme
        .put("/api/resources/a%20b", json!({}))
        .await
        .expect_invalid("id");

    let fields = json!({"attributes": {"n": 1}});
    let created = server
        .acme
        .put("/api/resources/me@acme.example", fields)
        .await
        .expect_status(201);
    let escaped_path = "/api/resources/me%40acme.example";
    let sent_back = server
        .acme
        .put(escaped_path, created.clone())
        .await
        .expect_status(200);
    assert_eq!(sent_back, created);
}
