//! Other senders' signed webhooks, coming in.

mod distinct;

use base64::prelude::*;
use http::{HeaderMap, Method};
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tidings_core::{
    standard::{self, SigningKey},
    webhooks::{self, NewDelivery, TrackerEvent},
};

use crate::rig::{Answer, Api, Receiver, Reply, Rig, SECRET, eventually, text};

const THEIRS: &str = "the sender's own secret";

async fn source(rig: &Rig, scheme: &str) -> Value {
    let fields = json!({"name": "Sender", "scheme": scheme, "secret": THEIRS, "source": "https://sender.example"});
    rig.acme.post("/api/sources", fields).await.is(201)
}

async fn post(rig: &Rig, source: &Value, headers: &HeaderMap, body: impl Into<Vec<u8>>) -> Answer {
    let sender = headers
        .iter()
        .fold(rig.operator.anonymous(), |api, (name, value)| {
            api.with(name.as_str(), value.to_str().unwrap())
        });
    sender
        .send(
            Method::POST,
            text(&source["url"]).strip_prefix(&sender.base).unwrap(),
            body,
        )
        .await
}

async fn post_as_skribly(rig: &Rig, source: &Value, body: &str) -> Answer {
    post(
        rig,
        source,
        &webhooks::signed_headers("unused", body.as_bytes(), THEIRS).unwrap(),
        body,
    )
    .await
}

fn standard_headers(rig: &Rig, id: &str, body: &str) -> HeaderMap {
    let now = rig.now().timestamp().as_second() as u64;
    let signature = standard::sign(
        &[SigningKey::from_secret(THEIRS).unwrap()],
        id,
        now,
        body.as_bytes(),
    );
    HeaderMap::from_iter([
        (standard::ID, id.parse().unwrap()),
        (standard::TIMESTAMP, now.into()),
        (standard::SIGNATURE, signature.parse().unwrap()),
    ])
}

async fn post_as_standard(rig: &Rig, source: &Value, webhook_id: &str, body: &Value) -> Answer {
    let body = body.to_string();
    post(rig, source, &standard_headers(rig, webhook_id, &body), body).await
}

async fn read_event(rig: &Rig, accepted: &Value) -> Value {
    let events = rig.acme.list("/api/events?limit=200").await;
    events
        .into_iter()
        .find(|event| event["sequence"] == accepted["sequence"])
        .unwrap()
}

/// One event in each form that a source reads: plain, a standard envelope, a CloudEvent and a
/// Tracker's delivery.
fn each_form(id: &str, time: &str) -> [Value; 4] {
    let data = json!({"issue": {"key": "ACME-7", "title": "T"}});
    [
        json!({"id": format!("{id}-0"), "type": "t", "timestamp": time, "data": data}),
        json!({"id": format!("{id}-1"), "type": "t", "occurredAt": time, "mailbox": null, "data": data}),
        json!({"id": format!("{id}-2"), "type": "t", "time": time, "specversion": "1.0", "source": "s", "data": data}),
        json!({"id": format!("{id}-3"), "event": "issue.created", "sent_at": time, "data": data}),
    ]
}

fn tracker_request(project: &str) -> webhooks::Request {
    let data = json!({"issue": {"key": "ACME-7", "title": "A/ż", "project": {"id": 3, "key": project, "name": "Acme"}}});
    let mut delivery = NewDelivery::new(TrackerEvent::IssueUpdated, data);
    (delivery.sent_at, delivery.encoding) = (
        "2026-10-29T19:10:36Z".parse().unwrap(),
        webhooks::Encoding::Escaped,
    );
    webhooks::build_webhook_request(&delivery, THEIRS, &TimeZone::get("Europe/Warsaw").unwrap())
        .unwrap()
}

