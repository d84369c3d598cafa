//! Reading an organization's stream of events a page at a time.

mod filters;
mod random_filters;

use serde_json::json;

use crate::harness::{Reply, TestServer, as_str, eventually, field_values, sequences};

#[tokio::test]
async fn an_event_reads_with_all_that_was_published_and_with_its_deliveries() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let _good = server.add_receiver("good", Reply::Status(204)).await;
    let _bad = server.add_receiver("bad", Reply::Status(500)).await;
    let resource = json!({"name": "Sales", "attributes": {"a": 1}});
    acme.put("/api/resources/r?publish=false", resource)
        .await
        .expect_status(201);

    let data = r#"{"b": 1.10, "n": 123456789012345678901234567890}"#;
    let event = format!(
        r#"{{
            "type": "invoice.paid",
            "id": "e",
            "subject": "inv-7",
            "time": "2026-01-02T03:04:05+01:00",
            "resourceId": "r",
            "actor": {{"id": "u", "name": "Billing"}},
            "recipients": ["secret"],
            "data": {data}
        }}"#
    );
    acme.publish_raw(event).await.expect_status(202);
    let successful = acme.wait_for_delivery("good", "success", 1).await;
    acme.wait_for_delivery("bad", "failed", 1).await;

    // A viewer reads the event with its data unchanged, and without its deliveries.
    let viewer = server.operator.client_for_user("v", "viewer").await;
    let answer = viewer.get("/api/events/3").await;
    assert!(answer.text.contains(data), "{}", answer.text);
    let listed = viewer.list("/api/events").await;
    assert_eq!(json!(listed), json!([answer.json]));

    // The feed has the same fields, without the data.
    let mut without_data = answer.json;
    without_data.as_object_mut().unwrap().remove("data");
    let expected = json!({
        "sequence": 3,
        "id": "e",
        "source": "urn:tidings",
        "type": "invoice.paid",
        "time": "2026-01-02T03:04:05+01:00",
        "receivedAt": "2026-07-18T10:00:00.000Z",
        "subject": "inv-7",
        "organization": {"id": "acme", "name": "acme", "slug": "acme"},
        "resource": {"id": "r", "name": "Sales", "a": 1},
        "actor": {"type": "system", "id": "u", "name": "Billing", "email": null, "address": null},
        "summary": "Invoice paid: inv-7, by Billing.",
    });
    assert_eq!(without_data, expected);
    assert_eq!(acme.list("/api/feed").await, [expected]);

    // The operator also reads its deliveries.
    let event = acme.get("/api/events/3").await.expect_status(200);
    let deliveries = event["deliveries"].as_array().unwrap();
    assert_eq!(
        field_values(deliveries, "endpointId"),
        json!(["good", "bad"])
    );
    assert_eq!(
        field_values(deliveries, "status"),
        json!(["success", "failed"])
    );
    assert_eq!(deliveries[0]["id"], successful["id"]);
    assert_eq!(deliveries[0]["eventId"], "e");

    // Event 1 is a system event, which a viewer may not see, and the others do not exist.
    for sequence in ["1", "4", "x"] {
        let answer = viewer.get(&format!("/api/events/{sequence}")).await;
        answer.expect_problem(404, "not_found");
    }
}

#[tokio::test]
async fn a_long_poll_is_answered_by_the_next_match_or_empty_at_its_time_or_at_shutdown() {
    let server = TestServer::start("").await;
    let start_poll = |query: &str| {
        let acme = server.acme.clone();
        let path = format!("/api/events?after=0&{query}");
        tokio::spawn(async move { acme.get(&path).await.expect_status(200) })
    };
    let matching_poll = start_poll("wait=30&type=wanted");
    let unmatched_poll = start_poll("wait=30&type=never");

    // An event that does not match ends no poll.
    server.acme.publish("other").await;
    let timed_out = start_poll("wait=1&type=none").await.unwrap();
    assert_eq!(
        timed_out,
        json!({"data": [], "hasMore": false, "nextCursor": null, "lastSequence": 1})
    );
    assert!(!matching_poll.is_finished());

    server.acme.publish("wanted").await;
    let page = matching_poll.await.unwrap();
    assert_eq!(page["data"][0]["type"], "wanted");
    assert_eq!(page["lastSequence"], 2);

    server.stop().await;
    assert_eq!(unmatched_poll.await.unwrap()["data"], json!([]));
}

