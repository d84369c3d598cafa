use serde_json::json;

use crate::rig::{Receiver, Reply, Rig, eventually};

#[tokio::test]
async fn creating_and_deleting_are_announced_to_organization_endpoints_only() {
    let rig = Rig::start("resource_name = 'mailbox'").await;
    let all = rig.receiver("all", Reply::Status(204)).await;
    let mailbox =
        json!({"name": "Support", "attributes": {"zone": "eu", "address": "support@acme.example"}});
    rig.acme
        .put("/api/resources/support", mailbox)
        .await
        .is(201);
    let created = all.request(1).await;
    assert!(created.text().contains(
        r#"{"id":"support","name":"Support","zone":"eu","address":"support@acme.example"}"#
    ));
    assert_eq!(
        (&created.json()["type"], &created.json()["data"]),
        (&json!("mailbox_created"), &json!({}))
    );

    let narrowed = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe(
            "narrowed",
            &narrowed.url("/"),
            json!({"resourceId": "support"}),
        )
        .await;
    assert_eq!(
        rig.acme
            .put("/api/resources/support", json!({"name": "Help"}))
            .await
            .is(200)["attributes"]["zone"],
        "eu"
    );
    rig.acme.delete("/api/resources/support").await.is(204);
    let deleted = all.request(2).await.json();
    assert_eq!(
        (&deleted["type"], &deleted["mailbox"]["name"]),
        (&json!("mailbox_deleted"), &json!("Help"))
    );
    rig.settle().await;
    assert_eq!((all.count(), narrowed.count()), (2, 0));
}

#[tokio::test]
async fn publish_false_leaves_the_events_out() {
    let rig = Rig::start("").await;
    rig.acme
        .put("/api/resources/a?publish=false", json!({}))
        .await
        .is(201);
    rig.acme
        .delete("/api/resources/a?publish=false")
        .await
        .is(204);
    assert_eq!(rig.acme.publish("first").await["sequence"], 1);
    rig.acme
        .put("/api/resources/a?publish=no", json!({}))
        .await
        .is_invalid("publish");
}

#[tokio::test]
async fn deleting_a_resource_deletes_its_endpoints_and_cancels_their_retries() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(500)).await,
    );
    rig.acme.put("/api/resources/a", json!({})).await.is(201);
    rig.acme
        .subscribe("narrowed", &receiver.url("/"), json!({"resourceId": "a"}))
        .await;
    rig.acme
        .post("/api/events", json!({"type": "t", "resourceId": "a"}))
        .await
        .is(202);
    rig.acme.delivery("narrowed", "failed", 1).await;

    rig.acme.delete("/api/resources/a").await.is(204);
    rig.acme
        .get("/api/webhooks/narrowed")
        .await
        .is_problem(404, "not_found");
    rig.advance(3600);
    rig.settle().await;
    assert_eq!(receiver.count(), 1);
    eventually("the sweep", async || {
        (rig.rows("waiting") + rig.rows("attempts") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_late_event_carries_a_deleted_resource_as_it_last_was() {
    let rig = Rig::start("").await;
    rig.acme
        .put("/api/resources/a", json!({"name": "Last"}))
        .await
        .is(201);
    rig.acme.delete("/api/resources/a").await.is(204);
    let receiver = rig.receiver("all", Reply::Status(204)).await;

    rig.acme
        .post("/api/events", json!({"type": "t", "resourceId": "a"}))
        .await
        .is(202);
    assert_eq!(
        receiver.request(1).await.json()["resource"],
        json!({"id": "a", "name": "Last"})
    );
    rig.acme
        .get("/api/resources/a")
        .await
        .is_problem(404, "not_found");
    assert!(rig.acme.list("/api/resources").await.is_empty());
    rig.acme
        .try_subscribe("late", &receiver.url("/"), json!({"mailboxId": "a"}))
        .await
        .is_invalid("mailboxId");
    assert_eq!(
        rig.acme.put("/api/resources/a", json!({})).await.is(201)["name"],
        "a"
    );
}

#[tokio::test]
async fn attributes_are_flat_and_an_answer_can_be_sent_back() {
    let rig = Rig::start("").await;
    rig.acme
        .put("/api/resources/a", json!({"attributes": {"tags": []}}))
        .await
        .is_invalid("attributes.tags");
    rig.acme
        .put("/api/resources/a", json!({"attributes": {"id": "b"}}))
        .await
        .is_invalid("attributes.id");
    let bulky: serde_json::Map<_, _> = (0..5)
        .map(|name| (name.to_string(), "a".repeat(2000).into()))
        .collect();
    rig.acme
        .put("/api/resources/a", json!({"attributes": bulky}))
        .await
        .is_invalid("attributes");
    rig.acme
        .put("/api/resources/a%20b", json!({}))
        .await
        .is_invalid("id");
    let resource = rig
        .acme
        .put(
            "/api/resources/me@acme.example",
            json!({"attributes": {"n": 1}}),
        )
        .await
        .is(201);
    assert_eq!(
        rig.acme
            .put("/api/resources/me%40acme.example", resource.clone())
            .await
            .is(200),
        resource
    );
}
