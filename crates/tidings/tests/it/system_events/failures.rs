//! The `system.` events that report failing receivers: exhausted deliveries, and endpoints that
//! Tidings has deactivated.

use serde_json::{Value, json};

use super::{operator_organization, system_events};
use crate::harness::{Receiver, Reply, TestServer, as_str, eventually, field_values};

#[tokio::test]
async fn an_exhausted_delivery_is_reported_once_also_to_the_operator_and_a_failing_report_is_not() {
    let server = TestServer::start("retry_delays = []").await;
    let failing = Receiver::start(Reply::Status(500)).await;
    let operator = operator_organization(&server);
    let reports = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"eventTypes": ["system.delivery.*"]});
    operator
        .create_endpoint("watch", &reports.url("/"), fields)
        .await;
    let fields = json!({"eventTypes": ["t", "system.delivery.exhausted"]});
    server
        .acme
        .create_endpoint("a", &failing.url("/"), fields)
        .await;

    server
        .acme
        .publish_event(json!({"type": "t", "id": "e"}))
        .await;
    let delivery = server
        .acme
        .wait_for_deliveries("a", "exhausted", 2)
        .await
        .remove(1);
    server.acme.resend("a", &delivery).await.expect_status(202);
    failing.wait_for_requests(3).await;
    server.wait_for_due_work().await;

    let expected = json!([{
        "endpoint": {"id": "a", "url": failing.url("/")},
        "count": 1,
        "countIsExact": true,
        "errorCode": "http_status",
        "lastError": delivery["lastError"],
        "organization": {"id": "acme", "name": "acme", "slug": "acme"},
        "delivery": {
            "id": delivery["id"],
            "eventId": "e",
            "eventType": "t",
            "sequence": 2,
            "attemptCount": 1,
            "responseCode": 500,
        },
    }]);
    for api in [&server.acme, &operator] {
        let events = system_events(api, "delivery.*").await;
        assert_eq!(field_values(&events, "data"), expected);
        assert_eq!(
            events[0]["summary"],
            format!("A delivery to {} was given up.", failing.url("/"))
        );
    }
    assert_eq!(reports.nth_request(1).await.json()["data"], expected[0]);
}

#[tokio::test]
async fn a_burst_of_failures_is_ten_events_and_then_one_a_minute_also_across_a_restart() {
    let mut server = TestServer::start("retry_delays = []").await;
    let _receiver = server.add_receiver("a", Reply::Status(500)).await;

    // The first ten failures get an event each. The rest of each burst is counted in one event.
    let mut expected_counts = vec![1; 10];
    for (burst, total_exhausted, counted_together) in [(50, 50, 40), (20, 70, 20)] {
        server.acme.publish_many(burst).await;
        server
            .acme
            .wait_for_deliveries("a", "exhausted", total_exhausted)
            .await;

        server = server.restart("retry_delays = []").await;

        expected_counts.push(counted_together);
        eventually("the event that counts the rest", async || {
            server.advance_secs(10);
            let events = system_events(&server.acme, "delivery.*").await;
            let counts: Value = events
                .iter()
                .map(|event| event["data"]["count"].clone())
                .collect();
            (counts == json!(expected_counts)).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_backlog_that_is_given_up_is_one_event() {
    let server = TestServer::start("[plans.free]\nwebhooks = false").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    for id in ["a", "b", "c"] {
        server
            .acme
            .create_endpoint(id, &receiver.url("/"), json!({"paused": true}))
            .await;
    }
    server.acme.publish_many(50).await;

    server
        .acme
        .update_endpoint("a", json!({"active": false}))
        .await;

    server
        .operator
        .put("/api/organizations/acme", json!({"planId": "free"}))
        .await
        .expect_status(200);
    server
        .operator
        .put("/api/organizations/acme", json!({"planId": null}))
        .await
        .expect_status(200);

    let reported = async || -> Value {
        let events = system_events(&server.acme, "delivery.*").await;
        events
            .iter()
            .map(|event| {
                let data = &event["data"];
                json!([event["subject"], data["count"], data["errorCode"]])
            })
            .collect()
    };
    assert_eq!(
        reported().await,
        json!([["a", 50, "endpoint_inactive"], [null, 100, "plan_required"]])
    );

    server
        .acme
        .delete("/api/webhooks/c")
        .await
        .expect_status(204);
    server.acme.publish_many(1000).await;
    server.acme.publish_many(500).await;
    server.wait_for_readers().await;
    server.advance_secs(30 * 86_400);
    eventually("retention", async || {
        (server.count_published() == 0).then_some(())
    })
    .await;
    assert_eq!(reported().await, json!([["b", 1500, "expired"]]));
}

#[tokio::test]
async fn a_disabled_endpoint_notifies_the_admins_and_the_operator() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(410)).await;

    server.acme.publish("t").await;
    server.acme.wait_for_deactivation("a").await;
    server.wait_for_readers().await;

    let admin = server.operator.client_for_user("u", "admin").await;
    let items = admin.list("/api/inbox").await;
    let title = format!(
        "The endpoint {} was deactivated automatically.",
        receiver.url("/")
    );
    assert_eq!(field_values(&items, "title"), json!([title]));
    assert_eq!(items[0]["tone"], "error");
    assert!(as_str(&items[0]["body"]).starts_with("It answered 410 Gone. Once"));

    let member = server.operator.client_for_user("u", "member").await;
    assert_eq!(member.list("/api/inbox").await.len(), 0);

    // A key without `audit:read` does not see the item, even in an admin's inbox.
    let key = server
        .operator
        .client_with_new_key("acme", &["inbox:manage"])
        .await;
    let inbox = key
        .get("/api/inbox?userId=u&role=admin")
        .await
        .expect_status(200);
    assert_eq!(inbox["data"], json!([]));
    assert_eq!(inbox["unreadCount"], 0);

    let operator_events = system_events(&operator_organization(&server), "endpoint.disabled").await;
    let data = &operator_events[0]["data"];
    assert_eq!(data["organization"]["id"], "acme");
    assert_eq!(data["endpoint"]["disabledReason"], "gone");

    let entries = server
        .acme
        .list("/api/audit?action=system.endpoint.disabled")
        .await;
    assert_eq!(entries[0]["outcome"], "failure");
}
