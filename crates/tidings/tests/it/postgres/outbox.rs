//! The outbox: a table in the application's own database, whose rows Tidings publishes into either
//! kind of store.
//!
//! A row that is published is removed. A row that is rejected stays, with the reason in its `error`
//! column.

use serde_json::json;
use tidings_testbed::Database;

use super::{received_ids, until_shared_by};
use crate::harness::{
    Installation, Receiver, Reply, ServerProcess, TestStore, as_str, connect_postgres, eventually,
};

/// Counts the stored events, without the system events.
const COUNT_PUBLISHED: &str = "SELECT COUNT(*) FROM events WHERE event_type NOT LIKE 'system.%'";

/// An application's database with an outbox, and the installation that drains it.
struct Application {
    database: Database,
    installation: Installation,
    receiver: Receiver,
}

impl Application {
    /// Creates the outbox and starts a first node, whose organization `demo` has an endpoint `a`.
    async fn start(installation: Installation) -> (Self, ServerProcess) {
        let database = Database::required().unwrap();
        let receiver = Receiver::start(Reply::Status(204)).await;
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

        let node = application.start_node().await;
        node.demo()
            .create_endpoint(
                "a",
                &application.receiver.url("/"),
                json!({"maxConcurrency": 1}),
            )
            .await;
        (application, node)
    }

    async fn start_node(&self) -> ServerProcess {
        self.installation
            .start(&["--dev", "--outbox-url", &self.database.url()])
            .await
    }

    /// Runs SQL in the application's database, and returns its rows as text.
    fn query(&self, sql: &str) -> String {
        self.database.query(sql).unwrap()
    }

    /// Returns the errors of the rejected rows, in the order of the rows.
    fn errors(&self) -> Vec<String> {
        let sql = "SELECT error FROM tidings_outbox WHERE error IS NOT NULL ORDER BY position";
        self.query(sql).lines().map(String::from).collect()
    }

    /// Waits until the outbox has this many rows, whether rejected or not.
    async fn until_rows(&self, rows: u32) {
        eventually(&format!("{rows} rows"), async || {
            let count = self.query("SELECT COUNT(*) FROM tidings_outbox");
            (count == rows.to_string()).then_some(())
        })
        .await;
    }

    /// Waits until this many rows are left that are not rejected.
    async fn until_pending(&self, rows: u32) {
        eventually("the outbox to drain", async || {
            let count = self.query("SELECT COUNT(*) FROM tidings_outbox WHERE error IS NULL");
            (count == rows.to_string()).then_some(())
        })
        .await;
    }
}

fn insert_sql(organization: &str, event: &str) -> String {
    format!(
        "INSERT INTO tidings_outbox (organization_id, event) VALUES ('{organization}', '{event}');"
    )
}

