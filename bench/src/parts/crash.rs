//! Stops and restarts the server many times under load. No acknowledged event may be lost. SIGKILL
//! may repeat only deliveries that arrived just before it, and SIGTERM may repeat none.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    api::wait_until,
    harness::{Harness, RunningLoad},
    installation::Installation,
    ledger::Duplicate,
    load::{Load, Organizations},
    options::Options,
    process::Process,
    receiver::Behavior,
    table::Table,
};

const ORGANIZATIONS: Organizations = Organizations {
    id_prefix: "killed",
    count: 10,
    endpoints_each: 1,
};

/// One organization with so many endpoints that the server accepts a batch before it has written
/// all of its deliveries. There are fewer for a debug build, which sends slowly.
const WIDE: Organizations =
    Organizations::single("wide", if cfg!(debug_assertions) { 25 } else { 200 });
const WIDE_BATCH_SIZE: usize = 100;

/// An attempt that ended longer than this before a crash must have been recorded, and so must not
/// be repeated.
const MAX_DUPLICATE_AGE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Signal {
    Kill,
    Terminate,
}

/// A load, and the stops that the server suffers while it runs.
struct Scenario {
    load: Load,
    behavior: Behavior,
    signal: Signal,
    stops: u32,
}

#[derive(Default)]
struct Outcome {
    acknowledged: usize,
    /// For each duplicate, how long before the server's stop the delivery had already arrived.
    duplicate_ages: Vec<Duration>,
}

/// A time during which no server was running.
struct Outage {
    signalled_at: Instant,
    restarted_at: Instant,
}

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let full_speed = Load::endless(ORGANIZATIONS);
    let fewer_stops = options.kills.div_ceil(10);

    measure_kills(options, full_speed, options.kills, "under load", table)?;

    // Batches come in faster than their events can be sent, so a backlog builds up.
    let batched = Load {
        batch_size: 100,
        ..full_speed
    };
    measure_kills(options, batched, fewer_stops, "with a backlog", table)?;
    measure_kills_during_fan_out(options, options.kills.div_ceil(5), table)?;

    let quick = Scenario {
        load: full_speed,
        behavior: Behavior::Ok,
        signal: Signal::Terminate,
        stops: fewer_stops,
    };
    measure_clean_stops(options, &quick, "a quick receiver", table)?;

    // The slow receiver can take only 320 deliveries a second for each endpoint, so the rate is
    // limited.
    let limited = Load {
        requests_per_second: Some(2000),
        ..full_speed
    };
    let slow = Scenario {
        load: limited,
        behavior: Behavior::Slow,
        ..quick
    };
    measure_clean_stops(options, &slow, "one that takes 200 ms", table)
}

fn measure_kills(
    options: &Options,
    load: Load,
    kills: u32,
    description: &str,
    table: &mut Table,
) -> Result<()> {
    let scenario = Scenario {
        load,
        behavior: Behavior::Ok,
        signal: Signal::Kill,
        stops: kills,
    };
    let Outcome {
        acknowledged,
        duplicate_ages,
    } = run_scenario(options, &scenario)?;
    let oldest = duplicate_ages.iter().copied().max().unwrap_or_default();
    let is_met = oldest <= MAX_DUPLICATE_AGE;

    let title = format!("`kill -9` {description}, {kills} times");
    let measured = format!(
        "None of {acknowledged} lost; {} duplicates, the oldest from {} ms before its kill",
        duplicate_ages.len(),
        oldest.as_millis()
    );
    table.add_with_target(&title, measured, "None lost; 100 ms", is_met);

    // A debug build is too slow to be held to a time limit.
    ensure!(
        is_met || cfg!(debug_assertions),
        "an attempt went unrecorded for {oldest:?}"
    );
    Ok(())
}

