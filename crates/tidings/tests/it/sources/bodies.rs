//! How a source turns each form of body into an event, with its resource and its other fields.

use serde_json::{Value, json};
use tidings_core::webhooks;

use super::{
    SENDER_SECRET, create_source, event_in_each_form, post_as_skribly, post_as_standard,
    post_to_source, read_event, standard_headers, tracker_request,
};
use crate::harness::{Receiver, Reply, SECRET, TestServer, as_str};

#[tokio::test]
async fn a_trackers_delivery_comes_out_as_an_envelope_and_as_a_delivery_and_only_once() {
    let server = TestServer::start("preset = 'skribly'\ntime_zone = 'Europe/Warsaw'").await;
    let cloud = server.add_receiver("cloud", Reply::Status(204)).await;
    let tracker = Receiver::start(Reply::Status(204)).await;
    server
        .acme
        .create_endpoint("tracker", &tracker.url("/"), json!({"format": "tracker"}))
        .await;
    let source = create_source(&server, "skribly").await;
    let sent = tracker_request("ACME");
    let sent_id = webhooks::parse_webhook_body(&sent.body)
        .unwrap()
        .id()
        .to_owned();

    let accepted = post_to_source(&server, &source, &sent.headers, sent.body.clone())
        .await
        .expect_status(202);

    assert_eq!(
        accepted,
        json!({"id": sent_id, "sequence": 4, "deliveries": 2, "duplicate": false})
    );

    let event = cloud.nth_request(1).await.json();
    assert_eq!(event["type"], "tracker.issue.updated");
    assert_eq!(event["source"], "https://sender.example");
    assert_eq!(event["id"], sent_id);
    assert_eq!(event["time"], "2026-10-29T20:10:36+01:00");
    assert_eq!(event["subject"], "ACME-7");
    assert_eq!(event["resourceid"], "ACME");

    let passed_on = tracker.nth_request(1).await;
    assert_eq!(
        webhooks::verify_webhook_request(&passed_on.body, &passed_on.headers, SECRET),
        Ok(())
    );
    let with_sent_id = passed_on
        .text()
        .replace(passed_on.header("webhook-id"), &sent_id);
    assert_eq!(with_sent_id.as_bytes(), sent.body);
    assert_eq!(server.acme.get("/api/resources/ACME").await["name"], "Acme");

    let repeated = post_to_source(&server, &source, &sent.headers, sent.body)
        .await
        .expect_status(200);
    assert_eq!(repeated["duplicate"], true);
    server.wait_for_due_work().await;
    assert_eq!(cloud.count(), 1);
    assert_eq!(tracker.count(), 1);
}

#[tokio::test]
async fn a_tracker_that_moves_to_envelopes_keeps_its_source_its_projects_and_its_duplicates() {
    let server = TestServer::start("preset = 'skribly'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let source = create_source(&server, "skribly").await;
    let old = tracker_request("ACME");
    post_to_source(&server, &source, &old.headers, old.body.clone())
        .await
        .expect_status(202);
    let fields = json!({"resourceId": "ACME"});
    server
        .acme
        .create_endpoint("narrowed", &receiver.url("/"), fields)
        .await;

    let mut event = webhooks::parse_any_webhook_body(&old.body, "https://renamed.example").unwrap();
    for (id, status) in [(event.id.clone(), 200), ("new".into(), 202)] {
        event.id = id;
        let new = webhooks::build_event_request(&event, SENDER_SECRET).unwrap();
        post_to_source(&server, &source, &new.headers, new.body)
            .await
            .expect_status(status);
    }

    let event = receiver.nth_request(1).await.json();
    assert_eq!(event["id"], "new");
    assert_eq!(event["source"], "https://sender.example");
}

#[tokio::test]
async fn a_standard_envelope_brings_its_mailbox_silently_and_receivers_get_what_the_sender_said() {
    let server = TestServer::start("preset = 'broodnet'").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let source = create_source(&server, "standard").await;
    let envelope = |id, name| {
        json!({
            "id": id,
            "type": "email_received",
            "occurredAt": "2026-07-18T09:00:00.000Z",
            "organization": {"id": "acme", "name": "acme", "slug": "acme"},
            "mailbox": {
                "id": "support",
                "name": name,
                "localPart": "support",
                "domain": "acme.example",
            },
            "actor": {
                "type": "system",
                "id": "dovecot",
                "name": null,
                "email": null,
                "address": null,
            },
            "data": {"a": 1},
        })
        .to_string()
    };

    for (number, id, name) in [(1, "e1", "Support"), (2, "e2", "Renamed")] {
        let body = envelope(id, name);
        let headers = standard_headers(&server, "delivery", &body);

        let accepted = post_to_source(&server, &source, &headers, body)
            .await
            .expect_status(202);

        assert_eq!(accepted["sequence"], 2 + number);
        assert_eq!(
            receiver.nth_request(number).await.text(),
            envelope(id, name)
        );
    }

    let mailbox = server.acme.get("/api/resources/support").await;
    assert_eq!(mailbox["name"], "Renamed");
}

#[tokio::test]
async fn any_standard_webhooks_sender_is_read_and_its_retries_are_duplicates() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let source = create_source(&server, "standard").await;

    let body = r#"{
        "type": "contact.created",
        "timestamp": "2026-07-18T11:00:00+02:00",
        "data": {"n": 1.10}
    }"#;
    let headers = standard_headers(&server, "msg_1", body);

    let accepted = post_to_source(&server, &source, &headers, body)
        .await
        .expect_status(202);

    assert_eq!(accepted["id"], "msg_1");
    let request = receiver.nth_request(1).await;
    assert_eq!(request.json()["occurredAt"], "2026-07-18T09:00:00.000Z");
    assert!(request.text().contains("1.10"));

    server.advance_secs(301);
    let stale = post_to_source(&server, &source, &headers, body).await;
    assert!(
        stale
            .expect_problem(401, "unauthorized")
            .contains("five minutes")
    );

    let fresh_headers = standard_headers(&server, "msg_1", body);
    post_to_source(&server, &source, &fresh_headers, body)
        .await
        .expect_status(200);
}

