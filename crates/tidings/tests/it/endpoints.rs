use base64::prelude::*;
use http::Method;
use serde_json::json;

use crate::rig::{Receiver, Reply, Rig, SECRET, eventually, text};

/// Nothing is sent in the tests that use it.
const URL: &str = "https://127.0.0.1:1/unused";

#[tokio::test]
async fn a_new_endpoint_has_its_defaults_and_shows_its_secret_once() {
    let rig = Rig::start("").await;
    let mut created = rig
        .acme
        .post("/api/webhooks", json!({"url": URL, "eventTypes": ["t"]}))
        .await
        .is(201);
    let secret = created.as_object_mut().unwrap().remove("secret").unwrap();
    let encoded = text(&secret).strip_prefix("whsec_").unwrap();
    assert_eq!(BASE64_STANDARD.decode(encoded).unwrap().len(), 32);
    assert!(!rig.place.holds(encoded));

    let expected = json!({
        "id": created["id"], "url": URL, "eventTypes": ["t"], "resourceId": null, "mailboxId": null, "description": null,
        "active": true, "authHeaderName": null, "format": "standard", "signatures": ["standard"], "retry": null,
        "disabledReason": null, "paused": false, "ordered": false, "filter": null, "publicKey": null, "rateLimitPerSecond": null,
        "health": {"waiting": 0, "oldestWaitingAt": null, "lastSuccessAt": null, "failingSince": null, "pausedUntil": null},
        "maxConcurrency": 64, "createdAt": "2026-07-18T10:00:00.000Z", "updatedAt": "2026-07-18T10:00:00.000Z",
    });
    assert_eq!(created, expected);
    assert_eq!(
        rig.acme
            .get(&format!("/api/webhooks/{}", text(&created["id"])))
            .await
            .is(200),
        expected
    );
    assert_eq!(
        rig.acme.get("/api/webhooks").await.is(200),
        json!({"data": [expected], "hasMore": false, "nextCursor": null})
    );
}

#[tokio::test]
async fn an_invalid_field_is_named_and_nothing_is_created() {
    let rig = Rig::start("").await;
    for (fields, field) in [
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
        rig.acme
            .try_subscribe("a", URL, fields)
            .await
            .is_invalid(field);
    }
    let both = rig.acme.post("/api/webhooks", json!({})).await;
    assert_eq!(
        both["errors"],
        json!({"url": ["is required"], "eventTypes": ["is required"]})
    );
    assert!(rig.acme.list("/api/webhooks").await.is_empty());
}

#[tokio::test]
async fn transport_and_delivery_headers_are_refused_in_any_case() {
    let rig = Rig::start("brand = 'Broodnet'").await;
    let names = "hOsT Content-Type content-length Transfer-Encoding Connection Keep-Alive TE Trailer Upgrade Expect \
                 Proxy-Authorization Forwarded User-Agent WEBHOOK-ID ce-id X-Forwarded-For X-BROODNET-Event \
                 X-Skribly-Signature X-Skryba-Event";
    for name in names.split_whitespace() {
        let fields = json!({"authHeader": {"name": name, "value": "v"}});
        rig.acme
            .try_subscribe("a", URL, fields)
            .await
            .is_invalid("authHeader.name");
    }
}

#[tokio::test]
async fn the_auth_header_is_sent_kept_replaced_and_removed_but_never_shown() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Body(200, "got destination-token".into())).await,
    );
    let header = json!({"name": "Authorization", "value": "Bearer destination-token"});
    let created = rig
        .acme
        .subscribe("a", &receiver.url("/"), json!({"authHeader": header}))
        .await;
    assert_eq!(created["authHeaderName"], "Authorization");
    let next = async |change| {
        let (endpoint, count) = (
            rig.acme.patch("/api/webhooks/a", change).await.is(200),
            receiver.count(),
        );
        rig.acme.publish("t").await;
        (
            endpoint["authHeaderName"].clone(),
            receiver.request(count + 1).await.headers,
        )
    };

    let (name, headers) = next(json!({"description": "Kept"})).await;
    assert_eq!(
        (name, headers["authorization"].to_str().unwrap()),
        (json!("Authorization"), "Bearer destination-token")
    );
    let delivery = rig.acme.delivery("a", "success", 1).await;
    assert_eq!(delivery["attempts"][0]["responseBody"], "got [hidden]");
    assert!(
        !created.to_string().contains("destination-token") && !rig.place.holds("destination-token")
    );

    let (name, headers) =
        next(json!({"authHeader": {"name": "X-Api-Key", "value": "second"}})).await;
    assert_eq!(
        (
            name,
            headers["x-api-key"].to_str().unwrap(),
            headers.get("authorization")
        ),
        (json!("X-Api-Key"), "second", None)
    );
    let (name, headers) = next(json!({"authHeader": null})).await;
    assert_eq!((name, headers.get("x-api-key")), (json!(null), None));
}