#[tokio::test]
async fn a_trackers_delivery_comes_out_as_an_envelope_and_as_a_delivery_and_only_once() {
    let rig = Rig::start("preset = 'skribly'\ntime_zone = 'Europe/Warsaw'").await;
    let (cloud, tracker) = (
        rig.receiver("cloud", Reply::Status(204)).await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .subscribe("tracker", &tracker.url("/"), json!({"format": "tracker"}))
        .await;
    let (source, sent) = (source(&rig, "skribly").await, tracker_request("ACME"));
    let sent_id = webhooks::parse_webhook_body(&sent.body)
        .unwrap()
        .id()
        .to_owned();

    let accepted = post(&rig, &source, &sent.headers, sent.body.clone())
        .await
        .is(202);
    assert_eq!(
        accepted,
        json!({"id": sent_id, "sequence": 4, "deliveries": 2, "duplicate": false})
    );
    let event = cloud.request(1).await.json();
    let attributes =
        ["type", "source", "id", "time", "subject", "resourceid"].map(|name| text(&event[name]));
    let expected = [
        "tracker.issue.updated",
        "https://sender.example",
        &sent_id,
        "2026-10-29T20:10:36+01:00",
        "ACME-7",
        "ACME",
    ];
    assert_eq!(attributes, expected);

    let passed_on = tracker.request(1).await;
    assert_eq!(
        webhooks::verify_webhook_request(&passed_on.body, &passed_on.headers, SECRET),
        Ok(())
    );
    assert_eq!(
        passed_on
            .text()
            .replace(passed_on.header("webhook-id"), &sent_id)
            .as_bytes(),
        sent.body
    );
    assert_eq!(rig.acme.get("/api/resources/ACME").await["name"], "Acme");

    assert_eq!(
        post(&rig, &source, &sent.headers, sent.body).await.is(200)["duplicate"],
        true
    );
    rig.settle().await;
    assert_eq!((cloud.count(), tracker.count()), (1, 1));
}

#[tokio::test]
async fn a_tracker_that_moves_to_envelopes_keeps_its_source_its_projects_and_its_duplicates() {
    let (rig, receiver) = (
        Rig::start("preset = 'skribly'").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let (source, old) = (source(&rig, "skribly").await, tracker_request("ACME"));
    post(&rig, &source, &old.headers, old.body.clone())
        .await
        .is(202);
    rig.acme
        .subscribe(
            "narrowed",
            &receiver.url("/"),
            json!({"resourceId": "ACME"}),
        )
        .await;

    let mut event = webhooks::parse_any_webhook_body(&old.body, "https://renamed.example").unwrap();
    for (id, status) in [(event.id.clone(), 200), ("new".into(), 202)] {
        event.id = id;
        let new = webhooks::build_event_request(&event, THEIRS).unwrap();
        post(&rig, &source, &new.headers, new.body).await.is(status);
    }
    let event = receiver.request(1).await.json();
    assert_eq!(
        (&event["id"], &event["source"]),
        (&json!("new"), &json!("https://sender.example"))
    );
}

#[tokio::test]
async fn a_standard_envelope_brings_its_mailbox_silently_and_receivers_get_what_the_sender_said() {
    let rig = Rig::start("preset = 'broodnet'").await;
    let (receiver, source) = (
        rig.receiver("a", Reply::Status(204)).await,
        source(&rig, "standard").await,
    );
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
            post(
                &rig,
                &source,
                &standard_headers(&rig, "delivery", &body),
                body
            )
            .await
            .is(202)["sequence"],
            2 + number
        );
        assert_eq!(receiver.request(number).await.text(), envelope(id, name));
    }
    assert_eq!(
        rig.acme.get("/api/resources/support").await["name"],
        "Renamed"
    );
}

#[tokio::test]
async fn any_standard_webhooks_sender_is_read_and_its_retries_are_duplicates() {
    let rig = Rig::start("").await;
    let (receiver, source) = (
        rig.receiver("a", Reply::Status(204)).await,
        source(&rig, "standard").await,
    );
    let body = r#"{"type": "contact.created", "timestamp": "2026-07-18T11:00:00+02:00", "data": {"n": 1.10}}"#;
    let first = standard_headers(&rig, "msg_1", body);
    assert_eq!(
        post(&rig, &source, &first, body).await.is(202)["id"],
        "msg_1"
    );
    let request = receiver.request(1).await;
    assert!(
        request.json()["occurredAt"] == "2026-07-18T09:00:00.000Z"
            && request.text().contains("1.10")
    );

    rig.advance(301);
    assert!(
        post(&rig, &source, &first, body)
            .await
            .is_problem(401, "unauthorized")
            .contains("five minutes")
    );
    post(&rig, &source, &standard_headers(&rig, "msg_1", body), body)
        .await
        .is(200);
}

