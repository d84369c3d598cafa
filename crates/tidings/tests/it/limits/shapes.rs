//! JSON that is made of very many small parts does not take many times its size in memory.

use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::{MIB, RESOURCE_LIMITS};
use crate::harness::{Installation, TestServer};

/// Returns an array of `element` that is just small enough for an event, and its length.
fn largest_array_of(element: &str) -> (String, usize) {
    let count = (MIB - 100) / (element.len() + 1);
    (format!("[{}]", vec![element; count].join(",")), count)
}

#[tokio::test]
async fn data_of_tiny_nested_arrays_is_checked_and_summarized_in_little_memory() {
    let installation = Installation::new();
    let server = installation
        .start_after_script(RESOURCE_LIMITS, &["--dev"])
        .await;
    let demo = server.demo();
    let fields = json!({
        "schema": {"type": "array", "items": {"type": "array"}},
        "summary": "{{ data | length }} of {{ data[-1] | tojson }}",
    });
    demo.put("/api/event-types/t", fields)
        .await
        .expect_status(201);
    // As a `serde_json::Value`, this data takes over 130 MiB.
    let element = "[[[[[[[[0]]]]]]]]";
    let (data, count) = largest_array_of(element);
    let event = format!(r#"{{"type":"t","data":{data}}}"#);

    for response in join_all((0..4).map(|_| demo.publish_raw(event.clone()))).await {
        response.expect_status(202);
    }

    for feed in join_all((0..4).map(|_| demo.list("/api/feed?limit=1"))).await {
        assert_eq!(feed[0]["summary"], format!("{count} of {element}"));
    }
}

#[tokio::test]
async fn batches_that_exceed_the_quota_of_parsed_events_wait_and_are_all_stored() {
    let server = TestServer::start("").await;
    // Each batch counts as over a third of what an organization may have waiting.
    let extensions: String = (0..100)
        .map(|number| format!(r#","x{number}":1"#))
        .collect();
    let batch = |batch: usize| {
        let event = |number| {
            format!(
                r#"{{"specversion":"1.0","id":"{batch}-{number}","source":"s","type":"t"{extensions}}}"#
            )
        };
        let events: Vec<_> = (0..600).map(event).collect();
        format!("[{}]", events.join(","))
    };

    let requests = (0..3).map(|number| server.acme.publish_raw(batch(number)));

    for response in join_all(requests).await {
        response.expect_status(202);
    }
}

#[tokio::test]
async fn a_filter_or_attributes_of_very_many_values_are_refused_unparsed() {
    let server = TestServer::start("").await;
    let values = vec![json!([[0]]); 20_000];

    let fields = json!({"attributes": {"a": values}});
    let resource = server.acme.put("/api/resources/r", fields).await;
    let fields = json!({"url": "https://127.0.0.1:1/", "filter": {"/data/a": values}});
    let endpoint = server
        .acme
        .send(Method::POST, "/api/webhooks", fields.to_string())
        .await;

    let problem = "must not have so many values";
    assert_eq!(resource.expect_invalid("attributes"), problem);
    assert_eq!(endpoint.expect_invalid("filter"), problem);
}