#[tokio::test]
async fn a_rotated_secret_signs_the_next_retry() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "failed", 1).await;

    let bare = rig.acme.with("content-type", "");
    let rotated = bare
        .send(Method::POST, "/api/webhooks/a/rotate-secret", "")
        .await
        .is(200);
    rig.advance(33);
    let retry = receiver.request(2).await;
    assert!(retry.is_signed_with(text(&rotated["secret"])) && !retry.is_signed_with(SECRET));

    let own = "my own secret, not base64";
    assert_eq!(
        rig.acme
            .post("/api/webhooks/a/rotate-secret", json!({"secret": own}))
            .await
            .is(200)["secret"],
        own
    );
    rig.acme.publish("t").await;
    assert!(receiver.request(3).await.is_signed_with(own));
    rig.acme
        .post("/api/webhooks/a/rotate-secret", json!({"secret": "short"}))
        .await
        .is_invalid("secret");
}

#[tokio::test]
async fn a_rotation_also_reaches_deliveries_that_are_already_in_their_lane() {
    let (rig, receiver) = (Rig::start("").await, Receiver::start(Reply::Hang).await);
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"maxConcurrency": 1}))
        .await;
    rig.acme
        .post("/api/events", json!([{"type": "t"}, {"type": "t"}]))
        .await
        .is(202);
    receiver.wait_for(1).await;

    let rotated = rig
        .acme
        .post("/api/webhooks/a/rotate-secret", json!({}))
        .await
        .is(200);
    receiver.reply(Reply::Status(204));
    assert!(
        receiver
            .request(2)
            .await
            .is_signed_with(text(&rotated["secret"]))
    );
}

#[tokio::test]
async fn an_answer_can_be_sent_back_even_when_its_name_no_longer_resolves() {
    let rig = Rig::start("").await;
    rig.names.set("gone.example", &["127.0.0.1"]);
    rig.acme.put("/api/resources/r", json!({})).await.is(201);
    let fields = json!({"mailboxId": "r", "authHeader": {"name": "X-Key", "value": "v"}, "retry": {"timeoutSeconds": 5}});
    rig.acme
        .subscribe("a", "https://gone.example/", fields)
        .await;
    rig.names.set("gone.example", &[]);

    let mut endpoint = rig.acme.get("/api/webhooks/a").await.is(200);
    endpoint["active"] = false.into();
    assert_eq!(
        rig.acme
            .patch("/api/webhooks/a", endpoint.clone())
            .await
            .is(200),
        endpoint
    );
    rig.acme
        .patch(
            "/api/webhooks/a",
            json!({"url": "https://gone.example/new"}),
        )
        .await
        .is_invalid("url");
}

#[tokio::test]
async fn the_scope_id_and_secret_cannot_be_patched() {
    let rig = Rig::start("").await;
    rig.acme.put("/api/resources/r", json!({})).await.is(201);
    rig.acme.subscribe("wide", URL, json!({})).await;
    let narrow = rig
        .acme
        .subscribe("narrow", URL, json!({"resourceId": "r"}))
        .await;
    assert_eq!(
        (&narrow["resourceId"], &narrow["mailboxId"]),
        (&json!("r"), &json!("r"))
    );

    rig.acme
        .patch("/api/webhooks/wide", json!({"mailboxId": "r"}))
        .await
        .is_invalid("mailboxId");
    rig.acme
        .patch("/api/webhooks/narrow", json!({"resourceId": null}))
        .await
        .is_invalid("resourceId");
    rig.acme
        .patch("/api/webhooks/wide", json!({"id": "other"}))
        .await
        .is_invalid("id");
    rig.acme
        .patch("/api/webhooks/wide", json!({"secret": SECRET}))
        .await
        .is_invalid("secret");
}

