//! Logs that are too large for one snapshot or one transaction.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{HOUR, SETTINGS, advance_until_entries, verify};
use crate::harness::{TestServer, sequences};

async fn publish_all(server: &TestServer, events: &[Value]) {
    for batch in events.chunks(1000) {
        let answer = server.acme.post("/api/events", json!(batch)).await;
        answer.expect_status(202);
    }
    server.wait_for_readers().await;
}

async fn exported_sequences(server: &TestServer, filter: &str) -> Vec<i64> {
    let export = server
        .acme
        .get(&format!("/api/audit/export?{filter}"))
        .await;
    let entries: Vec<Value> = export
        .text
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    sequences(&entries)
}

#[tokio::test]
async fn filters_that_no_one_index_serves_find_their_few_entries_among_many() {
    let server = TestServer::start(SETTINGS).await;
    let mut events = vec![json!({"type": "t", "subject": "s", "actor": {"id": "usual"}}); 3000];
    for sequence in [1_usize, 1500, 2999] {
        events[sequence - 1]["actor"]["id"] = "rare".into();
    }
    publish_all(&server, &events).await;

    let page = server.acme.list("/api/audit?subject=s&actorId=rare").await;
    assert_eq!(sequences(&page), [2999, 1500, 1]);
    let page = server.acme.list("/api/audit?subject=s&offset=2998").await;
    assert_eq!(sequences(&page), [2, 1]);
    let nothing = server.acme.get("/api/audit?subject=s&actorId=none").await;
    assert_eq!(nothing["data"], json!([]));
    assert_eq!(nothing["hasMore"], false);

    let exported = exported_sequences(&server, "subject=s&actorId=rare").await;
    assert_eq!(exported, [1, 1500, 2999]);
}

#[tokio::test]
async fn a_prefix_gives_each_entry_once_and_in_order_however_many_types_it_has() {
    let settings: String = (0..80)
        .map(|number| format!("event_types.'a.{}.t{number}'.audit = true\n", number % 2))
        .collect();
    let server = TestServer::start(&settings).await;
    // One type has most of the entries, so the types' lists end at different places.
    let mut events = vec![json!({"type": "a.0.t0"}); 1200];
    for number in 0..80 {
        events[15 * number] = json!({"type": format!("a.{}.t{number}", number % 2)});
    }
    publish_all(&server, &events).await;

    let all: Vec<i64> = (1..=1200).collect();
    assert_eq!(exported_sequences(&server, "type=a.*").await, all);

    let mut even = all;
    even.retain(|sequence| (sequence - 1) % 30 != 15);
    assert_eq!(exported_sequences(&server, "type=a.0.*").await, even);
    let listed = server
        .acme
        .list_all("/api/audit?type=a.0.*&limit=200")
        .await;
    even.reverse();
    assert_eq!(sequences(&listed), even);
}

#[tokio::test]
async fn more_exports_than_may_run_at_once_wait_and_are_complete() {
    let server = TestServer::start(SETTINGS).await;
    publish_all(&server, &vec![json!({"type": "t"}); 600]).await;

    let exports = (0..10).map(|_| exported_sequences(&server, "type=t"));

    for exported in join_all(exports).await {
        assert_eq!(exported.len(), 600);
    }
}

#[tokio::test]
async fn a_log_that_is_pruned_in_many_slices_stays_valid() {
    let server = TestServer::start(SETTINGS).await;
    publish_all(&server, &vec![json!({"type": "t"}); 800]).await;
    server.advance_secs(9 * HOUR);
    publish_all(&server, &[json!({"type": "t"})]).await;

    server.advance_secs(HOUR);
    advance_until_entries(&server, 1).await;

    assert_eq!(verify(&server).await["valid"], true);
}
