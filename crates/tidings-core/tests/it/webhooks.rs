//! Skribly's requests, and reading a body of any format.

use http::HeaderMap;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tidings_core::{
    Data, Error, JsonText, VerifyError,
    events::{self, Extension},
    webhooks::{self, Encoding, NewDelivery, Received, Request, TrackerEvent},
};

use crate::invalid_field;

const SOURCE: &str = "https://tracker.example";

fn delivery(data: Value) -> NewDelivery<Value> {
    let mut delivery = NewDelivery::new(TrackerEvent::IssueUpdated, data);
    delivery.id = "d1".into();
    delivery.sent_at = "2026-10-29T19:10:36.999Z".parse().unwrap();
    delivery
}

fn request() -> Request {
    let data = json!({"issue": {"key": "A-1", "title": "T", "new": 1}});
    webhooks::build_webhook_request(&delivery(data), "secret", &TimeZone::UTC).unwrap()
}

/// Parses a request that has this body and no headers.
fn parse_any(body: Value) -> Result<Received, Error> {
    webhooks::parse_any_webhook_request(body.to_string().as_bytes(), &HeaderMap::new(), SOURCE)
}

#[test]
fn a_request_has_the_trackers_body_and_both_pairs_of_headers() {
    let Request { headers, body, .. } = request();
    let expected = r#"{"id":"d1","event":"issue.updated","sent_at":"2026-10-29T19:10:36+00:00","data":{"issue":{"key":"A-1","title":"T","new":1}}}"#;
    assert_eq!(str::from_utf8(&body).unwrap(), expected);
    assert_eq!(headers.len(), 5);
    assert_eq!(headers["content-type"], "application/json");
    for brand in ["skribly", "skryba"] {
        assert_eq!(headers[format!("x-{brand}-event")], "issue.updated");
        assert_eq!(
            headers[format!("x-{brand}-signature")],
            webhooks::sign_webhook_body(&body, "secret")
        );
    }
}

#[test]
fn either_pair_of_headers_is_enough_and_an_empty_secret_never_is() {
    let Request { headers, body, .. } = request();
    for brand in ["skribly", "skryba"] {
        let pair: HeaderMap = headers
            .iter()
            .filter(|(name, _)| name.as_str().contains(brand))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        assert_eq!(
            webhooks::verify_webhook_request(&body, &pair, "secret"),
            Ok(())
        );
        assert_eq!(
            webhooks::verify_webhook_request(&body, &pair, "other"),
            Err(VerifyError::Mismatch)
        );
        assert_eq!(webhooks::webhook_event_of(&pair), Some("issue.updated"));
    }

    let unsigned = webhooks::verify_webhook_request(&body, &HeaderMap::new(), "secret");
    assert_eq!(
        unsigned.unwrap_err().to_string(),
        "the x-skribly-signature header is missing"
    );

    let with_empty_secret = webhooks::sign_webhook_body(&body, "");
    assert_eq!(
        webhooks::verify_webhook_signature(&body, &with_empty_secret, ""),
        Err(VerifyError::EmptySecret)
    );
    assert_eq!(
        webhooks::verify_webhook_signature(&body, "sha256=", "secret"),
        Err(VerifyError::Mismatch)
    );
}

#[test]
fn text_and_numbers_are_encoded_as_php_encodes_them() {
    let data = json!(["ż/🎉\u{2028}\u{1}\u{7f}", 1.0, 0.0001, 0.00001, 1.5e300, {}]);
    for (encoding, expected) in [
        (
            Encoding::Unescaped,
            "[\"ż/🎉\\u2028\\u0001\u{7f}\",1,0.0001,1.0e-5,1.5e+300,{}]}",
        ),
        (
            Encoding::Escaped,
            "[\"\\u017c\\/\\ud83c\\udf89\\u2028\\u0001\u{7f}\",1,0.0001,1.0e-5,1.5e+300,{}]}",
        ),
    ] {
        let mut delivery = delivery(data.clone());
        delivery.encoding = encoding;
        let body = String::from_utf8(delivery.to_json(&TimeZone::UTC).unwrap()).unwrap();
        assert!(body.ends_with(expected), "{body}");
    }
}

#[test]
fn data_that_does_not_fit_its_event_is_neither_built_nor_parsed() {
    let wrong = delivery(json!({"issue": {"key": 7, "title": "T"}}));
    let built = webhooks::build_webhook_request(&wrong, "secret", &TimeZone::UTC);
    assert_eq!(invalid_field(built), "data.issue.key");

    for (name, value) in [
        ("event", json!("issue.closed")),
        ("id", json!("")),
        ("sent_at", json!("2026-10-29 20:10")),
        ("data", json!(null)),
    ] {
        let mut body: Value = serde_json::from_slice(&request().body).unwrap();
        body[name] = value;
        let parsed = webhooks::parse_webhook_body(body.to_string().as_bytes());
        assert_eq!(invalid_field(parsed), name);
    }
}

