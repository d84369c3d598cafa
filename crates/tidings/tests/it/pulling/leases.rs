//! A lease is an attempt, and its receipt settles it.

use std::collections::BTreeSet;

use serde_json::json;

use super::{SETTINGS, start};
use crate::harness::{eventually, field_values, sequences};

#[tokio::test]
async fn a_delivery_is_handed_out_once_as_history_shows_it_and_an_ack_ends_it() {
    let (server, worker) = start(json!({})).await;
    let body =
        r#"{"id":"e1","type":"t","data":{"b":1,"a":1.10,"n":123456789012345678901234567890}}"#;
    server.acme.publish_raw(body).await.expect_status(202);

    let answer = worker.call("receive", json!({})).await;
    assert!(
        answer
            .text
            .contains(r#"{"b":1,"a":1.10,"n":123456789012345678901234567890}"#)
    );
    let leased = answer["data"][0].clone();
    let pending = server.acme.wait_for_delivery("a", "pending", 0).await;
    let expected = json!({
        "receipt": leased["receipt"], "deliveryId": pending["id"], "eventId": "e1", "type": "t", "sequence": 2,
        "attempt": 1, "leaseEndsAt": "2026-07-18T10:01:00.000Z", "payload": pending["payload"],
    });
    assert_eq!(leased, expected);
    assert_eq!(pending["leaseEndsAt"], leased["leaseEndsAt"]);
    assert!(worker.take().await.is_empty());

    server.advance_secs(3);
    let leased = [leased];
    worker.ack(&leased).await;
    worker.ack(&leased).await;

    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
    let attempt = json!({"url": null, "startedAt": "2026-07-18T10:00:00.000Z", "durationMs": 3000,
                         "responseCode": null, "responseBody": null, "error": null});
    assert_eq!(delivery["attempts"], json!([attempt]));
    assert_eq!(worker.settle("nack", &leased, json!({})).await, 1);
    assert_eq!(
        server
            .acme
            .metric("attempts_total{result=\"success\"}")
            .await,
        1.0
    );
    assert_eq!(server.count_rows("leases"), 0);
}

#[tokio::test]
async fn rejections_and_timeouts_follow_the_retry_schedule_to_exhaustion() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish("t").await;

    let first = worker.take().await;
    for _ in 0..2 {
        assert_eq!(
            worker
                .settle("nack", &first, json!({"error": "No\u{0}pe\n  at line 1"}))
                .await,
            0
        );
    }
    let failed = server.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(
        (&failed["errorCode"], &failed["lastError"]),
        (&json!("rejected"), &json!("No\u{fffd}pe\n  at line 1"))
    );
    server.advance_secs(9);
    assert!(worker.take().await.is_empty());

    // The second lease runs out, with no worker asking.
    server.advance_secs(3);
    let second = worker.receive(json!({"leaseSeconds": 5})).await;
    assert_eq!(second[0]["attempt"], 2);
    server.advance_secs(6);
    let failed = server.acme.wait_for_delivery("a", "failed", 2).await;
    assert_eq!(
        (&failed["errorCode"], &failed["attempts"][1]["durationMs"]),
        (&json!("timeout"), &json!(5000))
    );

    server.advance_secs(22);
    let third = worker.take().await;
    assert_eq!(worker.settle("ack", &second, json!({})).await, 1);
    assert_eq!(
        worker
            .settle(
                "nack",
                &third,
                json!({"error": "Ada's address", "delaySeconds": 1})
            )
            .await,
        0
    );
    server.acme.wait_for_delivery("a", "exhausted", 3).await;
    assert_eq!(worker.settle("ack", &third, json!({})).await, 1);

    // What a worker has said may quote the event, so no other event repeats it.
    let reports = server
        .acme
        .list("/api/events?type=system.delivery.exhausted")
        .await;
    assert_eq!(
        reports[0]["data"]["lastError"],
        "A worker rejected the delivery"
    );
}

