//! An endpoint's history of deliveries: what each record has, and how the list is filtered and
//! paged.

use serde_json::{Value, json};

use crate::harness::{Reply, TestServer, as_str};

fn event_ids(deliveries: &[Value]) -> Vec<&str> {
    deliveries
        .iter()
        .map(|delivery| as_str(&delivery["eventId"]))
        .collect()
}

#[tokio::test]
async fn a_record_has_the_body_as_sent_and_its_attempts() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let reply = Reply::Body(200, "thanks".into());
    let receiver = server.add_receiver("a", reply).await;

    acme.publish_event(json!({"type": "t", "id": "e"})).await;

    let request = receiver.nth_request(1).await;
    let delivery_id = request.header("webhook-id");
    let mut expected = json!({
        "id": delivery_id,
        "eventId": "e",
        "eventType": "t",
        "status": "success",
        "payload": request.json(),
        "attemptCount": 1,
        "maxAttempts": 5,
        "lastError": null,
        "errorCode": null,
        "responseCode": 200,
        "nextRetryAt": null,
        "createdAt": "2026-07-18T10:00:00.000Z",
    });
    let listed = acme.wait_for_deliveries("a", "success", 1).await;
    assert_eq!(listed, [expected.clone()]);

    // A delivery that is read by its id also has its attempts.
    expected["attempts"] = json!([{
        "url": receiver.url("/"),
        "startedAt": "2026-07-18T10:00:00.000Z",
        "durationMs": 0,
        "responseCode": 200,
        "responseBody": "thanks",
        "error": null,
    }]);
    assert_eq!(acme.wait_for_delivery("a", "success", 1).await, expected);

    acme.create_endpoint("b", &receiver.url("/"), json!({}))
        .await;
    for (endpoint, id) in [("b", delivery_id), ("a", "nonsense")] {
        let path = format!("/api/webhooks/{endpoint}/deliveries/{id}");
        acme.get(&path).await.expect_problem(404, "not_found");
    }
}

#[tokio::test]
async fn waiting_and_ended_deliveries_are_one_list_that_filters_narrow() {
    let server = TestServer::start("retry_delays = ['1h']").await;
    let acme = &server.acme;
    let receiver = server.add_receiver("a", Reply::Status(500)).await;

    // Each event's id is the status that its delivery is left in. This one is published at 10:00.
    acme.publish_event(json!({"id": "exhausted", "type": "x"}))
        .await;
    acme.wait_for_delivery("a", "failed", 1).await;
    server.advance_secs(7200);
    acme.wait_for_delivery("a", "exhausted", 2).await;

    // This one is published at 12:00.
    acme.publish_event(json!({"id": "failed", "type": "y"}))
        .await;
    acme.wait_for_delivery("a", "failed", 1).await;

    // These two are published at 12:01.
    server.advance_secs(60);
    receiver.set_reply(Reply::Status(204));
    acme.publish_event(json!({"id": "success", "type": "x"}))
        .await;
    acme.wait_for_delivery("a", "success", 1).await;
    receiver.set_reply(Reply::Hang);
    acme.publish_event(json!({"id": "pending", "type": "y"}))
        .await;

    for (query, expected) in [
        ("", &["pending", "success", "failed", "exhausted"][..]),
        ("status=pending", &["pending"]),
        ("status=success", &["success"]),
        ("status=failed", &["failed"]),
        ("status=exhausted", &["exhausted"]),
        ("eventType=x", &["success", "exhausted"]),
        ("eventType=x&status=failed", &[]),
        (
            "since=2026-07-18T12:00:00Z",
            &["pending", "success", "failed"],
        ),
        ("since=2026-07-18T12:00:00.0001Z", &["pending", "success"]),
        ("until=2026-07-18T12:00:00Z", &["exhausted"]),
        (
            "since=2026-07-18T13:00:00+02:00&until=2026-07-18T14:01:00%2B02:00",
            &["failed"],
        ),
        ("until=2020-01-01T00:00:00Z", &[]),
        ("limit=2&offset=1", &["success", "failed"]),
        ("offset=4", &[]),
    ] {
        let deliveries = acme.list_deliveries("a", query).await;
        assert_eq!(event_ids(&deliveries), expected, "{query}");
    }
}

#[tokio::test]
async fn a_bad_or_misspelt_parameter_is_named() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("a", Reply::Hang).await;

    for (query, field) in [
        ("limit=0", "limit"),
        ("limit=201", "limit"),
        ("limit=ten", "limit"),
        ("offset=-1", "offset"),
        ("cursor=nonsense", "cursor"),
        ("offset=1&cursor=YmVmb3JlOjE", "offset"),
        ("status=done", "status"),
        ("status=failed&status=success", "status"),
        ("since=yesterday", "since"),
        ("event_type=t", "event_type"),
    ] {
        let path = format!("/api/webhooks/a/deliveries?{query}");
        server.acme.get(&path).await.expect_invalid(field);
    }
}

#[tokio::test]
async fn a_cursor_gives_each_row_once_while_rows_arrive_and_end_in_one_millisecond() {
    const FIRST_PAGE: &str = "/api/webhooks/a/deliveries?limit=30";
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Hang).await;
    let batch = (0..120)
        .map(|number| json!({"type": "t", "id": number.to_string()}))
        .collect();
    server
        .acme
        .post("/api/events", batch)
        .await
        .expect_status(202);
    let default_page = server.acme.list_deliveries("a", "").await;
    assert_eq!(default_page.len(), 50);

    let mut seen: Vec<u32> = Vec::new();
    let mut path = FIRST_PAGE.to_owned();
    loop {
        let page = server.acme.get(&path).await.expect_status(200);
        for id in event_ids(page["data"].as_array().unwrap()) {
            seen.push(id.parse().unwrap());
        }
        assert_eq!(page["hasMore"], seen.len() < 120);
        let Some(cursor) = page["nextCursor"].as_str() else {
            break;
        };
        path = format!("{FIRST_PAGE}&cursor={cursor}");

        // Between pages, waiting deliveries end and a new one arrives.
        receiver.set_reply(Reply::Status(204));
        server.acme.publish("t").await;
    }

    assert_eq!(seen, Vec::from_iter((0..120).rev()));
}

#[tokio::test]
async fn a_page_stops_early_at_eight_mebibytes() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("a", Reply::Hang).await;
    let large_event = json!({"type": "t", "data": "a".repeat(1_000_000)});
    let batch = json!(vec![large_event; 10]);
    server
        .acme
        .post("/api/events", batch)
        .await
        .expect_status(202);

    let page = server.acme.get("/api/webhooks/a/deliveries").await;

    assert!(page.text.len() <= 8 << 20);
    assert_eq!(page["hasMore"], true);
    assert_eq!(page["data"].as_array().unwrap().len(), 8);
    let query = format!("cursor={}", as_str(&page["nextCursor"]));
    assert_eq!(server.acme.list_deliveries("a", &query).await.len(), 2);
}
