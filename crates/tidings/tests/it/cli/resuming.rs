//! `tidings send` stores each event once, whatever goes wrong on the way.
//!
//! An event is *in doubt* if it was sent and no response came. A *run* is one import of a file:
//! sending the file again with the same `--run` makes duplicates of the events that were stored.

use tokio::io::AsyncWriteExt;

use super::{
    faulty_proxy::{Action, FaultyProxy},
    send::{assert_each_stored_once, numbered_events, stored_data},
    shell::Shell,
};
use crate::harness::{TestServer, as_str, eventually};

/// A wrapper that starts a program with no signal ignored, even if the tests run under `nohup`.
const DEFAULT_SIGNALS: &[&str] = &["env", "--default-signal"];

#[tokio::test]
async fn skipping_what_was_sent_goes_on_past_each_bad_event() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    // The server finds the bad type first, although it comes second, because it checks resources
    // last.
    let bad_resource = "{\"type\": \"t\", \"resourceId\": \"absent\"}\n";
    let bad_type = "{\"type\": \"a b\"}\n";
    let parts = [
        &numbered_events(0..1200),
        bad_resource,
        &numbered_events(1200..1210),
        bad_type,
        &numbered_events(1210..1300),
    ];
    shell.write_file("events.jsonl", parts.concat());

    let output = shell.run("send events.jsonl").await;
    output.expect_code(1).expect_text("--skip 1200");
    output.expect_text("line 1201 (event 1201): resourceId");

    let output = shell.run("send events.jsonl --skip 1201").await;
    output.expect_code(1).expect_text("--skip 1211");
    output.expect_text("line 1212 (event 1212): type");

    let output = shell.run("send events.jsonl --skip 1212").await;
    output.expect_code(0).expect_text("Sent 90 events.");

    let output = shell.run("send events.jsonl --skip 2000").await;
    output.expect_code(2).expect_text("only 1,302 events");

    assert_each_stored_once(&server, 1300).await;
}

#[tokio::test]
async fn a_busy_server_is_waited_for_and_a_lost_response_makes_no_duplicate() {
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |number, _| match number {
        1 => Action::Reject(429, "0.2"),
        2 => Action::LoseResponse,
        3 => Action::Reject(503, "1"),
        _ => Action::Forward,
    })
    .await;
    let shell = Shell::for_url(&proxy.url);
    shell.write_file("events.jsonl", numbered_events(0..20));

    let output = shell.run("send events.jsonl").await;

    output.expect_code(0).expect_text("429").expect_text("503");
    output.expect_text("Sent 20 events, including");
    assert_each_stored_once(&server, 20).await;
}

#[tokio::test]
async fn a_proxy_that_loses_its_route_or_shows_its_own_page_is_waited_out() {
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |number, _| match number {
        2 => Action::Reject(404, ""),
        3 => Action::Reject(200, ""),
        _ => Action::Forward,
    })
    .await;
    let shell = Shell::for_url(&proxy.url);
    shell.write_file("events.jsonl", numbered_events(0..1300));

    let output = shell.run("send events.jsonl").await;

    output.expect_code(0).expect_text("404");
    assert_each_stored_once(&server, 1300).await;
}

#[tokio::test]
async fn a_wait_of_more_than_five_minutes_is_left_to_the_user() {
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |_, _| Action::Reject(429, "600")).await;
    let shell = Shell::for_url(&proxy.url);
    shell.write_file("events.jsonl", numbered_events(0..2));

    let output = shell.run("send events.jsonl").await;

    output.expect_code(5);
    output.expect_text("Nothing from event 1 on was stored.");
}

#[tokio::test]
async fn batches_shrink_to_what_a_proxy_lets_through() {
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |_, body| {
        if body.len() > 1000 {
            Action::Reject(413, "")
        } else {
            Action::Forward
        }
    })
    .await;
    let shell = Shell::for_url(&proxy.url);
    shell.write_file("events.jsonl", numbered_events(0..200));

    let output = shell.run("send events.jsonl").await;

    output.expect_code(0);
    assert_each_stored_once(&server, 200).await;
}

