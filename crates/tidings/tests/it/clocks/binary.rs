//! The built binary under libfaketime, which fakes its wall clock and leaves its monotonic clock
//! alone.

use std::time::Duration;

use serde_json::json;
use tidings_engine::Time;

use super::{HOUR, YEAR, publish, time, until_metric};
use crate::rig::{Api, Installation, Process, Receiver, Reply, eventually};

const WARNING: &str = "deleting is paused";

/// Sets how far the wall clock of the installation's processes is ahead of the true time.
fn set_clock(installation: &Installation, seconds: i64) {
    // By renaming, so that a process never reads half of it.
    let draft = installation.path("faketime.new");
    std::fs::write(&draft, format!("{seconds:+}")).unwrap();
    std::fs::rename(draft, installation.path("faketime")).unwrap();
}

async fn start(installation: &Installation, seconds_ahead: i64) -> Process {
    let mut ask = tokio::process::Command::new("faketime");
    let library = ask
        .args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])
        .output()
        .await;
    let library = String::from_utf8(library.expect("these tests need `faketime`").stdout).unwrap();

    set_clock(installation, seconds_ahead);
    let mut serve = installation.serve(&["--dev"]);
    serve.env("LD_PRELOAD", library.trim());
    serve.env("FAKETIME_TIMESTAMP_FILE", installation.path("faketime"));
    serve.env("FAKETIME_NO_CACHE", "1");
    serve.env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    installation.spawn(&mut serve).await
}

async fn stop(server: Process) {
    server.terminate().await;
    assert!(server.exit_status().await.success());
}

/// No wrong clock in these tests is off by less than an hour.
fn is_right(time: Time) -> bool {
    let now = Time::from(jiff::Timestamp::now());
    let margin = Duration::from_secs(300);
    (now - margin..now + margin).contains(&time)
}

async fn assert_new_times_are_right(api: &Api) {
    let event = publish(api).await;
    assert!(
        is_right(time(&event["receivedAt"])) && is_right(time(&event["time"])),
        "{event}"
    );
}

