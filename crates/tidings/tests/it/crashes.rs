//! The process ends at a bad moment, and the next one carries on.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use http::Method;
use serde_json::json;
use tokio::task::JoinSet;

use crate::harness::{ApiClient, Installation, Receiver, Reply, ServerProcess, as_str, eventually};

/// The ids of the events that were answered with 202, shared between the publishers.
type Acknowledged = Arc<Mutex<HashSet<String>>>;

/// Starts a server, and returns it with a client for the organization `demo`.
async fn start(installation: &Installation) -> (ServerProcess, ApiClient) {
    let server = installation.start(&["--dev"]).await;
    let demo = server.demo();
    (server, demo)
}

async fn publish_until_server_is_gone(api: ApiClient, acknowledged: Acknowledged) {
    let event = r#"{"type":"t"}"#;
    while let Ok(answer) = api.try_send(Method::POST, "/api/events", event).await {
        if answer.status == 202 {
            let id = as_str(&answer["id"]).to_owned();
            acknowledged.lock().unwrap().insert(id);
        }
    }
}

/// Starts eight publishers, and returns them, still running, once `count` events in all are
/// acknowledged.
async fn start_publishers(
    api: &ApiClient,
    acknowledged: &Acknowledged,
    count: usize,
) -> JoinSet<()> {
    let mut publishers = JoinSet::new();
    for _ in 0..8 {
        publishers.spawn(publish_until_server_is_gone(
            api.clone(),
            acknowledged.clone(),
        ));
    }

    eventually("the load", async || {
        (acknowledged.lock().unwrap().len() >= count).then_some(())
    })
    .await;
    publishers
}

fn received_event_ids(receiver: &Receiver) -> HashSet<String> {
    receiver
        .received()
        .iter()
        .map(|request| as_str(&request.json()["id"]).into())
        .collect()
}

#[tokio::test]
async fn after_kill_9_every_acknowledged_event_arrives() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let (mut server, mut demo) = start(&installation).await;
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    let acknowledged = Acknowledged::default();

    for round in 1..=4 {
        // In every other round, the kill finds a backlog as well as attempts in flight.
        if round % 2 == 0 {
            receiver.set_reply(Reply::Hang);
        } else {
            receiver.set_reply(Reply::Status(204));
        }
        let publishers = start_publishers(&demo, &acknowledged, round * 200).await;
        server.kill().await;
        publishers.join_all().await;
        (server, demo) = start(&installation).await;
    }

    receiver.set_reply(Reply::Status(204));
    demo.wait_for_deliveries("a", "pending", 0).await;
    let received = received_event_ids(&receiver);
    assert!(acknowledged.lock().unwrap().is_subset(&received));
    assert!(demo.list_deliveries("a", "status=failed").await.is_empty());
}

#[tokio::test]
async fn after_kill_9_a_retry_keeps_its_time_and_an_attempt_cut_short_does_not_count() {
    let installation = Installation::new();
    let failing = Receiver::start(Reply::Status(500)).await;
    let hanging = Receiver::start(Reply::Hang).await;
    let (server, demo) = start(&installation).await;
    let retry_after = |seconds: u32| json!({"retry": {"delaysSeconds": [seconds]}});
    demo.create_endpoint("soon", &failing.url("/soon"), retry_after(2))
        .await;
    demo.create_endpoint("late", &failing.url("/late"), retry_after(3600))
        .await;
    demo.create_endpoint("cut", &hanging.url("/"), json!({}))
        .await;
    demo.publish("t").await;
    let due_soon = demo.wait_for_delivery("soon", "failed", 1).await;
    let due_late = demo.wait_for_delivery("late", "failed", 1).await;
    let interrupted = hanging.nth_request(1).await;

    server.kill().await;
    failing.set_reply(Reply::Status(204));
    hanging.set_reply(Reply::Status(204));
    let (_server, demo) = start(&installation).await;

    demo.wait_for_delivery("cut", "success", 1).await;
    let repeated = hanging.nth_request(2).await;
    assert_eq!(
        repeated.header("webhook-id"),
        interrupted.header("webhook-id")
    );
    assert_eq!(repeated.body, interrupted.body);

    let retried = demo.wait_for_delivery("soon", "success", 2).await;
    let retried_at = as_str(&retried["attempts"][1]["startedAt"]);
    assert!(retried_at >= as_str(&due_soon["nextRetryAt"]));

    assert_eq!(demo.wait_for_delivery("late", "failed", 1).await, due_late);
    assert_eq!(failing.count(), 3);
}

#[tokio::test]
async fn sigterm_under_load_loses_nothing_and_repeats_nothing() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Hang).await;
    let (server, demo) = start(&installation).await;
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    let acknowledged = Acknowledged::default();
    let publishers = start_publishers(&demo, &acknowledged, 200).await;

    server.terminate().await;
    publishers.join_all().await;
    receiver.set_reply(Reply::Status(204));
    assert!(server.exit_status().await.success());

    let (_server, demo) = start(&installation).await;
    demo.wait_for_deliveries("a", "pending", 0).await;
    let received = received_event_ids(&receiver);
    assert_eq!(*acknowledged.lock().unwrap(), received);
    assert_eq!(receiver.count(), received.len());
}

#[tokio::test]
async fn sigterm_does_not_wait_out_a_hanging_receiver() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Hang).await;
    let (server, demo) = start(&installation).await;
    let long_timeout = json!({"retry": {"timeoutSeconds": 60}});
    demo.create_endpoint("a", &receiver.url("/"), long_timeout)
        .await;
    demo.publish("t").await;
    receiver.wait_for_requests(1).await;

    server.terminate().await;
    assert!(server.exit_status().await.success());

    receiver.set_reply(Reply::Status(204));
    let (_server, demo) = start(&installation).await;
    demo.wait_for_delivery("a", "success", 1).await;
}

#[tokio::test]
async fn a_hang_up_lets_an_attempt_finish_and_then_ends_the_server() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Hang).await;
    // The tests themselves may run under `nohup`.
    let no_signal_ignored = r#"set -- env --default-signal "$@""#;
    let server = installation
        .start_after_script(no_signal_ignored, &["--dev"])
        .await;
    let demo = server.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    demo.publish("t").await;
    receiver.wait_for_requests(1).await;

    server.signal("HUP").await;
    eventually("the listener to close", async || {
        demo.try_send(Method::GET, "/healthz", "").await.err()
    })
    .await;
    receiver.set_reply(Reply::Status(204));
    assert!(server.exit_status().await.success());

    let (_server, demo) = start(&installation).await;
    demo.wait_for_delivery("a", "success", 1).await;
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn a_server_under_nohup_outlives_a_hang_up() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let server = installation
        .start_after_script("set -- nohup \"$@\"", &["--dev"])
        .await;

    server.signal("HUP").await;

    let demo = server.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    demo.publish("t").await;
    demo.wait_for_delivery("a", "success", 1).await;
}
