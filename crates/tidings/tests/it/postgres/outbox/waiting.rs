//! Rows that come before their organization or their resource.

use serde_json::json;

use super::{Application, insert_sql, published_ids};
use crate::{harness::Installation, postgres::until_shared_by};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_comes_before_its_organization_and_its_resource_is_published_once_they_exist() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;

        let rows = [
            insert_sql(
                "new",
                r#"[{"type": "t", "id": "1"}, {"type": "t", "id": "2", "resourceId": "r"}]"#,
            ),
            insert_sql("new", r#"{"type": "t", "id": "3"}"#),
        ];
        application.query(&rows.concat());
        application.until_pending(0).await;
        assert_eq!(application.errors().len(), 2);

        node.terminate().await;
        node.exit_status().await;

        let node = application.start_node().await;
        let organization = node.operator.create_organization("new").await;
        application.until_rows(1).await;
        assert!(application.errors()[0].contains("[1].resourceId"));

        organization
            .put("/api/resources/r", json!({}))
            .await
            .expect_status(201);
        application.until_rows(0).await;
        assert_eq!(published_ids(&node, "new").await, ["3", "1", "2"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_is_published_whichever_node_creates_its_organization_and_however_many_others_wait() {
    let (application, first) = Application::start(Installation::new()).await;
    let second = application.start_node().await;
    until_shared_by(&application.installation.store, 2).await;

    let many = r#"INSERT INTO tidings_outbox (organization_id, event)
                  SELECT 'demo', '{"type": "t", "resourceId": "r' || n || '"}'
                  FROM generate_series(1, 6000) AS n;"#;
    let rows = [
        many.into(),
        insert_sql("o1", r#"{"type": "t"}"#),
        insert_sql("o2", r#"{"type": "t"}"#),
    ];
    application.query(&rows.concat());
    application.until_pending(0).await;

    // A row's `xmin` changes whenever the row is written.
    let row_versions = "SELECT DISTINCT xmin::text FROM tidings_outbox
        WHERE organization_id = 'demo' ORDER BY 1";
    let before = application.query(row_versions);

    first.operator.create_organization("o1").await;
    application.until_rows(6001).await;
    second.operator.create_organization("o2").await;
    application.until_rows(6000).await;

    assert_eq!(
        application.query(row_versions),
        before,
        "rows that still wait are not written again"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_the_first_release_refused_are_published_unless_their_organization_was_deleted() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.operator.create_organization("gone").await;
    node.operator
        .delete("/api/organizations/gone")
        .await
        .expect_status(204);
    node.operator.create_organization("gone").await;
    node.kill().await;

    let sql = r#"INSERT INTO tidings_outbox (organization_id, event, error) VALUES
        ('gone', '{"type": "t"}', 'There is no such organization'),
        ('demo', '{"type": "t", "id": "1"}', 'There is no such organization'),
        ('demo', '{"type": "t", "id": "2", "mailboxId": "r"}',
            'mailboxId `r` does not exist; create it with PUT /api/resources/r')"#;
    application.query(sql);

    let node = application.start_node().await;
    node.demo()
        .put("/api/resources/r", json!({}))
        .await
        .expect_status(201);
    application.until_rows(1).await;

    assert_eq!(published_ids(&node, "demo").await, ["1", "2"]);
    assert!(application.errors()[0].contains("was deleted"));
}
