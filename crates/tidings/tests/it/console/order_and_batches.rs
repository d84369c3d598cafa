//! Choosing an endpoint's order and its batches, and how its pages then read.

use serde_json::{Value, json};

use super::{
    Browser, assert_contains,
    settings_form::{SETTINGS_PAGE, URL, save},
    text_of,
};
use crate::harness::{Receiver, Reply, TestServer, as_str};

const OVERVIEW: &str = "/o/acme/endpoints/e";
const SIZE: &str = "batch.maxEvents";
const WAIT: &str = "batch.maxWaitSeconds";

/// Starts a server with the endpoint `e`, and returns an administrator's browser.
async fn start(url: &str, fields: Value) -> (TestServer, Browser) {
    let server = TestServer::start(r#"retry_delays = ["30m"]"#).await;
    server.acme.create_endpoint("e", url, fields).await;
    let user = Browser::for_user(&server, "admin").await;
    (server, user)
}

#[tokio::test]
async fn each_order_replaces_the_one_before() {
    let (server, user) = start(URL, json!({})).await;

    for (choice, ordered, order_by) in [
        ("subject", false, json!("subject")),
        ("all", true, Value::Null),
        ("resource", false, json!("resource")),
        ("any", false, Value::Null),
    ] {
        let page = user.page(SETTINGS_PAGE).await;
        assert_eq!(save(&user, &page, &[("order", choice)]).await.status, 303);

        let endpoint = server.acme.get_endpoint("e").await;
        assert_eq!(endpoint["ordered"], ordered, "{choice}");
        assert_eq!(endpoint["orderBy"], order_by, "{choice}");
        assert_contains(
            &user.page(SETTINGS_PAGE).await,
            &format!(r#"value="{choice}" checked"#),
        );
    }
}

#[tokio::test]
async fn batches_are_switched_on_changed_and_switched_off() {
    let (server, user) = start(URL, json!({})).await;

    for (size, wait, expected) in [
        ("1,000", "", json!({"maxEvents": 1000, "maxWaitSeconds": 0})),
        ("1000", "5", json!({"maxEvents": 1000, "maxWaitSeconds": 5})),
        ("2", "5", json!({"maxEvents": 2, "maxWaitSeconds": 5})),
        ("", "5", Value::Null),
    ] {
        let page = user.page(SETTINGS_PAGE).await;
        let saved = save(&user, &page, &[(SIZE, size), (WAIT, wait)]).await;

        assert_eq!(saved.status, 303, "{}", saved.text);
        assert_eq!(server.acme.get_endpoint("e").await["batch"], expected);
    }
}

#[tokio::test]
async fn saving_keeps_the_order_and_the_part_of_the_batch_that_someone_else_has_changed() {
    let (server, user) = start(URL, json!({"batch": {"maxEvents": 10}})).await;
    let page = user.page(SETTINGS_PAGE).await;
    let theirs = json!({"orderBy": "subject", "batch": {"maxEvents": 20}});
    server.acme.update_endpoint("e", theirs).await;

    let saved = save(&user, &page, &[("order", "any"), (SIZE, "10"), (WAIT, "3")]).await;

    assert_eq!(saved.status, 303);
    let endpoint = server.acme.get_endpoint("e").await;
    assert_eq!(endpoint["orderBy"], "subject");
    assert_eq!(
        endpoint["batch"],
        json!({"maxEvents": 20, "maxWaitSeconds": 3})
    );
}

#[tokio::test]
async fn each_error_is_said_once_beside_its_field_in_the_words_of_the_form() {
    let (_server, user) = start(URL, json!({"batch": {"maxEvents": 10}})).await;
    let page = user.page(SETTINGS_PAGE).await;

    for (size, wait, format, error) in [
        ("1", "0", "standard", "Batch size must be"),
        ("many", "5", "standard", "Batch size must be a whole number"),
        ("10", "301", "standard", "Batch wait must be"),
        (
            "",
            "5",
            "standard",
            "Batch size is required if there is a batch wait",
        ),
        (
            "20",
            "0",
            "raw",
            "Batch size cannot be used with the raw format",
        ),
        (
            "10",
            "0",
            "raw",
            "Format cannot be raw while the endpoint sends batches; empty the batch size",
        ),
    ] {
        let rejected = save(
            &user,
            &page,
            &[(SIZE, size), (WAIT, wait), ("format", format)],
        )
        .await;

        assert_eq!(rejected.status, 422, "{error}");
        assert_contains(&rejected.text, &format!(r#"<p class="fault">{error}"#));
        assert_eq!(
            rejected.text.matches(r#"class="fault""#).count(),
            1,
            "{error}"
        );
        assert_contains(&rejected.text, "<details open>");
    }
}

#[tokio::test]
async fn the_pages_of_a_failing_endpoint_speak_of_its_batches_and_its_keys() {
    let receiver = Receiver::start(Reply::Status(400)).await;
    let fields = json!({"orderBy": "subject", "batch": {"maxEvents": 50}});
    let (server, user) = start(&receiver.url("/"), fields).await;
    server
        .acme
        .publish_event(json!({"type": "t", "subject": "s"}))
        .await;
    let delivery = server.acme.wait_for_delivery("e", "failed", 1).await;

    let overview = text_of(&user.page(OVERVIEW).await);
    for expected in [
        "expects a JSON array",
        "Later events of the same subject wait behind",
        "In order by subject",
        "Up to 50 events in a request",
    ] {
        assert_contains(&overview, expected);
    }
    let path = format!("{OVERVIEW}/deliveries/{}", as_str(&delivery["id"]));
    assert_contains(&user.page(&path).await, "one item of a JSON array");
}
