//! What other sites may do with the console and the API, and the console inside another product.

use http::Method;

use super::{Browser, assert_contains, create_sign_in_link};
use crate::harness::{ApiResponse, Installation, Reply, TestServer};

/// The origin of the application that embeds the console.
const APP_ORIGIN: &str = "https://app.example";

/// Returns a header's value, or an empty string if the response does not have it.
fn header<'a>(response: &'a ApiResponse, name: &str) -> &'a str {
    response
        .headers
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

#[tokio::test]
async fn a_change_must_come_from_a_page_of_the_console() {
    let server = TestServer::start(&format!("embed_origin = ['{APP_ORIGIN}']")).await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    let link = create_sign_in_link(&server, "admin").await;
    let signed_in = Browser::anonymous(&server).submit(&link, &[]).await;
    // This browser sends no `Sec-Fetch-Site` header of its own.
    let bare = Browser {
        client: server.operator.anonymous(),
    };
    let user = bare.with_cookie_from(&signed_in);
    let pause_with_header = async |name: &str, value: &str| {
        let browser = user.with_header(name, value);
        let path = "/o/acme/endpoints/e/switch";
        browser.submit(path, &[("paused", "true")]).await
    };

    for (name, value) in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", APP_ORIGIN),
        ("origin", "null"),
        ("accept", "*/*"),
    ] {
        let response = pause_with_header(name, value).await;
        assert_eq!(response.status, 403, "{name}: {value}");
    }
    assert_eq!(server.acme.get_endpoint("e").await["paused"], false);

    let response = pause_with_header("origin", &user.client.base_url).await;
    assert_eq!(response.status, 303);
    assert_eq!(server.acme.get_endpoint("e").await["paused"], true);
}

#[tokio::test]
async fn by_default_no_site_may_frame_the_console_or_call_the_api() {
    let server = TestServer::start("").await;
    let app = server.acme.with_header("origin", APP_ORIGIN);

    let page = Browser::anonymous(&server).get("/nowhere").await;
    let api_response = app.get("/api/webhooks").await;

    let policy = header(&page, "content-security-policy");
    assert_contains(policy, "script-src 'self'; style-src 'self';");
    assert_contains(policy, "frame-ancestors 'none'");
    assert_eq!(header(&api_response, "access-control-allow-origin"), "");
}

#[tokio::test]
async fn only_the_named_sites_may_frame_the_console_and_call_the_api() {
    let settings = "embed_origin = ['HTTPS://App.example:443/', 'http://localhost:3000']";
    let server = TestServer::start(settings).await;
    let browser = Browser::anonymous(&server).with_header("origin", APP_ORIGIN);
    let link = create_sign_in_link(&server, "admin").await;

    let signed_in = browser.submit(&link, &[]).await;

    assert_contains(
        header(&signed_in, "content-security-policy"),
        "frame-ancestors https://app.example http://localhost:3000",
    );
    assert_contains(
        header(&signed_in, "set-cookie"),
        "HttpOnly; SameSite=None; Partitioned; Secure",
    );
    assert_eq!(header(&signed_in, "access-control-allow-origin"), "");

    for (origin, allowed) in [(APP_ORIGIN, APP_ORIGIN), ("https://app.example.net", "")] {
        let site = server.operator.anonymous().with_header("origin", origin);

        let preflight = site
            .with_header("access-control-request-method", "PATCH")
            .with_header("access-control-request-headers", "authorization")
            .send(Method::OPTIONS, "/api/webhooks/e", "")
            .await;
        let list = site.get("/api/webhooks").await;

        for response in [preflight, list] {
            assert_eq!(header(&response, "access-control-allow-origin"), allowed);
            assert_eq!(header(&response, "access-control-allow-credentials"), "");
        }
    }
}

#[tokio::test]
async fn a_site_is_an_origin_and_nothing_more() {
    for site in [
        "*",
        "app.example",
        "https://*.example",
        "https://app.example/page",
        "https://a;b.example",
        "ftp://a.example",
    ] {
        let installation = Installation::on_sqlite();
        let mut serve = installation.serve_command(&["--embed-origin", site]);

        let output = serve.output().await.unwrap();

        let error = String::from_utf8(output.stderr).unwrap();
        assert_contains(&error, "is not a site such as https://app.example.com");
    }
}

#[tokio::test]
async fn behind_a_proxy_every_address_has_its_prefix_and_every_page_the_brand() {
    let server =
        TestServer::start("public_url = 'https://app.example/hooks/'\nbrand = 'Ledgerly'").await;
    let browser = Browser::anonymous(&server);
    let link = create_sign_in_link(&server, "admin").await;

    let signed_in = browser.submit(&format!("{link}&theme=dark"), &[]).await;

    assert_eq!(header(&signed_in, "location"), "/hooks/console");
    let cookies: Vec<_> = signed_in
        .headers
        .get_all("set-cookie")
        .iter()
        .map(|cookie| cookie.to_str().unwrap())
        .collect();
    assert_contains(cookies[0], "Secure; Path=/hooks/console");
    assert_contains(cookies[1], "console_theme=dark; HttpOnly");

    let user = browser.with_cookie_from(&signed_in);
    let page = user.page("/o/acme/endpoints").await;

    assert_contains(&page, "<title>Endpoints · Ledgerly</title>");
    assert!(!page.contains("Tidings"), "{page}");
    assert!(!page.contains(r#"="/console"#), "{page}");
}