#[tokio::test]
async fn a_body_that_is_not_json_comes_in_base64_with_its_content_type() {
    let (server, worker) = start(json!({"format": "raw"})).await;
    let event = json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t", "datacontenttype": "image/png", "data_base64": "AAEC"});
    let publisher = server
        .acme
        .with_header("content-type", "application/cloudevents+json");
    publisher
        .post("/api/events", event)
        .await
        .expect_status(202);

    let leased = worker.take().await.remove(0);

    let body = json!([
        leased["payload"],
        leased["payloadBase64"],
        leased["contentType"]
    ]);
    assert_eq!(body, json!([null, "AAEC", "image/png"]));
}

#[tokio::test]
async fn a_nack_may_choose_its_own_delay() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish_many(2).await;
    let leased = worker.take().await;

    worker
        .settle("nack", &leased[..1], json!({"delaySeconds": 500}))
        .await;
    worker
        .settle("nack", &leased[1..], json!({"delaySeconds": 0}))
        .await;

    let at_once = worker.take().await;
    assert_eq!(sequences(&at_once), [3]);
    worker.ack(&at_once).await;
    server.advance_secs(499);
    assert!(worker.take().await.is_empty());
    server.advance_secs(1);
    assert_eq!(sequences(&worker.take().await), [2]);
}

#[tokio::test]
async fn a_late_ack_or_extension_counts_until_the_delivery_is_handed_out_again() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish_many(2).await;
    let leased = worker.receive(json!({"leaseSeconds": 1})).await;
    server.advance_secs(2);
    server.acme.wait_for_deliveries("a", "failed", 2).await;

    worker.ack(&leased[..1]).await;
    assert_eq!(
        worker
            .settle("extend", &leased[1..], json!({"leaseSeconds": 100}))
            .await,
        0
    );
    server.advance_secs(99);
    assert!(worker.take().await.is_empty());
    worker.ack(&leased[1..]).await;

    server.acme.wait_for_deliveries("a", "success", 2).await;
    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(
        field_values(delivery["attempts"].as_array().unwrap(), "error"),
        json!([null])
    );
    assert_eq!(delivery["attempts"][0]["durationMs"], 101_000);
    assert_eq!(
        server.acme.get_endpoint("a").await["health"]["failingSince"],
        json!(null)
    );
}

#[tokio::test]
async fn a_late_ack_counts_even_if_its_timeout_has_exhausted_the_delivery() {
    let (server, worker) = start(json!({"retry": {"delaysSeconds": []}})).await;
    server.acme.publish("t").await;
    let leased = worker.receive(json!({"leaseSeconds": 1})).await;
    server.advance_secs(2);
    server.acme.wait_for_delivery("a", "exhausted", 1).await;
    assert_eq!(worker.settle("extend", &leased, json!({})).await, 1);

    worker.ack(&leased).await;

    let delivery = server.acme.wait_for_delivery("a", "success", 1).await;
    assert_eq!(
        json!([delivery["lastError"], delivery["attempts"][0]["error"]]),
        json!([null, null])
    );
}

#[tokio::test]
async fn an_extended_lease_survives_a_restart() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish("t").await;
    let leased = worker.receive(json!({"leaseSeconds": 5})).await;
    server.advance_secs(4);
    assert_eq!(
        worker
            .settle("extend", &leased, json!({"leaseSeconds": 600}))
            .await,
        0
    );

    let server = server.restart(SETTINGS).await;
    let worker = worker.at(&server.operator);
    server.advance_secs(599);

    assert!(worker.take().await.is_empty());
    worker.ack(&leased).await;
    server.acme.wait_for_delivery("a", "success", 1).await;
}

