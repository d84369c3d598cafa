//! `tidings send`: one event from flags, or many from a file or a pipe.

use std::ops::Range;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{
    faulty_proxy::{Action, FaultyProxy},
    shell::Shell,
};
use crate::harness::{Reply, TestServer, eventually};

/// Returns events of the type `t`, one on each line, with these numbers as their data.
pub fn numbered_events(numbers: Range<u32>) -> String {
    numbers
        .map(|number| format!("{{\"type\": \"t\", \"data\": {number}}}\n"))
        .collect()
}

/// Returns the data of each stored event of the type `t`, oldest first.
pub async fn stored_data(server: &TestServer) -> Vec<Value> {
    let events = server.acme.list_all("/api/events?type=t&limit=200").await;
    events
        .iter()
        .rev()
        .map(|event| event["data"].clone())
        .collect()
}

/// Asserts that the store has the first `count` [`numbered_events`], once each and in order.
pub async fn assert_each_stored_once(server: &TestServer, count: u32) {
    let expected: Vec<_> = (0..count).map(Value::from).collect();
    assert_eq!(stored_data(server).await, expected);
}

#[tokio::test]
async fn flags_make_one_event_and_its_id_again_is_a_duplicate() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let shell = Shell::for_server(&server);
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    acme.put("/api/resources/shop?publish=false", json!({}))
        .await
        .expect_status(201);
    let data = r#"{"b":1.10,"a":123456789012345678901234567890}"#;
    let send = format!(
        "send --type t --data {data} --id 7 --source billing --subject inv-7 \
         --time 2026-07-18T12:00:00+02:00 --resource shop --actor {{\"id\":\"ann\"}} --recipient bo"
    );

    let accepted = shell.run_json(&send).await;

    assert_eq!(accepted["id"], "7");
    assert_eq!(accepted["deliveries"], 1);
    assert_eq!(accepted["duplicate"], false);
    let request = receiver.nth_request(1).await;
    assert!(request.text().ends_with(&format!("\"data\":{data}}}")));

    let path = format!("/api/events/{}", accepted["sequence"]);
    let event = acme.get(&path).await.expect_status(200);
    assert_eq!(event["source"], "billing");
    assert_eq!(event["subject"], "inv-7");
    assert_eq!(event["time"], "2026-07-18T12:00:00+02:00");
    assert_eq!(event["resource"]["id"], "shop");
    assert_eq!(event["actor"]["id"], "ann");
    server.wait_for_readers().await;
    assert_eq!(acme.list("/api/inbox?userId=bo").await.len(), 1);

    // None of these stores another event.
    let output = shell.run(&send).await;
    output
        .expect_code(0)
        .expect_text("Event 7 was already stored");
    let output = shell.run("send --type t --resource absent").await;
    output.expect_code(1).expect_text("`absent` does not exist");
    for misuse in [
        "send --type t --data {",
        "send --data 1",
        "send --type t events.json",
        "send invoice.paid",
    ] {
        shell.run(misuse).await.expect_code(2);
    }
    assert_eq!(server.count_published(), 1);
}

#[tokio::test]
async fn files_are_read_however_they_were_saved() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let first = json!({"type": "t", "data": [1, "}\"ż"]});
    let second = json!({"type": "t", "data": [2, "}\"ż"]});
    let files = [
        format!("{first}\n{second}"),
        format!("\u{feff}{first}\r\n\r\n  \r\n{second}\r\n\r\n"),
        format!("\u{feff}{first}\n\u{feff}{second}\n"),
        format!("{first:#}\n{second:#}\n").replace('\n', "\r\n"),
        format!("{first}{second}"),
        format!("\u{feff}{:#}\n", json!([first, second])),
        format!("[]\n[{first}]\n[{second}]"),
    ];

    let mut expected_data = Vec::new();
    for file in &files {
        shell.write_file("events.json", file);
        let output = shell.run("send events.json").await;

        output.expect_code(0);
        assert_eq!(output.stdout, "Sent 2 events.\n", "{file}");
        expected_data.push(first["data"].clone());
        expected_data.push(second["data"].clone());
    }
    assert_eq!(stored_data(&server).await, expected_data);

    let output = shell.run("send").await;
    output.expect_code(0).expect_text("Sent 0 events.");
}