#[tokio::test]
async fn an_id_is_taken_once_in_an_organization_and_starts_afresh_after_a_deletion() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme
        .try_subscribe("a", URL, json!({}))
        .await
        .is_problem(409, "conflict");
    rig.operator
        .organization("other")
        .await
        .subscribe("a", URL, json!({}))
        .await;
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "failed", 1).await;

    rig.acme.delete("/api/webhooks/a").await.is(204);
    rig.acme
        .delete("/api/webhooks/a")
        .await
        .is_problem(404, "not_found");
    rig.acme.subscribe("a", &receiver.url("/"), json!({})).await;
    assert!(rig.acme.deliveries("a", "").await.is_empty());
    rig.advance(3600);
    rig.settle().await;
    assert_eq!(receiver.count(), 1);
    eventually("the sweep", async || {
        (rig.rows("waiting") + rig.rows("attempts") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_next_event_is_routed_by_the_new_settings() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    let change = json!({"eventTypes": ["new"], "url": receiver.url("/a/../b?x=%2f&y")});
    rig.acme.patch("/api/webhooks/a", change).await.is(200);
    assert_eq!(rig.acme.publish("old").await["deliveries"], 0);
    rig.acme.publish("new").await;
    assert_eq!(receiver.request(1).await.target, "/a/../b?x=%2f&y");
}

#[tokio::test]
async fn deactivating_exhausts_what_waits_and_reactivating_does_not_bring_it_back() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "failed", 1).await;

    rig.acme
        .patch("/api/webhooks/a", json!({"active": false}))
        .await
        .is(200);
    let at_once = rig.acme.deliveries("a", "status=exhausted").await;
    assert_eq!(
        (&at_once[0]["errorCode"], &at_once[0]["nextRetryAt"]),
        (&json!("endpoint_inactive"), &json!(null))
    );
    assert!(rig.acme.deliveries("a", "status=failed").await.is_empty());
    assert_eq!(rig.acme.publish("t").await["deliveries"], 0);

    rig.acme
        .patch("/api/webhooks/a", json!({"active": true}))
        .await
        .is(200);
    rig.advance(3600);
    eventually("the sweep", async || {
        (rig.rows("waiting") == 0).then_some(())
    })
    .await;
    assert_eq!(rig.acme.deliveries("a", "").await, at_once);
    rig.acme.publish("after").await;
    assert_eq!(receiver.request(2).await.header("x-tidings-event"), "after");
}

#[tokio::test]
async fn no_more_attempts_are_in_flight_than_max_concurrency() {
    let (rig, receiver) = (Rig::start("").await, Receiver::start(Reply::Hang).await);
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"maxConcurrency": 3}))
        .await;
    rig.acme
        .post("/api/events", json!(vec![json!({"type": "t"}); 20]))
        .await
        .is(202);
    receiver.wait_for(3).await;
    rig.settle().await;
    assert_eq!(receiver.count(), 3);
    receiver.reply(Reply::Status(204));
    rig.acme.count_reaches("a", "success", 20).await;
}

#[tokio::test]
async fn an_echoed_auth_header_is_hidden_however_it_is_written() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Hang).await;
    for (value, echo) in [
        ("Bearer long-token ", "long-token"),
        ("ab/cd+ef==", r"ab\/cd+ef=="),
        ("Key short", "Key short"),
    ] {
        rig.acme
            .patch(
                "/api/webhooks/a",
                json!({"authHeader": {"name": "X-Key", "value": value}}),
            )
            .await
            .is(200);
        receiver.reply(Reply::Body(200, format!("<{echo}>")));
        rig.acme.publish("t").await;
        assert_eq!(
            rig.acme.delivery("a", "success", 1).await["attempts"][0]["responseBody"],
            "<[hidden]>"
        );
    }
}

#[tokio::test]
async fn system_types_need_the_audit_scope() {
    let rig = Rig::start("").await;
    let (key, system) = (
        rig.operator
            .key("acme", &["webhook:create", "webhook:manage"])
            .await,
        json!({"eventTypes": ["system.*"]}),
    );
    key.try_subscribe("a", URL, system.clone())
        .await
        .is_problem(403, "forbidden");
    key.subscribe("a", URL, json!({})).await;
    key.patch("/api/webhooks/a", system.clone())
        .await
        .is_problem(403, "forbidden");
    rig.acme.patch("/api/webhooks/a", system).await.is(200);
    key.patch("/api/webhooks/a", json!({"description": "Mine now"}))
        .await
        .is_problem(403, "forbidden");
}
