//! Measures the time from publishing an event to the answer of a `receive` that was waiting for it.

use anyhow::Result;
use serde_json::json;

use super::pool::{Arrival, Pool};
use crate::{
    api::{Api, Call},
    cluster::Cluster,
    deployment::{Deployment, ORGANIZATION, ORGANIZATION_ID},
    harness::Harness,
    ledger::Ledger,
    load::Load,
    options::{Backend, Options},
    process::Process,
    pulling::PullEndpoint,
    samples::Samples,
    table::Table,
};

const EVENTS_PER_SECOND: u32 = 200;
const MAX_P50_MS: f64 = 10.0;

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let title = format!("{backend}, publish to a waiting `receive` at 200 events/s");
    add_row(options, &title, table, |_| {
        let deployment = Deployment::start(options, backend)?;
        latencies(options, deployment.server(), deployment.server())
    })?;

    if backend == Backend::Postgres {
        let title = "The same, with the workers on another node";
        add_row(options, title, table, |run| {
            let cluster = Cluster::start(options, 2)?;
            let path = format!("/api/organizations/{ORGANIZATION_ID}");
            Api::of(&cluster.nodes[0]).call(Call::put(ORGANIZATION_ID, path, &json!({})))?;

            // One of the nodes holds the organization's partition, so they change roles between runs.
            let publishing_node = &cluster.nodes[run % 2];
            let working_node = &cluster.nodes[(run + 1) % 2];
            latencies(options, publishing_node, working_node)
        })?;
    }
    Ok(())
}

fn add_row(
    options: &Options,
    title: &str,
    table: &mut Table,
    latencies_of_run: impl Fn(usize) -> Result<Samples>,
) -> Result<()> {
    let mut p50 = Samples::default();
    let mut p99 = Samples::default();
    for run in 0..options.runs as usize {
        let latencies = latencies_of_run(run)?;
        p50.push(latencies.median());
        p99.push(latencies.p99());
    }

    let measured = format!("p50 {p50:.1} ms, p99 {p99:.1} ms");
    let target = format!("p50 {MAX_P50_MS} ms");
    table.add_with_target(title, measured, target, p50.median() <= MAX_P50_MS);
    Ok(())
}

/// Publishes for half of a run's length, and returns each event's latency in milliseconds.
fn latencies(
    options: &Options,
    publishing_node: &Process,
    working_node: &Process,
) -> Result<Samples> {
    let harness = Harness::new()?;
    let endpoint = PullEndpoint::create(publishing_node, ORGANIZATION_ID, "0", json!({}))?;
    let count = EVENTS_PER_SECOND as usize * options.seconds as usize / 2;
    let load = Load {
        requests_per_second: Some(EVENTS_PER_SECOND),
        ..Load::of_events(count, ORGANIZATION)
    };

    let pool = Pool {
        endpoint: &endpoint,
        node: working_node.address,
        receiver: &harness.receiver,
        arrival: Arrival::Received,
    };
    let mut running = pool.work(
        count,
        async || Ok(harness.start_load(publishing_node, load)),
    )?;
    running.finish(Ledger::latencies)
}
