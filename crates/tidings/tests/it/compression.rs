//! Large data is stored compressed, and nobody can tell.

use http::Method;
use serde_json::json;

use crate::harness::{Receiver, Reply, TestServer};

#[tokio::test]
async fn compressed_data_arrives_byte_for_byte_from_the_store() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"paused": true, "ordered": true, "format": "raw"});
    acme.create_endpoint("a", &receiver.url("/"), fields).await;
    let json = format!("[ {} 1.50 ]", "\"\\u017c ż\" ,\n".repeat(2000));
    let binary: Vec<u8> = (0..=255).cycle().take(30_000).collect();

    acme.publish_raw(format!(r#"{{"type":"t","data":{json}}}"#))
        .await
        .expect_status(202);
    acme.with_header("content-type", "application/octet-stream")
        .with_header("ce-specversion", "1.0")
        .with_header("ce-id", "1")
        .with_header("ce-source", "urn:test")
        .with_header("ce-type", "t")
        .send(Method::POST, "/api/events", binary.clone())
        .await
        .expect_status(202);
    acme.update_endpoint("a", json!({"paused": false})).await;

    let received = receiver.wait_for_requests(2).await;
    assert_eq!(received[0].text(), json);
    assert_eq!(received[1].body, binary);
    let stored_bytes = server.store.query_number(
        "SELECT SUM(octet_length(COALESCE(data, binary_data))) FROM events WHERE event_type = 't'",
    );
    assert!(stored_bytes < 1000, "{stored_bytes}");
}
