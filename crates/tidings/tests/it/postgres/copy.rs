//! `tidings copy`, which moves an installation from SQLite to PostgreSQL.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidings_testbed::Database;

use crate::harness::{ApiClient, Installation, Receiver, Reply, ServerProcess, as_str, eventually};

const FLAGS: &[&str] = &[
    "--dev",
    "--public-url",
    "http://localhost:8484",
    "--retry-delays",
    "1h",
];

/// Reads every list that the API has, and each delivery with its attempts. Returns the answers by
/// their paths.
async fn read_everything(node: &ServerProcess) -> BTreeMap<String, Value> {
    let lists = [
        "organizations",
        "plans",
        "event-types",
        "operator-keys",
        "organizations/demo/keys",
        "organizations/demo/sessions",
        "resources",
        "sources",
        "webhooks",
        "events",
        "search?q=t",
        "inbox?userId=u",
        "audit",
        "audit/verify",
    ];
    let demo = node.demo();

    let mut paths: Vec<_> = lists.iter().map(|list| format!("/api/{list}")).collect();
    for endpoint in demo.list("/api/webhooks").await {
        let history = format!("/api/webhooks/{}/deliveries", as_str(&endpoint["id"]));
        for delivery in demo.list(&history).await {
            paths.push(format!("{history}/{}", as_str(&delivery["id"])));
        }
        paths.push(history);
    }

    let mut answers = BTreeMap::new();
    for path in paths {
        let answer = demo.get(&path).await.expect_status(200);
        assert_ne!(answer["data"], json!([]), "{path}");
        answers.insert(path, answer);
    }
    answers
}

/// Creates one of each object that is neither an endpoint nor an event.
async fn create_other_objects(demo: &ApiClient) {
    let plan = json!({"maxEndpoints": 10});
    demo.put("/api/plans/paid", plan).await.expect_status(201);

    let organization = json!({"planId": "paid", "name": "Zażółć"});
    demo.put("/api/organizations/demo", organization)
        .await
        .expect_status(200);

    let event_type = json!({"schema": true, "example": {"a": 1}});
    demo.put("/api/event-types/t", event_type)
        .await
        .expect_status(201);

    let operator_key = json!({"scopes": ["metrics:read"]});
    demo.post("/api/operator-keys", operator_key)
        .await
        .expect_status(201);

    let session = json!({"userId": "u"});
    demo.post("/api/organizations/demo/sessions", session)
        .await
        .expect_status(201);

    let source = json!({"scheme": "standard"});
    demo.post("/api/sources", source).await.expect_status(201);

    let resource = json!({"attributes": {"b": 1, "a": null}});
    demo.put("/api/resources/r", resource)
        .await
        .expect_status(201);
}

/// Fills the store with some of everything, and leaves one delivery to the endpoint `held` waiting.
/// Returns a key that can publish.
async fn fill(demo: &ApiClient, good: &Receiver, bad: &Receiver, held: &Receiver) -> String {
    create_other_objects(demo).await;

    let fields = json!({"signatures": ["ed25519"], "ordered": true, "filter": {}});
    demo.create_endpoint("good", &good.url("/"), fields).await;
    let grace = json!({"graceSeconds": 60});
    demo.post("/api/webhooks/good/rotate-secret", grace)
        .await
        .expect_status(200);
    for id in ["failing", "cut", "deleted"] {
        demo.create_endpoint(id, &bad.url("/"), json!({})).await;
    }

    let event = json!({
        "type": "t",
        "id": "first",
        "resourceId": "r",
        "data": "a\0b",
        "recipients": ["u"],
    });
    demo.post("/api/events", event).await.expect_status(202);
    let binary_mode = demo
        .with_header("content-type", "image/png")
        .with_header("ce-specversion", "1.0")
        .with_header("ce-id", "2")
        .with_header("ce-source", "s")
        .with_header("ce-type", "t2");
    binary_mode
        .publish_raw([0, 255, 1])
        .await
        .expect_status(202);

    demo.wait_for_deliveries("cut", "failed", 2).await;
    demo.patch("/api/webhooks/cut", json!({"active": false}))
        .await
        .expect_status(200);

    let fields = json!({"authHeader": {"name": "x-key", "value": "sealed"}});
    demo.create_endpoint("held", &held.url("/"), fields).await;
    demo.create_endpoint("newest", &good.url("/"), json!({"eventTypes": ["none"]}))
        .await;

    demo.publish("t").await;
    for id in ["deleted", "newest"] {
        demo.delete(&format!("/api/webhooks/{id}"))
            .await
            .expect_status(204);
    }

    demo.wait_for_deliveries("good", "success", 3).await;
    demo.wait_for_deliveries("failing", "failed", 3).await;

    let scopes = json!({"scopes": ["event:publish"]});
    let key = demo
        .post("/api/organizations/demo/keys", scopes)
        .await
        .expect_status(201);
    as_str(&key["key"]).into()
}

