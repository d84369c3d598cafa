//! Rotating an endpoint's secret, with and without a grace period, and signing with Ed25519. The
//! tests in `interop/` check both against third-party libraries.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use tidings_core::{
    standard::{self, VerifyingKey},
    webhooks,
};

use crate::harness::{ReceivedRequest, Receiver, Reply, SECRET, TestServer, as_str};

/// Publishes an event, and returns the request that delivers it.
async fn deliver_event(server: &TestServer, receiver: &Receiver) -> ReceivedRequest {
    let number = receiver.count() + 1;
    server.acme.publish("t").await;
    receiver.nth_request(number).await
}

async fn rotate(server: &TestServer, grace_seconds: u32) -> Value {
    server
        .acme
        .post(
            "/api/webhooks/a/rotate-secret",
            json!({"graceSeconds": grace_seconds}),
        )
        .await
        .expect_status(200)
}

/// Which of a request's signatures verify.
#[derive(Debug, PartialEq)]
struct Verified {
    /// The `v1` signature.
    standard: bool,
    /// The `v1a` signature.
    ed25519: bool,
    skribly: bool,
}

impl Verified {
    const ALL: Self = Self {
        standard: true,
        ed25519: true,
        skribly: true,
    };
    const NONE: Self = Self {
        standard: false,
        ed25519: false,
        skribly: false,
    };
}

/// Checks each of the request's signatures with the endpoint's keys.
fn verify(request: &ReceivedRequest, endpoint: &Value) -> Verified {
    let secret = as_str(&endpoint["secret"]);
    let sent_at = UNIX_EPOCH + Duration::from_secs(request.timestamp());
    let public_key = VerifyingKey::from_public_key(as_str(&endpoint["publicKey"])).unwrap();
    let skribly_signature = webhooks::sign_webhook_body(&request.body, secret);

    Verified {
        standard: request.is_signed_with(secret),
        ed25519: standard::verify(&[public_key], &request.headers, &request.body, sent_at).is_ok(),
        skribly: skribly_signature == request.header("x-skribly-signature"),
    }
}

#[tokio::test]
async fn during_the_grace_period_both_secrets_sign_and_skribly_stays_on_the_old_one() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"signatures": ["standard", "ed25519", "skribly"]});
    let old = server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;

    let new = rotate(&server, 3600).await;
    assert_ne!(new["publicKey"], old["publicKey"]);
    assert!(!server.store.contains_text(SECRET));
    assert!(!server.store.contains_text("whsk_"));

    server.advance_secs(3599);
    let server = server.restart("").await;
    let during = deliver_event(&server, &receiver).await;
    assert_eq!(verify(&during, &old), Verified::ALL);
    let all_but_skribly = Verified {
        skribly: false,
        ..Verified::ALL
    };
    assert_eq!(verify(&during, &new), all_but_skribly);

    server.advance_secs(1);
    let after = deliver_event(&server, &receiver).await;
    assert_eq!(verify(&after, &old), Verified::NONE);
    assert_eq!(verify(&after, &new), Verified::ALL);
}

#[tokio::test]
async fn a_repeated_rotation_keeps_the_first_secret_and_one_with_no_grace_ends_them_all() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let path = "/api/webhooks/a/rotate-secret";

    for letter in ["a", "b", "c", "c", "c"] {
        let fields = json!({"secret": letter.repeat(16), "graceSeconds": 3600});
        server.acme.post(path, fields).await.expect_status(200);
    }
    assert!(
        deliver_event(&server, &receiver)
            .await
            .is_signed_with(SECRET)
    );

    let one_too_many = server.acme.post(path, json!({"graceSeconds": 60})).await;
    one_too_many.expect_problem(409, "conflict");
    let over_a_week = server
        .acme
        .post(path, json!({"graceSeconds": 604_801}))
        .await;
    over_a_week.expect_invalid("graceSeconds");

    let endpoint = rotate(&server, 0).await;
    let request = deliver_event(&server, &receiver).await;
    assert!(request.is_signed_with(as_str(&endpoint["secret"])));
    // A space would separate two signatures.
    assert!(!request.header("webhook-signature").contains(' '));
}

#[tokio::test]
async fn an_endpoint_has_a_public_key_while_it_has_ed25519() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    assert_eq!(
        server.acme.get_endpoint("a").await["publicKey"],
        Value::Null
    );

    let endpoint = server
        .acme
        .update_endpoint("a", json!({"signatures": ["ed25519"]}))
        .await;
    assert!(as_str(&endpoint["publicKey"]).starts_with("whpk_"));

    let edited = server
        .acme
        .update_endpoint("a", json!({"description": "d"}))
        .await;
    assert_eq!(edited["publicKey"], endpoint["publicKey"]);

    let request = deliver_event(&server, &receiver).await;
    assert!(request.header("webhook-signature").starts_with("v1a,"));
    assert!(!request.is_signed_with(SECRET));
}