fn insert_event_sql(id: &str) -> String {
    insert_sql("demo", &json!({"type": "t", "id": id}).to_string())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_is_never_sent_and_a_late_commit_is_not_missed() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        let late = connect_postgres(&application.database).await;
        let rolled_back = connect_postgres(&application.database).await;

        late.batch_execute(&format!("BEGIN; {}", insert_event_sql("late")))
            .await
            .unwrap();
        rolled_back
            .batch_execute(&format!("BEGIN; {}", insert_event_sql("undone")))
            .await
            .unwrap();
        application.query(&insert_event_sql("early"));
        application.receiver.wait_for_requests(1).await;

        rolled_back.batch_execute("ROLLBACK").await.unwrap();
        late.batch_execute("COMMIT").await.unwrap();

        node.demo().wait_for_deliveries("a", "success", 2).await;
        application.until_pending(0).await;
        assert_eq!(received_ids(&application.receiver), ["early", "late"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_kill_between_publishing_and_removing_publishes_once() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;

        // The foreign key of this table keeps the rows from being removed until it is dropped.
        application.query("CREATE TABLE pins (position BIGINT REFERENCES tidings_outbox)");
        let statements = [
            insert_sql("demo", r#"{"type": "t"}"#),
            insert_sql("demo", r#"[{"type": "t"}, {"type": "t"}]"#),
            "INSERT INTO pins VALUES (1), (2)".into(),
        ];
        application.query(&statements.concat());
        let row_ids = application.query("SELECT id FROM tidings_outbox ORDER BY position");
        node.demo().wait_for_deliveries("a", "success", 3).await;
        node.kill().await;

        application.query("DROP TABLE pins");
        application.until_pending(2).await;
        let _node = application.start_node().await;
        application.until_pending(0).await;

        let (single, batch) = row_ids.split_once('\n').unwrap();
        let mut expected = [single.into(), format!("{batch}-0"), format!("{batch}-1")];
        expected.sort();
        assert_eq!(
            application.installation.store.query_number(COUNT_PUBLISHED),
            3
        );
        assert_eq!(received_ids(&application.receiver), expected);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_is_refused_stays_with_its_reason_and_blocks_nothing() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    let rows = [
        insert_event_sql("1"),
        insert_sql("demo", "{not json"),
        insert_sql("demo", r#"{"type": "t", "subject": "\u0000", "\u0000": 1}"#),
        insert_sql("nobody", r#"{"type": "t"}"#),
        insert_sql("demo", r#"{"type": "t", "id": "3", "resourceId": "later"}"#),
        "INSERT INTO tidings_outbox (organization_id, event) \
         VALUES ('demo', repeat('a', 17000000));"
            .into(),
        insert_sql(
            "demo",
            "\u{feff}{\r\n  \"type\": \"t\",\r\n  \"id\": \"2\"\r\n}\r\n",
        ),
    ];

    application.query(&rows.concat());
    application.until_pending(0).await;

    let errors = application.query("SELECT error FROM tidings_outbox ORDER BY position");

    let reasons = [
        "JSON",
        "not a known field",
        "no such organization",
        "resourceId",
        "16 MiB",
    ];
    assert_eq!(errors.lines().count(), 5, "{errors}");
    for (error, reason) in errors.lines().zip(reasons) {
        assert!(error.contains(reason), "{errors}");
    }

    node.demo()
        .put("/api/resources/later?publish=false", json!({}))
        .await
        .expect_status(201);
    application.receiver.wait_for_requests(3).await;

    let requests = application.receiver.received();
    let ids: Vec<_> = requests
        .iter()
        .map(|request| request.json()["id"].clone())
        .collect();
    assert_eq!(ids, ["1", "2", "3"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn with_several_nodes_each_row_is_published_once_and_in_order() {
    let (application, first) = Application::start(Installation::new()).await;
    let _others = (
        application.start_node().await,
        application.start_node().await,
    );

    let place: &TestStore = &application.installation.store;
    until_shared_by(place, 3).await;

    let sql = "INSERT INTO tidings_outbox (organization_id, event)
               SELECT 'demo', json_build_object('type', 't', 'data', n)
               FROM generate_series(1, 2500) AS n";
    application.query(sql);
    first.terminate().await;
    application.until_pending(0).await;

    let count_in_order =
        "SELECT COUNT(*) FROM events WHERE convert_from(data, 'UTF8') = (sequence - 1)::text";
    assert_eq!(place.query_number(count_in_order), 2500);
    assert_eq!(place.query_number(COUNT_PUBLISHED), 2500);
}

/// Returns the ids of an organization's events of the type `t`, oldest first.
async fn published_ids(node: &ServerProcess, organization: &str) -> Vec<String> {
    let events = node
        .operator
        .with_header("x-organization-id", organization)
        .list("/api/events?type=t&after=0")
        .await;
    events
        .iter()
        .map(|event| as_str(&event["id"]).into())
        .collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_whose_id_has_another_type_shows_the_conflict() {
    let (application, _node) = Application::start(Installation::on_sqlite()).await;

    let rows = [
        insert_event_sql("1"),
        insert_sql("demo", r#"{"type": "other", "id": "1"}"#),
        insert_event_sql("2"),
    ];
    application.query(&rows.concat());
    application.until_pending(0).await;

    let errors = application.errors();
    assert_eq!(errors.len(), 1);
    assert!(errors[0].contains("another type"));
    application.receiver.wait_for_requests(2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_that_comes_before_its_organization_and_its_resource_is_published_once_they_exist() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;

        let rows = [
            insert_sql(
                "new",
                r#"[{"type": "t", "id": "1"}, {"type": "t", "id": "2", "resourceId": "r"}]"#,
            ),
            insert_sql("new", r#"{"type": "t", "id": "3"}"#),
        ];
        application.query(&rows.concat());
        application.until_pending(0).await;
        assert_eq!(application.errors().len(), 2);

        node.terminate().await;
        node.exit_status().await;

        let node = application.start_node().await;
        let organization = node.operator.create_organization("new").await;
        application.until_rows(1).await;
        assert!(application.errors()[0].contains("[1].resourceId"));

        organization
            .put("/api/resources/r", json!({}))
            .await
            .expect_status(201);
        application.until_rows(0).await;
        assert_eq!(published_ids(&node, "new").await, ["3", "1", "2"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_row_is_published_whichever_node_creates_its_organization_and_however_many_others_wait() {
    let (application, first) = Application::start(Installation::new()).await;
    let second = application.start_node().await;
    until_shared_by(&application.installation.store, 2).await;

    let many = r#"INSERT INTO tidings_outbox (organization_id, event)
                  SELECT 'demo', '{"type": "t", "resourceId": "r' || n || '"}'
                  FROM generate_series(1, 6000) AS n;"#;
    let rows = [
        many.into(),
        insert_sql("o1", r#"{"type": "t"}"#),
        insert_sql("o2", r#"{"type": "t"}"#),
    ];
    application.query(&rows.concat());
    application.until_pending(0).await;

    // A row's `xmin` changes whenever the row is written.
    let row_versions = "SELECT DISTINCT xmin::text FROM tidings_outbox
        WHERE organization_id = 'demo' ORDER BY 1";
    let before = application.query(row_versions);

    first.operator.create_organization("o1").await;
    application.until_rows(6001).await;
    second.operator.create_organization("o2").await;
    application.until_rows(6000).await;

    assert_eq!(
        application.query(row_versions),
        before,
        "rows that still wait are not written again"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_the_first_release_refused_are_published_unless_their_organization_was_deleted() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.operator.create_organization("gone").await;
    node.operator
        .delete("/api/organizations/gone")
        .await
        .expect_status(204);
    node.operator.create_organization("gone").await;
    node.kill().await;

    let sql = r#"INSERT INTO tidings_outbox (organization_id, event, error) VALUES
        ('gone', '{"type": "t"}', 'There is no such organization'),
        ('demo', '{"type": "t", "id": "1"}', 'There is no such organization'),
        ('demo', '{"type": "t", "id": "2", "mailboxId": "r"}',
            'mailboxId `r` does not exist; create it with PUT /api/resources/r')"#;
    application.query(sql);

    let node = application.start_node().await;
    node.demo()
        .put("/api/resources/r", json!({}))
        .await
        .expect_status(201);
    application.until_rows(1).await;

    assert_eq!(published_ids(&node, "demo").await, ["1", "2"]);
    assert!(application.errors()[0].contains("was deleted"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_deleted_organizations_rows_never_reach_a_new_one_with_its_id() {
    for installation in [Installation::on_sqlite(), Installation::new()] {
        let (application, node) = Application::start(installation).await;
        node.operator.create_organization("reused").await;
        application.query(&insert_sql("reused", r#"{"type": "t", "resourceId": "r"}"#));
        application.until_pending(0).await;

        node.operator
            .delete("/api/organizations/reused")
            .await
            .expect_status(204);
        application.query(&insert_sql("reused", r#"{"type": "t"}"#));
        application.until_pending(0).await;
        assert!(application.errors()[1].contains("was deleted"));

        // The node that drains the outbox may or may not see this row before the id is used again.
        application.query(&insert_sql("reused", r#"{"type": "t"}"#));
        let successor = node.operator.create_organization("reused").await;
        application.query(&insert_sql(
            "reused",
            r#"{"type": "t", "id": "new", "resourceId": "r"}"#,
        ));
        successor
            .put("/api/resources/r", json!({}))
            .await
            .expect_status(201);
        application.until_rows(3).await;

        assert_eq!(published_ids(&node, "reused").await, ["new"]);
        for error in application.errors() {
            assert!(error.contains("was deleted"));
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backlog_from_before_an_id_was_used_again_stays_refused() {
    let (application, node) = Application::start(Installation::on_sqlite()).await;
    node.operator.create_organization("reused").await;
    node.kill().await;

    application.query(&insert_sql("reused", r#"{"type": "t"}"#));

    let without_outbox = application.installation.start(&["--dev"]).await;
    without_outbox
        .operator
        .delete("/api/organizations/reused")
        .await
        .expect_status(204);
    without_outbox.operator.create_organization("reused").await;
    without_outbox.kill().await;

    let node = application.start_node().await;
    application.until_pending(0).await;
    assert_eq!(application.errors().len(), 1);

    application.query(&insert_sql("reused", r#"{"type": "t", "id": "new"}"#));
    application.until_rows(1).await;
    assert_eq!(published_ids(&node, "reused").await, ["new"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_id_that_was_used_again_before_there_was_an_outbox_has_all_its_rows_published() {
    let installation = Installation::on_sqlite();
    let without_outbox = installation.start(&[]).await;
    let operator = &without_outbox.operator;
    operator.create_organization("reused").await;
    operator
        .delete("/api/organizations/reused")
        .await
        .expect_status(204);
    operator.create_organization("reused").await;
    without_outbox.kill().await;

    let database = Database::required().unwrap();
    let schema =
        Installation::expect_success(&mut installation.command(&["outbox", "schema"])).await;
    database.query(&schema).unwrap();
    database
        .query(&insert_sql("reused", r#"{"type": "t", "id": "own"}"#))
        .unwrap();

    let node = installation.start(&["--outbox-url", &database.url()]).await;
    eventually("the row", async || {
        (published_ids(&node, "reused").await == ["own"]).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn rows_that_are_not_published_show_in_the_metrics_for_as_long_as_they_stay() {
    let (application, node) = Application::start(Installation::new()).await;
    let rows = async |node: &ServerProcess, state: &str| {
        let series = format!(r#"outbox_rows{{state="{state}"}}"#);
        node.operator.metric(&series).await
    };

    application.query(&insert_event_sql("good"));
    application.query(&insert_sql("demo", "no JSON").repeat(2));
    application.query(&insert_sql("later", r#"{"type": "t"}"#).repeat(3));

    for (result, count) in [("published", 1.0), ("refused", 2.0), ("waiting", 3.0)] {
        let series = format!(r#"outbox_results_total{{result="{result}"}}"#);
        eventually(&series, async || {
            (node.operator.metric(&series).await == count).then_some(())
        })
        .await;
    }

    // A node that has tried none of the rows knows of them too.
    let peer = application.start_node().await;
    for (state, count) in [("pending", 0.0), ("refused", 2.0), ("waiting", 3.0)] {
        assert_eq!(rows(&peer, state).await, count, "{state}");
    }

    application.query("DELETE FROM tidings_outbox WHERE organization_id = 'demo'");
    assert_eq!(rows(&peer, "refused").await, 0.0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_has_lost_its_outbox_says_so_and_counts_no_rows() {
    let (application, node) = Application::start(Installation::new()).await;
    assert_eq!(node.operator.metric("outbox_missing").await, 0.0);
    node.kill().await;

    let node = application.installation.start(&[]).await;

    assert_eq!(node.operator.metric("outbox_missing").await, 1.0);
    let scrape = node.operator.get("/metrics").await.text;
    assert!(!scrape.contains("outbox_rows"), "{scrape}");
}