#[tokio::test]
async fn events_that_ctrl_c_leaves_in_doubt_are_not_stored_twice() {
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |_, _| Action::HoldResponse).await;
    let shell = Shell::for_server(&server);
    shell.write_file("events.jsonl", numbered_events(0..1100));
    let send = shell.start(&format!("send events.jsonl --json --url {}", proxy.url));
    let stored = eventually("a batch", async || {
        let count = server.count_published();
        (count > 0).then_some(count)
    })
    .await;

    let output = send.interrupt().await;

    let summary = output.expect_code(130).json();
    assert_eq!(summary["sent"], 0);
    assert_eq!(summary["inDoubt"], stored);
    let run_flag = format!("--run {}", as_str(&summary["run"]));
    output
        .expect_text("may have been stored")
        .expect_text(&run_flag);

    let resume = format!("send events.jsonl {run_flag}");
    let summary = shell.run_json(&resume).await;

    assert_eq!(summary["duplicates"], stored);
    assert_each_stored_once(&server, 1100).await;
}

#[tokio::test]
async fn whichever_signal_ends_a_run_its_name_has_been_printed() {
    for signal in ["HUP", "USR1", "ALRM", "KILL"] {
        let server = TestServer::start("").await;
        let proxy = FaultyProxy::start(&server, |_, _| Action::HoldResponse).await;
        let shell = Shell::for_server(&server);
        shell.write_file("events.jsonl", numbered_events(0..20));
        let command = format!("send events.jsonl --url {}", proxy.url);
        let send = shell.start_through(DEFAULT_SIGNALS, &command);
        eventually("a batch", async || {
            (server.count_published() > 0).then_some(())
        })
        .await;

        let output = send.stop_with_signal(signal).await;

        if signal != "KILL" {
            output.expect_code(130).expect_text("may have been stored");
        }
        let run_name = output
            .stderr
            .split_whitespace()
            .skip_while(|word| *word != "--run")
            .nth(1)
            .expect("no --run was printed");
        let resume = format!("send events.jsonl --run {run_name}");
        shell.run(&resume).await.expect_code(0);
        assert_each_stored_once(&server, 20).await;
    }
}

#[tokio::test]
async fn a_hang_up_under_nohup_ends_nothing() {
    let server = TestServer::start("").await;
    let mut send = Shell::for_server(&server).start_through(&["nohup"], "send");
    let first = numbered_events(0..1);
    let second = numbered_events(1..2);
    send.stdin().write_all(first.as_bytes()).await.unwrap();
    eventually("the first event", async || {
        (server.count_published() == 1).then_some(())
    })
    .await;

    send.signal("HUP").await;
    send.stdin().write_all(second.as_bytes()).await.unwrap();

    let output = send.finish().await;
    output.expect_code(0).expect_text("Sent 2 events.");
}

#[tokio::test]
async fn a_hang_up_prints_the_id_of_one_event_and_the_position_of_a_follower() {
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |_, _| Action::HoldResponse).await;

    let send = Shell::for_url(&proxy.url).start_through(DEFAULT_SIGNALS, "send --type t");
    eventually("the event", async || {
        (server.count_published() == 1).then_some(())
    })
    .await;
    let output = send.stop_with_signal("HUP").await;
    output.expect_code(130).expect_text("add --id ");

    let tail = Shell::for_server(&server).start_through(DEFAULT_SIGNALS, "tail");
    tail.wait_for_output("Following").await;
    let output = tail.stop_with_signal("HUP").await;
    output.expect_text("add --after ");
}

#[tokio::test]
async fn a_named_run_can_be_repeated_and_hides_no_other_event() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);

    for (file, duplicates) in [
        (numbered_events(0..1).repeat(2), 0),
        (numbered_events(0..1).repeat(3), 2),
        (numbered_events(1..4), 0),
    ] {
        shell.write_file("events.jsonl", file);
        let summary = shell.run_json("send events.jsonl --run import").await;
        assert_eq!(summary["duplicates"], duplicates);
    }

    assert_eq!(stored_data(&server).await, [0, 0, 0, 1, 2, 3]);
}

#[tokio::test]
async fn one_event_in_doubt_is_reported_with_its_id() {
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |_, _| Action::LoseResponse).await;

    let output = Shell::for_url(&proxy.url).run("send --type t").await;

    output.expect_code(5);
    let stored = server.acme.list("/api/events?type=t").await;
    output.expect_text(&format!("--id {}", as_str(&stored[0]["id"])));
}
