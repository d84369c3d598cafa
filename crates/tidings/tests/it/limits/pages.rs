//! A page's JSON stays within its limit, even where that is much larger than what is stored.

use serde_json::{Value, json};

use crate::harness::{ApiClient, Receiver, Reply, TestServer, as_str, field_values};

const MAX_PAGE_BYTES: usize = 8 << 20;

/// Follows a list's cursors, checks the size of each page, and returns each page without its items
/// along with one field of all the items.
async fn read_pages(api: &ApiClient, path: &str, field: &str) -> (Vec<Value>, Value) {
    let mut pages = Vec::new();
    let mut items = Vec::new();
    let mut next_path = path.to_owned();
    loop {
        let response = api.get(&next_path).await;
        let bytes = response.text.len();
        assert!(bytes <= MAX_PAGE_BYTES, "{next_path} has {bytes} bytes");

        let mut page = response.expect_status(200);
        items.append(page["data"].as_array_mut().unwrap());
        pages.push(page.clone());
        if page["hasMore"] == false {
            return (pages, field_values(&items, field));
        }
        next_path = format!("{path}&cursor={}", as_str(&page["nextCursor"]));
    }
}

#[tokio::test]
async fn binary_events_count_as_the_base64_that_a_page_shows() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let paused = json!({"paused": true, "format": "raw"});
    acme.create_endpoint("a", &receiver.url("/"), paused).await;

    let ids = ["1", "2", "3", "4", "5", "6", "7"];
    for id in ids {
        let publisher = acme
            .with_header("content-type", "application/octet-stream")
            .with_header("ce-specversion", "1.0")
            .with_header("ce-source", "camera")
            .with_header("ce-type", "photo")
            .with_header("ce-id", id);
        let response = publisher.publish_raw(vec![0xff; 1_000_000]).await;
        response.expect_status(202);
    }
    server.wait_for_readers().await;

    let newest_first: Vec<_> = ids.iter().rev().collect();
    for (path, field) in [
        ("/api/events?type=photo", "id"),
        ("/api/search?q=photo", "id"),
        ("/api/webhooks/a/deliveries?limit=50", "eventId"),
    ] {
        let (pages, found) = read_pages(acme, path, field).await;
        assert_eq!(pages.len(), 2, "{path}");
        assert_eq!(found, json!(newest_first), "{path}");
    }

    let (pages, found) = read_pages(acme, "/api/events?type=photo&after=0", "id").await;
    assert_eq!(found, json!(ids));
    let rest = format!("/api/events?type=photo&after={}", pages[0]["lastSequence"]);
    assert_eq!(field_values(&acme.list(&rest).await, "id"), json!(["7"]));
}

#[tokio::test]
async fn texts_count_as_long_as_they_are_once_escaped() {
    let server = TestServer::start("").await;
    // Each of these characters takes six bytes in JSON.
    let text = "\u{1}".repeat(4096);
    let count = 175;
    for number in 0..count {
        let path = format!("/api/event-types/t{number}");
        let fields = json!({"description": text, "summary": text});
        server.operator.put(&path, fields).await.expect_status(201);
    }

    let (pages, names) = read_pages(&server.operator, "/api/event-types?limit=200", "name").await;

    assert_eq!(pages.len(), 2);
    assert_eq!(names.as_array().unwrap().len(), count);
}
