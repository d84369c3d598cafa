//! Rolling deployments, in which nodes with different configuration files run side by side.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{ApiClient, Installation, TestServer, TestStore, eventually};

const OLD_FILE: &str = "
    [event_types.both]
    description = 'old'
    [event_types.old]
    [plans.both]
    webhooks = false
    [plans.old]";
const NEW_FILE: &str = "
    [event_types.both]
    description = 'new'
    audit = true
    [event_types.new]
    [plans.both]
    [plans.new]";

/// Returns the sorted names of the event types, having checked that the plans have the same.
async fn names(operator: &ApiClient) -> Value {
    let event_types = sorted_values(operator, "/api/event-types", "name").await;
    let plans = sorted_values(operator, "/api/plans", "id").await;
    assert_eq!(event_types, plans);
    event_types
}

async fn sorted_values(operator: &ApiClient, path: &str, field: &str) -> Value {
    let items = operator.list(path).await;
    let mut values: Vec<_> = items.iter().map(|item| item[field].clone()).collect();
    values.sort_by_key(Value::to_string);
    values.into()
}

/// Lets time pass on the node's clock until the event type is gone.
async fn until_removed(node: &TestServer, name: &str) {
    let path = format!("/api/event-types/{name}");
    eventually("the event type to be removed", async || {
        node.advance_secs(1);
        (node.operator.get(&path).await.status == 404).then_some(())
    })
    .await;
}