#[tokio::test]
async fn the_delay_of_a_late_nack_survives_a_restart() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish("t").await;
    let leased = worker.receive(json!({"leaseSeconds": 1})).await;
    server.advance_secs(2);
    server.acme.wait_for_delivery("a", "failed", 1).await;
    assert_eq!(
        worker
            .settle("nack", &leased, json!({"delaySeconds": 86_400}))
            .await,
        0
    );

    let server = server.restart(SETTINGS).await;
    server.advance_secs(3600);
    server.wait_for_due_work().await;

    assert!(worker.at(&server.operator).take().await.is_empty());
    assert_eq!(server.count_rows("waiting WHERE retry_delay = 86400000"), 1);
}

#[tokio::test]
async fn a_clock_that_is_set_back_lengthens_no_lease() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish("t").await;
    worker.receive(json!({"leaseSeconds": 100})).await;
    let lease_is_moved = format!("leases WHERE ends_at < {}", server.now().0);

    server.step_wall_clock(-86_400);
    eventually("the correction", async || {
        server.advance_secs(1);
        (server.count_rows(&lease_is_moved) == 1).then_some(())
    })
    .await;

    server.advance_secs(101);
    server.acme.wait_for_delivery("a", "failed", 1).await;
}

#[tokio::test]
async fn workers_that_ask_together_never_get_the_same_delivery() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish_many(1000).await;

    let work = async || {
        let mut all = Vec::new();
        loop {
            let leased = worker.receive(json!({"max": 7})).await;
            if leased.is_empty() {
                return all;
            }
            assert!(sequences(&leased).is_sorted());
            worker.ack(&leased).await;
            all.extend(sequences(&leased));
        }
    };
    let all = futures_util::future::join_all((0..12).map(|_| work()))
        .await
        .concat();

    assert_eq!(all.len(), 1000);
    assert_eq!(BTreeSet::from_iter(all), BTreeSet::from_iter(2..=1001));
}

#[tokio::test]
async fn a_delivery_that_ends_under_its_lease_makes_the_receipt_stale() {
    let (server, worker) = start(json!({})).await;
    server
        .acme
        .publish_event(json!({"type": "t", "subject": "ada"}))
        .await;
    server.acme.publish("t").await;
    let leased = worker.take().await;

    server.acme.erase(json!({"subject": "ada"})).await;
    assert_eq!(
        worker
            .settle("nack", &leased[..1], json!({"error": "Of Ada"}))
            .await,
        1
    );
    server
        .acme
        .update_endpoint("a", json!({"active": false}))
        .await;
    assert_eq!(worker.settle("ack", &leased[1..], json!({})).await, 1);

    let exhausted = server.acme.wait_for_deliveries("a", "exhausted", 2).await;
    assert_eq!(
        field_values(&exhausted, "errorCode"),
        json!(["endpoint_inactive", "erased"])
    );
    assert_eq!(server.count_rows("leases"), 0);
}

#[tokio::test]
async fn bad_requests_name_their_fields_and_change_nothing() {
    let (server, worker) = start(json!({})).await;
    server.acme.publish("t").await;

    for (field, value) in [
        ("max", 0),
        ("max", 101),
        ("waitSeconds", 31),
        ("leaseSeconds", 0),
        ("leaseSeconds", 43_201),
    ] {
        worker
            .call("receive", json!({field: value}))
            .await
            .expect_invalid(field);
    }
    let leased = worker.take().await;
    let receipt = &leased[0]["receipt"];
    worker
        .call("ack", json!({}))
        .await
        .expect_invalid("receipts");
    let with_an_id = json!({"receipts": [receipt, leased[0]["deliveryId"]]});
    assert!(
        worker
            .call("ack", with_an_id)
            .await
            .expect_invalid("receipts")
            .contains("`receipt`")
    );
    worker
        .call("ack", json!({"receipts": vec![receipt; 1025]}))
        .await
        .expect_invalid("receipts");
    worker
        .call(
            "nack",
            json!({"receipts": [receipt], "delaySeconds": 86_401}),
        )
        .await
        .expect_invalid("delaySeconds");

    server.acme.wait_for_delivery("a", "pending", 0).await;
    worker.ack(&[]).await;
    worker.ack(&[leased.clone(), leased].concat()).await;
}
