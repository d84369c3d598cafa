use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::{
    relay::{Act, Relay},
    shell::Shell,
};
use crate::rig::{Reply, Rig, eventually};

/// Events of the type `t`, one on each line, whose data counts up.
pub fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers
        .map(|number| format!("{{\"type\": \"t\", \"data\": {number}}}\n"))
        .collect()
}

/// That of each stored `t`, oldest first.
pub async fn stored_data(rig: &Rig) -> Vec<Value> {
    rig.acme
        .whole("/api/events?type=t&limit=200")
        .await
        .iter()
        .rev()
        .map(|event| event["data"].clone())
        .collect()
}

#[tokio::test]
async fn flags_make_one_event_and_its_id_again_is_a_duplicate() {
    let rig = Rig::start("").await;
    let (shell, receiver) = (Shell::of(&rig), rig.receiver("a", Reply::Status(204)).await);
    rig.acme
        .put("/api/resources/shop?publish=false", json!({}))
        .await
        .is(201);
    let data = r#"{"b":1.10,"a":123456789012345678901234567890}"#;
    let send = format!(
        "send --type t --data {data} --id 7 --source billing --subject inv-7 --time 2026-07-18T12:00:00+02:00 \
         --resource shop --actor {{\"id\":\"ann\"}} --recipient bo"
    );
    let answer = shell.json(&send).await;
    assert_eq!(
        (&answer["id"], &answer["deliveries"], &answer["duplicate"]),
        (&json!("7"), &json!(1), &json!(false))
    );
    assert!(
        receiver
            .request(1)
            .await
            .text()
            .ends_with(&format!("\"data\":{data}}}"))
    );
    let event = rig
        .acme
        .get(&format!("/api/events/{}", answer["sequence"]))
        .await
        .is(200);
    assert_eq!(
        ["/source", "/subject", "/time", "/resource/id", "/actor/id"]
            .map(|field| event.pointer(field).unwrap()),
        [
            "billing",
            "inv-7",
            "2026-07-18T12:00:00+02:00",
            "shop",
            "ann"
        ]
    );
    rig.until_read().await;
    assert_eq!(rig.acme.list("/api/inbox?userId=bo").await.len(), 1);

    shell
        .run(&send)
        .await
        .is(0)
        .says("Event 7 was already stored");
    shell
        .run("send --type t --resource absent")
        .await
        .is(1)
        .says("`absent` does not exist");
    for misuse in [
        "send --type t --data {",
        "send --data 1",
        "send --type t events.json",
        "send invoice.paid",
    ] {
        shell.run(misuse).await.is(2);
    }
    assert_eq!(rig.published(), 1);
}

#[tokio::test]
async fn files_are_read_however_they_were_saved() {
    let rig = Rig::start("").await;
    let (shell, events) = (
        Shell::of(&rig),
        [1, 2].map(|number| json!({"type": "t", "data": [number, "}\"ż"]})),
    );
    let [first, second] = &events;
    let files = [
        format!("{first}\n{second}"),
        format!("\u{feff}{first}\r\n\r\n  \r\n{second}\r\n\r\n"),
        format!("\u{feff}{first}\n\u{feff}{second}\n"),
        format!("{first:#}\n{second:#}\n").replace('\n', "\r\n"),
        format!("{first}{second}"),
        format!("\u{feff}{:#}\n", json!(events)),
        format!("[]\n[{first}]\n[{second}]"),
    ];
    for file in &files {
        shell.save("events.json", file);
        assert_eq!(
            shell.run("send events.json").await.is(0).out,
            "Sent 2 events.\n",
            "{file}"
        );
    }
    assert_eq!(
        stored_data(&rig).await,
        Vec::from_iter(
            files
                .iter()
                .flat_map(|_| &events)
                .map(|it| it["data"].clone())
        )
    );
    shell.run("send").await.is(0).says("Sent 0 events.");
}

