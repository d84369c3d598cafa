//! Logical replication: a database that publishes all its tables, and a move to a subscriber.

use std::path::Path;

use serde_json::json;
use tidings_store::Outbox;
use tidings_testbed::{Database, Postgres};

use crate::harness::{Installation, Receiver, Reply, TestStore, eventually};

const PUBLISH_ALL: &str = "CREATE PUBLICATION everything FOR ALL TABLES";

/// Lists the published tables, of any schema, from which PostgreSQL would refuse to delete because
/// nothing identifies their rows. It fails if hardly any table is published.
fn tables_without_replica_identity(database: &Database) -> String {
    let sql = "SELECT COUNT(*) > 30 FROM pg_publication_tables";
    assert_eq!(database.query(sql).unwrap(), "t");

    let sql = "WITH published AS MATERIALIZED (
            SELECT format('%I.%I', schemaname, tablename)::regclass AS relation
            FROM pg_publication_tables
        )
        SELECT relation FROM published JOIN pg_class ON oid = relation
        WHERE relreplident <> 'f' AND pg_get_replica_identity_index(relation) IS NULL";
    database.query(sql).unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_first_start_and_the_outbox_work_in_a_database_that_publishes_all_tables() {
    let installation = Installation::new();
    let database = installation.store.expect_postgres();
    database.query(PUBLISH_ALL).unwrap();
    database.query(Outbox::SCHEMA).unwrap();

    let flags = ["--dev", "--outbox-url", &database.url()];
    let node = installation.start(&flags).await;
    let receiver = Receiver::start(Reply::Status(204)).await;
    let demo = node.demo();
    demo.create_endpoint("a", &receiver.url("/"), json!({}))
        .await;
    let insert = r#"INSERT INTO tidings_outbox (organization_id, event)
        VALUES ('demo', '{"type": "t"}')"#;
    database.query(insert).unwrap();

    demo.wait_for_delivery("a", "success", 1).await;
    eventually("the outbox to empty", async || {
        let count_rows = "SELECT COUNT(*) FROM tidings_outbox";
        (installation.store.query_number(count_rows) == 0).then_some(())
    })
    .await;
    assert_eq!(tables_without_replica_identity(database), "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_first_release_is_migrated_in_a_database_that_publishes_all_tables() {
    const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/3/postgres.sql");

    let installation = Installation::new();
    let database = installation.store.expect_postgres();
    database.load_sql(Path::new(RELEASED)).unwrap();
    database.query(PUBLISH_ALL).unwrap();

    let flags = ["--retention", "3650d", "--audit-retention", "3650d"];
    installation.start(&flags).await.kill().await;

    assert_eq!(tables_without_replica_identity(database), "");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_that_was_moved_to_a_subscriber_goes_on_where_it_was() {
    let settings = [
        "fsync=off",
        "wal_level=logical",
        "wal_retrieve_retry_interval=20ms",
    ];
    let old_server = Postgres::start(&settings, &[]).unwrap();
    let new_server = Postgres::start(&settings, &[]).unwrap();
    let [old, new] = [&old_server, &new_server].map(|server| {
        let database = server.create_database().unwrap();
        Installation::with_store(TestStore::with_database(Some(database)))
    });
    let source = old.store.expect_postgres();
    let target = new.store.expect_postgres();

    let receiver = Receiver::start(Reply::Status(204)).await;
    let node = old.start(&["--dev"]).await;
    node.demo()
        .create_endpoint("a", &receiver.url("/"), json!({"paused": true}))
        .await;
    node.demo().publish("t").await;
    node.terminate().await;
    node.exit_status().await;

    source.query(PUBLISH_ALL).unwrap();
    let schema = new.path("schema.sql");
    std::fs::write(&schema, source.dump_definitions().unwrap()).unwrap();
    target.load_sql(&schema).unwrap();
    let subscribe = format!(
        "CREATE SUBSCRIPTION moving CONNECTION '{}' PUBLICATION everything",
        source.url()
    );
    target.query(&subscribe).unwrap();
    eventually("the tables to be copied", async || {
        let sql = "SELECT COUNT(*) FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r')";
        (new.store.query_number(sql) == 0).then_some(())
    })
    .await;
    target.query("DROP SUBSCRIPTION moving").unwrap();

    let resume = ["restore", "--resume", "--database-url", &target.url()];
    let output = Installation::expect_success(&mut new.command(&resume)).await;
    assert!(output.contains("Resumed"), "{output}");
    let node = new.start(&["--dev"]).await;
    let demo = node.demo();
    node.operator.create_organization("later").await;
    demo.create_endpoint("b", &receiver.url("/"), json!({}))
        .await;
    demo.update_endpoint("a", json!({"paused": false})).await;
    demo.publish("t").await;

    demo.wait_for_deliveries("a", "success", 2).await;
    demo.wait_for_deliveries("b", "success", 1).await;
}
