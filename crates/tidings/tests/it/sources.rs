//! Sources, which take in other senders' signed webhooks as events. This file plays the sender, and
//! the child modules have the tests.

mod bodies;
mod distinct;
mod duplicates;
mod expiry;
mod loops;
mod secrets;
mod sizes;
mod spellings;

use http::{HeaderMap, Method};
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tidings_core::{
    standard::{self, SigningKey},
    webhooks::{self, NewDelivery, TrackerEvent},
};

use crate::harness::{ApiResponse, TestServer, as_str};

const SENDER_SECRET: &str = "the sender's own secret";

/// Creates a source of `acme` that verifies with [`SENDER_SECRET`].
async fn create_source(server: &TestServer, scheme: &str) -> Value {
    let fields = json!({
        "name": "Sender",
        "scheme": scheme,
        "secret": SENDER_SECRET,
        "source": "https://sender.example",
    });
    server
        .acme
        .post("/api/sources", fields)
        .await
        .expect_status(201)
}

/// Posts a body to the source's URL, with these headers and no other credential.
async fn post_to_source(
    server: &TestServer,
    source: &Value,
    headers: &HeaderMap,
    body: impl Into<Vec<u8>>,
) -> ApiResponse {
    let mut sender = server.operator.anonymous();
    for (name, value) in headers {
        sender = sender.with_header(name.as_str(), value.to_str().unwrap());
    }

    let path = as_str(&source["url"])
        .strip_prefix(&sender.base_url)
        .unwrap();
    sender.send(Method::POST, path, body).await
}

/// Posts a body that is signed in the `skribly` scheme.
async fn post_as_skribly(server: &TestServer, source: &Value, body: &str) -> ApiResponse {
    let headers = webhooks::signed_headers("unused", body.as_bytes(), SENDER_SECRET).unwrap();
    post_to_source(server, source, &headers, body).await
}

/// Signs a body in the Standard Webhooks scheme, at the server's present time.
fn standard_headers(server: &TestServer, id: &str, body: &str) -> HeaderMap {
    let now = server.now().timestamp().as_second() as u64;
    let key = SigningKey::from_secret(SENDER_SECRET).unwrap();
    let signature = standard::sign(&[key], id, now, body.as_bytes());

    HeaderMap::from_iter([
        (standard::ID, id.parse().unwrap()),
        (standard::TIMESTAMP, now.into()),
        (standard::SIGNATURE, signature.parse().unwrap()),
    ])
}

/// Posts a body that is signed in the Standard Webhooks scheme.
async fn post_as_standard(
    server: &TestServer,
    source: &Value,
    webhook_id: &str,
    body: &Value,
) -> ApiResponse {
    let body = body.to_string();
    let headers = standard_headers(server, webhook_id, &body);
    post_to_source(server, source, &headers, body).await
}

/// Reads the stored event that a source's answer names.
async fn read_event(server: &TestServer, accepted: &Value) -> Value {
    let events = server.acme.list("/api/events?limit=200").await;
    events
        .into_iter()
        .find(|event| event["sequence"] == accepted["sequence"])
        .unwrap()
}

/// Returns one event in each form that a source reads: a plain body, a standard envelope, a
/// CloudEvent and a Tracker's delivery.
fn event_in_each_form(id: &str, time: &str) -> [Value; 4] {
    let data = json!({"issue": {"key": "ACME-7", "title": "T"}});
    [
        json!({"id": format!("{id}-0"), "type": "t", "timestamp": time, "data": data}),
        json!({
            "id": format!("{id}-1"),
            "type": "t",
            "occurredAt": time,
            "mailbox": null,
            "data": data,
        }),
        json!({
            "id": format!("{id}-2"),
            "type": "t",
            "time": time,
            "specversion": "1.0",
            "source": "s",
            "data": data,
        }),
        json!({"id": format!("{id}-3"), "event": "issue.created", "sent_at": time, "data": data}),
    ]
}

/// Builds the signed request that a Tracker sends when an issue of this project is updated.
fn tracker_request(project: &str) -> webhooks::Request {
    let data = json!({
        "issue": {
            "key": "ACME-7",
            "title": "A/ż",
            "project": {"id": 3, "key": project, "name": "Acme"},
        },
    });
    let mut delivery = NewDelivery::new(TrackerEvent::IssueUpdated, data);
    delivery.sent_at = "2026-10-29T19:10:36Z".parse().unwrap();
    delivery.encoding = webhooks::Encoding::Escaped;

    let time_zone = TimeZone::get("Europe/Warsaw").unwrap();
    webhooks::build_webhook_request(&delivery, SENDER_SECRET, &time_zone).unwrap()
}
