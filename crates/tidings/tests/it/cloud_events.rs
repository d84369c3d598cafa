//! Publishing CloudEvents in structured, batch and binary mode. The tests of `tidings-core` cover
//! the details of the specification.

use serde_json::{Value, json};

use crate::harness::{ApiClient, Receiver, Reply, TestServer};

const STRUCTURED: &str = "application/cloudevents+json; charset=utf-8";
const BATCH: &str = "application/cloudevents-batch+json";

/// Returns a minimal CloudEvent, with `attributes` added to it or replacing its own.
fn cloud_event(id: &str, mut attributes: Value) -> Value {
    let mut event = json!({"specversion": "1.0", "id": id, "source": "/shop", "type": "t"});
    let attributes = attributes.as_object_mut().unwrap();
    event.as_object_mut().unwrap().append(attributes);
    event
}

/// Returns a client that publishes in binary mode, where headers carry the attributes and the body
/// is the data.
pub fn binary_mode(api: &ApiClient, id: &str, content_type: &str) -> ApiClient {
    api.with_header("ce-specversion", "1.0")
        .with_header("ce-id", id)
        .with_header("ce-source", "/shop")
        .with_header("ce-type", "t")
        .with_header("content-type", content_type)
}

async fn cloud_events_receiver(server: &TestServer) -> Receiver {
    let receiver = Receiver::start(Reply::Status(204)).await;
    let fields = json!({"format": "cloudevents"});
    server
        .acme
        .create_endpoint("cloud", &receiver.url("/"), fields)
        .await;
    receiver
}

#[tokio::test]
async fn all_three_modes_publish_the_same_event() {
    let server = TestServer::start("").await;
    server
        .acme
        .put("/api/resources/r", json!({}))
        .await
        .expect_status(201);
    let cloud_receiver = cloud_events_receiver(&server).await;
    let standard_receiver = server.add_receiver("standard", Reply::Status(204)).await;
    let attributes = json!({
        "time": "2026-10-29T20:10:36.5+01:00",
        "subject": "zażółć",
        "dataschema": "https://shop.example/s",
        "region": "eu",
        "resourceid": "r",
        "actortype": "user",
        "actorid": "7",
        "recipients": "u1, u2",
    });
    let event_with_data = |id| {
        let mut event = cloud_event(id, attributes.clone());
        event["datacontenttype"] = "application/json".into();
        event["data"] = json!({"a": 1});
        event
    };

    // Each event arrives before the next is published, so that they arrive in the order of their
    // ids.
    let structured = server.acme.with_header("content-type", STRUCTURED);
    structured.publish_event(event_with_data("0")).await;
    cloud_receiver.wait_for_requests(1).await;

    let batch = server.acme.with_header("content-type", BATCH);
    batch
        .post("/api/events", json!([event_with_data("1")]))
        .await
        .expect_status(202);
    cloud_receiver.wait_for_requests(2).await;

    // A structured event is also recognized when it is sent as `application/json`.
    server.acme.publish_event(event_with_data("2")).await;
    cloud_receiver.wait_for_requests(3).await;

    let mut binary = binary_mode(&server.acme, "3", "application/json");
    for (name, value) in attributes.as_object().unwrap() {
        let value = value.as_str().unwrap();
        let percent_encoded = value.replace("żółć", "%C5%BC%C3%B3%C5%82%C4%87");
        binary = binary.with_header(&format!("ce-{name}"), &percent_encoded);
    }
    binary.publish_raw("{\"a\":1}\n").await.expect_status(202);

    for (id, request) in cloud_receiver.wait_for_requests(4).await.iter().enumerate() {
        let expected = format!(
            "{{\"specversion\":\"1.0\",\"id\":\"{id}\",\"source\":\"/shop\",\"type\":\"t\",\
             \"time\":\"2026-10-29T20:10:36.5+01:00\",\"subject\":\"zażółć\",\
             \"datacontenttype\":\"application/json\",\"dataschema\":\"https://shop.example/s\",\
             \"actorid\":\"7\",\"actortype\":\"user\",\"region\":\"eu\",\
             \"resourceid\":\"r\",\"data\":{{\"a\":1}}}}"
        );
        assert_eq!(request.text(), expected);
        assert_eq!(
            request.header("content-type"),
            "application/cloudevents+json"
        );
    }
    for request in standard_receiver.wait_for_requests(4).await {
        let envelope = request.json();
        assert_eq!(envelope["resource"]["id"], "r");
        assert_eq!(envelope["actor"]["id"], "7");
        assert_eq!(envelope["occurredAt"], "2026-10-29T19:10:36.500Z");
    }
}

