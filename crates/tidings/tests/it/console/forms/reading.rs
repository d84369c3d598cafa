//! How forms read lists, numbers and times as people type them, and how they word their errors.

use serde_json::json;

use crate::{
    console::{Browser, assert_contains},
    harness::{OPERATOR_KEY, TestServer},
};

const ADD_PAGE: &str = "/o/acme/endpoints-new";
const URL: &str = "http://127.0.0.1:1/";

#[tokio::test]
async fn a_list_of_types_is_split_however_it_is_typed() {
    let server = TestServer::start("").await;
    let created = server.operator.put("/api/event-types/x,y", json!({})).await;
    created.expect_status(201);
    let user = Browser::for_user(&server, "admin").await;

    let two = json!(["order.paid", "order.sent"]);
    let cases = [
        ("order.paid,order.sent", &two),
        ("order.paid ;order.sent;", &two),
        ("order.paid\r\norder.sent\r\n", &two),
        ("order.paid，order.sent", &two),
        (r#"["order.paid","order.sent"]"#, &two),
        ("'order.paid', 'order.sent'", &two),
        ("a.*,b.*", &json!(["a.*", "b.*"])),
        ("x,y, items[0]", &json!(["items[0]", "x,y"])),
    ];
    for (index, (typed, expected)) in cases.into_iter().enumerate() {
        let id = format!("e{index}");
        let form = [
            ("id", &*id),
            ("url", URL),
            ("signatures", "standard"),
            ("otherTypes", typed),
        ];
        assert_eq!(user.submit(ADD_PAGE, &form).await.status, 200, "{typed}");

        let endpoint = server.acme.get_endpoint(&id).await;
        assert_eq!(&endpoint["eventTypes"], expected, "{typed}");
    }
}

#[tokio::test]
async fn delays_are_read_as_typed_or_rejected_but_never_guessed() {
    let server = TestServer::start("").await;
    let user = Browser::for_user(&server, "admin").await;

    let cases = [
        ("5,30", Some(json!([5, 30]))),
        ("5,30,120", Some(json!([5, 30, 120]))),
        ("60, 300", Some(json!([60, 300]))),
        ("60\n300", Some(json!([60, 300]))),
        ("[60,300]", Some(json!([60, 300]))),
        ("30; 120\t600\r\n5", Some(json!([30, 120, 600, 5]))),
        ("[30, 120]", Some(json!([30, 120]))),
        ("None", Some(json!([]))),
        (",", Some(json!(null))),
        ("3,600", None),
        ("86,400", None),
        ("1,209,600", None),
        ("1 800", None),
        ("60, 1\u{202f}800", None),
        ("60, 10,800", None),
        ("10,000", None),
        ("1 000", None),
        ("1.5", None),
        ("5 min", None),
    ];
    for (index, (typed, expected)) in cases.into_iter().enumerate() {
        let id = format!("e{index}");
        let form = [
            ("id", &*id),
            ("url", URL),
            ("eventTypes", "*"),
            ("signatures", "standard"),
            ("retry.delaysSeconds", typed),
            ("rateLimitPerSecond", "1,000"),
        ];
        let response = user.submit(ADD_PAGE, &form).await;

        let Some(expected) = expected else {
            assert_contains(&response.text, "Retry delays cannot have");
            continue;
        };
        let endpoint = server.acme.get_endpoint(&id).await;
        assert_eq!(endpoint["retry"]["delaysSeconds"], expected, "{typed}");
        assert_eq!(endpoint["rateLimitPerSecond"], 1000);
    }
}

#[tokio::test]
async fn a_form_shows_all_of_its_errors_at_once_and_in_its_own_words() {
    let server = TestServer::start("").await;
    let created = server.acme.put("/api/resources/r", json!({})).await;
    created.expect_status(201);
    let user = Browser::for_user(&server, "admin").await;
    let fields = [
        (
            "url",
            "https://me:pw@a.example",
            "in a header, under Advanced",
        ),
        ("otherTypes", "user*", "Other types cannot have"),
        ("resourceId", "absent", "does not exist</p>"),
        ("authHeader.name", "X Key", "Header name must be one word"),
        ("authHeader.value", "", "Header value must not be empty"),
        ("signatures", "", "Signatures must have at least one chosen"),
        ("retry.delaysSeconds", "soon", "Retry delays cannot have"),
        ("retry.timeoutSeconds", "61", "Timeout must be from 1 to 60"),
        (
            "maxConcurrency",
            "-1",
            "Concurrency must be a whole number</p>",
        ),
        (
            "rateLimitPerSecond",
            "99999999999",
            "Rate limit is too large",
        ),
        ("filter", "[]", "Filter must be an object"),
        ("secret", "short", "Your own secret must be 16 to 256"),
    ];

    let form = fields.map(|(name, typed, _)| (name, typed));
    let response = user.submit(ADD_PAGE, &form).await;

    assert_eq!(response.status, 422);
    for (_, _, error) in fields {
        assert_contains(&response.text, error);
    }
    assert_eq!(
        response.text.matches(r#"class="fault""#).count(),
        fields.len()
    );
    assert_contains(&response.text, ">Correct what is marked below.<");
    assert!(server.acme.list("/api/webhooks").await.is_empty());

    let filters = user.get("/o/acme/events?since=a&until=b&type=c*").await;
    for error in [
        "From must be a date",
        "Until must be a date",
        "Event type must",
    ] {
        assert_contains(&filters.text, error);
    }

    let operator = Browser::for_operator(&server).await;
    let plan = [("id", "p"), ("maxConcurrency", "0")];
    let response = operator.submit("/operator/plans-new", &plan).await;
    assert_contains(&response.text, "must be at least 1, or empty");
}

#[tokio::test]
async fn a_filters_results_are_shown_in_the_zone_in_which_its_times_are_read() {
    let server = TestServer::start("").await;
    server.acme.publish("t").await;
    let link = crate::console::create_sign_in_link(&server, "admin").await;
    let browser = Browser::anonymous(&server);
    let signed_in = browser.submit(&link, &[]).await;
    let cookies = format!("{}; console_zone=America/Los_Angeles", signed_in.cookie());
    let user = browser.with_header("cookie", &cookies);

    // The event was accepted at 10:00 UTC, which is 03:00 in Los Angeles.
    for (query, shown) in [
        (
            "since=2026-07-18T09:59&until=2026-07-18T10:01&zone=UTC",
            "10:00",
        ),
        ("since=2026-07-18T02:59&until=2026-07-18T03:01", "03:00"),
        (
            "since=2026-07-18T02:59&until=2026-07-18T03:01&zone=Mars",
            "03:00",
        ),
        ("since=&zone=UTC", "03:00"),
    ] {
        let page = user.page(&format!("/o/acme/events?{query}")).await;
        assert_contains(&page, &format!("18 Jul, {shown}:00"));
    }

    let page = user.page("/o/acme/events?since=2026-07-18T09:59:00Z").await;
    assert_contains(&page, r#"value="2026-07-18T02:59:00.000""#);
}

#[tokio::test]
async fn invisible_characters_are_dropped_from_all_but_prose_and_secrets() {
    let server = TestServer::start("").await;
    let user = Browser::for_user(&server, "admin").await;
    let form = [
        ("id", "\u{feff}e"),
        ("url", "http://127.0.0.1:1/ho\u{ad}ok \u{200b}"),
        ("description", "Gesamt\u{ad}betrag"),
        ("otherTypes", "order.paid\u{200b}"),
        ("signatures", "standard"),
        ("authHeader.name", "X-\u{200b}Key"),
        ("authHeader.value", "v"),
        ("retry.delaysSeconds", "5,\u{200e} 10"),
        ("maxConcurrency", "\u{202a}7\u{202c}"),
    ];

    let response = user.submit(ADD_PAGE, &form).await;

    assert_eq!(response.status, 200, "{}", response.text);
    let endpoint = server.acme.get_endpoint("e").await;
    assert_eq!(endpoint["url"], "http://127.0.0.1:1/hook");
    assert_eq!(endpoint["description"], "Gesamt\u{ad}betrag");
    assert_eq!(endpoint["eventTypes"], json!(["order.paid"]));
    assert_eq!(endpoint["authHeaderName"], "X-Key");
    assert_eq!(endpoint["retry"]["delaysSeconds"], json!([5, 10]));
    assert_eq!(endpoint["maxConcurrency"], 7);

    let key = format!("{OPERATOR_KEY}\u{200b}");
    let browser = Browser::anonymous(&server);
    assert_eq!(
        browser.submit("/sign-in", &[("key", &key)]).await.status,
        303
    );
}

#[tokio::test]
async fn the_forms_for_keys_secrets_and_replays_mark_every_bad_field_at_once() {
    let server = TestServer::start("").await;
    server.acme.create_endpoint("e", URL, json!({})).await;
    let operator = Browser::for_operator(&server).await;
    let long = "a".repeat(5000);

    let key = [("name", &*long), ("expiresAt", "soon"), ("scopes", "")];
    let rotation = [("graceSeconds", "long"), ("secret", "short")];
    let replay = [("since", ""), ("until", "soon"), ("include", "")];
    for (path, form) in [
        ("/operator/keys", &key[..]),
        ("/o/acme/endpoints/e/secret", &rotation),
        ("/o/acme/endpoints/e/replays", &replay),
    ] {
        let response = operator.submit(path, form).await;

        assert_eq!(response.status, 422, "{path}");
        let marked = response.text.matches(r#"class="fault""#).count();
        assert_eq!(marked, form.len(), "{path}");
    }
}
