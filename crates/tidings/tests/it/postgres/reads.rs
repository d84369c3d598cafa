//! The rows that PostgreSQL reads for an event must not grow with the tables, even though it
//! planned the queries while the tables were empty.

use serde_json::json;

use crate::{
    harness::{Reply, TestServer, TestStore, eventually},
    readers::run_every_read_query,
};

const EVENTS: u32 = 3000;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_row_is_read_a_few_times_in_its_life() {
    let server = TestServer::start("retention = '1h'\nretry_delays = ['1s']").await;
    let place = server.store.clone();
    place.expect_postgres().query("VACUUM ANALYZE").unwrap();
    let failing = server.add_receiver("a", Reply::Status(500)).await;
    let _good = server.add_receiver("b", Reply::Status(204)).await;
    let _hanging = server.add_receiver("c", Reply::Hang).await;

    for first in (0..EVENTS).step_by(50) {
        let events = (first..first + 50).map(|id| json!({"type": "t", "id": id.to_string()}));
        server
            .acme
            .post("/api/events", events.collect())
            .await
            .expect_status(202);
        server.acme.list_deliveries("b", "limit=5").await;
        server
            .acme
            .list_deliveries("c", "limit=5&status=pending")
            .await;
    }

    failing.wait_for_requests(EVENTS as usize).await;
    server
        .acme
        .patch("/api/webhooks/c", json!({"active": false}))
        .await
        .expect_status(200);
    failing.set_reply(Reply::Status(204));

    // The test's own queries must not add to the counts, so it watches the sweeps only through
    // small tables and the API.
    eventually("the retries", async || {
        server.advance_secs(1);
        (failing.count() == 2 * EVENTS as usize).then_some(())
    })
    .await;
    eventually("retention", async || {
        server.advance_secs(60);
        (server.count_rows("cutoffs") == 0
            && server.acme.list_deliveries("b", "limit=1").await.is_empty())
        .then_some(())
    })
    .await;
    server.stop().await;

    for table in ["events", "waiting", "ended", "attempts"] {
        let read = rows_read(&place, table).await;
        assert!(
            (EVENTS..40 * EVENTS).contains(&read),
            "{read} rows of {table} were read"
        );
    }
}

/// Returns how many rows of a table have been read. The server must have stopped, since a session
/// reports its counts as it ends.
async fn rows_read(place: &TestStore, table: &str) -> u32 {
    let sessions = "SELECT COUNT(*) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'tidings'";
    eventually("the sessions to end", async || {
        (place.query_number(sessions) == 0).then_some(())
    })
    .await;

    place.query_number(&format!(
        "SELECT SUM(seq_tup_read + (
            SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = tables.relid
        ))
         FROM pg_stat_user_tables AS tables WHERE relname ~ '^{table}(_[01])?$'"
    ))
}

/// The reads run twice: with statistics that say that the tables are empty, and with true ones.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_page_search_or_count_reads_through_a_long_stream() {
    const TABLES: [&str; 5] = [
        "events",
        "audit_entries",
        "notifications",
        "inbox_items",
        "search_pages",
    ];
    let mut server = TestServer::start("event_types.t.audit = true").await;
    let place = server.store.clone();
    place.execute_sql("VACUUM ANALYZE");

    for count in [1000, 1000, 1000, 1000, 110] {
        let event = json!({"type": "t", "recipients": ["u", "role:admin"]});
        server
            .acme
            .post("/api/events", json!(vec![event; count]))
            .await
            .expect_status(202);
    }
    server.wait_for_readers().await;

    for prepare_statistics in ["SELECT 1", "ANALYZE"] {
        let stopped = server.pause().await;
        place.execute_sql(prepare_statistics);
        // This waits for the sessions to report their counts, so that the reset clears those too.
        rows_read(&place, "events").await;
        place.execute_sql("SELECT pg_stat_reset()");

        server = stopped.resume("").await;
        run_every_read_query(&server.acme, &place).await;

        let stopped = server.pause().await;
        for table in TABLES {
            let read = rows_read(&place, table).await;
            assert!(
                (1..2000).contains(&read),
                "{read} rows of {table} were read"
            );
        }

        server = stopped.resume("").await;
    }
}
