//! Each limit, from both sides and from far beyond, against a server that has little memory and
//! processor time.

use http::Method;
use serde_json::{Value, json};

use crate::rig::{Installation, Receiver, Reply, text};

/// 400 MiB, which includes the threads' stacks, and a minute.
const CAPS: &str = "export TOKIO_WORKER_THREADS=2 && ulimit -d 409600 && ulimit -t 60";
const MIB: usize = 1 << 20;

fn padded(start: &str, end: &str, bytes: usize) -> String {
    format!(
        "{start}{}{end}",
        " ".repeat(bytes - start.len() - end.len())
    )
}

fn event_with(field: &str, value: Value) -> String {
    let mut event = json!({"type": "t"});
    event[field] = value;
    event.to_string()
}

#[tokio::test]
async fn what_is_at_a_limit_is_taken_and_what_is_past_it_is_refused_by_name() {
    let (installation, receiver) = (
        Installation::new(),
        Receiver::start(Reply::Status(204)).await,
    );
    let server = installation.start_after(CAPS, &["--dev"]).await;
    let url = receiver.url("/");
    let endpoint =
        |url: &str, types| json!({"url": url, "eventTypes": vec!["none"; types]}).to_string();
    let text_in = |field| move |length| event_with(field, "a".repeat(length).into());

    let (events, webhooks) = ("/api/events", "/api/webhooks");
    // The route, a body of a given size, the limit, a size far past it, and the refusal's status
    // and words.
    type Case<'a> = (
        &'a str,
        &'a dyn Fn(usize) -> String,
        usize,
        usize,
        u16,
        &'a str,
    );
    let cases: [Case<'_>; 12] = [
        (
            events,
            &|bytes| padded(r#"{"type":"t","data":""#, r#""}"#, bytes),
            MIB,
            15 * MIB,
            413,
            "1 MiB",
        ),
        (
            events,
            &|count| format!("[{}]", vec![r#"{"type":"t"}"#; count].join(",")),
            1000,
            1_000_000,
            413,
            "1,000 events",
        ),
        (
            events,
            &|bytes| padded(r#"[{"type":"t"}"#, "]", bytes),
            16 * MIB,
            60 * MIB,
            413,
            "16 MiB",
        ),
        (
            webhooks,
            &|bytes| padded(&endpoint(&url, 1), "", bytes),
            256 << 10,
            60 * MIB,
            413,
            "256 KiB",
        ),
        (
            events,
            &|levels| {
                format!(
                    r#"{{"type":"t","data":{}{}}}"#,
                    "[".repeat(levels - 1),
                    "]".repeat(levels - 1)
                )
            },
            100,
            500_000,
            422,
            "100 levels",
        ),
        (events, &text_in("id"), 255, 1_000_000, 422, "255"),
        (events, &text_in("type"), 255, 1_000_000, 422, "255"),
        (events, &text_in("subject"), 255, 1_000_000, 422, "255"),
        (events, &text_in("source"), 2048, 1_000_000, 422, "2048"),
        (
            webhooks,
            &|length| endpoint(&format!("{url}{}", "a".repeat(length - url.len())), 1),
            2048,
            250_000,
            422,
            "2,048",
        ),
        (
            webhooks,
            &|count| endpoint(&url, count),
            256,
            30_000,
            422,
            "256",
        ),
        (
            events,
            &|count| event_with("recipients", vec!["u"; count].into()),
            1000,
            250_000,
            422,
            "1,000",
        ),
    ];
    for (path, body, limit, far, status, words) in cases {
        let taken = server.demo().send(Method::POST, path, body(limit)).await;
        assert!(matches!(taken.status, 201 | 202), "{words}: {}", taken.text);
        for size in [limit + 1, far] {
            let refused = server.demo().send(Method::POST, path, body(size)).await;
            let is_named = text(&refused["detail"])
                .replace(',', "")
                .contains(&words.replace(',', ""));
            assert!(
                refused.status == status && is_named && refused.text.len() < 1000,
                "{size}: {}",
                refused.text
            );
        }
    }

    receiver.reply(Reply::Body(200, "a".repeat(60 * MIB)));
    server.demo().subscribe("a", &url, json!({})).await;
    server.demo().publish("t").await;
    assert_eq!(
        text(&server.demo().delivery("a", "success", 1).await["attempts"][0]["responseBody"]).len(),
        4096
    );
}