#[tokio::test]
async fn a_wrong_signature_or_an_invalid_event_stores_nothing() {
    let rig = Rig::start("preset = 'skribly'").await;
    let (skribly, standard, good) = (
        source(&rig, "skribly").await,
        source(&rig, "standard").await,
        tracker_request("ACME"),
    );
    let body = str::from_utf8(&good.body).unwrap();
    for (source, headers, body) in [
        (&skribly, &HeaderMap::new(), body),
        (&skribly, &good.headers, &format!("{body} ")),
        (&skribly, &good.headers, "not JSON"),
        (&skribly, &standard_headers(&rig, "1", body), body),
        (&standard, &good.headers, body),
    ] {
        post(&rig, source, headers, body)
            .await
            .is_problem(401, "unauthorized");
    }
    post_as_skribly(&rig, &skribly, "not JSON")
        .await
        .is_problem(400, "unreadable_body");
    post_as_skribly(&rig, &skribly, &" ".repeat((1 << 20) + 1))
        .await
        .is_problem(413, "too_large");
    for (body, field) in [
        (&*body.replace("\"title\"", "\"titel\""), "data.issue.title"),
        (&body.replace("issue.updated", "issue.closed"), "event"),
        (r#"{"id": "1", "type": "unknown"}"#, "type"),
        (r#"{"id": "1", "type": "system.key.created"}"#, "type"),
        ("[]", "body"),
    ] {
        post_as_skribly(&rig, &skribly, body)
            .await
            .is_invalid(field);
    }
    assert_eq!(rig.published() + rig.rows("resources"), 0);
}

#[tokio::test]
async fn a_project_whose_key_cannot_be_an_id_does_not_cost_the_event() {
    let rig = Rig::start("").await;
    let (receiver, sent) = (
        rig.receiver("a", Reply::Status(204)).await,
        tracker_request("ŻÓŁĆ"),
    );
    post(
        &rig,
        &source(&rig, "skribly").await,
        &sent.headers,
        sent.body,
    )
    .await
    .is(202);
    assert_eq!(receiver.request(1).await.json()["resource"], json!(null));
}

#[tokio::test]
async fn a_source_hides_its_secret_and_is_gone_at_once() {
    let rig = Rig::start("").await;
    let given = source(&rig, "skribly").await;
    assert!(given.get("secret").is_none() && !rig.place.holds(THEIRS));
    assert_eq!(
        rig.acme.list("/api/sources").await,
        std::slice::from_ref(&given)
    );
    post_as_skribly(&rig, &given, r#"{"id": "1", "type": "t"}"#)
        .await
        .is(202);
    rig.acme
        .delete(&format!("/api/sources/{}", text(&given["id"])))
        .await
        .is(204);
    post_as_skribly(&rig, &given, r#"{"id": "2", "type": "t"}"#)
        .await
        .is_problem(404, "not_found");

    let generated = rig
        .acme
        .post("/api/sources", json!({"scheme": "standard"}))
        .await
        .is(201);
    assert!(
        text(&generated["secret"]).starts_with("whsec_")
            && text(&generated["source"]).starts_with("urn:uuid:")
    );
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
        rig.acme
            .post("/api/sources", fields)
            .await
            .is_invalid(field);
    }
    rig.operator.delete("/api/organizations/acme").await.is(204);
    post_as_skribly(&rig, &generated, "{}")
        .await
        .is_problem(404, "not_found");
}

#[tokio::test]
async fn a_deletion_goes_to_the_project_that_its_key_begins_with_if_there_is_one() {
    let rig = Rig::start("").await;
    rig.acme
        .put("/api/resources/MY-APP", json!({}))
        .await
        .is(201);
    let (receiver, source) = (
        rig.receiver("a", Reply::Status(204)).await,
        source(&rig, "skribly").await,
    );
    for (number, key, project) in [
        (1, "MY-APP-7", json!("MY-APP")),
        (2, "OTHER-7", json!(null)),
    ] {
        let data = json!({"issue": {"key": key, "title": "T"}, "actor": null});
        let body = json!({"id": key, "event": "issue.deleted", "sent_at": "2026-10-29T20:10:36+01:00", "data": data});
        post_as_skribly(&rig, &source, &body.to_string())
            .await
            .is(202);
        assert_eq!(
            receiver.request(number).await.json()["resource"]["id"],
            project
        );
    }
    assert_eq!(rig.rows("resources"), 1);
}

#[tokio::test]
async fn a_senders_public_key_verifies_its_signature_and_is_never_a_secret() {
    let (rig, body) = (Rig::start("").await, r#"{"type": "t", "data": {}}"#);
    let private =
        SigningKey::from_private_key("whsk_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=").unwrap();
    let public = private.public_key().unwrap();
    let source = rig
        .acme
        .post(
            "/api/sources",
            json!({"scheme": "standard", "secret": public}),
        )
        .await
        .is(201);
    let as_secret =
        SigningKey::from_secret(&format!("whsec_{}", BASE64_STANDARD.encode(&public))).unwrap();
    for (key, status) in [(as_secret, 401), (private, 202)] {
        let (mut headers, now) = (
            standard_headers(&rig, "1", body),
            rig.now().timestamp().as_second() as u64,
        );
        headers.insert(
            standard::SIGNATURE,
            standard::sign(&[key], "1", now, body.as_bytes())
                .parse()
                .unwrap(),
        );
        post(&rig, &source, &headers, body).await.is(status);
    }
    rig.acme
        .post(
            "/api/sources",
            json!({"scheme": "skribly", "secret": public}),
        )
        .await
        .is_invalid("secret");
    rig.acme
        .try_subscribe(
            "a",
            "http://127.0.0.1/",
            json!({"secret": public, "paused": true}),
        )
        .await
        .is_invalid("secret");
}

#[tokio::test]
async fn messages_whose_bodies_share_an_id_are_all_kept_and_the_retry_of_each_is_a_duplicate() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    let messages = [
        ("msg_1", "customer.created"),
        ("msg_2", "customer.updated"),
        ("msg_3", "customer.created"),
    ]
    .map(|(webhook_id, event_type)| {
        (
            webhook_id,
            json!({"id": "cus_1", "type": event_type, "data": {}}),
        )
    });
    let mut answers = Vec::new();
    for (webhook_id, body) in &messages {
        answers.push(
            post_as_standard(&rig, &source, webhook_id, body)
                .await
                .is(202),
        );
    }
    assert_eq!(answers[0]["id"], "cus_1");
    assert_eq!(
        read_event(&rig, &answers[1]).await["extensions"],
        json!({"originalid": "cus_1"})
    );

    for ((webhook_id, body), first) in messages.iter().zip(&answers) {
        let again = post_as_standard(&rig, &source, webhook_id, body)
            .await
            .is(200);
        assert_eq!(
            (&again["id"], &again["sequence"]),
            (&first["id"], &first["sequence"])
        );
    }
    assert_eq!(rig.published(), 3);
}

#[tokio::test]
async fn racing_messages_that_share_an_id_are_each_stored_once() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    let body = json!({"id": "cus_1", "type": "t", "data": {}});
    let webhook_ids = ["a", "b", "c"].repeat(6);
    let requests = webhook_ids
        .iter()
        .map(|webhook_id| post_as_standard(&rig, &source, webhook_id, &body));
    let answers = futures_util::future::join_all(requests).await;
    assert!(answers.iter().all(|answer| answer.status < 300));
    assert_eq!(rig.published(), 3);
}

#[tokio::test]
async fn an_envelope_that_comes_twice_is_one_event_unless_it_says_something_else() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    for mut envelope in each_form("e", "2026-07-18T09:00:00Z").into_iter().skip(1) {
        post_as_standard(&rig, &source, "first", &envelope)
            .await
            .is(202);
        post_as_standard(&rig, &source, "second", &envelope)
            .await
            .is(200);
        envelope["data"]["more"] = true.into();
        post_as_standard(&rig, &source, "third", &envelope)
            .await
            .is(202);
        post_as_standard(&rig, &source, "third", &envelope)
            .await
            .is(200);
    }
}

#[tokio::test]
async fn a_header_that_is_not_signed_makes_no_second_event() {
    let rig = Rig::start("").await;
    let source = source(&rig, "skribly").await;
    for (data, webhook_id, status) in [
        (1, "a", 202),
        (2, "b", 202),
        (1, "forged", 200),
        (2, "forged", 200),
    ] {
        let body = json!({"id": "cus_1", "type": "t", "data": data}).to_string();
        let mut headers = webhooks::signed_headers("t", body.as_bytes(), THEIRS).unwrap();
        headers.insert(standard::ID, webhook_id.parse().unwrap());
        post(&rig, &source, &headers, body).await.is(status);
    }
}

#[tokio::test]
async fn the_retry_of_a_message_that_was_stored_without_its_webhook_id_is_a_duplicate() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    // Format 3 kept nothing more of a message than the API keeps of an event.
    let time = "2026-07-18T09:00:00Z";
    rig.acme
        .emit(json!({"id": "cus_1", "source": source["source"], "type": "t", "time": time, "data": {"n": 1}}))
        .await;

    let mut body = json!({"id": "cus_1", "type": "t", "timestamp": time, "data": {"n": 1}, "account": "acct_1"});
    post_as_standard(&rig, &source, "msg_1", &body)
        .await
        .is(200);
    body["data"]["n"] = 2.into();
    post_as_standard(&rig, &source, "msg_2", &body)
        .await
        .is(202);
}

