//! Builds a backlog for a paused endpoint, and times how fast it drains once the endpoint is resumed.
//! Nothing is published meanwhile, so the rate is that of delivering alone.

use std::time::Instant;

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use crate::{
    deployment::{Deployment, ORGANIZATION},
    harness::{Harness, RunningLoad},
    ledger::Ledger,
    load::Load,
    metrics,
    options::{Backend, Options},
    process::Process,
    receiver::Behavior,
};

/// The path of the deployment's only endpoint.
pub const ENDPOINT_PATH: &str = "/api/webhooks/0";

/// Returns the number of events in the backlog on which ways of delivering are compared.
pub fn usual_size(options: &Options) -> usize {
    options.events.div_ceil(20)
}

/// Returns a load that publishes `count` events quickly.
pub fn load_of(count: usize) -> Load {
    Load {
        batch_size: 100,
        connections: 4,
        ..Load::of_events(count, ORGANIZATION)
    }
}

/// Publishes `load`, and returns when search has caught up, so that its work slows nothing later.
pub fn fill<'a>(harness: &'a Harness, server: &Process, load: Load) -> Result<RunningLoad<'a>> {
    let mut running = harness.start_load(server, load);
    running.wait_until_published()?;
    running.ledger(Ledger::check_all_accepted)?;
    metrics::wait_for_search(server)?;
    Ok(running)
}

/// A backlog that is sent to the harness's receiver.
pub struct PushedBacklog {
    pub load: Load,
    pub behavior: Behavior,
    /// An object of further fields for the endpoint.
    pub settings: Value,
}

pub struct Drained {
    /// Deliveries a second, from the request that resumed the endpoint to the last arrival.
    pub rate: f64,
    pub deliveries_per_request: f64,
}

impl PushedBacklog {
    /// Builds and drains the backlog on a new server, and checks that each event arrived once.
    pub fn drain(&self, options: &Options, backend: Backend) -> Result<Drained> {
        self.drain_and_check(options, backend, |_| Ok(()))
    }

    /// Does the same as [`PushedBacklog::drain`], and also has `check` look at the ledger.
    pub fn drain_and_check(
        &self,
        options: &Options,
        backend: Backend,
        check: impl FnOnce(&Ledger) -> Result<()>,
    ) -> Result<Drained> {
        let harness = Harness::new()?;
        let mut deployment = Deployment::start(options, backend)?;
        let mut settings = self.settings.clone();
        settings["paused"] = json!(true);
        harness.subscribe_with(deployment.server(), ORGANIZATION, self.behavior, |_| {
            settings.clone()
        })?;
        let mut running = fill(&harness, deployment.server(), self.load)?;

        let resumed_at = Instant::now();
        deployment.call(Method::PATCH, ENDPOINT_PATH, json!({"paused": false}))?;
        let rate = running.finish(|ledger| ledger.rate_since(resumed_at))?;
        running.ledger(check)?;

        let requests = harness.receiver.requests_read();
        Ok(Drained {
            rate,
            deliveries_per_request: self.load.max_events as f64 / requests as f64,
        })
    }
}
