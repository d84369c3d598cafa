//! Limits and defaults that an administrator has set on Tidings' role.

use serde_json::json;
use tidings_testbed::Database;

use super::until_sessions;
use crate::harness::{Installation, connect_postgres};

/// Takes the lock that a node holds while it migrates.
const BEGIN_MIGRATING: &str = "BEGIN; SELECT pg_advisory_xact_lock(x'54444e470001'::bigint)";

/// A session that has waited for a lock for longer than any of the role's limits.
const HAS_WAITED_LONG: &str = "wait_event_type = 'Lock' AND xact_start < now() - interval '1.5s'";

/// Creates a role that has every timeout which this server knows, and returns its URL.
fn create_impatient_role(database: &Database) -> String {
    let role = &database.name;
    let sql = format!(
        "CREATE ROLE {role} LOGIN; CREATE SCHEMA tidings AUTHORIZATION {role};
         ALTER ROLE {role} SET default_transaction_isolation = serializable;
         ALTER ROLE {role} SET default_transaction_deferrable = on;
         ALTER ROLE {role} SET search_path = ''"
    );
    database.query(&sql).unwrap();

    let sql = "SELECT name FROM pg_settings WHERE name LIKE '%timeout' AND context = 'user'
               AND category LIKE '%Statement Behavior'";
    let timeouts = database.query(sql).unwrap();
    assert!(timeouts.contains("lock_timeout"), "{timeouts}");
    for name in timeouts.lines() {
        let sql = format!("ALTER ROLE {role} SET {name} = '1s'");
        database.query(&sql).unwrap();
    }

    database.url().replace("postgres@", &format!("{role}@"))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_and_a_request_wait_for_other_nodes_whatever_the_roles_timeouts() {
    let installation = Installation::new();
    let database = installation.store.expect_postgres();
    let url = create_impatient_role(database);
    let other_node = connect_postgres(database).await;

    other_node.batch_execute(BEGIN_MIGRATING).await.unwrap();
    let mut serve = installation.serve_command(&["--dev", "--database-url", &url]);
    let starting = installation.launch(&mut serve);
    until_sessions(database, 1, HAS_WAITED_LONG).await;
    other_node.batch_execute("COMMIT").await.unwrap();
    let node = starting.until_listening().await;
    assert!(node.output().contains("waiting for another node"));

    // A serializable transaction could not go on after waiting for a row that has changed.
    let change_streams = "BEGIN; UPDATE tidings.streams SET sequence = sequence";
    other_node.batch_execute(change_streams).await.unwrap();
    let commit_later = async {
        until_sessions(database, 1, HAS_WAITED_LONG).await;
        let listener_is_kept = "query IN ('NOTIFY tidings', \
            'SET synchronous_commit = off; LISTEN tidings') \
            AND state = 'idle' AND state_change < now() - interval '1.5s'";
        until_sessions(database, 1, listener_is_kept).await;
        other_node.batch_execute("COMMIT").await.unwrap();
    };
    let demo = node.demo();
    let publish = demo.post("/api/events", json!({"type": "t"}));
    let (answer, ()) = tokio::join!(publish, commit_later);
    answer.expect_status(202);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_start_that_waits_for_a_migration_stops_when_told_and_leaves_no_session() {
    let installation = Installation::new();
    let database = installation.store.expect_postgres();
    let other_node = connect_postgres(database).await;
    other_node.batch_execute(BEGIN_MIGRATING).await.unwrap();
    let starting = installation.launch(&mut installation.serve_command(&[]));
    until_sessions(database, 1, "wait_event = 'advisory'").await;

    assert!(starting.stop().await.success());

    until_sessions(database, 0, "application_name = 'tidings'").await;
}