#[tokio::test]
async fn every_field_that_was_signed_reads_in_the_event_whatever_the_form_of_the_body() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe(
            "cloud",
            &receiver.url("/"),
            json!({"format": "cloudevents"}),
        )
        .await;
    let awkward = json!({"api_version": "v2", "created": 1_784_368_800_000_i64, "app": {"id": "a"}, "note": "a\nb"});

    for (number, mut body) in each_form("e", "2026-07-18T09:00:00Z")
        .into_iter()
        .enumerate()
    {
        body["account"] = "acct_1".into();
        body.as_object_mut()
            .unwrap()
            .extend(awkward.as_object().unwrap().clone());
        let accepted = post_as_standard(&rig, &source, "msg", &body).await.is(202);
        let event = read_event(&rig, &accepted).await;
        assert_eq!(
            (&event["data"], &event["resource"]),
            (&body["data"], &Value::Null)
        );

        for extensions in [
            &event["extensions"],
            &receiver.request(number + 1).await.json(),
        ] {
            assert_eq!(extensions["account"], "acct_1");
            let mut rest: Value = serde_json::from_str(text(&extensions["extrafields"])).unwrap();
            assert_eq!(
                rest.as_object_mut().unwrap().remove("source").as_ref(),
                body.get("source")
            );
            assert_eq!(rest, awkward);
        }
    }
}

