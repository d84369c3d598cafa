//! Each committed row is published once, whatever crashes and however many nodes run.

use super::{Application, COUNT_PUBLISHED, insert_event_sql, insert_sql};
use crate::{
    harness::{Installation, TestStore, connect_postgres},
    postgres::{received_ids, until_shared_by},
};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_is_never_sent_and_a_late_commit_is_not_missed() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        let late = connect_postgres(&application.database).await;
        let rolled_back = connect_postgres(&application.database).await;

        late.batch_execute(&format!("BEGIN; {}", insert_event_sql("late")))
            .await
            .unwrap();
        rolled_back
            .batch_execute(&format!("BEGIN; {}", insert_event_sql("undone")))
            .await
            .unwrap();
        application.query(&insert_event_sql("early"));
        application.receiver.wait_for_requests(1).await;

        rolled_back.batch_execute("ROLLBACK").await.unwrap();
        late.batch_execute("COMMIT").await.unwrap();

        node.demo().wait_for_deliveries("a", "success", 2).await;
        application.until_pending(0).await;
        assert_eq!(received_ids(&application.receiver), ["early", "late"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_kill_between_publishing_and_removing_publishes_once() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;

        // The foreign key of this table keeps the rows from being removed until it is dropped.
        application.query("CREATE TABLE pins (position BIGINT REFERENCES tidings_outbox)");
        let statements = [
            insert_sql("demo", r#"{"type": "t"}"#),
            insert_sql("demo", r#"[{"type": "t"}, {"type": "t"}]"#),
            "INSERT INTO pins VALUES (1), (2)".into(),
        ];
        application.query(&statements.concat());
        let row_ids = application.query("SELECT id FROM tidings_outbox ORDER BY position");
        node.demo().wait_for_deliveries("a", "success", 3).await;
        node.kill().await;

        application.query("DROP TABLE pins");
        application.until_pending(2).await;
        let _node = application.start_node().await;
        application.until_pending(0).await;

        let (single, batch) = row_ids.split_once('\n').unwrap();
        let mut expected = [single.into(), format!("{batch}-0"), format!("{batch}-1")];
        expected.sort();
        assert_eq!(
            application.installation.store.query_number(COUNT_PUBLISHED),
            3
        );
        assert_eq!(received_ids(&application.receiver), expected);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_several_nodes_each_row_is_published_once_and_in_order() {
    let (application, first) = Application::start(Installation::new()).await;
    let _others = (
        application.start_node().await,
        application.start_node().await,
    );

    let place: &TestStore = &application.installation.store;
    until_shared_by(place, 3).await;

    let sql = "INSERT INTO tidings_outbox (organization_id, event)
               SELECT 'demo', json_build_object('type', 't', 'data', n)
               FROM generate_series(1, 2500) AS n";
    application.query(sql);
    first.terminate().await;
    application.until_pending(0).await;

    let count_in_order =
        "SELECT COUNT(*) FROM events WHERE convert_from(data, 'UTF8') = (sequence - 1)::text";
    assert_eq!(place.query_number(count_in_order), 2500);
    assert_eq!(place.query_number(COUNT_PUBLISHED), 2500);
}
