//! No statement that runs while events flow may scan the whole of a table that grows.
//!
//! The test collects statements from a running server's trace log, and checks SQLite's query plan
//! for each.

use std::collections::BTreeSet;

use serde_json::json;

use crate::{
    harness::{ApiClient, Installation, Receiver, Reply, as_str, eventually},
    readers::run_every_read_query,
};

/// The tables that grow with use. `item` and `walked` are aliases that queries give to such tables.
const GROWING_TABLES: &[&str] = &[
    "events",
    "waiting",
    "ended",
    "recent_successes",
    "attempts",
    "resources",
    "audit_entries",
    "notifications",
    "item",
    "walked",
    "inbox_items",
    "inbox_marks",
    "inbox_readings",
    "inbox_tallies",
    "inbox_subscriptions",
    "kept_events",
    "erasure_remains",
    "usage_days",
    "leases",
    "search_segments",
    "search_pages",
];

/// Parts of the statements that the server runs in its own time, to refill a lane, to end a
/// delivery, and for retention and erasure.
const BACKGROUND_STATEMENTS: &[&str] = &[
    "FROM waiting, events",
    "INSERT INTO ended",
    "DELETE FROM retries",
    "AND batch = ?2",
    "FROM leases WHERE ends_at",
    "DELETE FROM events",
    "DELETE FROM deletions",
    "DELETE FROM inbox_marks",
    "DELETE FROM search_pages",
    "DELETE FROM audit_entries",
];

/// Goes through publishing, retries, each way of reading the stream, a deactivation, a deletion,
/// history, order, a resend, a replay and a retry.
async fn use_every_feature(installation: &Installation, demo: &ApiClient, receiver: &Receiver) {
    demo.put("/api/resources/r", json!({}))
        .await
        .expect_status(201);
    for id in ["kept", "cut", "erased"] {
        let fields = json!({"retry": {"delaysSeconds": [1]}});
        demo.create_endpoint(id, &receiver.url("/"), fields).await;
    }
    let event = json!({
        "type": "t",
        "id": "1",
        "resourceId": "r",
        "recipients": ["u", "role:admin"],
    });
    demo.publish_event(event).await;
    run_every_read_query(demo, &installation.store).await;

    demo.update_endpoint("cut", json!({"active": false})).await;
    demo.delete("/api/webhooks/erased").await.expect_status(204);

    for query in [
        "status=pending",
        "status=failed",
        "status=success",
        "status=exhausted",
        "since=2026-01-01T00:00:00Z",
    ] {
        demo.list_deliveries("kept", query).await;
    }
    let delivery = demo.list_deliveries("cut", "").await.remove(0);
    let path = format!("/api/webhooks/cut/deliveries/{}", as_str(&delivery["id"]));
    demo.get(&path).await.expect_status(200);

    let change = json!({"active": true, "ordered": true, "filter": {"/type": ["t"]}});
    demo.update_endpoint("cut", change).await;
    demo.resend("cut", &delivery).await.expect_status(202);
    let every_kind = json!(["exhausted", "success", "missing", "waiting"]);
    let dry_run = json!({"since": "2000-01-01T00:00:00Z", "include": every_kind, "dryRun": true});
    demo.post("/api/webhooks/cut/replays", dry_run)
        .await
        .expect_status(200);
    let replay = demo
        .start_replay("cut", json!({"include": every_kind}))
        .await;
    demo.wait_for_replay(&replay).await;
    demo.post("/api/webhooks/kept/retry", json!({}))
        .await
        .expect_status(202);
    use_keys_batches_and_leases(demo, receiver).await;
    use_inbox_and_erase(demo).await;
    demo.publish("t").await;
}

