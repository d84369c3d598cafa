//! A signed event is not refused for how it is spelt or packed.

use std::io::Read;

use flate2::{
    Compression,
    read::{DeflateEncoder, GzEncoder, ZlibEncoder},
};
use http::{HeaderMap, HeaderName};
use serde_json::{Value, json};
use tidings_core::standard::{self, SigningKey};

use super::{
    SENDER_SECRET, create_source, event_in_each_form, post_as_standard, post_to_source, read_event,
    standard_headers,
};
use crate::harness::{TestServer, as_str};

const BODY: &str = r#"{"type": "user.created", "data": {"name": "Zoë"}}"#;
/// The fields that hold the time, in the order of [`event_in_each_form`].
const TIME_FIELDS: [&str; 4] = ["timestamp", "occurredAt", "time", "sent_at"];

/// Signs any bytes with any secret, at the server's present time.
fn sign(server: &TestServer, secret: &str, id: &str, body: &[u8]) -> HeaderMap {
    let now = server.now().timestamp().as_second() as u64;
    let key = SigningKey::from_secret(secret).unwrap();
    let signature = standard::sign(&[key], id, now, body);

    let mut headers = standard_headers(server, id, "");
    headers.insert(standard::SIGNATURE, signature.parse().unwrap());
    headers
}

fn read_all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    read_all(GzEncoder::new(bytes, Compression::fast()))
}

/// Returns what an event has kept of a field that it had no place for.
fn kept_field(event: &Value, name: &str) -> Value {
    let extensions = &event["extensions"];
    if let Some(value) = extensions.get(name) {
        return value.clone();
    }
    let extra_fields: Value = serde_json::from_str(as_str(&extensions["extrafields"])).unwrap();
    extra_fields[name].clone()
}

#[tokio::test]
async fn svix_headers_verify_and_name_the_message_as_the_standard_ones_do() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let standard = standard_headers(&server, "msg_1", BODY);
    let svix: HeaderMap = standard
        .iter()
        .map(|(name, value)| {
            let name = name.as_str().replace("webhook-", "svix-");
            (HeaderName::try_from(name).unwrap(), value.clone())
        })
        .collect();

    // An id under the other name is not the one that was signed.
    let mut with_another_id = svix.clone();
    with_another_id.insert(standard::ID, "unsigned".parse().unwrap());
    let accepted = post_to_source(&server, &source, &with_another_id, BODY)
        .await
        .expect_status(202);
    assert_eq!(accepted["id"], "msg_1");

    for retry in [&svix, &standard] {
        post_to_source(&server, &source, retry, BODY)
            .await
            .expect_status(200);
    }
    post_to_source(&server, &source, &svix, BODY.replace("Zoë", "Eve"))
        .await
        .expect_problem(401, "unauthorized");
}

#[tokio::test]
async fn a_signature_is_found_among_several_that_a_proxy_has_joined() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;

    for (id, separator) in [("msg_1", ", "), ("msg_2", ",")] {
        let mut headers = standard_headers(&server, id, BODY);
        let signature = headers[standard::SIGNATURE].to_str().unwrap();
        let joined = ["v1,b2xk", signature, "v1,bmV3"].join(separator);
        headers.insert(standard::SIGNATURE, joined.parse().unwrap());

        post_to_source(&server, &source, &headers, BODY)
            .await
            .expect_status(202);
    }
}

#[tokio::test]
async fn a_secret_is_the_same_key_with_any_padding_and_with_spare_bits() {
    let server = TestServer::start("").await;
    let canonical = "whsec_MDEyMzQ1Njc4OWFiY2RlZg==";

    for secret in [
        "whsec_MDEyMzQ1Njc4OWFiY2RlZg",
        "whsec_MDEyMzQ1Njc4OWFiY2RlZg===",
        "whsec_MDEyMzQ1Njc4OWFiY2RlZh",
    ] {
        let fields = json!({"scheme": "standard", "secret": secret});
        let source = server.acme.post("/api/sources", fields).await;
        let headers = sign(&server, canonical, "msg_1", BODY.as_bytes());

        post_to_source(&server, &source.expect_status(201), &headers, BODY)
            .await
            .expect_status(202);
    }
}

