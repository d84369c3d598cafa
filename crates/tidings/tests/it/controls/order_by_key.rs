//! With `orderBy`, the deliveries of each key go one at a time by sequence, and keys go side by side.
//!
//! The receiver refuses the type `bad`, so an event of that type makes its key stuck.

use serde_json::{Value, json};

use crate::harness::{Receiver, Reply, TestServer};

const SETTINGS: &str = "retry_delays = ['100s']";

async fn start(fields: Value) -> (TestServer, Receiver) {
    let server = TestServer::start(SETTINGS).await;
    let receiver = Receiver::start(Reply::RefuseType("bad")).await;
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    (server, receiver)
}

/// Publishes an event whose id is `id`, and whose subject is that id's first letter.
async fn publish(server: &TestServer, event_type: &str, id: &str) {
    server
        .acme
        .publish_event(json!({"id": id, "type": event_type, "subject": id[..1]}))
        .await;
}

/// Returns the ids of one subject's events, in order of arrival.
fn arrivals(receiver: &Receiver, subject: char) -> Vec<String> {
    let ids = receiver
        .received()
        .into_iter()
        .map(|request| request.json()["id"].as_str().unwrap().to_owned());
    ids.filter(|id| id.starts_with(subject)).collect()
}

/// Starts with `x1` waiting for its retry, `x2` and `x3` behind it, and `y1` delivered.
async fn start_with_stuck_key() -> (TestServer, Receiver) {
    let (server, receiver) = start(json!({"orderBy": "subject"})).await;
    for (event_type, id) in [("bad", "x1"), ("t", "x2"), ("t", "x3"), ("t", "y1")] {
        publish(&server, event_type, id).await;
    }
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    server.acme.wait_for_deliveries("a", "success", 1).await;
    assert_eq!(arrivals(&receiver, 'x'), ["x1"]);
    (server, receiver)
}

#[tokio::test]
async fn a_stuck_key_holds_up_only_its_own_also_across_a_restart() {
    let (server, receiver) = start_with_stuck_key().await;
    let server = server.restart(SETTINGS).await;
    server
        .acme
        .publish_all(&vec![json!({"type": "t", "subject": "x"}); 2500])
        .await;
    publish(&server, "t", "y2").await;
    server
        .acme
        .publish_event(json!({"id": "none", "type": "t"}))
        .await;

    server.acme.wait_for_deliveries("a", "success", 3).await;
    assert_eq!(arrivals(&receiver, 'x'), ["x1"]);

    server.advance_secs(111);
    receiver.wait_for_requests(20).await;
    assert_eq!(arrivals(&receiver, 'x'), ["x1", "x1", "x2", "x3"]);
    assert!(receiver.sequences()[4..].is_sorted());
}

#[tokio::test]
async fn different_resources_are_in_flight_together_and_one_resources_events_are_not() {
    let (server, receiver) = start(json!({"orderBy": "resource", "eventTypes": ["t"]})).await;
    receiver.set_reply(Reply::Hang);
    let mut events = Vec::new();
    for id in ["r1", "r2", "r3"] {
        server
            .acme
            .put(&format!("/api/resources/{id}"), json!({}))
            .await
            .expect_status(201);
        events.extend(vec![json!({"type": "t", "resourceId": id}); 2]);
    }
    server.acme.publish_all(&events).await;

    receiver.wait_for_requests(3).await;
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 3);

    receiver.set_reply(Reply::Status(204));
    server.acme.wait_for_deliveries("a", "success", 6).await;
}

#[tokio::test]
async fn turning_it_on_orders_what_waits_and_turning_it_off_frees_that() {
    let (server, receiver) = start(json!({})).await;
    publish(&server, "bad", "x1").await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    server
        .acme
        .update_endpoint("a", json!({"paused": true}))
        .await;
    publish(&server, "t", "x2").await;
    publish(&server, "t", "y1").await;

    server
        .acme
        .update_endpoint("a", json!({"paused": false, "orderBy": "subject"}))
        .await;
    server.acme.wait_for_deliveries("a", "success", 1).await;
    assert_eq!(arrivals(&receiver, 'x'), ["x1"]);

    server
        .acme
        .update_endpoint("a", json!({"orderBy": null}))
        .await;
    server.acme.wait_for_deliveries("a", "success", 2).await;
    assert_eq!(server.count_rows("waiting WHERE key_queue IS NOT NULL"), 0);
    assert_eq!(server.count_rows("order_marks"), 0);
}

