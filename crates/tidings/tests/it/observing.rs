//! Metrics, logs and traces.

use std::collections::BTreeSet;

use http::Method;
use serde_json::{Value, json};
use tidings_core::standard::{self, SigningKey};

use crate::harness::{
    ApiClient, Installation, OPERATOR_KEY, Receiver, Reply, SECRET, TestServer, as_str, eventually,
};

const TRACEPARENT: &str = "00-5f1c0e8a9b7d4c3e8f2a6b1d0c9e7a55-1a2b3c4d5e6f7081-01";

/// Returns the name and labels of every series but those that count HTTP responses.
async fn series_names(api: &ApiClient) -> BTreeSet<String> {
    let scrape = api.get("/metrics").await.text;
    let mut names = BTreeSet::new();
    for line in scrape.lines() {
        if !line.starts_with('#') && !line.contains("http_responses") {
            let (name, _value) = line.rsplit_once(' ').unwrap();
            names.insert(name.to_owned());
        }
    }
    names
}

async fn until_metric_is(api: &ApiClient, series: &str, expected: f64) {
    eventually(series, async || {
        (api.metric(series).await == expected).then_some(())
    })
    .await;
}

#[tokio::test]
async fn metrics_count_what_happened_and_do_not_grow_with_customers() {
    let server = TestServer::start("retry_delays = ['1h']").await;
    let operator = &server.operator;
    let series_before = series_names(operator).await;
    let _good = server.add_receiver("good", Reply::Status(204)).await;
    let _bad = server.add_receiver("bad", Reply::Status(500)).await;
    server
        .acme
        .update_endpoint("good", json!({"paused": true}))
        .await;
    let accepted_before = operator.metric("events_accepted_total").await;

    // Three events fail at one endpoint at once, and reach the other after 20 seconds.
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("bad", "failed", 3).await;
    server.advance_secs(20);
    server
        .acme
        .update_endpoint("good", json!({"paused": false}))
        .await;
    server.acme.wait_for_deliveries("good", "success", 3).await;
    server.wait_for_readers().await;

    for (series, expected) in [
        // The fourth event is the system event for the edit.
        ("events_accepted_total", accepted_before + 4.0),
        (r#"attempts_total{result="success"}"#, 3.0),
        (r#"attempts_total{result="http_status"}"#, 3.0),
        (r#"attempts_total{result="timeout"}"#, 0.0),
        ("attempt_duration_seconds_count", 6.0),
        ("delivery_latency_seconds_sum", 60.0),
        ("backlog_deliveries", 3.0),
        ("backlog_oldest_age_seconds", 20.0),
        (r#"reader_lag_events{reader="search"}"#, 0.0),
        ("partitions_held", 64.0),
    ] {
        until_metric_is(operator, series, expected).await;
    }
    assert!(operator.metric("commit_duration_seconds_count").await >= 3.0);

    server.advance_secs(4000);

    until_metric_is(operator, "deliveries_exhausted_total", 3.0).await;
    assert_eq!(series_names(operator).await, series_before);
}

#[tokio::test]
async fn a_reader_that_is_stuck_shows_and_a_broken_store_is_still_scraped() {
    let server = TestServer::start("").await;
    let operator = &server.operator;
    server.wait_for_readers().await;

    // The inbox's reader cannot advance without this table.
    server
        .store
        .execute_sql("ALTER TABLE notifications RENAME TO hidden");
    let event = json!({"type": "t", "recipients": ["u"]});
    let batch = json!(vec![event; 2]);
    server
        .acme
        .post("/api/events", batch)
        .await
        .expect_status(202);
    server.advance_secs(90);

    for (series, expected) in [
        (r#"reader_lag_events{reader="inbox"}"#, 2.0),
        (r#"reader_lag_seconds{reader="inbox"}"#, 90.0),
        ("store_up", 1.0),
    ] {
        assert_eq!(operator.metric(series).await, expected, "{series}");
    }

    server
        .store
        .execute_sql("ALTER TABLE waiting RENAME TO gone");

    assert_eq!(operator.metric("store_up").await, 0.0);
}

#[tokio::test]
async fn a_failure_with_no_metric_of_its_own_is_counted_even_if_the_log_is_off() {
    let installation = Installation::new();
    let mut serve = installation.serve_command(&["--dev"]);
    serve.env("TIDINGS_LOG", "off");
    let server = installation.spawn(&mut serve).await;
    let demo = server.demo();
    demo.get("/api/events/0").await.expect_status(404);
    assert_eq!(demo.metric("errors_logged_total").await, 0.0);

    // The inbox's reader cannot advance without this table.
    installation
        .store
        .execute_sql("ALTER TABLE notifications RENAME TO hidden");
    demo.publish_event(json!({"type": "t", "recipients": ["u"]}))
        .await;

    eventually("the error to be counted", async || {
        (demo.metric("errors_logged_total").await > 0.0).then_some(())
    })
    .await;
    assert!(!server.output().contains("ERROR"));
}

#[tokio::test]
async fn a_sources_refusals_are_counted_by_their_reason() {
    let server = TestServer::start("").await;
    let fields = json!({"name": "Sender", "scheme": "standard", "secret": SECRET});
    let source = server.acme.post("/api/sources", fields).await;
    let path = &as_str(&source["url"])[server.acme.base_url.len()..];
    let unsigned = server.acme.anonymous();

    let body = "no JSON";
    let now = server.now().timestamp().as_second() as u64;
    let key = SigningKey::from_secret(SECRET).unwrap();
    let signature = standard::sign(&[key], "id", now, body.as_bytes());
    let signed = unsigned
        .with_header("webhook-id", "id")
        .with_header("webhook-timestamp", &now.to_string())
        .with_header("webhook-signature", &signature);

    for (api, reason) in [(unsigned, "signature"), (signed, "content")] {
        let series = format!(r#"source_refusals_total{{reason="{reason}"}}"#);
        assert_eq!(server.operator.metric(&series).await, 0.0);
        let response = api.send(Method::POST, path, body).await;
        assert!(response.status >= 400, "{}", response.text);
        assert_eq!(server.operator.metric(&series).await, 1.0);
    }
}

#[tokio::test]
async fn each_log_line_is_json_and_a_requests_lines_have_its_id() {
    const GIVEN_ID: &str = r#"from-"the"-proxy"#;
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let mut serve = installation.serve_command(&[
        "--log-format",
        "json",
        "--allow-http",
        "--allow-network",
        "127.0.0.1",
    ]);
    serve.env("TIDINGS_LOG", "tidings=debug");
    let server = installation.spawn(&mut serve).await;
    let acme = server.operator.create_organization("acme").await;
    let url = receiver.url("/?token=in-the-url");
    acme.create_endpoint("a", &url, json!({})).await;
    acme.publish("t").await;
    acme.wait_for_delivery("a", "success", 1).await;

    // The server replaces a request id that it does not accept.
    let with_bad_id = acme.with_header("x-request-id", "not plain");
    let answer = with_bad_id.get("/console/enter?token=in-the-query").await;
    let generated_id = answer.headers["x-request-id"].to_str().unwrap();

    // This request keeps its id, and fails in the store.
    installation
        .store
        .execute_sql("ALTER TABLE resources RENAME TO gone");
    let with_good_id = acme.with_header("x-request-id", GIVEN_ID);
    let failure = with_good_id.get("/api/resources/r").await;
    assert_eq!(failure.status, 500);
    assert_eq!(failure.headers["x-request-id"], GIVEN_ID);

    let log = server.output();
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect();
    let lines_of_request = |id: &str| -> Vec<&Value> {
        lines
            .iter()
            .filter(|line| line["span"]["id"] == id)
            .collect()
    };
    let [error_line, answer_line] = lines_of_request(GIVEN_ID)[..] else {
        panic!("{log}")
    };
    assert_eq!(error_line["level"], "ERROR", "{error_line}");
    let error = error_line["error"].to_string();
    assert!(error.contains("resources"), "{error_line}");
    assert_eq!(answer_line["route"], "/api/resources/{id}");
    assert_eq!(answer_line["status"], 500);
    assert_eq!(lines_of_request(generated_id).len(), 1);

    for unlogged in [OPERATOR_KEY, SECRET, "in-the-", "not plain"] {
        assert!(!log.contains(unlogged), "{log}");
    }
}

#[tokio::test]
async fn an_events_traceparent_goes_with_each_of_its_attempts() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;

    let traced = server.acme.with_header("traceparent", TRACEPARENT);
    traced.publish("t").await;
    let failed = server.acme.wait_for_delivery("a", "failed", 1).await;
    let server = server.restart("").await;
    receiver.set_reply(Reply::Status(204));
    server.advance_to(TestServer::next_retry_time(&failed));

    for request in receiver.wait_for_requests(2).await {
        assert_eq!(request.header("traceparent"), TRACEPARENT);
    }

    // A CloudEvent's own attribute wins over the request's header.
    let traced = server.acme.with_header("traceparent", TRACEPARENT);
    let attribute = TRACEPARENT.replace("1a2b", "ffff");
    let cloud_event = json!({
        "specversion": "1.0",
        "id": "1",
        "source": "s",
        "type": "t",
        "traceparent": attribute,
    });
    traced.publish_event(cloud_event).await;
    assert_eq!(
        receiver.nth_request(3).await.header("traceparent"),
        attribute
    );

    // A malformed header is not passed on.
    let no_span = TRACEPARENT.replace("1a2b3c4d5e6f7081", "0000000000000000");
    let malformed_values = [
        "",
        &TRACEPARENT.to_uppercase(),
        &TRACEPARENT[..54],
        &format!("{TRACEPARENT}-x"),
        &no_span,
    ];
    for (request_number, malformed) in (4..).zip(malformed_values) {
        let publisher = server.acme.with_header("traceparent", malformed);
        publisher.publish("t").await;
        let request = receiver.nth_request(request_number).await;
        assert!(!request.headers.contains_key("traceparent"), "{malformed}");
    }

    // An auth header of the same name is sent in its place.
    let change = json!({"authHeader": {"name": "Traceparent", "value": "the endpoint's own"}});
    server.acme.update_endpoint("a", change).await;
    traced.publish("t").await;
    let request = receiver.nth_request(9).await;
    let values = Vec::from_iter(request.headers.get_all("traceparent"));
    assert_eq!(values, ["the endpoint's own"]);
}