#[tokio::test]
async fn a_project_whose_key_cannot_be_an_id_does_not_cost_the_event() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let sent = tracker_request("ŻÓŁĆ");
    let source = create_source(&server, "skribly").await;

    post_to_source(&server, &source, &sent.headers, sent.body)
        .await
        .expect_status(202);

    assert_eq!(
        receiver.nth_request(1).await.json()["resource"],
        json!(null)
    );
}

#[tokio::test]
async fn a_deletion_goes_to_the_project_that_its_key_begins_with_if_there_is_one() {
    let server = TestServer::start("").await;
    server
        .acme
        .put("/api/resources/MY-APP", json!({}))
        .await
        .expect_status(201);
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let source = create_source(&server, "skribly").await;

    for (number, key, project) in [
        (1, "MY-APP-7", json!("MY-APP")),
        (2, "OTHER-7", json!(null)),
    ] {
        let body = json!({
            "id": key,
            "event": "issue.deleted",
            "sent_at": "2026-10-29T20:10:36+01:00",
            "data": {"issue": {"key": key, "title": "T"}, "actor": null},
        });
        post_as_skribly(&server, &source, &body.to_string())
            .await
            .expect_status(202);

        let event = receiver.nth_request(number).await.json();
        assert_eq!(event["resource"]["id"], project);
    }

    assert_eq!(server.count_rows("resources"), 1);
}

/// Adds the members of the object `fields` to the object `body`.
fn add_fields(body: &mut Value, fields: &Value) {
    let fields = fields.as_object().unwrap().clone();
    body.as_object_mut().unwrap().extend(fields);
}

#[tokio::test]
async fn every_field_that_was_signed_reads_in_the_event_whatever_the_form_of_the_body() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"format": "cloudevents"});
    server
        .acme
        .create_endpoint("cloud", &receiver.url("/"), fields)
        .await;
    // None of these can be a CloudEvents extension, so they are kept together in `extrafields`.
    let not_extensions = json!({
        "api_version": "v2",
        "created": 1_784_368_800_000_i64,
        "app": {"id": "a"},
        "note": "a\nb",
    });

    let bodies = event_in_each_form("e", "2026-07-18T09:00:00Z");
    for (index, mut body) in bodies.into_iter().enumerate() {
        body["account"] = "acct_1".into();
        add_fields(&mut body, &not_extensions);

        let accepted = post_as_standard(&server, &source, "msg", &body)
            .await
            .expect_status(202);

        let event = read_event(&server, &accepted).await;
        assert_eq!(event["data"], body["data"]);
        assert_eq!(event["resource"], Value::Null);

        let delivered = receiver.nth_request(index + 1).await.json();
        for extensions in [&event["extensions"], &delivered] {
            assert_eq!(extensions["account"], "acct_1");

            let mut extra_fields: Value =
                serde_json::from_str(as_str(&extensions["extrafields"])).unwrap();
            let sent_source = extra_fields.as_object_mut().unwrap().remove("source");
            assert_eq!(sent_source.as_ref(), body.get("source"));
            assert_eq!(extra_fields, not_extensions);
        }
    }
}

#[tokio::test]
async fn an_extra_field_is_never_taken_for_one_of_tidings_own_and_what_does_not_fit_is_kept() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let lookalikes =
        json!({"recipients": "role:admin", "resourceid": "r", "actorid": "u", "subject": "s"});
    let misfits = json!({
        "organization": {"id": "theirs", "name": "Theirs", "slug": "theirs"},
        "mailbox": {"id": "support", "name": "Support", "aliases": ["help"]},
        "actor": {"type": "user", "id": "u", "role": "owner"},
    });
    let [plain, envelope, ..] = event_in_each_form("e", "2026-07-18T09:00:00Z");

    for (mut body, extra) in [(plain, lookalikes), (envelope, misfits)] {
        add_fields(&mut body, &extra);

        let accepted = post_as_standard(&server, &source, "msg", &body)
            .await
            .expect_status(202);

        let event = read_event(&server, &accepted).await;
        let extra_fields: Value =
            serde_json::from_str(as_str(&event["extensions"]["extrafields"])).unwrap();
        assert_eq!(extra_fields, extra);
        assert_eq!(event["resource"]["name"], extra["mailbox"]["name"]);
        assert_eq!(event["actor"]["id"], extra["actor"]["id"]);
    }
}

#[tokio::test]
async fn a_project_that_the_api_made_stays_as_it_is_and_its_events_have_the_senders_name_for_it() {
    let server = TestServer::start("").await;
    let project = json!({"name": "Old", "attributes": {"tier": "gold"}});
    server
        .acme
        .put("/api/resources/ACME", project)
        .await
        .expect_status(201);
    let sent = tracker_request("ACME");
    let source = create_source(&server, "skribly").await;

    let accepted = post_to_source(&server, &source, &sent.headers, sent.body)
        .await
        .expect_status(202);

    assert_eq!(
        read_event(&server, &accepted).await["resource"],
        json!({"id": "ACME", "name": "Acme", "tier": "gold"})
    );
    assert_eq!(server.acme.get("/api/resources/ACME").await["name"], "Old");
}
