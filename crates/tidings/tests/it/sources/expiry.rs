//! The `skribly` scheme signs no time of sending, so a captured request must not become a new event
//! once the retention has removed the first.

use serde_json::json;

use super::{create_source, event_in_each_form, post_as_skribly};
use crate::harness::{TestServer, eventually};

/// Lets two hours pass, and waits until the retention has removed every published event.
async fn until_expired(server: &TestServer) {
    server.wait_for_readers().await;
    server.advance_secs(7200);
    eventually("retention", async || {
        (server.count_published() == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_captured_skribly_request_is_refused_after_the_retention() {
    let server = TestServer::start("retention = '1h'").await;
    let source = create_source(&server, "skribly").await;
    let captured = event_in_each_form("captured", "2026-07-18T10:00:00Z");
    // A sender's clock that is far ahead must not close the source.
    let ahead = event_in_each_form("ahead", "2099-01-01T00:00:00Z");
    for body in captured.iter().chain(&ahead) {
        post_as_skribly(&server, &source, &body.to_string())
            .await
            .expect_status(202);
    }

    until_expired(&server).await;

    let [earlier_events @ .., earlier_delivery] =
        event_in_each_form("unseen", "2026-07-18T09:00:00Z");
    for body in captured.iter().chain(&ahead).chain([&earlier_delivery]) {
        let answer = post_as_skribly(&server, &source, &body.to_string()).await;
        assert!(
            answer
                .expect_problem(401, "unauthorized")
                .contains("retention"),
            "{body}"
        );
    }

    // In the other forms, the time says when something happened, and a sender may report that late.
    let later = event_in_each_form("later", "2026-07-18T10:00:01Z");
    for body in earlier_events.iter().chain(&later) {
        post_as_skribly(&server, &source, &body.to_string())
            .await
            .expect_status(202);
    }
}

#[tokio::test]
async fn a_source_remembers_a_bounded_number_of_expired_events_and_refuses_what_is_older() {
    let server = TestServer::start("retention = '1h'").await;
    let source = create_source(&server, "skribly").await;
    let [captured, ..] = event_in_each_form("captured", "2026-07-18T08:00:00Z");
    post_as_skribly(&server, &source, &captured.to_string())
        .await
        .expect_status(202);

    let batch = json!(vec![json!({"type": "t", "source": source["source"]}); 1000]);
    for _ in 0..10 {
        server
            .acme
            .post("/api/events", batch.clone())
            .await
            .expect_status(202);
    }
    until_expired(&server).await;

    post_as_skribly(&server, &source, &captured.to_string())
        .await
        .expect_problem(401, "unauthorized");
    assert_eq!(
        server.count_rows("expired_messages WHERE event_id <> ''"),
        10_000
    );
}
