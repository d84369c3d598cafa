//! Runs the built binary under libfaketime, which fakes its wall clock and leaves its monotonic
//! clock alone.

use std::time::Duration;

use serde_json::json;
use tidings_engine::Time;

use super::{
    HOUR, YEAR, create_paused_endpoint, parse_time, publish_and_fetch, unpause, wait_for_metric,
};
use crate::harness::{ApiClient, Installation, Receiver, Reply, ServerProcess, eventually};

/// What the log says when the server stops trusting its clock.
const WARNING: &str = "deleting is paused";

/// Sets how far the wall clock of the installation's processes is ahead of the true time.
fn set_clock_offset(installation: &Installation, seconds: i64) {
    // The file is renamed into place, so that a process never reads half of it.
    let draft = installation.path("faketime.new");
    std::fs::write(&draft, format!("{seconds:+}")).unwrap();
    std::fs::rename(draft, installation.path("faketime")).unwrap();
}

/// Asks `faketime` for the path of the library that it preloads.
async fn libfaketime_path() -> String {
    let output = tokio::process::Command::new("faketime")
        .args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])
        .output()
        .await
        .expect("these tests need `faketime`");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Starts a server whose wall clock is this far ahead of the true time.
async fn start_with_offset(installation: &Installation, seconds_ahead: i64) -> ServerProcess {
    let library = libfaketime_path().await;
    set_clock_offset(installation, seconds_ahead);

    let mut serve = installation.serve_command(&["--dev"]);
    serve.env("LD_PRELOAD", library);
    serve.env("FAKETIME_TIMESTAMP_FILE", installation.path("faketime"));
    serve.env("FAKETIME_NO_CACHE", "1");
    serve.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    installation.spawn(&mut serve).await
}

async fn stop(server: ServerProcess) {
    server.terminate().await;
    assert!(server.exit_status().await.success());
}

/// Whether `time` is close to the true time. The margin can be wide, because every wrong clock in
/// these tests is off by an hour or more.
fn is_right(time: Time) -> bool {
    let now = Time::from(jiff::Timestamp::now());
    let margin = Duration::from_secs(300);
    (now - margin..now + margin).contains(&time)
}

async fn assert_new_times_are_right(api: &ApiClient) {
    let event = publish_and_fetch(api).await;
    assert!(is_right(parse_time(&event["receivedAt"])), "{event}");
    assert!(is_right(parse_time(&event["time"])), "{event}");
}

