//! `send` stores each event once, whatever goes wrong on the way.

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{
    relay::{Act, Relay},
    send::{lines, stored_data},
    shell::Shell,
};
use crate::rig::{Rig, eventually, text};

/// Starts a program with no signal ignored, even if the tests themselves run under `nohup`.
const DEFAULT_SIGNALS: &[&str] = &["env", "--default-signal"];

async fn holds_each_once(rig: &Rig, count: u32) {
    assert_eq!(
        stored_data(rig).await,
        Vec::from_iter((0..count).map(Value::from))
    );
}

#[tokio::test]
async fn skipping_what_was_sent_goes_on_past_each_bad_event() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    // The server finds the second fault first, since it looks for resources last.
    let (first, second) = (
        "{\"type\": \"t\", \"resourceId\": \"absent\"}\n",
        "{\"type\": \"a b\"}\n",
    );
    shell.save(
        "events.jsonl",
        [
            &lines(0..1200),
            first,
            &lines(1200..1210),
            second,
            &lines(1210..1300),
        ]
        .concat(),
    );

    shell
        .run("send events.jsonl")
        .await
        .is(1)
        .says("line 1201 (event 1201): resourceId")
        .says("--skip 1200");
    shell
        .run("send events.jsonl --skip 1201")
        .await
        .is(1)
        .says("line 1212 (event 1212): type")
        .says("--skip 1211");
    shell
        .run("send events.jsonl --skip 1212")
        .await
        .is(0)
        .says("Sent 90 events.");
    shell
        .run("send events.jsonl --skip 2000")
        .await
        .is(2)
        .says("only 1,302 events");
    holds_each_once(&rig, 1300).await;
}

#[tokio::test]
async fn a_busy_server_is_waited_for_and_a_lost_answer_makes_no_duplicate() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |number, _| match number {
        1 => Act::Refuse(429, "0.2"),
        2 => Act::LoseAnswer,
        3 => Act::Refuse(503, "1"),
        _ => Act::Pass,
    });
    let relay = relay.await;
    let shell = Shell::at(&relay.url);
    shell.save("events.jsonl", lines(0..20));
    shell
        .run("send events.jsonl")
        .await
        .is(0)
        .says("429")
        .says("503")
        .says("Sent 20 events, including");
    holds_each_once(&rig, 20).await;
}

#[tokio::test]
async fn a_proxy_that_loses_its_route_or_shows_its_own_page_is_waited_out() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |number, _| match number {
        2 => Act::Refuse(404, ""),
        3 => Act::Refuse(200, ""),
        _ => Act::Pass,
    });
    let relay = relay.await;
    let shell = Shell::at(&relay.url);
    shell.save("events.jsonl", lines(0..1300));
    shell.run("send events.jsonl").await.is(0).says("404");
    holds_each_once(&rig, 1300).await;
}

#[tokio::test]
async fn a_wait_of_more_than_five_minutes_is_left_to_the_user() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |_, _| Act::Refuse(429, "600")).await;
    let shell = Shell::at(&relay.url);
    shell.save("events.jsonl", lines(0..2));
    shell
        .run("send events.jsonl")
        .await
        .is(5)
        .says("Nothing from event 1 on was stored.");
}

#[tokio::test]
async fn batches_shrink_to_what_a_proxy_lets_through() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |_, body| {
        if body.len() > 1000 {
            Act::Refuse(413, "")
        } else {
            Act::Pass
        }
    })
    .await;
    let shell = Shell::at(&relay.url);
    shell.save("events.jsonl", lines(0..200));
    shell.run("send events.jsonl").await.is(0);
    holds_each_once(&rig, 200).await;
}

#[tokio::test]
async fn events_that_ctrl_c_leaves_in_doubt_are_not_stored_twice() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |_, _| Act::HoldAnswer).await;
    let shell = Shell::of(&rig);
    shell.save("events.jsonl", lines(0..1100));
    let send = shell.start(&format!("send events.jsonl --json --url {}", relay.url));
    let stored = eventually("a batch", async || {
        Some(rig.published()).filter(|&count| count > 0)
    })
    .await;

    let ended = send.interrupt().await.is(130);
    let report = ended.object();
    assert_eq!([&report["sent"], &report["inDoubt"]], [0, stored]);
    let run = format!("--run {}", text(&report["run"]));
    ended.says("may have been stored").says(&run);
    assert_eq!(
        shell.json(&format!("send events.jsonl {run}")).await["duplicates"],
        stored
    );
    holds_each_once(&rig, 1100).await;
}

#[tokio::test]
async fn whichever_signal_ends_a_run_its_name_has_been_printed() {
    for signal in ["HUP", "USR1", "ALRM", "KILL"] {
        let rig = Rig::start("").await;
        let relay = Relay::start(&rig, |_, _| Act::HoldAnswer).await;
        let shell = Shell::of(&rig);
        shell.save("events.jsonl", lines(0..20));
        let send = shell.start_through(
            DEFAULT_SIGNALS,
            &format!("send events.jsonl --url {}", relay.url),
        );
        eventually("a batch", async || (rig.published() > 0).then_some(())).await;

        let mut ended = send.end_by(signal).await;
        if signal != "KILL" {
            ended = ended.is(130).says("may have been stored");
        }
        let run = ended
            .err
            .split_whitespace()
            .skip_while(|word| *word != "--run")
            .nth(1);
        shell
            .run(&format!(
                "send events.jsonl --run {}",
                run.expect("no --run was printed")
            ))
            .await
            .is(0);
        holds_each_once(&rig, 20).await;
    }
}

#[tokio::test]
async fn a_hang_up_under_nohup_ends_nothing() {
    let rig = Rig::start("").await;
    let mut send = Shell::of(&rig).start_through(&["nohup"], "send");
    send.input()
        .write_all(lines(0..1).as_bytes())
        .await
        .unwrap();
    eventually("the first event", async || {
        (rig.published() == 1).then_some(())
    })
    .await;
    send.signal("HUP").await;
    send.input()
        .write_all(lines(1..2).as_bytes())
        .await
        .unwrap();
    send.end().await.is(0).says("Sent 2 events.");
}

#[tokio::test]
async fn a_hang_up_tells_the_id_of_one_event_and_the_position_of_a_follower() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |_, _| Act::HoldAnswer).await;
    let send = Shell::at(&relay.url).start_through(DEFAULT_SIGNALS, "send --type t");
    eventually("the event", async || (rig.published() == 1).then_some(())).await;
    send.end_by("HUP").await.is(130).says("add --id ");

    let tail = Shell::of(&rig).start_through(DEFAULT_SIGNALS, "tail");
    tail.until_it_says("Following").await;
    tail.end_by("HUP").await.says("add --after ");
}

#[tokio::test]
async fn a_named_run_can_be_repeated_and_hides_no_other_event() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    for (file, duplicates) in [
        (lines(0..1).repeat(2), 0),
        (lines(0..1).repeat(3), 2),
        (lines(1..4), 0),
    ] {
        shell.save("events.jsonl", file);
        assert_eq!(
            shell.json("send events.jsonl --run import").await["duplicates"],
            duplicates
        );
    }
    assert_eq!(stored_data(&rig).await, [0, 0, 0, 1, 2, 3]);
}

#[tokio::test]
async fn one_event_in_doubt_is_told_with_its_id() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |_, _| Act::LoseAnswer).await;
    let ended = Shell::at(&relay.url).run("send --type t").await.is(5);
    ended.says(&format!(
        "--id {}",
        text(&rig.acme.list("/api/events?type=t").await[0]["id"])
    ));
}