#[tokio::test]
async fn data_keeps_its_bytes_and_an_event_keeps_its_own_id() {
    let server = TestServer::start("default_format = 'raw'").await;
    let shell = Shell::for_server(&server);
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let data = "{ \"id\": null,\r\n\t\"n\": [1.10, 1e999, 123456789012345678901234567890], \
        \"s\": \"\\u0000\\/🎉\" }";
    let id_fields = [
        "",
        r#""id": null,"#,
        r#""id": "own","#,
        r#""specversion": "1.0", "id": "cloud", "source": "s","#,
    ];
    let events = id_fields.map(|fields| format!(r#"{{{fields} "data": {data}, "type": "t"}}"#));
    shell.write_file("events.json", events.join("\n"));

    let first_run = shell.run_json("send events.json").await;
    assert_eq!(first_run["duplicates"], 0);
    for request in receiver.wait_for_requests(4).await {
        assert_eq!(request.text(), data);
    }

    let second_run = shell.run_json("send events.json").await;
    assert_eq!(second_run["duplicates"], 2);
}

#[tokio::test]
async fn more_than_one_request_can_hold_arrives_whole_and_in_order() {
    const MAX_BATCH_BYTES: usize = 16 << 20;
    const MAX_BATCH_EVENTS: usize = 1000;
    let server = TestServer::start("").await;
    let proxy = FaultyProxy::start(&server, |number, body| {
        let events = body.iter().filter(|&&byte| byte == b'{').count();
        if body.len() > MAX_BATCH_BYTES || events > MAX_BATCH_EVENTS {
            // This fails the command, where a 413 would only make it send smaller batches.
            Action::Reject(403, "")
        } else if number == 1 {
            // The wait lets the command read as far ahead as it will.
            Action::Reject(429, "1")
        } else {
            Action::Forward
        }
    })
    .await;
    let shell = Shell::for_url(&proxy.url);
    let small_events = numbered_events(0..2500).trim().replace('\n', ",");
    let large_event = json!({"type": "large", "data": " ".repeat(1_000_000)});
    let large_events = json!(vec![large_event; 17]);
    shell.write_file("events.json", format!("[{small_events}]{large_events}"));

    let output = shell.run("send events.json").await;

    output.expect_code(0).expect_text("Sent 2,517 events.");
    assert_each_stored_once(&server, 2500).await;
    assert_eq!(server.count_published(), 2517);
}

#[tokio::test]
async fn an_event_is_sent_while_its_pipe_is_still_open() {
    let server = TestServer::start("").await;
    let mut send = Shell::for_server(&server).start("send -");

    for count in 1..=2 {
        send.stdin().write_all(br#"{"type": "t"}"#).await.unwrap();
        eventually("the event", async || {
            (server.count_published() == count).then_some(())
        })
        .await;
    }

    let output = send.interrupt().await;
    output.expect_code(130).expect_text("interrupted");
}

#[tokio::test]
async fn a_bad_event_is_named_by_its_line_and_all_before_it_are_stored() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let before = numbered_events(0..2);
    let after = numbered_events(2..4);
    let too_large = json!({"type": "t", "data": "a".repeat(1 << 20)}).to_string();
    let cases: [(&[u8], &str); 11] = [
        (
            br#"{"type": "t", "time": "yesterday"}"#,
            "time must be an RFC 3339 time",
        ),
        (
            br#"{"type": "t", "resourceId": "absent"}"#,
            "resourceId `absent` does not exist",
        ),
        (
            br#"{"specversion": "1.0", "source": "s", "type": "t"}"#,
            "id is required",
        ),
        (b"{}", "type is required"),
        (
            b"  {\"type\": t}",
            "not valid JSON: expected ident at line 4, column 13",
        ),
        (
            b"{\n\"type\": \"t\",\n}",
            "not valid JSON: key must be a string at line 6, column 1",
        ),
        (
            b"{\"type\": \"t\"",
            "not valid JSON: expected `,` or `}` at line 5, column 1",
        ),
        (
            b"{\"type\": \"t",
            "not valid JSON: line 4 ends in the middle of a value",
        ),
        (
            b"{\"type\": \"t\", \"data\": \"caf\xe9\"}",
            "the text is not UTF-8",
        ),
        (b"42", "expected an event, which is a JSON object"),
        (too_large.as_bytes(), "an event may be at most 1 MiB"),
    ];

    for (round, (bad_event, reason)) in (1..).zip(cases) {
        let parts = [
            before.as_bytes(),
            b"\r\n",
            bad_event,
            b"\n",
            after.as_bytes(),
        ];
        shell.write_file("events.jsonl", parts.concat());

        let output = shell.run("send events.jsonl --json").await;

        output
            .expect_code(1)
            .expect_text(&format!("line 4 (event 3): {reason}"))
            .expect_text("Nothing from event 3 on was stored")
            .expect_text("--skip 2");
        let summary = output.json();
        assert_eq!(summary["sent"], 2);
        assert_eq!(summary["skip"], 2);
        assert_eq!(summary["inDoubt"], 0);
        assert_eq!(summary["error"]["line"], 4);
        assert_eq!(server.count_published(), 2 * round);
    }
}

#[tokio::test]
async fn a_file_that_is_cut_short_or_is_not_utf_8_is_an_error() {
    let server = TestServer::start("").await;
    let shell = Shell::for_server(&server);
    let cases: [(&[u8], &str); 3] = [
        (
            b"[{\"type\": \"t\"},\n",
            "line 2 (event 2): the input ends before its array is closed",
        ),
        (
            b"{\"type\": \"t\"}\n{\"type\": ",
            "line 2 (event 2): the input ends before this event does",
        ),
        (b"\xff\xfe{\0}\0", "line 1 (event 1): the text is not UTF-8"),
    ];

    for (file, reason) in cases {
        shell.write_file("events.json", file);
        let output = shell.run("send events.json").await;
        output.expect_code(1).expect_text(reason);
    }

    assert_eq!(server.count_published(), 2);
}
