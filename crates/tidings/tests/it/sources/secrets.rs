//! A source's secret, and the requests that a source rejects.

use base64::prelude::*;
use http::HeaderMap;
use serde_json::json;
use tidings_core::standard::{self, SigningKey};

use super::{
    SENDER_SECRET, create_source, post_as_skribly, post_to_source, standard_headers,
    tracker_request,
};
use crate::harness::{TestServer, as_str};

#[tokio::test]
async fn a_wrong_signature_or_an_invalid_event_stores_nothing() {
    let server = TestServer::start("preset = 'skribly'").await;
    let skribly = create_source(&server, "skribly").await;
    let standard = create_source(&server, "standard").await;
    let good = tracker_request("ACME");
    let body = str::from_utf8(&good.body).unwrap();

    for (source, headers, body) in [
        (&skribly, &HeaderMap::new(), body),
        (&skribly, &good.headers, &format!("{body} ")),
        (&skribly, &good.headers, "not JSON"),
        (&skribly, &standard_headers(&server, "1", body), body),
        (&standard, &good.headers, body),
    ] {
        post_to_source(&server, source, headers, body)
            .await
            .expect_problem(401, "unauthorized");
    }

    post_as_skribly(&server, &skribly, "not JSON")
        .await
        .expect_problem(400, "unreadable_body");
    post_as_skribly(&server, &skribly, &" ".repeat((1 << 20) + 1))
        .await
        .expect_problem(413, "too_large");

    for (body, field) in [
        (&*body.replace("\"title\"", "\"titel\""), "data.issue.title"),
        (&body.replace("issue.updated", "issue.closed"), "event"),
        (r#"{"id": "1", "type": "unknown"}"#, "type"),
        (r#"{"id": "1", "type": "system.key.created"}"#, "type"),
        ("[]", "body"),
    ] {
        post_as_skribly(&server, &skribly, body)
            .await
            .expect_invalid(field);
    }

    assert_eq!(server.count_published() + server.count_rows("resources"), 0);
}

#[tokio::test]
async fn a_source_hides_its_secret_and_is_gone_at_once() {
    let server = TestServer::start("").await;

    let given = create_source(&server, "skribly").await;
    assert!(given.get("secret").is_none());
    assert!(!server.store.contains_text(SENDER_SECRET));
    assert_eq!(
        server.acme.list("/api/sources").await,
        std::slice::from_ref(&given)
    );

    post_as_skribly(&server, &given, r#"{"id": "1", "type": "t"}"#)
        .await
        .expect_status(202);

    server
        .acme
        .delete(&format!("/api/sources/{}", as_str(&given["id"])))
        .await
        .expect_status(204);
    post_as_skribly(&server, &given, r#"{"id": "2", "type": "t"}"#)
        .await
        .expect_problem(404, "not_found");

    let generated = server
        .acme
        .post("/api/sources", json!({"scheme": "standard"}))
        .await
        .expect_status(201);
    assert!(as_str(&generated["secret"]).starts_with("whsec_"));
    assert!(as_str(&generated["source"]).starts_with("urn:uuid:"));

    for (fields, field) in [
        (json!({}), "scheme"),
        (json!({"scheme": "github"}), "scheme"),
        (json!({"scheme": "skribly", "secret": ""}), "secret"),
        (
            json!({"scheme": "standard", "secret": "whsec_not base64"}),
            "secret",
        ),
        (
            json!({"scheme": "skribly", "source": "two words"}),
            "source",
        ),
    ] {
        server
            .acme
            .post("/api/sources", fields)
            .await
            .expect_invalid(field);
    }

    server
        .operator
        .delete("/api/organizations/acme")
        .await
        .expect_status(204);
    post_as_skribly(&server, &generated, "{}")
        .await
        .expect_problem(404, "not_found");
}

#[tokio::test]
async fn a_senders_public_key_verifies_its_signature_and_is_never_a_secret() {
    let server = TestServer::start("").await;
    let body = r#"{"type": "t", "data": {}}"#;
    let private =
        SigningKey::from_private_key("whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=").unwrap();
    let public = private.public_key().unwrap();
    let fields = json!({"scheme": "standard", "secret": public});
    let source = server
        .acme
        .post("/api/sources", fields)
        .await
        .expect_status(201);

    // Anyone can know the public key, so an HMAC that uses it as the secret must not verify.
    let as_secret =
        SigningKey::from_secret(&format!("whsec_{}", BASE64_STANDARD.encode(&public))).unwrap();
    for (key, status) in [(as_secret, 401), (private, 202)] {
        let now = server.now().timestamp().as_second() as u64;
        let signature = standard::sign(&[key], "1", now, body.as_bytes());
        let mut headers = standard_headers(&server, "1", body);
        headers.insert(standard::SIGNATURE, signature.parse().unwrap());

        post_to_source(&server, &source, &headers, body)
            .await
            .expect_status(status);
    }

    server
        .acme
        .post(
            "/api/sources",
            json!({"scheme": "skribly", "secret": public}),
        )
        .await
        .expect_invalid("secret");
    server
        .acme
        .try_create_endpoint(
            "a",
            "http://127.0.0.1/",
            json!({"secret": public, "paused": true}),
        )
        .await
        .expect_invalid("secret");
}

#[tokio::test]
async fn a_new_sources_whsec_secret_has_at_least_sixteen_bytes() {
    let server = TestServer::start("").await;

    for scheme in ["standard", "skribly"] {
        let fields = |bytes| {
            let secret = format!("whsec_{}", BASE64_STANDARD.encode(vec![7; bytes]));
            json!({"scheme": scheme, "secret": secret})
        };

        let too_short = server.acme.post("/api/sources", fields(15)).await;
        assert!(too_short.expect_invalid("secret").contains("16 bytes"));

        server
            .acme
            .post("/api/sources", fields(16))
            .await
            .expect_status(201);
    }
}
