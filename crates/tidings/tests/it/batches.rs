//! An endpoint with `batch` gets several deliveries in one request.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::harness::{
    ReceivedRequest, Receiver, Reply, SECRET, TestServer, as_str, eventually, field_values,
    random_word,
};

const SETTINGS: &str = "retry_delays = ['10s', '10s']";

/// Starts a server with the endpoint `a`, whose batches have up to `max_events` and wait a minute.
async fn start(max_events: u32, reply: Reply, mut fields: Value) -> (TestServer, Receiver) {
    let server = TestServer::start(SETTINGS).await;
    let receiver = Receiver::start(reply).await;
    fields["batch"] = json!({"maxEvents": max_events, "maxWaitSeconds": 60});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    (server, receiver)
}

/// Publishes events with these numbers as their ids and their subjects.
async fn publish(server: &TestServer, numbers: impl IntoIterator<Item = u32>) {
    let event = |number: u32| json!({"id": number.to_string(), "subject": number.to_string(), "type": "t", "data": {}});
    server
        .acme
        .publish_all(&Vec::from_iter(numbers.into_iter().map(event)))
        .await;
}

fn numbers_in(request: &ReceivedRequest) -> Vec<u32> {
    let members = request.json();
    members
        .as_array()
        .unwrap()
        .iter()
        .map(|member| as_str(&member["id"]).parse().unwrap())
        .collect()
}

#[tokio::test]
async fn a_batch_is_a_signed_array_of_its_members_bodies_and_goes_when_full_or_overdue() {
    let signatures = json!({"signatures": ["standard", "skribly"]});
    let (server, receiver) = start(3, Reply::Status(204), signatures).await;

    publish(&server, 1..=4).await;

    let full = receiver.nth_request(1).await;
    let mut delivered = server.acme.wait_for_deliveries("a", "success", 3).await;
    delivered.reverse();
    assert_eq!(full.json(), field_values(&delivered, "payload"));
    assert!(full.is_signed_with(SECRET));
    assert_eq!(
        (full.header("content-type"), full.header("x-tidings-batch")),
        ("application/json", "3")
    );
    for absent in ["x-tidings-event", "x-tidings-sequence", "x-skribly-event"] {
        assert!(!full.headers.contains_key(absent), "{absent}");
    }
    assert!(full.headers.contains_key("x-skribly-signature"));

    server.advance_secs(59);
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);
    server.advance_secs(1);
    assert_eq!(numbers_in(&receiver.nth_request(2).await), [4]);
}

#[tokio::test]
async fn cloud_events_have_their_batch_type_and_a_test_is_a_batch_of_one() {
    let (server, receiver) = start(2, Reply::Status(204), json!({"format": "cloudevents"})).await;

    server
        .acme
        .post("/api/webhooks/a/test", json!({}))
        .await
        .expect_status(200);

    let test = receiver.nth_request(1).await;
    assert_eq!(
        test.header("content-type"),
        "application/cloudevents-batch+json"
    );
    assert_eq!(
        (
            test.header("x-tidings-batch"),
            test.header("x-tidings-test")
        ),
        ("1", "true")
    );
    assert_eq!(test.json()[0]["specversion"], "1.0");
}

#[tokio::test]
async fn a_retry_keeps_its_members_and_its_id_also_across_a_restart_and_a_retry_now() {
    for order in [json!({}), json!({"orderBy": "subject"})] {
        let (server, receiver) = start(4, Reply::Body(500, "Not now".into()), order).await;
        publish(&server, 1..=2).await;
        server.advance_secs(60);
        server.acme.wait_for_deliveries("a", "failed", 2).await;
        publish(&server, 3..=6).await;
        server.acme.wait_for_deliveries("a", "failed", 6).await;
        let newest = server.acme.wait_for_delivery("a", "failed", 1).await;
        assert_eq!(newest["attempts"][0]["responseBody"], "Not now");

        let server = server.restart(SETTINGS).await;
        publish(&server, [7]).await;
        server.advance_secs(12);
        eventually("both retries' outcomes", async || {
            (server.count_rows("waiting WHERE attempt_count = 2") == 6).then_some(())
        })
        .await;
        receiver.set_reply(Reply::Status(204));
        server
            .acme
            .post("/api/webhooks/a/retry", json!({}))
            .await
            .expect_status(202);
        server.acme.wait_for_deliveries("a", "success", 7).await;

        let requests = receiver.received();
        for (first, members) in [(&requests[0], vec![1, 2]), (&requests[1], vec![3, 4, 5, 6])] {
            let has_its_id = |request: &&ReceivedRequest| {
                request.header("webhook-id") == first.header("webhook-id")
            };
            let attempts: Vec<_> = requests.iter().filter(has_its_id).map(numbers_in).collect();
            assert_eq!(attempts, vec![members; 3]);
        }
    }
}

