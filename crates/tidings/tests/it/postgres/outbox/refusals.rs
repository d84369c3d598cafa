//! Rows that cannot be published get an `error`, and block no other row.

use serde_json::json;

use super::{Application, insert_event_sql, insert_sql, published_ids};
use crate::harness::{Installation, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_is_refused_stays_with_its_reason_and_blocks_nothing() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    let rows = [
        insert_event_sql("1"),
        insert_sql("demo", "{not json"),
        insert_sql("demo", r#"{"type": "t", "subject": "\u0000", "\u0000": 1}"#),
        insert_sql("nobody", r#"{"type": "t"}"#),
        insert_sql("demo", r#"{"type": "t", "id": "3", "resourceId": "later"}"#),
        "INSERT INTO tidings_outbox (organization_id, event) \
         VALUES ('demo', repeat('a', 17000000));"
            .into(),
        insert_sql(
            "demo",
            "\u{feff}{\r\n  \"type\": \"t\",\r\n  \"id\": \"2\"\r\n}\r\n",
        ),
    ];

    application.query(&rows.concat());
    application.until_pending(0).await;

    let errors = application.query("SELECT error FROM tidings_outbox ORDER BY position");

    let reasons = [
        "JSON",
        "not a known field",
        "no such organization",
        "resourceId",
        "16 MiB",
    ];
    assert_eq!(errors.lines().count(), 5, "{errors}");
    for (error, reason) in errors.lines().zip(reasons) {
        assert!(error.contains(reason), "{errors}");
    }

    node.demo()
        .put("/api/resources/later?publish=false", json!({}))
        .await
        .expect_status(201);
    application.receiver.wait_for_requests(3).await;

    let requests = application.receiver.received();
    let ids: Vec<_> = requests
        .iter()
        .map(|request| request.json()["id"].clone())
        .collect();
    assert_eq!(ids, ["1", "2", "3"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_whose_id_has_another_type_shows_the_conflict() {
    let (application, _node) = Application::start(Installation::on_sqlite()).await;

    let rows = [
        insert_event_sql("1"),
        insert_sql("demo", r#"{"type": "other", "id": "1"}"#),
        insert_event_sql("2"),
    ];
    application.query(&rows.concat());
    application.until_pending(0).await;

    let errors = application.errors();
    assert_eq!(errors.len(), 1);
    assert!(errors[0].contains("another type"));
    application.receiver.wait_for_requests(2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_on_which_the_store_keeps_failing_is_neither_refused_nor_overtaken() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    let store = &application.installation.store;
    store.execute_sql(
        "CREATE TRIGGER refuse BEFORE INSERT ON events WHEN NEW.id = '1'
         BEGIN SELECT RAISE(ABORT, 'a fault'); END",
    );

    application.query(&[insert_event_sql("1"), insert_event_sql("2")].concat());
    eventually("the row to fail by itself", async || {
        (node.operator.metric("outbox_failures_total").await >= 4.0).then_some(())
    })
    .await;
    assert!(application.errors().is_empty());

    store.execute_sql("DROP TRIGGER refuse");
    application.until_rows(0).await;
    assert_eq!(published_ids(&node, "demo").await, ["1", "2"]);
}
