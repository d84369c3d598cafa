//! `send` stores each event once, whatever goes wrong on the way.

use serde_json::Value;

use super::{
    relay::{Act, Relay},
    send::{lines, stored_data},
    shell::Shell,
};
use crate::rig::{Rig, eventually, text};

async fn holds_each_once(rig: &Rig, count: u32) {
    assert_eq!(stored_data(rig).await, Vec::from_iter((0..count).map(Value::from)));
}

#[tokio::test]
async fn skipping_what_was_sent_goes_on_past_each_bad_event() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    // The server finds the second fault first, since it looks for resources last.
    let (first, second) = ("{\"type\": \"t\", \"resourceId\": \"absent\"}\n", "{\"type\": \"a b\"}\n");
    shell.save("events.jsonl", [&lines(0..1200), first, &lines(1200..1210), second, &lines(1210..1300)].concat());

    shell.run("send events.jsonl").await.is(1).says("line 1201 (event 1201): resourceId").says("--skip 1200");
    shell.run("send events.jsonl --skip 1201").await.is(1).says("line 1212 (event 1212): type").says("--skip 1211");
    shell.run("send events.jsonl --skip 1212").await.is(0).says("Sent 90 events.");
    shell.run("send events.jsonl --skip 2000").await.is(2).says("only 1,302 events");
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
    shell.run("send events.jsonl").await.is(0).says("429").says("503").says("Sent 20 events, including");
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
    shell.run("send events.jsonl").await.is(5).says("Nothing from event 1 on was stored.");
}

#[tokio::test]
async fn batches_shrink_to_what_a_proxy_lets_through() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |_, body| if body.len() > 1000 { Act::Refuse(413, "") } else { Act::Pass }).await;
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
    let stored = eventually("a batch", async || Some(rig.published()).filter(|&count| count > 0)).await;

    let ended = send.interrupt().await.is(130);
    let report = ended.object();
    assert_eq!([&report["sent"], &report["inDoubt"]], [0, stored]);
    let run = format!("--run {}", text(&report["run"]));
    ended.says("may have been stored").says(&run);
    assert_eq!(shell.json(&format!("send events.jsonl {run}")).await["duplicates"], stored);
    holds_each_once(&rig, 1100).await;
}

#[tokio::test]
async fn a_named_run_can_be_repeated_and_hides_no_other_event() {
    let rig = Rig::start("").await;
    let shell = Shell::of(&rig);
    for (file, duplicates) in [(lines(0..1).repeat(2), 0), (lines(0..1).repeat(3), 2), (lines(1..4), 0)] {
        shell.save("events.jsonl", file);
        assert_eq!(shell.json("send events.jsonl --run import").await["duplicates"], duplicates);
    }
    assert_eq!(stored_data(&rig).await, [0, 0, 0, 1, 2, 3]);
}

#[tokio::test]
async fn one_event_in_doubt_is_told_with_its_id() {
    let rig = Rig::start("").await;
    let relay = Relay::start(&rig, |_, _| Act::LoseAnswer).await;
    let ended = Shell::at(&relay.url).run("send --type t").await.is(5);
    ended.says(&format!("--id {}", text(&rig.acme.list("/api/events?type=t").await[0]["id"])));
}
