//! Organizations take turns, and each keeps its own order.

use super::{Application, COUNT_PUBLISHED, insert_event_sql, insert_sql, published_ids};
use crate::harness::{Installation, ServerProcess, connect_postgres, eventually};

/// Starts an application whose organization `stuck` cannot publish. The store is unavailable for its
/// events until the trigger `stall` is dropped.
async fn start_with_stuck_organization() -> (Application, ServerProcess) {
    let (application, node) = Application::start(Installation::new()).await;
    node.operator.create_organization("stuck").await;
    application.installation.store.execute_sql(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN RAISE EXCEPTION USING ERRCODE = 'insufficient_resources'; END $$;
         CREATE TRIGGER stall BEFORE INSERT ON events FOR EACH ROW
             WHEN (NEW.event_type = 'stuck') EXECUTE FUNCTION stall()",
    );
    (application, node)
}

/// Adds rows to the backlog of `stuck`.
fn add_stuck_rows(application: &Application, count: u32) {
    application.query(&format!(
        r#"INSERT INTO tidings_outbox (organization_id, event)
           SELECT 'stuck', '{{"type": "stuck"}}' FROM generate_series(1, {count})"#
    ));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_is_delivered_from_behind_a_backlog_that_does_not_move() {
    let (application, _node) = start_with_stuck_organization().await;
    add_stuck_rows(&application, 60_000);

    for number in 1..=3 {
        application.query(&insert_event_sql(&number.to_string()));
        application.receiver.wait_for_requests(number).await;
    }

    application.until_rows(60_000).await;
    assert!(application.errors().is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backlog_that_was_stuck_is_published_whole_once_the_store_takes_it() {
    let (application, node) = start_with_stuck_organization().await;
    add_stuck_rows(&application, 1200);
    eventually("a failure", async || {
        (node.operator.metric("outbox_failures_total").await > 0.0).then_some(())
    })
    .await;

    let store = &application.installation.store;
    store.execute_sql("DROP TRIGGER stall ON events");

    application.until_rows(0).await;
    assert_eq!(store.query_number(COUNT_PUBLISHED), 1200);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_late_commit_is_found_in_its_order_within_a_backlog() {
    let (application, node) = start_with_stuck_organization().await;
    let late = connect_postgres(&application.database).await;
    add_stuck_rows(&application, 20_000);
    application.query(&insert_event_sql("1"));
    application.receiver.wait_for_requests(1).await;

    let begin = format!("BEGIN; {}", insert_event_sql("3"));
    late.batch_execute(&begin).await.unwrap();
    add_stuck_rows(&application, 20_000);
    application.query(&insert_event_sql("2"));
    application.receiver.wait_for_requests(2).await;

    let commit = format!("{} COMMIT", insert_event_sql("4"));
    late.batch_execute(&commit).await.unwrap();

    application.receiver.wait_for_requests(4).await;
    assert_eq!(published_ids(&node, "demo").await, ["1", "2", "3", "4"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_whose_error_is_cleared_is_found_within_a_backlog() {
    let (application, node) = start_with_stuck_organization().await;
    add_stuck_rows(&application, 3000);
    application.query(&insert_sql("demo", "no JSON"));
    add_stuck_rows(&application, 3000);
    application.query(&insert_event_sql("1"));
    application.until_pending(6000).await;

    application.query(
        r#"UPDATE tidings_outbox SET error = NULL, event = '{"type": "t", "id": "2"}'
           WHERE error IS NOT NULL"#,
    );

    application.until_rows(6000).await;
    assert_eq!(published_ids(&node, "demo").await, ["1", "2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_organization_keeps_its_order_among_the_rows_of_many_others() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    for number in 0..10 {
        node.operator
            .create_organization(&format!("o{number}"))
            .await;
    }

    // Only the first 10 of these 200 organizations exist. A few rows are larger than a turn's share.
    application.query(
        "INSERT INTO tidings_outbox (organization_id, event)
         SELECT 'o' || n % 200, json_build_object(
             'type', 't',
             'id', (n / 200)::text,
             'data', repeat('a', CASE WHEN n % 1000 = 3 THEN 200000 ELSE 1000 END)
         )
         FROM generate_series(0, 7999) AS n",
    );
    application.until_pending(0).await;

    let expected: Vec<_> = (0..40).map(|id| id.to_string()).collect();
    for number in 0..10 {
        assert_eq!(published_ids(&node, &format!("o{number}")).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_cannot_read_pg_locks_drains_a_backlog_in_order() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.kill().await;
    let role = &application.database.name;
    application.query(&format!(
        "CREATE ROLE {role} LOGIN;
         GRANT SELECT, UPDATE, DELETE ON tidings_outbox TO {role};
         REVOKE SELECT ON pg_locks FROM PUBLIC;
         INSERT INTO tidings_outbox (organization_id, event)
         SELECT 'demo', json_build_object('type', 'u', 'id', n::text)
         FROM generate_series(1, 1500) AS n"
    ));

    let url = application.database.url();
    let url = url.replace("postgres@", &format!("{role}@"));
    let installation = &application.installation;
    let node = installation.start(&["--dev", "--outbox-url", &url]).await;

    application.until_rows(0).await;
    let count_in_order = "SELECT COUNT(*) FROM events WHERE id = CAST(sequence - 1 AS TEXT)";
    assert_eq!(installation.store.query_number(count_in_order), 1500);
    assert!(node.output().contains("cannot read pg_locks"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_the_application_has_locked_hold_up_no_other_organization() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.operator.create_organization("locked").await;
    node.kill().await;

    // One row is to be removed, and the other to be put back in the queue.
    application.query(
        r#"INSERT INTO tidings_outbox (organization_id, event, error) VALUES
           ('locked', '{"type": "t", "id": "1"}', NULL),
           ('locked', '{"type": "t", "id": "2"}', 'There is no such organization')"#,
    );
    let locker = connect_postgres(&application.database).await;
    let lock = "BEGIN; SELECT FROM tidings_outbox FOR UPDATE";
    locker.batch_execute(lock).await.unwrap();
    let node = application.start_node().await;
    eventually("the row to be skipped", async || {
        node.output().contains("has locked a row").then_some(())
    })
    .await;

    for id in ["a", "b"] {
        application.query(&insert_event_sql(id));
        application.until_rows(2).await;
    }

    locker.batch_execute("COMMIT").await.unwrap();
    application.until_rows(0).await;
    assert_eq!(published_ids(&node, "locked").await, ["1", "2"]);
}
