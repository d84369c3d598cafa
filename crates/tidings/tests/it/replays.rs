use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::{Installation, Receiver, Reply, Rig, eventually};

fn sorted(mut sequences: Vec<i64>) -> Vec<i64> {
    sequences.sort();
    sequences
}

fn all_missing() -> Value {
    json!({"include": ["missing"]})
}

/// Returns how many deliveries it queued.
async fn replay(rig: &Rig, endpoint: &str, fields: Value) -> u64 {
    rig.acme
        .replayed(&rig.acme.start_replay(endpoint, fields).await)
        .await
}

#[tokio::test]
async fn a_replay_takes_the_kinds_and_the_times_that_it_is_told() {
    let rig = Rig::start("retry_delays = []").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme.publish("t").await;
    rig.acme.subscribe("a", &receiver.url("/"), json!({})).await;
    let mut times = Vec::new();
    for (status, ends_as) in [(204, "success"), (500, "exhausted"), (500, "exhausted")] {
        rig.advance(10);
        times.push(rig.now());
        receiver.reply(Reply::Status(status));
        rig.acme.publish("t").await;
        rig.acme.delivery("a", ends_as, 1).await;
    }
    receiver.reply(Reply::Status(204));
    for (fields, sequences) in [
        (json!({"include": ["success"]}), vec![3]),
        (json!({"since": times[0], "until": times[2]}), vec![4]),
        (json!({"until": "2001-01-01T00:00:00Z"}), vec![]),
        (json!({}), vec![6]),
        (json!({"include": ["missing"]}), vec![1]),
        (json!({}), vec![]),
    ] {
        let before = receiver.count();
        assert_eq!(
            rig.acme
                .replayed(&rig.acme.start_replay("a", fields).await)
                .await,
            sequences.len() as u64
        );
        rig.acme.count_reaches("a", "pending", 0).await;
        assert_eq!(sorted(receiver.sequences().split_off(before)), sequences);
    }
    let requests = receiver.received();
    assert_eq!(
        (requests[0].header("webhook-id"), &requests[0].body),
        (requests[3].header("webhook-id"), &requests[3].body)
    );
    assert_eq!(rig.acme.list("/api/webhooks/a/replays").await.len(), 6);
}

#[tokio::test]
async fn a_replayed_delivery_has_a_fresh_schedule_and_keeps_its_attempts() {
    let rig = Rig::start("retry_delays = ['10s']").await;
    let _receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.publish("t").await;
    for earlier in [0, 2] {
        assert_eq!(
            rig.acme.delivery("a", "failed", earlier + 1).await["maxAttempts"],
            earlier + 2
        );
        rig.advance(12);
        let exhausted = rig.acme.delivery("a", "exhausted", earlier + 2).await;
        assert_eq!(
            exhausted["attempts"].as_array().unwrap().len() as u32,
            earlier + 2
        );
        rig.acme.start_replay("a", json!({})).await;
    }
}

#[tokio::test]
async fn what_is_missing_goes_by_the_endpoints_present_types_resource_and_filter() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    for id in ["r", "other"] {
        rig.acme
            .put(&format!("/api/resources/{id}"), json!({}))
            .await
            .is(201);
    }
    let events = [
        ("t", "r", 1),
        ("t", "other", 1),
        ("u", "r", 1),
        ("t", "r", 2),
        ("t", "r", 1),
    ];
    let events = events.map(
        |(name, resource, number)| json!({"type": name, "resourceId": resource, "data": number}),
    );
    rig.acme.post("/api/events", json!(events)).await.is(202);
    let narrow = json!({"eventTypes": ["t"], "resourceId": "r", "filter": {"/data": [1]}});
    rig.acme
        .subscribe("narrow", &receiver.url("/"), narrow)
        .await;
    rig.acme
        .subscribe(
            "wide",
            &receiver.url("/"),
            json!({"resourceId": "r", "paused": true}),
        )
        .await;

    assert_eq!(
        rig.acme
            .replayed(&rig.acme.start_replay("wide", all_missing()).await)
            .await,
        4
    );
    assert_eq!(
        rig.acme
            .replayed(&rig.acme.start_replay("narrow", all_missing()).await)
            .await,
        2
    );
    rig.acme.count_reaches("narrow", "success", 2).await;
    assert_eq!(sorted(receiver.sequences()), [3, 7]);
}

