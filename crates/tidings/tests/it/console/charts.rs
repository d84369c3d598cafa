//! What the console shows about deliveries: the charts of attempts, an endpoint's health, and its
//! history.

use serde_json::json;

use super::{Browser, assert_contains};
use crate::harness::{Reply, TestServer, eventually};

/// Waits until the chart on the page at `path` has these totals.
async fn wait_for_totals(browser: &Browser, path: &str, successes: u32, failures: u32) {
    let totals = [
        format!(">{successes} succeeded<"),
        format!(">{failures} failed<"),
    ];

    eventually(&format!("{totals:?} on {path}"), async || {
        let page = browser.page(path).await;
        let has_totals = totals.iter().all(|total| page.contains(total));
        has_totals.then_some(())
    })
    .await;
}

#[tokio::test]
async fn attempts_are_counted_by_endpoint_and_overall_and_outlast_a_restart_but_not_retention() {
    let server = TestServer::start("").await;
    let _good = server.add_receiver("good", Reply::Status(204)).await;
    let bad = server.add_receiver("bad", Reply::Status(500)).await;
    let no_retries = json!({"retry": {"delaysSeconds": []}});
    server.acme.update_endpoint("bad", no_retries).await;
    server.acme.publish_many(3).await;
    server.acme.wait_for_deliveries("bad", "exhausted", 3).await;
    server.acme.wait_for_deliveries("good", "success", 3).await;

    let server = server.restart("").await;
    server.advance_secs(2 * 3600);
    bad.set_reply(Reply::Status(204));
    server.acme.publish("t").await;

    let operator = Browser::for_operator(&server).await;
    wait_for_totals(&operator, "/o/acme/endpoints/bad?reach=hour", 1, 0).await;
    for period in ["day", "week", "month"] {
        let path = format!("/o/acme/endpoints/bad?reach={period}");
        wait_for_totals(&operator, &path, 1, 3).await;
    }
    wait_for_totals(&operator, "/o/acme/endpoints/good", 4, 0).await;
    wait_for_totals(&operator, "/operator/overview?reach=day", 5, 3).await;

    server.advance_secs(31 * 86_400);
    eventually("the sweep", async || {
        server.advance_secs(60);
        (server.count_rows("activity") == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_failing_endpoint_says_why_until_it_works_again() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "admin").await;
    let no_retries = json!({"retry": {"delaysSeconds": []}});
    server.acme.update_endpoint("e", no_retries).await;

    for (reply, explanation) in [
        (Reply::Status(401), "Your server refuses our requests"),
        (
            Reply::Redirect(308, "/other".into()),
            "Your server redirects the request",
        ),
        (Reply::Status(503), "Your server is down or overloaded"),
        (Reply::Status(204), "Some deliveries were given up"),
        (Reply::Status(410), "We have stopped sending"),
    ] {
        receiver.set_reply(reply);
        server.acme.publish("t").await;

        eventually(explanation, async || {
            let page = user.page("/o/acme/endpoints/e").await;
            page.contains(explanation).then_some(())
        })
        .await;
    }

    let operator = Browser::for_operator(&server).await;
    let page = operator.page("/operator/endpoints").await;
    assert_contains(&page, "The endpoint answered 410 Gone");

    server
        .acme
        .delete("/api/webhooks/e")
        .await
        .expect_status(204);
    eventually("the erasure", async || {
        server.advance_secs(1);
        (server.count_rows("failures") == 0).then_some(())
    })
    .await;
}

/// Returns the path of the link to a list's next page, if there is one.
fn next_page_path(page: &str) -> Option<String> {
    let (_, rest) = page.split_once(r#"rel="next" href="/console"#)?;
    let (path, _) = rest.split_once('"').unwrap();
    Some(path.replace("&#38;", "&"))
}

#[tokio::test]
async fn a_filter_looks_through_a_long_history_in_parts_and_a_long_backlog_is_not_fully_counted() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "member").await;
    server
        .acme
        .update_endpoint("e", json!({"paused": true}))
        .await;
    for _ in 0..20 {
        server.acme.publish("rare").await;
        server.acme.publish_many(1000).await;
    }

    assert_contains(&user.page("/o/acme/endpoints").await, ">1,000+<");
    assert_contains(&user.page("/o/acme/endpoints/e").await, "10,000+");

    let mut matches_by_page = Vec::new();
    let mut next_path = Some("/o/acme/endpoints/e/deliveries?eventType=rare".to_owned());
    while let Some(path) = next_path {
        let page = user.page(&path).await;
        matches_by_page.push(page.matches("<code>rare</code>").count());
        next_path = next_page_path(&page);
    }
    assert_eq!(matches_by_page, [19, 1]);
}

#[tokio::test]
async fn a_day_of_the_chart_is_a_day_of_the_calendar() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;

    // The events are published at 10:00 and 23:00 on 18 July, and at 01:00 on 19 July.
    let mut total = 0;
    for (count, hours_until_next) in [(1, 13), (2, 2), (4, 0)] {
        server.acme.publish_many(count).await;
        total += count;
        server.acme.wait_for_deliveries("e", "success", total).await;
        server.advance_secs(hours_until_next * 3600);
    }

    let operator = Browser::for_operator(&server).await;
    let path = "/o/acme/endpoints/e?reach=month";
    wait_for_totals(&operator, path, 7, 0).await;
    let page = operator.page(path).await;
    assert_contains(&page, "18 Jul: 3 succeeded");
    assert_contains(&page, "19 Jul: 4 succeeded");
}

#[tokio::test]
async fn an_endpoint_is_healthy_only_once_its_present_url_has_worked() {
    let server = TestServer::start("").await;
    let receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "member").await;

    for round in [1, 2] {
        let new_url = receiver.url(&format!("/{round}"));
        server
            .acme
            .update_endpoint("e", json!({"url": new_url}))
            .await;
        assert_contains(&user.page("/o/acme/endpoints").await, ">Not tried ");

        server.acme.publish("t").await;
        server.acme.wait_for_deliveries("e", "success", round).await;
        assert_contains(&user.page("/o/acme/endpoints").await, ">Healthy<");
    }
}

#[tokio::test]
async fn the_failure_of_a_system_event_needs_the_scope_that_the_event_does() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(500)).await;
    let system_events = json!({"eventTypes": ["system.endpoint.*"]});
    server.acme.update_endpoint("e", system_events).await;
    server.acme.wait_for_delivery("e", "failed", 1).await;

    for (role, is_shown) in [("admin", true), ("member", false)] {
        let user = Browser::for_user(&server, role).await;
        let page = user.page("/o/acme/endpoints/e").await;

        assert_eq!(page.contains("answered 500"), is_shown);
    }
}
