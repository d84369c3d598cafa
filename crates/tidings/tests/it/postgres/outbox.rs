//! The application's own table, published into either kind of store.

use serde_json::json;
use tidings_testbed::Database;

use super::{arrived, until_shared_by};
use crate::rig::{Installation, Place, Process, Receiver, Reply, eventually, session, text};

struct Application {
    database: Database,
    installation: Installation,
    receiver: Receiver,
}

impl Application {
    /// With a first node, whose organization `demo` has an endpoint `a`.
    async fn start(installation: Installation) -> (Self, Process) {
        let (database, receiver) = (
            Database::required().unwrap(),
            Receiver::start(Reply::Status(204)).await,
        );
        let schema = installation
            .command(&["outbox", "schema"])
            .output()
            .await
            .unwrap()
            .stdout;
        database.query(str::from_utf8(&schema).unwrap()).unwrap();
        let application = Self {
            database,
            installation,
            receiver,
        };
        let node = application.node().await;
        node.demo()
            .subscribe(
                "a",
                &application.receiver.url("/"),
                json!({"maxConcurrency": 1}),
            )
            .await;
        (application, node)
    }

    async fn node(&self) -> Process {
        self.installation
            .start(&["--dev", "--outbox-url", &self.database.url()])
            .await
    }

    /// Of the rows that have one, in their order.
    fn errors(&self) -> Vec<String> {
        let errors = self
            .database
            .query("SELECT error FROM tidings_outbox WHERE error IS NOT NULL ORDER BY position");
        errors.unwrap().lines().map(String::from).collect()
    }

    async fn until_rows(&self, rows: u32) {
        let count = || {
            self.database
                .query("SELECT COUNT(*) FROM tidings_outbox")
                .unwrap()
        };
        eventually(&format!("{rows} rows"), async || {
            (count() == rows.to_string()).then_some(())
        })
        .await;
    }

    async fn until_left(&self, rows: u32) {
        let left = || {
            self.database
                .query("SELECT COUNT(*) FROM tidings_outbox WHERE error IS NULL")
                .unwrap()
        };
        eventually("the outbox to drain", async || {
            (left() == rows.to_string()).then_some(())
        })
        .await;
    }
}

fn insert(organization: &str, event: &str) -> String {
    format!(
        "INSERT INTO tidings_outbox (organization_id, event) VALUES ('{organization}', '{event}');"
    )
}

