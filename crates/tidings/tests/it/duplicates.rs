//! What counts as the same event: ids that are used twice, and `Idempotency-Key`.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{ApiClient, ApiResponse, TestServer, eventually};

/// Returns an event of this type, which always has the same id.
fn event_42(event_type: &str) -> Value {
    json!({"id": "42", "type": event_type})
}

fn with_key(api: &ApiClient, key: &str) -> ApiClient {
    api.with_header("idempotency-key", key)
}

fn with_headers(mut api: ApiClient, headers: &[(&str, &str)]) -> ApiClient {
    for (name, value) in headers {
        api = api.with_header(name, value);
    }
    api
}

/// Turns the answer to an event into the answer that a duplicate of it gets.
fn as_duplicate(mut accepted: Value) -> Value {
    accepted["duplicate"] = true.into();
    accepted
}

fn count_with_status(answers: &[ApiResponse], status: u16) -> usize {
    answers
        .iter()
        .filter(|answer| answer.status == status)
        .count()
}

/// Returns two clients to race. On PostgreSQL each has its own node, and the caller must keep the
/// second node, which is also returned. On SQLite both reach the only node.
async fn racing_clients(server: &TestServer) -> ([ApiClient; 2], Option<TestServer>) {
    if server.store.postgres.is_none() {
        return ([server.acme.clone(), server.acme.clone()], None);
    }
    let peer = server.start_peer("").await;
    ([server.acme.clone(), peer.acme.clone()], Some(peer))
}

/// Sends twenty requests at once, through the two clients in turn. Ten have the first event and ten
/// have the second.
async fn race(clients: &[ApiClient; 2], events: [Value; 2]) -> Vec<ApiResponse> {
    let mut requests = Vec::new();
    for number in 0..20 {
        let client = &clients[number % 2];
        let event = events[number / 10].clone();
        requests.push(client.post("/api/events", event));
    }
    join_all(requests).await
}

#[tokio::test]
async fn an_id_with_another_type_is_a_conflict_that_names_the_earlier_event_only_to_its_readers() {
    let server = TestServer::start("").await;
    let operator = &server.operator;
    let acme = &server.acme;
    let sequence = acme.publish_event(event_42("order.created")).await;

    // A key that may read events is told which event has the id.
    let read_key = operator
        .client_with_new_key("acme", &["event:publish", "event:read"])
        .await;
    let answer = read_key.post("/api/events", event_42("order.paid")).await;
    let detail = answer.expect_problem(409, "id_conflict");
    assert!(detail.contains("order.created"));
    assert_eq!(
        answer["earlierEvent"],
        json!({"id": "42", "sequence": sequence, "type": "order.created"})
    );

    // A key that may only publish is not told.
    let publish_key = operator
        .client_with_new_key("acme", &["event:publish"])
        .await;
    let answer = publish_key
        .post("/api/events", event_42("order.paid"))
        .await;
    answer.expect_problem(409, "id_conflict");
    assert!(!answer.text.contains("order.created"), "{}", answer.text);
    assert!(!answer.text.contains("earlierEvent"), "{}", answer.text);

    // A key that may not read system events is not told about one.
    let system_events = acme.list("/api/events?type=system.key.created").await;
    let event = json!({"id": system_events[0]["id"], "type": "t"});
    let answer = read_key.post("/api/events", event).await;
    answer.expect_problem(409, "id_conflict");
    assert!(!answer.text.contains("system."), "{}", answer.text);

    // With the same type the event is a duplicate, and with another source it is a new event.
    acme.post("/api/events", event_42("order.created"))
        .await
        .expect_status(200);
    let other_source = json!({"id": "42", "type": "order.paid", "source": "another"});
    acme.publish_event(other_source).await;
    assert_eq!(server.count_published(), 2);
}

#[tokio::test]
async fn a_conflict_in_a_batch_names_its_index_and_stores_none_of_the_batch() {
    let server = TestServer::start("").await;

    // Two events of one batch conflict.
    let batch = json!([{"type": "t"}, event_42("order.created"), event_42("order.paid")]);
    let answer = server.acme.post("/api/events", batch).await;
    assert!(
        answer
            .expect_problem(409, "id_conflict")
            .contains("index 2")
    );
    assert!(answer["errors"]["[2].id"].is_array(), "{}", answer.text);
    assert_eq!(server.count_published(), 0);

    // An event of the batch conflicts with a stored one.
    server.acme.publish_event(event_42("order.paid")).await;
    let batch = json!([{"type": "t"}, event_42("order.created")]);
    let answer = server.acme.post("/api/events", batch).await;
    assert!(
        answer
            .expect_problem(409, "id_conflict")
            .contains("index 1")
    );
    assert_eq!(server.count_published(), 1);
}

#[tokio::test]
async fn when_requests_with_one_id_race_those_of_the_losing_type_are_conflicts() {
    let server = TestServer::start("").await;
    let (clients, _peer) = racing_clients(&server).await;

    let answers = race(&clients, [event_42("a"), event_42("b")]).await;

    assert_eq!(count_with_status(&answers, 202), 1);
    assert_eq!(count_with_status(&answers, 200), 9);
    assert_eq!(count_with_status(&answers, 409), 10);
    assert_eq!(server.count_published(), 1);
}