#[tokio::test]
async fn erasing_the_first_of_a_key_releases_the_next() {
    let (server, receiver) = start_with_stuck_key().await;

    server.acme.erase(json!({"sequences": [2]})).await;

    server.acme.wait_for_deliveries("a", "success", 3).await;
    assert_eq!(arrivals(&receiver, 'x'), ["x1", "x2", "x3"]);
}

#[tokio::test]
async fn the_first_of_a_key_releases_the_next_when_it_expires() {
    let server = TestServer::start("retention = '1h'\nretry_delays = ['20h']").await;
    let receiver = Receiver::start(Reply::RefuseType("bad")).await;
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({"orderBy": "subject"}))
        .await;
    publish(&server, "bad", "x1").await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    server.advance_secs(3000);
    publish(&server, "t", "x2").await;
    server.wait_for_readers().await;

    server.advance_secs(700);

    server.acme.wait_for_deliveries("a", "success", 1).await;
}

#[tokio::test]
async fn a_resend_leaves_its_keys_order_unless_it_is_the_first() {
    let (server, receiver) = start_with_stuck_key().await;
    let pending = server.acme.list_deliveries("a", "status=pending").await;
    let failed = server.acme.list_deliveries("a", "status=failed").await;

    server
        .acme
        .resend("a", &pending[0])
        .await
        .expect_status(202);
    server.acme.wait_for_deliveries("a", "success", 2).await;
    receiver.set_reply(Reply::Status(204));
    server.acme.resend("a", &failed[0]).await.expect_status(202);

    server.acme.wait_for_deliveries("a", "success", 4).await;
    assert_eq!(arrivals(&receiver, 'x'), ["x1", "x3", "x1", "x2"]);
}

#[tokio::test]
async fn a_replay_keeps_each_keys_order_and_one_with_the_waiting_puts_them_all_in_one() {
    let (server, receiver) = start(json!({"orderBy": "subject"})).await;
    receiver.set_reply(Reply::Status(204));
    for (event_type, id) in [("bad", "x1"), ("t", "x2"), ("t", "y1")] {
        publish(&server, event_type, id).await;
    }
    server.acme.wait_for_deliveries("a", "success", 3).await;

    receiver.set_reply(Reply::RefuseType("bad"));
    server
        .acme
        .start_replay("a", json!({"include": ["success"]}))
        .await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    server.acme.wait_for_deliveries("a", "success", 1).await;
    assert_eq!(arrivals(&receiver, 'x'), ["x1", "x2", "x1"]);
    server.advance_secs(111);
    server.acme.wait_for_deliveries("a", "success", 2).await;

    publish(&server, "bad", "x3").await;
    publish(&server, "t", "x4").await;
    server.acme.wait_for_deliveries("a", "failed", 1).await;
    receiver.set_reply(Reply::Status(204));
    server
        .acme
        .start_replay("a", json!({"include": ["exhausted", "waiting"]}))
        .await;
    server.acme.wait_for_deliveries("a", "success", 5).await;
    assert_eq!(arrivals(&receiver, 'x')[5..], ["x3", "x1", "x3", "x4"]);
}

#[tokio::test]
async fn it_is_refused_beside_ordered() {
    let (server, receiver) = start(json!({"orderBy": "subject"})).await;

    server
        .acme
        .patch("/api/webhooks/a", json!({"ordered": true}))
        .await
        .expect_invalid("ordered");
    let both = json!({"ordered": true, "orderBy": "resource"});
    server
        .acme
        .try_create_endpoint("b", &receiver.url("/"), both)
        .await
        .expect_invalid("orderBy");
    server
        .acme
        .patch("/api/webhooks/a", json!({"orderBy": "type"}))
        .await
        .expect_invalid("orderBy");

    let swapped = server
        .acme
        .update_endpoint("a", json!({"ordered": true, "orderBy": null}))
        .await;
    assert_eq!(swapped["orderBy"], json!(null));
}