/// Marks the whole inbox of the user `u` as read and then one item as unread, so that both kinds of
/// mark are stored.
async fn mark_inbox(demo: &ApiClient) {
    let item = demo.list("/api/inbox?userId=u").await.remove(0);
    demo.post("/api/inbox/read-all?userId=u", json!({}))
        .await
        .expect_status(200);

    let item_path = format!("/api/inbox/{}?userId=u", as_str(&item["id"]));
    demo.patch(&item_path, json!({"read": false}))
        .await
        .expect_status(200);
}

/// Asserts that both databases have the same columns in the same order, apart from the tables that
/// are not copied.
fn assert_same_columns(installation: &Installation, target: &Database) {
    let sqlite_query = "SELECT
        group_concat(tables.name || '.' || columns.name, ' ' ORDER BY tables.name, cid)
        FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
        WHERE tables.type = 'table' AND tables.name NOT LIKE 'sqlite%'
        AND tables.name NOT IN ('success_runs', 'recent_successes')";
    let postgres_query = "SELECT
        string_agg(table_name || '.' || column_name, ' ' ORDER BY table_name, ordinal_position)
        FROM information_schema.columns
        WHERE table_schema = 'tidings'
        AND table_name !~ '^(format$|nodes$|notices$|origin$|search_)'";

    let sqlite = installation.store.open_sqlite();
    let sqlite_columns: String = sqlite
        .query_one(sqlite_query, [], |row| row.get(0))
        .unwrap();
    assert_eq!(target.query(postgres_query).unwrap(), sqlite_columns);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_answers_as_its_original_did_and_goes_on_sending() {
    let installation = Installation::on_sqlite();
    let target = Database::required().unwrap();
    let url = target.url();
    let good = Receiver::start(Reply::Status(204)).await;
    let bad = Receiver::start(Reply::Body(500, "no".into())).await;
    let held = Receiver::start(Reply::Hang).await;
    let mut copy = installation.command(&["copy", "--to", &url]);

    let error = Installation::expect_failure(&mut copy).await;
    assert!(error.contains("no installation"));

    let original = installation.start(FLAGS).await;
    let key = fill(&original.demo(), &good, &bad, &held).await;
    installation.store.wait_for_readers().await;
    mark_inbox(&original.demo()).await;
    let before = read_everything(&original).await;
    let first_attempt = held.nth_request(1).await;

    let error = Installation::expect_failure(&mut copy).await;
    assert!(error.contains("another server is using"));
    original.kill().await;

    let output = copy.output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    let stdout = str::from_utf8(&output.stdout).unwrap();
    assert!(stdout.contains("4 of 4 rows"), "{output:?}");
    assert!(
        Installation::expect_failure(&mut copy)
            .await
            .contains("not empty")
    );

    // The original is marked as moved, and nothing runs on it any more.
    let elsewhere = installation.command(&["copy", "--to", &format!("{url}_other")]);
    for mut command in [
        installation.serve_command(FLAGS),
        installation.command(&["backup", "stale.db"]),
        elsewhere,
    ] {
        let error = Installation::expect_failure(&mut command).await;
        assert!(error.contains("moved"), "{error}");
        assert!(
            error.contains("delete ./tidings-data/tidings.moved"),
            "{error}"
        );
    }

    // A node on the copy gives the same answers, and sends the delivery that was waiting.
    let mut serve = installation.serve_command(&[FLAGS, &["--database-url", &url]].concat());
    let node = installation
        .spawn(serve.env("TIDINGS_MASTER_KEY_FILE", "tidings-data/master.key"))
        .await;
    eventually("the search index", async || {
        node.demo().list("/api/search?q=t&limit=1").await.pop()
    })
    .await;
    assert_eq!(read_everything(&node).await, before);

    let second_attempt = held.nth_request(2).await;
    assert_eq!(
        second_attempt.header("webhook-id"),
        first_attempt.header("webhook-id")
    );
    assert_eq!(second_attempt.body, first_attempt.body);
    assert_eq!(
        second_attempt.header("x-key"),
        first_attempt.header("x-key")
    );

    // The old key works, duplicates are still known, and the sequences go on.
    let key_holder = node.operator.with_bearer(&key);
    let repeated = json!({"type": "t", "id": "first"});
    let duplicate = key_holder
        .post("/api/events", repeated)
        .await
        .expect_status(200);
    assert_eq!(duplicate["sequence"], 9);

    node.demo()
        .create_endpoint("next", &good.url("/"), json!({}))
        .await;
    let last_sequence = before["/api/events"]["lastSequence"].as_i64().unwrap();
    assert_eq!(key_holder.publish("t").await["sequence"], last_sequence + 2);

    // The new endpoint does not get the serial of the deleted `newest`, whose deliveries may yet be
    // swept.
    let serial = target.query("SELECT serial FROM endpoints WHERE id = 'next'");
    assert_eq!(serial.unwrap(), "7");

    assert_same_columns(&installation, &target);

    // Without its mark, the original starts again. A copy that is refused leaves no new mark.
    node.kill().await;
    std::fs::remove_file(installation.path("tidings-data/tidings.moved")).unwrap();
    assert!(
        Installation::expect_failure(&mut copy)
            .await
            .contains("not empty")
    );
    let original = installation.start(FLAGS).await;
    original.operator.get("/readyz").await.expect_status(200);
}
