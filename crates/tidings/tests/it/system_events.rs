//! System events, which Tidings publishes about its own changes and failures, and the built-in
//! organization `operator`, which gets those that concern the operator.

mod failures;

use serde_json::{Value, json};

use crate::harness::{ApiClient, Receiver, Reply, SECRET, TestServer, as_str, field_values};

/// Lists the system events whose type matches `system.{pattern}`, oldest first.
async fn system_events(api: &ApiClient, pattern: &str) -> Vec<Value> {
    api.list_all(&format!("/api/events?after=0&type=system.{pattern}"))
        .await
}

/// Returns an event's type without its prefix `system.`.
fn short_type(event: &Value) -> &str {
    &as_str(&event["type"])["system.".len()..]
}

/// Returns the operator, acting in the built-in organization.
fn operator_organization(server: &TestServer) -> ApiClient {
    server.operator.with_header("x-organization-id", "operator")
}

#[tokio::test]
async fn each_change_is_an_event_and_an_audit_entry_with_its_author_and_no_secret() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let user = json!({"userId": "u", "role": "admin", "name": "Support"});
    let session = server
        .operator
        .post("/api/organizations/acme/sessions", user)
        .await;
    let admin = server.operator.with_bearer(as_str(&session["token"]));

    // An admin changes an endpoint. Neither the repeated edit nor the invalid one is a change.
    let header = |value| json!({"authHeader": {"name": "x-key", "value": value}});
    admin
        .create_endpoint("a", &receiver.url("/in?token=hush"), header("hush-1"))
        .await;
    admin
        .update_endpoint("a", json!({"paused": true, "description": null}))
        .await;
    admin.update_endpoint("a", json!({"paused": true})).await;
    admin.update_endpoint("a", header("hush-2")).await;
    admin
        .patch("/api/webhooks/a", json!({"maxConcurrency": 0}))
        .await
        .expect_status(422);
    let rotated = admin
        .post("/api/webhooks/a/rotate-secret", json!({}))
        .await
        .expect_status(200);
    admin.start_replay("a", json!({})).await;
    admin.delete("/api/webhooks/a").await.expect_status(204);

    // The operator creates a key, which creates and deletes a source before it is revoked.
    let fields = json!({"name": "CI", "scopes": ["source:manage"]});
    let key = server
        .operator
        .post("/api/organizations/acme/keys", fields)
        .await
        .expect_status(201);
    let key_holder = server.operator.with_bearer(as_str(&key["key"]));
    let fields = json!({"name": "Tracker", "scheme": "skribly", "secret": "hush-3"});
    let source = key_holder
        .post("/api/sources", fields)
        .await
        .expect_status(201);
    let source_path = format!("/api/sources/{}", as_str(&source["id"]));
    key_holder.delete(&source_path).await.expect_status(204);
    let key_path = format!("/api/organizations/acme/keys/{}", as_str(&key["id"]));
    server.operator.delete(&key_path).await.expect_status(204);

    server
        .operator
        .put("/api/organizations/acme", json!({"name": "Acme"}))
        .await
        .expect_status(200);

    let events = system_events(&admin, "*").await;
    let url = receiver.url("/in?token=***");
    let expected = json!([
        [
            "endpoint.created",
            format!("The endpoint {url} was created by Support.")
        ],
        [
            "endpoint.updated",
            format!("The endpoint {url} was changed by Support.")
        ],
        [
            "endpoint.updated",
            format!("The endpoint {url} was changed by Support.")
        ],
        [
            "endpoint.secret_rotated",
            format!("The secret of the endpoint {url} was rotated by Support.")
        ],
        [
            "replay.started",
            format!("A replay to {url} was started by Support.")
        ],
        [
            "endpoint.deleted",
            format!("The endpoint {url} was deleted by Support.")
        ],
        ["key.created", "The key CI was created."],
        ["source.created", "The source Tracker was created by CI."],
        ["source.deleted", "The source Tracker was deleted by CI."],
        ["key.revoked", "The key CI was revoked."],
        ["organization.updated", "The organization Acme was changed."],
    ]);
    let types_and_summaries: Value = events
        .iter()
        .map(|event| json!([short_type(event), event["summary"]]))
        .collect();
    assert_eq!(types_and_summaries, expected);
    for secret in [
        "hush",
        SECRET,
        as_str(&rotated["secret"]),
        as_str(&key["key"]),
    ] {
        assert!(!json!(events).to_string().contains(secret), "{secret}");
    }

    server.wait_for_readers().await;
    let mut entries = admin.list("/api/audit").await;
    entries.reverse();
    assert_eq!(
        field_values(&entries, "eventId"),
        field_values(&events, "id")
    );
    assert_eq!(
        entries[1]["changes"],
        json!({"paused": {"from": false, "to": true}})
    );
    assert_eq!(
        entries[2]["changes"],
        json!({"authHeader": {"from": "(hidden)", "to": "(hidden)"}})
    );
    assert_eq!(
        entries[1]["target"],
        json!({"type": "endpoint", "id": "a", "name": url.split('?').next()})
    );

    let author = |entry: &Value| json!([entry["actor"]["type"], entry["actor"]["id"]]);
    assert_eq!(author(&entries[1]), json!(["user", "u"]));
    assert_eq!(author(&entries[6]), json!(["operator", null]));
    assert_eq!(author(&entries[7]), json!(["key", key["id"]]));
}

