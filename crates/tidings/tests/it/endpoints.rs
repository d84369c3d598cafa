//! Creating, editing and deleting endpoints, and what each change does to deliveries.

mod secrets;

use base64::prelude::*;
use serde_json::json;

use crate::harness::{Receiver, Reply, SECRET, TestServer, as_str, eventually};

/// The URL of endpoints to which nothing is sent.
const UNUSED_URL: &str = "https://127.0.0.1:1/unused";

#[tokio::test]
async fn a_new_endpoint_has_its_defaults_and_shows_its_secret_once() {
    let server = TestServer::start("").await;

    let fields = json!({"url": UNUSED_URL, "eventTypes": ["t"]});
    let mut created = server
        .acme
        .post("/api/webhooks", fields)
        .await
        .expect_status(201);

    let secret = created.as_object_mut().unwrap().remove("secret").unwrap();
    let encoded = as_str(&secret).strip_prefix("whsec_").unwrap();
    assert_eq!(BASE64_STANDARD.decode(encoded).unwrap().len(), 32);
    assert!(!server.store.contains_text(encoded));

    let expected = json!({
        "id": created["id"],
        "type": "webhook",
        "url": UNUSED_URL,
        "eventTypes": ["t"],
        "resourceId": null,
        "mailboxId": null,
        "description": null,
        "active": true,
        "authHeaderName": null,
        "format": "standard",
        "signatures": ["standard"],
        "retry": null,
        "disabledReason": null,
        "paused": false,
        "ordered": false,
        "orderBy": null,
        "batch": null,
        "replayOnRecovery": false,
        "filter": null,
        "publicKey": null,
        "rateLimitPerSecond": null,
        "health": {
            "waiting": 0,
            "oldestWaitingAt": null,
            "lastSuccessAt": null,
            "failingSince": null,
            "pausedUntil": null,
        },
        "maxConcurrency": 64,
        "createdAt": "2026-07-18T10:00:00.000Z",
        "updatedAt": "2026-07-18T10:00:00.000Z",
    });
    assert_eq!(created, expected);
    assert_eq!(
        server.acme.get_endpoint(as_str(&created["id"])).await,
        expected
    );
    assert_eq!(
        server.acme.get("/api/webhooks").await.expect_status(200),
        json!({"data": [expected], "hasMore": false, "nextCursor": null})
    );
}

#[tokio::test]
async fn an_invalid_field_is_named_and_nothing_is_created() {
    let server = TestServer::start("").await;

    for (fields, invalid_field) in [
        (json!({"url": null}), "url"),
        (json!({"url": "ftp://127.0.0.1/"}), "url"),
        (json!({"eventTypes": []}), "eventTypes"),
        (json!({"eventTypes": "t"}), "eventTypes"),
        (json!({"eventTypes": ["email_*"]}), "eventTypes"),
        (json!({"eventTypes": vec!["t"; 257]}), "eventTypes"),
        (json!({"event_types": ["t"]}), "event_types"),
        (json!({"id": "a/b"}), "id"),
        (json!({"resourceId": "never"}), "resourceId"),
        (json!({"description": "a\0b"}), "description"),
        (json!({"active": "yes"}), "active"),
        (json!({"secret": "fifteen letters"}), "secret"),
        (json!({"secret": "whsec_this is not base64"}), "secret"),
        (json!({"format": "xml"}), "format"),
        (json!({"signatures": []}), "signatures"),
        (json!({"maxConcurrency": 0}), "maxConcurrency"),
        (json!({"maxConcurrency": 1025}), "maxConcurrency"),
        (
            json!({"retry": {"delaysSeconds": [0]}}),
            "retry.delaysSeconds",
        ),
        (
            json!({"retry": {"delaysSeconds": [-1]}}),
            "retry.delaysSeconds",
        ),
        (
            json!({"retry": {"delaysSeconds": vec![1; 21]}}),
            "retry.delaysSeconds",
        ),
        (
            json!({"retry": {"timeoutSeconds": 61}}),
            "retry.timeoutSeconds",
        ),
        (json!({"authHeader": {"name": "X-Key"}}), "authHeader.value"),
        (
            json!({"authHeader": {"name": "X Key", "value": "v"}}),
            "authHeader.name",
        ),
        (
            json!({"authHeader": {"name": "X-Key", "value": "v\r\nX-Other: w"}}),
            "authHeader.value",
        ),
    ] {
        let answer = server
            .acme
            .try_create_endpoint("a", UNUSED_URL, fields)
            .await;
        answer.expect_invalid(invalid_field);
    }

    let answer = server.acme.post("/api/webhooks", json!({})).await;
    assert_eq!(
        answer["errors"],
        json!({"url": ["is required"], "eventTypes": ["is required"]})
    );
    assert!(server.acme.list("/api/webhooks").await.is_empty());
}

#[tokio::test]
async fn transport_and_delivery_headers_are_rejected_in_any_case() {
    let server = TestServer::start("brand = 'Broodnet'").await;
    let names = "hOsT Content-Type content-length Transfer-Encoding Connection Keep-Alive TE \
                 Trailer Upgrade Expect Proxy-Authorization Forwarded User-Agent WEBHOOK-ID ce-id \
                 X-Forwarded-For X-BROODNET-Event X-Skribly-Signature X-Skryba-Event";

    for name in names.split_whitespace() {
        let fields = json!({"authHeader": {"name": name, "value": "v"}});
        let answer = server
            .acme
            .try_create_endpoint("a", UNUSED_URL, fields)
            .await;
        answer.expect_invalid("authHeader.name");
    }
}

