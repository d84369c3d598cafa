//! The OpenAPI document itself: it is well formed, and the manual has the same one.

use serde_json::Value;

use crate::harness::{TestServer, should_update_files};

#[tokio::test]
async fn every_reference_in_the_document_resolves() {
    fn references(value: &Value) -> Vec<&str> {
        match value {
            Value::Object(fields) => fields
                .values()
                .flat_map(references)
                .chain(value["$ref"].as_str())
                .collect(),
            Value::Array(items) => items.iter().flat_map(references).collect(),
            _ => Vec::new(),
        }
    }

    let server = TestServer::start("public_url = 'https://hooks.example/'").await;
    let document = server
        .operator
        .get("/openapi.json")
        .await
        .expect_status(200);

    assert_eq!(document["servers"][0]["url"], "https://hooks.example");

    assert!(references(&document).len() > 50);
    for reference in references(&document) {
        let pointer = &reference[1..];
        assert!(document.pointer(pointer).is_some(), "{reference}");
    }

    let endpoint_fields = &document["components"]["schemas"]["EndpointFields"];
    assert_eq!(endpoint_fields["properties"]["createdAt"]["readOnly"], true);
}

/// The manual has a copy of the OpenAPI document, so that a change to the API shows in review.
#[tokio::test]
async fn the_document_is_the_one_in_the_manual() {
    let server = TestServer::start("public_url = 'http://127.0.0.1:8484'").await;
    let served = server.operator.get("/openapi.json").await.text + "\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json");

    if should_update_files() {
        std::fs::write(path, &served).unwrap();
    }

    let is_same = std::fs::read_to_string(path).unwrap() == served;
    assert!(
        is_same,
        "the API has changed: run this test with TIDINGS_UPDATE_FILES=1, \
         and review docs/openapi.json"
    );
}
