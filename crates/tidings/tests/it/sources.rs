//! Other senders' signed webhooks, coming in.

use base64::prelude::*;
use http::{HeaderMap, Method};
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tidings_core::{
    standard::{self, SigningKey},
    webhooks::{self, NewDelivery, TrackerEvent},
};

use crate::rig::{Answer, Receiver, Reply, Rig, SECRET, text};

const THEIRS: &str = "the sender's own secret";

async fn source(rig: &Rig, scheme: &str) -> Value {
    let fields = json!({"name": "Sender", "scheme": scheme, "secret": THEIRS, "source": "https://sender.example"});
    rig.acme.post("/api/sources", fields).await.is(201)
}

async fn post(rig: &Rig, source: &Value, headers: &HeaderMap, body: impl Into<Vec<u8>>) -> Answer {
    let sender = headers
        .iter()
        .fold(rig.operator.anonymous(), |api, (name, value)| api.with(name.as_str(), value.to_str().unwrap()));
    sender.send(Method::POST, text(&source["url"]).strip_prefix(&sender.base).unwrap(), body).await
}

async fn post_as_skribly(rig: &Rig, source: &Value, body: &str) -> Answer {
    post(rig, source, &webhooks::signed_headers("unused", body.as_bytes(), THEIRS).unwrap(), body).await
}

fn standard_headers(rig: &Rig, id: &str, body: &str) -> HeaderMap {
    let now = rig.now().timestamp().as_second() as u64;
    let signature = standard::sign(&[SigningKey::from_secret(THEIRS).unwrap()], id, now, body.as_bytes());
    HeaderMap::from_iter([
        (standard::ID, id.parse().unwrap()),
        (standard::TIMESTAMP, now.into()),
        (standard::SIGNATURE, signature.parse().unwrap()),
    ])
}

fn tracker_request(project: &str) -> webhooks::Request {
    let data =
        json!({"issue": {"key": "ACME-7", "title": "A/ż", "project": {"id": 3, "key": project, "name": "Acme"}}});
    let mut delivery = NewDelivery::new(TrackerEvent::IssueUpdated, data);
    (delivery.sent_at, delivery.encoding) = ("2026-10-29T19:10:36Z".parse().unwrap(), webhooks::Encoding::Escaped);
    webhooks::build_webhook_request(&delivery, THEIRS, &TimeZone::get("Europe/Warsaw").unwrap()).unwrap()
}

#[tokio::test]
async fn a_trackers_delivery_comes_out_as_an_envelope_and_as_a_delivery_and_only_once() {
    let rig = Rig::start("preset = 'skribly'\ntime_zone = 'Europe/Warsaw'").await;
    let (cloud, tracker) = (rig.receiver("cloud", Reply::Status(204)).await, Receiver::start(Reply::Status(204)).await);
    rig.acme.subscribe("tracker", &tracker.url("/"), json!({"format": "tracker"})).await;
    let (source, sent) = (source(&rig, "skribly").await, tracker_request("ACME"));
    let sent_id = webhooks::parse_webhook_body(&sent.body).unwrap().id().to_owned();

    let accepted = post(&rig, &source, &sent.headers, sent.body.clone()).await.is(202);
    assert_eq!(accepted, json!({"id": sent_id, "sequence": 4, "deliveries": 2, "duplicate": false}));
    let event = cloud.request(1).await.json();
    let attributes = ["type", "source", "id", "time", "subject", "resourceid"].map(|name| text(&event[name]));
    let expected =
        ["tracker.issue.updated", "https://sender.example", &sent_id, "2026-10-29T20:10:36+01:00", "ACME-7", "ACME"];
    assert_eq!(attributes, expected);

    let passed_on = tracker.request(1).await;
    assert_eq!(webhooks::verify_webhook_request(&passed_on.body, &passed_on.headers, SECRET), Ok(()));
    assert_eq!(passed_on.text().replace(passed_on.header("webhook-id"), &sent_id).as_bytes(), sent.body);
    assert_eq!(rig.acme.get("/api/resources/ACME").await["name"], "Acme");

    assert_eq!(post(&rig, &source, &sent.headers, sent.body).await.is(200)["duplicate"], true);
    rig.settle().await;
    assert_eq!((cloud.count(), tracker.count()), (1, 1));
}

