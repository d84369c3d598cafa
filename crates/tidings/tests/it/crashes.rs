//! The process ends at a bad moment, and the next one carries on.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use http::Method;
use serde_json::json;
use tokio::task::JoinSet;

use crate::rig::{Api, Installation, Process, Receiver, Reply, eventually, text};

async fn start(installation: &Installation) -> (Process, Api) {
    let server = installation.start(&["--dev"]).await;
    let demo = server.demo();
    (server, demo)
}

/// Publishes until the server is gone, and keeps the ids that were acknowledged.
async fn publish_until_gone(api: Api, acknowledged: Arc<Mutex<HashSet<String>>>) {
    while let Ok(answer) = api
        .try_send(Method::POST, "/api/events", r#"{"type":"t"}"#)
        .await
    {
        if answer.status == 202 {
            acknowledged
                .lock()
                .unwrap()
                .insert(text(&answer["id"]).into());
        }
    }
}

/// Returns the publishers once `count` events in all are acknowledged.
async fn load(api: &Api, acknowledged: &Arc<Mutex<HashSet<String>>>, count: usize) -> JoinSet<()> {
    let publishers = (0..8)
        .map(|_| publish_until_gone(api.clone(), acknowledged.clone()))
        .collect();
    eventually("the load", async || {
        (acknowledged.lock().unwrap().len() >= count).then_some(())
    })
    .await;
    publishers
}

fn arrived(receiver: &Receiver) -> HashSet<String> {
    receiver
        .received()
        .iter()
        .map(|request| text(&request.json()["id"]).into())
        .collect()
}

#[tokio::test]
async fn after_kill_9_every_acknowledged_event_arrives() {
    let (installation, receiver) = (
        Installation::new(),
        Receiver::start(Reply::Status(204)).await,
    );
    let (mut server, mut demo) = start(&installation).await;
    demo.subscribe("a", &receiver.url("/"), json!({})).await;
    let acknowledged = Arc::default();
    for round in 1..=4 {
        // In every other round, the kill finds a backlog as well as attempts in flight.
        receiver.reply(if round % 2 == 0 {
            Reply::Hang
        } else {
            Reply::Status(204)
        });
        let publishers = load(&demo, &acknowledged, round * 200).await;
        server.kill().await;
        publishers.join_all().await;
        (server, demo) = start(&installation).await;
    }
    receiver.reply(Reply::Status(204));
    demo.count_reaches("a", "pending", 0).await;
    assert!(acknowledged.lock().unwrap().is_subset(&arrived(&receiver)));
    assert!(demo.deliveries("a", "status=failed").await.is_empty());
}

#[tokio::test]
async fn after_kill_9_a_retry_keeps_its_time_and_an_attempt_cut_short_does_not_count() {
    let installation = Installation::new();
    let (failing, hanging) = (
        Receiver::start(Reply::Status(500)).await,
        Receiver::start(Reply::Hang).await,
    );
    let (server, demo) = start(&installation).await;
    demo.subscribe(
        "soon",
        &failing.url("/soon"),
        json!({"retry": {"delaysSeconds": [2]}}),
    )
    .await;
    demo.subscribe(
        "late",
        &failing.url("/late"),
        json!({"retry": {"delaysSeconds": [3600]}}),
    )
    .await;
    demo.subscribe("cut", &hanging.url("/"), json!({})).await;
    demo.publish("t").await;
    let (soon, late) = (
        demo.delivery("soon", "failed", 1).await,
        demo.delivery("late", "failed", 1).await,
    );
    let first = hanging.request(1).await;

    server.kill().await;
    [&failing, &hanging]
        .iter()
        .for_each(|receiver| receiver.reply(Reply::Status(204)));
    let (_server, demo) = start(&installation).await;

    demo.delivery("cut", "success", 1).await;
    let again = hanging.request(2).await;
    assert_eq!(
        (again.header("webhook-id"), &again.body),
        (first.header("webhook-id"), &first.body)
    );
    let retried = demo.delivery("soon", "success", 2).await;
    assert!(text(&retried["attempts"][1]["startedAt"]) >= text(&soon["nextRetryAt"]));
    assert_eq!(
        (demo.delivery("late", "failed", 1).await, failing.count()),
        (late, 3)
    );
}

#[tokio::test]
async fn sigterm_under_load_loses_nothing_and_repeats_nothing() {
    let (installation, receiver) = (Installation::new(), Receiver::start(Reply::Hang).await);
    let (server, demo) = start(&installation).await;
    demo.subscribe("a", &receiver.url("/"), json!({})).await;
    let acknowledged = Arc::default();
    let publishers = load(&demo, &acknowledged, 200).await;

    server.terminate().await;
    publishers.join_all().await;
    receiver.reply(Reply::Status(204));
    assert!(server.exit_status().await.success());

    let (_server, demo) = start(&installation).await;
    demo.count_reaches("a", "pending", 0).await;
    assert_eq!(*acknowledged.lock().unwrap(), arrived(&receiver));
    assert_eq!(receiver.count(), arrived(&receiver).len());
}

#[tokio::test]
async fn sigterm_does_not_wait_out_a_hanging_receiver() {
    let (installation, receiver) = (Installation::new(), Receiver::start(Reply::Hang).await);
    let (server, demo) = start(&installation).await;
    demo.subscribe(
        "a",
        &receiver.url("/"),
        json!({"retry": {"timeoutSeconds": 60}}),
    )
    .await;
    demo.publish("t").await;
    receiver.wait_for(1).await;
    server.terminate().await;
    assert!(server.exit_status().await.success());

    receiver.reply(Reply::Status(204));
    let (_server, demo) = start(&installation).await;
    demo.delivery("a", "success", 1).await;
}
