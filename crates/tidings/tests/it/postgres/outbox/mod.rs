//! The outbox: a table in the application's own database, whose rows Tidings publishes into either
//! kind of store.
//!
//! A row that is published is removed. A row that is rejected stays, with the reason in its `error`
//! column.

mod deleted;
mod metrics;
mod once;
mod refusals;
mod turns;
mod waiting;

use serde_json::json;
use tidings_testbed::Database;

use crate::harness::{Installation, Receiver, Reply, ServerProcess, as_str, eventually};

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
