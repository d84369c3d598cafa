//! An event that Tidings delivers to one of its own sources must not go round for ever.

use serde_json::{Value, json};

use crate::harness::{ApiClient, SECRET, TestServer};

/// Points an endpoint of `from` at a new source of `to`.
async fn forward(from: &ApiClient, to: &ApiClient, format: &str, signature: &str) {
    let fields = json!({
        "format": format,
        "signatures": [signature],
        "eventTypes": ["tracker.issue.created"],
    });
    let endpoint = from
        .create_endpoint("forward", "http://127.0.0.1:9/", fields)
        .await;

    let scheme = if signature == "skribly" {
        "skribly"
    } else {
        "standard"
    };
    let secret = endpoint["publicKey"].as_str().unwrap_or(SECRET);
    let source = to
        .post("/api/sources", json!({"scheme": scheme, "secret": secret}))
        .await
        .expect_status(201);

    from.update_endpoint("forward", json!({"url": source["url"]}))
        .await;
}

/// Returns an event whose data is itself a body that a source reads, so that it can come back in
/// the `raw` format too.
fn issue_created() -> Value {
    let issue = json!({"key": "A-1", "title": "T"});
    let inner = json!({
        "id": "inner",
        "type": "tracker.issue.created",
        "issue": issue,
        "data": {"issue": issue},
    });
    json!({"type": "tracker.issue.created", "data": inner})
}

#[tokio::test]
async fn an_organizations_own_delivery_or_test_makes_no_event_at_its_source() {
    let server = TestServer::start("").await;
    let event = issue_created();
    server
        .operator
        .put(
            "/api/event-types/tracker.issue.created",
            json!({"example": event["data"]}),
        )
        .await
        .expect_status(201);

    let mut published = 0;
    for format in ["tracker", "standard", "cloudevents", "raw"] {
        for signature in ["standard", "ed25519", "skribly"] {
            let organization = server
                .operator
                .create_organization(&format!("{format}-{signature}"))
                .await;
            forward(&organization, &organization, format, signature).await;

            organization.publish_event(event.clone()).await;
            published += 1;
            let delivery = organization
                .wait_for_delivery("forward", "success", 1)
                .await;
            assert_eq!(delivery["responseCode"], 200);

            let test = organization
                .post("/api/webhooks/forward/test", json!({}))
                .await
                .expect_status(200);
            assert_eq!(test["responseCode"], 200, "{format}, {signature}");
            assert_eq!(server.count_published(), published, "{format}, {signature}");
        }
    }
}

#[tokio::test]
async fn an_event_that_goes_round_two_organizations_is_stored_once_in_each() {
    let server = TestServer::start("").await;

    let mut published = 0;
    for (format, signature) in [
        ("tracker", "skribly"),
        ("standard", "standard"),
        ("cloudevents", "skribly"),
    ] {
        let first = server
            .operator
            .create_organization(&format!("first-{format}"))
            .await;
        let second = server
            .operator
            .create_organization(&format!("second-{format}"))
            .await;
        forward(&first, &second, format, signature).await;
        forward(&second, &first, format, signature).await;

        first.publish_event(issue_created()).await;
        published += 2;

        let outbound = first.wait_for_delivery("forward", "success", 1).await;
        assert_eq!(outbound["responseCode"], 202);
        let returning = second.wait_for_delivery("forward", "success", 1).await;
        assert_eq!(returning["responseCode"], 200);
        assert_eq!(server.count_published(), published, "{format}");
    }
}

#[tokio::test]
async fn another_installations_delivery_is_not_taken_for_ones_own() {
    let ours = TestServer::start("").await;
    let theirs = TestServer::start("").await;

    // Both streams have the same organization, and the same data at the same sequence.
    forward(&ours.acme, &ours.acme, "raw", "standard").await;
    forward(&theirs.acme, &ours.acme, "raw", "standard").await;
    theirs.acme.publish_many(2).await;

    let sequence = ours.acme.publish_event(issue_created()).await;
    assert_eq!(theirs.acme.publish_event(issue_created()).await, sequence);

    let delivery = theirs.acme.wait_for_delivery("forward", "success", 1).await;
    assert_eq!(delivery["responseCode"], 202);
}

#[tokio::test]
async fn a_source_refuses_this_installations_own_batch_and_the_delivery_says_why() {
    let server = TestServer::start("").await;
    forward(&server.acme, &server.acme, "cloudevents", "standard").await;
    server
        .acme
        .update_endpoint("forward", json!({"batch": {"maxEvents": 2}}))
        .await;

    server.acme.publish_event(issue_created()).await;

    let delivery = server.acme.wait_for_delivery("forward", "failed", 1).await;
    assert_eq!(delivery["responseCode"], 409);
    assert!(
        delivery["attempts"][0]["responseBody"]
            .to_string()
            .contains("own batches")
    );
    assert_eq!(server.count_published(), 1);
}