#[tokio::test]
async fn a_replay_stays_a_little_ahead_of_the_receiver_and_can_be_stopped() {
    let rig = Rig::start("").await;
    for _ in 0..5 {
        rig.acme.publish_many(1000).await;
    }
    let _receiver = rig.receiver("a", Reply::Hang).await;
    let mut paths = vec![rig.acme.start_replay("a", all_missing()).await];
    eventually("its lead", async || {
        (rig.acme.get(&paths[0]).await["queued"] == 4096).then_some(())
    })
    .await;
    for _ in 0..3 {
        paths.push(rig.acme.start_replay("a", all_missing()).await);
    }
    rig.acme
        .post(
            "/api/webhooks/a/replays",
            json!({"since": "2026-01-01T00:00:00Z"}),
        )
        .await
        .is_problem(409, "conflict");

    rig.acme.delete(&paths[0]).await.is(204);
    let cancelled = rig.acme.get(&paths[0]).await;
    assert_eq!(
        (&cancelled["status"], &cancelled["queued"]),
        (&json!("cancelled"), &json!(4096))
    );
    assert_eq!(rig.acme.get(&paths[1]).await["status"], "running");
    rig.acme.edit("a", json!({"active": false})).await;
    assert_eq!(rig.acme.get(&paths[1]).await["status"], "cancelled");

    // What was cut off is replayed at once, before the sweep has come to it.
    rig.acme
        .edit("a", json!({"active": true, "paused": true}))
        .await;
    let again = rig
        .acme
        .start_replay("a", json!({"include": ["exhausted"]}))
        .await;
    eventually("all that was cut off", async || {
        (rig.acme.get(&again).await["queued"] == 4096).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_bad_range_is_refused_with_its_field() {
    let rig = Rig::start("").await;
    let (_receiver, since) = (
        rig.receiver("a", Reply::Status(204)).await,
        "2026-01-01T00:00:00Z",
    );
    for (body, field) in [
        (json!({}), "since"),
        (json!({"since": "yesterday"}), "since"),
        (json!({"since": since, "until": since}), "until"),
        (json!({"since": since, "include": []}), "include"),
        (json!({"since": since, "include": ["failed"]}), "include"),
    ] {
        rig.acme
            .post("/api/webhooks/a/replays", body)
            .await
            .is_invalid(field);
    }
}

#[tokio::test]
async fn after_an_outage_and_a_deactivation_one_replay_brings_every_event_despite_a_kill() {
    const FLAGS: &[&str] = &["--dev", "--retry-delays", "10ms"];
    let (installation, down) = (
        Installation::new(),
        Receiver::start(Reply::Status(503)).await,
    );
    let server = installation.start(FLAGS).await;
    let demo = server.demo();
    demo.subscribe("a", &down.url("/"), json!({})).await;
    demo.publish_many(20).await;
    demo.count_reaches("a", "exhausted", 20).await;
    down.reply(Reply::Status(410));
    demo.publish("t").await;
    assert_eq!(demo.disabled_reason("a").await, "gone");
    for _ in 0..6 {
        demo.publish_many(1000).await;
    }

    // The rate keeps the replay from ending before the kill.
    let fixed = Receiver::start(Reply::Status(204)).await;
    demo.edit(
        "a",
        json!({"active": true, "url": fixed.url("/"), "rateLimitPerSecond": 50}),
    )
    .await;
    let replay = demo.start_replay("a", json!({})).await;
    fixed.wait_for(30).await;
    assert_eq!(demo.get(&replay).await["status"], "running");
    server.kill().await;

    let server = installation.start(FLAGS).await;
    server
        .demo()
        .edit("a", json!({"rateLimitPerSecond": null}))
        .await;
    assert_eq!(server.demo().replayed(&replay).await, 6021);
    server.demo().count_reaches("a", "pending", 0).await;
    assert_eq!(BTreeSet::from_iter(fixed.sequences()).len(), 6021);
    assert!(
        server
            .demo()
            .deliveries("a", "status=exhausted")
            .await
            .is_empty()
    );
}

/// Leaves the paused endpoint `a` without three events: one from before it was created, one from
/// before `change` widened it, and one from while it was inactive after that.
async fn miss_three_events(rig: &Rig, change: Value) {
    rig.acme.publish("t").await;
    let narrow =
        json!({"eventTypes": ["t"], "filter": {"/type": ["t"]}, "paused": true, "active": false});
    rig.acme.subscribe("a", "http://127.0.0.1:9/", narrow).await;
    rig.acme.publish("t").await;
    rig.acme.edit("a", change).await;
    rig.acme.publish("t").await;
    rig.acme
        .edit("a", json!({"active": true, "description": "Back"}))
        .await;
}

/// Each change, with the number of events that were accepted under the subscription that it leaves.
fn changes() -> [(Value, u64); 3] {
    [
        (json!({"eventTypes": ["*"]}), 1),
        (json!({"filter": null}), 1),
        (json!({"eventTypes": ["t"]}), 2),
    ]
}

#[tokio::test]
async fn by_default_only_events_since_the_endpoints_present_subscription_are_missing() {
    for (change, missed) in changes() {
        let rig = Rig::start("").await;
        miss_three_events(&rig, change).await;
        assert_eq!(replay(&rig, "a", json!({})).await, missed);
        assert_eq!(replay(&rig, "a", all_missing()).await, 3 - missed);
    }
}

#[tokio::test]
async fn lists_in_another_order_are_no_new_subscription_and_a_replay_says_where_its_default_stops()
{
    let rig = Rig::start("").await;
    let before = rig.acme.emit(json!({"type": "a"})).await;
    let fields = json!({"eventTypes": ["a", "b"], "filter": {"/type": ["a", "b"]}, "paused": true, "active": false});
    rig.acme.subscribe("a", "http://127.0.0.1:9/", fields).await;
    rig.acme.publish("a").await;
    rig.acme
        .edit(
            "a",
            json!({"eventTypes": ["b", "a"], "filter": {"/type": ["b", "a"]}, "active": true}),
        )
        .await;
    let by_default = rig.acme.start_replay("a", json!({})).await;
    assert_eq!(rig.acme.replayed(&by_default).await, 1);
    assert_eq!(rig.acme.get(&by_default).await["missingAfter"], before);
    let of_all = rig.acme.start_replay("a", all_missing()).await;
    assert_eq!(rig.acme.get(&of_all).await["missingAfter"], json!(null));
}

#[tokio::test]
async fn the_subscription_of_an_endpoint_from_format_3_is_dated_by_its_system_events() {
    for (change, missed) in changes() {
        let rig = Rig::start("").await;
        miss_three_events(&rig, change).await;
        rig.place
            .run("UPDATE endpoints SET subscribed_after = NULL");
        let rig = rig.restart("").await;
        assert_eq!(replay(&rig, "a", json!({})).await, missed);
    }
}

/// The resource `r` has two events in its first life, of which one comes late, and one in its
/// second.
async fn remake_resource(rig: &Rig, seconds_between: u64) -> i64 {
    let event = json!({"type": "t", "resourceId": "r"});
    rig.acme
        .put("/api/resources/r?publish=false", json!({}))
        .await
        .is(201);
    rig.acme.emit(event.clone()).await;
    rig.acme
        .delete("/api/resources/r?publish=false")
        .await
        .is(204);
    rig.acme.emit(event.clone()).await;
    rig.advance(seconds_between);
    rig.acme
        .put("/api/resources/r?publish=false", json!({}))
        .await
        .is(201);
    rig.acme.emit(event).await
}

async fn assert_replays_only(rig: &Rig, sequence: i64) {
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .put("/api/resources/r", json!({"name": "Renamed"}))
        .await
        .is(200);
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"resourceId": "r"}))
        .await;
    assert_eq!(replay(rig, "a", all_missing()).await, 1);
    receiver.wait_for(1).await;
    assert_eq!(receiver.sequences(), [sequence]);
}

#[tokio::test]
async fn no_replay_gives_a_new_resources_endpoint_the_events_of_a_deleted_one_with_its_id() {
    let rig = Rig::start("").await;
    let sequence = remake_resource(&rig, 0).await;
    assert_replays_only(&rig, sequence).await;
}

#[tokio::test]
async fn a_resource_from_format_3_has_only_the_events_since_it_was_created() {
    let rig = Rig::start("").await;
    let sequence = remake_resource(&rig, 1).await;
    rig.place.run("UPDATE resources SET created_after = NULL");
    assert_replays_only(&rig, sequence).await;
}
