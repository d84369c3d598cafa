//! Messages that resemble an earlier one, and are events of their own all the same.

use serde_json::json;

use super::{post_as_standard, read_event, source};
use crate::rig::{Reply, Rig};

#[tokio::test]
async fn messages_that_differ_only_beside_their_data_are_all_kept() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    let cloud_event = |source, subject| json!({"specversion": "1.0", "id": "1", "type": "t", "source": source, "subject": subject});
    let envelope = |id| json!({"id": "2", "type": "t", "occurredAt": "2026-07-18T10:00:00Z", "mailbox": {"id": id}});
    let bodies = [
        cloud_event("/a", "x"),
        cloud_event("/b", "x"),
        cloud_event("/a", "y"),
        envelope("a"),
        envelope("b"),
    ];
    for (number, body) in bodies.iter().enumerate() {
        post_as_standard(&rig, &source, &format!("msg_{number}"), body)
            .await
            .is(202);
    }
}

#[tokio::test]
async fn a_receiver_may_pass_on_the_webhook_id_that_it_got_with_an_event_of_its_own() {
    let rig = Rig::start("").await;
    let (source, receiver) = (
        source(&rig, "standard").await,
        rig.receiver("a", Reply::Status(204)).await,
    );
    rig.acme.publish("order.paid").await;
    let delivery = receiver.request(1).await;
    let own = json!({"type": "invoice.issued", "data": {}});
    post_as_standard(&rig, &source, delivery.header("webhook-id"), &own)
        .await
        .is(202);
}

#[tokio::test]
async fn a_body_with_other_fields_in_place_of_data_is_kept() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    let body = json!({"id": "cus_1", "type": "customer.created", "email": "a@example.com"});
    let accepted = post_as_standard(&rig, &source, "msg", &body).await.is(202);
    assert_eq!(
        read_event(&rig, &accepted).await["extensions"]["email"],
        "a@example.com"
    );
}
