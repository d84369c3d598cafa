//! What a source does with a body of very many small parts.

use serde_json::json;

use super::{create_source, post_as_standard, read_event};
use crate::harness::{TestServer, as_str};

#[tokio::test]
async fn a_cloud_event_may_have_100_extensions_and_no_more() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let mut event = json!({"specversion": "1.0", "id": "1", "source": "s", "type": "t"});
    for number in 0..100 {
        event[format!("x{number}")] = json!(1);
    }

    let at_limit = post_as_standard(&server, &source, "1", &event).await;
    event["onemore"] = json!(1);
    let past_limit = post_as_standard(&server, &source, "2", &event).await;

    at_limit.expect_status(202);
    let problem = past_limit.expect_invalid("body");
    assert_eq!(problem, "must have at most 100 CloudEvents extensions");
}

#[tokio::test]
async fn only_the_trackers_data_is_limited_in_its_values() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let data = json!({"issue": {"key": "A-1", "title": "T"}, "more": vec![0; 50_000]});

    let trackers = json!({"type": "tracker.issue.created", "data": data});
    let refused = post_as_standard(&server, &source, "1", &trackers).await;
    let other = json!({"type": "t", "data": data});
    let accepted = post_as_standard(&server, &source, "2", &other).await;

    assert!(refused.expect_invalid("data").contains("50,000 values"));
    accepted.expect_status(202);
}

#[tokio::test]
async fn an_envelopes_huge_actor_and_resource_are_kept_as_extra_fields() {
    let server = TestServer::start("").await;
    let source = create_source(&server, "standard").await;
    let huge = json!({"id": "r", "more": vec![[0]; 2000]});
    let envelope = json!({
        "type": "t",
        "occurredAt": "2026-01-01T00:00:00Z",
        "actor": huge,
        "resource": huge,
    });

    let accepted = post_as_standard(&server, &source, "1", &envelope).await;

    let event = read_event(&server, &accepted.expect_status(202)).await;
    assert_eq!(event["resource"]["id"], "r");
    let extra_fields = as_str(&event["extensions"]["extrafields"]);
    let extra_fields: serde_json::Value = serde_json::from_str(extra_fields).unwrap();
    assert_eq!(extra_fields, json!({"actor": huge, "resource": huge}));
}
