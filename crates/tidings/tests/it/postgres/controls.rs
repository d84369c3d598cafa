//! Ordering, rate limits, pauses, resends and replays work the same whichever node is asked.

use std::time::Duration;

use serde_json::json;

use super::two_nodes;
use crate::harness::{Receiver, Reply, TestServer};

async fn publish_on_both(nodes: &[TestServer; 2], count_per_node: usize) {
    let publish = async |node: &TestServer| {
        for _ in 0..count_per_node {
            node.acme.publish("t").await;
        }
    };
    tokio::join!(publish(&nodes[0]), publish(&nodes[1]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn order_holds_while_two_nodes_publish_and_one_leaves() {
    let nodes = two_nodes().await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    nodes[0]
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({"ordered": true}))
        .await;

    publish_on_both(&nodes, 50).await;
    receiver.wait_for_requests(100).await;

    receiver.set_reply(Reply::Status(500));
    publish_on_both(&nodes, 40).await;
    nodes[0].acme.wait_for_deliveries("a", "failed", 1).await;

    // Both nodes stop, so that a third has to go on, whichever of them was sending.
    let third = nodes[0].start_peer("").await;
    for node in nodes {
        node.stop().await;
    }
    receiver.set_reply(Reply::Status(204));
    third.advance_secs(33);

    third.acme.wait_for_deliveries("a", "success", 180).await;
    // Sequence 102 failed once, and so it came twice.
    let expected: Vec<i64> = (2..=102).chain(102..=181).collect();
    assert_eq!(receiver.sequences(), expected);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rates_count_over_what_two_nodes_publish() {
    let nodes = two_nodes().await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    nodes[0]
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({"rateLimitPerSecond": 10}))
        .await;
    publish_on_both(&nodes, 10).await;

    let assert_one_request_per = async |milliseconds| {
        for _ in 0..3 {
            nodes[0].wait_for_due_work().await;
            let before = receiver.count();

            nodes[0].advance_to(nodes[0].now() + Duration::from_millis(milliseconds));

            receiver.wait_for_requests(before + 1).await;
            nodes[0].wait_for_due_work().await;
            assert_eq!(receiver.count(), before + 1);
        }
    };

    receiver.wait_for_requests(1).await;
    assert_one_request_per(100).await;
    assert_eq!(receiver.count(), 4);

    nodes[1]
        .operator
        .put("/api/plans/slow", json!({"deliveriesPerMinute": 60}))
        .await
        .expect_status(201);
    nodes[1]
        .operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .expect_status(200);
    nodes[0]
        .acme
        .update_endpoint("a", json!({"rateLimitPerSecond": null}))
        .await;

    receiver.wait_for_requests(5).await;
    assert_one_request_per(1000).await;
    assert_eq!(receiver.count(), 8);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn either_node_may_be_asked_to_resend_replay_or_test() {
    let nodes = two_nodes().await;
    let _receiver = nodes[0].add_receiver("a", Reply::Status(204)).await;
    nodes[0].acme.publish("t").await;

    for (node, attempts) in nodes.iter().zip([1, 3]) {
        let delivery = node.acme.wait_for_delivery("a", "success", attempts).await;
        node.acme.resend("a", &delivery).await.expect_status(202);
        node.acme
            .wait_for_delivery("a", "success", attempts + 1)
            .await;

        let replay = node
            .acme
            .start_replay("a", json!({"include": ["success"]}))
            .await;
        assert_eq!(node.acme.wait_for_replay(&replay).await, 1);
    }

    // The limit on test sends counts those of both nodes.
    let statuses = [200, 200, 200, 200, 200, 200, 429, 429];
    for (node, status) in nodes.iter().cycle().zip(statuses) {
        node.acme
            .post("/api/webhooks/a/test", json!({}))
            .await
            .expect_status(status);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_last_saw_an_endpoint_paused_sends_when_it_takes_over() {
    // In one of the two rounds, the node that leaves is the one that sends.
    for staying_index in [0, 1] {
        let mut nodes = Vec::from(two_nodes().await);
        let staying = nodes.remove(staying_index);
        let leaving = nodes.remove(0);
        let receiver = staying.add_receiver("a", Reply::Status(500)).await;

        staying
            .acme
            .update_endpoint("a", json!({"paused": true}))
            .await;
        leaving.acme.publish("t").await;
        leaving
            .acme
            .update_endpoint("a", json!({"paused": false}))
            .await;
        leaving.acme.wait_for_delivery("a", "failed", 1).await;

        leaving.stop().await;
        receiver.set_reply(Reply::Status(204));
        staying.advance_secs(33);

        staying.acme.wait_for_delivery("a", "success", 2).await;
    }
}
