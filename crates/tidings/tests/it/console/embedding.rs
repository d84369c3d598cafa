use http::Method;

use super::{Browser, link, says};
use crate::rig::{Answer, Installation, Reply, Rig};

const APP: &str = "https://app.example";

fn header<'a>(answer: &'a Answer, name: &str) -> &'a str {
    answer
        .headers
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

#[tokio::test]
async fn a_change_must_come_from_a_page_of_the_console() {
    let rig = Rig::start(&format!("embed_origin = ['{APP}']")).await;
    let _receiver = rig.receiver("e", Reply::Status(204)).await;
    let entered = Browser::new(&rig)
        .submit(&link(&rig, "admin").await, &[])
        .await;
    let user = Browser(rig.operator.anonymous()).keeping(&entered).0;
    let pause = async |api| {
        Browser(api)
            .submit("/o/acme/endpoints/e/switch", &[("paused", "true")])
            .await
            .status
    };
    for (name, value) in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", APP),
        ("origin", "null"),
        ("accept", "*/*"),
    ] {
        assert_eq!(pause(user.with(name, value)).await, 403, "{name}: {value}");
    }
    assert_eq!(rig.acme.endpoint("e").await["paused"], false);
    assert_eq!(pause(user.with("origin", &user.base)).await, 303);
    assert_eq!(rig.acme.endpoint("e").await["paused"], true);
}

#[tokio::test]
async fn only_the_named_sites_may_frame_the_console_and_call_the_api() {
    let closed = Rig::start("").await;
    let page = Browser::new(&closed).get("/nowhere").await;
    says(
        header(&page, "content-security-policy"),
        "script-src 'self'; style-src 'self';",
    );
    says(
        header(&page, "content-security-policy"),
        "frame-ancestors 'none'",
    );
    assert_eq!(
        header(
            &closed.acme.with("origin", APP).get("/api/webhooks").await,
            "access-control-allow-origin"
        ),
        ""
    );

    let rig =
        Rig::start("embed_origin = ['HTTPS://App.example:443/', 'http://localhost:3000']").await;
    let entered = Browser(Browser::new(&rig).0.with("origin", APP))
        .submit(&link(&rig, "admin").await, &[])
        .await;
    says(
        header(&entered, "content-security-policy"),
        "frame-ancestors https://app.example http://localhost:3000",
    );
    says(
        header(&entered, "set-cookie"),
        "HttpOnly; SameSite=None; Partitioned; Secure",
    );
    assert_eq!(header(&entered, "access-control-allow-origin"), "");

    for (origin, allowed) in [(APP, APP), ("https://app.example.net", "")] {
        let site = rig.operator.anonymous().with("origin", origin);
        let asking = site
            .with("access-control-request-method", "PATCH")
            .with("access-control-request-headers", "authorization");
        for answer in [
            asking.send(Method::OPTIONS, "/api/webhooks/e", "").await,
            site.get("/api/webhooks").await,
        ] {
            assert_eq!(header(&answer, "access-control-allow-origin"), allowed);
            assert_eq!(header(&answer, "access-control-allow-credentials"), "");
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
        let output = Installation::on_sqlite()
            .serve(&["--embed-origin", site])
            .output()
            .await
            .unwrap();
        says(
            &String::from_utf8(output.stderr).unwrap(),
            "is not a site such as https://app.example.com",
        );
    }
}

#[tokio::test]
async fn behind_a_proxy_every_address_has_its_prefix_and_every_page_the_brand() {
    let rig = Rig::start("public_url = 'https://app.example/hooks/'\nbrand = 'Ledgerly'").await;
    let entered = Browser::new(&rig)
        .submit(&format!("{}&theme=dark", link(&rig, "admin").await), &[])
        .await;
    assert_eq!(header(&entered, "location"), "/hooks/console");
    let cookies: Vec<_> = entered
        .headers
        .get_all("set-cookie")
        .iter()
        .map(|it| it.to_str().unwrap())
        .collect();
    says(cookies[0], "Secure; Path=/hooks/console");
    says(cookies[1], "console_theme=dark; HttpOnly");

    let page = Browser::new(&rig)
        .keeping(&entered)
        .page("/o/acme/endpoints")
        .await;
    says(&page, "<title>Endpoints · Ledgerly</title>");
    assert!(
        !page.contains("Tidings") && !page.contains(r#"="/console"#),
        "{page}"
    );
}
