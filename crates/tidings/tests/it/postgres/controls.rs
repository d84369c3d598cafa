//! Controls and recovery, whichever node is asked.

use std::time::Duration;

use serde_json::json;

use super::two_nodes;
use crate::rig::{Receiver, Reply, Rig};

async fn publish_on_both(nodes: &[Rig; 2], each: usize) {
    let publish = async |node: &Rig| {
        for _ in 0..each {
            node.acme.publish("t").await;
        }
    };
    tokio::join!(publish(&nodes[0]), publish(&nodes[1]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn order_holds_while_two_nodes_publish_and_one_leaves() {
    let (nodes, receiver) = (two_nodes().await, Receiver::start(Reply::Status(204)).await);
    nodes[0]
        .acme
        .subscribe("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    publish_on_both(&nodes, 50).await;
    receiver.wait_for(100).await;
    receiver.reply(Reply::Status(500));
    publish_on_both(&nodes, 40).await;
    nodes[0].acme.count_reaches("a", "failed", 1).await;

    // Whichever of the two was sending, a third has to go on.
    let third = nodes[0].peer("").await;
    for node in nodes {
        node.stop().await;
    }
    receiver.reply(Reply::Status(204));
    third.advance(33);
    third.acme.count_reaches("a", "success", 180).await;
    assert_eq!(
        receiver.sequences(),
        Vec::from_iter((2..=102).chain(102..=181))
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rates_count_over_what_two_nodes_publish() {
    let (nodes, receiver) = (two_nodes().await, Receiver::start(Reply::Status(204)).await);
    nodes[0]
        .acme
        .subscribe("a", &receiver.url("/"), json!({"rateLimitPerSecond": 10}))
        .await;
    publish_on_both(&nodes, 10).await;
    let one_in_each = async |milliseconds| {
        for _ in 0..3 {
            nodes[0].settle().await;
            let before = receiver.count();
            nodes[0].move_to(nodes[0].now() + Duration::from_millis(milliseconds));
            receiver.wait_for(before + 1).await;
            nodes[0].settle().await;
            assert_eq!(receiver.count(), before + 1);
        }
    };
    receiver.wait_for(1).await;
    one_in_each(100).await;
    assert_eq!(receiver.count(), 4);

    nodes[1]
        .operator
        .put("/api/plans/slow", json!({"deliveriesPerMinute": 60}))
        .await
        .is(201);
    nodes[1]
        .operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .is(200);
    nodes[0]
        .acme
        .edit("a", json!({"rateLimitPerSecond": null}))
        .await;
    receiver.wait_for(5).await;
    one_in_each(1000).await;
    assert_eq!(receiver.count(), 8);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn either_node_may_be_asked_to_resend_replay_or_test() {
    let nodes = two_nodes().await;
    let _receiver = nodes[0].receiver("a", Reply::Status(204)).await;
    nodes[0].acme.publish("t").await;
    for (node, attempts) in nodes.iter().zip([1, 3]) {
        node.acme
            .resend("a", &node.acme.delivery("a", "success", attempts).await)
            .await
            .is(202);
        node.acme.delivery("a", "success", attempts + 1).await;
        assert_eq!(
            node.acme
                .replayed(
                    &node
                        .acme
                        .start_replay("a", json!({"include": ["success"]}))
                        .await
                )
                .await,
            1
        );
    }
    for (node, status) in nodes
        .iter()
        .cycle()
        .zip([200, 200, 200, 200, 200, 200, 429, 429])
    {
        node.acme
            .post("/api/webhooks/a/test", json!({}))
            .await
            .is(status);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_last_saw_an_endpoint_paused_sends_when_it_takes_over() {
    // In one of the two rounds, the node that leaves is the one that sends.
    for stays in [0, 1] {
        let mut nodes = Vec::from(two_nodes().await);
        let (staying, leaving) = (nodes.remove(stays), nodes.remove(0));
        let receiver = staying.receiver("a", Reply::Status(500)).await;
        staying.acme.edit("a", json!({"paused": true})).await;
        leaving.acme.publish("t").await;
        leaving.acme.edit("a", json!({"paused": false})).await;
        leaving.acme.delivery("a", "failed", 1).await;
        leaving.stop().await;
        receiver.reply(Reply::Status(204));
        staying.advance(33);
        staying.acme.delivery("a", "success", 2).await;
    }
}