#[tokio::test]
async fn a_time_is_read_in_any_unit_or_spelling_and_kept_as_it_came_if_it_is_unreadable() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let on_the_hour = Some("2026-07-18T10:00:00Z");
    let with_fraction = Some("2026-07-18T10:00:00.25Z");

    let cases = [
        (json!(1_784_368_800), on_the_hour),
        (json!("1784368800"), on_the_hour),
        (json!(1_784_368_800.25), with_fraction),
        (json!(1_784_368_800_250_i64), with_fraction),
        (json!("1784368800250000"), with_fraction),
        (json!(1_784_368_800_250_000_000_i64), with_fraction),
        (json!("2026-07-18 10:00:00Z"), on_the_hour),
        (json!("2026-07-18 10:00:00 UTC"), on_the_hour),
        (
            json!("2026-07-18T10:00:00+0000"),
            Some("2026-07-18T10:00:00+00:00"),
        ),
        (json!("2026-07-18 10:00:00"), None),
        (json!("yesterday"), None),
        (json!(""), None),
        (json!(20_260_718), None),
        (json!(202_607_181_000_i64), None),
        (json!("2026-07-18 10:00:00 +05 30"), None),
        (json!({"seconds": 1}), None),
    ];
    for (index, (sent, expected)) in cases.into_iter().enumerate() {
        let bodies = event_in_each_form(&index.to_string(), "");
        for (mut body, field) in bodies.into_iter().zip(TIME_FIELDS) {
            body[field] = sent.clone();

            let accepted = post_as_standard(&server, &source, "msg", &body)
                .await
                .expect_status(202);

            let event = read_event(&server, &accepted).await;
            assert_eq!(event["data"], body["data"]);
            if let Some(time) = expected {
                assert_eq!(event["time"], time, "{body}");
            } else {
                assert_eq!(event["time"], event["receivedAt"], "{body}");
                assert_eq!(kept_field(&event, field), sent);
            }
            post_as_standard(&server, &source, "msg", &body)
                .await
                .expect_status(200);
        }
    }
}

#[tokio::test]
async fn an_attribute_that_an_event_cannot_have_is_set_aside() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;

    let cases = [
        ("id", json!("")),
        ("id", json!("a".repeat(256))),
        ("source", json!("My App")),
        ("subject", json!("")),
        ("subject", json!("two\nlines")),
        ("dataschema", json!("relative.json")),
        ("datacontenttype", json!("json")),
    ];
    for (index, (field, sent)) in cases.into_iter().enumerate() {
        let id = index.to_string();
        let mut body = json!({"specversion": 1.0, "id": index, "source": "s", "type": "t"});
        body[field] = sent.clone();

        let accepted = post_as_standard(&server, &source, &id, &body)
            .await
            .expect_status(202);

        assert_eq!(accepted["id"], id);
        let event = read_event(&server, &accepted).await;
        assert_eq!(kept_field(&event, field), sent);
    }
}

#[tokio::test]
async fn an_actor_that_is_set_aside_is_not_taken_for_the_resource() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let body = json!({"type": "t", "occurredAt": null, "actor": {"type": "", "id": "u"}});

    let accepted = post_as_standard(&server, &source, "msg", &body)
        .await
        .expect_status(202);

    let event = read_event(&server, &accepted).await;
    assert_eq!(event["resource"], Value::Null);
    assert_eq!(kept_field(&event, "actor"), body["actor"]);
}

#[tokio::test]
async fn a_type_under_another_name_a_long_numeric_id_and_bare_base64_are_read() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;

    for name in ["event_type", "eventType", "event"] {
        let id = format!("123456789012345678901234567890{}", name.len());
        let body = format!(r#"{{"id": {id}, "{name}": "t.{name}", "dataBase64": "-_8"}}"#);
        let headers = standard_headers(&server, name, &body);

        let accepted = post_to_source(&server, &source, &headers, body)
            .await
            .expect_status(202);

        let event = read_event(&server, &accepted).await;
        assert_eq!(event["id"], id);
        assert_eq!(event["type"], format!("t.{name}"));
        assert_eq!(event["dataBase64"], "+/8=");
    }
}

