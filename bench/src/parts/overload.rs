//! Floods the server from one organization, and checks that the flood is throttled while another,
//! quiet organization is still served.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    harness::{Harness, RunningLoad},
    installation::Installation,
    ledger::Ledger,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    table::Table,
};

/// The number of loads that make up the flood. Each has 64 connections, which makes 4,096 in all.
const FLOOD_LOADS: usize = 64;
const FLOODING: Organizations = Organizations::single("flood", 1);
const QUIET: Organizations = Organizations::single("quiet", 1);
const MAX_MEMORY_MIB: f64 = 512.0;

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    measure_flood(options, 1, "single events", table)?;
    measure_flood(options, 100, "batches of 100", table)
}

fn measure_flood(
    options: &Options,
    batch_size: usize,
    description: &str,
    table: &mut Table,
) -> Result<()> {
    let flood_harness = Harness::new()?;
    let quiet_harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    flood_harness.subscribe(&server, FLOODING, Behavior::Hang)?;
    quiet_harness.subscribe(&server, QUIET, Behavior::Ok)?;

    let flood_load = Load {
        batch_size,
        obeys_retry_after: true,
        ..Load::endless(FLOODING)
    };
    let mut flood = Vec::new();
    for _ in 0..FLOOD_LOADS {
        flood.push(flood_harness.start_load(&server, flood_load));
    }
    sleep(Duration::from_secs(2));

    // Measuring fails if the server rejects any of the quiet organization's events.
    let quiet_load = Load {
        requests_per_second: Some(200),
        ..Load::lasting(2 * options.run_length(), QUIET)
    };
    let latencies = quiet_harness.measure(&server, quiet_load, Ledger::latencies)?;

    let stored = total(&flood, |ledger| ledger.acknowledged);
    let throttled = total(&flood, |ledger| ledger.throttled_requests);
    let failed = total(&flood, |ledger| ledger.failed_requests);
    ensure!(
        throttled > 0 && failed == 0,
        "the flood was not refused with 429 or 503 alone"
    );

    let memory = server.peak_memory_mib()?;
    let title = format!("One organization posts {description} on 4,096 connections");
    let measured = format!(
        "{stored} events stored, {throttled} requests refused; {memory:.0} MiB; \
         another's p50 {:.0} ms, p99 {:.0} ms",
        latencies.median(),
        latencies.p99()
    );
    let target = "512 MiB; the other is never refused";
    table.add_with_target(&title, measured, target, memory <= MAX_MEMORY_MIB);
    Ok(())
}

/// Adds up one counter over the ledgers of `loads`.
fn total(loads: &[RunningLoad], counter: fn(&Ledger) -> usize) -> usize {
    loads.iter().map(|load| load.ledger(counter)).sum()
}
