//! What becomes of a form that cannot be shown again, as when its sign-in has ended.

use crate::{
    console::{Browser, assert_contains},
    harness::{OPERATOR_KEY, TestServer},
};

const FORM: [(&str, &str); 5] = [
    ("shown", ""),
    ("description", "<mine>"),
    ("secret", "hush"),
    ("format", "standard"),
    ("key", "typed-key"),
];
const KEPT_FIELD: &str = r#"name="description" value="&#60;mine&#62;""#;

#[tokio::test]
async fn an_error_page_keeps_the_form_unless_another_site_has_sent_it() {
    let server = TestServer::start("").await;
    let user = Browser::for_user(&server, "admin").await;

    let gone = user.submit("/o/acme/endpoints/gone/settings", &FORM).await;
    server.advance_secs(3600);
    let signed_out = user.submit("/o/acme/endpoints-new", &FORM).await;

    for (response, status) in [(gone, 404), (signed_out, 401)] {
        assert_eq!(response.status, status);
        assert_contains(&response.text, KEPT_FIELD);
        assert_contains(&response.text, "\n&#60;mine&#62;</pre>");
        assert!(!response.text.contains("typed-key"));
        assert_eq!(response.headers["cache-control"], "no-store");
    }

    let other_site = user.with_header("sec-fetch-site", "cross-site");
    let forged = other_site.submit("/o/acme/endpoints-new", &FORM).await;
    assert_eq!(forged.status, 403);
    assert!(!forged.text.contains("mine"), "{}", forged.text);
}

#[tokio::test]
async fn signing_in_again_sends_a_form_only_to_the_console_and_never_shows_the_key() {
    let server = TestServer::start("").await;
    let browser = Browser::anonymous(&server);
    let sign_in = async |target: &str, key| {
        let form = [FORM[1], ("key", key)];
        let path = format!("/sign-in?resend={target}");
        browser.submit(&path, &form).await
    };

    let rejected = sign_in("/operator/keys", "a wrong one").await;
    assert_contains(&rejected.text, KEPT_FIELD);
    assert!(!rejected.text.contains("a wrong one"));

    for (target, location) in [
        ("/operator/keys", "/console/operator/keys"),
        ("https://a.example", "/console"),
    ] {
        let response = sign_in(target, OPERATOR_KEY).await;
        assert_eq!(response.status, 307);
        assert_eq!(response.headers["location"], location);
    }
}

#[tokio::test]
async fn the_logo_leads_a_customer_home_and_never_to_the_operators_sign_in() {
    let server = TestServer::start("").await;
    let user = Browser::for_user(&server, "admin").await;
    let logo = r#"class="brand" href="/console/start""#;

    assert_contains(&user.page("/o/acme/endpoints").await, logo);
    assert_eq!(user.get("/start").await.headers["location"], "/console");

    server.advance_secs(3600);
    for path in ["/start", "/o/acme/endpoints", "/signed-out", "/nowhere"] {
        let page = user.get(path).await.text;
        assert_contains(&page, logo);
        assert!(!page.contains("Operator key"), "{path}");
    }
}