#[tokio::test]
async fn an_extra_field_is_never_taken_for_one_of_tidings_own_and_what_does_not_fit_is_kept() {
    let rig = Rig::start("").await;
    let source = source(&rig, "standard").await;
    let lookalikes =
        json!({"recipients": "role:admin", "resourceid": "r", "actorid": "u", "subject": "s"});
    let misfits = json!({
        "organization": {"id": "theirs", "name": "Theirs", "slug": "theirs"},
        "mailbox": {"id": "support", "name": "Support", "aliases": ["help"]},
        "actor": {"type": "user", "id": "u", "role": "owner"},
    });
    let [plain, envelope, ..] = each_form("e", "2026-07-18T09:00:00Z");
    for (mut body, extra) in [(plain, lookalikes), (envelope, misfits)] {
        body.as_object_mut()
            .unwrap()
            .extend(extra.as_object().unwrap().clone());
        let event = read_event(
            &rig,
            &post_as_standard(&rig, &source, "msg", &body).await.is(202),
        )
        .await;
        assert_eq!(
            serde_json::from_str::<Value>(text(&event["extensions"]["extrafields"])).unwrap(),
            extra
        );
        assert_eq!(event["resource"]["name"], extra["mailbox"]["name"]);
        assert_eq!(event["actor"]["id"], extra["actor"]["id"]);
    }
}

