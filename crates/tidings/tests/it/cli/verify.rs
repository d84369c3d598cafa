//! `tidings verify`, which checks the signatures of a captured request and says why they fail.

use base64::prelude::*;
use serde_json::json;
use tidings_core::{
    standard::{self, SigningKey},
    webhooks,
};

use super::shell::Shell;
use crate::harness::{Receiver, Reply, SECRET, TestServer, as_str, field_values};

const OTHER_SECRET: &str = "whsec_c29tZSBvdGhlciBzZWNyZXQgZW50aXJlbHk=";
const BODY: &str = r#"{"a":1.10,"s":"ż/\" ,"}"#;
/// When the requests that these tests make up were signed, in seconds and as text.
const TIMESTAMP: u64 = 1_800_000_000;
const SIGNED_AT: &str = "2027-01-15T08:00:00Z";

fn standard_headers(secret: &str, body: &str) -> String {
    let key = SigningKey::from_secret(secret).unwrap();
    let signature = standard::sign(&[key], "id", TIMESTAMP, body.as_bytes());
    format!("Webhook-Id: id\nwebhook-timestamp: {TIMESTAMP}\nwebhook-signature: {signature}\n")
}

fn skribly_headers(secret: &str, body: &str) -> String {
    let signature = webhooks::sign_webhook_body(body.as_bytes(), secret);
    format!("X-Skryba-Signature: {signature}\n")
}

/// Verifies a request that must be rejected, and returns the first verdict as `reason: detail`.
async fn diagnose(secret: &str, headers: &str, body: &str) -> String {
    let shell = Shell::new().with_env("TIDINGS_SIGNING_SECRET", secret);
    shell.write_file("headers", headers);
    shell.write_file("body", body);

    let verify = format!("verify body --headers headers --json --at {SIGNED_AT}");
    let output = shell.run(&verify).await;
    output.expect_code(1).expect_no_text(secret);

    let verdict = &output.json_lines()[0];
    format!(
        "{}: {}",
        as_str(&verdict["reason"]),
        as_str(&verdict["detail"])
    )
}

#[tokio::test]
async fn a_real_delivery_verifies_in_all_three_schemes_and_they_expose_a_wrong_secret() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"signatures": ["standard", "ed25519", "skribly"]});
    let endpoint = server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    server.acme.publish("t").await;
    let request = receiver.nth_request(1).await;

    let shell = Shell::new().with_env("TIDINGS_SIGNING_SECRET_FILE", "secret");
    let headers: String = request
        .headers
        .keys()
        .map(|name| format!("{name}: {}\r\n", request.header(name.as_str())))
        .collect();
    let head = format!("\u{feff}POST / HTTP/1.1\r\n{headers}\r\n");
    shell.write_file("headers", head);
    shell.write_file("body", &request.body);
    shell.write_file("secret", format!("{SECRET}\r\n"));

    let public_key = as_str(&endpoint["publicKey"]);
    let verify = format!("verify body --headers headers --public-key {public_key}");
    let verify_in_time = format!("{verify} --at 2026-07-18T10:04:00Z");
    let verify_too_late = format!("{verify} --at 2026-07-18T10:06:00Z");

    let output = shell.run(&verify_in_time).await;
    output
        .expect_code(0)
        .expect_text("standard: valid")
        .expect_text("ed25519: valid")
        .expect_text("skribly: valid");

    let output = shell.run(&format!("{verify_too_late} --json")).await;
    output.expect_code(1).expect_text("6m old");
    assert_eq!(
        field_values(&output.json_lines(), "reason"),
        json!(["stale_timestamp", null, "stale_timestamp"])
    );

    // The Ed25519 signature still verifies, which shows that the secret is what is wrong.
    shell.write_file("secret", OTHER_SECRET);
    let output = shell.run(&format!("{verify_in_time} --json")).await;
    output.expect_code(1);
    assert_eq!(output.json_lines()[0]["reason"], "wrong_secret");

    let verify_ed25519 = format!("{verify_in_time} --signatures ed25519");
    shell.run(&verify_ed25519).await.expect_code(0);

    let without_secret = shell.without_env("TIDINGS_SIGNING_SECRET_FILE");
    let output = without_secret.run(&verify_in_time).await;
    output.expect_code(0).expect_no_text("standard");
}

#[tokio::test]
async fn a_batch_is_judged_like_any_other_request() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({
        "signatures": ["standard", "ed25519", "skribly"],
        "batch": {"maxEvents": 2, "maxWaitSeconds": 300},
    });
    let endpoint = server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    server.acme.publish_many(2).await;
    let request = receiver.nth_request(1).await;
    assert_eq!(request.header("x-tidings-batch"), "2");

    let shell = Shell::new().with_env("TIDINGS_SIGNING_SECRET", SECRET);
    let headers: String = request
        .headers
        .keys()
        .map(|name| format!("{name}: {}\n", request.header(name.as_str())))
        .collect();
    shell.write_file("headers", headers);
    let verify = format!(
        "verify body --headers headers --at 2026-07-18T10:00:00Z --json --public-key {}",
        as_str(&endpoint["publicKey"])
    );

    shell.write_file("body", &request.body);
    let verdicts = shell.run(&verify).await.expect_code(0).json_lines();
    assert_eq!(field_values(&verdicts, "valid"), json!([true, true, true]));

    shell.write_file("body", request.text().replace("},{", "}, {"));
    let verdicts = shell.run(&verify).await.expect_code(1).json_lines();
    assert_eq!(
        field_values(&verdicts, "reason"),
        json!(vec!["changed_body"; 3])
    );
}

