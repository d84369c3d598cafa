use serde_json::{Value, json};

use crate::rig::{Receiver, Reply, Rig};

fn codes(delivery: &Value) -> Vec<Value> {
    delivery["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["responseCode"].clone())
        .collect()
}

#[tokio::test]
async fn a_resend_has_the_same_id_and_body_and_its_failure_does_not_undo_success() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Body(200, "fine".into())).await;
    rig.acme.publish("t").await;
    let delivery = rig.acme.delivery("a", "success", 1).await;
    receiver.reply(Reply::Status(500));
    rig.acme.edit("a", json!({"format": "raw"})).await;
    rig.acme.resend("a", &delivery).await.is(202);

    let resent = rig.acme.delivery("a", "success", 2).await;
    assert_eq!(
        (codes(&resent), &resent["attempts"][0]),
        (vec![json!(200), json!(500)], &delivery["attempts"][0])
    );
    assert_eq!(
        (&resent["responseCode"], &resent["lastError"]),
        (&json!(200), &Value::Null)
    );
    let [first, second] = [receiver.request(1).await, receiver.request(2).await];
    assert_eq!(
        (first.header("webhook-id"), &first.body),
        (second.header("webhook-id"), &second.body)
    );
    rig.advance(3600);
    rig.settle().await;
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn a_resend_of_a_failed_delivery_leaves_its_schedule_whole_and_can_end_an_exhausted_one() {
    let rig = Rig::start("retry_delays = ['10s']").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.publish("t").await;
    let delivery = rig.acme.delivery("a", "failed", 1).await;
    rig.acme.resend("a", &delivery).await.is(202);
    assert_eq!(rig.acme.delivery("a", "failed", 2).await["maxAttempts"], 3);
    rig.advance(12);
    rig.acme.delivery("a", "exhausted", 3).await;

    receiver.reply(Reply::Status(502));
    rig.acme.resend("a", &delivery).await.is(202);
    assert_eq!(
        rig.acme.delivery("a", "exhausted", 4).await["responseCode"],
        502
    );
    receiver.reply(Reply::Status(204));
    rig.acme.resend("a", &delivery).await.is(202);
    assert_eq!(
        codes(&rig.acme.delivery("a", "success", 5).await),
        [500, 500, 500, 502, 204]
    );
}

#[tokio::test]
async fn a_resend_is_outside_the_order_and_that_of_the_first_lets_the_others_follow() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(500)).await,
    );
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"ordered": true}))
        .await;
    rig.acme.publish_many(4).await;
    let first = rig.acme.count_reaches("a", "failed", 1).await.remove(0);
    receiver.reply(Reply::Status(204));
    rig.acme
        .resend("a", &rig.acme.deliveries("a", "").await[0])
        .await
        .is(202);
    rig.acme.delivery("a", "success", 1).await;
    rig.acme.resend("a", &first).await.is(202);
    rig.acme.count_reaches("a", "success", 4).await;
    assert_eq!(receiver.sequences(), [2, 5, 2, 3, 4]);
}

#[tokio::test]
async fn a_resend_waits_out_a_pause_and_a_restart() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("a", Reply::Status(204)).await;
    rig.acme.publish("t").await;
    let delivery = rig.acme.delivery("a", "success", 1).await;
    rig.acme.edit("a", json!({"paused": true})).await;
    rig.acme.resend("a", &delivery).await.is(202);
    let rig = rig.restart("").await;
    rig.acme.edit("a", json!({"paused": false})).await;
    rig.acme.delivery("a", "success", 2).await;
}

#[tokio::test]
async fn resend_and_replay_are_refused_when_nothing_could_be_sent() {
    let rig = Rig::start("retention = '20s'\n[plans.free]\nwebhooks = false").await;
    let _receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.publish("t").await;
    let delivery = rig.acme.delivery("a", "failed", 1).await;
    rig.advance(33);
    rig.acme.delivery("a", "exhausted", 1).await;
    assert!(
        rig.acme
            .resend("a", &delivery)
            .await
            .is_problem(409, "conflict")
            .contains("expired")
    );

    let both = async |status, code| {
        rig.acme
            .resend("a", &delivery)
            .await
            .is_problem(status, code);
        rig.acme
            .post(
                "/api/webhooks/a/replays",
                json!({"since": "2026-01-01T00:00:00Z"}),
            )
            .await
            .is_problem(status, code);
    };
    rig.acme.edit("a", json!({"active": false})).await;
    both(409, "conflict").await;
    rig.operator
        .put("/api/organizations/acme", json!({"planId": "free"}))
        .await
        .is(200);
    both(403, "plan_required").await;
}