#[tokio::test]
async fn a_plain_event_goes_out_as_a_valid_cloud_event() {
    let server = TestServer::start("source = 'urn:shop'").await;
    let receiver = cloud_events_receiver(&server).await;

    let event = json!({"type": "t", "id": "1", "actor": {"name": "two\nlines"}});
    server.acme.publish_event(event).await;

    let expected = "{\"specversion\":\"1.0\",\"id\":\"1\",\"source\":\"urn:shop\",\"type\":\"t\",\
                    \"time\":\"2026-07-18T10:00:00.000Z\",\"actorname\":\"two\u{fffd}lines\"}";
    assert_eq!(receiver.nth_request(1).await.text(), expected);

    let bad_source = json!({"type": "t", "source": "two words"});
    let answer = server.acme.post("/api/events", bad_source).await;
    answer.expect_invalid("source");
}

#[tokio::test]
async fn the_same_source_and_id_is_a_duplicate_across_modes_and_a_batch_may_mix_forms() {
    let server = TestServer::start("").await;
    let binary = binary_mode(&server.acme, "1", "text/plain");
    binary.publish_raw("hello").await.expect_status(202);

    let same_event = cloud_event("1", json!({}));
    let answer = server
        .acme
        .post("/api/events", same_event)
        .await
        .expect_status(200);
    assert_eq!(answer["duplicate"], true);

    let mixed_batch = json!([
        cloud_event("2", json!({})),
        {"type": "t", "source": "/shop", "id": "2", "data": {"specversion": "1.0"}},
    ]);
    let answer = server
        .acme
        .post("/api/events", mixed_batch)
        .await
        .expect_status(202);
    assert_eq!(answer["data"][1]["duplicate"], true);
}

#[tokio::test]
async fn an_invalid_event_names_its_attribute_and_stores_nothing() {
    let server = TestServer::start("").await;
    let structured = server.acme.with_header("content-type", STRUCTURED);
    let batch = server.acme.with_header("content-type", BATCH);

    for (name, value) in [
        ("id", json!(null)),
        ("source", json!(null)),
        ("specversion", json!("0.3")),
        ("type", json!("system.own")),
        ("type", json!("a b")),
        ("resourceId", json!("r")),
        ("resourceid", json!("never")),
        ("mailboxid", json!("a/b")),
        ("subject", json!("a".repeat(256))),
    ] {
        let invalid = cloud_event("1", json!({name: value}));
        let answer = structured.post("/api/events", invalid.clone()).await;
        answer.expect_invalid(name);

        let events = json!([cloud_event("0", json!({})), invalid]);
        let answer = batch.post("/api/events", events).await;
        answer.expect_invalid(&format!("[1].{name}"));
    }

    // The body must be what its content type says.
    let valid = cloud_event("1", json!({}));
    for (api, body, field) in [
        (&structured, json!({"type": "t"}), "specversion"),
        (&structured, json!([valid]), "body"),
        (&batch, valid, "body"),
    ] {
        api.post("/api/events", body).await.expect_invalid(field);
    }
    batch
        .publish_raw("{")
        .await
        .expect_problem(400, "unreadable_body");
    let avro = server
        .acme
        .with_header("content-type", "application/cloudevents+avro");
    avro.publish_raw("")
        .await
        .expect_problem(415, "unsupported_content_type");

    // Binary mode needs its headers, and its data has the same limits as any other.
    let answer = server
        .acme
        .with_header("ce-id", "1")
        .publish_raw("{}")
        .await;
    assert!(
        answer
            .expect_invalid("specversion")
            .contains("ce-specversion")
    );
    let binary_json = binary_mode(&server.acme, "1", "application/json");
    binary_json
        .publish_raw("{")
        .await
        .expect_problem(400, "unreadable_body");
    let too_deep = "[".repeat(100) + &"]".repeat(100);
    binary_json
        .publish_raw(too_deep)
        .await
        .expect_invalid("data");
    let binary_image = binary_mode(&server.acme, "1", "image/png");
    let too_large = vec![0; (1 << 20) + 1];
    binary_image
        .publish_raw(too_large)
        .await
        .expect_problem(413, "too_large");

    assert_eq!(server.count_published(), 0);
}

#[tokio::test]
async fn an_event_may_have_100_extensions_and_no_more() {
    let server = TestServer::start("").await;
    let with_extensions = |count: usize| {
        let extensions = (0..count).map(|number| (format!("x{number}"), json!(1)));
        cloud_event("1", extensions.collect())
    };

    for count in [101, 80_000] {
        let event = with_extensions(count);
        let batch = json!([event]);
        for (content_type, body) in [
            (STRUCTURED, &event),
            ("application/json", &event),
            (BATCH, &batch),
        ] {
            let publisher = server.acme.with_header("content-type", content_type);
            let response = publisher.publish_raw(body.to_string()).await;
            let detail = response.expect_problem(422, "invalid");
            assert!(detail.contains("at most 100 CloudEvents extensions"));
        }
    }

    let sequence = server.acme.publish_event(with_extensions(100)).await;
    let event = server.acme.get(&format!("/api/events/{sequence}")).await;
    assert_eq!(event["extensions"].as_object().unwrap().len(), 100);
}
