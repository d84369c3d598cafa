//! What holds for every reader. A *reader* follows an organization's stream of events and keeps
//! something up to date from it: the search index, the inboxes or the audit log.

mod sequence_gaps;

use std::fs;

use serde_json::json;

use crate::harness::{
    ApiClient, EventStream, Installation, Reply, TestServer, TestStore, as_str, eventually,
    field_values, sequences,
};

/// The tables that the readers fill.
const READER_TABLES: [&str; 7] = [
    "notifications",
    "inbox_items",
    "inbox_marks",
    "inbox_readings",
    "audit_entries",
    "search_segments",
    "search_pages",
];

/// Makes every kind of request that reads events, search, the inbox or the audit log, so that the
/// tests of query plans see each query. The user `u` must have an item in the inbox.
pub async fn run_every_read_query(api: &ApiClient, store: &TestStore) {
    store.wait_for_readers().await;

    let item = api.list("/api/inbox?userId=u&limit=1").await.remove(0);
    api.post("/api/inbox/read-all?userId=u&role=admin", json!({}))
        .await
        .expect_status(200);
    let item_path = format!("/api/inbox/{}?userId=u", as_str(&item["id"]));
    api.patch(&item_path, json!({"read": false}))
        .await
        .expect_status(200);

    for list in [
        "events?",
        "events?after=0&",
        "feed?",
        "search?q=t&",
        "search?q=a-b*&",
        "audit?",
    ] {
        for filter in [
            "",
            "type=rare",
            "type=system.*,rare",
            "resourceId=r",
            "subject=s",
            "actorId=a",
            "since=2026-01-01T00:00:00Z",
        ] {
            let path = format!("/api/{list}limit=5&{filter}");
            api.get(&path).await.expect_status(200);
        }
    }
    for filter in [
        "",
        "unread=true",
        "archived=true",
        "archived=true&unread=true",
    ] {
        let path = format!("/api/inbox?userId=u&role=admin&limit=5&{filter}");
        api.get(&path).await.expect_status(200);
    }

    api.get("/api/events?id=1").await.expect_status(200);
    let event_path = format!("/api/events/{}", item["sequence"]);
    api.get(&event_path).await.expect_status(200);
}

#[tokio::test]
async fn one_comment_is_at_the_webhook_on_the_stream_in_the_feed_search_inbox_and_audit_log() {
    let server = TestServer::start("preset = 'skribly'").await;
    let type_path = "/api/event-types/tracker.comment.created";
    server
        .operator
        .put(type_path, json!({"audit": true}))
        .await
        .expect_status(200);
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let assignee = server.operator.client_for_user("7", "admin").await;
    let mut stream = EventStream::open(&assignee, "").await;
    let data = json!({
        "issue": {
            "key": "SKR-42",
            "title": "The export is empty",
            "assignee": {"id": 7},
            "url": "https://tracker.example/SKR-42",
        },
        "comment": {"id": 1, "author": "support", "body": "Zażółć gęślą jaźń"},
    });

    let event = json!({"type": "tracker.comment.created", "id": "e", "data": data});
    let sequence = server.acme.publish_event(event).await;

    assert_eq!(receiver.nth_request(1).await.json()["data"], data);
    assert_eq!(stream.next().await["data"], data);
    let feed = assignee.list("/api/feed").await;
    assert_eq!(
        feed[0]["summary"],
        "support commented on SKR-42: The export is empty"
    );

    server.wait_for_readers().await;
    let found = assignee.list("/api/search?q=SKR-42+zazolc").await;
    assert_eq!(sequences(&found), [sequence]);
    let item = assignee.list("/api/inbox").await.remove(0);
    assert_eq!(item["title"], "support commented on SKR-42");
    assert_eq!(item["body"], data["comment"]["body"]);
    assert_eq!(item["url"], data["issue"]["url"]);
    assert_eq!(assignee.list("/api/audit").await[0]["eventId"], "e");
}

#[tokio::test]
async fn kills_make_no_reader_repeat_or_skip_an_event() {
    // This runs on SQLite only, because on PostgreSQL each killed node would keep its lease for ten
    // seconds. Taking over a lease is tested with PostgreSQL's faults.
    let installation = Installation::on_sqlite();
    let store = &installation.store;
    let count_audit_entries = || store.query_number("SELECT COUNT(*) FROM audit_entries");
    let event = json!({"type": "t", "recipients": ["u"], "data": "word"});

    for _ in 0..5 {
        let server = installation.start(&["--dev"]).await;
        server
            .operator
            .put("/api/event-types/t", json!({"audit": true}))
            .await;
        let entries_before = count_audit_entries();
        let batch = json!(vec![&event; 600]);
        server
            .demo()
            .post("/api/events", batch)
            .await
            .expect_status(202);
        eventually("the audit log to start on the batch", async || {
            (count_audit_entries() > entries_before + 1).then_some(())
        })
        .await;
        server.kill().await;
    }
    let server = installation.start(&[]).await;
    store.wait_for_readers().await;

    let demo = server.demo();
    let every_sequence: Vec<i64> = (1..=3000).rev().collect();
    for list in ["search?q=word", "inbox?userId=u", "audit?action=t"] {
        let items = demo.list_all(&format!("/api/{list}&limit=200")).await;
        assert_eq!(sequences(&items), every_sequence, "{list}");
    }
    assert_eq!(demo.get("/api/audit/verify").await["valid"], true);
}

