//! The JSON Schema of an event type: which data it rejects, which schemas are accepted, and the
//! bounds on the work of a check.

mod exactness;

use serde_json::{Value, json};

use crate::{
    cloud_events::binary_mode,
    harness::{ApiClient, Installation, Receiver, Reply, TestServer},
};

/// Sets the schema of the event type `t`.
async fn set_schema(api: &ApiClient, schema: Value) {
    let answer = api
        .put("/api/event-types/t", json!({"schema": schema}))
        .await;
    assert!(answer.status < 300, "{}", answer.text);
}

fn event(data: Value) -> Value {
    json!({"type": "t", "data": data})
}

#[tokio::test]
async fn data_is_checked_and_each_fault_has_its_path() {
    let server = TestServer::start("").await;
    let line = json!({
        "type": "object",
        "required": ["sku"],
        "properties": {"at": {"format": "date-time"}},
    });
    let schema = json!({
        "type": "object",
        "properties": {"lines": {"items": {"$ref": "#/$defs/line"}}},
        "$defs": {"line": line},
    });
    set_schema(&server.operator, schema.clone()).await;
    let event_type = server.operator.get("/api/event-types/t").await;
    assert_eq!(event_type["schema"], schema);

    let data = json!({"lines": [{"sku": 1}, {"at": "private words"}]});
    let answer = server.acme.post("/api/events", event(data)).await;
    assert_eq!(answer.expect_invalid("data.lines[1].sku"), "is required");
    assert!(
        answer
            .expect_invalid("data.lines[1].at")
            .contains("date-time")
    );
    assert!(!answer.text.contains("private words"));

    server
        .acme
        .post("/api/events", json!([event(json!({})), {"type": "t"}]))
        .await
        .expect_invalid("[1].data");
    server
        .acme
        .publish_raw(r#"{"type": "t", "data": {"n": 1e999}}"#)
        .await
        .expect_invalid("data");
    binary_mode(&server.acme, "1", "image/png")
        .publish_raw("{}")
        .await
        .expect_invalid("data");

    let mut many = vec![json!({"sku": 1}); 50_000];
    many.push(json!({}));
    server
        .acme
        .post("/api/events", event(json!({"lines": many})))
        .await
        .expect_invalid("data.lines[50000].sku");

    assert_eq!(server.count_published(), 0);

    set_schema(&server.operator, json!(null)).await;
    server
        .acme
        .post("/api/events", json!({"type": "t"}))
        .await
        .expect_status(202);
}

#[tokio::test]
async fn checked_data_still_arrives_byte_for_byte() {
    let server = TestServer::start("[event_types.t]\nschema = { type = 'object' }").await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    server
        .acme
        .create_endpoint("a", &receiver.url("/"), json!({"format": "raw"}))
        .await;

    server
        .acme
        .post("/api/events", event(json!([])))
        .await
        .expect_invalid("data");

    let data = r#"{"b":1, "a":1.10,"n":123456789012345678901234567890,"s":"\u0000"}"#;
    server
        .acme
        .publish_raw(format!(r#"{{"type":"t","data":{data}}}"#))
        .await
        .expect_status(202);
    assert_eq!(receiver.nth_request(1).await.text(), data);
}

/// Builds a schema in which each definition applies the next one twice, so that each level doubles
/// the work.
fn doubling_schema(levels: usize) -> Value {
    let next = |level: usize| json!({"$ref": format!("#/$defs/{}", level + 1)});
    let mut schema = json!({"$ref": "#/$defs/0", "$defs": {levels.to_string(): {}}});
    for level in 0..levels {
        schema["$defs"][level.to_string()] = json!({"anyOf": [next(level), next(level)]});
    }
    schema
}

#[tokio::test]
async fn a_schema_that_is_invalid_refers_outside_or_has_no_bound_is_refused_when_it_is_set() {
    let server = TestServer::start("").await;
    let elsewhere = Receiver::start(Reply::Status(200)).await;
    let many_patterns: Vec<_> = (0..201)
        .map(|number| json!({"pattern": format!("a{number}+")}))
        .collect();

    for (schema, expected_error) in [
        (json!("object"), "not a valid JSON Schema"),
        (json!({"type": "text"}), "#/type"),
        (json!({"pattern": "("}), "regex"),
        (json!({"pattern": r"(a+)+\1"}), "back-references"),
        (json!({"pattern": "(a{1000}){1000}"}), "repeats too much"),
        (
            json!({"$ref": elsewhere.url("/schema.json")}),
            "outside itself",
        ),
        (json!({"$schema": elsewhere.url("/meta.json")}), ""),
        (
            json!({"items": {"$ref": "file:///schema.json"}}),
            "outside itself",
        ),
        (json!({"$ref": "#/$defs/absent"}), "cannot be followed"),
        (json!({"allOf": [{"$ref": "#"}]}), "never end"),
        (doubling_schema(10), "to one value"),
        (json!({"prefixItems": many_patterns}), "different patterns"),
        (doubling_schema(60), "deep"),
    ] {
        let error = server
            .operator
            .put("/api/event-types/t", json!({"schema": schema}))
            .await
            .expect_invalid("schema");
        assert!(error.contains(expected_error), "{error}");
    }

    let with_invalid_example = json!({"schema": {"required": ["a"]}, "example": {}});
    server
        .operator
        .put("/api/event-types/t", with_invalid_example)
        .await
        .expect_invalid("example.a");

    assert_eq!(server.count_rows("event_types"), 0);
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn schemas_as_tools_write_them_are_taken() {
    let server = TestServer::start("").await;
    let tree = json!({"type": "array", "items": {"$ref": "#"}});
    let anchored = json!({
        "$id": "https://a.example/s",
        "items": {"$ref": "#n"},
        "$defs": {"n": {"$anchor": "n", "type": "array"}},
    });
    let bundled = json!({
        "items": {"$ref": "https://a.example/n"},
        "$defs": {"n": {"$id": "https://a.example/n", "type": "array"}},
    });
    let draft_7 = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "items": [{"$ref": "#/definitions/n"}],
        "definitions": {"n": tree},
    });
    let pattern = json!({"items": {"pattern": r"^[\p{L}\d\/]{1,64}$"}});

    for schema in [tree, anchored, bundled, draft_7, pattern] {
        set_schema(&server.operator, schema).await;

        server
            .acme
            .post("/api/events", event(json!([[]])))
            .await
            .expect_status(202);
        server
            .acme
            .post("/api/events", event(json!(["."])))
            .await
            .expect_invalid("data[0]");
    }
}

/// Without a bound on their work, none of these checks would end within the life of the test.
#[tokio::test]
async fn no_schema_makes_a_publish_endless_or_ends_the_process() {
    let installation = Installation::new();
    let server = installation.start(&[]).await;
    let acme = server.operator.create_organization("acme").await;

    let nested = (0..98).fold(json!("leaf"), |inner, _| json!([inner]));
    let branch = |limit: u32| json!({"type": "array", "maxItems": limit, "items": {"$ref": "#"}});
    let mut chain = json!({"$ref": "#/$defs/0", "$defs": {"10": branch(1)}});
    for link in 0..10 {
        let next = json!({"$ref": format!("#/$defs/{}", link + 1)});
        chain["$defs"][link.to_string()] = json!({"anyOf": [next, {"type": "null"}]});
    }
    let minimums: Vec<_> = (0..1500)
        .map(|number| json!({"minimum": -number}))
        .collect();
    let wide = json!({"items": {"allOf": minimums}});

    for (schema, data) in [
        (
            json!({"anyOf": [branch(1), branch(2), branch(3)]}),
            nested.clone(),
        ),
        (
            json!({"oneOf": [branch(1), branch(2)], "unevaluatedItems": {"$ref": "#"}}),
            nested.clone(),
        ),
        (chain, nested),
        (json!({"pattern": "^(a+)+$"}), json!("a".repeat(100) + "!")),
        (
            json!({"pattern": "[ab]*a[ab]{2000}c"}),
            json!("ab".repeat(400_000)),
        ),
        (
            json!({"additionalProperties": {"items": {"type": "string"}}}),
            json!({"k".repeat(400_000): vec![1; 200_000]}),
        ),
        (
            json!({"anyOf": [{"items": {"not": {"description": "x".repeat(100_000)}}}, false]}),
            json!(vec![1; 400_000]),
        ),
        (wide, json!(vec![1; 400_000])),
    ] {
        set_schema(&acme, schema).await;
        acme.post("/api/events", event(data))
            .await
            .expect_problem(422, "invalid");
    }
}

#[tokio::test]
async fn the_largest_batch_passes_an_ordinary_schema_with_patterns() {
    let server = TestServer::start("").await;
    let schema = json!({
        "properties": {
            "name": {"pattern": "^.{1,255}$"},
            "file": {"pattern": "^[A-Za-z0-9+/=]*$"},
        },
    });
    set_schema(&server.operator, schema).await;

    let data = json!({"name": "a".repeat(255), "file": "a".repeat(16_000)});
    let batch = vec![event(data); 1000];
    server
        .acme
        .post("/api/events", json!(batch))
        .await
        .expect_status(202);
}

#[tokio::test]
async fn data_is_compared_by_its_value_however_it_is_written() {
    let server = TestServer::start("").await;
    let schema = json!({"properties": {
        "same": {"const": {"a": [1, "é", null], "b": true}},
        "set": {"uniqueItems": true},
        "last": {"type": "string"},
    }});
    set_schema(&server.operator, schema).await;

    for (data, status) in [
        (r#"{"same":{"b":true,"\u0061":[1.0,"\u00e9",null]}}"#, 202),
        (r#"{"same":{"b":true,"a":[1,"é"]}}"#, 422),
        (r#"{"set":[1,"1",[1],{"1":1},true,100,1.5]}"#, 202),
        (r#"{"set":[100,1e2]}"#, 422),
        (r#"{"set":[0,-0]}"#, 422),
        (r#"{"set":[{"a":1,"b":2},{"b":2,"a":1}]}"#, 422),
        (r#"{"last":1,"last":"text"}"#, 202),
        (r#"{"last":"text","last":1}"#, 422),
    ] {
        let body = event(json!("DATA")).to_string().replace(r#""DATA""#, data);
        let response = server.acme.publish_raw(body).await;
        assert_eq!(response.status, status, "{data}: {}", response.text);
    }
}
