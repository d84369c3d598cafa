//! `Retry-After`, deactivation, and what an endpoint's health shows.

use serde_json::{Value, json};

use crate::rig::{Receiver, Reply, Rig};

const DAY: u64 = 86_400;

#[tokio::test]
async fn retry_after_holds_the_whole_endpoint_across_a_restart_and_spends_no_attempts() {
    let rig = Rig::start("").await;
    let receiver = rig
        .receiver("a", Reply::RetryAfter(429, "Sat, 18 Jul 2026 10:05:00 GMT"))
        .await;
    rig.acme.publish("t").await;
    assert_eq!(
        rig.acme.delivery("a", "failed", 1).await["nextRetryAt"],
        "2026-07-18T10:05:00.000Z"
    );
    assert_eq!(
        rig.acme.endpoint("a").await["health"]["pausedUntil"],
        "2026-07-18T10:05:00.000Z"
    );
    receiver.reply(Reply::Status(204));
    rig.acme.publish("t").await;
    rig.settle().await;
    let rig = rig.restart("").await;
    rig.acme.publish("t").await;
    rig.advance(299);
    rig.settle().await;
    assert_eq!(receiver.count(), 1);

    rig.advance(1);
    let attempts = Vec::from_iter(
        rig.acme
            .count_reaches("a", "success", 3)
            .await
            .iter()
            .map(|it| it["attemptCount"].clone()),
    );
    assert_eq!(attempts, [1, 1, 2]);
    let fine = json!({"waiting": 0, "oldestWaitingAt": null, "lastSuccessAt": rig.now(), "failingSince": null, "pausedUntil": null});
    assert_eq!(rig.acme.endpoint("a").await["health"], fine);
}

#[tokio::test]
async fn a_huge_retry_after_is_capped_garbage_is_ignored_and_a_new_url_ends_the_hold() {
    let rig = Rig::start("").await;
    let _huge = rig
        .receiver("huge", Reply::RetryAfter(503, "99999999999999999999999"))
        .await;
    let _garbage = rig.receiver("garbage", Reply::RetryAfter(503, "-1")).await;
    rig.acme.publish("t").await;
    for (id, until) in [
        ("huge", json!("2026-07-18T11:00:00.000Z")),
        ("garbage", Value::Null),
    ] {
        rig.acme.delivery(id, "failed", 1).await;
        assert_eq!(rig.acme.endpoint(id).await["health"]["pausedUntil"], until);
    }
    rig.acme.publish("t").await;
    let new = Receiver::start(Reply::Status(204)).await;
    assert_eq!(
        rig.acme.edit("huge", json!({"url": new.url("/")})).await["health"]["pausedUntil"],
        Value::Null
    );
    rig.acme.delivery("huge", "success", 1).await;
    rig.advance(33);
    rig.acme.count_reaches("huge", "success", 2).await;
}

#[tokio::test]
async fn a_410_deactivates_the_endpoint_until_it_is_reactivated() {
    let rig = Rig::start("").await;
    let (receiver, _fine) = (
        rig.receiver("a", Reply::Status(500)).await,
        rig.receiver("fine", Reply::Status(204)).await,
    );
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "failed", 1).await;
    receiver.reply(Reply::Status(410));
    rig.acme.publish("t").await;
    assert_eq!(rig.acme.disabled_reason("a").await, "gone");
    let codes = Vec::from_iter(
        rig.acme
            .count_reaches("a", "exhausted", 2)
            .await
            .iter()
            .map(|it| it["errorCode"].clone()),
    );
    assert_eq!(codes, ["http_status", "endpoint_inactive"]);
    for (query, expected) in [
        ("", vec!["fine", "a"]),
        ("?failing=true", vec!["a"]),
        ("?failing=false", vec!["fine"]),
    ] {
        let listed = rig
            .operator
            .list(&format!("/api/operator/webhooks{query}"))
            .await;
        assert_eq!(
            Vec::from_iter(listed.iter().map(|endpoint| endpoint["id"].clone())),
            expected
        );
        assert_eq!(listed[0]["organizationId"], "acme");
    }

    receiver.reply(Reply::Status(204));
    let mut sent_back = rig.acme.endpoint("a").await;
    sent_back["active"] = true.into();
    let endpoint = rig.acme.edit("a", sent_back).await;
    assert_eq!(
        (
            &endpoint["disabledReason"],
            &endpoint["health"]["failingSince"]
        ),
        (&Value::Null, &Value::Null)
    );
    rig.advance(120);
    rig.acme.publish("t").await;
    rig.acme.delivery("a", "success", 1).await;
    assert_eq!(rig.acme.endpoint("a").await["active"], true);
}

#[tokio::test]
async fn five_days_with_ten_exhausted_deliveries_and_no_success_deactivate_it() {
    let rig = Rig::start("retry_delays = []").await;
    let (failing, fickle) = (
        Receiver::start(Reply::Status(500)).await,
        Receiver::start(Reply::Status(500)).await,
    );
    for (id, receiver, types) in [
        ("ten", &failing, json!(["t", "tenth"])),
        ("paused", &failing, json!(["t", "tenth"])),
        ("nine", &failing, json!(["t"])),
        ("recovered", &fickle, json!(["*"])),
    ] {
        rig.acme
            .subscribe(id, &receiver.url("/"), json!({"eventTypes": types}))
            .await;
    }
    let first_failure = rig.now();
    rig.acme.publish_many(9).await;
    rig.acme.publish("tenth").await;
    for (id, count) in [("ten", 10), ("paused", 10), ("nine", 9), ("recovered", 10)] {
        rig.acme.count_reaches(id, "exhausted", count).await;
    }
    rig.acme.edit("paused", json!({"paused": true})).await;
    fickle.reply(Reply::Status(204));
    rig.advance(5 * DAY - 61);
    rig.acme.publish("other").await;
    rig.acme.delivery("recovered", "success", 1).await;
    let rig = rig.restart("retry_delays = []").await;
    rig.settle().await;
    let ten = rig.acme.endpoint("ten").await;
    assert_eq!(
        (&ten["active"], &ten["health"]["failingSince"]),
        (&json!(true), &json!(first_failure))
    );

    rig.advance(61);
    assert_eq!(rig.acme.disabled_reason("ten").await, "failing");
    rig.settle().await;
    for id in ["paused", "nine", "recovered"] {
        assert_eq!(rig.acme.endpoint(id).await["active"], true, "{id}");
    }
}

#[tokio::test]
async fn the_presets_heed_neither_410_nor_retry_after() {
    for preset in ["broodnet", "skribly"] {
        let rig = Rig::start(&format!("preset = '{preset}'\nstrict_catalog = false")).await;
        let _receivers = (
            rig.receiver("a", Reply::Status(410)).await,
            rig.receiver("b", Reply::RetryAfter(429, "600")).await,
        );
        rig.acme.publish("t").await;
        for id in ["a", "b"] {
            rig.acme.delivery(id, "failed", 1).await;
        }
        rig.advance(33);
        for id in ["a", "b"] {
            rig.acme.delivery(id, "failed", 2).await;
        }
    }
}
