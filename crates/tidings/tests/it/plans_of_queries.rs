//! No statement that runs while events flow may read a table that grows, from end to end.

use std::collections::BTreeSet;

use serde_json::json;

use crate::readers::read_in_each_way;
use crate::rig::{Installation, Receiver, Reply, eventually, text};

const GROWING: &[&str] = &[
    "events",
    "waiting",
    "ended",
    "attempts",
    "resources",
    "audit_entries",
    "notifications",
    "item",
    "walked",
    "inbox_items",
    "inbox_marks",
    "inbox_readings",
];

/// The statements of a server's whole life: publishing, retries, refills, history, a cutoff, a
/// resend, a replay, order, each way of reading the stream, retention and an erasure.
async fn statements(installation: &Installation) -> BTreeSet<String> {
    let mut command =
        installation.serve(&["--dev", "--retention", "4s", "--audit-retention", "4s"]);
    let server = installation
        .spawn(command.env("TIDINGS_LOG", "tidings_store=trace"))
        .await;
    let (demo, receiver) = (server.demo(), Receiver::start(Reply::Status(500)).await);
    demo.put("/api/resources/r", json!({})).await.is(201);
    for id in ["kept", "cut", "erased"] {
        demo.subscribe(
            id,
            &receiver.url("/"),
            json!({"retry": {"delaysSeconds": [1]}}),
        )
        .await;
    }
    demo.post(
        "/api/events",
        json!({"type": "t", "id": "1", "resourceId": "r", "recipients": ["u", "role:admin"]}),
    )
    .await
    .is(202);
    read_in_each_way(&demo, &installation.0).await;
    demo.patch("/api/webhooks/cut", json!({"active": false}))
        .await
        .is(200);
    demo.delete("/api/webhooks/erased").await.is(204);
    for query in [
        "status=pending",
        "status=failed",
        "status=success",
        "status=exhausted",
        "since=2026-01-01T00:00:00Z",
    ] {
        demo.deliveries("kept", query).await;
    }
    let cut = demo.deliveries("cut", "").await;
    demo.get(&format!(
        "/api/webhooks/cut/deliveries/{}",
        text(&cut[0]["id"])
    ))
    .await
    .is(200);

    demo.edit(
        "cut",
        json!({"active": true, "ordered": true, "filter": {"/type": ["t"]}}),
    )
    .await;
    demo.resend("cut", &cut[0]).await.is(202);
    demo.replayed(&demo.start_replay("cut", json!({})).await)
        .await;
    demo.publish("t").await;

    let expected = [
        "FROM waiting, events",
        "INSERT INTO ended",
        "DELETE FROM events",
        "DELETE FROM erasures",
        "DELETE FROM inbox_marks",
        "DELETE FROM search_words",
        "DELETE FROM audit_entries",
    ];
    let log = eventually("a refill and retention", async || {
        Some(server.output()).filter(|log| expected.iter().all(|part| log.contains(part)))
    });
    let quoted = |line: &str| serde_json::from_str(line.split_once(" sql=")?.1).ok();
    log.await.lines().filter_map(quoted).collect()
}

#[tokio::test]
async fn hot_statements_search_an_index_and_sort_no_more_than_a_page() {
    let installation = Installation::on_sqlite();
    let statements = statements(&installation).await;
    assert!(statements.len() > 40, "{statements:#?}");
    let database = installation.0.sqlite();
    for sql in statements {
        let mut plan = database
            .prepare(&format!("EXPLAIN QUERY PLAN {sql}"))
            .unwrap();
        let steps = plan
            .raw_query()
            .mapped(|row| Ok((row.get::<_, i64>(1)?, row.get::<_, String>(3)?)));
        let steps: Vec<_> = steps.map(Result::unwrap).collect();
        // History picks a page in a subquery that it calls `page`, and then joins and sorts that.
        let is_history = sql.contains("AS page");
        for (parent, step) in &steps {
            let table = step
                .split(' ')
                .nth(1)
                .filter(|table| GROWING.contains(table));
            // An organization's whole part of an index is no narrower than the table, unless it is
            // read from one end.
            let is_narrow = step.contains(" AND ")
                || step.contains("rowid")
                || !step.contains("(organization=?)") && !step.contains("(<expr>=?)");
            let is_searched = step.starts_with("SEARCH")
                && step.contains('(')
                && (is_narrow || sql.contains("LIMIT"));
            assert!(table.is_none() || is_searched, "{step} in {sql}");
            let wants_exhausted =
                table == Some("ended") && sql.contains("error_code IS NOT NULL ORDER BY");
            assert!(
                !wants_exhausted || step.contains("ended_exhausted"),
                "{step} in {sql}"
            );
            // FTS5 names what it was given: a match, or a range of rows.
            assert!(
                !step.contains("search_words") || step.contains(['M', '<']) && step.contains('>'),
                "{step} in {sql}"
            );
            let sorts_few = is_history && *parent == 0
                || sql.contains("ORDER BY number")
                || sql.contains("WHERE id = ?5")
                || !GROWING
                    .iter()
                    .chain(&["search_words"])
                    .any(|table| sql.contains(table));
            assert!(
                !step.contains("TEMP B-TREE") || sorts_few,
                "{step} in {sql}"
            );
        }
    }
}
