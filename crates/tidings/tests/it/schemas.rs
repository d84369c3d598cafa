use serde_json::{Value, json};

use crate::{
    cloud_events::binary_mode,
    rig::{Api, Installation, Receiver, Reply, Rig},
};

async fn set(api: &Api, schema: Value) {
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
    let rig = Rig::start("").await;
    let line = json!({"type": "object", "required": ["sku"], "properties": {"at": {"format": "date-time"}}});
    let schema = json!({"type": "object", "properties": {"lines": {"items": {"$ref": "#/$defs/line"}}}, "$defs": {"line": line}});
    set(&rig.operator, schema.clone()).await;
    assert_eq!(
        rig.operator.get("/api/event-types/t").await["schema"],
        schema
    );

    let refused = rig
        .acme
        .post(
            "/api/events",
            event(json!({"lines": [{"sku": 1}, {"at": "private words"}]})),
        )
        .await;
    assert_eq!(refused.is_invalid("data.lines[1].sku"), "is required");
    assert!(
        refused.is_invalid("data.lines[1].at").contains("date-time")
            && !refused.text.contains("private words")
    );
    rig.acme
        .post("/api/events", json!([event(json!({})), {"type": "t"}]))
        .await
        .is_invalid("[1].data");
    rig.acme
        .publish_text(r#"{"type": "t", "data": {"n": 1e999}}"#)
        .await
        .is_invalid("data");
    binary_mode(&rig.acme, "1", "image/png")
        .publish_text("{}")
        .await
        .is_invalid("data");
    let mut many = vec![json!({"sku": 1}); 50_000];
    many.push(json!({}));
    rig.acme
        .post("/api/events", event(json!({"lines": many})))
        .await
        .is_invalid("data.lines[50000].sku");
    assert_eq!(rig.published(), 0);

    set(&rig.operator, json!(null)).await;
    rig.acme
        .post("/api/events", json!({"type": "t"}))
        .await
        .is(202);
}

#[tokio::test]
async fn checked_data_still_arrives_byte_for_byte() {
    let (rig, receiver) = (
        Rig::start("[event_types.t]\nschema = { type = 'object' }").await,
        Receiver::start(Reply::Status(204)).await,
    );
    rig.acme
        .subscribe("a", &receiver.url("/"), json!({"format": "raw"}))
        .await;
    rig.acme
        .post("/api/events", event(json!([])))
        .await
        .is_invalid("data");
    let data = r#"{"b":1, "a":1.10,"n":123456789012345678901234567890,"s":"\u0000"}"#;
    rig.acme
        .publish_text(format!(r#"{{"type":"t","data":{data}}}"#))
        .await
        .is(202);
    assert_eq!(receiver.request(1).await.text(), data);
}

/// Each definition applies the next one twice.
fn doubling(levels: usize) -> Value {
    let next = |level: usize| json!({"$ref": format!("#/$defs/{}", level + 1)});
    let mut schema = json!({"$ref": "#/$defs/0", "$defs": {levels.to_string(): {}}});
    (0..levels).for_each(|level| {
        schema["$defs"][level.to_string()] = json!({"anyOf": [next(level), next(level)]})
    });
    schema
}

#[tokio::test]
async fn a_schema_that_is_invalid_refers_outside_or_has_no_bound_is_refused_when_it_is_set() {
    let (rig, elsewhere) = (
        Rig::start("").await,
        Receiver::start(Reply::Status(200)).await,
    );
    for (schema, words) in [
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
        (doubling(10), "to one value"),
        (
            json!({"prefixItems": (0..201).map(|n| json!({"pattern": format!("a{n}+")})).collect::<Vec<_>>()}),
            "different patterns",
        ),
        (doubling(60), "deep"),
    ] {
        let what = rig
            .operator
            .put("/api/event-types/t", json!({"schema": schema}))
            .await
            .is_invalid("schema");
        assert!(what.contains(words), "{what}");
    }
    let misfit = json!({"schema": {"required": ["a"]}, "example": {}});
    rig.operator
        .put("/api/event-types/t", misfit)
        .await
        .is_invalid("example.a");
    assert_eq!((rig.rows("event_types"), elsewhere.count()), (0, 0));
}

#[tokio::test]
async fn schemas_as_tools_write_them_are_taken() {
    let rig = Rig::start("").await;
    let tree = json!({"type": "array", "items": {"$ref": "#"}});
    let anchored = json!({"$id": "https://a.example/s", "items": {"$ref": "#n"}, "$defs": {"n": {"$anchor": "n", "type": "array"}}});
    let bundled = json!({"items": {"$ref": "https://a.example/n"}, "$defs": {"n": {"$id": "https://a.example/n", "type": "array"}}});
    let older = json!({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "#/definitions/n"}], "definitions": {"n": tree}});
    let pattern = json!({"items": {"pattern": r"^[\p{L}\d\/]{1,64}$"}});
    for schema in [tree, anchored, bundled, older, pattern] {
        set(&rig.operator, schema).await;
        rig.acme
            .post("/api/events", event(json!([[]])))
            .await
            .is(202);
        rig.acme
            .post("/api/events", event(json!(["."])))
            .await
            .is_invalid("data[0]");
    }
}

/// Unbounded, none of these would end within the life of the test.
#[tokio::test]
async fn no_schema_makes_a_publish_endless_or_ends_the_process() {
    let installation = Installation::new();
    let server = installation.start(&[]).await;
    let acme = server.operator.organization("acme").await;
    let nested = (0..98).fold(json!("leaf"), |inner, _| json!([inner]));
    let branch = |limit: u32| json!({"type": "array", "maxItems": limit, "items": {"$ref": "#"}});
    let mut chain = json!({"$ref": "#/$defs/0", "$defs": {"10": branch(1)}});
    (0..10).for_each(|link| {
        chain["$defs"][link.to_string()] =
            json!({"anyOf": [{"$ref": format!("#/$defs/{}", link + 1)}, {"type": "null"}]})
    });
    let wide = json!({"items": {"allOf": (0..1500).map(|least| json!({"minimum": -least})).collect::<Vec<_>>()}});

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
        set(&acme, schema).await;
        acme.post("/api/events", event(data))
            .await
            .is_problem(422, "invalid");
    }
}

#[tokio::test]
async fn the_largest_batch_passes_an_ordinary_schema_with_patterns() {
    let rig = Rig::start("").await;
    set(
        &rig.operator,
        json!({"properties": {"name": {"pattern": "^.{1,255}$"}, "file": {"pattern": "^[A-Za-z0-9+/=]*$"}}}),
    )
    .await;
    let batch = vec![event(json!({"name": "a".repeat(255), "file": "a".repeat(16_000)})); 1000];
    rig.acme.post("/api/events", json!(batch)).await.is(202);
}
