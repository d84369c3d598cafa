//! How commits of events use PostgreSQL: several at once, and each in few round trips.

use serde_json::json;

use crate::harness::{TestServer, connect_postgres, eventually};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_organization_publishes_while_a_large_batch_is_being_written() {
    let server = TestServer::start("").await;
    let other = server.operator.create_organization("other").await;
    let database = server.store.expect_postgres();
    let blocker = connect_postgres(database).await;
    let lock = "BEGIN; SELECT FROM tidings.streams WHERE organization =
                (SELECT serial FROM tidings.organizations WHERE id = 'acme') FOR NO KEY UPDATE";
    blocker.batch_execute(lock).await.unwrap();

    let beside_it = async {
        let waiting = "SELECT COUNT(*) FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("the batch to wait", async || {
            (database.query(waiting).unwrap() == "1").then_some(())
        })
        .await;

        let release = async {
            other.publish("t").await;
            other.publish("t").await;
            blocker.batch_execute("COMMIT").await.unwrap();
        };
        // The batch's own organization waits its turn, and keeps out of the other's commits.
        tokio::join!(server.acme.publish("t"), release).0
    };
    let ((), single) = tokio::join!(server.acme.publish_many(1000), beside_it);

    assert!(single["sequence"].as_i64().unwrap() > 1000);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nothing_is_committed_if_one_of_the_statements_sent_with_the_commit_fails() {
    let server = TestServer::start("").await;
    let acme = &server.acme;
    acme.create_endpoint("a", "http://127.0.0.1:1/", json!({"paused": true}))
        .await;
    let keyed = acme.with_header("idempotency-key", "first");
    let first = keyed.publish_event(json!({"type": "t"})).await;

    for table in ["events", "waiting", "idempotency_keys"] {
        let refuse = format!("ALTER TABLE {table} ADD CONSTRAINT refuse CHECK (FALSE) NOT VALID");
        server.store.execute_sql(&refuse);
        let keyed = acme.with_header("idempotency-key", table);
        let response = keyed.post("/api/events", json!({"type": "t"})).await;
        assert_eq!(response.status, 500, "{table}");
        server
            .store
            .execute_sql(&format!("ALTER TABLE {table} DROP CONSTRAINT refuse"));
    }

    assert_eq!(acme.publish_event(json!({"type": "t"})).await, first + 1);
    assert_eq!(server.count_rows("events WHERE event_type = 't'"), 2);
    assert_eq!(server.count_rows("waiting"), 2);
    assert_eq!(server.count_rows("idempotency_keys"), 1);
}