/// Waits until the roster has the lease of every node.
async fn until_entered(node: &TestServer) {
    let entered = "nodes, installation WHERE name = 'file_roster' \
                   AND strpos(convert_from(value, 'UTF8'), id::text) > 0";
    eventually("the lease to be on the roster", async || {
        (node.count_rows(entered) == node.count_rows("nodes")).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_old_node_that_restarts_undoes_nothing_and_its_tables_go_with_the_last_such_node() {
    let old = TestServer::start(OLD_FILE).await;
    let new = old.start_peer(NEW_FILE).await;
    assert_eq!(names(&new.operator).await, json!(["both", "new", "old"]));
    let changed_type = new.operator.get("/api/event-types/both").await.json;
    assert_eq!(changed_type["audit"], true);

    let old = old.restart(OLD_FILE).await;

    assert_eq!(names(&old.operator).await, json!(["both", "new", "old"]));
    let event_type = old.operator.get("/api/event-types/both").await;
    assert_eq!(event_type.json, changed_type);
    assert_eq!(old.operator.get("/api/plans/both").await["webhooks"], true);

    old.stop().await;
    until_removed(&new, "old").await;
    assert_eq!(names(&new.operator).await, json!(["both", "new"]));

    // The old file is still known for the older one after it has been out of force.
    let late = new.start_peer(OLD_FILE).await;
    let event_type = late.operator.get("/api/event-types/both").await;
    assert_eq!(event_type.json, changed_type);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_takes_effect_when_the_last_new_node_has_gone() {
    let old = TestServer::start(OLD_FILE).await;
    let new = old.start_peer(NEW_FILE).await;

    new.stop().await;
    until_removed(&old, "new").await;

    assert_eq!(names(&old.operator).await, json!(["both", "old"]));
    let event_type = old.operator.get("/api/event-types/both").await;
    assert_eq!(event_type["description"], "old");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_file_stays_in_force_while_a_failover_has_dropped_its_nodes_leases() {
    let old = TestServer::start(OLD_FILE).await;
    let new = old.start_peer(NEW_FILE).await;
    until_entered(&new).await;
    let new_type = new.operator.get("/api/event-types/new").await.json;
    new.advance_secs(1);

    new.store.execute_sql("DELETE FROM nodes");
    let old = old.restart(OLD_FILE).await;
    super::until_shared_by(&new.store, 2).await;
    until_entered(&new).await;

    // A type that had been removed and added again would have a later `createdAt`.
    let event_type = old.operator.get("/api/event-types/new").await;
    assert_eq!(event_type.json, new_type);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_tables_of_a_node_that_was_killed_go_after_its_lease() {
    let installation = Installation::new();
    fs::write(installation.path("old.toml"), OLD_FILE).unwrap();
    let old = installation.start(&["--config", "old.toml"]).await;
    let now = jiff::Timestamp::now().into();
    let new = TestServer::start_on(installation.store, now, NEW_FILE).await;
    until_entered(&new).await;

    old.kill().await;
    new.store
        .execute_sql("UPDATE nodes SET expires_at = clock_timestamp()");
    until_removed(&new, "old").await;

    assert_eq!(names(&new.operator).await, json!(["both", "new"]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_old_node_that_is_back_before_the_new_one_undoes_nothing() {
    let old = TestServer::start(OLD_FILE).await;
    let new = old.start_peer(NEW_FILE).await;
    let new = new.pause().await;

    let old = old.restart(OLD_FILE).await;

    assert_eq!(names(&old.operator).await, json!(["both", "new", "old"]));
    assert_eq!(old.operator.get("/api/plans/both").await["webhooks"], true);
    let new = new.resume(NEW_FILE).await;
    assert_eq!(names(&new.operator).await, json!(["both", "new", "old"]));
}

#[tokio::test]
async fn going_back_to_an_earlier_file_takes_effect_at_the_start_on_sqlite() {
    let store = TestStore::with_database(None);
    let now = jiff::Timestamp::now().into();
    let server = TestServer::start_on(store, now, &file_with("30d", "a")).await;
    let new_file = file_with("90d", "b") + "\n[plans.new]";
    let server = server.restart(&new_file).await;

    let server = server.restart(&file_with("30d", "a")).await;

    server.operator.create_organization("acme").await;
    assert_eq!(source_of_new_event(&server).await, "urn:a");
    let plans = sorted_values(&server.operator, "/api/plans", "id").await;
    assert_eq!(plans, json!(["a", "b"]));
}

/// Returns a file whose tables are always the same, so that only its settings tell it from another.
fn file_with(retention: &str, name: &str) -> String {
    format!(
        "retention = '{retention}'
        source = 'urn:{name}'
        default_plan = '{name}'
        [plans.a]
        [plans.b]"
    )
}

async fn source_of_new_event(node: &TestServer) -> Value {
    let sequence = node.acme.publish_event(json!({"type": "t"})).await;
    let event = node.acme.get(&format!("/api/events/{sequence}")).await;
    event["source"].clone()
}

fn stored_settings(node: &TestServer) -> Value {
    let sql =
        "SELECT convert_from(value, 'UTF8') FROM tidings.installation WHERE name = 'settings'";
    let json = node.store.expect_postgres().query(sql).unwrap();
    serde_json::from_str(&json).unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_old_node_that_restarts_leaves_the_newer_files_settings_stored() {
    let old = TestServer::start(&file_with("30d", "a")).await;
    let new = old.start_peer(&file_with("90d", "b")).await;
    let stored = stored_settings(&new);
    assert_eq!(stored["values"]["retention"], "90d");

    let old = old.restart(&file_with("30d", "a")).await;

    assert_eq!(source_of_new_event(&old).await, "urn:b");
    old.stop().await;
    assert_eq!(stored_settings(&new), stored);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_stores_the_earlier_settings_and_shortens_no_retention_at_once() {
    let old_file = format!("shorten_now = true\n{}", file_with("30d", "a"));
    let old = TestServer::start(&old_file).await;
    let new = old.start_peer(&file_with("90d", "b")).await;

    let rolled_back = new.restart(&old_file).await;

    for node in [&old, &rolled_back] {
        eventually("the earlier settings", async || {
            node.advance_secs(1);
            (source_of_new_event(node).await == "urn:a").then_some(())
        })
        .await;
    }
    let stored = stored_settings(&old);
    assert_eq!(stored["values"]["retention"], "30d");
    assert_eq!(stored["values"]["default_plan"], "a");
    assert!(stored["graces"]["retention"].is_object(), "{stored}");

    let new = old.start_peer(&file_with("90d", "b")).await;
    assert_eq!(stored_settings(&new)["values"]["retention"], "90d");
}
