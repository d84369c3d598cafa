//! An ordered endpoint gets one delivery at a time, in the order of the events' sequences.
//!
//! Creating the endpoint is itself an event, with sequence 1, so the first event that a test
//! publishes has sequence 2.

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer};

/// Starts a receiver with the ordered endpoint `a`.
async fn ordered_receiver(server: &TestServer, reply: Reply) -> Receiver {
    let receiver = Receiver::start(reply).await;
    let fields = json!({"ordered": true});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    receiver
}

#[tokio::test]
async fn an_ordered_endpoint_waits_for_each_delivery_to_succeed_or_be_exhausted() {
    const SETTINGS: &str = "retry_delays = ['10s']";
    let server = TestServer::start(SETTINGS).await;
    let receiver = ordered_receiver(&server, Reply::Status(500)).await;

    // The first delivery fails, and holds back the others even across a restart.
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    let server = server.restart(SETTINGS).await;
    server.acme.publish_many(150).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.sequences(), [2]);

    // Its retry exhausts it, and the second delivery has its first attempt.
    server.advance_secs(12);
    server.acme.wait_for_deliveries("a", "exhausted", 1).await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;

    // The second delivery's retry succeeds, and the rest follow.
    receiver.set_reply(Reply::Status(204));
    server.advance_secs(12);
    server.acme.wait_for_deliveries("a", "success", 152).await;
    let mut expected = vec![2, 2, 3];
    expected.extend(3..=154);
    assert_eq!(receiver.sequences(), expected);
}

#[tokio::test]
async fn turning_order_off_frees_the_deliveries_behind_a_retry() {
    let server = TestServer::start("").await;
    let receiver = ordered_receiver(&server, Reply::Status(500)).await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    receiver.set_reply(Reply::Status(204));

    server
        .acme
        .update_endpoint("a", json!({"ordered": false}))
        .await;

    server.acme.wait_for_deliveries("a", "success", 2).await;
}

#[tokio::test]
async fn the_next_ordered_delivery_goes_when_the_first_expires_before_its_retry() {
    const SETTINGS: &str = "retention = '1h'\nretry_delays = ['2h']";
    for restarts in [false, true] {
        let mut server = TestServer::start(SETTINGS).await;
        let receiver = ordered_receiver(&server, Reply::Status(500)).await;
        server.acme.publish("t").await;
        server.acme.wait_for_delivery("a", "failed", 1).await;
        receiver.set_reply(Reply::Status(204));
        server.advance_secs(5);
        server.acme.publish("t").await;

        // One second before the first event expires, the second is still waiting.
        server.advance_secs(3594);
        if restarts {
            server = server.restart(SETTINGS).await;
        }
        server.wait_for_due_work().await;
        assert_eq!(receiver.sequences(), [2]);

        server.advance_secs(1);

        assert_eq!(
            receiver.nth_request(2).await.header("x-tidings-sequence"),
            "3"
        );
        let exhausted = server.acme.wait_for_deliveries("a", "exhausted", 1).await;
        assert_eq!(exhausted[0]["errorCode"], "expired");
    }
}

/// Delivers sequences 2 to 4 to an ordered endpoint, and starts a replay of them. Returns when the
/// replay of 2 has failed and waits for its retry.
async fn start_replay_whose_first_delivery_fails() -> (TestServer, Receiver) {
    let server = TestServer::start("").await;
    let receiver = ordered_receiver(&server, Reply::Status(204)).await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("a", "success", 3).await;

    receiver.set_reply(Reply::Status(500));
    let fields = json!({"include": ["success"]});
    let replay = server.acme.start_replay("a", fields).await;
    assert_eq!(server.acme.wait_for_replay(&replay).await, 3);
    receiver.wait_for_requests(4).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.sequences(), [2, 3, 4, 2]);
    server.acme.wait_for_deliveries("a", "failed", 1).await;

    receiver.set_reply(Reply::Status(204));
    (server, receiver)
}

#[tokio::test]
async fn a_replay_keeps_its_order_across_a_retry_and_a_restart_and_holds_up_no_new_event() {
    let (server, receiver) = start_replay_whose_first_delivery_fails().await;
    let server = server.restart("").await;
    let new_sequence = server.acme.publish_event(json!({"type": "t"})).await;
    server.acme.wait_for_delivery("a", "success", 1).await;

    server.advance_secs(34);

    server.acme.wait_for_deliveries("a", "success", 4).await;
    assert_eq!(receiver.sequences()[4..], [new_sequence, 2, 3, 4]);
}

#[tokio::test]
async fn a_resend_leaves_a_replays_order_unless_the_others_wait_for_it() {
    let (server, receiver) = start_replay_whose_first_delivery_fails().await;
    let newest_first = server.acme.list_deliveries("a", "").await;
    let last_of_replay = &newest_first[0];
    let first_of_replay = &newest_first[2];

    server
        .acme
        .resend("a", last_of_replay)
        .await
        .expect_status(202);
    server.acme.wait_for_deliveries("a", "success", 1).await;
    server
        .acme
        .resend("a", first_of_replay)
        .await
        .expect_status(202);

    server.acme.wait_for_deliveries("a", "success", 3).await;
    assert_eq!(receiver.sequences()[4..], [4, 2, 3]);
}
