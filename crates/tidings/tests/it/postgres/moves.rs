//! The ways in which a database moves to another server, and which of them count as a restore,
//! after which the store is held.

use serde_json::json;
use tidings_testbed::{Database, Postgres};

use crate::harness::{Installation, ServerProcess, TestStore, eventually};

async fn start_on(database: Database) -> (Installation, ServerProcess) {
    let installation = Installation::with_store(TestStore::with_database(Some(database)));
    let node = installation.start(&["--dev"]).await;
    (installation, node)
}

async fn is_held(node: &ServerProcess) -> bool {
    let answer = node.operator.anonymous().get("/openapi.json").await;
    answer["code"] == "restored"
}

async fn until_held(node: &ServerProcess, expected: bool) {
    eventually("the hold to change", async || {
        (is_held(node).await == expected).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_failover_a_full_vacuum_and_pg_upgrade_are_no_restore() {
    let mut primary = Postgres::start(&["fsync=off"], &[]).unwrap();
    let (installation, node) = start_on(primary.create_database().unwrap()).await;
    let first = node.demo().publish_event(json!({"type": "t"})).await;
    node.kill().await;
    installation
        .store
        .expect_postgres()
        .query("VACUUM (FULL, FREEZE)")
        .unwrap();

    let mut standby = primary.standby().unwrap();
    standby.catch_up_with(&primary).unwrap();
    primary.stop("fast").unwrap();
    standby.promote().unwrap();

    // The first node on the promoted standby is not held.
    let (promoted, node) =
        start_on(installation.store.expect_postgres().on_standby(&standby)).await;
    assert!(!is_held(&node).await);
    node.kill().await;

    standby.upgrade().unwrap();
    let node = promoted.start(&[]).await;
    assert!(!is_held(&node).await);
    assert_eq!(
        node.demo().publish_event(json!({"type": "t"})).await,
        first + 1
    );
}

/// Fresh servers give out the same OIDs and transaction ids each time, so those cannot be what
/// tells a restore. The servers of a monthly restore drill are like that.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_generation_of_a_dump_is_held_even_on_servers_that_are_set_up_alike() {
    let dump = tempfile::NamedTempFile::new().unwrap();

    for generation in 0..3 {
        let server = Postgres::start(&["fsync=off"], &[]).unwrap();
        let database = server.create_database().unwrap();
        if generation > 0 {
            database.restore_from(dump.path()).unwrap();
        }

        let (installation, node) = start_on(database).await;
        assert_eq!(is_held(&node).await, generation > 0);

        node.operator
            .post("/api/operator/resume", json!({}))
            .await
            .expect_status(200);
        node.terminate().await;
        node.exit_status().await;
        installation
            .store
            .expect_postgres()
            .dump_to(dump.path())
            .unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn running_nodes_are_held_by_a_restore_under_them_and_resume_together() {
    let (installation, first) = start_on(Database::required().unwrap()).await;
    let nodes = [first, installation.start(&[]).await];
    let database = installation.store.expect_postgres();
    let dump = installation.path("dump");
    database.dump_to(&dump).unwrap();
    let lost_sequence = nodes[0].demo().publish_event(json!({"type": "t"})).await;

    // The drop is tried until it works, because a deadlock with a node's poll may undo it.
    eventually("the drop", async || {
        database.query("DROP SCHEMA tidings CASCADE").ok()
    })
    .await;
    database.restore_from(&dump).unwrap();

    for node in &nodes {
        until_held(node, true).await;
    }

    nodes[0]
        .operator
        .post("/api/operator/resume", json!({}))
        .await
        .expect_status(200);
    until_held(&nodes[1], false).await;
    assert!(nodes[1].demo().publish_event(json!({"type": "t"})).await > lost_sequence);

    let arguments = ["restore", "--in-place", "--database-url", &database.url()];
    Installation::expect_success(&mut installation.command(&arguments)).await;
    for node in &nodes {
        until_held(node, true).await;
    }
}

/// Logical replication copies rows, and leaves each sequence at its start.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn sequences_that_are_behind_their_tables_are_repaired_at_the_start() {
    let (installation, node) = start_on(Database::required().unwrap()).await;
    let fill = async |node: &ServerProcess, name: &str| {
        let organization = node.operator.create_organization(name).await;
        organization
            .put(&format!("/api/plans/{name}"), json!({}))
            .await
            .expect_status(201);
        organization
            .put("/api/resources/r", json!({}))
            .await
            .expect_status(201);
        organization
            .create_endpoint("a", "http://127.0.0.1:1/", json!({"paused": true}))
            .await;
        organization.publish("t").await;
        node.operator
            .client_with_new_key(name, &["event:read"])
            .await;
    };

    fill(&node, "before").await;
    node.kill().await;

    installation
        .store
        .execute_sql("SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S'");

    let node = installation.start(&["--dev"]).await;
    fill(&node, "after").await;
}
