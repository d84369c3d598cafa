//! Measures how fast workers drain a backlog, in runs that alternate with sending the same backlog
//! in single requests.

use std::time::Instant;

use anyhow::Result;
use http::Method;
use serde_json::json;

use super::pool::{Arrival, Pool, RECEIVE, WORKERS};
use crate::{
    backlog::{self, ENDPOINT_PATH, PushedBacklog},
    client::Client,
    deployment::{Deployment, ORGANIZATION_ID},
    harness::Harness,
    load::Load,
    options::{Backend, Options},
    pulling::PullEndpoint,
    receiver::Behavior,
    samples::Samples,
    table::{Baseline, Table},
};

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let count = backlog::usual_size(options);
    let load = backlog::load_of(count);
    let pushed = PushedBacklog {
        load,
        behavior: Behavior::Ok,
        settings: json!({}),
    };

    let mut push_rates = Samples::default();
    let mut pull_rates = Samples::default();
    for _ in 0..options.runs {
        push_rates.push(pushed.drain(options, backend)?.rate);
        pull_rates.push(pull_rate(options, backend, load)?);
    }

    let title = format!(
        "{backend}, {WORKERS} workers draining {count}, {} at a time",
        RECEIVE.max
    );
    let baseline = Baseline::new("push's", &push_rates);
    table.add_speedup(&title, &pull_rates, baseline, 1.0);
    Ok(())
}

/// Returns the deliveries a second, from the request that resumes the endpoint to the answer of the
/// last `ack`.
fn pull_rate(options: &Options, backend: Backend, load: Load) -> Result<f64> {
    let harness = Harness::new()?;
    let deployment = Deployment::start(options, backend)?;
    let server = deployment.server();
    let endpoint = PullEndpoint::create(server, ORGANIZATION_ID, "0", json!({"paused": true}))?;
    let mut running = backlog::fill(&harness, server, load)?;

    let pool = Pool {
        endpoint: &endpoint,
        node: server.address,
        receiver: &harness.receiver,
        arrival: Arrival::Acknowledged,
    };
    let resumed_at = pool.work(load.max_events, async || {
        let resumed_at = Instant::now();
        let resume = json!({"paused": false});
        Client::new(server.address)
            .call(Method::PATCH, ENDPOINT_PATH, ORGANIZATION_ID, resume)
            .await?;
        Ok(resumed_at)
    })?;
    running.finish(|ledger| ledger.rate_since(resumed_at))
}
