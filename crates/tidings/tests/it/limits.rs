//! Tries each size limit at its last value, just past it and far beyond it, against a server that
//! has little memory and processor time.

mod heads;
mod pages;
mod shapes;

use http::Method;
use serde_json::{Value, json};

use crate::harness::{ApiClient, Installation, Receiver, Reply, as_str};

/// Limits the server to 400 MiB, which includes its threads' stacks, and to a minute of processor
/// time.
const RESOURCE_LIMITS: &str = "export TOKIO_WORKER_THREADS=2 && ulimit -d 409600 && ulimit -t 60";
const MIB: usize = 1 << 20;

/// One limit on requests. Its sizes are in whatever the limit counts: bytes, items or levels.
struct Limit<'a> {
    path: &'a str,
    body_of_size: &'a dyn Fn(usize) -> String,
    max: usize,
    far_beyond: usize,
    /// The status of the rejection.
    status: u16,
    /// The words by which the rejection must name the limit. Commas in numbers are ignored.
    named_as: &'a str,
}

impl Limit<'_> {
    async fn assert_enforced(&self, api: &ApiClient) {
        let body = (self.body_of_size)(self.max);
        let accepted = api.send(Method::POST, self.path, body).await;
        assert!(
            matches!(accepted.status, 201 | 202),
            "{}: {}",
            self.named_as,
            accepted.text
        );

        for size in [self.max + 1, self.far_beyond] {
            let body = (self.body_of_size)(size);
            let rejected = api.send(Method::POST, self.path, body).await;

            let context = format!("{size}: {}", rejected.text);
            assert_eq!(rejected.status, self.status, "{context}");
            let detail = as_str(&rejected["detail"]).replace(',', "");
            let name = self.named_as.replace(',', "");
            assert!(detail.contains(&name), "{context}");
            // The rejection does not repeat the oversized input.
            assert!(rejected.text.len() < 1000, "{context}");
        }
    }
}

/// Joins `start` and `end` with as many spaces as make `bytes` in all.
fn padded(start: &str, end: &str, bytes: usize) -> String {
    let spaces = " ".repeat(bytes - start.len() - end.len());
    format!("{start}{spaces}{end}")
}

fn event_with(field: &str, value: Value) -> String {
    let mut event = json!({"type": "t"});
    event[field] = value;
    event.to_string()
}

fn event_with_text(field: &str, length: usize) -> String {
    event_with(field, "a".repeat(length).into())
}

/// Returns an event that is nested `levels` deep, of which the event itself is one.
fn nested_event(levels: usize) -> String {
    let open = "[".repeat(levels - 1);
    let close = "]".repeat(levels - 1);
    format!(r#"{{"type":"t","data":{open}{close}}}"#)
}

fn batch_of(count: usize) -> String {
    let events = vec![r#"{"type":"t"}"#; count];
    format!("[{}]", events.join(","))
}

fn endpoint(url: &str, type_count: usize) -> String {
    json!({"url": url, "eventTypes": vec!["none"; type_count]}).to_string()
}

#[tokio::test]
async fn what_is_at_a_limit_is_accepted_and_what_is_past_it_is_rejected_by_name() {
    let installation = Installation::new();
    let receiver = Receiver::start(Reply::Status(204)).await;
    let server = installation
        .start_after_script(RESOURCE_LIMITS, &["--dev"])
        .await;
    let demo = server.demo();
    let url = receiver.url("/");
    let url_of_length = |length: usize| format!("{url}{}", "a".repeat(length - url.len()));

    let limits = [
        Limit {
            path: "/api/events",
            body_of_size: &|bytes| padded(r#"{"type":"t","data":""#, r#""}"#, bytes),
            max: MIB,
            far_beyond: 15 * MIB,
            status: 413,
            named_as: "1 MiB",
        },
        Limit {
            path: "/api/events",
            body_of_size: &batch_of,
            max: 1000,
            far_beyond: 1_000_000,
            status: 413,
            named_as: "1,000 events",
        },
        Limit {
            path: "/api/events",
            body_of_size: &|bytes| padded(r#"[{"type":"t"}"#, "]", bytes),
            max: 16 * MIB,
            far_beyond: 60 * MIB,
            status: 413,
            named_as: "16 MiB",
        },
        Limit {
            path: "/api/webhooks",
            body_of_size: &|bytes| padded(&endpoint(&url, 1), "", bytes),
            max: 256 << 10,
            far_beyond: 60 * MIB,
            status: 413,
            named_as: "256 KiB",
        },
        Limit {
            path: "/api/events",
            body_of_size: &nested_event,
            max: 100,
            far_beyond: 500_000,
            status: 422,
            named_as: "100 levels",
        },
        Limit {
            path: "/api/events",
            body_of_size: &|length| event_with_text("id", length),
            max: 255,
            far_beyond: 1_000_000,
            status: 422,
            named_as: "255",
        },
        Limit {
            path: "/api/events",
            body_of_size: &|length| event_with_text("type", length),
            max: 255,
            far_beyond: 1_000_000,
            status: 422,
            named_as: "255",
        },
        Limit {
            path: "/api/events",
            body_of_size: &|length| event_with_text("subject", length),
            max: 255,
            far_beyond: 1_000_000,
            status: 422,
            named_as: "255",
        },
        Limit {
            path: "/api/events",
            body_of_size: &|length| event_with_text("source", length),
            max: 2048,
            far_beyond: 1_000_000,
            status: 422,
            named_as: "2048",
        },
        Limit {
            path: "/api/webhooks",
            body_of_size: &|length| endpoint(&url_of_length(length), 1),
            max: 2048,
            far_beyond: 250_000,
            status: 422,
            named_as: "2,048",
        },
        Limit {
            path: "/api/webhooks",
            body_of_size: &|count| endpoint(&url, count),
            max: 256,
            far_beyond: 30_000,
            status: 422,
            named_as: "256",
        },
        Limit {
            path: "/api/events",
            body_of_size: &|count| event_with("recipients", vec!["u"; count].into()),
            max: 1000,
            far_beyond: 250_000,
            status: 422,
            named_as: "1,000",
        },
    ];
    for limit in limits {
        limit.assert_enforced(&demo).await;
    }

    // Of a receiver's huge answer, only the start is kept.
    receiver.set_reply(Reply::Body(200, "a".repeat(60 * MIB)));
    demo.create_endpoint("a", &url, json!({})).await;
    demo.publish("t").await;
    let delivery = demo.wait_for_delivery("a", "success", 1).await;
    assert_eq!(as_str(&delivery["attempts"][0]["responseBody"]).len(), 4096);
}
