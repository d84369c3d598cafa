//! Jumps of the harness's manual wall clock. With it, a test can leave the clock wrong for days of
//! true time.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tidings_engine::Time;

use super::{
    DAY, HOUR, YEAR, create_paused_endpoint, parse_time, publish_and_fetch, unpause,
    wait_for_metric,
};
use crate::harness::{Receiver, Reply, TestServer, as_str, eventually, field_values};

const TEST_EVENTS: &str = "events WHERE event_type = 't'";

/// Steps the wall clock, and waits until the server has noticed the jump.
async fn jump(server: &TestServer, seconds: i64) {
    let before = server.operator.metric("clock_leaps_total").await;
    server.step_wall_clock(seconds);
    wait_for_metric(&server.operator, "clock_leaps_total", before + 1.0).await;
}

/// Like [`jump`], and then lets the ten seconds pass after which the server goes by the new time.
async fn lasting_jump(server: &TestServer, seconds: i64) {
    jump(server, seconds).await;
    server.advance_secs(10);
    wait_for_metric(&server.operator, "clock_offset_seconds", 0.0).await;
}

/// Lets time pass until `count` of the test's events are left. The step is a minute, because the
/// sweep applies retention once a minute.
async fn advance_until_events_left(server: &TestServer, count: u32) {
    eventually(&format!("{count} events"), async || {
        server.advance_secs(60);
        (server.count_rows(TEST_EVENTS) == count).then_some(())
    })
    .await;
}

/// Publishes an event, and returns the time at which the server says that it received it.
async fn time_of_new_event(server: &TestServer) -> Time {
    let event = publish_and_fetch(&server.acme).await;
    parse_time(&event["receivedAt"])
}

#[tokio::test]
async fn a_plans_rate_goes_on_when_the_clock_is_set_back() {
    let server = TestServer::start("[plans.slow]\ndeliveries_per_minute = 6").await;
    let plan = json!({"planId": "slow"});
    server
        .operator
        .put("/api/organizations/acme", plan)
        .await
        .expect_status(200);
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    server.acme.publish_many(4).await;
    receiver.wait_for_requests(1).await;

    lasting_jump(&server, -HOUR).await;

    receiver.wait_for_requests(2).await;
    server.advance_secs(20);
    receiver.wait_for_requests(3).await;
}

#[tokio::test]
async fn every_wait_keeps_its_length_when_the_clock_is_set_back() {
    let server = TestServer::start("retry_delays = ['40s']\ntimeout = '40s'").await;
    let failing = server.add_receiver("failing", Reply::Status(500)).await;
    let busy = server
        .add_receiver("busy", Reply::RetryAfter(429, "50"))
        .await;
    let hanging = server.add_receiver("hanging", Reply::Hang).await;
    let paused = Receiver::start(Reply::Status(204)).await;
    create_paused_endpoint(&server.acme, "paused", &paused).await;
    let tested = Receiver::start(Reply::Status(204)).await;
    server
        .acme
        .create_endpoint("tested", &tested.url("/"), json!({"eventTypes": ["other"]}))
        .await;
    let test_send_status = async || {
        let path = "/api/webhooks/tested/test";
        server.acme.post(path, json!({})).await.status
    };

    // These start the waits: a retry delay, a `Retry-After`, a timeout and the limit on test sends.
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("failing", "failed", 1).await;
    server.acme.wait_for_delivery("busy", "failed", 1).await;
    hanging.wait_for_requests(1).await;
    for _ in 0..6 {
        assert_eq!(test_send_status().await, 200);
    }

    lasting_jump(&server, -HOUR).await;

    unpause(&server.acme, "paused").await;
    paused.wait_for_requests(1).await;
    server.advance_secs(29);
    server.wait_for_due_work().await;
    assert_eq!(failing.count(), 1);
    assert_eq!(busy.count(), 1);
    assert_eq!(test_send_status().await, 429);

    server.advance_secs(6);
    failing.wait_for_requests(2).await;
    let timed_out = server.acme.wait_for_delivery("hanging", "failed", 1).await;
    assert_eq!(timed_out["attempts"][0]["durationMs"], 40_000);
    server.wait_for_due_work().await;
    assert_eq!(busy.count(), 1);

    server.advance_secs(6);
    busy.wait_for_requests(2).await;
    server.advance_secs(10);
    assert_eq!(test_send_status().await, 200);
}

