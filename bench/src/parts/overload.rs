use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    Options,
    load::{Customers, Load},
    process::Installation,
    station::Station,
    table::Table,
};

/// Each has 64 connections.
const LOADS: usize = 64;
const FLOOD: Customers = Customers {
    name: "flood",
    organizations: 1,
    endpoints_each: 1,
};

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let length = 2 * options.run_length();
    for (batch, what) in [(1, "single events"), (100, "batches of 100")] {
        let (flooder, quiet, mut installation) = (
            Station::new(None)?,
            Station::new(None)?,
            Installation::new(options)?,
        );
        let (server, beside) = (
            installation.start(&[])?,
            Load {
                rate: Some(200),
                ..Load::lasting(length, Customers::one("quiet", 1))
            },
        );
        flooder.subscribe(&server, FLOOD, "hang", None)?;
        quiet.subscribe(&server, beside.customers, "ok", None)?;

        let flood = Load {
            batch,
            waits: true,
            ..Load::lasting(Duration::MAX, FLOOD)
        };
        let floods = Vec::from_iter((0..LOADS).map(|_| flooder.begin(&server, flood)));
        sleep(Duration::from_secs(2));
        // It fails if one of these is refused.
        let latencies = quiet.measure(&server, beside, |ledger| ledger.latencies())?;
        let sum = |count: fn(&mut crate::ledger::Ledger) -> usize| {
            floods
                .iter()
                .map(|flood| flood.ledger(count))
                .sum::<usize>()
        };
        let (taken, put_off) = (
            sum(|ledger| ledger.acknowledged),
            sum(|ledger| ledger.put_off),
        );
        ensure!(
            put_off > 0 && sum(|ledger| ledger.failed) == 0,
            "the flood was not refused with 429 or 503 alone"
        );

        let memory = server.peak_memory()?;
        let measured = format!(
            "{taken} events stored, {put_off} requests refused; {memory:.0} MiB; another's p50 {:.0} ms, p99 {:.0} ms",
            latencies.median(),
            latencies.quantile(0.99)
        );
        table.judged(
            &format!("One organization posts {what} on 4,096 connections"),
            measured,
            "512 MiB; the other is never refused",
            memory <= 512.0,
        );
    }
    Ok(())
}
