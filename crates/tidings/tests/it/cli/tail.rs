use std::process::Stdio;

use serde_json::json;

use super::shell::Shell;
use crate::rig::{Rig, eventually};

#[tokio::test]
async fn it_prints_new_events_and_then_where_to_go_on() {
    let rig = Rig::start("").await;
    rig.acme.publish("invoice.old").await;
    let tail = Shell::of(&rig).start("tail --type invoice.*");
    tail.until_it_says("Following").await;
    rig.acme.publish("other").await;
    let sequence = rig
        .acme
        .emit(json!({"type": "invoice.paid", "subject": "inv-7"}))
        .await;
    tail.until_it_says("inv-7").await;
    let ended = tail
        .interrupt()
        .await
        .is(0)
        .says(&format!("--after {sequence}"));
    assert_eq!(
        ended.out,
        format!("{sequence:>6}  2026-07-18T10:00:00.000Z  invoice.paid  Invoice paid: inv-7.\n")
    );
}

#[tokio::test]
async fn each_event_is_one_line_that_a_terminal_does_not_obey() {
    let rig = Rig::start("").await;
    let (shell, hostile) = (Shell::of(&rig), "a\x1b[2J\u{9b}\u{202e}\x7f\r\nb");
    let event = format!(
        "{{\"type\": \"t\", \"subject\": {0}, \"data\": [\r\n\t1.10,\n{0}]}}",
        json!(hostile)
    );
    rig.acme.publish_text(event).await.is(202);
    rig.acme.publish_many(250).await;
    for flags in ["", " --json"] {
        let ended = shell
            .run(&format!("tail --after 0 --no-follow --type t{flags}"))
            .await
            .is(0);
        assert!(
            ended
                .out
                .chars()
                .all(|c| c == '\n' || c == ' ' || c.is_ascii_graphic()),
            "{ended:?}"
        );
        assert_eq!((ended.out.lines().count(), &*ended.err), (251, ""));
    }
    let first = &shell
        .run("tail --after 0 --no-follow --type t --json")
        .await
        .says("[1.10,")
        .objects()[0];
    assert_eq!([&first["subject"], &first["data"][1]], [hostile; 2]);
}

#[tokio::test]
async fn a_position_that_the_stream_does_not_have_is_explained() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    rig.acme.publish_many(3).await;
    rig.until_read().await;
    rig.advance(31 * 86_400);
    let kept = rig.acme.emit(json!({"type": "kept"})).await;
    eventually("the sweep", async || {
        rig.advance(60);
        (rig.acme.get("/api/events?after=1").await["oldestSequence"] == kept).then_some(())
    })
    .await;
    for command in [
        "tail".into(),
        format!("listen --forward-to {}", rig.operator.base),
    ] {
        let ended = shell.run(&format!("{command} --after 1")).await.is(4);
        ended
            .says(&format!(
                "events 2 to {} are past their retention",
                kept - 1
            ))
            .says("--after 0");
    }
    shell
        .run("tail --after 99")
        .await
        .is(1)
        .says("beyond the stream's last sequence");
}

#[tokio::test]
async fn a_closed_pipe_ends_a_command_quietly() {
    let rig = Rig::start("").await;
    rig.acme.publish("t").await;
    let shell = Shell::of(&rig);
    for words in ["tail --after 0", "organizations list", "completions bash"] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut child = shell
            .command(words)
            .stdout(writer)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        eventually(words, async || child.try_wait().unwrap()).await;
        let output = child.wait_with_output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.success() && said.lines().all(|line| line.starts_with("Following")),
            "{words}: {said}"
        );
    }
}