async fn use_keys_batches_and_leases(demo: &ApiClient, receiver: &Receiver) {
    for (id, mut fields) in [
        ("keyed", json!({"orderBy": "subject"})),
        ("in-order", json!({"ordered": true})),
    ] {
        fields["batch"] = json!({"maxEvents": 2});
        fields["retry"] = json!({"delaysSeconds": [1]});
        demo.create_endpoint(id, &receiver.url("/"), fields).await;
    }
    let fields = json!({"orderBy": "subject", "rateLimitPerSecond": 1000});
    let worker = demo.create_pull_endpoint("pulled", fields).await;
    demo.publish_all(&vec![json!({"type": "t", "subject": "k"}); 3])
        .await;

    let leased = worker.take().await;
    worker.settle("nack", &leased, json!({})).await;
    worker.ack(&leased).await;
    worker.ack(&leased).await;
    worker.receive(json!({"leaseSeconds": 1})).await;
    let replay = demo
        .start_replay("pulled", json!({"include": ["success"]}))
        .await;
    demo.wait_for_replay(&replay).await;
}

async fn use_inbox_and_erase(demo: &ApiClient) {
    let rules =
        json!({"retentionDays": 1, "audit": true, "notify": {"recipients": ["role:admin"]}});
    demo.put("/api/event-types/kept", rules)
        .await
        .expect_status(201);
    let watch = json!({"userId": "u", "state": "watch", "subject": "s"});
    demo.post("/api/inbox/subscriptions", watch)
        .await
        .expect_status(201);
    let event = json!({"type": "kept", "subject": "s", "actor": {"id": "a"}, "auditDetails": {"outcome": "denied"}});
    demo.publish_all(&[event.clone(), event]).await;
    eventually("the items", async || {
        demo.list("/api/inbox?userId=u&subject=s").await.pop()
    })
    .await;

    for path in [
        "inbox?userId=u&role=admin&group=subject",
        "inbox?userId=u&role=admin&group=subject&unread=true",
        "inbox?userId=u&role=admin&group=subject&archived=true",
        "inbox/subscriptions?userId=u",
        "inbox/users",
        "feed?subject=s&order=time",
        "audit?outcome=denied",
        "audit?targetId=s",
        "audit?after=0",
        "usage",
        "operator/usage",
        "operator/events?id=1",
    ] {
        demo.list(&format!("/api/{path}")).await;
    }
    demo.post(
        "/api/inbox/read-all?userId=u&role=admin&subject=s",
        json!({}),
    )
    .await
    .expect_status(200);
    demo.erase(json!({"actorId": "a", "subject": "s", "targetId": "s", "q": "word"}))
        .await;
}

/// Returns the statements of a server's whole life, up to the retention of its events.
async fn collect_statements(installation: &Installation) -> BTreeSet<String> {
    let mut serve =
        installation.serve_command(&["--dev", "--retention", "4s", "--audit-retention", "4s"]);
    serve.env("TIDINGS_LOG", "tidings_store=trace");
    let server = installation.spawn(&mut serve).await;
    let receiver = Receiver::start(Reply::Status(500)).await;

    use_every_feature(installation, &server.demo(), &receiver).await;
    let log = eventually("a refill and retention", async || {
        let log = server.output();
        let has_all = BACKGROUND_STATEMENTS.iter().all(|sql| log.contains(sql));
        has_all.then_some(log)
    })
    .await;

    log.lines().filter_map(statement_in_log_line).collect()
}

fn statement_in_log_line(line: &str) -> Option<String> {
    let (_, quoted) = line.split_once(" sql=")?;
    serde_json::from_str(quoted).ok()
}

/// One row of the output of `EXPLAIN QUERY PLAN`.
struct PlanStep {
    /// The id of the subquery that the step belongs to, or 0 for the statement itself.
    parent: i64,
    /// What the step does, such as `SEARCH events USING PRIMARY KEY (organization=?)`.
    detail: String,
}

impl PlanStep {
    fn table(&self) -> Option<&str> {
        self.detail.split(' ').nth(1)
    }
}