#[tokio::test]
async fn an_endpoint_can_be_sent_back_as_it_was_read_even_when_its_name_no_longer_resolves() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    server.hosts.set("gone.example", &["127.0.0.1"]);
    acme.put("/api/resources/r", json!({}))
        .await
        .expect_status(201);
    let fields = json!({
        "mailboxId": "r",
        "authHeader": {"name": "X-Key", "value": "v"},
        "retry": {"timeoutSeconds": 5},
    });
    acme.create_endpoint("a", "https://gone.example/", fields)
        .await;
    server.hosts.set("gone.example", &[]);

    let mut endpoint = acme.get_endpoint("a").await;
    endpoint["active"] = false.into();
    assert_eq!(acme.update_endpoint("a", endpoint.clone()).await, endpoint);

    let new_url = json!({"url": "https://gone.example/new"});
    let answer = acme.patch("/api/webhooks/a", new_url).await;
    answer.expect_invalid("url");
}

#[tokio::test]
async fn the_scope_id_and_secret_cannot_be_patched() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    acme.put("/api/resources/r", json!({}))
        .await
        .expect_status(201);
    acme.create_endpoint("wide", UNUSED_URL, json!({})).await;
    let narrow = acme
        .create_endpoint("narrow", UNUSED_URL, json!({"resourceId": "r"}))
        .await;
    assert_eq!(narrow["resourceId"], "r");
    assert_eq!(narrow["mailboxId"], "r");

    for (path, field, value) in [
        ("/api/webhooks/wide", "mailboxId", json!("r")),
        ("/api/webhooks/narrow", "resourceId", json!(null)),
        ("/api/webhooks/wide", "id", json!("other")),
        ("/api/webhooks/wide", "secret", json!(SECRET)),
    ] {
        let answer = acme.patch(path, json!({field: value})).await;
        answer.expect_invalid(field);
    }
}

#[tokio::test]
async fn an_id_is_taken_once_in_an_organization_and_starts_afresh_after_a_deletion() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;

    let answer = acme.try_create_endpoint("a", UNUSED_URL, json!({})).await;
    answer.expect_problem(409, "conflict");
    let other = server.operator.create_organization("other").await;
    other.create_endpoint("a", UNUSED_URL, json!({})).await;

    // Delete the endpoint while a delivery waits for its retry.
    acme.publish("t").await;
    acme.wait_for_delivery("a", "failed", 1).await;
    acme.delete("/api/webhooks/a").await.expect_status(204);
    let answer = acme.delete("/api/webhooks/a").await;
    answer.expect_problem(404, "not_found");

    // A new endpoint with the same id has neither the history nor the retry.
    acme.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    assert!(acme.list_deliveries("a", "").await.is_empty());
    server.advance_secs(3600);
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);
    eventually("the sweep", async || {
        (server.count_rows("waiting") + server.count_rows("attempts") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_next_event_is_routed_by_the_new_settings() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;

    let change = json!({"eventTypes": ["new"], "url": receiver.url("/a/../b?x=%2f&y")});
    server.acme.update_endpoint("a", change).await;

    assert_eq!(server.acme.publish("old").await["deliveries"], 0);
    server.acme.publish("new").await;
    assert_eq!(receiver.nth_request(1).await.target, "/a/../b?x=%2f&y");
}

#[tokio::test]
async fn deactivating_exhausts_what_waits_and_reactivating_does_not_bring_it_back() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    acme.publish("t").await;
    acme.wait_for_delivery("a", "failed", 1).await;

    acme.update_endpoint("a", json!({"active": false})).await;

    let exhausted = acme.list_deliveries("a", "status=exhausted").await;
    assert_eq!(exhausted[0]["errorCode"], "endpoint_inactive");
    assert_eq!(exhausted[0]["nextRetryAt"], json!(null));
    assert!(acme.list_deliveries("a", "status=failed").await.is_empty());
    assert_eq!(acme.publish("t").await["deliveries"], 0);

    acme.update_endpoint("a", json!({"active": true})).await;
    server.advance_secs(3600);
    eventually("the sweep", async || {
        (server.count_rows("waiting") == 0).then_some(())
    })
    .await;

    assert_eq!(acme.list_deliveries("a", "").await, exhausted);
    acme.publish("after").await;
    assert_eq!(
        receiver.nth_request(2).await.header("x-tidings-event"),
        "after"
    );
}

#[tokio::test]
async fn no_more_attempts_are_in_flight_than_max_concurrency() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Hang).await;
    let fields = json!({"maxConcurrency": 3});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;

    server.acme.publish_many(20).await;
    receiver.wait_for_requests(3).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 3);

    receiver.set_reply(Reply::Status(204));
    server.acme.wait_for_deliveries("a", "success", 20).await;
}

#[tokio::test]
async fn system_types_need_the_audit_scope() {
    let server = TestServer::start("").await;
    let scopes = ["webhook:create", "webhook:manage"];
    let key = server.operator.client_with_new_key("acme", &scopes).await;
    let system_types = json!({"eventTypes": ["system.*"]});

    let answer = key
        .try_create_endpoint("a", UNUSED_URL, system_types.clone())
        .await;
    answer.expect_problem(403, "forbidden");

    key.create_endpoint("a", UNUSED_URL, json!({})).await;
    let answer = key.patch("/api/webhooks/a", system_types.clone()).await;
    answer.expect_problem(403, "forbidden");

    // Once the endpoint takes system types, the key cannot edit its other fields either.
    server.acme.update_endpoint("a", system_types).await;
    let change = json!({"description": "Mine now"});
    let answer = key.patch("/api/webhooks/a", change).await;
    answer.expect_problem(403, "forbidden");
}
