//! The console's forms: what they make, how they report errors, and how they read times and
//! searches.

mod editing;
mod operator;
mod reading;
mod unsent;

use serde_json::json;

use super::{Browser, assert_contains, create_sign_in_link, shown_field};
use crate::harness::{Receiver, Reply, TestServer, as_str};

#[tokio::test]
async fn a_form_makes_what_the_api_would_and_sent_twice_makes_one() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let user = Browser::for_user(&server, "admin").await;
    let url = format!(" {} ", receiver.url("/"));
    let mut form = vec![
        ("id", "e"),
        ("url", &*url),
        ("description", "one\r\ntwo"),
        ("eventTypes", ""),
        ("eventTypes", "a"),
        ("otherTypes", "b.*, c,d  e"),
        ("format", "standard"),
        ("signatures", "standard"),
        ("authHeader.name", "X-Key"),
        ("retry.delaysSeconds", "5,10, 20"),
        ("rateLimitPerSecond", " 7"),
        ("order", "all"),
        ("filter", r#"{"/type": ["a"]}"#),
        ("authHeader.value", "first"),
    ];

    let first = user.submit("/o/acme/endpoints-new", &form).await;
    let second = user.submit("/o/acme/endpoints-new", &form).await;

    assert_contains(&first.text, "whsec_");
    assert_eq!(second.status, 409);
    assert_contains(&second.text, "/endpoints/e/secret");
    let endpoint = server.acme.get_endpoint("e").await;
    let expected = json!({
        "description": "one\ntwo",
        "eventTypes": ["a", "b.*", "c", "d", "e"],
        "authHeaderName": "X-Key",
        "rateLimitPerSecond": 7,
        "retry": {"delaysSeconds": [5, 10, 20], "timeoutSeconds": null},
        "ordered": true,
        "filter": {"/type": ["a"]},
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&endpoint[field], value, "{field}");
    }

    // When the settings are saved with no value for the header, it keeps the value that it has.
    let settings_path = "/o/acme/endpoints/e/settings";
    let page = user.page(settings_path).await;
    form.retain(|(name, _)| *name != "authHeader.value");
    form.push(("shown", shown_field(&page)));

    let saved = user.submit(settings_path, &form).await;

    assert_eq!(saved.status, 303);
    server.acme.publish("a").await;
    assert_eq!(receiver.nth_request(1).await.header("x-key"), "first");
    assert!(!user.page(settings_path).await.contains("first"));
}

#[tokio::test]
async fn a_rejected_form_keeps_what_was_typed_and_says_what_is_wrong_beside_the_field() {
    let server = TestServer::start("").await;
    let operator = Browser::for_operator(&server).await;
    let plan = json!({"maxEndpoints": 3});
    server
        .operator
        .put("/api/plans/taken", plan)
        .await
        .expect_status(201);

    for (path, field, typed, error) in [
        (
            "/o/acme/endpoints-new",
            "url",
            "https://user:pw@a.example",
            "URL must",
        ),
        (
            "/o/acme/endpoints-new",
            "maxConcurrency",
            "many",
            "Concurrency must be a whole number",
        ),
        (
            "/o/acme/endpoints-new",
            "retry.delaysSeconds",
            "30s",
            "which must be a whole number",
        ),
        (
            "/o/acme/endpoints-new",
            "filter",
            "{oops",
            "Filter is not valid JSON",
        ),
        (
            "/o/acme/endpoints-new",
            "otherTypes",
            "user*",
            "Other types cannot have",
        ),
        ("/operator/plans-new", "id", "..", "Id must be"),
        ("/operator/plans-new", "id", "taken", "Id is taken"),
        (
            "/operator/organizations-new",
            "id",
            "a b",
            "Id must be 1 to 128",
        ),
        (
            "/operator/event-types/new",
            "name",
            "system.mine",
            "Name must not begin with",
        ),
        (
            "/operator/keys",
            "expiresAt",
            "2001-01-01T00:00",
            "Expiry must be in the future",
        ),
    ] {
        let form = [
            (field, typed),
            ("eventTypes", "*"),
            ("scopes", "event:read"),
        ];
        let response = operator.submit(path, &form).await;

        assert_eq!(response.status, 422, "{field}");
        assert_contains(&response.text, typed);
        assert_contains(&response.text, error);
        let marked_invalid = format!(r#"aria-describedby="{field}-notes" aria-invalid="true""#);
        assert_contains(&response.text, &marked_invalid);
    }
    let plan = server.operator.get("/api/plans/taken").await;
    assert_eq!(plan["maxEndpoints"], 3);

    let bad_filter = operator.get("/o/acme/events?since=yesterday").await;
    assert_contains(&bad_filter.text, "From must be");

    let huge_id = "a".repeat(1 << 20);
    let too_large = operator
        .submit("/operator/plans-new", &[("id", &huge_id)])
        .await;
    assert_eq!(too_large.status, 413);
}

#[tokio::test]
async fn times_are_shown_and_read_on_the_visitors_clock() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    let browser = Browser::anonymous(&server);
    let zone_set = browser
        .submit("/preferences", &[("zone", "Asia/Kolkata")])
        .await;
    let link = create_sign_in_link(&server, "admin").await;
    let signed_in = browser.submit(&link, &[]).await;
    let cookies = format!("{}; {}", zone_set.cookie(), signed_in.cookie());
    let user = browser.with_header("cookie", &cookies);

    assert_contains(&user.page("/o/acme/events").await, "18 Jul, 15:30:00");

    let form = [
        ("since", "2026-07-18T15:00"),
        ("zone", "Asia/Kolkata"),
        ("include", "missing"),
    ];
    let response = user.count_and_replay(&form).await;

    assert_eq!(response.status, 303);
    let replays = server.acme.list("/api/webhooks/e/replays").await;
    assert_eq!(replays[0]["since"], "2026-07-18T09:30:00.000Z");
}

