//! The console keeps the secret parts of an endpoint's URL, and its header's value, from those who
//! may not have them.

use serde_json::json;

use super::{Browser, assert_contains, shown_field};
use crate::harness::{Reply, TestServer, as_str};

const SETTINGS_PAGE: &str = "/o/acme/endpoints/e/settings";

#[tokio::test]
async fn no_page_shows_a_member_the_secret_parts_of_a_url() {
    let server = TestServer::start("").await;
    let target = "/in/x7Kp2mQ9vB4nR6tZ?code=hush-hush";
    let reply = Reply::Body(404, format!("Cannot POST {target}"));
    let receiver = server.add_receiver("e", reply).await;
    server
        .acme
        .update_endpoint("e", json!({"url": receiver.url(target)}))
        .await;
    let event = server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("e", "failed", 1).await;
    let event_page = format!("events/{}", event["sequence"]);
    let delivery_page = format!("endpoints/e/deliveries/{}", as_str(&delivery["id"]));

    let member = Browser::for_user(&server, "member").await;
    for path in [
        "endpoints",
        "endpoints/e",
        "endpoints/e/deliveries",
        "endpoints/e/replays",
        &delivery_page,
    ] {
        let page = member.page(&format!("/o/acme/{path}")).await;
        assert_contains(&page, "code=***");
        assert!(!page.contains("x7Kp2mQ9vB4nR6tZ"), "{path}: {page}");
        assert!(!page.contains("hush"), "{path}: {page}");
    }

    // An admin sees the whole URL in the settings, but not in the audit log or beside an event.
    let admin = Browser::for_user(&server, "admin").await;
    assert_contains(&admin.page(SETTINGS_PAGE).await, target);
    server.wait_for_readers().await;
    for (browser, path) in [
        (&admin, "audit"),
        (&admin, &event_page),
        (&member, &event_page),
    ] {
        let page = browser.page(&format!("/o/acme/{path}")).await;
        assert_contains(&page.replace("<wbr>", ""), "/in/***");
        assert!(!page.contains("x7Kp2mQ9vB4nR6tZ"), "{path}: {page}");
        assert!(!page.contains("hush"), "{path}: {page}");
    }
}

#[tokio::test]
async fn the_form_asks_for_the_header_again_when_the_url_moves_to_another_site() {
    let server = TestServer::start("").await;
    let fields = json!({"authHeader": {"name": "X-Key", "value": "first"}});
    server
        .acme
        .create_endpoint("e", "http://127.0.0.1:1/", fields)
        .await;
    let admin = Browser::for_user(&server, "admin").await;
    let page = admin.page(SETTINGS_PAGE).await;
    let save_new_url = async |header_value| {
        let fields = [
            ("shown", shown_field(&page)),
            ("url", "http://127.0.0.1:2/"),
            ("eventTypes", "*"),
            ("signatures", "standard"),
            ("authHeader.name", "X-Key"),
            ("authHeader.value", header_value),
        ];
        admin.submit(SETTINGS_PAGE, &fields).await
    };

    let rejected = save_new_url("").await;

    assert_eq!(rejected.status, 422);
    assert_contains(&rejected.text, "Header value must be entered again");
    assert_contains(&rejected.text, "<details open>");
    assert!(!rejected.text.contains("secret:read"), "{}", rejected.text);
    assert!(!rejected.text.contains("null"), "{}", rejected.text);

    assert_eq!(save_new_url("second").await.status, 303);
}
