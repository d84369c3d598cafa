//! Grace periods and Ed25519. `interop/` has both against other people's libraries.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use tidings_core::{
    standard::{self, VerifyingKey},
    webhooks,
};

use crate::rig::{Received, Receiver, Reply, Rig, SECRET, text};

async fn next(rig: &Rig, receiver: &Receiver) -> Received {
    let number = receiver.count() + 1;
    rig.acme.publish("t").await;
    receiver.request(number).await
}

async fn rotate(rig: &Rig, grace_seconds: u32) -> Value {
    rig.acme
        .post(
            "/api/webhooks/a/rotate-secret",
            json!({"graceSeconds": grace_seconds}),
        )
        .await
        .is(200)
}

/// Whether its `v1`, its `v1a` and its `skribly` signature verify with the endpoint's keys.
fn verifies(request: &Received, endpoint: &Value) -> [bool; 3] {
    let (secret, then) = (
        text(&endpoint["secret"]),
        UNIX_EPOCH + Duration::from_secs(request.timestamp()),
    );
    let public = VerifyingKey::from_public_key(text(&endpoint["publicKey"])).unwrap();
    [
        request.is_signed_with(secret),
        standard::verify(&[public], &request.headers, &request.body, then).is_ok(),
        webhooks::sign_webhook_body(&request.body, secret) == request.header("x-skribly-signature"),
    ]
}

#[tokio::test]
async fn during_the_grace_both_sign_and_skribly_stays_on_the_old() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let old = rig
        .acme
        .subscribe(
            "a",
            &receiver.url("/"),
            json!({"signatures": ["standard", "ed25519", "skribly"]}),
        )
        .await;
    let new = rotate(&rig, 3600).await;
    assert_ne!(new["publicKey"], old["publicKey"]);
    assert!(!rig.place.holds(SECRET) && !rig.place.holds("whsk_"));

    rig.advance(3599);
    let rig = rig.restart("").await;
    let during = next(&rig, &receiver).await;
    assert_eq!(
        (verifies(&during, &old), verifies(&during, &new)),
        ([true; 3], [true, true, false])
    );
    rig.advance(1);
    let after = next(&rig, &receiver).await;
    assert_eq!(
        (verifies(&after, &old), verifies(&after, &new)),
        ([false; 3], [true; 3])
    );
}

#[tokio::test]
async fn a_repeated_rotation_keeps_the_first_secret_and_one_with_no_grace_ends_them_all() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    for secret in ["a", "b", "c", "c", "c"].map(|letter| letter.repeat(16)) {
        rig.acme
            .post(
                "/api/webhooks/a/rotate-secret",
                json!({"secret": secret, "graceSeconds": 3600}),
            )
            .await
            .is(200);
    }
    assert!(next(&rig, &receiver).await.is_signed_with(SECRET));
    rig.acme
        .post("/api/webhooks/a/rotate-secret", json!({"graceSeconds": 60}))
        .await
        .is_problem(409, "conflict");
    rig.acme
        .post(
            "/api/webhooks/a/rotate-secret",
            json!({"graceSeconds": 604_801}),
        )
        .await
        .is_invalid("graceSeconds");

    let (last, request) = (rotate(&rig, 0).await, next(&rig, &receiver).await);
    assert!(
        request.is_signed_with(text(&last["secret"]))
            && !request.header("webhook-signature").contains(' ')
    );
}

#[tokio::test]
async fn an_endpoint_has_a_public_key_while_it_has_ed25519() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(204)).await;
    assert_eq!(rig.acme.endpoint("a").await["publicKey"], Value::Null);
    let key = rig.acme.edit("a", json!({"signatures": ["ed25519"]})).await["publicKey"].take();
    assert!(text(&key).starts_with("whpk_"));
    assert_eq!(
        rig.acme.edit("a", json!({"description": "d"})).await["publicKey"],
        key
    );
    let request = next(&rig, &receiver).await;
    assert!(
        request.header("webhook-signature").starts_with("v1a,") && !request.is_signed_with(SECRET)
    );
}