#[tokio::test]
async fn a_change_whose_event_cannot_be_stored_is_not_made() {
    let server = TestServer::start("").await;
    server.store.execute_by_dialect(
        "CREATE TRIGGER refuse BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE events ADD CHECK (FALSE) NOT VALID",
    );

    server
        .acme
        .post("/api/sources", json!({"scheme": "standard"}))
        .await
        .expect_status(500);

    assert_eq!(server.acme.list("/api/sources").await.len(), 0);
}

#[tokio::test]
async fn without_audit_read_system_events_are_seen_nowhere_and_cannot_be_sent_anywhere() {
    let server = TestServer::start("preset = 'broodnet'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = receiver.url("/");
    let scopes = [
        "event:read",
        "webhook:create",
        "webhook:read",
        "webhook:manage",
    ];
    let key = server.operator.client_with_new_key("acme", &scopes).await;
    key.create_endpoint("star", &url, json!({})).await;

    // The key cannot subscribe to system events, and `*` does not take them.
    let system_types = json!({"eventTypes": ["system.endpoint.*"]});
    key.try_create_endpoint("own", &url, system_types.clone())
        .await
        .expect_problem(403, "forbidden");
    let unknown_type = json!({"eventTypes": ["system.none"]});
    server
        .acme
        .try_create_endpoint("own", &url, unknown_type)
        .await
        .expect_invalid("eventTypes");

    server.acme.create_endpoint("own", &url, system_types).await;
    let delivery = server.acme.wait_for_delivery("own", "success", 1).await;
    assert_eq!(delivery["payload"]["data"]["endpoint"]["id"], "own");
    assert_eq!(server.acme.list_deliveries("star", "").await.len(), 0);
    key.delete("/api/webhooks/own")
        .await
        .expect_problem(403, "forbidden");

    // The key finds them in no list, even once the endpoint no longer takes them.
    server
        .acme
        .update_endpoint("own", json!({"eventTypes": ["*"]}))
        .await;
    server.wait_for_readers().await;
    for list in [
        "events",
        "events?type=system.*",
        "events?subject=own",
        "search?q=own",
        "webhooks/own/deliveries",
    ] {
        let path = format!("/api/{list}");
        assert!(key.list(&path).await.is_empty(), "{list}");
        assert!(!server.acme.list(&path).await.is_empty(), "{list}");
    }
    assert!(server.acme.list("/api/feed").await.is_empty());
    assert!(server.acme.list("/api/events?type=*").await.is_empty());

    // The key cannot read, resend or replay the delivery of one.
    let delivery_path = format!("/api/webhooks/own/deliveries/{}", as_str(&delivery["id"]));
    key.get(&delivery_path)
        .await
        .expect_problem(404, "not_found");
    key.resend("own", &delivery)
        .await
        .expect_problem(404, "not_found");
    for (caller, queued) in [(&key, 0), (&server.acme, 1)] {
        let replay = caller
            .start_replay("own", json!({"include": ["success"]}))
            .await;
        assert_eq!(caller.wait_for_replay(&replay).await, queued);
    }

    // The key cannot redirect an endpoint that still has a system event waiting.
    server
        .acme
        .update_endpoint("own", json!({"eventTypes": ["system.*"], "paused": true}))
        .await;
    server
        .acme
        .update_endpoint("own", json!({"eventTypes": ["*"]}))
        .await;
    key.patch("/api/webhooks/own", json!({"url": receiver.url("/theirs")}))
        .await
        .expect_problem(403, "forbidden");
}

#[tokio::test]
async fn the_operators_organization_is_built_in_and_records_the_operators_changes() {
    const SETTINGS: &str =
        "default_plan = 'free'\n[plans.free]\nwebhooks = false\n[event_types.known]\nsummary = 'a'";
    let server = TestServer::start(SETTINGS).await.restart(SETTINGS).await;

    for (path, change) in [
        ("plans/p", json!({"maxEndpoints": 3})),
        ("event-types/t", json!({"audit": true})),
        ("organizations/o", json!({"slug": "s"})),
    ] {
        let path = format!("/api/{path}");
        server
            .operator
            .put(&path, json!({}))
            .await
            .expect_status(201);
        server.operator.put(&path, change).await.expect_status(200);
        server.operator.delete(&path).await.expect_status(204);
    }

    let key = server
        .operator
        .post("/api/operator-keys", json!({"scopes": ["event:read"]}))
        .await
        .expect_status(201);
    server
        .operator
        .delete(&format!("/api/operator-keys/{}", as_str(&key["id"])))
        .await
        .expect_status(204);

    let events = system_events(&operator_organization(&server), "*").await;
    let expected = "event_type.created plan.created organization.created \
        plan.created plan.updated plan.deleted \
        event_type.created event_type.updated event_type.deleted \
        organization.created organization.updated organization.deleted \
        key.created key.revoked";
    let types: Vec<_> = events.iter().map(short_type).collect();
    assert_eq!(types.join(" "), expected);

    assert!(
        events
            .iter()
            .all(|event| as_str(&event["summary"]).starts_with("The ")),
        "{events:?}"
    );
    assert_eq!(
        events[4]["data"]["changes"],
        json!({"maxEndpoints": {"from": null, "to": 3}})
    );

    // The built-in organization is not listed, cannot be deleted, and is not on the default plan.
    assert_eq!(
        field_values(&server.operator.list("/api/organizations").await, "id"),
        json!(["acme"])
    );

    server
        .operator
        .delete("/api/organizations/operator")
        .await
        .expect_problem(409, "conflict");

    operator_organization(&server)
        .create_endpoint("on-no-plan", "http://127.0.0.1:9/", json!({"paused": true}))
        .await;
}