#[tokio::test]
async fn a_moment_a_year_ahead_ends_no_session_and_moves_no_retry() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::RetryAfter(503, "20")).await;
    let session = server.operator.client_for_user("u", "admin").await;

    jump(&server, YEAR).await;
    assert_eq!(time_of_new_event(&server).await, server.now());
    server.acme.wait_for_delivery("a", "failed", 1).await;
    server.advance_secs(3);
    session.get("/api/inbox").await.expect_status(200);
    server.step_wall_clock(-YEAR);

    wait_for_metric(&server.operator, "clock_trusted", 1.0).await;
    server.advance_secs(31);
    receiver.wait_for_requests(2).await;
}

#[tokio::test]
async fn two_days_a_year_ahead_lose_nothing_and_deleting_then_goes_on_by_itself() {
    let server = TestServer::start("[event_types.t]\naudit = true").await;
    let paused = Receiver::start(Reply::Status(204)).await;
    let _failing = server.add_receiver("failing", Reply::Status(500)).await;
    server
        .acme
        .update_endpoint("failing", json!({"retry": {"delaysSeconds": []}}))
        .await;
    create_paused_endpoint(&server.acme, "paused", &paused).await;
    server.operator.client_for_user("u", "admin").await;
    server.acme.publish_many(10).await;
    server
        .acme
        .wait_for_deliveries("failing", "exhausted", 10)
        .await;
    server.wait_for_readers().await;
    let row_counts = || {
        [
            "audit_entries WHERE event_type = 't'",
            "credentials",
            TEST_EVENTS,
        ]
        .map(|table| server.count_rows(table))
    };
    let counts_before = row_counts();

    lasting_jump(&server, YEAR).await;
    server.advance_secs(2 * DAY as u64);
    unpause(&server.acme, "paused").await;
    server
        .acme
        .wait_for_deliveries("paused", "success", 10)
        .await;
    server.wait_for_due_work().await;

    assert_eq!(row_counts(), counts_before);
    assert_eq!(server.acme.get_endpoint("failing").await["active"], true);
    assert_eq!(server.operator.metric("clock_trusted").await, 0.0);

    // The clock is put right while a retry is waiting.
    let busy = server
        .add_receiver("busy", Reply::RetryAfter(503, "20"))
        .await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("busy", "failed", 1).await;
    server.step_wall_clock(-YEAR);
    wait_for_metric(&server.operator, "clock_trusted", 1.0).await;

    server.advance_secs(34);
    busy.wait_for_requests(2).await;
    assert_eq!(time_of_new_event(&server).await, server.now());

    server.advance_secs(30 * DAY as u64);
    advance_until_events_left(&server, 0).await;
}

#[tokio::test]
async fn what_is_accepted_while_the_clock_is_a_year_behind_has_its_whole_retention() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    create_paused_endpoint(&server.acme, "a", &receiver).await;
    server.acme.publish("t").await;
    server.advance_secs(DAY as u64);

    lasting_jump(&server, -YEAR).await;
    server.acme.publish("t").await;
    server.step_wall_clock(YEAR);
    wait_for_metric(&server.operator, "clock_trusted", 1.0).await;

    server.wait_for_readers().await;
    server.advance_secs(29 * DAY as u64);
    advance_until_events_left(&server, 1).await;
    unpause(&server.acme, "a").await;
    assert_eq!(
        receiver.nth_request(1).await.header("x-tidings-sequence"),
        "3"
    );

    server.advance_secs(DAY as u64);
    advance_until_events_left(&server, 0).await;
}

