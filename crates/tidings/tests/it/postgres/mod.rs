//! What has a meaning only with PostgreSQL. `cargo test-postgres` runs these, and all the others
//! too.

mod connecting;
mod controls;
mod copy;
mod faults;
mod moves;
mod nodes;
mod outbox;
mod reads;
mod standbys;
mod streams;
mod tls;

use serde_json::json;

use crate::rig::{Api, Place, Receiver, Rig, eventually, text};

/// Until so many nodes have even shares of all partitions.
async fn until_shared_by(place: &Place, nodes: u32) {
    let sql = format!(
        "SELECT COUNT(*) = {nodes} AND SUM(held) = 64 AND MAX(held) - MIN(held) <= 1
         FROM (SELECT bit_count(partitions::bit(64)) AS held FROM nodes) AS shares"
    );
    eventually("even shares", async || {
        (place.database().query(&sql).unwrap() == "t").then_some(())
    })
    .await;
}

async fn two_nodes() -> [Rig; 2] {
    let first = Rig::start("").await;
    let second = first.peer("").await;
    until_shared_by(&first.place, 2).await;
    [first, second]
}

/// Organizations `o0` and on, each with an endpoint `a`.
async fn customers(operator: &Api, count: usize, receiver: &Receiver) {
    for number in 0..count {
        let organization = operator.organization(&format!("o{number}")).await;
        organization
            .subscribe("a", &receiver.url("/"), json!({}))
            .await;
    }
}

fn within(operator: &Api, number: usize) -> Api {
    operator.with("x-organization-id", &format!("o{number}"))
}

/// The events' ids, sorted, with any that came twice.
fn arrived(receiver: &Receiver) -> Vec<String> {
    let mut ids: Vec<_> = receiver
        .received()
        .iter()
        .map(|request| text(&request.json()["id"]).to_owned())
        .collect();
    ids.sort();
    ids
}
