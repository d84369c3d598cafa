//! What holds for search, the inbox and the audit log together.

mod leap;

use serde_json::json;

use crate::rig::{
    Api, Events, Installation, Place, Reply, Rig, column, eventually, sequences, text,
};

const TABLES: [&str; 6] = [
    "notifications",
    "inbox_items",
    "inbox_marks",
    "inbox_readings",
    "audit_entries",
    "search_words",
];

/// For the tests of query plans. The user `u` must have an item.
pub async fn read_in_each_way(api: &Api, place: &Place) {
    place.until_read().await;
    let item = api.list("/api/inbox?userId=u&limit=1").await.remove(0);
    api.post("/api/inbox/read-all?userId=u&role=admin", json!({}))
        .await
        .is(200);
    api.patch(
        &format!("/api/inbox/{}?userId=u", text(&item["id"])),
        json!({"read": false}),
    )
    .await
    .is(200);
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
            api.get(&format!("/api/{list}limit=5&{filter}"))
                .await
                .is(200);
        }
    }
    for shelf in [
        "",
        "unread=true",
        "archived=true",
        "archived=true&unread=true",
    ] {
        api.get(&format!("/api/inbox?userId=u&role=admin&limit=5&{shelf}"))
            .await
            .is(200);
    }
    api.get("/api/events?id=1").await.is(200);
    api.get(&format!("/api/events/{}", item["sequence"]))
        .await
        .is(200);
}

#[tokio::test]
async fn one_comment_is_at_the_webhook_on_the_stream_in_the_feed_search_inbox_and_audit_log() {
    let rig = Rig::start("preset = 'skribly'").await;
    rig.operator
        .put(
            "/api/event-types/tracker.comment.created",
            json!({"audit": true}),
        )
        .await
        .is(200);
    let (receiver, assignee) = (
        rig.receiver("a", Reply::Status(204)).await,
        rig.operator.user("7", "admin").await,
    );
    let mut stream = Events::open(&assignee, "").await;
    let issue = json!({"key": "SKR-42", "title": "The export is empty", "assignee": {"id": 7}, "url": "https://tracker.example/SKR-42"});
    let data = json!({"issue": issue, "comment": {"id": 1, "author": "support", "body": "Zażółć gęślą jaźń"}});
    let sequence = rig
        .acme
        .emit(json!({"type": "tracker.comment.created", "id": "e", "data": data}))
        .await;

    assert_eq!(receiver.request(1).await.json()["data"], data);
    assert_eq!(stream.next().await["data"], data);
    assert_eq!(
        assignee.list("/api/feed").await[0]["summary"],
        "support commented on SKR-42: The export is empty"
    );
    rig.until_read().await;
    assert_eq!(
        sequences(&assignee.list("/api/search?q=SKR-42+zazolc").await),
        [sequence]
    );
    let item = assignee.list("/api/inbox").await.remove(0);
    assert_eq!(
        json!([item["title"], item["body"], item["url"]]),
        json!([
            "support commented on SKR-42",
            data["comment"]["body"],
            issue["url"]
        ])
    );
    assert_eq!(assignee.list("/api/audit").await[0]["eventId"], "e");
}

#[tokio::test]
async fn kills_make_no_reader_repeat_or_skip_an_event() {
    // Each killed node would keep its lease for ten seconds. Taking over is tested with
    // PostgreSQL's faults.
    let installation = Installation::on_sqlite();
    let event = json!({"type": "t", "recipients": ["u"], "data": "word"});
    for _ in 0..5 {
        let server = installation.start(&["--dev"]).await;
        server
            .operator
            .put("/api/event-types/t", json!({"audit": true}))
            .await;
        let before = installation.0.number("SELECT COUNT(*) FROM audit_entries");
        server
            .demo()
            .post("/api/events", json!(vec![&event; 600]))
            .await
            .is(202);
        eventually("a step", async || {
            (installation.0.number("SELECT COUNT(*) FROM audit_entries") > before + 1).then_some(())
        })
        .await;
        server.kill().await;
    }
    let server = installation.start(&[]).await;
    installation.0.until_read().await;
    for list in ["search?q=word", "inbox?userId=u", "audit?action=t"] {
        assert!(
            sequences(&server.demo().whole(&format!("/api/{list}&limit=200")).await)
                .into_iter()
                .eq((1..=3000).rev()),
            "{list}"
        );
    }
    assert_eq!(server.demo().get("/api/audit/verify").await["valid"], true);
}

