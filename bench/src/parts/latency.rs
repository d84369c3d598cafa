//! Measures the time from publish to arrival for one light organization on a quiet server, in runs
//! that alternate with the relay's.

use anyhow::Result;

use crate::{
    deployment::Deployment,
    options::{Backend, Options},
    probe::Probe,
    samples::Samples,
    table::{Baseline, Table},
};

const MAX_P50_RATIO: f64 = 3.0;
const MAX_P99_RATIO: f64 = 3.9;

/// The p50 and p99 latency of each run.
#[derive(Default)]
struct Quantiles {
    p50: Samples,
    p99: Samples,
}

impl Quantiles {
    fn add_run(&mut self, latencies: Samples) {
        self.p50.push(latencies.median());
        self.p99.push(latencies.p99());
    }
}

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let probe = Probe::new(options)?;
    let mut relay = Quantiles::default();
    let mut server = Quantiles::default();
    for _ in 0..options.runs {
        relay.add_run(probe.relay_latencies()?);

        let deployment = Deployment::start(options, backend)?;
        probe.subscribe(deployment.server())?;
        server.add_run(probe.latencies(deployment.server())?);
    }

    let title = format!("{backend}, publish to arrival at 200 events/s, p50");
    let relay_p50 = Baseline::new("the relay's", &relay.p50);
    table.add_latency(&title, &server.p50, relay_p50, MAX_P50_RATIO);

    let relay_p99 = Baseline::new("the relay's", &relay.p99);
    table.add_latency("The same, p99", &server.p99, relay_p99, MAX_P99_RATIO);
    Ok(())
}
