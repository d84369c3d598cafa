use http::Method;
use serde_json::json;

use super::{Browser, link, says};
use crate::rig::{Installation, OPERATOR_KEY, Reply, Rig, eventually, text};

const CUSTOMER_PAGES: &[(&str, &str)] = &[
    ("endpoints", "member"),
    ("endpoints-new", "admin"),
    ("endpoints/e", "member"),
    ("endpoints/e/deliveries", "member"),
    ("endpoints/e/replays", "member"),
    ("endpoints/e/test", "admin"),
    ("endpoints/e/secret", "admin"),
    ("endpoints/e/settings", "admin"),
    ("events", "viewer"),
    ("events?q=t", "viewer"),
    ("events/1", "admin"),
    ("events/2", "viewer"),
    ("activity", "viewer"),
    ("inbox", "viewer"),
    ("audit", "admin"),
    ("audit/export", "admin"),
    ("audit/verify", "admin"),
    ("catalog", "viewer"),
];
const OPERATOR_PAGES: &[&str] = &[
    "overview",
    "endpoints?which=waiting",
    "organizations?q=AC",
    "organizations-new",
    "organizations/acme",
    "organizations/acme/keys",
    "plans",
    "plans-new",
    "event-types",
    "event-types/new",
    "keys",
];

#[tokio::test]
async fn a_link_signs_one_browser_in_once_and_leads_to_the_endpoints() {
    let rig = Rig::start("").await;
    let (link, stranger) = (link(&rig, "admin").await, Browser::new(&rig));
    let (one, other) = tokio::join!(stranger.submit(&link, &[]), stranger.submit(&link, &[]));
    let (first, second) = if one.status == 303 {
        (one, other)
    } else {
        (other, one)
    };
    assert_eq!(second.status, 401);
    says(&second.text, "This link has been used already");
    says(
        first.headers["set-cookie"].to_str().unwrap(),
        "HttpOnly; SameSite=Lax; Path=/console",
    );

    let user = Browser::new(&rig).keeping(&first);
    assert_eq!(user.get("").await.headers["location"], "/console/o/acme");
    assert_eq!(
        user.get("/o/acme").await.headers["location"],
        "/console/o/acme/endpoints"
    );
    // As when the page around its frame is loaded again.
    assert_eq!(user.get(&link).await.status, 303);
    assert_eq!(user.submit(&link, &[]).await.status, 303);
    assert_eq!(
        Browser::user(&rig, "admin").await.get(&link).await.status,
        401
    );
}