#[tokio::test]
async fn a_reader_that_is_stuck_holds_up_no_webhook_and_no_other_stream_and_retention_waits_for_it()
{
    let rig = Rig::start("retention = '1h'").await;
    let (receiver, other) = (
        rig.receiver("a", Reply::Status(204)).await,
        rig.operator.organization("other").await,
    );
    rig.place.execute(
        "CREATE TRIGGER stuck BEFORE INSERT ON notifications WHEN NEW.organization = 1 BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE notifications ADD CONSTRAINT stuck CHECK (organization <> 1)",
    );
    for api in [&rig.acme, &other] {
        api.emit(json!({"type": "t", "recipients": ["u"]})).await;
    }
    receiver.request(1).await;
    eventually("the other's item", async || {
        other.list("/api/inbox?userId=u").await.pop()
    })
    .await;
    let until_kept = async |count| {
        eventually("retention", async || {
            (rig.advance(600), rig.published() == count).1.then_some(())
        })
        .await
    };
    until_kept(1).await;
    assert_eq!(rig.acme.list("/api/feed").await.len(), 1);

    rig.place.execute(
        "DROP TRIGGER stuck",
        "ALTER TABLE notifications DROP CONSTRAINT stuck",
    );
    until_kept(0).await;
}

#[tokio::test]
async fn retention_and_deleting_an_organization_reach_every_reader() {
    for is_deleted in [false, true] {
        let rig = Rig::start(if is_deleted {
            "event_types.t.audit = true"
        } else {
            "retention = '1h'\naudit_retention = '2h'\nevent_types.t.audit = true"
        })
        .await;
        for _ in 0..2 {
            rig.acme
                .post(
                    "/api/events",
                    json!(vec![
                        json!({"type": "t", "recipients": ["u", "role:admin"]});
                        600
                    ]),
                )
                .await
                .is(202);
        }
        read_in_each_way(&rig.acme, &rig.place).await;
        let rows = |table: &str| {
            // SQLite's rows name their organization through their block, so an orphan counts too.
            let in_others = "SELECT serial FROM search_blocks WHERE organization <> 1";
            if table == "search_words" && rig.place.postgres.is_none() {
                return rig.rows(&format!(
                    "search_words WHERE rowid >> 16 NOT IN ({in_others})"
                ));
            }
            rig.rows(&format!("{table} WHERE organization = 1"))
        };
        assert!(TABLES.iter().all(|table| rows(table) > 0));
        if is_deleted {
            rig.operator.delete("/api/organizations/acme").await.is(204);
        }
        let tables = TABLES.iter().chain(if is_deleted {
            &["positions", "search_positions"][..]
        } else {
            &[]
        });
        for table in tables {
            eventually(table, async || {
                (rig.advance(600), rows(table) == 0).1.then_some(())
            })
            .await;
        }
    }
}

#[tokio::test]
async fn a_search_file_that_is_lost_damaged_or_newer_than_its_database_is_made_again() {
    let installation = Installation::on_sqlite();
    let (database, index) = (
        installation.path("tidings-data/tidings.db"),
        installation.path("tidings-data/tidings.search"),
    );
    let run = async |word: &str, found: &[&str]| {
        let server = installation.start(&["--dev"]).await;
        server
            .demo()
            .emit(json!({"type": "t", "subject": word}))
            .await;
        installation.0.until_read().await;
        assert_eq!(
            column(&server.demo().list("/api/search?q=t").await, "subject"),
            json!(found)
        );
        for word in ["a", "b", "c", "d"] {
            assert_eq!(
                server
                    .demo()
                    .list(&format!("/api/search?q={word}"))
                    .await
                    .len(),
                usize::from(found.contains(&word))
            );
        }
        server.terminate().await;
        server.exit_status().await;
    };
    run("a", &["a"]).await;
    let backup = std::fs::read(&database).unwrap();
    std::fs::remove_file(&index).unwrap();
    run("b", &["b", "a"]).await;
    std::fs::write(&index, "damaged".repeat(1000)).unwrap();
    run("c", &["c", "b", "a"]).await;
    std::fs::write(&database, backup).unwrap();
    run("d", &["d", "a"]).await;
}