#[tokio::test]
async fn after_a_night_asleep_signatures_are_right_at_once_and_deleting_goes_on_in_an_hour() {
    let server = TestServer::start("retention = '4h'").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;

    server.step_wall_clock(8 * HOUR);
    server.acme.publish("t").await;
    let signed_at = receiver.nth_request(1).await.timestamp() as i64;
    assert_eq!(signed_at, server.wall_time().0 / 1000);

    wait_for_metric(&server.operator, "clock_trusted", 0.0).await;
    server.advance_secs(10);
    wait_for_metric(&server.operator, "clock_offset_seconds", 0.0).await;
    assert_eq!(time_of_new_event(&server).await, server.wall_time());

    server.advance_secs(HOUR as u64);
    wait_for_metric(&server.operator, "clock_trusted", 1.0).await;
    server.advance_secs(3 * HOUR as u64);
    advance_until_events_left(&server, 0).await;
}

#[tokio::test]
async fn deleting_goes_on_after_a_long_jump_once_an_operator_confirms_the_time() {
    let server = TestServer::start("").await;
    server.acme.publish("t").await;
    lasting_jump(&server, 40 * DAY).await;
    let confirm = async |now: Time| {
        let body = json!({"now": now});
        server.operator.post("/api/operator/clock", body).await
    };

    confirm(server.now()).await.expect_problem(409, "conflict");
    assert_eq!(server.count_rows(TEST_EVENTS), 1);

    confirm(server.wall_time()).await.expect_status(204);
    wait_for_metric(&server.operator, "clock_trusted", 1.0).await;
    advance_until_events_left(&server, 0).await;
}

#[tokio::test]
async fn a_store_that_is_a_year_ahead_gets_right_times_filters_retries_and_retention() {
    const SETTINGS: &str = "audit_retention = '30d'\n[event_types.t]\naudit = true";
    let server = TestServer::start(SETTINGS).await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    let start = server.now();
    server.acme.publish("t").await;
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({}))
        .await;

    // The server does not see true time passing as a jump, so it stamps everything a year ahead.
    server.advance_secs(YEAR as u64);
    advance_until_events_left(&server, 0).await;
    let event_ahead = publish_and_fetch(&server.acme).await;
    server.acme.wait_for_delivery("a", "failed", 1).await;
    server.wait_for_readers().await;
    let audit_before = server
        .acme
        .get("/api/audit/verify")
        .await
        .expect_status(200);

    // The store is left as format 3 would have left it, and is opened at the right time.
    let store = server.store.clone();
    server.stop().await;
    store.execute_sql("DELETE FROM clock_marks");
    store.execute_sql("UPDATE waiting SET retry_delay = NULL");
    let store = Arc::into_inner(store).unwrap();
    let server = TestServer::start_on(store, start, SETTINGS).await;
    let acme = &server.acme;

    let audit = acme.get("/api/audit/verify").await.expect_status(200);
    assert_eq!(audit["head"], audit_before["head"]);

    // New events get right times, and the retry does not wait for a year.
    receiver.set_reply(Reply::Status(204));
    let mut new_events = Vec::new();
    for _ in 0..2 {
        server.advance_secs(60);
        let event = publish_and_fetch(acme).await;
        assert_eq!(parse_time(&event["receivedAt"]), server.now());
        new_events.push(event);
    }
    acme.wait_for_deliveries("a", "success", 3).await;
    server.wait_for_readers().await;
    assert_eq!(
        acme.get("/api/audit/verify").await.expect_status(200)["valid"],
        true
    );

    // A filter by time finds just the first new event. The old one still shows its stored time.
    let since = start + Duration::from_secs(1);
    let until = as_str(&new_events[1]["receivedAt"]);
    let range = format!("since={since}&until={until}");
    let expected = json!([new_events[0]["sequence"]]);
    for list in ["events", "audit"] {
        let found = acme.list(&format!("/api/{list}?type=t&{range}")).await;
        assert_eq!(field_values(&found, "sequence"), expected, "{list}");
    }
    assert_eq!(acme.list_deliveries("a", &range).await.len(), 1);
    let path = format!("/api/events/{}", event_ahead["sequence"]);
    let stored = acme.get(&path).await.expect_status(200);
    assert_eq!(stored["receivedAt"], event_ahead["receivedAt"]);

    // Retention does not wait for a year either.
    server.advance_secs(30 * DAY as u64);
    advance_until_events_left(&server, 0).await;
    eventually("the audit log to be pruned", async || {
        server.advance_secs(60);
        (server.count_rows("audit_entries WHERE event_type = 't'") == 0).then_some(())
    })
    .await;
}
