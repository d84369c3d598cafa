//! One event on its way to endpoints of each format and signature.

use std::collections::HashMap;

use base64::prelude::*;
use serde_json::json;
use tidings_core::webhooks;

use crate::{
    cloud_events::binary_mode,
    retries::follow,
    rig::{Received, Receiver, Reply, Rig, SECRET},
};

const FORMATS: [&str; 4] = ["standard", "cloudevents", "tracker", "raw"];
const ISSUE: &str = r#"{"issue": {"title":"A\/ż", "key":"A-1", "spent_hours":1.10}}"#;

/// With an endpoint of each format, named and found by it.
async fn receiver_of_all(rig: &Rig, reply: Reply) -> Receiver {
    let receiver = Receiver::start(reply).await;
    for format in FORMATS {
        rig.acme
            .subscribe(
                format,
                &receiver.url(&format!("/{format}")),
                json!({"format": format}),
            )
            .await;
    }
    receiver
}

/// Of the requests after the first `skip`.
async fn by_format(receiver: &Receiver, skip: usize, count: usize) -> HashMap<String, Received> {
    let requests = receiver.wait_for(skip + count).await.into_iter().skip(skip);
    requests
        .map(|request| (request.target[1..].to_owned(), request))
        .collect()
}

async fn publish_issue(rig: &Rig, time: &str) {
    rig.acme
        .publish_text(format!(
            r#"{{"type":"tracker.issue.updated","time":"{time}","data":{ISSUE}}}"#
        ))
        .await
        .is(202);
}

#[tokio::test]
async fn one_event_reaches_every_format_with_its_data_unchanged_and_the_same_body_in_a_retry() {
    let rig = Rig::start("time_zone = 'Europe/Warsaw'").await;
    let receiver = receiver_of_all(&rig, Reply::Status(500)).await;
    publish_issue(&rig, "2026-10-29T19:10:36.9Z").await;
    let first = by_format(&receiver, 0, 4).await;
    for (format, content_type, name) in [
        ("standard", "application/json", "tracker.issue.updated"),
        (
            "cloudevents",
            "application/cloudevents+json",
            "tracker.issue.updated",
        ),
        ("tracker", "application/json", "issue.updated"),
        ("raw", "application/json", "tracker.issue.updated"),
    ] {
        let request = &first[format];
        assert_eq!(
            (
                request.header("content-type"),
                request.header("x-tidings-event")
            ),
            (content_type, name)
        );
        assert!(
            request.text().contains(ISSUE) && request.is_signed_with(SECRET),
            "{format}"
        );
        assert_eq!(
            rig.acme.delivery(format, "failed", 1).await["payload"],
            request.json()
        );
    }
    let id = first["tracker"].header("webhook-id");
    let tracker = format!(
        r#"{{"id":"{id}","event":"issue.updated","sent_at":"2026-10-29T20:10:36+01:00","data":{ISSUE}}}"#
    );
    assert_eq!(
        (first["tracker"].text(), first["raw"].text()),
        (&*tracker, ISSUE)
    );

    rig.acme
        .patch("/api/webhooks/tracker", json!({"format": "raw"}))
        .await
        .is(200);
    let rig = rig.restart("time_zone = 'Asia/Tokyo'").await;
    rig.advance(33);
    for (format, retry) in by_format(&receiver, 4, 4).await {
        assert_eq!(
            (&retry.body, retry.header("content-type")),
            (&first[&format].body, first[&format].header("content-type"))
        );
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
        let (rig, receiver) = (
            Rig::start(&format!("time_zone = '{zone}'")).await,
            Receiver::start(Reply::Status(204)).await,
        );
        rig.acme
            .subscribe("a", &receiver.url("/"), json!({"format": "tracker"}))
            .await;
        publish_issue(&rig, time).await;
        assert_eq!(receiver.request(1).await.json()["sent_at"], expected);
    }
}

#[tokio::test]
async fn text_binary_and_absent_data_have_their_form_in_each_format_and_in_the_history() {
    let rig = Rig::start("").await;
    let receiver = receiver_of_all(&rig, Reply::Status(500)).await;
    let cases: [(&str, &[u8], &str, &str); 3] = [
        (
            "text/csv",
            b"1\n",
            r#","data":"1\n"}"#,
            r#""datacontenttype":"text/csv","data":"1\n"}"#,
        ),
        (
            "image/png",
            b"\0\xff",
            r#","data":null,"dataBase64":"AP8="}"#,
            r#""datacontenttype":"image/png","data_base64":"AP8="}"#,
        ),
        (
            "text/plain",
            b"",
            r#","data":null}"#,
            r#""datacontenttype":"text/plain"}"#,
        ),
    ];
    for (number, (content_type, body, standard, cloud)) in cases.into_iter().enumerate() {
        assert_eq!(
            binary_mode(&rig.acme, &number.to_string(), content_type)
                .publish_text(body)
                .await["deliveries"],
            3
        );
        let got = by_format(&receiver, 3 * number, 3).await;
        assert!(
            got["standard"].text().ends_with(standard)
                && got["cloudevents"].text().ends_with(cloud),
            "{got:?}"
        );
        assert_eq!(
            (&got["raw"].body[..], got["raw"].header("content-type")),
            (body, content_type)
        );

        let record = rig.acme.delivery("raw", "failed", 1).await;
        assert_eq!(
            (&record["payload"], &record["payloadBase64"]),
            (&json!(null), &json!(BASE64_STANDARD.encode(body)))
        );
    }
}

