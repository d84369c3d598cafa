//! Tests that have a meaning only with PostgreSQL. `cargo test-postgres` runs them, along with all
//! the other tests.

mod commits;
mod connecting;
mod controls;
mod copy;
mod erasures;
mod fan_outs;
mod faults;
mod moves;
mod nodes;
mod outbox;
mod proxy;
mod pulling;
mod reads;
mod replication;
mod rolling;
mod shared_readers;
mod standbys;
mod stopping;
mod streams;
mod timeouts;
mod tls;

use serde_json::json;
use tidings_testbed::Database;

use crate::harness::{ApiClient, Receiver, TestServer, TestStore, as_str, eventually};

/// Waits until `nodes` nodes hold even shares of all 64 partitions.
async fn until_shared_by(place: &TestStore, nodes: u32) {
    let sql = format!(
        "SELECT COUNT(*) = {nodes} AND SUM(held) = 64 AND MAX(held) - MIN(held) <= 1
         FROM (SELECT bit_count(partitions::bit(64)) AS held FROM nodes) AS shares"
    );
    eventually("even shares", async || {
        (place.expect_postgres().query(&sql).unwrap() == "t").then_some(())
    })
    .await;
}

/// Waits until exactly `count` of the database's sessions meet `condition`, which is SQL about the
/// columns of `pg_stat_activity`.
async fn until_sessions(database: &Database, count: u32, condition: &str) {
    let sql = format!(
        "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
    );
    eventually(&format!("{count} sessions with {condition}"), async || {
        (database.query(&sql).unwrap() == count.to_string()).then_some(())
    })
    .await;
}

/// Starts two nodes on one database, and waits until they share the partitions.
async fn two_nodes() -> [TestServer; 2] {
    let first = TestServer::start("").await;
    let second = first.start_peer("").await;
    until_shared_by(&first.store, 2).await;
    [first, second]
}

/// Creates the organizations `o0`, `o1` and so on, each with an endpoint `a`.
async fn create_organizations(operator: &ApiClient, count: usize, receiver: &Receiver) {
    for number in 0..count {
        let organization = operator.create_organization(&format!("o{number}")).await;
        organization
            .create_endpoint("a", &receiver.url("/"), json!({}))
            .await;
    }
}

/// Returns the operator, acting in the organization `o{number}`.
fn in_organization(operator: &ApiClient, number: usize) -> ApiClient {
    operator.with_header("x-organization-id", &format!("o{number}"))
}

/// Returns the ids of the events that the receiver got, sorted. An id that came twice is listed
/// twice.
fn received_ids(receiver: &Receiver) -> Vec<String> {
    let mut ids: Vec<_> = receiver
        .received()
        .iter()
        .map(|request| as_str(&request.json()["id"]).to_owned())
        .collect();
    ids.sort();
    ids
}