/// Moves the clock a minute at a time, so that retention runs, until only the events `kept` are
/// left.
async fn advance_until_only_kept(server: &TestServer, kept: &[i64]) {
    eventually("retention", async || {
        server.advance_secs(60);
        let events = server.acme.list("/api/events").await;
        (sequences(&events) == kept).then_some(())
    })
    .await;
}

/// Checks that a read is gone if it would miss an event before `oldest`, and otherwise gives the
/// events `kept`.
async fn assert_stream_begins_at(server: &TestServer, oldest: i64, kept: &[i64]) {
    for route in ["events", "events/stream"] {
        let path = format!("/api/{route}?after={}", oldest - 2);
        let gone = server.acme.get(&path).await;
        gone.expect_problem(410, "cursor_expired");
        assert_eq!(gone["oldestSequence"], oldest);
    }

    // Position 0 never expires: it asks for whatever is kept.
    for after in [0, oldest - 1] {
        let path = format!("/api/events?after={after}");
        assert_eq!(sequences(&server.acme.list(&path).await), kept);
    }
}

#[tokio::test]
async fn a_position_that_retention_has_passed_is_gone() {
    let server = TestServer::start("retention = '1h'").await;
    server.acme.publish_many(3).await;
    server.wait_for_readers().await;
    server.advance_secs(1800);
    server.acme.publish("t").await;

    advance_until_only_kept(&server, &[4]).await;
    assert_stream_begins_at(&server, 4, &[4]).await;

    server.wait_for_readers().await;
    server.advance_secs(1800);
    advance_until_only_kept(&server, &[]).await;
    assert_stream_begins_at(&server, 5, &[]).await;
}

#[tokio::test]
async fn a_page_stops_early_at_8_mib() {
    let server = TestServer::start("").await;
    let large_event = json!({"type": "t", "data": "a".repeat(1_000_000)});
    let batch = json!(vec![large_event; 9]);
    server
        .acme
        .post("/api/events", batch)
        .await
        .expect_status(202);

    let page = server
        .acme
        .get("/api/events?after=0")
        .await
        .expect_status(200);

    assert_eq!(page["hasMore"], true);
    assert_eq!(page["lastSequence"], 8);
}

#[tokio::test]
async fn a_bad_parameter_is_named() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    acme.publish_many(2).await;
    let newest_first = acme.get("/api/events?limit=1").await;
    let cursor_of_other_direction =
        format!("after=0&cursor={}", as_str(&newest_first["nextCursor"]));

    for (query, field) in [
        ("after=-1", "after"),
        ("after=3", "after"),
        ("after=9223372036854775807", "after"),
        ("after=0&wait=31", "wait"),
        ("wait=1", "wait"),
        ("id=%00", "id"),
        (&cursor_of_other_direction, "cursor"),
    ] {
        let answer = acme.get(&format!("/api/events?{query}")).await;
        answer.expect_invalid(field);
    }

    for route in [
        "events?",
        "feed?",
        "search?q=a&",
        "inbox?userId=u&",
        "audit?",
        "audit/export?",
        "events/stream?",
    ] {
        for (field, value) in [
            ("since", "yesterday"),
            ("type", "a*"),
            ("subject", "%00"),
            ("resourceId", "a/b"),
            ("cursor", "x"),
        ] {
            let answer = acme.get(&format!("/api/{route}{field}={value}")).await;
            answer.expect_invalid(field);
        }
    }

    let resuming = acme.with_header("last-event-id", "x");
    let answer = resuming.get("/api/events/stream").await;
    answer.expect_invalid("Last-Event-ID");
}