#[tokio::test]
async fn data_keeps_its_bytes_and_an_event_keeps_its_own_id() {
    let rig = Rig::start("default_format = 'raw'").await;
    let (shell, receiver) = (Shell::of(&rig), rig.receiver("a", Reply::Status(204)).await);
    let data = "{ \"id\": null,\r\n\t\"n\": [1.10, 1e999, 123456789012345678901234567890], \"s\": \"\\u0000\\/🎉\" }";
    let starts = [
        "",
        r#""id": null,"#,
        r#""id": "own","#,
        r#""specversion": "1.0", "id": "cloud", "source": "s","#,
    ];
    shell.save(
        "events.json",
        starts
            .map(|start| format!(r#"{{{start} "data": {data}, "type": "t"}}"#))
            .join("\n"),
    );

    assert_eq!(shell.json("send events.json").await["duplicates"], 0);
    assert!(
        receiver
            .wait_for(4)
            .await
            .iter()
            .all(|request| request.text() == data)
    );
    assert_eq!(shell.json("send events.json").await["duplicates"], 2);
}

#[tokio::test]
async fn more_than_one_request_can_hold_arrives_whole_and_in_order() {
    let rig = Rig::start("").await;
    // A 413 would only make it send less. The first answer lets it read as far ahead as it will.
    let relay = Relay::start(&rig, |number, body| match number {
        _ if body.len() > 16 << 20 || body.iter().filter(|&&byte| byte == b'{').count() > 1000 => {
            Act::Refuse(403, "")
        }
        1 => Act::Refuse(429, "1"),
        _ => Act::Pass,
    });
    let relay = relay.await;
    let shell = Shell::at(&relay.url);
    let large = vec![json!({"type": "large", "data": " ".repeat(1_000_000)}); 17];
    shell.save(
        "events.json",
        format!(
            "[{}]{}",
            lines(0..2500).trim().replace('\n', ","),
            json!(large)
        ),
    );
    shell
        .run("send events.json")
        .await
        .is(0)
        .says("Sent 2,517 events.");
    assert_eq!(
        (stored_data(&rig).await, rig.published()),
        (Vec::from_iter((0..2500).map(Value::from)), 2517)
    );
}

#[tokio::test]
async fn an_event_leaves_while_its_pipe_is_still_open() {
    let rig = Rig::start("").await;
    let mut send = Shell::of(&rig).start("send -");
    for count in 1..=2 {
        send.input().write_all(br#"{"type": "t"}"#).await.unwrap();
        eventually("the event", async || {
            (rig.published() == count).then_some(())
        })
        .await;
    }
    send.interrupt().await.is(130).says("interrupted");
}

#[tokio::test]
async fn a_bad_event_is_named_by_its_line_and_all_before_it_are_stored() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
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
    for (round, (bad, why)) in (1..).zip(cases) {
        shell.save(
            "events.jsonl",
            [
                lines(0..2).as_bytes(),
                b"\r\n",
                bad,
                b"\n",
                lines(2..4).as_bytes(),
            ]
            .concat(),
        );
        let ended = shell
            .run("send events.jsonl --json")
            .await
            .is(1)
            .says(&format!("line 4 (event 3): {why}"));
        let report = ended
            .says("Nothing from event 3 on was stored")
            .says("--skip 2")
            .object();
        assert_eq!(
            [
                &report["sent"],
                &report["skip"],
                &report["inDoubt"],
                &report["error"]["line"]
            ],
            [2, 2, 0, 4]
        );
        assert_eq!(rig.published(), 2 * round);
    }
}

#[tokio::test]
async fn a_file_that_is_cut_short_or_is_not_utf_8_is_an_error() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    for (file, why) in [
        (
            &b"[{\"type\": \"t\"},\n"[..],
            "line 2 (event 2): the input ends before its array is closed",
        ),
        (
            b"{\"type\": \"t\"}\n{\"type\": ",
            "line 2 (event 2): the input ends before this event does",
        ),
        (b"\xff\xfe{\0}\0", "line 1 (event 1): the text is not UTF-8"),
    ] {
        shell.save("events.json", file);
        shell.run("send events.json").await.is(1).says(why);
    }
    assert_eq!(rig.published(), 2);
}
