//! The rows of an organization that was deleted, and whose id may be used again.

use serde_json::json;
use tidings_testbed::Database;

use super::{Application, insert_sql, published_ids};
use crate::harness::{Installation, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deleted_organizations_rows_never_reach_a_new_one_with_its_id() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        node.operator.create_organization("reused").await;
        application.query(&insert_sql("reused", r#"{"type": "t", "resourceId": "r"}"#));
        application.until_pending(0).await;

        node.operator
            .delete("/api/organizations/reused")
            .await
            .expect_status(204);
        application.query(&insert_sql("reused", r#"{"type": "t"}"#));
        application.until_pending(0).await;
        assert!(application.errors()[1].contains("was deleted"));

        // The node that drains the outbox may or may not see this row before the id is used again.
        application.query(&insert_sql("reused", r#"{"type": "t"}"#));
        let successor = node.operator.create_organization("reused").await;
        application.query(&insert_sql(
            "reused",
            r#"{"type": "t", "id": "new", "resourceId": "r"}"#,
        ));
        successor
            .put("/api/resources/r", json!({}))
            .await
            .expect_status(201);
        application.until_rows(3).await;

        assert_eq!(published_ids(&node, "reused").await, ["new"]);
        for error in application.errors() {
            assert!(error.contains("was deleted"));
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backlog_from_before_an_id_was_used_again_stays_refused() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.operator.create_organization("reused").await;
    node.kill().await;

    application.query(&insert_sql("reused", r#"{"type": "t"}"#));

    let without_outbox = application.installation.start(&["--dev"]).await;
    without_outbox
        .operator
        .delete("/api/organizations/reused")
        .await
        .expect_status(204);
    without_outbox.operator.create_organization("reused").await;
    without_outbox.kill().await;

    let node = application.start_node().await;
    application.until_pending(0).await;
    assert_eq!(application.errors().len(), 1);

    application.query(&insert_sql("reused", r#"{"type": "t", "id": "new"}"#));
    application.until_rows(1).await;
    assert_eq!(published_ids(&node, "reused").await, ["new"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_id_that_was_used_again_before_there_was_an_outbox_has_all_its_rows_published() {
    let installation = Installation::on_sqlite();
    let without_outbox = installation.start(&[]).await;
    let operator = &without_outbox.operator;
    operator.create_organization("reused").await;
    operator
        .delete("/api/organizations/reused")
        .await
        .expect_status(204);
    operator.create_organization("reused").await;
    without_outbox.kill().await;

    let database = Database::required().unwrap();
    let schema =
        Installation::expect_success(&mut installation.command(&["outbox", "schema"])).await;
    database.query(&schema).unwrap();
    database
        .query(&insert_sql("reused", r#"{"type": "t", "id": "own"}"#))
        .unwrap();

    let node = installation.start(&["--outbox-url", &database.url()]).await;
    eventually("the row", async || {
        (published_ids(&node, "reused").await == ["own"]).then_some(())
    })
    .await;
}