fn query_plan(database: &rusqlite::Connection, sql: &str) -> Vec<PlanStep> {
    let mut explain = database
        .prepare(&format!("EXPLAIN QUERY PLAN {sql}"))
        .unwrap();
    let steps = explain.raw_query().mapped(|row| {
        Ok(PlanStep {
            parent: row.get(1)?,
            detail: row.get(3)?,
        })
    });
    steps.map(Result::unwrap).collect()
}

/// A growing table must be searched through an index, for a small part of its rows.
fn assert_searches_narrowly(step: &PlanStep, sql: &str) {
    if !step
        .table()
        .is_some_and(|table| GROWING_TABLES.contains(&table))
    {
        return;
    }
    let detail = &step.detail;

    let is_search = detail.starts_with("SEARCH") && detail.contains('(');
    assert!(is_search, "{detail} in {sql}");

    // An organization's whole part of an index is no narrower than the table, unless a limit has it
    // read from one end.
    let is_by_organization = detail.contains("(organization=?)") || detail.contains("(<expr>=?)");
    let is_narrow = detail.contains(" AND ") || detail.contains("rowid") || !is_by_organization;
    assert!(is_narrow || sql.contains("LIMIT"), "{detail} in {sql}");
}

/// A list of exhausted deliveries must use the index that has only those.
fn assert_uses_exhausted_index(step: &PlanStep, sql: &str) {
    let detail = &step.detail;
    if step.table() == Some("ended") && sql.contains("error_code IS NOT NULL ORDER BY") {
        assert!(detail.contains("ended_exhausted"), "{detail} in {sql}");
    }
}

/// The readers of the inboxes and the audit log must use the indexes that have only their events.
fn assert_reader_uses_its_index(step: &PlanStep, sql: &str) {
    let detail = &step.detail;
    for (condition, index) in [
        ("?1 AND notifies", "events_to_notify"),
        ("?1 AND audited", "events_to_audit"),
    ] {
        if step.table() == Some("events") && sql.contains(condition) {
            assert!(detail.contains(index), "{detail} in {sql}");
        }
    }
}

/// A statement may sort only where it has few rows to sort.
fn assert_sorts_few_rows(step: &PlanStep, plan: &[PlanStep], sql: &str) {
    let detail = &step.detail;
    if !detail.contains("TEMP B-TREE") {
        return;
    }

    // History picks a page in a subquery that it calls `page`, and then joins and sorts that.
    let sorts_one_page = sql.contains("AS page") && step.parent == 0;
    let mut sorted_steps = plan.iter().filter(|other| other.parent == step.parent);
    let sorts_unfiled_successes =
        sorted_steps.any(|other| other.table() == Some("recent_successes"));
    let sorts_attempts_of_one_delivery = sql.contains("ORDER BY number");
    let sorts_events_with_one_id =
        sql.contains("WHERE id = ?5") || sql.contains("events WHERE id = ?1");
    // An organization has one row there, and the names of its columns only look like those of growing tables.
    let sorts_streams =
        plan.iter().any(|other| other.table() == Some("streams")) && sql.contains("usage_day DESC");
    let sorts_few = sorts_one_page
        || sorts_unfiled_successes
        || sorts_attempts_of_one_delivery
        || sorts_events_with_one_id
        || sorts_streams;

    let reads_growing_table = GROWING_TABLES.iter().any(|table| sql.contains(table));
    assert!(sorts_few || !reads_growing_table, "{detail} in {sql}");
}

#[tokio::test]
async fn hot_statements_search_an_index_and_sort_no_more_than_a_page() {
    let installation = Installation::on_sqlite();

    let statements = collect_statements(&installation).await;

    assert!(statements.len() > 40, "{statements:#?}");
    let database = installation.store.open_sqlite();
    for sql in statements {
        let plan = query_plan(&database, &sql);
        for step in &plan {
            assert_searches_narrowly(step, &sql);
            assert_uses_exhausted_index(step, &sql);
            assert_reader_uses_its_index(step, &sql);
            assert_sorts_few_rows(step, &plan, &sql);
        }
    }
}
