//! A publish request that is invalid, unreadable or too large is told why, and stores nothing.

use serde_json::json;

use crate::harness::TestServer;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_batch_is_stored_whole_or_not_at_all_and_the_error_names_the_index() {
    let server = TestServer::start("").await;

    for (invalid_event, field) in [
        (json!({"type": "t", "time": "yesterday"}), "[1].time"),
        (
            json!({"type": "t", "resourceId": "never"}),
            "[1].resourceId",
        ),
        (json!(7), "[1]"),
    ] {
        let batch = json!([{"type": "t"}, invalid_event, {"type": "t"}]);
        let answer = server.acme.post("/api/events", batch).await;
        answer.expect_invalid(field);
    }

    assert_eq!(server.count_published(), 0);
}

#[tokio::test]
async fn an_invalid_event_is_rejected_with_its_field_and_stores_nothing() {
    let server = TestServer::start("").await;

    for (event, field, message) in [
        (json!({}), "type", "is required"),
        (json!({"type": 7}), "type", "must be a string"),
        (json!({"type": "a b"}), "type", "visible ASCII"),
        (
            json!({"type": "system.key.created"}),
            "type",
            "Tidings' own",
        ),
        (
            json!({"type": "t", "payload": {}}),
            "payload",
            "not a known field",
        ),
        (
            json!({"type": "t", "time": "yesterday"}),
            "time",
            "RFC 3339",
        ),
        (json!({"type": "t", "id": ""}), "id", "must not be empty"),
        (
            json!({"type": "t", "id": "ż".repeat(256)}),
            "id",
            "at most 255",
        ),
        (
            json!({"type": "t", "source": "s".repeat(2049)}),
            "source",
            "at most 2048",
        ),
        (json!({"type": "t", "subject": "a\0b"}), "subject", "U+0000"),
        (
            json!({"type": "t", "actor": ["user"]}),
            "actor",
            "must be an object",
        ),
        (
            json!({"type": "t", "actor": {"nmae": "x"}}),
            "actor.nmae",
            "not a known field",
        ),
        (
            json!({"type": "t", "recipients": vec!["u"; 1001]}),
            "recipients",
            "1,000",
        ),
        (
            json!({"type": "t", "mailboxId": "never"}),
            "mailboxId",
            "does not exist",
        ),
        (
            json!({"type": "t", "mailboxId": "a", "resourceId": "b"}),
            "mailboxId",
            "the same",
        ),
        (json!("t"), "body", "must be an object"),
    ] {
        let answer = server.acme.post("/api/events", event).await;
        let error = answer.expect_invalid(field);
        assert!(error.contains(message), "{field} {error}");
    }

    let repeated_field = r#"{"type":"a","type":"b"}"#;
    let answer = server.acme.publish_raw(repeated_field).await;
    answer.expect_invalid("type");

    assert_eq!(server.count_published(), 0);
}

#[tokio::test]
async fn a_body_that_is_not_json_is_rejected_with_where_it_went_wrong() {
    let server = TestServer::start("").await;
    let acme = &server.acme;

    for (body, message) in [
        (&b""[..], "line 1"),
        (b"{\"type\": \"t\",\n}", "line 2"),
        (b"[{\"type\": \"t\"}", "line 1"),
        (b"{\"type\": \"t\"} {}", "trailing"),
        (b"{\"type\": \"t\", \"data\": \"\xe9\"}", "UTF-8"),
    ] {
        let answer = acme.publish_raw(body).await;
        let detail = answer.expect_problem(400, "unreadable_body");
        assert!(detail.contains(message), "{detail}");
    }

    let event = r#"{"type":"t"}"#;
    let as_form = acme.with_header("content-type", "application/x-www-form-urlencoded");
    let answer = as_form.publish_raw(event).await;
    let detail = answer.expect_problem(415, "unsupported_content_type");
    assert!(detail.contains("application/json"));

    let as_gzip = acme.with_header("content-encoding", "gzip");
    let answer = as_gzip.publish_raw(event).await;
    answer.expect_problem(415, "unsupported_content_type");

    let in_mixed_case = acme.with_header("content-type", "Application/JSON; charset=UTF-8");
    in_mixed_case.publish_raw(event).await.expect_status(202);
}

/// Returns an event whose JSON is exactly `bytes` long.
fn event_of_size(bytes: usize) -> String {
    let without_data = r#"{"type":"t","data":""}"#;
    let data = "a".repeat(bytes - without_data.len());
    format!(r#"{{"type":"t","data":"{data}"}}"#)
}

/// Returns an event that is nested `levels` deep, of which the event itself is one.
fn nested_event(levels: usize) -> String {
    let open = "[".repeat(levels - 1);
    let close = "]".repeat(levels - 1);
    format!(r#"{{"type":"t","data":{open}{close}}}"#)
}

#[tokio::test]
async fn each_limit_accepts_its_last_value_and_rejects_the_next() {
    let server = TestServer::start("").await;
    let acme = &server.acme;

    // An event may have 1 MiB, whether it is alone or in a batch.
    acme.publish_raw(event_of_size(MIB))
        .await
        .expect_status(202);
    let answer = acme.publish_raw(event_of_size(MIB + 1)).await;
    answer.expect_problem(413, "too_large");
    let batch = format!("[{},{}]", event_of_size(30), event_of_size(MIB + 1));
    let detail = acme
        .publish_raw(batch)
        .await
        .expect_problem(413, "too_large");
    assert!(detail.contains("index 1"), "{detail}");

    // A batch may have 16 MiB, which this one passes by its brackets and commas.
    let batch = format!("[{}]", vec![event_of_size(MIB); 16].join(","));
    acme.publish_raw(batch)
        .await
        .expect_problem(413, "too_large");

    // A batch may have 1,000 events.
    let batch_of = |count| json!(vec![json!({"type": "t"}); count]);
    acme.post("/api/events", batch_of(1000))
        .await
        .expect_status(202);
    let answer = acme.post("/api/events", batch_of(1001)).await;
    answer.expect_problem(413, "too_large");

    // An event may be 100 levels deep.
    acme.publish_raw(nested_event(100)).await.expect_status(202);
    for levels in [101, 100_000] {
        let answer = acme.publish_raw(nested_event(levels)).await;
        answer.expect_invalid("data");
    }

    // A request to create an endpoint may have 256 KiB.
    let endpoint = json!({"description": "a".repeat(256 << 10)});
    let answer = acme.post("/api/webhooks", endpoint).await;
    answer.expect_problem(413, "too_large");

    assert_eq!(server.count_published(), 1002);
}
