//! The work for an event must not grow with the tables, though the plans were made while those were empty.

use serde_json::json;

use crate::rig::{Reply, Rig, eventually};

const EVENTS: u32 = 3000;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_row_is_read_a_few_times_in_its_life() {
    let rig = Rig::start("retention = '1h'\nretry_delays = ['1s']").await;
    let place = rig.place.clone();
    place.database().query("VACUUM ANALYZE").unwrap();
    let (failing, _good) = (rig.receiver("a", Reply::Status(500)).await, rig.receiver("b", Reply::Status(204)).await);
    let _cut = rig.receiver("c", Reply::Hang).await;
    for first in (0..EVENTS).step_by(50) {
        let events = (first..first + 50).map(|id| json!({"type": "t", "id": id.to_string()}));
        rig.acme.post("/api/events", events.collect()).await.is(202);
        rig.acme.deliveries("b", "limit=5").await;
        rig.acme.deliveries("c", "limit=5&status=pending").await;
    }
    failing.wait_for(EVENTS as usize).await;
    rig.acme.patch("/api/webhooks/c", json!({"active": false})).await.is(200);
    failing.reply(Reply::Status(204));
    // The test's own counting must not count, so it waits for the sweeps on small tables and on the API.
    eventually("the retries", async || {
        rig.advance(1);
        (failing.count() == 2 * EVENTS as usize).then_some(())
    })
    .await;
    eventually("retention", async || {
        rig.advance(60);
        (rig.rows("cutoffs") == 0 && rig.acme.deliveries("b", "limit=1").await.is_empty()).then_some(())
    })
    .await;
    rig.stop().await;

    // A session hands its counts in as it ends.
    let sessions =
        "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tidings'";
    eventually("the sessions to end", async || (place.number(sessions) == 0).then_some(())).await;
    for table in ["events", "waiting", "ended", "attempts"] {
        let read = place.number(&format!(
            "SELECT seq_tup_read + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = tables.relid)
             FROM pg_stat_user_tables AS tables WHERE relname = '{table}'"
        ));
        assert!((EVENTS..40 * EVENTS).contains(&read), "{read} rows of {table} were read");
    }
}
