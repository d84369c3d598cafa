//! The controls on what an endpoint is sent, and when: pausing, order, rate limits and filters.

mod order;
mod order_by_key;
mod rate_limits;

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer};

#[tokio::test]
async fn a_paused_endpoint_holds_its_deliveries_across_a_restart_and_spends_no_attempt() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let endpoint = server
        .acme
        .update_endpoint("a", json!({"paused": true}))
        .await;
    assert_eq!(endpoint["paused"], true);

    let accepted_at = server.now().to_string();
    server.acme.publish_many(3).await;
    server.advance_secs(60);
    let server = server.restart("").await;
    server.wait_for_due_work().await;

    let health = &server.acme.get_endpoint("a").await["health"];
    assert_eq!(receiver.count(), 0);
    assert_eq!(health["waiting"], 3);
    assert_eq!(health["oldestWaitingAt"], accepted_at);

    server
        .acme
        .update_endpoint("a", json!({"paused": false}))
        .await;

    for delivery in server.acme.wait_for_deliveries("a", "success", 3).await {
        assert_eq!(delivery["attemptCount"], 1);
    }
}

#[tokio::test]
async fn a_filter_sees_the_whole_event_and_all_its_pointers_must_match() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = receiver.url("/");
    let resource = json!({"attributes": {"tier": "gold"}});
    acme.put("/api/resources/r?publish=false", resource)
        .await
        .expect_status(201);

    let urgent = json!({"/data/issue/priority/id": ["high", "urgent"], "/actor/type": ["system"]});
    let endpoint = acme
        .create_endpoint("urgent", &url, json!({"filter": urgent}))
        .await;
    assert_eq!(endpoint["filter"], urgent);
    let gold_in_eu = json!({
        "/resource/tier": ["gold"],
        "/organization/id": ["acme"],
        "/extensions/region": ["eu"],
    });
    acme.create_endpoint("other", &url, json!({"filter": gold_in_eu}))
        .await;

    let issue = |priority| json!({"issue": {"priority": {"id": priority}}});
    let cloud_event_in_eu = json!({
        "specversion": "1.0",
        "id": "1",
        "source": "s",
        "type": "t",
        "resourceid": "r",
        "region": "eu",
    });
    for (event, deliveries) in [
        (json!({"type": "t", "data": issue("urgent")}), 1),
        (json!({"type": "t", "data": issue("low")}), 0),
        (
            json!({"type": "t", "data": issue("high"), "actor": {"type": "user"}}),
            0,
        ),
        (json!({"type": "t", "data": "text"}), 0),
        (json!({"type": "t", "resourceId": "r"}), 0),
        (cloud_event_in_eu, 1),
    ] {
        let accepted = acme
            .post("/api/events", event.clone())
            .await
            .expect_status(202);
        assert_eq!(accepted["deliveries"], deliveries, "{event}");
    }

    acme.update_endpoint("urgent", json!({"filter": null}))
        .await;
    assert_eq!(acme.publish("t").await["deliveries"], 1);
}

#[tokio::test]
async fn a_bad_control_is_rejected_with_its_field() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("a", Reply::Status(204)).await;
    let eleven_pointers: serde_json::Map<_, _> = (0..11)
        .map(|number| (format!("/data/{number}"), json!([1])))
        .collect();

    for (field, value, message) in [
        ("filter", json!({"data.status": ["a"]}), "JSON pointer"),
        ("filter", json!({"/status": ["a"]}), "/data"),
        ("filter", json!({"/data/a~b": ["a"]}), "~0"),
        ("filter", json!({"/data".repeat(13): [1]}), "12 levels"),
        ("filter", json!({"/data/a": "a"}), "array"),
        ("filter", json!({"/data/a": []}), "array"),
        ("filter", json!({"/data/a": [{"b": 1}]}), "only strings"),
        ("filter", eleven_pointers.into(), "10 pointers"),
        ("filter", json!(["/data/a"]), ""),
        ("rateLimitPerSecond", json!(0), "from 1"),
        ("rateLimitPerSecond", json!(-1), ""),
        ("rateLimitPerSecond", json!(0.5), ""),
        ("ordered", json!("yes"), ""),
    ] {
        let change = json!({field: value});
        let answer = server.acme.patch("/api/webhooks/a", change).await;

        let error = answer.expect_invalid(field);
        assert!(error.contains(message), "{value}: {error}");
    }
}
