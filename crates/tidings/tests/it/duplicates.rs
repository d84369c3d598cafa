//! What counts as the same event: ids that are used twice, and `Idempotency-Key`.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::rig::{Answer, Api, Rig, eventually};

fn order(event_type: &str) -> Value {
    json!({"id": "42", "type": event_type})
}

fn with_key(api: &Api, key: &str) -> Api {
    api.with("idempotency-key", key)
}

/// The first answer, as a duplicate repeats it.
fn as_duplicate(mut accepted: Value) -> Value {
    accepted["duplicate"] = true.into();
    accepted
}

fn count(answers: &[Answer], status: u16) -> usize {
    answers
        .iter()
        .filter(|answer| answer.status == status)
        .count()
}

/// Two nodes on PostgreSQL. On SQLite both callers reach the only one.
async fn racers(rig: &Rig) -> ([Api; 2], Option<Rig>) {
    if rig.place.postgres.is_none() {
        return ([rig.acme.clone(), rig.acme.clone()], None);
    }
    let peer = rig.peer("").await;
    ([rig.acme.clone(), peer.acme.clone()], Some(peer))
}

#[tokio::test]
async fn an_id_with_another_type_is_a_conflict_that_names_the_earlier_event_only_to_who_may_read_it()
 {
    let rig = Rig::start("").await;
    let sequence = rig.acme.emit(order("order.created")).await;

    let reader = rig
        .operator
        .key("acme", &["event:publish", "event:read"])
        .await;
    let named = reader.post("/api/events", order("order.paid")).await;
    assert!(
        named
            .is_problem(409, "id_conflict")
            .contains("order.created")
    );
    assert_eq!(
        named["earlierEvent"],
        json!({"id": "42", "sequence": sequence, "type": "order.created"})
    );

    let publisher = rig.operator.key("acme", &["event:publish"]).await;
    let unnamed = publisher.post("/api/events", order("order.paid")).await;
    unnamed.is_problem(409, "id_conflict");
    assert!(
        !unnamed.text.contains("order.created") && !unnamed.text.contains("earlierEvent"),
        "{}",
        unnamed.text
    );

    let system = rig
        .acme
        .list("/api/events?type=system.key.created")
        .await
        .remove(0);
    let hidden = reader
        .post("/api/events", json!({"id": system["id"], "type": "t"}))
        .await;
    hidden.is_problem(409, "id_conflict");
    assert!(!hidden.text.contains("system."), "{}", hidden.text);

    rig.acme
        .post("/api/events", order("order.created"))
        .await
        .is(200);
    rig.acme
        .emit(json!({"id": "42", "type": "order.paid", "source": "another"}))
        .await;
    assert_eq!(rig.published(), 2);
}

#[tokio::test]
async fn a_conflict_in_a_batch_names_its_index_and_stores_none_of_the_batch() {
    let rig = Rig::start("").await;
    let within = json!([{"type": "t"}, order("order.created"), order("order.paid")]);
    let answer = rig.acme.post("/api/events", within).await;
    assert!(answer.is_problem(409, "id_conflict").contains("index 2"));
    assert!(answer["errors"]["[2].id"].is_array(), "{}", answer.text);
    assert_eq!(rig.published(), 0);

    rig.acme.emit(order("order.paid")).await;
    let answer = rig
        .acme
        .post(
            "/api/events",
            json!([{"type": "t"}, order("order.created")]),
        )
        .await;
    assert!(answer.is_problem(409, "id_conflict").contains("index 1"));
    assert_eq!(rig.published(), 1);
}

#[tokio::test]
async fn of_racing_requests_with_one_id_those_of_the_losing_type_are_conflicts() {
    let rig = Rig::start("").await;
    let (nodes, _peer) = racers(&rig).await;
    let requests =
        (0..20).map(|number| nodes[number % 2].post("/api/events", order(["a", "b"][number / 10])));
    let answers = join_all(requests).await;
    assert_eq!(
        [202, 200, 409].map(|status| count(&answers, status)),
        [1, 9, 10]
    );
    assert_eq!(rig.published(), 1);
}