#[tokio::test]
async fn a_change_to_the_body_is_named() {
    let rewritten = "parsed and written again";

    for (signed_body, given_body, hint) in [
        (BODY, &*format!("{BODY}\n"), "a line break was added"),
        (
            &format!("{BODY}\n"),
            BODY,
            "line break at its end was removed",
        ),
        ("{\n}", "{\r\n}\r\n", "from LF to CRLF"),
        ("{\r\n}", "{\n}", "from CRLF to LF"),
        (BODY, &format!("\u{feff}{BODY}"), "byte-order mark"),
        (
            BODY,
            "{\n  \"a\": 1.10,\n  \"s\": \"ż/\\\" ,\"\n}\n",
            rewritten,
        ),
        (BODY, r#"{"a": 1.10, "s": "\u017c\/\" ,"}"#, rewritten),
        (r#"{"a":1.10,"s":"\u017c\/\" ,"}"#, BODY, rewritten),
    ] {
        for headers in [
            standard_headers(SECRET, signed_body),
            skribly_headers(SECRET, signed_body),
        ] {
            let verdict = diagnose(SECRET, &headers, given_body).await;

            assert!(
                verdict.starts_with("changed_body"),
                "{given_body}: {verdict}"
            );
            assert!(verdict.contains(hint), "{given_body}: {verdict}");
        }
    }
}

#[tokio::test]
async fn a_secret_that_was_read_another_way_is_named() {
    let without_prefix = SECRET.strip_prefix("whsec_").unwrap();
    let text_as_key = format!("whsec_{}", BASE64_STANDARD.encode(SECRET));

    for (secret, headers, hint) in [
        (
            SECRET,
            standard_headers(&text_as_key, BODY),
            "the secret's text as the key",
        ),
        (
            SECRET,
            standard_headers(without_prefix, BODY),
            "the text after `whsec_`",
        ),
        (
            without_prefix,
            standard_headers(SECRET, BODY),
            "lost its `whsec_`",
        ),
        (
            &format!("\"{SECRET}\""),
            standard_headers(SECRET, BODY),
            "without the quotes",
        ),
        (
            OTHER_SECRET,
            skribly_headers("some other secret entirely", BODY),
            "the decoded secret",
        ),
    ] {
        let verdict = diagnose(secret, &headers, BODY).await;

        assert!(verdict.starts_with("secret_encoding"), "{verdict}");
        assert!(verdict.contains(hint), "{verdict}");
    }
}

#[tokio::test]
async fn a_bad_header_is_named_and_what_is_not_proved_is_not_claimed() {
    let good = standard_headers(SECRET, BODY);
    let other_secret = standard_headers(OTHER_SECRET, BODY);

    for (headers, expected) in [
        (
            "accept: */*".into(),
            "missing_header: The webhook-signature header",
        ),
        (
            good.replace("Webhook-Id", "id"),
            "missing_header: The webhook-id header",
        ),
        (
            good.replace("v1,", "v1a,"),
            "missing_header: The request is signed with ed25519",
        ),
        (
            good.replace("v1,", ""),
            "malformed_header: The webhook-signature header",
        ),
        (
            good.replace("1800000000", "noon"),
            "malformed_header: Here the webhook-timestamp",
        ),
        (
            skribly_headers(SECRET, BODY).to_uppercase(),
            "malformed_header: The signature must be `sha256=`",
        ),
        (other_secret.clone(), "no_match: Either the secret"),
        (
            other_secret
                .replace("Webhook", "svix")
                .replace("webhook", "svix"),
            "no_match: Either the secret",
        ),
        (
            format!("{other_secret}content-length: {}", BODY.len()),
            "no_match: The secret is most likely",
        ),
        (format!("{other_secret}content-length: 7"), "changed_body"),
        (
            good.replace(": id", ": other") + &skribly_headers(SECRET, BODY),
            "no_match: The skribly signature shows",
        ),
    ] {
        let verdict = diagnose(SECRET, &headers, BODY).await;

        assert!(verdict.starts_with(expected), "{headers}: {verdict}");
    }
}

#[tokio::test]
async fn headers_may_be_flags_and_the_body_standard_input() {
    let shell = Shell::new().with_env("TIDINGS_SIGNING_SECRET", SECRET);
    let header = skribly_headers(SECRET, "").trim().replace(' ', "");
    let verify = format!("verify -H {header}");

    let output = shell.run(&verify).await;
    output.expect_code(0).expect_text("skribly: valid");

    let output = shell.run("verify -H Bearer-hunter2").await;
    output.expect_code(2).expect_text("name: value");
    output.expect_no_text("hunter2");

    let output = Shell::new().run(&verify).await;
    output.expect_code(2).expect_text("TIDINGS_SIGNING_SECRET");
}
