//! How one event is sent to endpoints of each format and signature.

use std::collections::HashMap;

use base64::prelude::*;
use serde_json::json;
use tidings_core::webhooks;

use crate::{
    cloud_events::binary_mode,
    harness::{ReceivedRequest, Receiver, Reply, SECRET, TestServer},
    retries::follow_retries,
};

const FORMATS: [&str; 4] = ["standard", "cloudevents", "tracker", "raw"];

/// Event data whose bytes would change if they were parsed and written again.
const ISSUE: &str = r#"{"issue": {"title":"A\/ż", "key":"A-1", "spent_hours":1.10}}"#;

/// Starts a receiver with an endpoint of each format. The format is also the endpoint's id and the
/// path of its URL.
async fn receiver_of_all_formats(server: &TestServer, reply: Reply) -> Receiver {
    let receiver = Receiver::start(reply).await;
    for format in FORMATS {
        let url = receiver.url(&format!("/{format}"));
        let fields = json!({"format": format});
        server.acme.create_endpoint(format, &url, fields).await;
    }
    receiver
}

/// Waits for `count` requests after the first `skip`, and returns them by their path, without its
/// slash.
async fn requests_by_path(
    receiver: &Receiver,
    skip: usize,
    count: usize,
) -> HashMap<String, ReceivedRequest> {
    let requests = receiver.wait_for_requests(skip + count).await;
    requests
        .into_iter()
        .skip(skip)
        .map(|request| (request.target[1..].to_owned(), request))
        .collect()
}