/// Waits until the server has warned about its clock, and asserts all the while that the event with
/// this sequence has not been deleted.
async fn wait_for_warning(server: &ServerProcess, sequence: i64) {
    let event_path = format!("/api/events/{sequence}");
    eventually("a warning", async || {
        let has_warned = server.output().contains(WARNING);
        server.demo().get(&event_path).await.expect_status(200);
        has_warned.then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn sending_at_a_rate_goes_on_when_the_clock_steps_back_an_hour() {
    let installation = Installation::new();
    let server = start_with_offset(&installation, 0).await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let demo = server.demo();
    let fields = json!({"rateLimitPerSecond": 10});
    demo.create_endpoint("a", &receiver.url("/"), fields).await;
    demo.publish_many(20).await;
    receiver.wait_for_requests(2).await;

    set_clock_offset(&installation, -HOUR);

    receiver.wait_for_requests(20).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_moment_a_year_ahead_deletes_nothing_and_leaves_no_wrong_time() {
    let installation = Installation::new();
    let server = start_with_offset(&installation, 0).await;
    let demo = server.demo();
    let receiver = Receiver::start(Reply::Status(204)).await;
    create_paused_endpoint(&demo, "a", &receiver).await;
    let old_event = demo.publish_event(json!({"type": "t"})).await;
    installation.store.wait_for_readers().await;

    set_clock_offset(&installation, YEAR);
    wait_for_warning(&server, old_event).await;
    wait_for_metric(&demo, "clock_trusted", 0.0).await;
    demo.publish("t").await;
    set_clock_offset(&installation, 0);

    wait_for_metric(&demo, "clock_trusted", 1.0).await;
    assert_new_times_are_right(&demo).await;
    unpause(&demo, "a").await;
    for request in receiver.wait_for_requests(3).await {
        let signed_at = Time(request.timestamp() as i64 * 1000);
        assert!(is_right(signed_at));
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_node_that_starts_a_year_ahead_deletes_nothing() {
    let installation = Installation::new();
    let server = start_with_offset(&installation, 0).await;
    let old_event = server.demo().publish_event(json!({"type": "t"})).await;
    installation.store.wait_for_readers().await;
    stop(server).await;

    let server = start_with_offset(&installation, YEAR).await;
    wait_for_warning(&server, old_event).await;
    stop(server).await;

    // A restart must not make the server trust the wrong time.
    let server = start_with_offset(&installation, YEAR).await;
    wait_for_warning(&server, old_event).await;
    let demo = server.demo();
    demo.publish("t").await;
    set_clock_offset(&installation, 0);

    wait_for_metric(&demo, "clock_trusted", 1.0).await;
    assert_new_times_are_right(&demo).await;
    demo.get(&format!("/api/events/{old_event}"))
        .await
        .expect_status(200);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn what_a_node_accepts_while_it_starts_a_year_behind_does_not_expire() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let server = start_with_offset(&installation, 0).await;
    create_paused_endpoint(&server.demo(), "a", &receiver).await;
    server.demo().publish("t").await;
    stop(server).await;

    let server = start_with_offset(&installation, -YEAR).await;
    let new_customer = server.operator.create_organization("new").await;
    create_paused_endpoint(&new_customer, "a", &receiver).await;
    new_customer.publish("t").await;
    server.demo().publish("t").await;
    installation.store.wait_for_readers().await;
    stop(server).await;

    let server = start_with_offset(&installation, 0).await;
    unpause(&server.demo(), "a").await;
    let new_customer = server.operator.with_header("x-organization-id", "new");
    unpause(&new_customer, "a").await;

    receiver.wait_for_requests(3).await;
    assert_new_times_are_right(&server.demo()).await;
    assert_eq!(server.operator.metric("clock_trusted").await, 1.0);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_store_that_was_made_a_year_ahead_gives_right_times_once_the_clock_is_right() {
    let installation = Installation::new();
    let server = start_with_offset(&installation, YEAR).await;
    server.demo().publish("t").await;
    stop(server).await;

    let server = start_with_offset(&installation, 0).await;

    assert_new_times_are_right(&server.demo()).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn starting_a_year_behind_twice_loses_nothing() {
    let installation = Installation::new();
    for seconds_ahead in [0, -YEAR, -YEAR - HOUR] {
        let server = start_with_offset(&installation, seconds_ahead).await;
        server.demo().publish("t").await;
        stop(server).await;
    }

    let server = start_with_offset(&installation, 0).await;

    // Retention goes by the same time as the `until` filter, so no event may look old to it.
    let demo = server.demo();
    let recently = jiff::Timestamp::now() - Duration::from_secs(600);
    let older_events = format!("/api/events?type=t&until={recently}");
    let page = demo.get(&older_events).await.expect_status(200);
    assert_eq!(page["data"], json!([]));

    let count_corrections = "SELECT COUNT(*) FROM time_corrections WHERE first_sequence = 0";
    assert_eq!(installation.store.query_number(count_corrections), 0);
    assert_eq!(demo.list("/api/events?type=t").await.len(), 3);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_store_of_format_3_does_not_trust_a_clock_that_is_a_year_ahead() {
    let installation = Installation::new();
    let server = start_with_offset(&installation, 0).await;
    server.demo().publish("t").await;
    stop(server).await;
    // Format 3 kept no clock marks.
    installation.store.execute_sql("DELETE FROM clock_marks");

    for _ in 0..2 {
        let server = start_with_offset(&installation, YEAR).await;
        assert_eq!(server.operator.metric("clock_trusted").await, 0.0);
        server.demo().publish("t").await;
        stop(server).await;
    }
}

mod on_postgres {
    use super::*;

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn a_node_whose_clock_differs_from_the_databases_goes_by_the_databases() {
        let installation = Installation::new();
        installation.store.expect_postgres();

        let server = start_with_offset(&installation, HOUR).await;

        assert_new_times_are_right(&server.demo()).await;
        assert_eq!(server.operator.metric("clock_trusted").await, 0.0);
        assert!(server.output().contains(WARNING));
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn one_node_a_year_ahead_deletes_nothing_and_stamps_nothing_ahead_for_the_others() {
        let installation = Installation::new();
        installation.store.expect_postgres();
        // The node whose clock will go wrong starts first, so that it holds every partition at
        // first, and half of them later.
        let wrong = start_with_offset(&installation, 0).await;
        let right = installation.start(&["--dev"]).await;
        let mut customers = Vec::new();
        for id in ["a", "b"] {
            let customer = right.operator.create_organization(id).await;
            customer.publish("t").await;
            customers.push(customer);
        }
        let old_event = wrong.demo().publish_event(json!({"type": "t"})).await;
        installation.store.wait_for_readers().await;

        set_clock_offset(&installation, YEAR);
        wait_for_warning(&wrong, old_event).await;

        assert_new_times_are_right(&wrong.demo()).await;
        assert_new_times_are_right(&right.demo()).await;
        assert_eq!(right.operator.metric("clock_trusted").await, 1.0);
        for customer in customers {
            assert_eq!(customer.list("/api/events?type=t").await.len(), 1);
        }
    }
}
