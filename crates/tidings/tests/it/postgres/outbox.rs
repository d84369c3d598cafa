//! The application's own table, published into either kind of store.

use serde_json::json;
use tidings_testbed::Database;

use super::{arrived, until_shared_by};
use crate::rig::{Installation, Place, Process, Receiver, Reply, eventually, session};

struct Application {
    database: Database,
    installation: Installation,
    receiver: Receiver,
}

impl Application {
    /// With a first node, whose organization `demo` has an endpoint `a`.
    async fn start(installation: Installation) -> (Self, Process) {
        let (database, receiver) = (Database::required().unwrap(), Receiver::start(Reply::Status(204)).await);
        let schema = installation.command(&["outbox", "schema"]).output().await.unwrap().stdout;
        database.query(str::from_utf8(&schema).unwrap()).unwrap();
        let application = Self { database, installation, receiver };
        let node = application.node().await;
        node.demo().subscribe("a", &application.receiver.url("/"), json!({"maxConcurrency": 1})).await;
        (application, node)
    }

    async fn node(&self) -> Process {
        self.installation.start(&["--dev", "--outbox-url", &self.database.url()]).await
    }

    async fn until_left(&self, rows: u32) {
        let left = || self.database.query("SELECT COUNT(*) FROM tidings_outbox WHERE error IS NULL").unwrap();
        eventually("the outbox to drain", async || (left() == rows.to_string()).then_some(())).await;
    }
}

fn insert(organization: &str, event: &str) -> String {
    format!("INSERT INTO tidings_outbox (organization_id, event) VALUES ('{organization}', '{event}');")
}

fn insert_event(id: &str) -> String {
    insert("demo", &json!({"type": "t", "id": id}).to_string())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_is_never_sent_and_a_late_commit_is_not_missed() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        let (late, undone) = (session(&application.database).await, session(&application.database).await);
        late.batch_execute(&format!("BEGIN; {}", insert_event("late"))).await.unwrap();
        undone.batch_execute(&format!("BEGIN; {}", insert_event("undone"))).await.unwrap();
        application.database.query(&insert_event("early")).unwrap();
        application.receiver.wait_for(1).await;

        undone.batch_execute("ROLLBACK").await.unwrap();
        late.batch_execute("COMMIT").await.unwrap();
        node.demo().count_reaches("a", "success", 2).await;
        application.until_left(0).await;
        assert_eq!(arrived(&application.receiver), ["early", "late"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_kill_between_publishing_and_removing_publishes_once() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        let Application { database, installation, receiver } = &application;
        // Until this is dropped, no row can be removed.
        database.query("CREATE TABLE pins (position BIGINT REFERENCES tidings_outbox)").unwrap();
        let rows = insert("demo", r#"{"type": "t"}"#) + &insert("demo", r#"[{"type": "t"}, {"type": "t"}]"#);
        database.query(&(rows + "INSERT INTO pins VALUES (1), (2)")).unwrap();
        let ids = database.query("SELECT id FROM tidings_outbox ORDER BY position").unwrap();
        node.demo().count_reaches("a", "success", 3).await;
        node.kill().await;

        database.query("DROP TABLE pins").unwrap();
        application.until_left(2).await;
        let _node = application.node().await;
        application.until_left(0).await;
        let (single, batch) = ids.split_once('\n').unwrap();
        let mut expected = [single.into(), format!("{batch}-0"), format!("{batch}-1")];
        expected.sort();
        assert_eq!(
            (
                installation.0.number("SELECT COUNT(*) FROM events WHERE event_type NOT LIKE 'system.%'"),
                arrived(receiver)
            ),
            (3, expected.into())
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_is_refused_stays_with_its_reason_and_blocks_nothing() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    let rows = [
        insert_event("1"),
        insert("demo", "{not json"),
        insert("demo", r#"{"type": "t", "subject": "\u0000", "\u0000": 1}"#),
        insert("nobody", r#"{"type": "t"}"#),
        insert("demo", r#"{"type": "t", "id": "3", "resourceId": "later"}"#),
        "INSERT INTO tidings_outbox (organization_id, event) VALUES ('demo', repeat('a', 17000000));".into(),
        insert("demo", "\u{feff}{\r\n  \"type\": \"t\",\r\n  \"id\": \"2\"\r\n}\r\n"),
    ];
    application.database.query(&rows.concat()).unwrap();
    application.until_left(0).await;
    let errors = application.database.query("SELECT error FROM tidings_outbox ORDER BY position").unwrap();
    let reasons = ["JSON", "not a known field", "no such organization", "resourceId", "16 MiB"];
    assert!(
        errors.lines().count() == 5 && errors.lines().zip(reasons).all(|(error, why)| error.contains(why)),
        "{errors}"
    );

    node.demo().put("/api/resources/later?publish=false", json!({})).await.is(201);
    application.database.query("UPDATE tidings_outbox SET error = NULL WHERE error LIKE 'resourceId%'").unwrap();
    application.receiver.wait_for(3).await;
    assert!(application.receiver.received().iter().map(|request| request.json()["id"].clone()).eq(["1", "2", "3"]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_several_nodes_each_row_is_published_once_and_in_order() {
    let (application, first) = Application::start(Installation::new()).await;
    let _others = (application.node().await, application.node().await);
    let place: &Place = &application.installation.0;
    until_shared_by(place, 3).await;
    let sql = "INSERT INTO tidings_outbox (organization_id, event)
               SELECT 'demo', json_build_object('type', 't', 'data', n) FROM generate_series(1, 2500) AS n";
    application.database.query(sql).unwrap();
    first.terminate().await;
    application.until_left(0).await;
    let in_place = place.number("SELECT COUNT(*) FROM events WHERE convert_from(data, 'UTF8') = (sequence - 1)::text");
    assert_eq!(
        (in_place, place.number("SELECT COUNT(*) FROM events WHERE event_type NOT LIKE 'system.%'")),
        (2500, 2500)
    );
}