#[tokio::test]
async fn a_project_that_the_api_made_stays_as_it_is_and_its_events_have_the_senders_name_for_it() {
    let rig = Rig::start("").await;
    rig.acme
        .put(
            "/api/resources/ACME",
            json!({"name": "Old", "attributes": {"tier": "gold"}}),
        )
        .await
        .is(201);
    let sent = tracker_request("ACME");
    let accepted = post(
        &rig,
        &source(&rig, "skribly").await,
        &sent.headers,
        sent.body,
    )
    .await
    .is(202);
    assert_eq!(
        read_event(&rig, &accepted).await["resource"],
        json!({"id": "ACME", "name": "Acme", "tier": "gold"})
    );
    assert_eq!(rig.acme.get("/api/resources/ACME").await["name"], "Old");
}

/// Points an endpoint of `from` at a new source of `to`.
async fn forward(from: &Api, to: &Api, format: &str, signature: &str) {
    let scheme = if signature == "skribly" {
        "skribly"
    } else {
        "standard"
    };
    let fields = json!({"format": format, "signatures": [signature], "eventTypes": ["tracker.issue.created"]});
    let endpoint = from
        .subscribe("forward", "http://127.0.0.1:9/", fields)
        .await;
    let secret = endpoint["publicKey"].as_str().unwrap_or(SECRET);
    let source = to
        .post("/api/sources", json!({"scheme": scheme, "secret": secret}))
        .await
        .is(201);
    from.edit("forward", json!({"url": source["url"]})).await;
}

/// Its data is itself a body that a source reads, so that it can come back in the `raw` format too.
fn issue_created() -> Value {
    let issue = json!({"key": "A-1", "title": "T"});
    let inner = json!({"id": "inner", "type": "tracker.issue.created", "issue": issue, "data": {"issue": issue}});
    json!({"type": "tracker.issue.created", "data": inner})
}

#[tokio::test]
async fn an_organizations_own_delivery_or_test_makes_no_event_at_its_source() {
    let rig = Rig::start("").await;
    let event = issue_created();
    rig.operator
        .put(
            "/api/event-types/tracker.issue.created",
            json!({"example": event["data"]}),
        )
        .await
        .is(201);
    let mut published = 0;
    for format in ["tracker", "standard", "cloudevents", "raw"] {
        for signature in ["standard", "ed25519", "skribly"] {
            let organization = rig
                .operator
                .organization(&format!("{format}-{signature}"))
                .await;
            forward(&organization, &organization, format, signature).await;
            organization.emit(event.clone()).await;
            published += 1;
            assert_eq!(
                organization.delivery("forward", "success", 1).await["responseCode"],
                200
            );

            let test = organization
                .post("/api/webhooks/forward/test", json!({}))
                .await
                .is(200);
            assert_eq!(
                (&test["responseCode"], rig.published()),
                (&json!(200), published),
                "{format}, {signature}"
            );
        }
    }
}

