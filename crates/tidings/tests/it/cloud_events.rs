//! Publishing CloudEvents. The library's own tests have the specification's details.

use serde_json::{Value, json};

use crate::rig::{Api, Receiver, Reply, Rig};

const STRUCTURED: &str = "application/cloudevents+json; charset=utf-8";
const BATCH: &str = "application/cloudevents-batch+json";

fn event(id: &str, mut more: Value) -> Value {
    let mut event = json!({"specversion": "1.0", "id": id, "source": "/shop", "type": "t"});
    event
        .as_object_mut()
        .unwrap()
        .append(more.as_object_mut().unwrap());
    event
}

pub fn binary_mode(api: &Api, id: &str, content_type: &str) -> Api {
    let headers = [
        ("ce-specversion", "1.0"),
        ("ce-id", id),
        ("ce-source", "/shop"),
        ("ce-type", "t"),
        ("content-type", content_type),
    ];
    headers
        .iter()
        .fold(api.clone(), |api, (name, value)| api.with(name, value))
}

async fn cloud_receiver(rig: &Rig) -> Receiver {
    let receiver = Receiver::start(Reply::Status(204)).await;
    rig.acme
        .subscribe(
            "cloud",
            &receiver.url("/"),
            json!({"format": "cloudevents"}),
        )
        .await;
    receiver
}

#[tokio::test]
async fn all_three_modes_publish_the_same_event() {
    let rig = Rig::start("").await;
    rig.acme.put("/api/resources/r", json!({})).await.is(201);
    let (cloud, standard) = (
        cloud_receiver(&rig).await,
        rig.receiver("standard", Reply::Status(204)).await,
    );
    let attributes = json!({
        "time": "2026-10-29T20:10:36.5+01:00", "subject": "zażółć", "dataschema": "https://shop.example/s", "region": "eu",
        "resourceid": "r", "actortype": "user", "actorid": "7", "recipients": "u1, u2",
    });
    let whole = |id| {
        let mut event = event(id, attributes.clone());
        (event["datacontenttype"], event["data"]) = ("application/json".into(), json!({"a": 1}));
        event
    };
    rig.acme
        .with("content-type", STRUCTURED)
        .post("/api/events", whole("0"))
        .await
        .is(202);
    cloud.wait_for(1).await;
    rig.acme
        .with("content-type", BATCH)
        .post("/api/events", json!([whole("1")]))
        .await
        .is(202);
    cloud.wait_for(2).await;
    rig.acme.post("/api/events", whole("2")).await.is(202);
    cloud.wait_for(3).await;
    let add = |api: Api, (name, value): (&String, &Value)| {
        api.with(
            &format!("ce-{name}"),
            &value
                .as_str()
                .unwrap()
                .replace("żółć", "%C5%BC%C3%B3%C5%82%C4%87"),
        )
    };
    let binary = attributes
        .as_object()
        .unwrap()
        .iter()
        .fold(binary_mode(&rig.acme, "3", "application/json"), add);
    binary.publish_text("{\"a\":1}\n").await.is(202);

    for (id, request) in cloud.wait_for(4).await.iter().enumerate() {
        let expected = format!(
            "{{\"specversion\":\"1.0\",\"id\":\"{id}\",\"source\":\"/shop\",\"type\":\"t\",\
             \"time\":\"2026-10-29T20:10:36.5+01:00\",\"subject\":\"zażółć\",\"datacontenttype\":\"application/json\",\
             \"dataschema\":\"https://shop.example/s\",\"actorid\":\"7\",\"actortype\":\"user\",\"region\":\"eu\",\
             \"resourceid\":\"r\",\"data\":{{\"a\":1}}}}"
        );
        assert_eq!(
            (request.text(), request.header("content-type")),
            (&*expected, "application/cloudevents+json")
        );
    }
    for envelope in standard
        .wait_for(4)
        .await
        .iter()
        .map(|request| request.json())
    {
        assert_eq!(
            (&envelope["resource"]["id"], &envelope["actor"]["id"]),
            (&json!("r"), &json!("7"))
        );
        assert_eq!(envelope["occurredAt"], "2026-10-29T19:10:36.500Z");
    }
}

#[tokio::test]
async fn a_plain_event_goes_out_as_a_valid_cloud_event() {
    let rig = Rig::start("source = 'urn:shop'").await;
    let receiver = cloud_receiver(&rig).await;
    rig.acme
        .post(
            "/api/events",
            json!({"type": "t", "id": "1", "actor": {"name": "two\nlines"}}),
        )
        .await
        .is(202);
    let expected = "{\"specversion\":\"1.0\",\"id\":\"1\",\"source\":\"urn:shop\",\"type\":\"t\",\
                    \"time\":\"2026-07-18T10:00:00.000Z\",\"actorname\":\"two\u{fffd}lines\"}";
    assert_eq!(receiver.request(1).await.text(), expected);
    rig.acme
        .post("/api/events", json!({"type": "t", "source": "two words"}))
        .await
        .is_invalid("source");
}

#[tokio::test]
async fn the_same_source_and_id_is_a_duplicate_across_modes_and_a_batch_may_mix_forms() {
    let rig = Rig::start("").await;
    binary_mode(&rig.acme, "1", "text/plain")
        .publish_text("hello")
        .await
        .is(202);
    assert_eq!(
        rig.acme
            .post("/api/events", event("1", json!({})))
            .await
            .is(200)["duplicate"],
        true
    );
    let mixed = json!([event("2", json!({})), {"type": "t", "source": "/shop", "id": "2", "data": {"specversion": "1.0"}}]);
    assert_eq!(
        rig.acme.post("/api/events", mixed).await.is(202)["data"][1]["duplicate"],
        true
    );
}

#[tokio::test]
async fn an_invalid_event_names_its_attribute_and_stores_nothing() {
    let rig = Rig::start("").await;
    let (structured, batch) = (
        rig.acme.with("content-type", STRUCTURED),
        rig.acme.with("content-type", BATCH),
    );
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
        let bad = event("1", json!({name: value}));
        structured
            .post("/api/events", bad.clone())
            .await
            .is_invalid(name);
        batch
            .post("/api/events", json!([event("0", json!({})), bad]))
            .await
            .is_invalid(&format!("[1].{name}"));
    }
    structured
        .post("/api/events", json!({"type": "t"}))
        .await
        .is_invalid("specversion");
    structured
        .post("/api/events", json!([event("1", json!({}))]))
        .await
        .is_invalid("body");
    batch
        .post("/api/events", event("1", json!({})))
        .await
        .is_invalid("body");
    batch
        .publish_text("{")
        .await
        .is_problem(400, "unreadable_body");
    rig.acme
        .with("content-type", "application/cloudevents+avro")
        .publish_text("")
        .await
        .is_problem(415, "unsupported_content_type");

    assert!(
        rig.acme
            .with("ce-id", "1")
            .publish_text("{}")
            .await
            .is_invalid("specversion")
            .contains("ce-specversion")
    );
    binary_mode(&rig.acme, "1", "application/json")
        .publish_text("{")
        .await
        .is_problem(400, "unreadable_body");
    binary_mode(&rig.acme, "1", "application/json")
        .publish_text("[".repeat(100) + &"]".repeat(100))
        .await
        .is_invalid("data");
    binary_mode(&rig.acme, "1", "image/png")
        .publish_text(vec![0; (1 << 20) + 1])
        .await
        .is_problem(413, "too_large");
    assert_eq!(rig.published(), 0);
}
