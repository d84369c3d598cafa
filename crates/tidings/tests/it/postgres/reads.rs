//! The work for an event must not grow with the tables, though the plans were made while those were
//! empty.

use serde_json::json;

use crate::{
    readers::read_in_each_way,
    rig::{Place, Reply, Rig, eventually},
};

const EVENTS: u32 = 3000;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_row_is_read_a_few_times_in_its_life() {
    let rig = Rig::start("retention = '1h'\nretry_delays = ['1s']").await;
    let place = rig.place.clone();
    place.database().query("VACUUM ANALYZE").unwrap();
    let (failing, _good) = (
        rig.receiver("a", Reply::Status(500)).await,
        rig.receiver("b", Reply::Status(204)).await,
    );
    let _cut = rig.receiver("c", Reply::Hang).await;
    for first in (0..EVENTS).step_by(50) {
        let events = (first..first + 50).map(|id| json!({"type": "t", "id": id.to_string()}));
        rig.acme.post("/api/events", events.collect()).await.is(202);
        rig.acme.deliveries("b", "limit=5").await;
        rig.acme.deliveries("c", "limit=5&status=pending").await;
    }
    failing.wait_for(EVENTS as usize).await;
    rig.acme
        .patch("/api/webhooks/c", json!({"active": false}))
        .await
        .is(200);
    failing.reply(Reply::Status(204));
    // The test's own counting must not count, so it waits for the sweeps on small tables and on the
    // API.
    eventually("the retries", async || {
        rig.advance(1);
        (failing.count() == 2 * EVENTS as usize).then_some(())
    })
    .await;
    eventually("retention", async || {
        rig.advance(60);
        (rig.rows("cutoffs") == 0 && rig.acme.deliveries("b", "limit=1").await.is_empty())
            .then_some(())
    })
    .await;
    rig.stop().await;

    for table in ["events", "waiting", "ended", "attempts"] {
        let read = rows_read(&place, table).await;
        assert!(
            (EVENTS..40 * EVENTS).contains(&read),
            "{read} rows of {table} were read"
        );
    }
}

/// The server must have stopped, since a session hands its counts in as it ends.
async fn rows_read(place: &Place, table: &str) -> u32 {
    let sessions = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tidings'";
    eventually("the sessions to end", async || {
        (place.number(sessions) == 0).then_some(())
    })
    .await;

    place.number(&format!(
        "SELECT SUM(seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = tables.relid))
         FROM pg_stat_user_tables AS tables WHERE relname ~ '^{table}(_[01])?$'"
    ))
}

/// With statistics that say that the tables are empty, and with true ones.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_page_search_or_count_reads_through_a_long_stream() {
    const TABLES: [&str; 5] = [
        "events",
        "audit_entries",
        "notifications",
        "inbox_items",
        "search_words",
    ];
    let mut rig = Rig::start("event_types.t.audit = true").await;
    let place = rig.place.clone();
    place.run("VACUUM ANALYZE");
    // So that the newest block of the search index, which a page of its commonest word reads, is
    // nearly empty.
    for count in [1000, 1000, 1000, 1000, 110] {
        rig.acme
            .post(
                "/api/events",
                json!(vec![
                    json!({"type": "t", "recipients": ["u", "role:admin"]});
                    count
                ]),
            )
            .await
            .is(202);
    }
    rig.until_read().await;
    for statistics in ["SELECT 1", "ANALYZE"] {
        let stopped = rig.pause().await;
        place.run(statistics);
        rows_read(&place, "events").await;
        place.run("SELECT pg_stat_reset()");
        rig = stopped.resume("").await;
        read_in_each_way(&rig.acme, &place).await;
        let stopped = rig.pause().await;
        for table in TABLES {
            let read = rows_read(&place, table).await;
            assert!(
                (1..2000).contains(&read),
                "{read} rows of {table} were read"
            );
        }
        rig = stopped.resume("").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_search_index_gives_back_the_room_of_words_that_are_gone() {
    let rig = Rig::start("retention = '100s'").await;
    let size = || {
        rig.place.number(
            "SELECT pg_relation_size('search_by_word_0') + pg_relation_size('search_by_word_1')",
        )
    };
    let mut sizes = Vec::new();
    for round in 0..8 {
        let words = String::from_iter((0..10_000).map(|number| format!("r{round}w{number} ")));
        rig.acme.emit(json!({"type": "t", "data": words})).await;
        rig.until_read().await;
        assert_eq!(
            rig.acme
                .list(&format!("/api/search?q=r{}*", round.max(1) - 1))
                .await
                .len(),
            1
        );
        sizes.push(size());
        let indexed = || rig.place.number("SELECT COUNT(*) FROM search_words");
        rig.advance(60);
        eventually("the trim", async || {
            (round == 0 || indexed() == 1).then_some(())
        })
        .await;
    }
    assert!(sizes[7] < sizes[0] * 4, "{sizes:?}");
}
