//! What keeps an endpoint's URL and header from those who may only look at it, or only edit it.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::rig::{Api, Receiver, Reply, Rig, SECRET, text};

const IN_PATH: &str = "Zk3Qm9Xr7Lw2Tn5Vb8Hd4Jc6";
const IN_QUERY: &str = "pR7sW2yK9dF4gM6x";
const TOKEN: &str = "qT8+vN3/eY6+uB1/oC5zA9iL2wE7==";

fn secret_url(receiver: &Receiver) -> String {
    receiver.url(&format!(
        "/hooks/order-events/{IN_PATH}?code={IN_QUERY}&v=2"
    ))
}

fn masked_url(receiver: &Receiver) -> String {
    receiver.url("/hooks/order-events/***?code=***&v=***")
}

fn with_header() -> Value {
    json!({"authHeader": {"name": "Authorization", "value": format!("Bearer {TOKEN}")}})
}

#[track_caller]
fn assert_hides_url(what: &str, shown: &str) {
    for secret in [IN_PATH, IN_QUERY] {
        assert!(
            !shown.to_lowercase().contains(&secret.to_lowercase()),
            "{what} shows {secret}: {shown}"
        );
    }
}

/// What the history keeps when the receiver of the endpoint `a` gives this answer.
async fn kept_answer(api: &Api, receiver: &Receiver, answer: &str) -> String {
    receiver.reply(Reply::Body(200, answer.into()));
    api.publish("t").await;
    let delivery = api.delivery("a", "success", 1).await;
    text(&delivery["attempts"][0]["responseBody"]).into()
}

#[tokio::test]
async fn a_header_does_not_follow_the_url_to_another_origin() {
    let rig = Rig::start("").await;
    let own = Receiver::start(Reply::Status(204)).await;
    let other = Receiver::start(Reply::Status(204)).await;
    rig.acme.subscribe("a", &own.url("/"), with_header()).await;
    rig.names.set("other.example", &["127.0.0.1"]);
    let admin = rig.operator.user("u", "admin").await;

    let other_scheme = own.url("/").replace("http:", "https:");
    for url in [other.url("/"), own.url_named("other.example"), other_scheme] {
        admin
            .patch("/api/webhooks/a", json!({"url": url}))
            .await
            .is_invalid("authHeader");
    }
    let mut sent_back = admin.endpoint("a").await;
    sent_back["url"] = other.url("/").into();
    admin
        .patch("/api/webhooks/a", sent_back)
        .await
        .is_invalid("authHeader");

    admin
        .edit(
            "a",
            json!({"url": own.url("/moved").replace("http:", "HTTP:")}),
        )
        .await;
    rig.acme.publish("t").await;
    assert_eq!(
        own.request(1).await.header("authorization"),
        format!("Bearer {TOKEN}")
    );

    let new_header = json!({"name": "Authorization", "value": "Bearer another"});
    admin
        .edit(
            "a",
            json!({"url": other.url("/"), "authHeader": new_header}),
        )
        .await;
    admin
        .edit("a", json!({"url": own.url("/"), "authHeader": null}))
        .await;
    admin.edit("a", json!({"url": other.url("/")})).await;
}

#[tokio::test]
async fn a_header_follows_the_url_for_secret_read_and_under_the_broodnet_preset() {
    for (settings, scopes, status) in [
        ("", &["webhook:manage", "secret:read"][..], 200),
        ("preset = 'broodnet'", &["webhook:manage"], 200),
        ("preset = 'skribly'", &["webhook:manage"], 422),
        ("brand = 'Broodnet'", &["webhook:manage"], 422),
    ] {
        let rig = Rig::start(settings).await;
        rig.acme
            .subscribe("a", "http://127.0.0.1:1/", with_header())
            .await;
        let key = rig.operator.key("acme", scopes).await;
        key.patch("/api/webhooks/a", json!({"url": "http://127.0.0.1:2/"}))
            .await
            .is(status);
        assert_eq!(
            rig.acme.endpoint("a").await["authHeaderName"],
            "Authorization"
        );
    }
}