async fn publish_issue(server: &TestServer, time: &str) {
    let event = format!(r#"{{"type":"tracker.issue.updated","time":"{time}","data":{ISSUE}}}"#);
    server.acme.publish_raw(event).await.expect_status(202);
}

#[tokio::test]
async fn one_event_reaches_every_format_with_its_data_unchanged_and_the_same_body_in_a_retry() {
    let server = TestServer::start("time_zone = 'Europe/Warsaw'").await;
    let receiver = receiver_of_all_formats(&server, Reply::Status(500)).await;

    publish_issue(&server, "2026-10-29T19:10:36.9Z").await;

    let first_attempts = requests_by_path(&receiver, 0, 4).await;
    for (format, content_type, event_name) in [
        ("standard", "application/json", "tracker.issue.updated"),
        (
            "cloudevents",
            "application/cloudevents+json",
            "tracker.issue.updated",
        ),
        ("tracker", "application/json", "issue.updated"),
        ("raw", "application/json", "tracker.issue.updated"),
    ] {
        let request = &first_attempts[format];
        assert_eq!(request.header("content-type"), content_type);
        assert_eq!(request.header("x-tidings-event"), event_name);
        assert!(request.text().contains(ISSUE), "{format}");
        assert!(request.is_signed_with(SECRET), "{format}");

        let delivery = server.acme.wait_for_delivery(format, "failed", 1).await;
        assert_eq!(delivery["payload"], request.json());
    }

    let id = first_attempts["tracker"].header("webhook-id");
    let sent_at = "2026-10-29T20:10:36+01:00";
    let tracker_body =
        format!(r#"{{"id":"{id}","event":"issue.updated","sent_at":"{sent_at}","data":{ISSUE}}}"#);
    assert_eq!(first_attempts["tracker"].text(), tracker_body);
    assert_eq!(first_attempts["raw"].text(), ISSUE);

    // Neither a new format nor a new time zone changes the body of a retry.
    server
        .acme
        .update_endpoint("tracker", json!({"format": "raw"}))
        .await;
    let server = server.restart("time_zone = 'Asia/Tokyo'").await;
    server.advance_secs(33);

    for (format, retry) in requests_by_path(&receiver, 4, 4).await {
        let first = &first_attempts[&format];
        assert_eq!(retry.body, first.body);
        assert_eq!(retry.header("content-type"), first.header("content-type"));
    }
}

#[tokio::test]
async fn sent_at_follows_the_zone_across_a_change_of_daylight_saving_and_is_never_z() {
    for (zone, time, expected) in [
        (
            "Europe/Warsaw",
            "2026-10-25T00:59:59Z",
            "2026-10-25T02:59:59+02:00",
        ),
        (
            "Europe/Warsaw",
            "2026-10-25T01:00:00Z",
            "2026-10-25T02:00:00+01:00",
        ),
        (
            "UTC",
            "2026-10-25T03:00:00+02:00",
            "2026-10-25T01:00:00+00:00",
        ),
    ] {
        let server = TestServer::start(&format!("time_zone = '{zone}'")).await;
        let receiver = Receiver::start(Reply::Status(204)).await;
        let fields = json!({"format": "tracker"});
        server
            .acme
            .create_endpoint("a", &receiver.url("/"), fields)
            .await;

        publish_issue(&server, time).await;

        assert_eq!(receiver.nth_request(1).await.json()["sent_at"], expected);
    }
}

#[tokio::test]
async fn text_binary_and_absent_data_have_their_form_in_each_format_and_in_the_history() {
    struct Case {
        content_type: &'static str,
        data: &'static [u8],
        standard_body_ends_with: &'static str,
        cloud_event_ends_with: &'static str,
    }
    let cases = [
        Case {
            content_type: "text/csv",
            data: b"1\n",
            standard_body_ends_with: r#","data":"1\n"}"#,
            cloud_event_ends_with: r#""datacontenttype":"text/csv","data":"1\n"}"#,
        },
        Case {
            content_type: "image/png",
            data: b"\0\xff",
            standard_body_ends_with: r#","data":null,"dataBase64":"AP8="}"#,
            cloud_event_ends_with: r#""datacontenttype":"image/png","data_base64":"AP8="}"#,
        },
        Case {
            content_type: "text/plain",
            data: b"",
            standard_body_ends_with: r#","data":null}"#,
            cloud_event_ends_with: r#""datacontenttype":"text/plain"}"#,
        },
    ];
    let server = TestServer::start("").await;
    let receiver = receiver_of_all_formats(&server, Reply::Status(500)).await;

    for (number, case) in cases.into_iter().enumerate() {
        let publisher = binary_mode(&server.acme, &number.to_string(), case.content_type);
        let accepted = publisher.publish_raw(case.data).await;

        // The tracker endpoint takes only the tracker's own types, which leaves three.
        assert_eq!(accepted["deliveries"], 3);
        let requests = requests_by_path(&receiver, 3 * number, 3).await;
        let body = requests["standard"].text();
        assert!(body.ends_with(case.standard_body_ends_with), "{body}");
        let body = requests["cloudevents"].text();
        assert!(body.ends_with(case.cloud_event_ends_with), "{body}");
        assert_eq!(requests["raw"].body, case.data);
        assert_eq!(requests["raw"].header("content-type"), case.content_type);

        let delivery = server.acme.wait_for_delivery("raw", "failed", 1).await;
        assert_eq!(delivery["payload"], json!(null));
        assert_eq!(delivery["payloadBase64"], BASE64_STANDARD.encode(case.data));
    }
}

#[tokio::test]
async fn each_signature_brings_its_own_headers_and_none_is_sent_twice() {
    let server = TestServer::start("brand = 'Skribly'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    for (id, fields) in [
        ("tracker", json!({"format": "tracker"})),
        ("skribly", json!({"signatures": ["skribly"]})),
        ("standard", json!({})),
    ] {
        let url = receiver.url(&format!("/{id}"));
        server.acme.create_endpoint(id, &url, fields).await;
    }

    publish_issue(&server, "2026-10-29T19:10:36Z").await;

    for (id, request) in requests_by_path(&receiver, 0, 3).await {
        let headers = &request.headers;
        assert_eq!(headers.len(), headers.keys_len());

        // The tracker format has both signatures.
        let expects_skribly = id != "standard";
        let expects_standard = id != "skribly";
        let skribly_verdict = webhooks::verify_webhook_request(&request.body, headers, SECRET);
        assert_eq!(skribly_verdict.is_ok(), expects_skribly);
        assert_eq!(headers.contains_key("webhook-signature"), expects_standard);
        if expects_skribly {
            assert_eq!(
                request.header("x-skryba-signature"),
                request.header("x-skribly-signature")
            );
            assert_eq!(
                request.header("x-skryba-event"),
                request.header("x-skribly-event")
            );
        }
    }
}

#[tokio::test]
async fn the_tracker_format_has_three_attempts_and_five_seconds_whatever_the_server_has() {
    let server = TestServer::start("retry_delays = ['1h']").await;
    let receiver = Receiver::start(Reply::Status(500)).await;
    let fields = json!({"format": "tracker"});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;

    server.acme.publish("tracker.issue.created").await;
    follow_retries(&server, &receiver, &[10, 60]).await;
    let exhausted = server.acme.wait_for_delivery("a", "exhausted", 3).await;
    assert_eq!(exhausted["maxAttempts"], 3);

    receiver.set_reply(Reply::Hang);
    server.acme.publish("tracker.issue.created").await;
    receiver.wait_for_requests(4).await;
    server.advance_secs(5);
    let timed_out = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(timed_out["errorCode"], "timeout");
}

#[tokio::test]
async fn a_tracker_endpoint_takes_only_the_four_tracker_types_and_keeps_them_in_another_format() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = receiver.url("/");
    let tracker = |types: &[&str]| json!({"format": "tracker", "eventTypes": types});

    let other_type = tracker(&["agent.session.started"]);
    let answer = acme.try_create_endpoint("a", &url, other_type).await;
    answer.expect_invalid("eventTypes");

    // A tracker type may be named with or without its `tracker.` prefix.
    acme.create_endpoint("all", &url, tracker(&["*"])).await;
    let two_types = tracker(&["issue.created", "tracker.comment.created"]);
    let created = acme.create_endpoint("some", &url, two_types).await;
    assert_eq!(created["eventTypes"][0], "issue.created");
    assert_eq!(created["signatures"], json!(["skribly", "standard"]));
    for (event_type, deliveries) in [
        ("tracker.issue.created", 2),
        ("tracker.comment.created", 2),
        ("tracker.issue.deleted", 1),
        ("issue.created", 0),
        ("tracker.other", 0),
    ] {
        let accepted = acme.publish(event_type).await;
        assert_eq!(accepted["deliveries"], deliveries, "{event_type}");
    }

    // In another format, the endpoint keeps its types, by their full names, and its signatures.
    let moved = acme
        .update_endpoint("some", json!({"format": "cloudevents"}))
        .await;
    assert_eq!(
        moved["eventTypes"],
        json!(["tracker.issue.created", "tracker.comment.created"])
    );
    assert_eq!(moved["signatures"], created["signatures"]);

    // It cannot move back once it also takes some other type.
    let change = json!({"eventTypes": ["tracker.issue.created", "other"]});
    acme.update_endpoint("some", change).await;
    let answer = acme
        .patch("/api/webhooks/some", json!({"format": "tracker"}))
        .await;
    answer.expect_invalid("eventTypes");

    // An endpoint that moves to the tracker format gets that format's signatures.
    acme.create_endpoint("plain", &url, json!({})).await;
    let moved = acme
        .update_endpoint("plain", json!({"format": "tracker"}))
        .await;
    assert_eq!(moved["signatures"], created["signatures"]);
}
