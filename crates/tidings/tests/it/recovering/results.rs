//! How many of a replay's deliveries have succeeded and failed.

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer, eventually};

/// Waits until the replay at `path` is done, and has these numbers `succeeded`, `failed` and
/// `waiting`.
async fn wait_for_results(server: &TestServer, path: &str, expected: [u32; 3]) {
    eventually(&format!("the results {expected:?}"), async || {
        let replay = server.acme.get(path).await.expect_status(200);
        let results = json!([replay["succeeded"], replay["failed"], replay["waiting"]]);
        (replay["status"] == "done" && results == json!(expected)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn each_replay_keeps_its_own_results() {
    let server = TestServer::start("retry_delays = []").await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("a", "exhausted", 3).await;

    let failing = server.acme.start_replay("a", json!({})).await;
    wait_for_results(&server, &failing, [0, 3, 0]).await;

    receiver.set_reply(Reply::Status(204));
    let working = server.acme.start_replay("a", json!({})).await;
    server.acme.publish("t").await;
    server.acme.wait_for_deliveries("a", "success", 4).await;

    wait_for_results(&server, &working, [3, 0, 0]).await;
    wait_for_results(&server, &failing, [0, 3, 0]).await;
    let listed = server.acme.list("/api/webhooks/a/replays").await;
    assert_eq!(listed[0]["succeeded"], 3);
    assert_eq!(listed[1]["failed"], 3);
}

#[tokio::test]
async fn a_delivery_has_failed_only_once_it_is_given_up() {
    let server = TestServer::start(r#"retry_delays = ["30m"]"#).await;
    server.acme.publish_many(2).await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;
    let replay = server
        .acme
        .start_replay("a", json!({"include": ["missing"]}))
        .await;
    let failed = server.acme.wait_for_deliveries("a", "failed", 2).await;
    wait_for_results(&server, &replay, [0, 0, 2]).await;

    receiver.set_reply(Reply::Status(204));
    server.acme.resend("a", &failed[0]).await.expect_status(202);
    wait_for_results(&server, &replay, [1, 0, 1]).await;

    server
        .acme
        .update_endpoint("a", json!({"active": false}))
        .await;
    wait_for_results(&server, &replay, [1, 1, 0]).await;
}

#[tokio::test]
async fn a_replay_of_what_waits_lifts_the_hold_and_counts_an_ordered_backlog() {
    let server = TestServer::start(r#"retry_delays = ["30m"]"#).await;
    let receiver = Receiver::start(Reply::RetryAfter(429, "3000")).await;
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    receiver.set_reply(Reply::Status(204));

    let replay = server
        .acme
        .start_replay("a", json!({"include": ["waiting"]}))
        .await;

    wait_for_results(&server, &replay, [3, 0, 0]).await;
    assert_eq!(receiver.sequences(), [2, 2, 3, 4]);
}

#[tokio::test]
async fn a_delivery_that_is_taken_over_in_flight_is_sent_once_and_counted_once() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;
    server.acme.publish("t").await;
    receiver.wait_for_requests(1).await;
    let only_waiting = json!({"include": ["waiting"]});
    let earlier = server.acme.start_replay("a", only_waiting.clone()).await;
    wait_for_results(&server, &earlier, [0, 0, 1]).await;
    let later = server.acme.start_replay("a", only_waiting).await;
    wait_for_results(&server, &later, [0, 0, 1]).await;

    receiver.set_reply(Reply::Status(204));

    wait_for_results(&server, &later, [1, 0, 0]).await;
    wait_for_results(&server, &earlier, [0, 0, 0]).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);
}

#[tokio::test]
async fn an_ordered_endpoint_gets_what_was_given_up_before_what_still_waits() {
    let server = TestServer::start(r#"retry_delays = ["30m"]"#).await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::RetryAfter(429, "3000")).await;
    acme.create_endpoint(
        "a",
        &receiver.url("/"),
        json!({"ordered": true, "paused": true}),
    )
    .await;
    acme.publish_many(5).await;
    acme.update_endpoint("a", json!({"active": false})).await;
    // These are missing, and take the replay more than one slice.
    acme.publish_many(300).await;
    acme.update_endpoint("a", json!({"active": true, "paused": false}))
        .await;
    acme.publish_many(5).await;
    acme.wait_for_deliveries("a", "failed", 1).await;
    receiver.set_reply(Reply::Status(204));

    let everything = json!({"include": ["exhausted", "missing", "waiting"]});
    let replay = acme.start_replay("a", everything).await;
    acme.publish("t").await;

    receiver.wait_for_requests(1 + 311).await;
    let sequences = receiver.sequences().split_off(1);
    assert!(sequences.is_sorted(), "{sequences:?}");
    wait_for_results(&server, &replay, [310, 0, 0]).await;
}

#[tokio::test]
async fn what_a_hold_kept_back_is_tried_once_however_far_apart_it_lies() {
    let server = TestServer::start(r#"retry_delays = ["30m", "30m"]"#).await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::RetryAfter(429, "3000")).await;
    acme.create_endpoint("a", &receiver.url("/"), json!({"eventTypes": ["wanted"]}))
        .await;
    acme.publish("wanted").await;
    acme.wait_for_delivery("a", "failed", 1).await;
    acme.publish_many(1000).await;
    acme.publish("wanted").await;
    receiver.set_reply(Reply::Status(500));

    let replay = acme
        .start_replay("a", json!({"include": ["missing", "waiting"]}))
        .await;

    wait_for_results(&server, &replay, [0, 0, 2]).await;
    receiver.wait_for_requests(3).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 3);
}
