//! Events are routed before their transaction, and must still go where the settings and the facts
//! of their commit say.

use serde_json::{Value, json};

use crate::harness::{ApiClient, TestServer, field_values};

const URL: &str = "http://127.0.0.1:9/";

async fn create_paused(api: &ApiClient, id: &str, filter: Value) {
    api.create_endpoint(id, URL, json!({"paused": true, "filter": filter}))
        .await;
}

async fn event_ids(api: &ApiClient, endpoint: &str) -> Value {
    field_values(&api.list_deliveries(endpoint, "").await, "eventId")
}

#[tokio::test]
async fn a_filter_sees_the_fields_that_only_the_commit_fills_in() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let entry = json!({"summary": "Number {{ sequence }} of {{ data.kind }}"});
    server
        .operator
        .put("/api/event-types/t", entry)
        .await
        .expect_status(201);
    acme.put("/api/resources/r", json!({"name": "Red"}))
        .await
        .expect_status(201);
    // Each of the five endpoints takes a sequence too.
    let first = acme.publish_event(json!({"type": "u"})).await + 6;
    let now = json!(server.now());

    create_paused(
        acme,
        "sequence",
        json!({"/sequence": [first + 1], "/data/kind": ["x"]}),
    )
    .await;
    create_paused(
        acme,
        "summary",
        json!({"/summary": [format!("Number {} of y", first + 2)]}),
    )
    .await;
    create_paused(acme, "id", json!({"/id": ["1"], "/receivedAt": [now]})).await;
    create_paused(acme, "resource", json!({"/resource/name": ["Red"]})).await;
    create_paused(
        acme,
        "neither",
        json!({"/sequence": [first], "/data/kind": ["y"]}),
    )
    .await;
    let batch = json!([
        {"type": "t", "id": "1", "data": {"kind": "x"}},
        {"type": "t", "id": "2", "data": {"kind": "x"}},
        {"type": "t", "id": "3", "data": {"kind": "y"}, "resourceId": "r"},
    ]);
    let accepted = acme.post("/api/events", batch).await.expect_status(202);

    assert_eq!(
        field_values(accepted["data"].as_array().unwrap(), "deliveries"),
        json!([1, 1, 2])
    );
    for (endpoint, expected) in [
        ("sequence", json!(["2"])),
        ("summary", json!(["3"])),
        ("id", json!(["1"])),
        ("resource", json!(["3"])),
        ("neither", json!([])),
    ] {
        assert_eq!(event_ids(acme, endpoint).await, expected, "{endpoint}");
    }
}

#[tokio::test]
async fn a_batch_with_many_conditions_on_resources_is_routed_by_each_events_own() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    for id in ["usual", "rare"] {
        let resource = json!({"attributes": {"kind": id}});
        acme.put(&format!("/api/resources/{id}"), resource)
            .await
            .expect_status(201);
    }
    for number in 0..20 {
        create_paused(
            acme,
            &format!("e{number}"),
            json!({"/resource/kind": ["rare"]}),
        )
        .await;
    }

    let event = |number: usize| {
        let resource = if number % 400 == 7 { "rare" } else { "usual" };
        json!({"type": "t", "id": number.to_string(), "resourceId": resource})
    };
    let batch: Vec<_> = (0..1000).map(event).collect();
    acme.post("/api/events", json!(batch))
        .await
        .expect_status(202);

    assert_eq!(event_ids(acme, "e19").await, json!(["807", "407", "7"]));
    assert_eq!(server.count_rows("waiting"), 3 * 20);
}

/// Changing the store behind the server's back stands for a change that commits between a request's
/// routing and its transaction.
#[tokio::test]
async fn a_request_goes_by_the_settings_of_its_commit_and_not_by_those_it_was_routed_by() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    for id in ["kept", "dropped", "changed"] {
        create_paused(acme, id, json!({"/data/n": [1]})).await;
    }
    let change_behind = |id: &str, assignment: &str| {
        server.store.execute_sql(&format!(
            "UPDATE streams SET version = version + 1 WHERE organization = 1;
             UPDATE endpoints SET {assignment},
                 revision = (SELECT version FROM streams WHERE organization = 1) WHERE id = '{id}'"
        ));
    };
    change_behind("dropped", "active = FALSE");

    // The small request is routed again within its transaction, and the large one outside.
    for (size, wanted) in [(4, 2), (1000, 3)] {
        change_behind(
            "changed",
            &format!(r#"event_filter = '{{"/data/n": [{wanted}]}}'"#),
        );
        let event = |n: usize| json!({"type": "t", "id": format!("{n}/{size}"), "data": {"n": n}});
        let batch: Vec<_> = (0..size).map(event).collect();
        acme.post("/api/events", json!(batch))
            .await
            .expect_status(202);
    }

    assert_eq!(event_ids(acme, "kept").await, json!(["1/1000", "1/4"]));
    assert_eq!(event_ids(acme, "changed").await, json!(["3/1000", "2/4"]));
    assert_eq!(event_ids(acme, "dropped").await, json!([]));
}
