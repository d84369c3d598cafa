//! `tidings tail`, which prints events as they are published.

use std::process::Stdio;

use serde_json::json;

use super::shell::Shell;
use crate::harness::{TestServer, eventually};

#[tokio::test]
async fn tail_prints_new_events_and_then_where_to_resume() {
    let server = TestServer::start("").await;
    server.acme.publish("invoice.old").await;
    let tail = Shell::for_server(&server).start("tail --type invoice.*");
    tail.wait_for_output("Following").await;

    server.acme.publish("other").await;
    let event = json!({"type": "invoice.paid", "subject": "inv-7"});
    let sequence = server.acme.publish_event(event).await;
    tail.wait_for_output("inv-7").await;
    let output = tail.interrupt().await;

    output.expect_code(0);
    output.expect_text(&format!("--after {sequence}"));
    assert_eq!(
        output.stdout,
        format!("{sequence:>6}  2026-07-18T10:00:00.000Z  invoice.paid  Invoice paid: inv-7.\n")
    );
}

#[tokio::test]
async fn each_event_is_one_line_that_a_terminal_does_not_obey() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let hostile = "a\x1b[2J\u{9b}\u{202e}\x7f\r\nb";
    let quoted = json!(hostile);
    let event =
        format!("{{\"type\": \"t\", \"subject\": {quoted}, \"data\": [\r\n\t1.10,\n{quoted}]}}");
    server.acme.publish_raw(event).await.expect_status(202);
    server.acme.publish_many(250).await;
    let tail = "tail --after 0 --no-follow --type t";
    let tail_as_json = "tail --after 0 --no-follow --type t --json";

    for command in [tail, tail_as_json] {
        let output = shell.run(command).await;

        output.expect_code(0);
        let is_harmless = |c: char| c == '\n' || c == ' ' || c.is_ascii_graphic();
        assert!(output.stdout.chars().all(is_harmless), "{output:?}");
        assert_eq!(output.stdout.lines().count(), 251);
        assert_eq!(output.stderr, "");
    }

    // The escaped JSON still has the values that were published.
    let output = shell.run(tail_as_json).await;
    output.expect_text("[1.10,");
    let events = output.json_lines();
    assert_eq!(events[0]["subject"], hostile);
    assert_eq!(events[0]["data"][1], hostile);
}

#[tokio::test]
async fn a_position_that_the_stream_does_not_have_is_explained() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    server.acme.publish_many(3).await;
    server.wait_for_readers().await;
    server.advance_secs(31 * 86_400);
    let kept = server.acme.publish_event(json!({"type": "kept"})).await;
    eventually("the sweep", async || {
        server.advance_secs(60);
        let page = server.acme.get("/api/events?after=1").await;
        (page["oldestSequence"] == kept).then_some(())
    })
    .await;

    let listen = format!("listen --forward-to {}", server.operator.base_url);
    let explanation = format!("events 2 to {} are past their retention", kept - 1);
    for command in ["tail", &listen] {
        let output = shell.run(&format!("{command} --after 1")).await;
        output.expect_code(4).expect_text(&explanation);
        output.expect_text("--after 0");
    }

    let output = shell.run("tail --after 99").await;
    output.expect_code(1);
    output.expect_text("beyond the stream's last sequence");
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let server = TestServer::start("").await;
    server.acme.publish("t").await;
    let shell = Shell::for_server(&server);

    for command in ["tail --after 0", "organizations list", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);

        let mut child = shell
            .command(command)
            .stdout(writer)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        eventually(command, async || child.try_wait().unwrap()).await;

        let output = child.wait_with_output().await.unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{command}: {stderr}");
        let is_quiet = stderr.lines().all(|line| line.starts_with("Following"));
        assert!(is_quiet, "{command}: {stderr}");
    }
}
