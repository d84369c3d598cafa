//! When a receiver's answer echoes one of the endpoint's secrets, the history keeps `[hidden]` in
//! its place.

use base64::prelude::*;
use serde_json::json;

use super::{SECRET_IN_PATH, SECRET_IN_QUERY, TOKEN, fields_with_token, secret_url};
use crate::harness::{ApiClient, Receiver, Reply, SECRET, TestServer, as_str};

/// Has the receiver of the endpoint `a` give this answer, and returns what the history keeps of it.
async fn kept_answer(api: &ApiClient, receiver: &Receiver, answer: &str) -> String {
    receiver.set_reply(Reply::Body(200, answer.into()));
    api.publish("t").await;
    let delivery = api.wait_for_delivery("a", "success", 1).await;
    as_str(&delivery["attempts"][0]["responseBody"]).into()
}

/// Returns [`TOKEN`] with each of its three kinds of punctuation replaced.
fn escaped_token(plus: &str, slash: &str, equals: &str) -> String {
    TOKEN
        .replace('+', plus)
        .replace('/', slash)
        .replace('=', equals)
}

#[tokio::test]
async fn an_echoed_credential_is_hidden_in_any_escaping_and_in_part() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    acme.create_endpoint("a", &receiver.url("/"), fields_with_token())
        .await;
    let json_escaped = escaped_token(r"\u002B", "/", "=");
    let every_character_escaped = TOKEN
        .chars()
        .map(|character| format!(r"\u{:04X}", u32::from(character)))
        .collect();

    for echo in [
        json_escaped.clone(),
        escaped_token(r"\u002b", r"\/", r"\u003d"),
        escaped_token(r"\\u002B", r"\\\/", "="),
        escaped_token(r"\x2b", r"\x2f", r"\x3d"),
        escaped_token("%2B", "%2F", "%3D"),
        escaped_token("%252b", "%252f", "%253d"),
        escaped_token("&#43;", "&#x2F;", "&equals;"),
        escaped_token(r"\u0026#43;", "&sol;", "&amp;#61;"),
        escaped_token(" ", "/", "="),
        every_character_escaped,
        TOKEN.to_lowercase(),
        TOKEN[..12].into(),
        TOKEN[TOKEN.len() - 8..].into(),
        SECRET.into(),
    ] {
        let answer = format!("<p>Bearer {echo} is wrong &amp; 100%25</p>");
        let kept = kept_answer(acme, &receiver, &answer).await;
        assert_eq!(
            kept, "<p>Bearer [hidden] is wrong &amp; 100%25</p>",
            "{echo}"
        );
    }

    // This echo crosses the end of the 4,096 bytes that are kept.
    let padding = "-".repeat(4090);
    let kept = kept_answer(acme, &receiver, &format!("{padding}{json_escaped}")).await;
    assert_eq!(kept, format!("{padding}[hidde"));

    // The answer to a test send is treated in the same way.
    receiver.set_reply(Reply::Body(401, json_escaped));
    let test_send = acme
        .post("/api/webhooks/a/test", json!({}))
        .await
        .expect_status(200);
    assert_eq!(test_send["responseBody"], "[hidden]");
}

#[tokio::test]
async fn decoded_basic_credentials_are_hidden() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let basic = format!("Basic {}", BASE64_STANDARD.encode("bob:hunter2"));
    let fields = json!({"authHeader": {"name": "Authorization", "value": basic}});
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), fields)
        .await;

    let answer = "Got bob:hunter2. The password hunter2 is wrong";
    let kept = kept_answer(&server.acme, &receiver, answer).await;

    assert_eq!(kept, "Got [hidden]. The password [hidden] is wrong");
}

#[tokio::test]
async fn the_secret_parts_of_an_echoed_url_are_hidden() {
    let server = TestServer::start("").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let url = secret_url(&receiver);
    server.acme.create_endpoint("a", &url, json!({})).await;

    let target = format!(r"\/hooks\/order-events\/{SECRET_IN_PATH}?code={SECRET_IN_QUERY}&amp;v=2");
    let answer = format!("Cannot POST {target} (try 2)");
    let kept = kept_answer(&server.acme, &receiver, &answer).await;

    assert_eq!(
        kept,
        r"Cannot POST \/hooks\/order-events\/[hidden]?code=[hidden]&amp;[hidden] (try 2)"
    );
}
