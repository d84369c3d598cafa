//! The catalog of event types, as the API and the configuration file set it.

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer};

const UNUSED_URL: &str = "https://127.0.0.1:1/unused";

#[tokio::test]
async fn a_strict_catalog_rejects_unknown_types_until_they_are_added() {
    let server = TestServer::start("strict_catalog = true").await;
    let operator = &server.operator;
    let acme = &server.acme;
    let path = "/api/event-types/invoice.paid";
    let event = json!({"type": "invoice.paid"});

    // An unknown type can be neither published nor subscribed to.
    acme.post("/api/events", event.clone())
        .await
        .expect_invalid("type");
    for pattern in ["invoice.paid", "invoice.*"] {
        let fields = json!({"eventTypes": [pattern]});
        let answer = acme.try_create_endpoint("a", UNUSED_URL, fields).await;
        answer.expect_invalid("eventTypes");
    }

    let fields = json!({"description": "Paid.", "example": {"total": 5}});
    let entry = operator.put(path, fields).await.expect_status(201);
    assert_eq!(entry["example"], json!({"total": 5}));
    assert_eq!(entry["organizationOnly"], false);
    assert_eq!(
        operator.put(path, entry.clone()).await.expect_status(200),
        entry
    );
    let unrelated_key = operator
        .client_with_new_key("acme", &["inbox:manage"])
        .await;
    assert_eq!(unrelated_key.list("/api/event-types").await, [entry]);

    // Both work for as long as the type is in the catalog.
    acme.publish("invoice.paid").await;
    acme.create_endpoint("a", UNUSED_URL, json!({"eventTypes": ["invoice.*"]}))
        .await;

    operator.delete(path).await.expect_status(204);
    acme.post("/api/events", event).await.expect_invalid("type");

    let reserved = operator
        .put("/api/event-types/system.mine", json!({}))
        .await;
    reserved.expect_invalid("name");
}

#[tokio::test]
async fn a_type_made_organization_only_stops_reaching_resource_endpoints() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    server
        .acme
        .put("/api/resources/r", json!({}))
        .await
        .expect_status(201);
    let fields = json!({"resourceId": "r", "eventTypes": ["t"]});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    let event = json!({"type": "t", "resourceId": "r"});
    let before = server.acme.post("/api/events", event.clone()).await;
    assert_eq!(before["deliveries"], 1);

    server
        .operator
        .put("/api/event-types/t", json!({"organizationOnly": true}))
        .await
        .expect_status(201);

    let after = server.acme.post("/api/events", event).await;
    assert_eq!(after["deliveries"], 0);
}

/// Returns a configuration file that has an event type and a plan of each name, all marked with
/// `version`.
fn file_with_types_and_plans(version: u32, names: [&str; 3]) -> String {
    let tables = names.map(|name| {
        format!(
            "[event_types.{name}]\n\
             description = 'v{version}'\n\
             [plans.{name}]\n\
             max_endpoints = {version}\n"
        )
    });
    tables.concat()
}

#[tokio::test]
async fn types_and_plans_follow_the_file_but_what_the_api_set_wins() {
    let first_file = file_with_types_and_plans(1, ["kept", "set", "dropped"]);
    let server = TestServer::start(&first_file).await;
    server
        .operator
        .put("/api/event-types/set", json!({"description": "mine"}))
        .await
        .expect_status(200);
    server
        .operator
        .put("/api/plans/set", json!({"maxEndpoints": 9}))
        .await
        .expect_status(200);

    let second_file = file_with_types_and_plans(2, ["kept", "set", "added"]);
    let server = server.restart(&second_file).await;

    let operator = &server.operator;
    for (name, description, max_endpoints) in [
        ("kept", json!("v2"), json!(2)),
        ("set", json!("mine"), json!(9)),
        ("added", json!("v2"), json!(2)),
        ("dropped", json!(null), json!(null)),
    ] {
        let event_type = operator.get(&format!("/api/event-types/{name}")).await;
        assert_eq!(event_type["description"], description);
        let plan = operator.get(&format!("/api/plans/{name}")).await;
        assert_eq!(plan["maxEndpoints"], max_endpoints);
    }
}

#[tokio::test]
async fn each_edit_is_in_force_at_once_and_leaves_the_other_types_as_they_are() {
    let server = TestServer::start("").await;
    let operator = &server.operator;
    let requiring = |field: &str| json!({"schema": {"required": [field]}});
    let status_of = async |event_type: &str, field: &str| {
        let event = json!({"type": event_type, "data": {field: 1}});
        server.acme.post("/api/events", event).await.status
    };
    let other = operator.put("/api/event-types/other", requiring("x")).await;
    other.expect_status(201);

    // The clock stands still, so every edit has the same `updatedAt`.
    let path = "/api/event-types/edited";
    for (field, is_deleted_first) in [("a", false), ("b", false), ("c", true)] {
        if is_deleted_first {
            operator.delete(path).await.expect_status(204);
        }
        operator.put(path, requiring(field)).await;

        assert_eq!(status_of("edited", field).await, 202);
        assert_eq!(status_of("edited", "x").await, 422);
        assert_eq!(status_of("other", field).await, 422);
    }
}

#[tokio::test]
async fn the_first_events_after_a_restart_are_checked_against_their_schemas() {
    let server = TestServer::start("").await;
    for name in ["a", "b", "c"] {
        let path = format!("/api/event-types/{name}");
        let fields = json!({"schema": {"required": [name]}});
        server.operator.put(&path, fields).await.expect_status(201);
    }

    let server = server.restart("").await;

    let batch = json!([{"type": "a", "data": {"a": 1}}, {"type": "b", "data": {}}]);
    let response = server.acme.post("/api/events", batch).await;
    assert!(response.expect_problem(422, "invalid").contains("data.b"));
    let large = json!({"type": "c", "data": {"text": "x".repeat(100_000)}});
    let response = server.acme.post("/api/events", large).await;
    response.expect_invalid("data.c");
}
