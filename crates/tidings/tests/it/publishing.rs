//! Publishing events, singly and in batches: how they are numbered, stored and answered.

mod rejections;
mod times;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::{ApiClient, ApiResponse, Reply, SECRET, TestServer, as_str, connect_postgres};

/// Sends all the requests at once, so that they share commits. Returns the answers in the order of
/// the requests.
async fn publish_concurrently(
    api: &ApiClient,
    bodies: impl IntoIterator<Item = Value>,
) -> Vec<ApiResponse> {
    let mut requests = JoinSet::new();
    for (index, body) in bodies.into_iter().enumerate() {
        let api = api.clone();
        requests.spawn(async move { (index, api.post("/api/events", body).await) });
    }

    let mut answers = requests.join_all().await;
    answers.sort_by_key(|(index, _)| *index);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

#[tokio::test]
async fn the_answer_numbers_the_event_and_counts_its_deliveries() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    // Creating the two endpoints publishes the system events 1 and 2.
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let fields = json!({"eventTypes": ["invoice.*", "invoice.paid"]});
    acme.create_endpoint("b", &receiver.url("/"), fields).await;

    let event = json!({"type": "invoice.paid", "id": "one"});
    let first = acme.post("/api/events", event).await.expect_status(202);
    assert_eq!(
        first,
        json!({"id": "one", "sequence": 3, "deliveries": 2, "duplicate": false})
    );

    let second = acme.publish("user.created").await;
    assert_eq!(second["sequence"], 4);
    assert_eq!(second["deliveries"], 1);
    assert!(as_str(&second["id"]).parse::<uuid::Uuid>().is_ok());

    let other = server.operator.create_organization("other").await;
    assert_eq!(other.publish("invoice.paid").await["sequence"], 1);

    let requests = receiver.wait_for_requests(3).await;
    let delivery_ids: BTreeSet<_> = requests
        .iter()
        .map(|request| request.header("webhook-id"))
        .collect();
    assert_eq!(delivery_ids.len(), 3);
}

#[tokio::test]
async fn the_bytes_of_data_are_unchanged_in_the_request_and_in_the_history() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let samples = [
        r#"{"b":1,"a":1.10,"n":123456789012345678901234567890}"#,
        r#"{"s":"a\u0000b"}"#,
        r#""zażółć 🎉""#,
        "[ 1e999 ,\r\n\t-0.0, \"\\/\\ud83c\", {\"k\":1,\"k\":2} ]",
        "null",
    ];

    for (index, data) in samples.iter().enumerate() {
        let event = format!("\u{feff}{{\"data\": {data} , \"type\":\"t\"}}\n");
        server.acme.publish_raw(event).await.expect_status(202);

        let request = receiver.nth_request(index + 1).await;
        let body = request.text();
        assert!(body.ends_with(&format!(",\"data\":{data}}}")), "{body}");
        assert!(request.is_signed_with(SECRET));
        let history = server.acme.get("/api/webhooks/a/deliveries?limit=1").await;
        assert!(history.text.contains(body));
    }
}

#[tokio::test]
async fn a_duplicate_is_answered_as_the_first_was_and_is_not_sent() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let event = json!({"type": "t", "id": "same"});
    acme.publish_event(event.clone()).await;
    acme.create_endpoint("later", &receiver.url("/"), json!({}))
        .await;

    let duplicate = json!({"type": "t", "id": "same", "source": "urn:tidings", "data": 2});
    let answer = acme.post("/api/events", duplicate).await.expect_status(200);

    assert_eq!(
        answer,
        json!({"id": "same", "sequence": 2, "deliveries": 1, "duplicate": true})
    );
    server.wait_for_due_work().await;
    assert_eq!(receiver.count(), 1);

    // The same id is a new event if it has another source, or is in another organization.
    let other_source = json!({"type": "t", "id": "same", "source": "urn:other"});
    acme.post("/api/events", other_source)
        .await
        .expect_status(202);
    let other = server.operator.create_organization("other").await;
    other.post("/api/events", event).await.expect_status(202);
}