#[tokio::test]
async fn a_tracker_that_moves_to_envelopes_keeps_its_source_its_projects_and_its_duplicates() {
    let (rig, receiver) = (Rig::start("preset = 'skribly'").await, Receiver::start(Reply::Status(204)).await);
    let (source, old) = (source(&rig, "skribly").await, tracker_request("ACME"));
    post(&rig, &source, &old.headers, old.body.clone()).await.is(202);
    rig.acme.subscribe("narrowed", &receiver.url("/"), json!({"resourceId": "ACME"})).await;

    let mut event = webhooks::parse_any_webhook_body(&old.body, "https://renamed.example").unwrap();
    for (id, status) in [(event.id.clone(), 200), ("new".into(), 202)] {
        event.id = id;
        let new = webhooks::build_event_request(&event, THEIRS).unwrap();
        post(&rig, &source, &new.headers, new.body).await.is(status);
    }
    let event = receiver.request(1).await.json();
    assert_eq!((&event["id"], &event["source"]), (&json!("new"), &json!("https://sender.example")));
}

#[tokio::test]
async fn a_standard_envelope_brings_its_mailbox_silently_and_never_overwrites_it() {
    let rig = Rig::start("preset = 'broodnet'").await;
    let (receiver, source) = (rig.receiver("a", Reply::Status(204)).await, source(&rig, "standard").await);
    let envelope = |id, name| {
        json!({
            "id": id, "type": "email_received", "occurredAt": "2026-07-18T09:00:00.000Z",
            "organization": {"id": "acme", "name": "acme", "slug": "acme"},
            "mailbox": {"id": "support", "name": name, "localPart": "support", "domain": "acme.example"},
            "actor": {"type": "system", "id": "dovecot", "name": null, "email": null, "address": null}, "data": {"a": 1},
        })
        .to_string()
    };
    for (number, id, name) in [(1, "e1", "Support"), (2, "e2", "Renamed")] {
        let body = envelope(id, name);
        assert_eq!(
            post(&rig, &source, &standard_headers(&rig, "delivery", &body), body).await.is(202)["sequence"],
            2 + number
        );
        assert_eq!(receiver.request(number).await.text(), envelope(id, "Support"));
    }
}

#[tokio::test]
async fn any_standard_webhooks_sender_is_read_and_its_retries_are_duplicates() {
    let rig = Rig::start("").await;
    let (receiver, source) = (rig.receiver("a", Reply::Status(204)).await, source(&rig, "standard").await);
    let body = r#"{"type": "contact.created", "timestamp": "2026-07-18T11:00:00+02:00", "data": {"n": 1.10}}"#;
    let first = standard_headers(&rig, "msg_1", body);
    assert_eq!(post(&rig, &source, &first, body).await.is(202)["id"], "msg_1");
    let request = receiver.request(1).await;
    assert!(request.json()["occurredAt"] == "2026-07-18T09:00:00.000Z" && request.text().contains("1.10"));

    rig.advance(301);
    assert!(post(&rig, &source, &first, body).await.is_problem(401, "unauthorized").contains("five minutes"));
    post(&rig, &source, &standard_headers(&rig, "msg_1", body), body).await.is(200);
}

