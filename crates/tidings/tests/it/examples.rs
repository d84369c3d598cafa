//! An event type's example must fit its schema, whichever of them is changed.

use serde_json::json;

use crate::harness::TestServer;

const PATH: &str = "/api/event-types/t";

#[tokio::test]
async fn a_schema_or_an_example_alone_is_refused_unless_it_fits_the_stored_other() {
    let server = TestServer::start("").await;
    let api = &server.operator;
    let pair = json!({"schema": {"required": ["a"]}, "example": {"a": 1}});
    let stored = api.put(PATH, pair).await.expect_status(201);

    let other_example = api.put(PATH, json!({"example": {"b": 1}})).await;
    other_example.expect_invalid("example.a");
    let other_schema = api.put(PATH, json!({"schema": {"required": ["b"]}})).await;
    assert!(other_schema.expect_invalid("schema").contains("example.b"));
    assert_eq!(api.get(PATH).await.json, stored);

    for fitting in [
        json!({"example": {"a": 2, "b": 2}}),
        json!({"schema": {"required": ["b"]}}),
        json!({"schema": {"required": ["c"]}, "example": {"c": 1}}),
        json!({"schema": {"required": ["d"]}, "example": null}),
        json!({"schema": null, "example": {"e": 1}}),
    ] {
        api.put(PATH, fitting).await.expect_status(200);
    }
}

#[tokio::test]
async fn a_stored_pair_that_does_not_fit_leaves_the_other_fields_editable() {
    let server = TestServer::start("").await;
    let api = &server.operator;
    let schema = json!({"schema": {"required": ["a"]}});
    api.put(PATH, schema).await.expect_status(201);
    server
        .store
        .execute_sql("UPDATE event_types SET example = '{}'");

    let described = api.put(PATH, json!({"description": "New."})).await;

    assert_eq!(described.expect_status(200)["example"], json!({}));
}

#[tokio::test]
async fn a_schema_and_an_example_that_are_set_at_once_are_not_both_stored_unless_they_fit() {
    let server = TestServer::start("").await;
    let api = &server.operator;
    for number in 0..10 {
        let path = format!("{PATH}{number}");
        let (schema, example) = tokio::join!(
            api.put(&path, json!({"schema": {"required": ["a"]}})),
            api.put(&path, json!({"example": {}})),
        );

        let mut statuses = [schema.status, example.status];
        statuses.sort_unstable();
        assert!(matches!(statuses, [201, 409 | 422]), "{statuses:?}");
    }
}

#[tokio::test]
async fn a_pair_that_does_not_fit_is_reported_together_with_the_other_faults() {
    let server = TestServer::start("").await;
    let fields = json!({
        "summary": "{{",
        "notify": {"title": "{%"},
        "schema": {"required": ["a"]},
        "example": {},
    });

    let problem = server.operator.put(PATH, fields).await.expect_status(422);

    let fields: Vec<_> = problem["errors"].as_object().unwrap().keys().collect();
    assert_eq!(fields, ["example.a", "notify.title", "summary"]);
}
