//! The state that the console shows for an endpoint is the one that sending goes by.

use serde_json::json;

use super::{Browser, assert_badge, assert_contains, text_of};
use crate::harness::{Receiver, Reply, TestServer, as_str};

const SLOW_RETRIES: &str = r#"retry_delays = ["30m"]"#;
const OVERVIEW: &str = "/o/acme/endpoints/e";

#[tokio::test]
async fn a_failing_endpoint_is_still_failing_after_a_pause() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let _receiver = server.add_receiver("e", Reply::Status(502)).await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("e", "failed", 1).await;
    let user = Browser::for_user(&server, "admin").await;

    server
        .acme
        .update_endpoint("e", json!({"paused": true}))
        .await;
    assert_badge(&user.page(OVERVIEW).await, "Paused");
    server
        .acme
        .update_endpoint("e", json!({"paused": false}))
        .await;

    let page = user.page(OVERVIEW).await;
    assert_badge(&page, "Failing");
    assert_contains(&page, "Your server is down or overloaded");
    assert_contains(&text_of(&page), "1 delivery waits for its retry");
}

#[tokio::test]
async fn what_stops_a_whole_organization_shows_on_each_endpoint() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    server.acme.publish("t").await;
    server.acme.wait_for_delivery("e", "success", 1).await;
    let operator = Browser::for_operator(&server).await;
    let no_webhooks = json!({"webhooks": false});
    server
        .operator
        .put("/api/plans/free", no_webhooks)
        .await
        .expect_status(201);

    for (organization, label) in [
        (json!({"suspended": true}), "Suspended"),
        (json!({"suspended": false}), "Healthy"),
        (json!({"planId": "free"}), "Not in the plan"),
    ] {
        server
            .operator
            .put("/api/organizations/acme", organization)
            .await
            .expect_status(200);

        assert_badge(&operator.page(OVERVIEW).await, label);
        let list = operator.page("/operator/endpoints?which=all").await;
        assert_contains(&list, &format!(">{label}<"));
    }
}

#[tokio::test]
async fn the_failure_of_an_earlier_url_is_marked_as_that() {
    let server = TestServer::start("").await;
    let gone = Receiver::start(Reply::Status(410)).await;
    server
        .acme
        .create_endpoint("e", &gone.url("/old?token=hunter2"), json!({}))
        .await;
    server.acme.publish("t").await;
    server.acme.wait_for_deactivation("e").await;
    let user = Browser::for_user(&server, "admin").await;
    assert_contains(
        &user.page(OVERVIEW).await,
        "Your server has nothing at this URL",
    );

    server
        .acme
        .update_endpoint("e", json!({"url": gone.url("/new")}))
        .await;

    let page = user.page(OVERVIEW).await;
    assert_contains(&page, "The previous URL was failing");
    assert_contains(&page.replace("<wbr>", ""), &gone.url("/old<"));
    assert!(!page.contains("Your server has nothing at this URL"));
    assert!(!page.contains("hunter2"));
}

#[tokio::test]
async fn a_resend_during_a_hold_says_until_when_it_is_held() {
    let server = TestServer::start(SLOW_RETRIES).await;
    let _receiver = server
        .add_receiver("e", Reply::RetryAfter(429, "3000"))
        .await;
    server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("e", "failed", 1).await;
    let user = Browser::for_user(&server, "admin").await;
    let path = format!("{OVERVIEW}/deliveries/{}", as_str(&delivery["id"]));

    assert_eq!(
        user.submit(&format!("{path}/resend"), &[]).await.status,
        303
    );

    let text = text_of(&user.page(&path).await);
    assert_contains(&text, "nothing is sent until 18 Jul, 10:50:00");
}

#[tokio::test]
async fn a_member_reads_the_description_the_filter_and_the_exact_delays() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({
        "description": "The billing service",
        "filter": {"/data/plan": ["enterprise"]},
        "retry": {"delaysSeconds": [90, 5400]},
    });
    server
        .acme
        .create_endpoint("e", &receiver.url("/"), fields)
        .await;
    let member = Browser::for_user(&server, "member").await;

    assert_contains(
        &member.page("/o/acme/endpoints").await,
        "The billing service",
    );
    let page = member.page(OVERVIEW).await;
    assert_contains(&page, "enterprise");
    assert_contains(&page, "After 1 min 30 s, 1 h 30 min.");
}