#[tokio::test]
async fn racing_requests_cannot_bring_a_header_to_another_origin() {
    const OWN: &str = "http://127.0.0.1:1/";
    const OTHER: &str = "http://127.0.0.1:2/";
    let rig = Rig::start("").await;
    let admin = rig.operator.user("u", "admin").await;
    let mut securing = with_header();
    securing["url"] = OWN.into();

    for round in 0..20 {
        let id = round.to_string();
        let path = format!("/api/webhooks/{id}");
        rig.acme.subscribe(&id, OWN, json!({})).await;
        tokio::join!(
            admin.patch(&path, securing.clone()),
            admin.patch(&path, json!({"url": OTHER}))
        );

        // Either the move came first and was undone, or it came second and was refused.
        assert_eq!(rig.acme.endpoint(&id).await["url"], OWN);
    }
}

#[tokio::test]
async fn a_url_is_sent_whole_and_stored_encrypted() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = secret_url(&receiver);
    assert_eq!(rig.acme.subscribe("a", &url, json!({})).await["url"], url);
    let rig = rig.restart("").await;

    rig.acme.publish("t").await;
    assert_eq!(receiver.url(&receiver.request(1).await.target), url);
    rig.until_read().await;
    for secret in [IN_PATH, IN_QUERY] {
        assert!(
            !rig.place.holds(secret) && !rig.place.holds(&secret.to_lowercase()),
            "{secret}"
        );
    }
}

#[tokio::test]
async fn only_keys_and_sessions_that_manage_endpoints_read_a_whole_url() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("a", &secret_url(&receiver), json!({}))
        .await;

    for (reader, url) in [
        (
            rig.operator.user("u", "member").await,
            masked_url(&receiver),
        ),
        (rig.operator.user("u", "admin").await, secret_url(&receiver)),
        (
            rig.operator.key("acme", &["webhook:read"]).await,
            secret_url(&receiver),
        ),
    ] {
        assert_eq!(reader.endpoint("a").await["url"], url);
        assert_eq!(reader.list("/api/webhooks").await[0]["url"], url);
    }
}

#[tokio::test]
async fn a_masked_url_is_never_saved_as_the_url() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("a", &secret_url(&receiver), json!({}))
        .await;

    let as_a_member_reads_it = rig.operator.user("u", "member").await.endpoint("a").await;
    assert_eq!(
        rig.acme.edit("a", as_a_member_reads_it).await["url"],
        secret_url(&receiver)
    );

    let edited = masked_url(&receiver).replace("hooks", "other");
    rig.acme
        .patch("/api/webhooks/a", json!({"url": edited}))
        .await
        .is_invalid("url");
    rig.acme
        .try_subscribe("copy", &masked_url(&receiver), json!({}))
        .await
        .is_invalid("url");
}

#[tokio::test]
async fn events_the_audit_log_inboxes_and_the_operator_see_a_masked_url() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(410)).await;
    rig.acme
        .subscribe(
            "a",
            &receiver.url(&format!("/hooks/order-events/{IN_PATH}?code=1&v=2")),
            json!({}),
        )
        .await;
    rig.acme
        .edit("a", json!({"url": secret_url(&receiver)}))
        .await;
    rig.acme.publish("t").await;
    rig.acme.disabled_reason("a").await;
    rig.until_read().await;

    // A change to nothing but the secret parts is still on record.
    let updates = rig
        .acme
        .list("/api/audit?action=system.endpoint.updated")
        .await;
    assert_eq!(
        updates[0]["changes"],
        json!({"url": {"from": masked_url(&receiver), "to": masked_url(&receiver)}})
    );
    for path in [
        "events",
        "audit",
        "audit/export?format=csv",
        "inbox?userId=u&role=admin",
    ] {
        let shown = rig.acme.get(&format!("/api/{path}")).await.text;
        assert!(shown.contains(&masked_url(&receiver)), "{path}: {shown}");
        assert_hides_url(path, &shown);
    }
    assert_eq!(
        rig.acme
            .list(&format!("/api/search?q={IN_PATH}"))
            .await
            .len(),
        0
    );

    rig.operator.delete("/api/organizations/acme").await.is(204);
    let copies = rig
        .operator
        .with("x-organization-id", "operator")
        .get("/api/events")
        .await
        .text;
    assert!(copies.contains(&masked_url(&receiver)), "{copies}");
    assert_hides_url("the organization `operator`", &copies);
}

