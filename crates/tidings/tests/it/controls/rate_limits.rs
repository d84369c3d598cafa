//! The rate limits of an endpoint and of a plan space attempts out, and drop nothing.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer, eventually};

/// Checks, until `count` requests have arrived, that each half second lets exactly one more
/// through.
async fn assert_two_a_second(server: &TestServer, receiver: &Receiver, count: usize) {
    for sent in 1..=count {
        receiver.wait_for_requests(sent).await;
        server.wait_for_due_work().await;
        assert_eq!(receiver.count(), sent);
        server.advance_to(server.now() + Duration::from_millis(500));
    }
}

#[tokio::test]
async fn an_endpoints_rate_spaces_its_attempts_even_when_its_lane_empties() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"rateLimitPerSecond": 2});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("a", "success", 1).await;

    server.acme.publish_many(20).await;
    assert_two_a_second(&server, &receiver, 4).await;

    let no_limit = json!({"rateLimitPerSecond": null});
    server.acme.update_endpoint("a", no_limit).await;
    server.acme.wait_for_deliveries("a", "success", 21).await;
}

#[tokio::test]
async fn a_plans_rate_counts_over_all_endpoints_and_drops_nothing() {
    let server = TestServer::start("[plans.slow]\ndeliveries_per_minute = 120").await;
    let operator = &server.operator;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let plan = operator.get("/api/plans/slow").await;
    assert_eq!(plan["deliveriesPerMinute"], 120);
    operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .expect_status(200);
    for id in ["a", "b"] {
        server
            .acme
            .create_endpoint(id, &receiver.url("/"), json!({}))
            .await;
    }

    server.acme.publish_many(10).await;
    assert_two_a_second(&server, &receiver, 4).await;

    let zero_limit = json!({"deliveriesPerMinute": 0});
    let answer = operator.put("/api/plans/slow", zero_limit).await;
    answer.expect_invalid("deliveriesPerMinute");

    let no_limit = json!({"deliveriesPerMinute": null});
    operator
        .put("/api/plans/slow", no_limit)
        .await
        .expect_status(200);
    eventually("the rest", async || (receiver.count() == 20).then_some(())).await;
}

/// Pauses the endpoint `a`, and publishes a backlog and then, 50 minutes later, two new events.
/// Unpauses it once the backlog has expired. The clock then stands still, so the rate lets exactly
/// one attempt through.
async fn unpause_behind_an_expired_backlog(server: &TestServer) {
    server
        .acme
        .update_endpoint("a", json!({"paused": true}))
        .await;
    server.acme.publish_many(150).await;
    server.advance_secs(3000);
    server.acme.publish_many(2).await;

    server.advance_secs(599);
    server.wait_for_due_work().await;
    server.advance_secs(1);
    server
        .acme
        .update_endpoint("a", json!({"paused": false}))
        .await;
}

#[tokio::test]
async fn expired_deliveries_spend_none_of_an_endpoints_rate() {
    let server = TestServer::start("retention = '1h'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"rateLimitPerSecond": 2});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;

    unpause_behind_an_expired_backlog(&server).await;

    assert_two_a_second(&server, &receiver, 2).await;
    for delivery in server.acme.wait_for_deliveries("a", "exhausted", 150).await {
        assert_eq!(delivery["errorCode"], "expired");
    }
}

#[tokio::test]
async fn expired_deliveries_spend_none_of_a_plans_rate() {
    let server =
        TestServer::start("retention = '1h'\n[plans.slow]\ndeliveries_per_minute = 120").await;
    server
        .operator
        .put("/api/organizations/acme", json!({"planId": "slow"}))
        .await
        .expect_status(200);
    let receiver = server.add_receiver("a", Reply::Status(204)).await;

    unpause_behind_an_expired_backlog(&server).await;

    assert_two_a_second(&server, &receiver, 2).await;
}
