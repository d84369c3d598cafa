//! Messages that resemble an earlier one, and are events of their own all the same.

use serde_json::json;

use super::{create_source, post_as_standard, read_event};
use crate::harness::{Reply, TestServer};

#[tokio::test]
async fn messages_that_differ_only_beside_their_data_are_all_kept() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let cloud_event = |source, subject| {
        json!({
            "specversion": "1.0",
            "id": "1",
            "type": "t",
            "source": source,
            "subject": subject,
        })
    };
    let envelope = |mailbox_id| {
        json!({
            "id": "2",
            "type": "t",
            "occurredAt": "2026-07-18T10:00:00Z",
            "mailbox": {"id": mailbox_id},
        })
    };
    let bodies = [
        cloud_event("/a", "x"),
        cloud_event("/b", "x"),
        cloud_event("/a", "y"),
        envelope("a"),
        envelope("b"),
    ];

    for (number, body) in bodies.iter().enumerate() {
        post_as_standard(&server, &source, &format!("msg_{number}"), body)
            .await
            .expect_status(202);
    }
}

#[tokio::test]
async fn a_receiver_may_pass_on_the_webhook_id_that_it_got_with_an_event_of_its_own() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    server.acme.publish("order.paid").await;
    let delivery = receiver.nth_request(1).await;

    let follow_up = json!({"type": "invoice.issued", "data": {}});
    post_as_standard(&server, &source, delivery.header("webhook-id"), &follow_up)
        .await
        .expect_status(202);
}

#[tokio::test]
async fn a_body_with_other_fields_in_place_of_data_is_kept() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let body = json!({"id": "cus_1", "type": "customer.created", "email": "a@example.com"});

    let accepted = post_as_standard(&server, &source, "msg", &body)
        .await
        .expect_status(202);

    let event = read_event(&server, &accepted).await;
    assert_eq!(event["extensions"]["email"], "a@example.com");
}
