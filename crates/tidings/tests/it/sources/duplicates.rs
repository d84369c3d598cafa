//! Which messages to a source are duplicates of an earlier one.

use serde_json::json;
use tidings_core::{standard, webhooks};

use super::{
    SENDER_SECRET, create_source, event_in_each_form, post_as_standard, post_to_source, read_event,
};
use crate::harness::TestServer;

#[tokio::test]
async fn messages_whose_bodies_share_an_id_are_all_kept_and_the_retry_of_each_is_a_duplicate() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let body_of_type = |event_type: &str| json!({"id": "cus_1", "type": event_type, "data": {}});
    let messages = [
        ("msg_1", body_of_type("customer.created")),
        ("msg_2", body_of_type("customer.updated")),
        ("msg_3", body_of_type("customer.created")),
    ];

    let mut answers = Vec::new();
    for (webhook_id, body) in &messages {
        let answer = post_as_standard(&server, &source, webhook_id, body).await;
        answers.push(answer.expect_status(202));
    }

    assert_eq!(answers[0]["id"], "cus_1");
    let second_event = read_event(&server, &answers[1]).await;
    assert_eq!(second_event["extensions"], json!({"originalid": "cus_1"}));

    for ((webhook_id, body), first) in messages.iter().zip(&answers) {
        let again = post_as_standard(&server, &source, webhook_id, body)
            .await
            .expect_status(200);
        assert_eq!(again["id"], first["id"]);
        assert_eq!(again["sequence"], first["sequence"]);
    }
    assert_eq!(server.count_published(), 3);
}

#[tokio::test]
async fn racing_messages_that_share_an_id_are_each_stored_once() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let body = json!({"id": "cus_1", "type": "t", "data": {}});
    let webhook_ids = ["a", "b", "c"].repeat(6);

    let requests = webhook_ids
        .iter()
        .map(|webhook_id| post_as_standard(&server, &source, webhook_id, &body));
    let answers = futures_util::future::join_all(requests).await;

    assert!(answers.iter().all(|answer| answer.status < 300));
    assert_eq!(server.count_published(), 3);
}

#[tokio::test]
async fn an_envelope_that_comes_twice_is_one_event_unless_it_says_something_else() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;

    let [_plain, envelopes @ ..] = event_in_each_form("e", "2026-07-18T09:00:00Z");
    for mut envelope in envelopes {
        post_as_standard(&server, &source, "first", &envelope)
            .await
            .expect_status(202);
        post_as_standard(&server, &source, "second", &envelope)
            .await
            .expect_status(200);

        envelope["data"]["more"] = true.into();
        post_as_standard(&server, &source, "third", &envelope)
            .await
            .expect_status(202);
        post_as_standard(&server, &source, "third", &envelope)
            .await
            .expect_status(200);
    }
}

#[tokio::test]
async fn a_header_that_is_not_signed_makes_no_second_event() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "skribly").await;

    for (data, webhook_id, status) in [
        (1, "a", 202),
        (2, "b", 202),
        (1, "forged", 200),
        (2, "forged", 200),
    ] {
        let body = json!({"id": "cus_1", "type": "t", "data": data}).to_string();
        let mut headers = webhooks::signed_headers("t", body.as_bytes(), SENDER_SECRET).unwrap();
        headers.insert(standard::ID, webhook_id.parse().unwrap());
        post_to_source(&server, &source, &headers, body)
            .await
            .expect_status(status);
    }
}

#[tokio::test]
async fn the_retry_of_a_message_that_was_stored_without_its_webhook_id_is_a_duplicate() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;

    // The store's format 3 kept nothing more of a message than the API keeps of an event, so an
    // event that is published through the API stands in for such a message.
    let time = "2026-07-18T09:00:00Z";
    let stored = json!({
        "id": "cus_1",
        "source": source["source"],
        "type": "t",
        "time": time,
        "data": {"n": 1},
    });
    server.acme.publish_event(stored).await;

    let mut body = json!({
        "id": "cus_1",
        "type": "t",
        "timestamp": time,
        "data": {"n": 1},
        "account": "acct_1",
    });
    post_as_standard(&server, &source, "msg_1", &body)
        .await
        .expect_status(200);

    body["data"]["n"] = 2.into();
    post_as_standard(&server, &source, "msg_2", &body)
        .await
        .expect_status(202);
}