#[tokio::test]
async fn a_refusal_for_size_spends_no_attempt_and_only_a_single_member_fails_for_it() {
    let (server, receiver) = start(16, Reply::LimitBody(1200), json!({"ordered": true})).await;

    publish(&server, 1..=16).await;
    server.advance_secs(60);

    let delivered = server.acme.wait_for_deliveries("a", "success", 16).await;
    assert_eq!(field_values(&delivered, "attemptCount"), json!(vec![1; 16]));
    let requests = receiver.received();
    let taken = requests.iter().filter(|request| request.body.len() <= 1200);
    assert_eq!(
        Vec::from_iter(taken.flat_map(numbers_in)),
        Vec::from_iter(1..=16)
    );
    let ids = HashSet::<_>::from_iter(requests.iter().map(|request| request.header("webhook-id")));
    assert_eq!(ids.len(), requests.len());

    server
        .acme
        .publish_event(json!({"type": "t", "data": random_word(5000)}))
        .await;
    assert_eq!(
        server.acme.wait_for_delivery("a", "failed", 1).await["responseCode"],
        413
    );
}

#[tokio::test]
async fn a_batch_has_at_most_a_mebibyte() {
    let (server, receiver) = start(1000, Reply::Status(204), json!({"paused": true})).await;
    for _ in 0..12 {
        server
            .acme
            .publish_event(json!({"type": "t", "data": random_word(200_000)}))
            .await;
    }

    server
        .acme
        .update_endpoint("a", json!({"paused": false, "batch": {"maxEvents": 1000}}))
        .await;

    server.acme.wait_for_deliveries("a", "success", 12).await;
    let mut sizes: Vec<_> = receiver
        .received()
        .iter()
        .map(|request| request.header("x-tidings-batch").to_owned())
        .collect();
    sizes.sort();
    assert_eq!(sizes, ["2", "5", "5"]);
}

#[tokio::test]
async fn an_ordered_endpoint_sends_nothing_past_a_failed_batch_and_a_rate_counts_requests() {
    let (server, receiver) = start(
        3,
        Reply::Status(500),
        json!({"ordered": true, "rateLimitPerSecond": 1}),
    )
    .await;
    publish(&server, 1..=9).await;
    server.acme.wait_for_deliveries("a", "failed", 3).await;

    receiver.set_reply(Reply::Status(204));
    server.advance_secs(12);
    server.acme.wait_for_deliveries("a", "success", 3).await;
    server.advance_secs(1);
    server.acme.wait_for_deliveries("a", "success", 6).await;

    let batches: Vec<_> = receiver.received().iter().map(numbers_in).collect();
    assert_eq!(batches, [[1, 2, 3], [1, 2, 3], [4, 5, 6]]);
}

#[tokio::test]
async fn erasing_a_member_takes_the_answer_from_all_and_the_rest_get_another_id() {
    let (server, receiver) = start(
        3,
        Reply::Body(500, "Cannot store Ada Lovelace".into()),
        json!({}),
    )
    .await;
    publish(&server, 1..=3).await;
    server.acme.wait_for_deliveries("a", "failed", 3).await;

    server.acme.erase(json!({"subject": "2"})).await;

    assert!(!server.store.contains_text("Ada Lovelace"));
    receiver.set_reply(Reply::Status(204));
    server.advance_secs(12);
    let requests = receiver.wait_for_requests(2).await;
    assert_eq!(numbers_in(&requests[1]), [1, 3]);
    assert_ne!(
        requests[1].header("webhook-id"),
        requests[0].header("webhook-id")
    );
}

#[tokio::test]
async fn the_answer_to_a_batch_with_a_system_event_is_not_shown_with_its_ordinary_members() {
    let fields = json!({"eventTypes": ["t", "system.endpoint.created"]});
    let (server, _receiver) = start(2, Reply::Body(400, "An echo of both".into()), fields).await;

    publish(&server, [1]).await;

    let ordinary = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(
        (
            &ordinary["responseCode"],
            &ordinary["attempts"][0]["responseBody"]
        ),
        (&json!(400), &json!(null))
    );
}

#[tokio::test]
async fn deliveries_in_a_format_without_batches_still_go_by_themselves() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"format": "raw", "paused": true, "ordered": true});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    publish(&server, [1]).await;
    let batch = json!({"maxEvents": 5, "maxWaitSeconds": 0});
    server
        .acme
        .patch("/api/webhooks/a", json!({"batch": batch}))
        .await
        .expect_invalid("batch");

    server
        .acme
        .update_endpoint("a", json!({"format": "standard", "batch": batch}))
        .await;
    publish(&server, 2..=3).await;
    server
        .acme
        .update_endpoint("a", json!({"paused": false}))
        .await;

    let requests = receiver.wait_for_requests(2).await;
    assert_eq!(
        (requests[0].text(), requests[0].header("x-tidings-event")),
        ("{}", "t")
    );
    assert_eq!(numbers_in(&requests[1]), [2, 3]);
    server
        .acme
        .patch("/api/webhooks/a", json!({"format": "raw"}))
        .await
        .expect_invalid("format");
    for (field, batch) in [
        ("batch.maxEvents", json!({"maxEvents": 1})),
        ("batch.maxEvents", json!({"maxEvents": 1001})),
        (
            "batch.maxWaitSeconds",
            json!({"maxEvents": 2, "maxWaitSeconds": 301}),
        ),
    ] {
        server
            .acme
            .patch("/api/webhooks/a", json!({"batch": batch}))
            .await
            .expect_invalid(field);
    }
}
