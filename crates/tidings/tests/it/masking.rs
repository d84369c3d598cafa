//! An endpoint's URL and auth header are kept from those who may only read the endpoint, or only
//! edit it.
//!
//! To *mask* a URL is to show it with `***` in place of the parts that may be secret.

mod echoes;
mod origins;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::harness::{Receiver, Reply, TestServer};

const SECRET_IN_PATH: &str = "Zk3Qm9Xr7Lw2Tn5Vb8Hd4Jc6";
const SECRET_IN_QUERY: &str = "pR7sW2yK9dF4gM6x";
const TOKEN: &str = "qT8+vN3/eY6+uB1/oC5zA9iL2wE7==";

fn secret_url(receiver: &Receiver) -> String {
    let target = format!("/hooks/order-events/{SECRET_IN_PATH}?code={SECRET_IN_QUERY}&v=2");
    receiver.url(&target)
}

fn masked_url(receiver: &Receiver) -> String {
    receiver.url("/hooks/order-events/***?code=***&v=***")
}

/// Returns the fields of an endpoint whose auth header carries [`TOKEN`].
fn fields_with_token() -> Value {
    json!({"authHeader": {"name": "Authorization", "value": format!("Bearer {TOKEN}")}})
}

#[track_caller]
fn assert_hides_url(source: &str, shown: &str) {
    for secret in [SECRET_IN_PATH, SECRET_IN_QUERY] {
        let is_shown = shown.to_lowercase().contains(&secret.to_lowercase());
        assert!(!is_shown, "{source} shows {secret}: {shown}");
    }
}

#[tokio::test]
async fn a_url_is_sent_whole_and_stored_encrypted() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = secret_url(&receiver);
    let created = server.acme.create_endpoint("a", &url, json!({})).await;
    assert_eq!(created["url"], url);
    let server = server.restart("").await;

    server.acme.publish("t").await;

    let request = receiver.nth_request(1).await;
    assert_eq!(receiver.url(&request.target), url);
    server.wait_for_readers().await;
    for secret in [SECRET_IN_PATH, SECRET_IN_QUERY] {
        assert!(!server.store.contains_text(secret), "{secret}");
        assert!(
            !server.store.contains_text(&secret.to_lowercase()),
            "{secret}"
        );
    }
}

#[tokio::test]
async fn only_keys_and_sessions_that_manage_endpoints_read_a_whole_url() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let whole = secret_url(&receiver);
    let masked = masked_url(&receiver);
    server.acme.create_endpoint("a", &whole, json!({})).await;
    let member = server.operator.client_for_user("u", "member").await;
    let admin = server.operator.client_for_user("u", "admin").await;
    let read_key = server
        .operator
        .client_with_new_key("acme", &["webhook:read"])
        .await;

    for (caller, url) in [(member, &masked), (admin, &whole), (read_key, &whole)] {
        assert_eq!(caller.get_endpoint("a").await["url"], *url);
        assert_eq!(caller.list("/api/webhooks").await[0]["url"], *url);
    }
}

#[tokio::test]
async fn a_masked_url_is_never_saved_as_the_url() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let whole = secret_url(&receiver);
    let masked = masked_url(&receiver);
    acme.create_endpoint("a", &whole, json!({})).await;

    // Sending the masked URL back unchanged keeps the real one.
    let member = server.operator.client_for_user("u", "member").await;
    let masked_endpoint = member.get_endpoint("a").await;
    assert_eq!(
        acme.update_endpoint("a", masked_endpoint).await["url"],
        whole
    );

    let edited = masked.replace("hooks", "other");
    let answer = acme.patch("/api/webhooks/a", json!({"url": edited})).await;
    answer.expect_invalid("url");

    let answer = acme.try_create_endpoint("copy", &masked, json!({})).await;
    answer.expect_invalid("url");
}

#[tokio::test]
async fn events_the_audit_log_inboxes_and_the_operator_see_a_masked_url() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(410)).await;
    let masked = masked_url(&receiver);

    // Creating, editing and deactivating the endpoint each publish a system event.
    let first_url = receiver.url(&format!("/hooks/order-events/{SECRET_IN_PATH}?code=1&v=2"));
    acme.create_endpoint("a", &first_url, json!({})).await;
    acme.update_endpoint("a", json!({"url": secret_url(&receiver)}))
        .await;
    acme.publish("t").await;
    acme.wait_for_deactivation("a").await;
    server.wait_for_readers().await;

    // A change to nothing but the secret parts is still on record.
    let updates = acme.list("/api/audit?action=system.endpoint.updated").await;
    assert_eq!(
        updates[0]["changes"],
        json!({"url": {"from": masked, "to": masked}})
    );
    for path in [
        "events",
        "audit",
        "audit/export?format=csv",
        "inbox?userId=u&role=admin",
    ] {
        let shown = acme.get(&format!("/api/{path}")).await.text;
        assert!(shown.contains(&masked), "{path}: {shown}");
        assert_hides_url(path, &shown);
    }
    let found = acme.list(&format!("/api/search?q={SECRET_IN_PATH}")).await;
    assert!(found.is_empty());

    // The operator's own organization keeps a copy of the deactivation, even after a deletion.
    server
        .operator
        .delete("/api/organizations/acme")
        .await
        .expect_status(204);
    let operators_organization = server.operator.with_header("x-organization-id", "operator");
    let copies = operators_organization.get("/api/events").await.text;
    assert!(copies.contains(&masked), "{copies}");
    assert_hides_url("the organization `operator`", &copies);
}

#[tokio::test]
async fn every_attempt_names_its_organization() {
    let server = TestServer::start("brand = 'Ledgerly'").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    for format in ["standard", "cloudevents", "tracker", "raw"] {
        let fields = json!({"format": format});
        acme.create_endpoint(format, &receiver.url("/"), fields)
            .await;
    }

    acme.publish("tracker.issue.created").await;
    acme.post("/api/webhooks/raw/test", json!({}))
        .await
        .expect_status(200);

    for request in receiver.wait_for_requests(5).await {
        assert_eq!(request.header("x-ledgerly-organization"), "acme");
    }
}

#[tokio::test]
async fn a_new_whsec_secret_has_at_least_sixteen_bytes() {
    const URL: &str = "http://127.0.0.1:1/";
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let secret_of = |bytes| {
        let encoded = BASE64_STANDARD.encode(vec![7; bytes]);
        json!({"secret": format!("whsec_{encoded}")})
    };

    acme.create_endpoint("a", URL, secret_of(16)).await;

    for bytes in [7, 15] {
        let creation = acme.try_create_endpoint("b", URL, secret_of(bytes)).await;
        creation.expect_invalid("secret");
        let rotation = acme
            .post("/api/webhooks/a/rotate-secret", secret_of(bytes))
            .await;
        rotation.expect_invalid("secret");
    }
}