fn insert_event(id: &str) -> String {
    insert("demo", &json!({"type": "t", "id": id}).to_string())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_is_never_sent_and_a_late_commit_is_not_missed() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        let (late, undone) = (
            session(&application.database).await,
            session(&application.database).await,
        );
        late.batch_execute(&format!("BEGIN; {}", insert_event("late")))
            .await
            .unwrap();
        undone
            .batch_execute(&format!("BEGIN; {}", insert_event("undone")))
            .await
            .unwrap();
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
        let Application {
            database,
            installation,
            receiver,
        } = &application;
        // Until this is dropped, no row can be removed.
        database
            .query("CREATE TABLE pins (position BIGINT REFERENCES tidings_outbox)")
            .unwrap();
        let rows = insert("demo", r#"{"type": "t"}"#)
            + &insert("demo", r#"[{"type": "t"}, {"type": "t"}]"#);
        database
            .query(&(rows + "INSERT INTO pins VALUES (1), (2)"))
            .unwrap();
        let ids = database
            .query("SELECT id FROM tidings_outbox ORDER BY position")
            .unwrap();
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
                installation
                    .0
                    .number("SELECT COUNT(*) FROM events WHERE event_type NOT LIKE 'system.%'"),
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
    let errors = application
        .database
        .query("SELECT error FROM tidings_outbox ORDER BY position")
        .unwrap();
    let reasons = [
        "JSON",
        "not a known field",
        "no such organization",
        "resourceId",
        "16 MiB",
    ];
    assert!(
        errors.lines().count() == 5
            && errors
                .lines()
                .zip(reasons)
                .all(|(error, why)| error.contains(why)),
        "{errors}"
    );

    node.demo()
        .put("/api/resources/later?publish=false", json!({}))
        .await
        .is(201);
    application.receiver.wait_for(3).await;
    assert!(
        application
            .receiver
            .received()
            .iter()
            .map(|request| request.json()["id"].clone())
            .eq(["1", "2", "3"])
    );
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
    let in_place = place.number(
        "SELECT COUNT(*) FROM events WHERE convert_from(data, 'UTF8') = (sequence - 1)::text",
    );
    assert_eq!(
        (
            in_place,
            place.number("SELECT COUNT(*) FROM events WHERE event_type NOT LIKE 'system.%'")
        ),
        (2500, 2500)
    );
}

/// The ids of an organization's events of the type `t`, oldest first.
async fn published(node: &Process, organization: &str) -> Vec<String> {
    let events = node
        .operator
        .with("x-organization-id", organization)
        .list("/api/events?type=t&after=0")
        .await;
    events
        .iter()
        .map(|event| text(&event["id"]).into())
        .collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_whose_id_has_another_type_shows_the_conflict() {
    let (application, _node) = Application::start(Installation::on_sqlite()).await;
    let rows = [
        insert_event("1"),
        insert("demo", r#"{"type": "other", "id": "1"}"#),
        insert_event("2"),
    ];
    application.database.query(&rows.concat()).unwrap();
    application.until_left(0).await;
    assert!(matches!(&application.errors()[..], [error] if error.contains("another type")));
    application.receiver.wait_for(2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_comes_before_its_organization_and_its_resource_is_published_once_they_exist() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        let rows = [
            insert(
                "new",
                r#"[{"type": "t", "id": "1"}, {"type": "t", "id": "2", "resourceId": "r"}]"#,
            ),
            insert("new", r#"{"type": "t", "id": "3"}"#),
        ];
        application.database.query(&rows.concat()).unwrap();
        application.until_left(0).await;
        assert_eq!(application.errors().len(), 2);
        node.terminate().await;
        node.exit_status().await;

        let node = application.node().await;
        let organization = node.operator.organization("new").await;
        application.until_rows(1).await;
        assert!(application.errors()[0].contains("[1].resourceId"));
        organization
            .put("/api/resources/r", json!({}))
            .await
            .is(201);
        application.until_rows(0).await;
        assert_eq!(published(&node, "new").await, ["3", "1", "2"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_is_published_whichever_node_creates_its_organization_and_however_many_others_wait() {
    let (application, first) = Application::start(Installation::new()).await;
    let second = application.node().await;
    until_shared_by(&application.installation.0, 2).await;
    let many = r#"INSERT INTO tidings_outbox (organization_id, event)
                  SELECT 'demo', '{"type": "t", "resourceId": "r' || n || '"}' FROM generate_series(1, 6000) AS n;"#;
    let rows = [
        many.into(),
        insert("o1", r#"{"type": "t"}"#),
        insert("o2", r#"{"type": "t"}"#),
    ];
    application.database.query(&rows.concat()).unwrap();
    application.until_left(0).await;
    let versions = || {
        application
            .database
            .query("SELECT DISTINCT xmin::text FROM tidings_outbox WHERE organization_id = 'demo' ORDER BY 1")
    };
    let before = versions().unwrap();

    first.operator.organization("o1").await;
    application.until_rows(6001).await;
    second.operator.organization("o2").await;
    application.until_rows(6000).await;
    assert_eq!(
        versions().unwrap(),
        before,
        "rows that still wait are not written again"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_the_first_release_refused_are_published_unless_their_organization_was_deleted() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.operator.organization("gone").await;
    node.operator
        .delete("/api/organizations/gone")
        .await
        .is(204);
    node.operator.organization("gone").await;
    node.kill().await;
    let sql = r#"INSERT INTO tidings_outbox (organization_id, event, error) VALUES
        ('gone', '{"type": "t"}', 'There is no such organization'),
        ('demo', '{"type": "t", "id": "1"}', 'There is no such organization'),
        ('demo', '{"type": "t", "id": "2", "mailboxId": "r"}', 'mailboxId `r` does not exist; create it with PUT /api/resources/r')"#;
    application.database.query(sql).unwrap();

    let node = application.node().await;
    node.demo().put("/api/resources/r", json!({})).await.is(201);
    application.until_rows(1).await;
    assert_eq!(published(&node, "demo").await, ["1", "2"]);
    assert!(application.errors()[0].contains("was deleted"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deleted_organizations_rows_never_reach_a_new_one_with_its_id() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        node.operator.organization("reused").await;
        application
            .database
            .query(&insert("reused", r#"{"type": "t", "resourceId": "r"}"#))
            .unwrap();
        application.until_left(0).await;
        node.operator
            .delete("/api/organizations/reused")
            .await
            .is(204);
        application
            .database
            .query(&insert("reused", r#"{"type": "t"}"#))
            .unwrap();
        application.until_left(0).await;
        assert!(application.errors()[1].contains("was deleted"));

        // The drain may or may not see this row before the id is used again.
        application
            .database
            .query(&insert("reused", r#"{"type": "t"}"#))
            .unwrap();
        let successor = node.operator.organization("reused").await;
        application
            .database
            .query(&insert(
                "reused",
                r#"{"type": "t", "id": "new", "resourceId": "r"}"#,
            ))
            .unwrap();
        successor.put("/api/resources/r", json!({})).await.is(201);
        application.until_rows(3).await;
        assert_eq!(published(&node, "reused").await, ["new"]);
        assert!(
            application
                .errors()
                .iter()
                .all(|error| error.contains("was deleted"))
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backlog_from_before_an_id_was_used_again_stays_refused() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.operator.organization("reused").await;
    node.kill().await;
    application
        .database
        .query(&insert("reused", r#"{"type": "t"}"#))
        .unwrap();

    let without_outbox = application.installation.start(&["--dev"]).await;
    without_outbox
        .operator
        .delete("/api/organizations/reused")
        .await
        .is(204);
    without_outbox.operator.organization("reused").await;
    without_outbox.kill().await;

    let node = application.node().await;
    application.until_left(0).await;
    assert_eq!(application.errors().len(), 1);
    application
        .database
        .query(&insert("reused", r#"{"type": "t", "id": "new"}"#))
        .unwrap();
    application.until_rows(1).await;
    assert_eq!(published(&node, "reused").await, ["new"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_id_that_was_used_again_before_there_was_an_outbox_has_all_its_rows_published() {
    let installation = Installation::on_sqlite();
    let before = installation.start(&[]).await;
    before.operator.organization("reused").await;
    before
        .operator
        .delete("/api/organizations/reused")
        .await
        .is(204);
    before.operator.organization("reused").await;
    before.kill().await;

    let database = Database::required().unwrap();
    database
        .query(&Installation::success(&mut installation.command(&["outbox", "schema"])).await)
        .unwrap();
    database
        .query(&insert("reused", r#"{"type": "t", "id": "own"}"#))
        .unwrap();
    let node = installation.start(&["--outbox-url", &database.url()]).await;
    eventually("the row", async || {
        (published(&node, "reused").await == ["own"]).then_some(())
    })
    .await;
}
