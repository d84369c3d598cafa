//! Any node serves a pull endpoint's workers.

use std::collections::BTreeMap;

use serde_json::json;

use super::two_nodes;
use crate::harness::{TestServer, sequences};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_worker_is_woken_by_another_nodes_commit_and_its_lease_outlives_the_node_that_gave_it() {
    let nodes = two_nodes().await;
    let worker = nodes[0]
        .acme
        .create_pull_endpoint("a", json!({"ordered": true}))
        .await;
    let workers = [worker.at(&nodes[0].operator), worker.at(&nodes[1].operator)];

    // One of the two nodes holds the organization, and it makes no difference which.
    for (here, there) in [(0, 1), (1, 0)] {
        let waiting = workers[here].wait();
        nodes[here].wait_for_due_work().await;
        nodes[there].acme.publish_many(2).await;
        let first = waiting.await.unwrap();
        assert!(workers[there].take().await.is_empty());

        let waiting = workers[here].wait();
        nodes[here].wait_for_due_work().await;
        workers[there].ack(&first).await;
        workers[there].ack(&waiting.await.unwrap()).await;
    }

    let [first_node, second_node] = nodes;
    first_node.acme.publish("t").await;
    let leased = workers[0].take().await;
    first_node.stop().await;
    assert!(workers[1].take().await.is_empty());
    workers[1].ack(&leased).await;
    second_node
        .acme
        .wait_for_deliveries("a", "success", 5)
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn workers_on_two_nodes_keep_each_keys_order_while_events_come_in() {
    let nodes = two_nodes().await;
    let worker = nodes[0]
        .acme
        .create_pull_endpoint("a", json!({"orderBy": "subject"}))
        .await;
    let handled = std::sync::Mutex::new(Vec::new());

    let publish = async {
        for batch in 0..20 {
            let events: Vec<_> = (0..10)
                .map(|key| json!({"type": "t", "subject": format!("k{key}")}))
                .collect();
            nodes[batch % 2].acme.publish_all(&events).await;
        }
    };
    let work = async |number: usize| {
        let worker = worker.at(&nodes[number % 2].operator);
        while handled.lock().unwrap().len() < 200 {
            let leased = worker.receive(json!({"max": 3, "waitSeconds": 1})).await;
            handled.lock().unwrap().extend(sequences(&leased));
            worker.ack(&leased).await;
        }
    };
    tokio::join!(publish, futures_util::future::join_all((0..6).map(work)));

    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for sequence in handled.into_inner().unwrap() {
        by_key.entry(sequence % 10).or_default().push(sequence);
    }
    for sequences in by_key.values() {
        assert!(
            sequences.len() == 20 && sequences.is_sorted_by(|a, b| a < b),
            "{sequences:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lease_runs_out_only_on_the_node_that_gave_it_until_that_node_is_gone() {
    let server = TestServer::start("").await;
    let worker = server.acme.create_pull_endpoint("a", json!({})).await;
    server.acme.publish("t").await;
    worker.take().await;
    // The lease becomes that of a live node whose clock has not reached its end.
    server.store.execute_sql("INSERT INTO nodes VALUES (7, clock_timestamp() + interval '1 hour', 0); UPDATE leases SET node = 7");

    server.advance_secs(3600);
    assert!(worker.take().await.is_empty());
    server.acme.wait_for_delivery("a", "pending", 0).await;

    server.store.execute_sql("DELETE FROM nodes WHERE id = 7");
    assert_eq!(worker.take().await[0]["attempt"], 2);
}