#[tokio::test]
async fn a_stuck_reader_holds_up_no_webhook_and_no_other_stream_and_retention_waits_for_it() {
    let server = TestServer::start("retention = '1h'").await;
    let receiver = server.add_receiver("a", Reply::Status(204)).await;
    let other = server.operator.create_organization("other").await;
    let advance_until_events_left = async |count| {
        eventually("retention", async || {
            server.advance_secs(600);
            (server.count_published() == count).then_some(())
        })
        .await
    };
    // The inbox reader cannot write for `acme`, whose serial number is 1.
    server.store.execute_by_dialect(
        "CREATE TRIGGER stuck BEFORE INSERT ON notifications WHEN NEW.organization = 1
         BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE notifications ADD CONSTRAINT stuck CHECK (organization <> 1)",
    );

    for api in [&server.acme, &other] {
        api.publish_event(json!({"type": "t", "recipients": ["u"]}))
            .await;
    }

    receiver.nth_request(1).await;
    eventually("the other's item", async || {
        other.list("/api/inbox?userId=u").await.pop()
    })
    .await;
    advance_until_events_left(1).await;
    assert_eq!(server.acme.list("/api/feed").await.len(), 1);

    server.store.execute_by_dialect(
        "DROP TRIGGER stuck",
        "ALTER TABLE notifications DROP CONSTRAINT stuck",
    );
    advance_until_events_left(0).await;
}

#[tokio::test]
async fn a_reader_has_no_lag_while_no_event_is_for_it() {
    let server = TestServer::start("").await;
    server.wait_for_readers().await;
    // From here on, the inbox reader cannot store its position.
    server.store.execute_by_dialect(
        "CREATE TRIGGER stuck BEFORE UPDATE ON positions WHEN NEW.reader = 'inbox'
         BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE positions ADD CONSTRAINT stuck CHECK (reader <> 'inbox') NOT VALID",
    );
    let lag = r#"reader_lag_events{reader="inbox"}"#;

    server.acme.publish_many(3).await;
    assert_eq!(server.operator.metric(lag).await, 0.0);

    let for_inbox = json!({"type": "t", "recipients": ["u"]});
    server.acme.publish_event(for_inbox).await;
    eventually("the lag", async || {
        (server.operator.metric(lag).await == 1.0).then_some(())
    })
    .await;
}

/// Counts a table's rows for `acme`, whose serial number is 1.
fn count_acme_rows(server: &TestServer, table: &str) -> u32 {
    if table == "search_pages" {
        // These rows name their organization only through their segment. Counting all that are in
        // no other organization's segment also catches a page whose segment is gone.
        return server.count_rows(
            "search_pages WHERE segment NOT IN
             (SELECT serial FROM search_segments WHERE organization <> 1)",
        );
    }
    server.count_rows(&format!("{table} WHERE organization = 1"))
}

/// Starts a server on which `acme` has rows in each of the [`READER_TABLES`].
async fn start_with_reader_rows(settings: &str) -> TestServer {
    let server = TestServer::start(settings).await;
    let event = json!({"type": "t", "recipients": ["u", "role:admin"]});
    for _ in 0..2 {
        let batch = json!(vec![&event; 600]);
        server
            .acme
            .post("/api/events", batch)
            .await
            .expect_status(202);
    }
    run_every_read_query(&server.acme, &server.store).await;

    for table in READER_TABLES {
        assert!(count_acme_rows(&server, table) > 0, "{table}");
    }
    server
}

async fn advance_until_acme_has_no_rows(server: &TestServer, tables: &[&str]) {
    for table in tables {
        eventually(table, async || {
            server.advance_secs(600);
            (count_acme_rows(server, table) == 0).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn retention_reaches_every_reader() {
    let settings = "retention = '1h'\naudit_retention = '2h'\nevent_types.t.audit = true";
    let server = start_with_reader_rows(settings).await;

    advance_until_acme_has_no_rows(&server, &READER_TABLES).await;
}

#[tokio::test]
async fn deleting_an_organization_reaches_every_reader() {
    let server = start_with_reader_rows("event_types.t.audit = true").await;

    server
        .operator
        .delete("/api/organizations/acme")
        .await
        .expect_status(204);

    advance_until_acme_has_no_rows(&server, &READER_TABLES).await;
    advance_until_acme_has_no_rows(&server, &["positions", "search_positions"]).await;
}

/// Runs a server that publishes one event with `new_subject`, and asserts that search then finds
/// the events with the `expected` subjects and no others.
async fn publish_and_search(installation: &Installation, new_subject: &str, expected: &[&str]) {
    let server = installation.start(&["--dev"]).await;
    let demo = server.demo();
    demo.publish_event(json!({"type": "t", "subject": new_subject}))
        .await;
    installation.store.wait_for_readers().await;

    let found = demo.list("/api/search?q=t").await;
    assert_eq!(field_values(&found, "subject"), json!(expected));
    for subject in ["a", "b", "c", "d"] {
        let found = demo.list(&format!("/api/search?q={subject}")).await;
        assert_eq!(found.len(), usize::from(expected.contains(&subject)));
    }

    server.terminate().await;
    server.exit_status().await;
}

#[tokio::test]
async fn a_search_file_that_is_lost_damaged_or_newer_than_its_database_is_made_again() {
    let installation = Installation::on_sqlite();
    let database = installation.path("tidings-data/tidings.db");
    let index = installation.path("tidings-data/tidings.search");
    publish_and_search(&installation, "a", &["a"]).await;
    let backup = fs::read(&database).unwrap();

    fs::remove_file(&index).unwrap();
    publish_and_search(&installation, "b", &["b", "a"]).await;

    fs::write(&index, "damaged".repeat(1000)).unwrap();
    publish_and_search(&installation, "c", &["c", "b", "a"]).await;

    fs::write(&database, backup).unwrap();
    publish_and_search(&installation, "d", &["d", "a"]).await;
}