#[tokio::test]
async fn a_repeated_credential_is_hidden_in_any_escaping_and_in_part() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("a", &receiver.url("/"), with_header())
        .await;
    let escaped = |plus, slash, equals| {
        TOKEN
            .replace('+', plus)
            .replace('/', slash)
            .replace('=', equals)
    };

    for echo in [
        escaped(r"\u002B", "/", "="),
        escaped(r"\u002b", r"\/", r"\u003d"),
        escaped(r"\\u002B", r"\\\/", "="),
        escaped(r"\x2b", r"\x2f", r"\x3d"),
        escaped("%2B", "%2F", "%3D"),
        escaped("%252b", "%252f", "%253d"),
        escaped("&#43;", "&#x2F;", "&equals;"),
        escaped(r"\u0026#43;", "&sol;", "&amp;#61;"),
        escaped(" ", "/", "="),
        TOKEN
            .chars()
            .map(|it| format!(r"\u{:04X}", u32::from(it)))
            .collect(),
        TOKEN.to_lowercase(),
        TOKEN[..12].into(),
        TOKEN[TOKEN.len() - 8..].into(),
        SECRET.into(),
    ] {
        let kept = kept_answer(
            &rig.acme,
            &receiver,
            &format!("<p>Bearer {echo} is wrong &amp; 100%25</p>"),
        )
        .await;
        assert_eq!(
            kept, "<p>Bearer [hidden] is wrong &amp; 100%25</p>",
            "{echo}"
        );
    }

    let padding = "-".repeat(4090);
    let kept = kept_answer(
        &rig.acme,
        &receiver,
        &format!("{padding}{}", escaped(r"\u002B", "/", "=")),
    )
    .await;
    assert_eq!(kept, format!("{padding}[hidde"));

    receiver.reply(Reply::Body(401, escaped(r"\u002B", "/", "=")));
    assert_eq!(
        rig.acme
            .post("/api/webhooks/a/test", json!({}))
            .await
            .is(200)["responseBody"],
        "[hidden]"
    );
}

#[tokio::test]
async fn decoded_basic_credentials_are_hidden() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let header = json!({"name": "Authorization", "value": format!("Basic {}", BASE64_STANDARD.encode("bob:hunter2"))});
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"authHeader": header}))
        .await;

    let kept = kept_answer(
        &rig.acme,
        &receiver,
        "Got bob:hunter2. The password hunter2 is wrong",
    )
    .await;
    assert_eq!(kept, "Got [hidden]. The password [hidden] is wrong");
}

#[tokio::test]
async fn the_secret_parts_of_a_repeated_url_are_hidden() {
    let rig = Rig::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe("a", &secret_url(&receiver), json!({}))
        .await;

    let answer =
        format!(r"Cannot POST \/hooks\/order-events\/{IN_PATH}?code={IN_QUERY}&amp;v=2 (try 2)");
    let kept = kept_answer(&rig.acme, &receiver, &answer).await;
    assert_eq!(
        kept,
        r"Cannot POST \/hooks\/order-events\/[hidden]?code=[hidden]&amp;[hidden] (try 2)"
    );
}

#[tokio::test]
async fn every_attempt_names_its_organization() {
    let rig = Rig::start("brand = 'Ledgerly'").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    for format in ["standard", "cloudevents", "tracker", "raw"] {
        rig.acme
            .subscribe(format, &receiver.url("/"), json!({"format": format}))
            .await;
    }
    rig.acme.publish("tracker.issue.created").await;
    rig.acme
        .post("/api/webhooks/raw/test", json!({}))
        .await
        .is(200);

    for request in receiver.wait_for(5).await {
        assert_eq!(request.header("x-ledgerly-organization"), "acme");
    }
}

#[tokio::test]
async fn a_new_whsec_secret_has_at_least_sixteen_bytes() {
    let rig = Rig::start("").await;
    let secret =
        |bytes| json!({"secret": format!("whsec_{}", BASE64_STANDARD.encode(vec![7; bytes]))});
    rig.acme
        .subscribe("a", "http://127.0.0.1:1/", secret(16))
        .await;

    for bytes in [7, 15] {
        rig.acme
            .try_subscribe("b", "http://127.0.0.1:1/", secret(bytes))
            .await
            .is_invalid("secret");
        rig.acme
            .post("/api/webhooks/a/rotate-secret", secret(bytes))
            .await
            .is_invalid("secret");
    }
}