/// Kills the server each time just after it has accepted a batch with a wide fan-out.
fn measure_kills_during_fan_out(options: &Options, kills: u32, table: &mut Table) -> Result<()> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let mut random = fastrand::Rng::with_seed(options.seed);
    let mut server = installation.start(&[])?;
    harness.subscribe(&server, WIDE, Behavior::Ok)?;

    let batch = Load {
        batch_size: WIDE_BATCH_SIZE,
        connections: 1,
        ..Load::of_events(WIDE_BATCH_SIZE, WIDE)
    };
    let deliveries_each = WIDE_BATCH_SIZE * WIDE.endpoints_each as usize;

    let mut batches = Vec::new();
    let mut outages = Vec::new();
    let mut kills_in_time = 0;
    for _ in 0..kills {
        let mut running = harness.start_load(&server, batch);
        running.wait_until_published()?;
        batches.push(running);
        sleep(Duration::from_millis(random.u64(..60)));

        outages.push(stop(server, &harness, Signal::Kill)?);
        let sql = "SELECT (SELECT COUNT(*) FROM waiting) + (SELECT COUNT(*) FROM ended)";
        let written = installation.query_sqlite(sql)? as usize;
        if written < batches.len() * deliveries_each {
            kills_in_time += 1;
        }
        server = installation.start(&[])?;
    }
    let outcome = settle(&mut batches, &outages)?;

    let title =
        format!("`kill -9` after a request for {deliveries_each} deliveries, {kills} times");
    let measured = format!(
        "None of {} deliveries lost; {} duplicates; \
         {kills_in_time} kills came before all were written",
        outcome.acknowledged * WIDE.endpoints_each as usize,
        outcome.duplicate_ages.len(),
    );
    table.add_with_target(
        &title,
        measured,
        "None lost; some such kills",
        kills_in_time > 0,
    );
    Ok(())
}

fn measure_clean_stops(
    options: &Options,
    scenario: &Scenario,
    receiver_description: &str,
    table: &mut Table,
) -> Result<()> {
    let outcome = run_scenario(options, scenario)?;
    let duplicates = outcome.duplicate_ages.len();
    ensure!(
        duplicates == 0,
        "{duplicates} deliveries arrived twice after SIGTERM"
    );

    let stops = scenario.stops;
    let title = format!("SIGTERM under load, {stops} times, with {receiver_description}");
    let measured = format!("None of {} lost or repeated", outcome.acknowledged);
    table.add_with_target(&title, measured, "None", true);
    Ok(())
}

/// Runs the load while stopping and restarting the server at random moments.
fn run_scenario(options: &Options, scenario: &Scenario) -> Result<Outcome> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let mut random = fastrand::Rng::with_seed(options.seed);
    let mut server = installation.start(&[])?;
    harness.subscribe(&server, scenario.load.organizations, scenario.behavior)?;

    let running = harness.start_load(&server, scenario.load);
    let mut outages = Vec::new();
    for _ in 0..scenario.stops {
        sleep(Duration::from_millis(random.u64(20..800)));
        outages.push(stop(server, &harness, scenario.signal)?);
        server = installation.start(&[])?;
    }

    running.stop();
    settle(&mut [running], &outages)
}

/// Stops the server, and returns when the next one may start.
fn stop(server: Process, harness: &Harness, signal: Signal) -> Result<Outage> {
    let signalled_at = Instant::now();
    match signal {
        Signal::Kill => server.kill(),
        Signal::Terminate => server.terminate()?,
    }
    // The receiver may still have connections from the old process to accept, and requests to read.
    // One that it read after the restart would seem to have been repeated for no reason.
    sleep(Duration::from_millis(50));
    wait_until("the old process's connections had ended", || {
        Ok(harness.receiver.connections_open() == 0)
    })?;

    Ok(Outage {
        signalled_at,
        restarted_at: Instant::now(),
    })
}

/// Waits for the deliveries of `loads`. Fails if an acknowledged event is lost, or if no outage
/// explains a duplicate.
fn settle(loads: &mut [RunningLoad], outages: &[Outage]) -> Result<Outcome> {
    for load in loads.iter_mut() {
        load.drain()?;
    }
    // Draining does not wait for duplicates, and some may still be on their way.
    sleep(Duration::from_secs(1));

    let mut outcome = Outcome::default();
    for load in loads {
        outcome.acknowledged += load.check_nothing_lost()?;
        let ages: Result<Vec<_>> = load.ledger(|ledger| {
            let duplicates = ledger.duplicates.iter();
            duplicates
                .map(|duplicate| age_at_stop(duplicate, outages))
                .collect()
        });
        outcome.duplicate_ages.extend(ages?);
    }
    Ok(outcome)
}

/// Finds the first outage between a duplicate's two arrivals, and returns how long before it the
/// earlier arrival was.
fn age_at_stop(duplicate: &Duplicate, outages: &[Outage]) -> Result<Duration> {
    let Duplicate {
        previous_arrival,
        arrived_at,
        ..
    } = *duplicate;
    let outage = outages
        .iter()
        .find(|outage| previous_arrival < outage.restarted_at && outage.restarted_at < arrived_at)
        .context("a duplicate with no fault between")?;
    Ok(outage
        .signalled_at
        .saturating_duration_since(previous_arrival))
}