#[tokio::test]
async fn a_replay_leaves_out_events_from_before_the_endpoint_unless_they_are_asked_for() {
    let server = TestServer::start("").await;
    server.acme.publish("t").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "admin").await;

    for (asks_for_earlier, queued) in [(false, 0), (true, 1)] {
        let mut form = vec![
            ("since", "2026-07-18T09:00"),
            ("zone", "UTC"),
            ("include", "missing"),
        ];
        if asks_for_earlier {
            form.push(("earlier", "true"));
        }

        let response = user.count_and_replay(&form).await;

        assert_eq!(response.status, 303);
        let replays = server.acme.list("/api/webhooks/e/replays").await;
        let newest = format!("/api/webhooks/e/replays/{}", as_str(&replays[0]["id"]));
        assert_eq!(server.acme.wait_for_replay(&newest).await, queued);
    }
}

#[tokio::test]
async fn a_body_is_downloaded_byte_for_byte_and_never_as_a_page() {
    let server = TestServer::start("default_format = 'raw'").await;
    let receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "member").await;
    let publisher = server
        .acme
        .with_header("ce-specversion", "1.0")
        .with_header("ce-id", "1")
        .with_header("ce-source", "s")
        .with_header("ce-type", "t")
        .with_header("content-type", "text/html");
    let html = "\r\n<script>1</script>";
    publisher.publish_raw(html).await.expect_status(202);
    let delivery = server.acme.wait_for_delivery("e", "success", 1).await;
    let path = format!("/o/acme/endpoints/e/deliveries/{}", as_str(&delivery["id"]));

    let page = user.page(&path).await;
    let download = user.get(&format!("{path}/body")).await;

    assert_contains(&page, "&#60;script&#62;1");
    assert_eq!(download.text, receiver.received()[0].text());
    assert_eq!(download.headers["content-type"], "application/octet-stream");
}

#[tokio::test]
async fn search_finds_an_event_by_its_id_or_that_of_a_delivery() {
    let server = TestServer::start("").await;
    let _receiver = server.add_receiver("e", Reply::Status(204)).await;
    let user = Browser::for_user(&server, "member").await;
    let event = json!({"type": "t", "id": "evt-1", "subject": "Sought"});
    server.acme.publish_event(event).await;
    let delivery = server.acme.wait_for_delivery("e", "success", 1).await;

    for id in ["evt-1", as_str(&delivery["id"])] {
        let page = user.page(&format!("/o/acme/events?q=+{id}")).await;
        assert_contains(&page, "Sought");
    }

    let page = user.page("/o/acme/events?q=evt-2").await;
    assert_contains(&page, "Nothing matches");
}