#[tokio::test]
async fn a_request_repeated_with_its_key_is_a_duplicate_in_every_mode_and_after_a_restart() {
    let server = TestServer::start("").await;
    let cloud_event = |id| json!({"specversion": "1.0", "id": id, "source": "s", "type": "t"});
    let requests = [
        ("key-0", "application/json", json!({"type": "t"})),
        (
            "key-1",
            "application/json",
            json!([{"type": "t"}, {"type": "u"}]),
        ),
        ("key-2", "application/cloudevents+json", cloud_event("1")),
        (
            "key-3",
            "application/cloudevents-batch+json",
            json!([cloud_event("2")]),
        ),
    ];
    let mut first_answers = Vec::new();
    for (key, content_type, body) in &requests {
        let caller = with_key(&server.acme, key).with_header("content-type", content_type);
        let answer = caller
            .post("/api/events", body.clone())
            .await
            .expect_status(202);
        first_answers.push(answer);
    }

    let server = server.restart("").await;

    for ((key, content_type, body), first) in requests.iter().zip(first_answers) {
        let caller = with_key(&server.acme, key).with_header("content-type", content_type);
        let repeated = caller.post("/api/events", body.clone()).await;
        if let Some(batch) = first["data"].as_array() {
            let duplicates: Value = batch.iter().cloned().map(as_duplicate).collect();
            assert_eq!(repeated.expect_status(202)["data"], duplicates);
        } else {
            assert_eq!(repeated.expect_status(200), as_duplicate(first));
        }

        // One more space makes it another request, which cannot use the same key.
        let changed = caller.publish_raw(format!("{body} ")).await;
        changed.expect_invalid("Idempotency-Key");
    }
    assert_eq!(server.count_published(), 5);
}

#[tokio::test]
async fn in_binary_mode_a_key_covers_the_ce_headers_and_no_others() {
    let server = TestServer::start("").await;
    let mut attributes = [
        ("ce-specversion", "1.0"),
        ("ce-id", "1"),
        ("ce-source", "s"),
        ("ce-type", "t"),
    ];
    let caller = with_headers(with_key(&server.acme, "key"), &attributes);
    caller.publish_raw("1").await.expect_status(202);

    attributes.reverse();
    let reordered = with_headers(with_key(&server.acme, "key"), &attributes);
    let second_try = reordered.with_header("x-request-id", "second-try");
    second_try.publish_raw("1").await.expect_status(200);

    let other_id = caller.with_header("ce-id", "2").publish_raw("1").await;
    other_id.expect_invalid("Idempotency-Key");

    let other_body = caller.publish_raw("2").await;
    other_body.expect_invalid("Idempotency-Key");
    assert_eq!(server.count_published(), 1);
}

#[tokio::test]
async fn racing_requests_with_one_key_store_one_event() {
    let server = TestServer::start("").await;
    let (clients, _peer) = racing_clients(&server).await;
    let clients = clients.map(|client| with_key(&client, "key"));
    let events = [0, 1].map(|data| json!({"type": "t", "data": data}));

    let answers = race(&clients, events).await;

    assert_eq!(count_with_status(&answers, 202), 1);
    assert_eq!(count_with_status(&answers, 200), 9);
    assert_eq!(count_with_status(&answers, 422), 10);
    assert_eq!(server.count_published(), 1);
}

#[tokio::test]
async fn a_key_is_spent_only_by_a_request_that_was_accepted_and_stays_so_when_the_schema_changes() {
    let server = TestServer::start("").await;
    let caller = with_key(&server.acme, "key");

    let invalid = json!({"type": "t", "resourceId": "absent"});
    let answer = caller.post("/api/events", invalid).await;
    answer.expect_invalid("resourceId");
    let first = caller.publish("t").await;

    // The new schema would reject the event, but the repeated request is still a duplicate.
    let schema = json!({"schema": {"required": ["total"]}});
    server
        .operator
        .put("/api/event-types/t", schema)
        .await
        .expect_status(201);
    let same_event = json!({"type": "t", "data": {}});
    let repeated = caller
        .post("/api/events", same_event)
        .await
        .expect_status(200);
    assert_eq!(repeated, as_duplicate(first));

    let too_long = with_key(&server.acme, &"k".repeat(256));
    let answer = too_long.post("/api/events", json!({"type": "u"})).await;
    answer.expect_invalid("Idempotency-Key");

    // An empty key counts as no key.
    for _ in 0..2 {
        with_key(&server.acme, "").publish("u").await;
    }

    let document = server.operator.get("/openapi.json").await;
    assert!(document.text.contains("Idempotency-Key"));
}

#[tokio::test]
async fn a_key_belongs_to_its_organization_and_is_deleted_with_it_or_by_retention() {
    let server = TestServer::start("retention = '1h'").await;
    let other = server.operator.create_organization("other").await;
    let caller = with_key(&server.acme, "key");
    caller.publish("t").await;
    with_key(&other, "key").publish("t").await;

    server
        .operator
        .delete("/api/organizations/other")
        .await
        .expect_status(204);
    server.advance_secs(3000);
    eventually("the erasure", async || {
        (server.count_rows("idempotency_keys") == 1).then_some(())
    })
    .await;
    let answer = caller.post("/api/events", json!({"type": "u"})).await;
    answer.expect_invalid("Idempotency-Key");

    server.advance_secs(1000);
    eventually("retention", async || {
        (server.count_rows("idempotency_keys") == 0).then_some(())
    })
    .await;
    caller.publish("u").await;
}