#[tokio::test]
async fn fetching_a_link_spends_nothing() {
    let rig = Rig::start("").await;
    let link = link(&rig, "admin").await;
    let (path, scanner) = (format!("/console{link}"), rig.operator.anonymous());
    for method in [Method::HEAD, Method::GET, Method::GET] {
        let answer = scanner.send(method, &path, "").await;
        assert_eq!(
            (answer.status, answer.headers.get("set-cookie")),
            (200, None)
        );
    }
    says(
        &scanner.get(&path).await.text,
        &format!(r#"method="post" action="{path}""#),
    );
    assert_eq!(
        scanner
            .with("sec-fetch-site", "cross-site")
            .send(Method::POST, &path, "")
            .await
            .status,
        403
    );

    // A program that is no browser says nothing of where its request comes from.
    let entered = scanner.send(Method::POST, &path, "").await;
    Browser::new(&rig)
        .keeping(&entered)
        .page("/o/acme/endpoints")
        .await;
}

#[tokio::test]
async fn a_session_with_no_role_and_no_scopes_has_no_page_but_its_inbox() {
    let rig = Rig::start("").await;
    let session = rig
        .operator
        .post("/api/organizations/acme/sessions", json!({"userId": "u"}))
        .await
        .is(201);
    let link = text(&session["consoleUrl"])
        .split_once("/console")
        .unwrap()
        .1;
    let user = Browser::new(&rig).keeping(&Browser::new(&rig).submit(link, &[]).await);

    assert_eq!(
        user.get("/o/acme").await.headers["location"],
        "/console/o/acme/inbox"
    );
    assert!(!user.page("/o/acme/inbox").await.contains("Catalogue"));
    for (page, _) in CUSTOMER_PAGES.iter().filter(|(page, _)| *page != "inbox") {
        assert_eq!(
            user.get(&format!("/o/acme/{page}")).await.status,
            403,
            "{page}"
        );
    }
}

#[tokio::test]
async fn a_link_is_no_cookie_and_a_cookie_is_no_link_or_token() {
    let rig = Rig::start("").await;
    let (link, stranger) = (link(&rig, "admin").await, Browser::new(&rig));
    let pretender = Browser(stranger.0.with(
        "cookie",
        &format!("console_pass={}", link.split_once('=').unwrap().1),
    ));
    assert_eq!(pretender.get("/o/acme/endpoints").await.status, 401);

    let entered = stranger.submit(&link, &[]).await;
    let pass = entered.headers["set-cookie"]
        .to_str()
        .unwrap()
        .split(['=', ';'])
        .nth(1)
        .unwrap();
    assert_eq!(
        stranger.get(&format!("/enter?token={pass}")).await.status,
        401
    );
    assert_eq!(
        stranger
            .submit(&format!("/enter?token={pass}"), &[])
            .await
            .status,
        401
    );
    rig.operator
        .bearer(pass)
        .get("/api/webhooks")
        .await
        .is_problem(401, "unauthorized");
    stranger
        .keeping(&entered)
        .0
        .get("/api/webhooks")
        .await
        .is_problem(401, "unauthorized");
}

#[tokio::test]
async fn a_browser_is_signed_in_until_it_signs_out_or_its_credential_ends() {
    let rig = Rig::start("").await;
    let status = async |browser: &Browser| browser.get("/o/acme/catalog").await.status;
    let (leaving, ended) = (
        Browser::user(&rig, "admin").await,
        Browser::user(&rig, "admin").await,
    );
    assert_eq!(leaving.submit("/sign-out", &[]).await.status, 303);
    assert_eq!((status(&leaving).await, status(&ended).await), (401, 200));
    let unused = link(&rig, "admin").await;
    rig.operator
        .delete("/api/organizations/acme/sessions?userId=u")
        .await
        .is(204);
    assert_eq!(
        (status(&ended).await, ended.get(&unused).await.status),
        (401, 401)
    );

    let key = rig
        .operator
        .post("/api/operator-keys", json!({"scopes": ["operator:manage"]}))
        .await
        .is(201);
    let narrow = Browser::with_key(&rig, text(&key["key"])).await;
    assert_eq!(
        (
            status(&narrow).await,
            narrow.get("/o/acme/endpoints").await.status
        ),
        (200, 403)
    );
    rig.operator
        .delete(&format!("/api/operator-keys/{}", text(&key["id"])))
        .await
        .is(204);
    assert_eq!(status(&narrow).await, 401);

    let (expiring, operator) = (
        Browser::user(&rig, "admin").await,
        Browser::operator(&rig).await,
    );
    rig.advance(3600);
    assert_eq!(
        (status(&expiring).await, status(&operator).await),
        (401, 200)
    );
    rig.advance(11 * 3600);
    assert_eq!(status(&operator).await, 401);
    eventually("the sweep", async || {
        (rig.advance(60), rig.rows("passes") == 0).1.then_some(())
    })
    .await;
}

#[tokio::test]
async fn only_an_operator_key_signs_in_and_it_returns_to_no_other_site() {
    let rig = Rig::start("").await;
    let stranger = Browser::new(&rig);
    let theirs = rig
        .operator
        .post(
            "/api/organizations/acme/keys",
            json!({"scopes": ["webhook:read"]}),
        )
        .await;
    let narrow = rig
        .operator
        .post("/api/operator-keys", json!({"scopes": ["metrics:read"]}))
        .await;
    for key in ["a wrong one", text(&theirs["key"]), text(&narrow["key"])] {
        let answer = stranger.submit("/sign-in", &[("key", key)]).await;
        assert_eq!(
            (
                answer.status,
                answer.text.contains(key),
                answer.headers.get("set-cookie")
            ),
            (422, false, None)
        );
    }
    says(
        &stranger.get("/operator/plans").await.text,
        r#"name="next" value="/operator/plans""#,
    );
    for (next, to) in [
        ("/operator/plans", "/console/operator/plans"),
        ("https://a.example", "/console"),
        ("//a.example", "/console//a.example"),
    ] {
        assert_eq!(
            stranger
                .submit("/sign-in", &[("key", OPERATOR_KEY), ("next", next)])
                .await
                .headers["location"],
            to
        );
    }
}

#[tokio::test]
async fn each_page_needs_what_the_api_needs_and_shows_no_other_organization() {
    let rig = Rig::start("").await;
    let _receiver = rig.receiver("e", Reply::Status(204)).await;
    rig.acme.publish("t").await;
    rig.operator.organization("other").await;
    let (roles, stranger) = (["viewer", "member", "admin"], Browser::new(&rig));
    for (rank, role) in roles.iter().enumerate() {
        let user = Browser::user(&rig, role).await;
        for (page, least) in CUSTOMER_PAGES {
            let (status, is_allowed) = (
                user.get(&format!("/o/acme/{page}")).await.status,
                roles[..=rank].contains(least),
            );
            assert!(
                if is_allowed {
                    status == 200
                } else {
                    [403, 404].contains(&status)
                },
                "{role}, {page}: {status}"
            );
            assert_eq!(
                user.get(&format!("/o/other/{page}")).await.status,
                404,
                "{page}"
            );
            assert_eq!(
                stranger.get(&format!("/o/acme/{page}")).await.status,
                401,
                "{page}"
            );
        }
    }
    let (admin, operator) = (
        Browser::user(&rig, "admin").await,
        Browser::operator(&rig).await,
    );
    for page in OPERATOR_PAGES
        .iter()
        .map(|page| format!("/operator/{page}"))
    {
        assert_eq!(
            [
                stranger.get(&page).await,
                admin.get(&page).await,
                operator.get(&page).await
            ]
            .map(|it| it.status),
            [401, 403, 200],
            "{page}"
        );
    }
    for change in [
        "organizations-new",
        "organizations/acme",
        "organizations/acme/delete",
        "plans-new",
        "event-types/new",
        "keys",
    ] {
        let answer = admin
            .submit(
                &format!("/operator/{change}"),
                &[("id", "a"), ("name", "a"), ("scopes", "event:read")],
            )
            .await;
        assert_eq!(answer.status, 403, "{change}");
    }
    let (member, delivery) = (
        Browser::user(&rig, "member").await,
        rig.acme.delivery("e", "success", 1).await,
    );
    let resend = format!("/e/deliveries/{}/resend", text(&delivery["id"]));
    for change in [
        "-new",
        "/e/settings",
        "/e/secret",
        "/e/test",
        "/e/switch",
        "/e/delete",
        "/e/replays",
        &resend,
    ] {
        assert_eq!(
            member
                .submit(&format!("/o/acme/endpoints{change}"), &[("paused", "true")])
                .await
                .status,
            403,
            "{change}"
        );
    }
    assert!(
        !member
            .page("/o/acme/events")
            .await
            .contains("system.endpoint.created")
    );
}

#[tokio::test]
async fn only_a_development_server_prints_a_link_that_signs_in() {
    for (flags, has_link) in [(&["--dev"][..], true), (&[], false)] {
        let installation = Installation::new();
        let server = installation.start(flags).await;
        let line = eventually("the console's line", async || {
            server
                .output()
                .lines()
                .find_map(|line| Some(line.split_once("/console")?.1.split(' ').next()?.to_owned()))
        });
        let answer = Browser(
            server
                .operator
                .anonymous()
                .with("sec-fetch-site", "same-origin"),
        )
        .submit(&line.await, &[])
        .await;
        assert_eq!(answer.headers.contains_key("set-cookie"), has_link);
    }
}