#[tokio::test]
async fn a_wrong_signature_or_an_invalid_event_stores_nothing() {
    let rig = Rig::start("preset = 'skribly'").await;
    let (skribly, standard, good) =
        (source(&rig, "skribly").await, source(&rig, "standard").await, tracker_request("ACME"));
    let body = str::from_utf8(&good.body).unwrap();
    for (source, headers, body) in [
        (&skribly, &HeaderMap::new(), body),
        (&skribly, &good.headers, &format!("{body} ")),
        (&skribly, &good.headers, "not JSON"),
        (&skribly, &standard_headers(&rig, "1", body), body),
        (&standard, &good.headers, body),
    ] {
        post(&rig, source, headers, body).await.is_problem(401, "unauthorized");
    }
    post_as_skribly(&rig, &skribly, "not JSON").await.is_problem(400, "unreadable_body");
    post_as_skribly(&rig, &skribly, &" ".repeat((1 << 20) + 1)).await.is_problem(413, "too_large");
    for (body, field) in [
        (&*body.replace("\"title\"", "\"titel\""), "data.issue.title"),
        (&body.replace("issue.updated", "issue.closed"), "event"),
        (r#"{"id": "1", "type": "unknown"}"#, "type"),
        (r#"{"id": "1", "type": "system.key.created"}"#, "type"),
        ("[]", "body"),
    ] {
        post_as_skribly(&rig, &skribly, body).await.is_invalid(field);
    }
    assert_eq!(rig.published() + rig.rows("resources"), 0);
}

#[tokio::test]
async fn a_project_whose_key_cannot_be_an_id_does_not_cost_the_event() {
    let rig = Rig::start("").await;
    let (receiver, sent) = (rig.receiver("a", Reply::Status(204)).await, tracker_request("ŻÓŁĆ"));
    post(&rig, &source(&rig, "skribly").await, &sent.headers, sent.body).await.is(202);
    assert_eq!(receiver.request(1).await.json()["resource"], json!(null));
}

#[tokio::test]
async fn a_source_hides_its_secret_and_is_gone_at_once() {
    let rig = Rig::start("").await;
    let given = source(&rig, "skribly").await;
    assert!(given.get("secret").is_none() && !rig.place.holds(THEIRS));
    assert_eq!(rig.acme.list("/api/sources").await, std::slice::from_ref(&given));
    post_as_skribly(&rig, &given, r#"{"id": "1", "type": "t"}"#).await.is(202);
    rig.acme.delete(&format!("/api/sources/{}", text(&given["id"]))).await.is(204);
    post_as_skribly(&rig, &given, r#"{"id": "2", "type": "t"}"#).await.is_problem(404, "not_found");

    let generated = rig.acme.post("/api/sources", json!({"scheme": "standard"})).await.is(201);
    assert!(text(&generated["secret"]).starts_with("whsec_") && text(&generated["source"]).starts_with("urn:uuid:"));
    for (fields, field) in [
        (json!({}), "scheme"),
        (json!({"scheme": "github"}), "scheme"),
        (json!({"scheme": "skribly", "secret": ""}), "secret"),
        (json!({"scheme": "standard", "secret": "whsec_not base64"}), "secret"),
        (json!({"scheme": "skribly", "source": "two words"}), "source"),
    ] {
        rig.acme.post("/api/sources", fields).await.is_invalid(field);
    }
    rig.operator.delete("/api/organizations/acme").await.is(204);
    post_as_skribly(&rig, &generated, "{}").await.is_problem(404, "not_found");
}

#[tokio::test]
async fn a_deletion_goes_to_the_project_that_its_key_begins_with_if_there_is_one() {
    let rig = Rig::start("").await;
    rig.acme.put("/api/resources/MY-APP", json!({})).await.is(201);
    let (receiver, source) = (rig.receiver("a", Reply::Status(204)).await, source(&rig, "skribly").await);
    for (number, key, project) in [(1, "MY-APP-7", json!("MY-APP")), (2, "OTHER-7", json!(null))] {
        let data = json!({"issue": {"key": key, "title": "T"}, "actor": null});
        let body = json!({"id": key, "event": "issue.deleted", "sent_at": "2026-10-29T20:10:36+01:00", "data": data});
        post_as_skribly(&rig, &source, &body.to_string()).await.is(202);
        assert_eq!(receiver.request(number).await.json()["resource"]["id"], project);
    }
    assert_eq!(rig.rows("resources"), 1);
}

#[tokio::test]
async fn a_senders_public_key_verifies_its_signature_and_is_never_a_secret() {
    let (rig, body) = (Rig::start("").await, r#"{"type": "t", "data": {}}"#);
    let private = SigningKey::from_private_key("whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=").unwrap();
    let public = private.public_key().unwrap();
    let source = rig.acme.post("/api/sources", json!({"scheme": "standard", "secret": public})).await.is(201);
    let as_secret = SigningKey::from_secret(&format!("whsec_{}", BASE64_STANDARD.encode(&public))).unwrap();
    for (key, status) in [(as_secret, 401), (private, 202)] {
        let (mut headers, now) = (standard_headers(&rig, "1", body), rig.now().timestamp().as_second() as u64);
        headers.insert(standard::SIGNATURE, standard::sign(&[key], "1", now, body.as_bytes()).parse().unwrap());
        post(&rig, &source, &headers, body).await.is(status);
    }
    rig.acme.post("/api/sources", json!({"scheme": "skribly", "secret": public})).await.is_invalid("secret");
    rig.acme
        .try_subscribe("a", "http://127.0.0.1/", json!({"secret": public, "paused": true}))
        .await
        .is_invalid("secret");
}