#[test]
fn a_delivery_becomes_an_event_with_its_id_time_key_and_unknown_fields() {
    let body = request().body;
    let delivery = webhooks::parse_webhook_body(&body).unwrap();
    let converted = events::event_from_webhook_delivery(&delivery, SOURCE).unwrap();
    let read = webhooks::parse_any_webhook_body(&body, SOURCE).unwrap();
    for event in [&converted, &read] {
        let written: Value = serde_json::from_slice(&event.to_json()).unwrap();
        let attributes =
            ["id", "source", "type", "time", "subject"].map(|name| written[name].as_str().unwrap());
        assert_eq!(
            attributes,
            [
                "d1",
                SOURCE,
                "tracker.issue.updated",
                "2026-10-29T19:10:36+00:00",
                "A-1"
            ]
        );
        assert_eq!(written["data"]["issue"]["new"], 1);
    }

    let event_request = webhooks::build_event_request(&read, "secret").unwrap();
    assert_eq!(
        event_request.headers["content-type"],
        "application/cloudevents+json"
    );
    assert_eq!(
        webhooks::parse_any_webhook_body(&event_request.body, "/unused").unwrap(),
        read
    );
}

#[test]
fn the_standard_envelope_gives_its_actor_and_its_resource_under_any_name() {
    let body = json!({
        "id": "e1",
        "type": "email_received",
        "occurredAt": "2026-07-18T10:00:00.000Z",
        "organization": {"id": "o", "name": "O", "slug": "o"},
        "mailbox": {"id": "m", "name": "M", "domain": "a.example"},
        "actor": {"type": "system", "id": "dovecot", "name": null},
        "data": null,
        "dataBase64": "AP8=",
    });

    let received = parse_any(body).unwrap();

    assert_eq!(received.organization.unwrap().id, "o");
    assert_eq!(
        received.resource.unwrap().attributes["domain"],
        json!("a.example")
    );
    assert_eq!(
        received.event.extension("resourceid"),
        Some(&Extension::from("m"))
    );
    assert_eq!(received.event.actor().id.unwrap(), "dovecot");
    assert_eq!(received.event.data, Some(Data::Binary([0, 255].into())));
}

#[test]
fn a_body_with_no_id_takes_the_headers_and_only_known_types_are_checked() {
    let body =
        br#"{"type": "contact.created", "timestamp": "2026-10-29T20:10:36.344522Z", "data": 1}"#;
    assert_eq!(
        invalid_field(webhooks::parse_any_webhook_body(body, SOURCE)),
        "id"
    );

    let headers = HeaderMap::from_iter([(tidings_core::standard::ID, "msg_1".parse().unwrap())]);
    let event = webhooks::parse_any_webhook_request(body, &headers, SOURCE)
        .unwrap()
        .event;
    assert_eq!(event.id, "msg_1");
    assert_eq!(event.time.unwrap().as_str(), "2026-10-29T20:10:36.344522Z");

    let known = br#"{"id": "1", "type": "skills.task.completed", "data": {}}"#;
    assert_eq!(
        invalid_field(webhooks::parse_any_webhook_body(known, SOURCE)),
        "data.taskId"
    );
}

#[test]
fn a_typed_delivery_is_built_and_parsed_back() {
    let data = events::data::IssueDeleted::new(events::data::DeletedIssue::new("A-1", "T"));
    let typed = webhooks::WebhookDelivery::IssueDeleted(webhooks::Delivery::new(data));
    let request =
        webhooks::build_webhook_request(&NewDelivery::from(&typed), "secret", &TimeZone::UTC)
            .unwrap();
    let parsed = webhooks::parse_webhook_body(&request.body).unwrap();

    assert_eq!(parsed.id(), typed.id());
    assert_eq!(parsed.event(), TrackerEvent::IssueDeleted);
    assert_eq!(parsed.issue_key(), "A-1");
}

#[test]
fn malformed_details_do_not_cost_an_event_but_content_is_never_dropped() {
    let malformed = json!({
        "id": 1,
        "type": "t",
        "occurredAt": null,
        "organization": {"id": 2, "slug": null},
        "actor": {"id": 3},
        "mailbox": {"id": 4, "name": null},
    });
    let received = parse_any(malformed).unwrap();
    assert_eq!(received.event.actor().id.unwrap(), "3");
    assert_eq!(received.organization.unwrap().slug, "2");
    assert_eq!(received.resource.unwrap().name, "4");

    let misnamed_data = json!({"id": "1", "type": "t", "payload": {}});
    assert_eq!(invalid_field(parse_any(misnamed_data)), "data");
}

#[test]
fn the_key_with_which_json_could_nest_without_limit_is_rejected() {
    let nested = r#"{"$serde_json::private::RawValue": "[]"}"#;
    let body =
        format!(r#"{{"id": "1", "type": "t", "occurredAt": null, "actor": {{"id": {nested}}}}}"#);
    let error = webhooks::parse_any_webhook_body(body.as_bytes(), "urn:sender").unwrap_err();
    assert!(error.to_string().contains("reserved"));
    assert!(JsonText::new(nested).is_err());
}