#[tokio::test]
async fn an_event_that_goes_round_two_organizations_is_stored_once_in_each() {
    let rig = Rig::start("").await;
    let mut published = 0;
    for (format, signature) in [
        ("tracker", "skribly"),
        ("standard", "standard"),
        ("cloudevents", "skribly"),
    ] {
        let first = rig.operator.organization(&format!("first-{format}")).await;
        let second = rig.operator.organization(&format!("second-{format}")).await;
        forward(&first, &second, format, signature).await;
        forward(&second, &first, format, signature).await;
        first.emit(issue_created()).await;
        published += 2;

        assert_eq!(
            first.delivery("forward", "success", 1).await["responseCode"],
            202
        );
        assert_eq!(
            second.delivery("forward", "success", 1).await["responseCode"],
            200
        );
        assert_eq!(rig.published(), published, "{format}");
    }
}

#[tokio::test]
async fn another_installations_delivery_is_not_taken_for_ones_own() {
    let [ours, theirs] = [Rig::start("").await, Rig::start("").await];
    // Both streams have the same organization, and the same data at the same sequence.
    forward(&ours.acme, &ours.acme, "raw", "standard").await;
    forward(&theirs.acme, &ours.acme, "raw", "standard").await;
    theirs.acme.publish_many(2).await;

    let sequence = ours.acme.emit(issue_created()).await;
    assert_eq!(theirs.acme.emit(issue_created()).await, sequence);
    assert_eq!(
        theirs.acme.delivery("forward", "success", 1).await["responseCode"],
        202
    );
}

async fn until_expired(rig: &Rig) {
    rig.until_read().await;
    rig.advance(7200);
    eventually("retention", async || (rig.published() == 0).then_some(())).await;
}

#[tokio::test]
async fn a_captured_skribly_request_is_refused_after_the_retention() {
    let rig = Rig::start("retention = '1h'").await;
    let source = source(&rig, "skribly").await;
    let captured = each_form("captured", "2026-07-18T10:00:00Z");
    // A sender's clock that is far ahead must not close the source.
    let ahead = each_form("ahead", "2099-01-01T00:00:00Z");
    for body in captured.iter().chain(&ahead) {
        post_as_skribly(&rig, &source, &body.to_string())
            .await
            .is(202);
    }
    until_expired(&rig).await;

    let [earlier_events @ .., earlier_delivery] = each_form("unseen", "2026-07-18T09:00:00Z");
    for body in captured.iter().chain(&ahead).chain([&earlier_delivery]) {
        let answer = post_as_skribly(&rig, &source, &body.to_string()).await;
        assert!(
            answer.is_problem(401, "unauthorized").contains("retention"),
            "{body}"
        );
    }
    // The time of the other forms says when something happened, and a sender may report that late.
    for body in earlier_events
        .iter()
        .chain(&each_form("later", "2026-07-18T10:00:01Z"))
    {
        post_as_skribly(&rig, &source, &body.to_string())
            .await
            .is(202);
    }
}

#[tokio::test]
async fn a_source_remembers_a_bounded_number_of_expired_events_and_refuses_what_is_older() {
    let rig = Rig::start("retention = '1h'").await;
    let source = source(&rig, "skribly").await;
    let [captured, ..] = each_form("captured", "2026-07-18T08:00:00Z");
    post_as_skribly(&rig, &source, &captured.to_string())
        .await
        .is(202);
    let batch = json!(vec![json!({"type": "t", "source": source["source"]}); 1000]);
    for _ in 0..10 {
        rig.acme.post("/api/events", batch.clone()).await.is(202);
    }
    until_expired(&rig).await;

    post_as_skribly(&rig, &source, &captured.to_string())
        .await
        .is_problem(401, "unauthorized");
    assert_eq!(rig.rows("expired_messages WHERE event_id <> ''"), 10_000);
}

#[tokio::test]
async fn a_new_sources_whsec_secret_has_at_least_sixteen_bytes() {
    let rig = Rig::start("").await;
    for scheme in ["standard", "skribly"] {
        let fields = |bytes| json!({"scheme": scheme, "secret": format!("whsec_{}", BASE64_STANDARD.encode(vec![7; bytes]))});
        assert!(
            rig.acme
                .post("/api/sources", fields(15))
                .await
                .is_invalid("secret")
                .contains("16 bytes")
        );
        rig.acme.post("/api/sources", fields(16)).await.is(201);
    }
}
