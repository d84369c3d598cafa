use serde_json::{Value, json};

use crate::rig::{Reply, Rig, text};

fn event_ids(deliveries: &[Value]) -> Vec<&str> {
    deliveries
        .iter()
        .map(|delivery| text(&delivery["eventId"]))
        .collect()
}

#[tokio::test]
async fn a_record_has_the_body_as_sent_and_its_attempts() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Body(200, "thanks".into())).await;
    rig.acme
        .post("/api/events", json!({"type": "t", "id": "e"}))
        .await
        .is(202);
    let request = receiver.request(1).await;

    let mut expected = json!({
        "id": request.header("webhook-id"), "eventId": "e", "eventType": "t", "status": "success", "payload": request.json(),
        "attemptCount": 1, "maxAttempts": 5, "lastError": null, "errorCode": null, "responseCode": 200, "nextRetryAt": null,
        "createdAt": "2026-07-18T10:00:00.000Z",
    });
    assert_eq!(
        rig.acme.count_reaches("a", "success", 1).await,
        [expected.clone()]
    );
    expected["attempts"] = json!([{
        "startedAt": "2026-07-18T10:00:00.000Z", "durationMs": 0, "responseCode": 200, "responseBody": "thanks", "error": null,
    }]);
    assert_eq!(rig.acme.delivery("a", "success", 1).await, expected);

    rig.acme.subscribe("b", &receiver.url("/"), json!({})).await;
    for path in [
        format!("b/deliveries/{}", request.header("webhook-id")),
        "a/deliveries/nonsense".into(),
    ] {
        rig.acme
            .get(&format!("/api/webhooks/{path}"))
            .await
            .is_problem(404, "not_found");
    }
}

#[tokio::test]
async fn waiting_and_ended_deliveries_are_one_list_that_filters_narrow() {
    let rig = Rig::start("retry_delays = ['1h']").await;
    let receiver = rig.receiver("a", Reply::Status(500)).await;
    let publish = async |id, event_type| {
        rig.acme
            .post("/api/events", json!({"id": id, "type": event_type}))
            .await
            .is(202)
    };
    publish("exhausted", "x").await;
    rig.acme.delivery("a", "failed", 1).await;
    rig.advance(7200);
    rig.acme.delivery("a", "exhausted", 2).await;
    publish("failed", "y").await;
    rig.acme.delivery("a", "failed", 1).await;
    rig.advance(60);
    receiver.reply(Reply::Status(204));
    publish("success", "x").await;
    rig.acme.delivery("a", "success", 1).await;
    receiver.reply(Reply::Hang);
    publish("pending", "y").await;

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
        assert_eq!(
            event_ids(&rig.acme.deliveries("a", query).await),
            expected,
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_bad_or_misspelt_parameter_is_named() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("a", Reply::Hang).await;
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
        rig.acme
            .get(&format!("/api/webhooks/a/deliveries?{query}"))
            .await
            .is_invalid(field);
    }
}

#[tokio::test]
async fn a_cursor_gives_each_row_once_while_rows_arrive_and_end_in_one_millisecond() {
    let rig = Rig::start("").await;
    let receiver = rig.receiver("a", Reply::Hang).await;
    let batch: Vec<_> = (0..120)
        .map(|number| json!({"type": "t", "id": number.to_string()}))
        .collect();
    rig.acme.post("/api/events", json!(batch)).await.is(202);
    assert_eq!(rig.acme.deliveries("a", "").await.len(), 50);

    let (mut seen, mut query) = (Vec::new(), String::new());
    loop {
        let page = rig
            .acme
            .get(&format!("/api/webhooks/a/deliveries?limit=30{query}"))
            .await
            .is(200);
        seen.extend(
            event_ids(page["data"].as_array().unwrap())
                .iter()
                .map(|id| id.parse::<u32>().unwrap()),
        );
        assert_eq!(page["hasMore"], seen.len() < 120);
        let Some(cursor) = page["nextCursor"].as_str() else {
            break;
        };
        query = format!("&cursor={cursor}");
        receiver.reply(Reply::Status(204));
        rig.acme.publish("t").await;
    }
    assert!(seen.into_iter().eq((0..120).rev()));
}

#[tokio::test]
async fn a_page_stops_early_at_eight_mebibytes() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("a", Reply::Hang).await;
    rig.acme
        .post(
            "/api/events",
            json!(vec![
                json!({"type": "t", "data": "a".repeat(1_000_000)});
                10
            ]),
        )
        .await
        .is(202);
    let page = rig.acme.get("/api/webhooks/a/deliveries").await;
    assert!(page.text.len() <= 8 << 20 && page["hasMore"] == true);
    let rest = rig
        .acme
        .deliveries("a", &format!("cursor={}", text(&page["nextCursor"])))
        .await;
    assert_eq!((page["data"].as_array().unwrap().len(), rest.len()), (8, 2));
}
