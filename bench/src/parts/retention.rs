//! Measures the delivery rate and the size of the files while retention removes an aged store's
//! events as fast as they came.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;
use tidings_core::jiff::Timestamp;

use super::aged::ORGANIZATIONS;
use crate::{
    harness::Harness,
    installation::Installation,
    ledger::Ledger,
    load::Load,
    options::Options,
    process::Process,
    receiver::Behavior,
    samples::Samples,
    table::{Baseline, Table},
};

/// The server removes expired events in rounds, this many in each retention period.
const ROUNDS_PER_RETENTION: u32 = 20;
/// The number of runs that are not counted, because retention is still getting going.
const WARM_UP_RUNS: u32 = 2;
/// Only one organization in this many is checked for deliveries that should have been removed.
const ORGANIZATION_STRIDE: usize = 20;
/// The files count as not having grown if their size is at most this multiple of what it was.
const MAX_GROWTH: f64 = 1.01;

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    harness.subscribe(&server, ORGANIZATIONS, Behavior::Ok)?;

    // The events are published one by one, so that they later expire at a rate that the server can
    // also take them in at.
    eprintln!("Ageing a store with {} events", options.aged_events);
    let ageing_load = Load {
        to_all_endpoints: false,
        ..Load::of_events(options.aged_events, ORGANIZATIONS)
    };
    let ageing_start = harness.measure(&server, ageing_load, Ledger::started_at)?;
    let ageing_time = ageing_start.elapsed();

    let load = load_to_one_endpoint(options.run_length());
    let mut aged_rates = Samples::default();
    for _ in 0..options.runs {
        aged_rates.push(harness.measure(&server, load, Ledger::rate)?);
    }
    server.terminate()?;

    // With this retention, the oldest event expires now. The others expire as fast as they came,
    // which is at the aged store's rate or faster.
    let retention = ageing_start.elapsed();
    let retention_flag = format!("--retention={}s", retention.as_secs());
    let server = installation.start(&[&retention_flag, "--shorten-now"])?;

    let removal_start = Instant::now();
    let removal = measure_during_removal(options, &harness, &server, &installation, retention)?;
    ensure!(
        removal_start.elapsed() < ageing_time,
        "the aged events ran out before the runs did; use more --aged-events"
    );
    let title = "Aged, with retention removing";
    let aged = Baseline::new("the aged", &aged_rates);
    table.add_rate(title, &removal.rates, aged, 67.0);

    sleep(Duration::from_secs(1));
    let lag = retention_lag_seconds(&harness, &server, retention)?;
    let Removal {
        first_mb, last_mb, ..
    } = removal;
    let measured =
        format!("{first_mb:.0} MB, then {last_mb:.0} MB; retention at most {lag} s behind");
    let is_met = last_mb <= first_mb * MAX_GROWTH;
    table.add_with_target("The files meanwhile", measured, "No growth", is_met);
    Ok(())
}

fn load_to_one_endpoint(duration: Duration) -> Load {
    Load {
        to_all_endpoints: false,
        ..Load::lasting(duration, ORGANIZATIONS)
    }
}

/// The figures from the runs during which retention was removing events.
#[derive(Default)]
struct Removal {
    rates: Samples,
    /// The size of the files at the end of the warm-up.
    first_mb: f64,
    /// The size of the files at the end of the last run.
    last_mb: f64,
}

fn measure_during_removal(
    options: &Options,
    harness: &Harness,
    server: &Process,
    installation: &Installation,
    retention: Duration,
) -> Result<Removal> {
    // Each run is as long as the time between two rounds of removal.
    let load = load_to_one_endpoint(retention / ROUNDS_PER_RETENTION);

    let mut removal = Removal::default();
    for run in 0..WARM_UP_RUNS + options.runs {
        let rate = harness.measure(server, load, Ledger::rate)?;
        let size_mb = installation.disk_bytes()? as f64 / 1e6;

        if run < WARM_UP_RUNS {
            removal.first_mb = size_mb;
        } else {
            removal.rates.push(rate);
            removal.last_mb = size_mb;
        }
    }
    Ok(removal)
}

/// Returns how long ago the oldest delivery that is still stored should have been removed, rounded
/// up to a second.
fn retention_lag_seconds(harness: &Harness, server: &Process, retention: Duration) -> Result<u64> {
    let cutoff = Timestamp::now() - retention;
    let mut lag = 0;
    while has_deliveries_until(harness, server, cutoff - Duration::from_secs(lag))? {
        lag += 1;
    }
    Ok(lag)
}

/// Returns whether the first endpoint of any sampled organization still has a delivery from before
/// `until`.
fn has_deliveries_until(harness: &Harness, server: &Process, until: Timestamp) -> Result<bool> {
    let path = format!("/api/webhooks/0/deliveries?limit=1&until={until}");
    let mut has_any = false;
    for number in (0..ORGANIZATIONS.count).step_by(ORGANIZATION_STRIDE) {
        let organization = ORGANIZATIONS.id(number);
        let page = harness.call(server, Method::GET, &path, &organization, json!({}))?;
        has_any |= page["data"][0].is_object();
    }
    Ok(has_any)
}