#[tokio::test]
async fn racing_publishers_agree_on_duplicates_and_leave_no_gap() {
    let server = TestServer::start("").await;
    let three_copies_of_forty_events =
        (0..120).map(|number| json!({"type": "t", "id": (number / 3).to_string()}));

    let answers = publish_concurrently(&server.acme, three_copies_of_forty_events).await;

    for copies in answers.chunks(3) {
        let accepted = copies.iter().filter(|answer| answer.status == 202);
        assert_eq!(accepted.count(), 1);
        for answer in copies {
            assert_eq!(answer["sequence"], copies[0]["sequence"]);
        }
    }
    let sequences: BTreeSet<_> = answers
        .iter()
        .map(|answer| answer["sequence"].as_i64().unwrap())
        .collect();
    assert_eq!(sequences, BTreeSet::from_iter(1..=40));
}

#[tokio::test]
async fn a_batch_is_numbered_in_order_with_its_own_duplicates_found() {
    let server = TestServer::start("").await;

    let batch = json!([
        {"type": "t", "id": "a"},
        {"type": "t", "id": "b"},
        {"type": "t", "id": "a"},
    ]);
    let answer = server
        .acme
        .post("/api/events", batch)
        .await
        .expect_status(202);
    let expected = json!({
        "data": [
            {"id": "a", "sequence": 1, "deliveries": 0, "duplicate": false},
            {"id": "b", "sequence": 2, "deliveries": 0, "duplicate": false},
            {"id": "a", "sequence": 1, "deliveries": 0, "duplicate": true},
        ],
    });
    assert_eq!(answer, expected);

    let only_duplicates = json!([{"type": "t", "id": "b"}]);
    let answer = server.acme.post("/api/events", only_duplicates).await;
    assert_eq!(answer.expect_status(202)["data"][0]["duplicate"], true);

    let answer = server.acme.post("/api/events", json!([])).await;
    assert_eq!(answer.expect_status(202), json!({"data": []}));
}

#[tokio::test]
async fn a_request_that_the_store_rejects_does_not_fail_the_others_in_its_commit() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let on_sqlite = "CREATE TRIGGER poison BEFORE INSERT ON events WHEN NEW.id = 'poison' \
                     BEGIN SELECT RAISE(ABORT, 'no'); END";
    let on_postgres = "ALTER TABLE events ADD CHECK (id <> 'poison')";
    server.store.execute_by_dialect(on_sqlite, on_postgres);
    let (events, expected_statuses): (Vec<Value>, Vec<u16>) = (0..100)
        .map(|number| match number % 10 {
            3 => (json!({"type": "t", "id": "poison"}), 500),
            7 => (json!({"type": "t", "resourceId": "never"}), 422),
            _ => (json!({"type": "t"}), 202),
        })
        .unzip();

    let answers = publish_concurrently(&server.acme, events).await;

    let statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    assert_eq!(statuses, expected_statuses);
    server.acme.wait_for_deliveries("a", "success", 80).await;
    assert_eq!(receiver.count(), 80);
    // The rejected events left no gap after the endpoint's system event and the 80 accepted ones.
    assert_eq!(server.acme.publish("t").await["sequence"], 82);
}

/// Takes a lock that keeps the server from writing deliveries, until the returned value is dropped.
async fn lock_store(server: &TestServer) -> Box<dyn Send> {
    if let Some(database) = &server.store.postgres {
        let client = connect_postgres(database).await;
        let sql = "BEGIN; LOCK TABLE tidings.waiting";
        client.batch_execute(sql).await.unwrap();
        Box::new(client)
    } else {
        let connection = server.store.open_sqlite();
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        Box::new(connection)
    }
}

#[tokio::test]
async fn while_the_store_is_unavailable_publishing_is_503_and_afterwards_all_resumes() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;
    server.acme.publish("t").await;
    receiver.wait_for_requests(1).await;

    // The attempt in flight succeeds while its outcome cannot be stored.
    let lock = lock_store(&server).await;
    receiver.set_reply(Reply::Status(204));
    let rejection = server.acme.post("/api/events", json!({"type": "t"})).await;
    assert_eq!(rejection.headers["retry-after"], "1");
    rejection.expect_problem(503, "unavailable");
    drop(lock);

    assert_eq!(server.acme.publish("t").await["sequence"], 3);
    server.acme.wait_for_deliveries("a", "success", 2).await;
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn more_large_bodies_than_there_is_room_for_wait_their_turn() {
    let server = TestServer::start("").await;
    let large_event = json!({"type": "t", "data": "a".repeat(1_000_000)});
    let batch = json!(vec![large_event; 6]);

    let answers = publish_concurrently(&server.acme, vec![batch; 7]).await;

    for answer in answers {
        answer.expect_status(202);
    }
}
