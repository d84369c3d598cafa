//! Steps of the manual wall clock, which can last for days of true time.

use std::time::Duration;

use serde_json::json;
use tidings_engine::Time;

use super::{DAY, HOUR, YEAR, publish, time, until_metric};
use crate::rig::{Receiver, Reply, Rig, column, eventually, text};

const PUBLISHED: &str = "events WHERE event_type = 't'";

/// Steps the wall clock, and waits until the server has seen that.
async fn leap(rig: &Rig, seconds: i64) {
    let before = rig.operator.metric("clock_leaps_total").await;
    rig.step_wall_clock(seconds);
    until_metric(&rig.operator, "clock_leaps_total", before + 1.0).await;
}

/// As [`leap`], and lets the ten seconds pass after which the server goes by the new time.
async fn lasting_leap(rig: &Rig, seconds: i64) {
    leap(rig, seconds).await;
    rig.advance(10);
    until_metric(&rig.operator, "clock_offset_seconds", 0.0).await;
}

/// The sweep looks at retention once a minute.
async fn until_published(rig: &Rig, count: u32) {
    eventually(&format!("{count} events"), async || {
        rig.advance(60);
        (rig.rows(PUBLISHED) == count).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_plans_rate_goes_on_when_the_clock_is_set_back() {
    let rig = Rig::start("[plans.slow]\ndeliveries_per_minute = 6").await;
    rig.operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .is(200);
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    rig.acme.publish_many(4).await;
    receiver.wait_for(1).await;

    lasting_leap(&rig, -HOUR).await;

    receiver.wait_for(2).await;
    rig.advance(20);
    receiver.wait_for(3).await;
}

#[tokio::test]
async fn every_wait_keeps_its_length_when_the_clock_is_set_back() {
    let rig = Rig::start("retry_delays = ['40s']\ntimeout = '40s'").await;
    let failing = rig.receiver("failing", Reply::Status(500)).await;
    let busy = rig.receiver("busy", Reply::RetryAfter(429, "50")).await;
    let hanging = rig.receiver("hanging", Reply::Hang).await;
    let paused = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("paused", &paused.url("/"), json!({"paused": true}))
        .await;
    let tested = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("tested", &tested.url("/"), json!({"eventTypes": ["other"]}))
        .await;
    let test_send = async || {
        rig.acme
            .post("/api/webhooks/tested/test", json!({}))
            .await
            .status
    };
    rig.acme.publish("t").await;
    rig.acme.delivery("failing", "failed", 1).await;
    rig.acme.delivery("busy", "failed", 1).await;
    hanging.wait_for(1).await;
    for _ in 0..6 {
        assert_eq!(test_send().await, 200);
    }

    lasting_leap(&rig, -HOUR).await;

    rig.acme.edit("paused", json!({"paused": false})).await;
    paused.wait_for(1).await;
    rig.advance(29);
    rig.settle().await;
    assert_eq!(
        (failing.count(), busy.count(), test_send().await),
        (1, 1, 429)
    );

    rig.advance(6);
    failing.wait_for(2).await;
    assert_eq!(
        rig.acme.delivery("hanging", "failed", 1).await["attempts"][0]["durationMs"],
        40_000
    );
    rig.settle().await;
    assert_eq!(busy.count(), 1);

    rig.advance(6);
    busy.wait_for(2).await;
    rig.advance(10);
    assert_eq!(test_send().await, 200);
}

#[tokio::test]
async fn a_moment_a_year_ahead_ends_no_session_and_moves_no_retry() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::RetryAfter(503, "20")).await;
    let session = rig.operator.user("u", "admin").await;

    leap(&rig, YEAR).await;
    assert_eq!(time(&publish(&rig.acme).await["receivedAt"]), rig.now());
    rig.acme.delivery("a", "failed", 1).await;
    rig.advance(3);
    session.get("/api/inbox").await.is(200);
    rig.step_wall_clock(-YEAR);

    until_metric(&rig.operator, "clock_trusted", 1.0).await;
    rig.advance(31);
    receiver.wait_for(2).await;
}

#[tokio::test]
async fn two_days_a_year_ahead_lose_nothing_and_deleting_then_goes_on_by_itself() {
    let rig = Rig::start("[event_types.t]\naudit = true").await;
    let paused = Receiver::start(Reply::Status(204)).await;
    let _failing = rig.receiver("failing", Reply::Status(500)).await;
    rig.acme
        .edit("failing", json!({"retry": {"delaysSeconds": []}}))
        .await;
    rig.acme
        .subscribe("paused", &paused.url("/"), json!({"paused": true}))
        .await;
    rig.operator.user("u", "admin").await;
    rig.acme.publish_many(10).await;
    rig.acme.count_reaches("failing", "exhausted", 10).await;
    rig.until_read().await;
    let kept = || {
        [
            "audit_entries WHERE event_type = 't'",
            "credentials",
            PUBLISHED,
        ]
        .map(|table| rig.rows(table))
    };
    let before = kept();

    lasting_leap(&rig, YEAR).await;
    rig.advance(2 * DAY as u64);
    rig.acme.edit("paused", json!({"paused": false})).await;
    rig.acme.count_reaches("paused", "success", 10).await;
    rig.settle().await;
    assert_eq!(kept(), before);
    assert_eq!(rig.acme.endpoint("failing").await["active"], true);
    assert_eq!(rig.operator.metric("clock_trusted").await, 0.0);

    let busy = rig.receiver("busy", Reply::RetryAfter(503, "20")).await;
    rig.acme.publish("t").await;
    rig.acme.delivery("busy", "failed", 1).await;
    rig.step_wall_clock(-YEAR);
    until_metric(&rig.operator, "clock_trusted", 1.0).await;

    rig.advance(34);
    busy.wait_for(2).await;
    assert_eq!(time(&publish(&rig.acme).await["receivedAt"]), rig.now());
    rig.advance(30 * DAY as u64);
    until_published(&rig, 0).await;
}

#[tokio::test]
async fn what_is_accepted_while_the_clock_is_a_year_behind_has_its_whole_retention() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    rig.acme.publish("t").await;
    rig.advance(DAY as u64);

    lasting_leap(&rig, -YEAR).await;
    rig.acme.publish("t").await;
    rig.step_wall_clock(YEAR);
    until_metric(&rig.operator, "clock_trusted", 1.0).await;

    rig.until_read().await;
    rig.advance(29 * DAY as u64);
    until_published(&rig, 1).await;
    rig.acme.edit("a", json!({"paused": false})).await;
    assert_eq!(receiver.request(1).await.header("x-tidings-sequence"), "3");
    rig.advance(DAY as u64);
    until_published(&rig, 0).await;
}

