//! Pull endpoints in the console: their token, their form, and how their leases read.

use serde_json::json;

use super::{Browser, assert_badge, assert_contains, path_below_console, shown_field, text_of};
use crate::harness::{TestServer, Worker, as_str};

const NEW: &str = "/o/acme/endpoints-new/pull";
const OVERVIEW: &str = "/o/acme/endpoints/e";
const SETTINGS: &str = "/o/acme/endpoints/e/settings";
const ROTATION: &str = "/o/acme/endpoints/e/secret";
const RECOVERY: &str = "/o/acme/endpoints/e/recover";

/// Starts a server with the pull endpoint `e`, and returns its worker and an administrator's browser.
async fn start() -> (TestServer, Worker, Browser) {
    let server = TestServer::start(r#"retry_delays = ["30m", "30m"]"#).await;
    let worker = server.acme.create_pull_endpoint("e", json!({})).await;
    let user = Browser::for_user(&server, "admin").await;
    (server, worker, user)
}

/// Returns a worker with the token that `page` shows.
fn worker_from(server: &TestServer, page: &str) -> Worker {
    let (_, rest) = page.split_once(r#"<code id="token">"#).unwrap();
    let (token, _) = rest.split_once('<').unwrap();
    Worker::new(&server.operator.anonymous(), "e", token)
}

#[track_caller]
fn assert_lacks(page: &str, unwanted: &[&str]) {
    for text in unwanted {
        assert!(!page.contains(text), "`{text}` is in {page}");
    }
}

#[tokio::test]
async fn the_form_makes_a_pull_endpoint_and_shows_a_token_that_works() {
    let server = TestServer::start("").await;
    let user = Browser::for_user(&server, "admin").await;
    let webhook_form = user.page("/o/acme/endpoints-new?type=t").await;
    assert_contains(&webhook_form, "/endpoints-new/pull?type=t");
    let page = user.page(NEW).await;
    let only_for_webhooks = [
        r#"name="url""#,
        r#"name="authHeader"#,
        r#"name="batch"#,
        r#"name="signatures""#,
        r#"name="retry.timeoutSeconds""#,
        r#"name="secret""#,
    ];
    assert_lacks(&page, &only_for_webhooks);

    let rejected = user.submit(NEW, &[("eventTypes", "")]).await;
    assert_contains(&rejected.text, "Event types must have at least one chosen");
    assert_lacks(&rejected.text, &only_for_webhooks);

    let form = [
        ("shown", shown_field(&page)),
        ("id", "e"),
        ("eventTypes", "*"),
    ];
    let created = user.submit(NEW, &form).await;

    assert_contains(&created.text, "/api/webhooks/e/receive");
    assert_contains(&created.text, "/api/webhooks/e/ack");
    assert_lacks(&created.text, &["whsec_", "/e/test"]);
    let endpoint = server.acme.get_endpoint("e").await;
    assert_eq!(endpoint["type"], "pull");
    assert_eq!(endpoint["maxConcurrency"], 1024);
    server.acme.publish("t").await;
    assert_eq!(worker_from(&server, &created.text).take().await.len(), 1);
    assert_contains(&user.submit(NEW, &form).await.text, "Get a new token");
}

#[tokio::test]
async fn a_token_is_offered_only_to_one_who_may_read_events() {
    let (server, ..) = start().await;
    let scopes = ["webhook:read", "webhook:create", "webhook:manage"];
    let fields = json!({"userId": "u", "scopes": scopes});
    let session = server
        .operator
        .post("/api/organizations/acme/sessions", fields)
        .await;
    let browser = Browser::anonymous(&server);
    let link = path_below_console(as_str(&session["consoleUrl"]));
    let user = browser.with_cookie_from(&browser.submit(link, &[]).await);

    assert_lacks(&user.page("/o/acme/endpoints-new").await, &[NEW]);
    assert_lacks(&user.page(OVERVIEW).await, &[ROTATION]);
    assert_lacks(&user.page(ROTATION).await, &["Rotate the token"]);
    assert_eq!(user.get(NEW).await.status, 403);
    assert_eq!(user.submit(NEW, &[("eventTypes", "*")]).await.status, 403);
    assert_eq!(user.submit(ROTATION, &[]).await.status, 403);
}

#[tokio::test]
async fn a_rotation_shows_the_new_token_and_says_when_the_old_one_stops() {
    let (server, old_worker, user) = start().await;

    let rotated = user.submit(ROTATION, &[("graceSeconds", "600")]).await;

    let stops = "The old token stops working on 18 Jul, 10:10:00";
    assert_contains(&text_of(&rotated.text), stops);
    assert_contains(&user.page(OVERVIEW).await, "Previous token");
    assert_eq!(old_worker.call("receive", json!({})).await.status, 200);
    server.advance_secs(600);
    assert_eq!(old_worker.call("receive", json!({})).await.status, 401);
    assert!(worker_from(&server, &rotated.text).take().await.is_empty());
}

#[tokio::test]
async fn saving_keeps_the_settings_that_the_form_does_not_show() {
    let (server, _, user) = start().await;
    let unshown = json!({"signatures": ["ed25519"], "retry": {"timeoutSeconds": 7}});
    server.acme.update_endpoint("e", unshown).await;
    let page = user.page(SETTINGS).await;
    let form = [
        ("shown", shown_field(&page)),
        ("eventTypes", "*"),
        ("format", "standard"),
        ("maxConcurrency", ""),
        ("retry.delaysSeconds", "5"),
    ];

    assert_eq!(user.submit(SETTINGS, &form).await.status, 303);

    let endpoint = server.acme.get_endpoint("e").await;
    assert_eq!(endpoint["signatures"], json!(["ed25519"]));
    assert_eq!(
        endpoint["retry"],
        json!({"delaysSeconds": [5], "timeoutSeconds": 7})
    );
    assert_eq!(endpoint["maxConcurrency"], 1024);
}

#[tokio::test]
async fn deliveries_that_wait_for_a_worker_or_are_held_by_one_do_not_look_like_a_failure() {
    let (server, worker, user) = start().await;
    let operator = Browser::for_operator(&server).await;
    server.acme.publish("t").await;
    let delivery = server.acme.wait_for_delivery("e", "pending", 0).await;
    let delivery_path = format!("{OVERVIEW}/deliveries/{}", as_str(&delivery["id"]));
    let troubles = [
        "notice error",
        "notice warning",
        "not arrived",
        "Send a test",
        "/e/test",
    ];

    for lease in [
        "No worker has taken it yet",
        "A worker holds it until 18 Jul, 10:01:00",
    ] {
        assert_contains(&text_of(&user.page(&delivery_path).await), lease);
        let overview = user.page(OVERVIEW).await;
        assert_badge(&overview, "Waiting for workers");
        assert_contains(&text_of(&overview), "Up to 1,024 leases at once");
        assert_lacks(&overview, &troubles);
        assert_lacks(&overview, &["Signatures", "An attempt may take"]);
        let recovery = user.page(RECOVERY).await;
        assert_contains(&text_of(&recovery), "1 event waits for workers");
        assert_lacks(&recovery, &troubles);
        let list = text_of(&operator.page("/operator/overview").await);
        assert_contains(&list, "Pull endpoint e");
        assert_contains(&list, "No endpoint is failing");

        worker.take().await;
    }

    let test = user.submit(&format!("{OVERVIEW}/test"), &[]).await;
    assert_eq!(test.status, 409);
    assert_contains(&test.text, "has no URL to send a test to");
}

#[tokio::test]
async fn a_rejection_a_lease_that_ran_out_and_an_acknowledgement_each_read_as_that() {
    let (server, worker, user) = start().await;
    let sequence = server.acme.publish_event(json!({"type": "t"})).await;

    let leased = worker.take().await;
    let reason = json!({"error": "<b>no</b>\n  at line 2", "delaySeconds": 0});
    worker.settle("nack", &leased, reason).await;
    let overview = user.page(OVERVIEW).await;
    assert_badge(&overview, "Failing");
    assert_contains(&overview, "Your worker rejects deliveries");

    assert_eq!(worker.take().await.len(), 1);
    server.advance_secs(60);
    let overview = user
        .wait_for_text(OVERVIEW, "Your worker does not acknowledge in time")
        .await;
    assert_contains(&overview, "Lease ran out");
    assert_contains(&user.page(RECOVERY).await, "Send 1 event");
    server
        .acme
        .update_endpoint("e", json!({"description": "Changed"}))
        .await;
    server.wait_for_readers().await;
    let event_page = user.page(&format!("/o/acme/events/{sequence}")).await;
    assert_contains(&event_page, "Pull endpoint e");
    assert_contains(&event_page, "Lease ran out");

    server.advance_secs(3600);
    let user = Browser::for_user(&server, "admin").await;
    worker.ack(&worker.take().await).await;
    assert_badge(&user.page(OVERVIEW).await, "Healthy");
    let path = format!("{OVERVIEW}/deliveries/{}", as_str(&leased[0]["deliveryId"]));
    let page = user.page(&path).await;
    assert_contains(&text_of(&page), "Attempt 3 Acknowledged");
    assert_contains(&text_of(&page), "Attempt 2 Not acknowledged 60 s");
    assert_contains(&page, "&#60;b&#62;no&#60;/b&#62;\n  at line 2</pre>");
    assert_lacks(&page, &["No answer", "<b>"]);
    let event = user.page(&format!("/o/acme/events/{sequence}")).await;
    assert_contains(&text_of(&event), "Pull endpoint e Delivered Acknowledged");
}
