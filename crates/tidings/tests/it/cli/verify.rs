use base64::prelude::*;
use serde_json::json;
use tidings_core::{
    standard::{self, SigningKey},
    webhooks,
};

use super::shell::Shell;
use crate::rig::{Receiver, Reply, Rig, SECRET, text};

const OTHER_SECRET: &str = "whsec_c29tZSBvdGhlciBzZWNyZXQgZW50aXJlbHk=";
const BODY: &str = r#"{"a":1.10,"s":"ż/\" ,"}"#;
const AT: &str = "--at 2027-01-15T08:00:00Z";
const TIMESTAMP: u64 = 1_800_000_000;

fn standard_headers(secret: &str, body: &str) -> String {
    let signature = standard::sign(
        &[SigningKey::from_secret(secret).unwrap()],
        "id",
        TIMESTAMP,
        body.as_bytes(),
    );
    format!("Webhook-Id: id\nwebhook-timestamp: {TIMESTAMP}\nwebhook-signature: {signature}\n")
}

fn skribly_headers(secret: &str, body: &str) -> String {
    format!(
        "X-Skryba-Signature: {}\n",
        webhooks::sign_webhook_body(body.as_bytes(), secret)
    )
}

/// The first verdict's reason and detail.
async fn refusal(secret: &str, headers: &str, body: &str) -> String {
    let shell = Shell::new().with("TIDINGS_SIGNING_SECRET", secret);
    shell.save("headers", headers);
    shell.save("body", body);
    let verdict = &shell
        .run(&format!("verify body --headers headers --json {AT}"))
        .await
        .is(1)
        .hides(secret)
        .objects()[0];
    format!("{}: {}", text(&verdict["reason"]), text(&verdict["detail"]))
}

#[tokio::test]
async fn a_real_delivery_verifies_with_all_three_and_they_witness_against_a_wrong_key() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let fields = json!({"signatures": ["standard", "ed25519", "skribly"]});
    let endpoint = rig.acme.subscribe("a", &receiver.url("/"), fields).await;
    rig.acme.publish("t").await;
    let (request, shell) = (
        receiver.request(1).await,
        Shell::new().with("TIDINGS_SIGNING_SECRET_FILE", "secret"),
    );
    let headers = String::from_iter(
        request
            .headers
            .keys()
            .map(|name| format!("{name}: {}\r\n", request.header(name.as_str()))),
    );
    shell.save(
        "headers",
        format!("\u{feff}POST / HTTP/1.1\r\n{headers}\r\n"),
    );
    shell.save("body", &request.body);
    shell.save("secret", format!("{SECRET}\r\n"));
    let verify = format!(
        "verify body --headers headers --public-key {}",
        text(&endpoint["publicKey"])
    );
    let then = format!("{verify} --at 2026-07-18T10:04:00Z");

    shell
        .run(&then)
        .await
        .is(0)
        .says("standard: valid")
        .says("ed25519: valid")
        .says("skribly: valid");
    let late = shell
        .run(&format!("{verify} --at 2026-07-18T10:06:00Z --json"))
        .await
        .is(1)
        .says("6m old")
        .objects();
    assert_eq!(
        json!(Vec::from_iter(late.iter().map(|it| &it["reason"]))),
        json!(["stale_timestamp", null, "stale_timestamp"])
    );

    shell.save("secret", OTHER_SECRET);
    assert_eq!(
        shell.run(&format!("{then} --json")).await.is(1).objects()[0]["reason"],
        "wrong_secret"
    );
    shell
        .run(&format!("{then} --signatures ed25519"))
        .await
        .is(0);
    shell
        .without("TIDINGS_SIGNING_SECRET_FILE")
        .run(&then)
        .await
        .is(0)
        .hides("standard");
}

#[tokio::test]
async fn a_change_to_the_body_is_named() {
    let rewritten = "parsed and written again";
    for (signed, given, words) in [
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
            standard_headers(SECRET, signed),
            skribly_headers(SECRET, signed),
        ] {
            let said = refusal(SECRET, &headers, given).await;
            assert!(
                said.starts_with("changed_body") && said.contains(words),
                "{given}: {said}"
            );
        }
    }
}

#[tokio::test]
async fn a_secret_that_was_read_another_way_is_named() {
    let as_text = format!("whsec_{}", BASE64_STANDARD.encode(SECRET));
    for (secret, headers, words) in [
        (
            SECRET,
            standard_headers(&as_text, BODY),
            "the secret's text as the key",
        ),
        (
            SECRET,
            standard_headers(&SECRET[6..], BODY),
            "the text after `whsec_`",
        ),
        (
            &SECRET[6..],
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
        let said = refusal(secret, &headers, BODY).await;
        assert!(
            said.starts_with("secret_encoding") && said.contains(words),
            "{said}"
        );
    }
}

#[tokio::test]
async fn a_bad_header_is_named_and_what_is_not_proved_is_not_claimed() {
    let (good, other) = (
        standard_headers(SECRET, BODY),
        standard_headers(OTHER_SECRET, BODY),
    );
    for (headers, start) in [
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
        (other.clone(), "no_match: Either the secret"),
        (
            format!("{other}content-length: {}", BODY.len()),
            "no_match: The secret is most likely",
        ),
        (format!("{other}content-length: 7"), "changed_body"),
        (
            good.replace(": id", ": other") + &skribly_headers(SECRET, BODY),
            "no_match: The skribly signature shows",
        ),
    ] {
        let said = refusal(SECRET, &headers, BODY).await;
        assert!(said.starts_with(start), "{headers}: {said}");
    }
}

#[tokio::test]
async fn headers_may_be_flags_and_the_body_standard_input() {
    let shell = Shell::new().with("TIDINGS_SIGNING_SECRET", SECRET);
    let verify = format!(
        "verify -H {}",
        skribly_headers(SECRET, "").trim().replace(' ', "")
    );
    shell.run(&verify).await.is(0).says("skribly: valid");
    shell
        .run("verify -H Bearer-hunter2")
        .await
        .is(2)
        .says("name: value")
        .hides("hunter2");
    Shell::new()
        .run(&verify)
        .await
        .is(2)
        .says("TIDINGS_SIGNING_SECRET");
}