#[tokio::test]
async fn a_body_that_only_looks_like_the_trackers_or_lacks_a_source_is_read() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let time = "2026-07-18T10:00:00Z";
    let issue = json!({"issue": {"key": "ACME-7", "title": "T"}});

    let cases = [
        (
            json!({"event": "order.paid", "id": "e1", "sent_at": time, "data": {"a": 1}}),
            "order.paid",
        ),
        (
            json!({"event": "issue.created", "data": {"a": 1}}),
            "issue.created",
        ),
        (
            json!({"type": null, "event": "order.paid", "data": 1}),
            "order.paid",
        ),
        (
            json!({"type": null, "event": "issue.created", "id": "e2", "sent_at": time, "data": issue}),
            "tracker.issue.created",
        ),
        (
            json!({"specversion": "1.0", "id": "e3", "type": "t", "data": 1}),
            "t",
        ),
    ];
    for (index, (body, event_type)) in cases.into_iter().enumerate() {
        let accepted = post_as_standard(&server, &source, &index.to_string(), &body)
            .await
            .expect_status(202);

        let event = read_event(&server, &accepted).await;
        assert_eq!(event["type"], event_type);
        assert_eq!(event["data"], body["data"]);
    }
}

#[tokio::test]
async fn a_body_is_read_in_any_common_encoding_under_any_content_type() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let marked = format!("\u{feff}{BODY}");
    let little_endian = marked.encode_utf16().flat_map(u16::to_le_bytes);
    let big_endian = BODY.encode_utf16().flat_map(u16::to_be_bytes);
    let latin_1: Vec<_> = BODY.chars().map(|character| character as u8).collect();

    let cases: [(&str, Vec<u8>); 8] = [
        ("application/x-www-form-urlencoded", BODY.into()),
        ("text/plain; charset=ISO-8859-1", BODY.into()),
        ("application/json; charset=ISO-8859-1", latin_1.clone()),
        ("application/json; charset=latin1", latin_1.clone()),
        ("application/json;charset=\"windows-1252\"", latin_1),
        ("application/json", marked.as_str().into()),
        ("application/json", little_endian.collect()),
        ("application/json", big_endian.collect()),
    ];
    for (index, (content_type, body)) in cases.into_iter().enumerate() {
        let mut headers = sign(&server, SENDER_SECRET, &index.to_string(), &body);
        headers.insert("content-type", content_type.parse().unwrap());

        let accepted = post_to_source(&server, &source, &headers, body)
            .await
            .expect_status(202);

        assert_eq!(read_event(&server, &accepted).await["data"]["name"], "Zoë");
    }
}

#[tokio::test]
async fn a_compressed_body_may_be_signed_before_or_after_its_compression() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let plain = BODY.as_bytes();
    let level = Compression::fast();

    let cases = [
        ("gzip", gzip(plain)),
        ("identity", gzip(plain)),
        ("gzip", plain.to_vec()),
        ("deflate", read_all(ZlibEncoder::new(plain, level))),
        ("Deflate", read_all(DeflateEncoder::new(plain, level))),
    ];
    for (index, (encoding, body)) in cases.into_iter().enumerate() {
        for (signed, status) in [(&b"another body"[..], 401), (plain, 202), (&body, 200)] {
            let mut headers = sign(&server, SENDER_SECRET, &index.to_string(), signed);
            headers.insert("content-encoding", encoding.parse().unwrap());

            let answer = post_to_source(&server, &source, &headers, body.clone()).await;

            let accepted = answer.expect_status(status);
            if status == 202 {
                assert_eq!(read_event(&server, &accepted).await["data"]["name"], "Zoë");
            }
        }
    }
}

#[tokio::test]
async fn a_compressed_body_is_held_to_the_limit_on_an_event_and_must_be_whole() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let too_large = gzip(&vec![b' '; 2 << 20]);
    let cut_short = gzip(BODY.as_bytes())[..20].to_vec();

    for (body, status) in [(too_large, 413), (cut_short, 400)] {
        let headers = sign(&server, SENDER_SECRET, "msg_1", &body);
        post_to_source(&server, &source, &headers, body)
            .await
            .expect_status(status);
    }
    assert_eq!(server.count_published(), 0);
}
