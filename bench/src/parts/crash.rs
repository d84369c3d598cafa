use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    Options,
    load::{Customers, Load},
    process::{Installation, Process},
    station::Station,
    table::Table,
};

/// An attempt that ended longer than this before a crash is to be on record.
const UNRECORDED: Duration = Duration::from_millis(100);

struct Faults {
    acknowledged: usize,
    /// For each duplicate: how long before the next fault its delivery had arrived.
    duplicates: Vec<Duration>,
}

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let kills = Load::lasting(
        Duration::MAX,
        Customers {
            name: "killed",
            organizations: 10,
            endpoints_each: 1,
        },
    );
    let stops = options.kills.div_ceil(10);
    // Batches come faster than they can be sent.
    for (batch, count, what) in [
        (1, options.kills, "under load"),
        (100, stops, "with a backlog"),
    ] {
        let Faults {
            acknowledged,
            duplicates,
        } = under_faults(
            options,
            Load { batch, ..kills },
            "ok",
            count,
            |_killed_by_dropping| Ok(()),
        )?;
        let oldest = duplicates.iter().copied().max().unwrap_or_default();
        let measured = format!(
            "None of {acknowledged} lost; {} duplicates, the oldest from {} ms before its kill",
            duplicates.len(),
            oldest.as_millis()
        );
        table.judged(
            &format!("`kill -9` {what}, {count} times"),
            measured,
            "None lost; 100 ms",
            oldest <= UNRECORDED,
        );
        // A debug build is too slow to be held to a time.
        ensure!(
            oldest <= UNRECORDED || cfg!(debug_assertions),
            "an attempt went unrecorded for {oldest:?}"
        );
    }

    for (kind, what) in [
        ("ok", "a quick receiver"),
        ("slow", "one that takes 200 ms"),
    ] {
        // The slow receiver can take 320 a second for each endpoint.
        let load = Load {
            rate: (kind == "slow").then_some(2000),
            ..kills
        };
        let Faults {
            acknowledged,
            duplicates,
        } = under_faults(options, load, kind, stops, Process::terminate)?;
        ensure!(
            duplicates.is_empty(),
            "{} deliveries arrived twice after SIGTERM",
            duplicates.len()
        );
        let row = format!("SIGTERM under load, {stops} times, with {what}");
        table.judged(
            &row,
            format!("None of {acknowledged} lost or repeated"),
            "None",
            true,
        );
    }
    Ok(())
}

/// Fails if an acknowledged event is lost.
fn under_faults(
    options: &Options,
    load: Load,
    kind: &str,
    count: u32,
    fault: fn(Process) -> Result<()>,
) -> Result<Faults> {
    let (station, mut installation, mut random) = (
        Station::new(None)?,
        Installation::new(options)?,
        fastrand::Rng::with_seed(options.seed),
    );
    let mut server = installation.start(&[])?;
    station.subscribe(&server, load.customers, kind, None)?;
    // When each fault was dealt, and when the next server began.
    let (mut running, mut faults) = (station.begin(&server, load), Vec::new());
    for _ in 0..count {
        sleep(Duration::from_millis(random.u64(20..800)));
        let dealt = Instant::now();
        fault(server)?;
        // The receiver may still have the old process's requests to read.
        sleep(Duration::from_millis(50));
        faults.push((dealt, Instant::now()));
        server = installation.start(&[])?;
    }
    running.stop();
    running.drain()?;
    // For duplicates that are still on their way.
    sleep(Duration::from_secs(1));
    running.ledger(|ledger| {
        ledger.check_nothing_lost()?;
        let age = |(first, again): &(Instant, Instant)| {
            let fault = faults
                .iter()
                .find(|(_, restarted)| first < restarted && restarted < again);
            fault
                .map(|(dealt, _)| dealt.saturating_duration_since(*first))
                .context("a duplicate with no fault between")
        };
        Ok(Faults {
            acknowledged: ledger.acknowledged,
            duplicates: ledger.duplicates.iter().map(age).collect::<Result<_>>()?,
        })
    })
}