/// Returns once the server has warned of its clock. It fails if the event is deleted before that.
async fn until_warned(server: &Process, sequence: i64) {
    eventually("a warning", async || {
        let has_warned = server.output().contains(WARNING);
        server
            .demo()
            .get(&format!("/api/events/{sequence}"))
            .await
            .is(200);
        has_warned.then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn sending_at_a_rate_goes_on_when_the_clock_steps_back_an_hour() {
    let installation = Installation::new();
    let server = start(&installation, 0).await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    server
        .demo()
        .subscribe("a", &receiver.url("/"), json!({"rateLimitPerSecond": 10}))
        .await;
    server.demo().publish_many(20).await;
    receiver.wait_for(2).await;

    set_clock(&installation, -HOUR);

    receiver.wait_for(20).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_moment_a_year_ahead_deletes_nothing_and_leaves_no_wrong_time() {
    let installation = Installation::new();
    let server = start(&installation, 0).await;
    let demo = server.demo();
    let receiver = Receiver::start(Reply::Status(204)).await;
    demo.subscribe("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    let old = demo.emit(json!({"type": "t"})).await;
    installation.0.until_read().await;

    set_clock(&installation, YEAR);
    until_warned(&server, old).await;
    until_metric(&demo, "clock_trusted", 0.0).await;
    demo.publish("t").await;
    set_clock(&installation, 0);

    until_metric(&demo, "clock_trusted", 1.0).await;
    assert_new_times_are_right(&demo).await;
    demo.edit("a", json!({"paused": false})).await;
    let requests = receiver.wait_for(3).await;
    assert!(
        requests
            .iter()
            .all(|request| is_right(Time(request.timestamp() as i64 * 1000)))
    );
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_node_that_starts_a_year_ahead_deletes_nothing() {
    let installation = Installation::new();
    let server = start(&installation, 0).await;
    let old = server.demo().emit(json!({"type": "t"})).await;
    installation.0.until_read().await;
    stop(server).await;

    // A restart must not make it trust the wrong time.
    let server = start(&installation, YEAR).await;
    until_warned(&server, old).await;
    stop(server).await;
    let server = start(&installation, YEAR).await;
    until_warned(&server, old).await;
    let demo = server.demo();
    demo.publish("t").await;
    set_clock(&installation, 0);

    until_metric(&demo, "clock_trusted", 1.0).await;
    assert_new_times_are_right(&demo).await;
    demo.get(&format!("/api/events/{old}")).await.is(200);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn what_a_node_accepts_while_it_starts_a_year_behind_does_not_expire() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let server = start(&installation, 0).await;
    server
        .demo()
        .subscribe("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    server.demo().publish("t").await;
    stop(server).await;

    let server = start(&installation, -YEAR).await;
    let new_customer = server.operator.organization("new").await;
    new_customer
        .subscribe("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    new_customer.publish("t").await;
    server.demo().publish("t").await;
    installation.0.until_read().await;
    stop(server).await;

    let server = start(&installation, 0).await;
    server.demo().edit("a", json!({"paused": false})).await;
    server
        .operator
        .with("x-organization-id", "new")
        .edit("a", json!({"paused": false}))
        .await;
    receiver.wait_for(3).await;
    assert_new_times_are_right(&server.demo()).await;
    assert_eq!(server.operator.metric("clock_trusted").await, 1.0);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_store_that_was_made_a_year_ahead_gives_right_times_once_the_clock_is_right() {
    let installation = Installation::new();
    let server = start(&installation, YEAR).await;
    server.demo().publish("t").await;
    stop(server).await;

    let server = start(&installation, 0).await;

    assert_new_times_are_right(&server.demo()).await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn starting_a_year_behind_twice_loses_nothing() {
    let installation = Installation::new();
    for seconds_ahead in [0, -YEAR, -YEAR - HOUR] {
        let server = start(&installation, seconds_ahead).await;
        server.demo().publish("t").await;
        stop(server).await;
    }
    let server = start(&installation, 0).await;
    // Retention goes by the same time as this filter.
    let recently = jiff::Timestamp::now() - Duration::from_secs(600);
    let page = server
        .demo()
        .get(&format!("/api/events?type=t&until={recently}"))
        .await
        .is(200);
    assert_eq!(page["data"], json!([]));
    assert_eq!(
        installation
            .0
            .number("SELECT COUNT(*) FROM time_corrections WHERE first_sequence = 0"),
        0
    );
    assert_eq!(server.demo().list("/api/events?type=t").await.len(), 3);
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn a_store_of_format_3_does_not_trust_a_clock_that_is_a_year_ahead() {
    let installation = Installation::new();
    let server = start(&installation, 0).await;
    server.demo().publish("t").await;
    stop(server).await;
    installation.0.run("DELETE FROM clock_marks");

    for _ in 0..2 {
        let server = start(&installation, YEAR).await;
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
        installation.0.database();

        let server = start(&installation, HOUR).await;

        assert_new_times_are_right(&server.demo()).await;
        assert_eq!(server.operator.metric("clock_trusted").await, 0.0);
        assert!(server.output().contains(WARNING));
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn one_node_a_year_ahead_deletes_nothing_and_stamps_nothing_ahead_for_the_others() {
        let installation = Installation::new();
        installation.0.database();
        // It starts first, so it holds every partition at first, and half of them later.
        let wrong = start(&installation, 0).await;
        let right = installation.start(&["--dev"]).await;
        let mut customers = Vec::new();
        for id in ["a", "b"] {
            let customer = right.operator.organization(id).await;
            customer.publish("t").await;
            customers.push(customer);
        }
        let old = wrong.demo().emit(json!({"type": "t"})).await;
        installation.0.until_read().await;

        set_clock(&installation, YEAR);
        until_warned(&wrong, old).await;

        assert_new_times_are_right(&wrong.demo()).await;
        assert_new_times_are_right(&right.demo()).await;
        assert_eq!(right.operator.metric("clock_trusted").await, 1.0);
        for customer in customers {
            assert_eq!(customer.list("/api/events?type=t").await.len(), 1);
        }
    }
}