#[tokio::test]
async fn each_signature_brings_its_own_headers_and_none_is_sent_twice() {
    let (rig, receiver) = (
        Rig::start("brand = 'Skribly'").await,
        Receiver::start(Reply::Status(204)).await,
    );
    for (path, fields) in [
        ("tracker", json!({"format": "tracker"})),
        ("skribly", json!({"signatures": ["skribly"]})),
        ("standard", json!({})),
    ] {
        rig.acme
            .subscribe(path, &receiver.url(&format!("/{path}")), fields)
            .await;
    }
    publish_issue(&rig, "2026-10-29T19:10:36Z").await;
    for (path, request) in by_format(&receiver, 0, 3).await {
        assert_eq!(request.headers.len(), request.headers.keys_len());
        assert_eq!(
            webhooks::verify_webhook_request(&request.body, &request.headers, SECRET).is_ok(),
            path != "standard"
        );
        assert_eq!(
            request.headers.contains_key("webhook-signature"),
            path != "skribly"
        );
        if path != "standard" {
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
async fn the_tracker_format_has_three_tries_and_five_seconds_whatever_the_server_has() {
    let (rig, receiver) = (
        Rig::start("retry_delays = ['1h']").await,
        Receiver::start(Reply::Status(500)).await,
    );
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"format": "tracker"}))
        .await;
    rig.acme.publish("tracker.issue.created").await;
    follow(&rig, &receiver, &[10, 60]).await;
    assert_eq!(
        rig.acme.delivery("a", "exhausted", 3).await["maxAttempts"],
        3
    );

    receiver.reply(Reply::Hang);
    rig.acme.publish("tracker.issue.created").await;
    receiver.wait_for(4).await;
    rig.advance(5);
    assert_eq!(
        rig.acme.delivery("a", "failed", 1).await["errorCode"],
        "timeout"
    );
}

#[tokio::test]
async fn a_tracker_endpoint_names_only_the_four_and_keeps_them_when_it_moves_to_envelopes() {
    let (rig, receiver) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(204)).await,
    );
    let tracker = |types| json!({"format": "tracker", "eventTypes": types});
    rig.acme
        .try_subscribe(
            "a",
            &receiver.url("/"),
            tracker(json!(["agent.session.started"])),
        )
        .await
        .is_invalid("eventTypes");
    rig.acme
        .subscribe("all", &receiver.url("/"), tracker(json!(["*"])))
        .await;
    let some = rig
        .acme
        .subscribe(
            "some",
            &receiver.url("/"),
            tracker(json!(["issue.created", "tracker.comment.created"])),
        )
        .await;
    assert_eq!(
        (&some["eventTypes"][0], &some["signatures"]),
        (&json!("issue.created"), &json!(["skribly", "standard"]))
    );
    for (event_type, deliveries) in [
        ("tracker.issue.created", 2),
        ("tracker.comment.created", 2),
        ("tracker.issue.deleted", 1),
        ("issue.created", 0),
        ("tracker.other", 0),
    ] {
        assert_eq!(
            rig.acme.publish(event_type).await["deliveries"],
            deliveries,
            "{event_type}"
        );
    }

    let moved = rig
        .acme
        .patch("/api/webhooks/some", json!({"format": "cloudevents"}))
        .await
        .is(200);
    assert_eq!(
        moved["eventTypes"],
        json!(["tracker.issue.created", "tracker.comment.created"])
    );
    assert_eq!(moved["signatures"], some["signatures"]);
    rig.acme
        .patch(
            "/api/webhooks/some",
            json!({"eventTypes": ["tracker.issue.created", "other"]}),
        )
        .await
        .is(200);
    rig.acme
        .patch("/api/webhooks/some", json!({"format": "tracker"}))
        .await
        .is_invalid("eventTypes");

    rig.acme
        .subscribe("plain", &receiver.url("/"), json!({}))
        .await;
    assert_eq!(
        rig.acme
            .patch("/api/webhooks/plain", json!({"format": "tracker"}))
            .await["signatures"],
        some["signatures"]
    );
}
