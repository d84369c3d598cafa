//! Measures the time from publish to arrival for one light organization beside endpoints that hang,
//! and beside a backlog that is draining.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;

use crate::{
    harness::{Harness, RunningLoad},
    load::{Load, Organizations},
    options::Options,
    probe::Probe,
    process::Process,
    receiver::Behavior,
    samples::Samples,
    table::{Baseline, Table},
};

const HANGING: Organizations = Organizations {
    id_prefix: "hanging",
    count: 100,
    endpoints_each: 10,
};
/// The server's default timeout for an attempt.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long to wait for a restarted server's first delivery.
const FIRST_ARRIVAL_TIMEOUT: Duration = Duration::from_secs(60);

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let probe = Probe::new(options)?;
    let mut quiet_p99 = Samples::default();
    let mut busy_p99 = Samples::default();
    for _ in 0..options.runs {
        let (_installation, server) = probe.start_server(options)?;
        quiet_p99.push(probe.latencies(&server)?.p99());
        busy_p99.push(latencies_beside_hanging_endpoints(&probe, &server)?.p99());
    }

    let title = "p99 beside 1,000 hanging endpoints with 100,000 waiting";
    let quiet = Baseline::new("the quiet", &quiet_p99);
    table.add_latency(title, &busy_p99, quiet, 2.0);

    measure_backlog(options, &probe, quiet, table)
}

fn latencies_beside_hanging_endpoints(probe: &Probe, server: &Process) -> Result<Samples> {
    let harness = Harness::new()?;
    harness.subscribe(server, HANGING, Behavior::Hang)?;

    let start = Instant::now();
    let mut running = harness.start_load(server, Load::of_events(10_000, HANGING));
    running.wait_until_published()?;
    let waiting_deliveries = running.ledger(|ledger| ledger.missing);
    ensure!(waiting_deliveries == 100_000 && harness.receiver.requests_hung() > 0);

    // The server has nothing to do until the first attempts time out. The probe is timed from then
    // on, while attempts end and others take their place.
    sleep(ATTEMPT_TIMEOUT.saturating_sub(start.elapsed()));
    probe.latencies(server)
}

/// Builds a large backlog for another organization and kills the server. Then measures the restart,
/// and the probe's latency while the backlog drains.
fn measure_backlog(
    options: &Options,
    probe: &Probe,
    quiet_p99: Baseline,
    table: &mut Table,
) -> Result<()> {
    let (mut installation, server) = probe.start_server(options)?;
    let harness = Harness::new()?;
    let load = Load {
        batch_size: 10,
        ..Load::of_events(options.events, Organizations::single("backlog", 1))
    };
    harness.subscribe(&server, load.organizations, Behavior::Gate)?;

    eprintln!("Making a backlog of {} deliveries", options.events);
    let mut backlog = harness.start_load(&server, load);
    backlog.wait_until_published()?;
    let filling_memory = server.peak_memory_mib()?;
    server.kill();

    harness.receiver.set_gate_open(true);
    let restarted_at = Instant::now();
    let server = installation.start(&[])?;
    harness.call(&server, Method::GET, "/readyz", "", json!({}))?;
    wait_for_first_arrival(&backlog, restarted_at + FIRST_ARRIVAL_TIMEOUT);
    let startup_seconds = Samples::single(restarted_at.elapsed().as_secs_f64());
    let title = format!(
        "Start with {} waiting, to ready and sending",
        options.events
    );
    table.add_at_most(&title, &startup_seconds, "s", 2.0);

    let mut busy_p99 = Samples::default();
    for _ in 0..options.runs {
        let latencies = probe.latencies(&server)?;
        // A run that outlasted the backlog was partly quiet, so it is left out.
        let is_still_draining = backlog.ledger(|ledger| ledger.missing) > 0;
        if is_still_draining {
            busy_p99.push(latencies.p99());
        }
    }
    let rate = backlog.finish(|ledger| ledger.rate_since(restarted_at))?;
    let title = format!("p99 while another organization drains them, at {rate:.0}/s");
    table.add_latency(&title, &busy_p99, quiet_p99, 10.0);

    let draining_memory = server.peak_memory_mib()?;
    let memory = Samples::single(filling_memory.max(draining_memory));
    let title = "Memory while that backlog fills and drains";
    table.add_at_most(title, &memory, "MiB", 100.0);
    Ok(())
}

fn wait_for_first_arrival(load: &RunningLoad, deadline: Instant) {
    while load.ledger(|ledger| ledger.first_arrival.is_none()) && Instant::now() < deadline {
        sleep(Duration::from_millis(1));
    }
}
