//! Metrics, logs and traces.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::{Api, Installation, OPERATOR_KEY, Receiver, Reply, Rig, SECRET, eventually};

const PARENT: &str = "00-5f1c0e8a9b7d4c3e8f2a6b1d0c9e7a55-1a2b3c4d5e6f7081-01";

async fn series(api: &Api) -> BTreeSet<String> {
    let scrape = api.get("/metrics").await.text;
    let lines = scrape
        .lines()
        .filter(|line| !line.starts_with('#') && !line.contains("http_responses"));
    lines
        .map(|line| line.rsplit_once(' ').unwrap().0.into())
        .collect()
}

#[tokio::test]
async fn metrics_count_what_happened_and_do_not_grow_with_customers() {
    let rig = Rig::start("retry_delays = ['1h']").await;
    let (operator, before) = (&rig.operator, series(&rig.operator).await);
    let _receivers = (
        rig.receiver("good", Reply::Status(204)).await,
        rig.receiver("bad", Reply::Status(500)).await,
    );
    rig.acme.edit("good", json!({"paused": true})).await;
    let accepted = operator.metric("events_accepted_total").await;
    rig.acme.publish_many(3).await;
    rig.acme.count_reaches("bad", "failed", 3).await;
    rig.advance(20);
    rig.acme.edit("good", json!({"paused": false})).await;
    rig.acme.count_reaches("good", "success", 3).await;
    rig.until_read().await;

    for (series, expected) in [
        ("events_accepted_total", accepted + 4.0),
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
        eventually(series, async || {
            (operator.metric(series).await == expected).then_some(())
        })
        .await;
    }
    assert!(operator.metric("commit_duration_seconds_count").await >= 3.0);
    rig.advance(4000);
    eventually("the last attempts", async || {
        (operator.metric("deliveries_exhausted_total").await == 3.0).then_some(())
    })
    .await;
    assert_eq!(series(operator).await, before);
}

#[tokio::test]
async fn a_reader_that_is_stuck_shows_and_a_broken_store_is_still_scraped() {
    let rig = Rig::start("").await;
    rig.until_read().await;
    rig.place.run("ALTER TABLE notifications RENAME TO hidden");
    rig.acme
        .post(
            "/api/events",
            json!(vec![json!({"type": "t", "recipients": ["u"]}); 2]),
        )
        .await
        .is(202);
    rig.advance(90);
    assert_eq!(
        rig.operator
            .metric(r#"reader_lag_events{reader="inbox"}"#)
            .await,
        2.0
    );
    assert_eq!(
        rig.operator
            .metric(r#"reader_lag_seconds{reader="inbox"}"#)
            .await,
        90.0
    );

    assert_eq!(rig.operator.metric("store_up").await, 1.0);
    rig.place.run("ALTER TABLE waiting RENAME TO gone");
    assert_eq!(rig.operator.metric("store_up").await, 0.0);
}

#[tokio::test]
async fn each_line_is_json_and_a_requests_lines_have_its_id() {
    let (installation, receiver) = (
        Installation::new(),
        Receiver::start(Reply::Status(204)).await,
    );
    let mut serve = installation.serve(&[
        "--log-format",
        "json",
        "--allow-http",
        "--allow-network",
        "127.0.0.1",
    ]);
    let server = installation
        .spawn(serve.env("TIDINGS_LOG", "tidings=debug"))
        .await;
    let acme = server.operator.organization("acme").await;
    acme.subscribe("a", &receiver.url("/?token=in-the-url"), json!({}))
        .await;
    acme.publish("t").await;
    acme.delivery("a", "success", 1).await;
    let made_up = acme
        .with("x-request-id", "not plain")
        .get("/console/enter?token=in-the-query")
        .await;
    installation.0.run("ALTER TABLE resources RENAME TO gone");
    let given = acme
        .with("x-request-id", r#"from-"the"-proxy"#)
        .get("/api/resources/r")
        .await;
    assert_eq!(
        (given.status, given.headers["x-request-id"].as_bytes()),
        (500, &br#"from-"the"-proxy"#[..])
    );

    let output = server.output();
    let lines: Vec<Value> = output
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect();
    let of = |id: &str| Vec::from_iter(lines.iter().filter(|line| line["span"]["id"] == id));
    let [failed, answered] = of(r#"from-"the"-proxy"#)[..] else {
        panic!("{output}")
    };
    assert!(
        failed["level"] == "ERROR" && failed["error"].to_string().contains("resources"),
        "{failed}"
    );
    assert_eq!(
        (&answered["route"], &answered["status"]),
        (&json!("/api/resources/{id}"), &json!(500))
    );
    assert_eq!(
        of(made_up.headers["x-request-id"].to_str().unwrap()).len(),
        1
    );
    assert!(
        ![OPERATOR_KEY, SECRET, "in-the-", "not plain"]
            .iter()
            .any(|secret| output.contains(secret)),
        "{output}"
    );
}

#[tokio::test]
async fn an_events_traceparent_goes_with_each_of_its_attempts() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    rig.acme.with("traceparent", PARENT).publish("t").await;
    let retry_time = Rig::retry_time(&rig.acme.delivery("a", "failed", 1).await);
    let rig = rig.restart("").await;
    receiver.reply(Reply::Status(204));
    rig.move_to(retry_time);
    assert!(
        receiver
            .wait_for(2)
            .await
            .iter()
            .all(|request| request.header("traceparent") == PARENT)
    );

    let own = PARENT.replace("1a2b", "ffff");
    let cloud_event =
        json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t", "traceparent": own});
    rig.acme.with("traceparent", PARENT).emit(cloud_event).await;
    assert_eq!(receiver.request(3).await.header("traceparent"), own);

    let no_span = PARENT.replace("1a2b3c4d5e6f7081", "0000000000000000");
    for (number, malformed) in (4..).zip([
        "",
        &PARENT.to_uppercase(),
        &PARENT[..54],
        &format!("{PARENT}-x"),
        &no_span,
    ]) {
        rig.acme.with("traceparent", malformed).publish("t").await;
        assert!(
            !receiver
                .request(number)
                .await
                .headers
                .contains_key("traceparent"),
            "{malformed}"
        );
    }

    rig.acme
        .edit(
            "a",
            json!({"authHeader": {"name": "Traceparent", "value": "the endpoint's own"}}),
        )
        .await;
    rig.acme.with("traceparent", PARENT).publish("t").await;
    assert_eq!(
        Vec::from_iter(receiver.request(9).await.headers.get_all("traceparent")),
        ["the endpoint's own"]
    );
}
