//! Two people who edit one thing at the same time, and what a rotation says of the old secret.

use serde_json::json;

use crate::{
    console::{
        Browser, assert_contains,
        settings_form::{SETTINGS_PAGE, URL, save},
        shown_field,
    },
    harness::TestServer,
};

#[tokio::test]
async fn edits_to_different_parts_of_the_retry_policy_both_hold() {
    let server = TestServer::start("").await;
    server.acme.create_endpoint("e", URL, json!({})).await;
    let user = Browser::for_user(&server, "admin").await;
    let page = user.page(SETTINGS_PAGE).await;

    let first = save(&user, &page, &[("retry.delaysSeconds", "5, 10")]).await;
    let second = save(&user, &page, &[("retry.timeoutSeconds", "7")]).await;

    assert_eq!([first.status, second.status], [303, 303]);
    let endpoint = server.acme.get_endpoint("e").await;
    let both = json!({"delaysSeconds": [5, 10], "timeoutSeconds": 7});
    assert_eq!(endpoint["retry"], both);
}

#[tokio::test]
async fn of_two_saves_at_the_same_moment_none_is_confirmed_and_then_lost() {
    let server = TestServer::start("").await;
    server.acme.create_endpoint("e", URL, json!({})).await;
    let user = Browser::for_user(&server, "admin").await;
    let page = user.page(SETTINGS_PAGE).await;

    let (delays, timeout) = tokio::join!(
        save(&user, &page, &[("retry.delaysSeconds", "5")]),
        save(&user, &page, &[("retry.timeoutSeconds", "7")]),
    );

    let retry = &server.acme.get_endpoint("e").await["retry"];
    assert!(retry.is_object());
    for (response, part) in [(delays, "delaysSeconds"), (timeout, "timeoutSeconds")] {
        let expected_status = if retry[part].is_null() { 409 } else { 303 };
        assert_eq!(response.status, expected_status, "{part}");
    }
}

#[tokio::test]
async fn a_field_that_someone_else_has_changed_is_replaced_only_by_saving_again() {
    let server = TestServer::start("").await;
    server.acme.create_endpoint("e", URL, json!({})).await;
    let user = Browser::for_user(&server, "admin").await;
    let page = user.page(SETTINGS_PAGE).await;
    let theirs = json!({"description": "theirs", "rateLimitPerSecond": 5, "ordered": true});
    server.acme.update_endpoint("e", theirs).await;
    let edits = [("description", "mine"), ("rateLimitPerSecond", "5")];

    let conflict = save(&user, &page, &edits).await;

    assert_eq!(conflict.status, 409);
    assert_contains(
        &conflict.text,
        "someone else changed it to &#34;theirs&#34;",
    );
    assert_eq!(conflict.text.matches(r#"class="fault""#).count(), 1);
    assert_eq!(server.acme.get_endpoint("e").await["description"], "theirs");

    assert_eq!(save(&user, &conflict.text, &edits).await.status, 303);
    let endpoint = server.acme.get_endpoint("e").await;
    assert_eq!(endpoint["description"], "mine");
    assert_eq!(endpoint["ordered"], true);
}

#[tokio::test]
async fn a_masked_url_is_not_saved_as_no_change() {
    let server = TestServer::start("").await;
    let url = format!("{URL}?code=old");
    server.acme.create_endpoint("e", &url, json!({})).await;
    let user = Browser::for_user(&server, "admin").await;
    let page = user.page(SETTINGS_PAGE).await;

    let response = save(&user, &page, &[("url", &format!("{URL}?code=***"))]).await;

    assert_contains(&response.text, "enter the whole URL");
}

#[tokio::test]
async fn a_rotation_says_when_the_old_secret_stops() {
    let server = TestServer::start("").await;
    server.acme.create_endpoint("e", URL, json!({})).await;
    let user = Browser::for_user(&server, "admin").await;
    let path = "/o/acme/endpoints/e/secret";

    let rotated = user.submit(path, &[("graceSeconds", "600")]).await;

    for page in [rotated.text, user.page(path).await] {
        assert_contains(&page, "The old secret stops working");
        assert_contains(&page, "18 Jul, 10:10:00");
    }
    let endpoint = server.acme.get_endpoint("e").await;
    assert_eq!(
        endpoint["previousSecretExpiresAt"],
        "2026-07-18T10:10:00.000Z"
    );
    // A program may send back the endpoint that it has read.
    server.acme.update_endpoint("e", endpoint).await;

    server.advance_secs(600);
    assert!(!user.page(path).await.contains("stops working"));
    let endpoint = server.acme.get_endpoint("e").await;
    assert_eq!(endpoint.get("previousSecretExpiresAt"), None);

    let at_once = user.submit(path, &[("graceSeconds", "0")]).await;
    assert_contains(&at_once.text, "The old secret has stopped working");
}

#[tokio::test]
async fn a_stored_value_with_an_invisible_character_changes_only_if_it_is_typed_again() {
    let server = TestServer::start("").await;
    let operator = Browser::for_operator(&server).await;
    let (route, path) = ("/api/organizations/o", "/operator/organizations/o");
    let stored = "a\u{200b}b";
    let created = server.operator.put(route, json!({"slug": stored})).await;
    created.expect_status(201);

    for slug in [stored, "ab"] {
        let page = operator.page(path).await;
        let form = [("shown", shown_field(&page)), ("name", "O"), ("slug", slug)];
        assert_eq!(operator.submit(path, &form).await.status, 303);
        assert_eq!(server.operator.get(route).await["slug"], slug);
    }
}