#[tokio::test]
async fn a_request_that_is_repeated_with_its_key_is_a_duplicate_in_every_mode_and_after_a_restart()
{
    let mut rig = Rig::start("").await;
    let cloud_event = |id| json!({"specversion": "1.0", "id": id, "source": "s", "type": "t"});
    let requests = [
        ("application/json", json!({"type": "t"})),
        ("application/json", json!([{"type": "t"}, {"type": "u"}])),
        ("application/cloudevents+json", cloud_event("1")),
        (
            "application/cloudevents-batch+json",
            json!([cloud_event("2")]),
        ),
    ];
    let caller = |rig: &Rig, number: usize| {
        with_key(&rig.acme, &format!("key-{number}")).with("content-type", requests[number].0)
    };
    let mut firsts = Vec::new();
    for (number, (_, body)) in requests.iter().enumerate() {
        firsts.push(
            caller(&rig, number)
                .post("/api/events", body.clone())
                .await
                .is(202),
        );
    }

    rig = rig.restart("").await;
    for (number, first) in firsts.into_iter().enumerate() {
        let body = &requests[number].1;
        let again = caller(&rig, number).post("/api/events", body.clone()).await;
        match first["data"].as_array() {
            Some(batch) => assert_eq!(
                again.is(202)["data"],
                Value::from_iter(batch.iter().cloned().map(as_duplicate))
            ),
            None => assert_eq!(again.is(200), as_duplicate(first)),
        }
        caller(&rig, number)
            .publish_text(format!("{body} "))
            .await
            .is_invalid("Idempotency-Key");
    }
    assert_eq!(rig.published(), 5);
}

#[tokio::test]
async fn in_binary_mode_a_key_covers_the_ce_headers_and_no_others() {
    let rig = Rig::start("").await;
    let attributes = [
        ("ce-specversion", "1.0"),
        ("ce-id", "1"),
        ("ce-source", "s"),
        ("ce-type", "t"),
    ];
    let add = |api: Api, (name, value): &(&str, &str)| api.with(name, value);
    let caller = attributes.iter().fold(with_key(&rig.acme, "key"), add);
    caller.publish_text("1").await.is(202);

    let reordered = attributes
        .iter()
        .rev()
        .fold(with_key(&rig.acme, "key"), add);
    reordered
        .with("x-request-id", "second-try")
        .publish_text("1")
        .await
        .is(200);
    caller
        .with("ce-id", "2")
        .publish_text("1")
        .await
        .is_invalid("Idempotency-Key");
    caller.publish_text("2").await.is_invalid("Idempotency-Key");
    assert_eq!(rig.published(), 1);
}

#[tokio::test]
async fn racing_requests_with_one_key_store_one_event() {
    let rig = Rig::start("").await;
    let (nodes, _peer) = racers(&rig).await;
    let nodes = nodes.map(|node| with_key(&node, "key"));
    let event = |number: usize| json!({"type": "t", "data": number / 10});
    let answers =
        join_all((0..20).map(|number| nodes[number % 2].post("/api/events", event(number)))).await;
    assert_eq!(
        [202, 200, 422].map(|status| count(&answers, status)),
        [1, 9, 10]
    );
    assert_eq!(rig.published(), 1);
}

#[tokio::test]
async fn a_key_is_spent_only_by_a_request_that_was_accepted_and_stays_so_when_the_schema_changes() {
    let rig = Rig::start("").await;
    let caller = with_key(&rig.acme, "key");
    caller
        .post("/api/events", json!({"type": "t", "resourceId": "absent"}))
        .await
        .is_invalid("resourceId");
    let first = caller.publish("t").await;

    rig.operator
        .put(
            "/api/event-types/t",
            json!({"schema": {"required": ["total"]}}),
        )
        .await
        .is(201);
    assert_eq!(
        caller
            .post("/api/events", json!({"type": "t", "data": {}}))
            .await
            .is(200),
        as_duplicate(first)
    );
    with_key(&rig.acme, &"k".repeat(256))
        .post("/api/events", json!({"type": "u"}))
        .await
        .is_invalid("Idempotency-Key");
    for _ in 0..2 {
        with_key(&rig.acme, "").publish("u").await;
    }
    assert!(
        rig.operator
            .get("/openapi.json")
            .await
            .text
            .contains("Idempotency-Key")
    );
}

#[tokio::test]
async fn a_key_is_its_organizations_own_and_goes_with_the_retention_or_the_organization() {
    let rig = Rig::start("retention = '1h'").await;
    let other = rig.operator.organization("other").await;
    for organization in [&rig.acme, &other] {
        with_key(organization, "key").publish("t").await;
    }
    rig.operator
        .delete("/api/organizations/other")
        .await
        .is(204);
    rig.advance(3000);
    eventually("the erasure", async || {
        (rig.rows("idempotency_keys") == 1).then_some(())
    })
    .await;
    with_key(&rig.acme, "key")
        .post("/api/events", json!({"type": "u"}))
        .await
        .is_invalid("Idempotency-Key");

    rig.advance(1000);
    eventually("retention", async || {
        (rig.rows("idempotency_keys") == 0).then_some(())
    })
    .await;
    with_key(&rig.acme, "key").publish("u").await;
}