#[tokio::test]
async fn after_a_night_asleep_signatures_are_right_at_once_and_deleting_goes_on_in_an_hour() {
    let rig = Rig::start("retention = '4h'").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;

    rig.step_wall_clock(8 * HOUR);
    rig.acme.publish("t").await;
    assert_eq!(
        receiver.request(1).await.timestamp() as i64,
        rig.wall_time().0 / 1000
    );

    until_metric(&rig.operator, "clock_trusted", 0.0).await;
    rig.advance(10);
    until_metric(&rig.operator, "clock_offset_seconds", 0.0).await;
    assert_eq!(
        time(&publish(&rig.acme).await["receivedAt"]),
        rig.wall_time()
    );

    rig.advance(HOUR as u64);
    until_metric(&rig.operator, "clock_trusted", 1.0).await;
    rig.advance(3 * HOUR as u64);
    until_published(&rig, 0).await;
}

#[tokio::test]
async fn deleting_goes_on_after_a_long_leap_once_an_operator_confirms_the_time() {
    let rig = Rig::start("").await;
    rig.acme.publish("t").await;
    lasting_leap(&rig, 40 * DAY).await;
    let confirm = async |now: Time| {
        rig.operator
            .post("/api/operator/clock", json!({"now": now}))
            .await
    };

    confirm(rig.now()).await.is_problem(409, "conflict");
    assert_eq!(rig.rows(PUBLISHED), 1);
    confirm(rig.wall_time()).await.is(204);

    until_metric(&rig.operator, "clock_trusted", 1.0).await;
    until_published(&rig, 0).await;
}

#[tokio::test]
async fn a_store_that_is_a_year_ahead_gets_right_times_filters_retries_and_retention() {
    const SETTINGS: &str = "audit_retention = '30d'\n[event_types.t]\naudit = true";
    let rig = Rig::start(SETTINGS).await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    let start = rig.now();
    rig.acme.publish("t").await;
    rig.acme.subscribe("a", &receiver.url("/"), json!({})).await;

    // No clock of this server sees this as a leap, so the store is left as format 3 would have left
    // it.
    rig.advance(YEAR as u64);
    until_published(&rig, 0).await;
    let ahead = publish(&rig.acme).await;
    rig.acme.delivery("a", "failed", 1).await;
    rig.until_read().await;
    let head = rig.acme.get("/api/audit/verify").await.is(200)["head"].take();
    let place = rig.place.clone();
    rig.stop().await;
    place.run("DELETE FROM clock_marks");
    place.run("UPDATE waiting SET retry_delay = NULL");
    let rig = Rig::on(std::sync::Arc::into_inner(place).unwrap(), start, SETTINGS).await;

    assert_eq!(
        rig.acme.get("/api/audit/verify").await.is(200)["head"],
        head
    );
    receiver.reply(Reply::Status(204));
    let mut new = Vec::new();
    for _ in 0..2 {
        rig.advance(60);
        new.push(publish(&rig.acme).await);
        assert_eq!(time(&new[new.len() - 1]["receivedAt"]), rig.now());
    }
    rig.acme.count_reaches("a", "success", 3).await;
    rig.until_read().await;
    assert_eq!(
        rig.acme.get("/api/audit/verify").await.is(200)["valid"],
        true
    );

    let range = format!(
        "since={}&until={}",
        start + Duration::from_secs(1),
        text(&new[1]["receivedAt"])
    );
    for list in ["events", "audit"] {
        let found = rig.acme.list(&format!("/api/{list}?type=t&{range}")).await;
        assert_eq!(
            column(&found, "sequence"),
            json!([new[0]["sequence"]]),
            "{list}"
        );
    }
    assert_eq!(rig.acme.deliveries("a", &range).await.len(), 1);
    let stored = rig
        .acme
        .get(&format!("/api/events/{}", ahead["sequence"]))
        .await
        .is(200);
    assert_eq!(stored["receivedAt"], ahead["receivedAt"]);

    rig.advance(30 * DAY as u64);
    until_published(&rig, 0).await;
    eventually("the audit log to be pruned", async || {
        rig.advance(60);
        (rig.rows("audit_entries WHERE event_type = 't'") == 0).then_some(())
    })
    .await;
}
