//! Stops and restarts the server many times under load. No acknowledged event may be lost. SIGKILL
//! may repeat only deliveries that arrived just before it, and SIGTERM may repeat none.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    harness::Harness,
    installation::Installation,
    ledger::Duplicate,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    table::Table,
};

const ORGANIZATIONS: Organizations = Organizations {
    id_prefix: "killed",
    count: 10,
    endpoints_each: 1,
};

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

/// Runs the load while stopping and restarting the server at random moments. Fails if an
/// acknowledged event is lost, or if no stop explains a duplicate.
fn run_scenario(options: &Options, scenario: &Scenario) -> Result<Outcome> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let mut random = fastrand::Rng::with_seed(options.seed);
    let mut server = installation.start(&[])?;
    harness.subscribe(&server, scenario.load.organizations, scenario.behavior)?;

    let mut running = harness.start_load(&server, scenario.load);
    let mut outages = Vec::new();
    for _ in 0..scenario.stops {
        sleep(Duration::from_millis(random.u64(20..800)));

        let signalled_at = Instant::now();
        match scenario.signal {
            Signal::Kill => server.kill(),
            Signal::Terminate => server.terminate()?,
        }
        // The receiver may still have requests from the old process to read.
        sleep(Duration::from_millis(50));

        let restarted_at = Instant::now();
        outages.push(Outage {
            signalled_at,
            restarted_at,
        });
        server = installation.start(&[])?;
    }

    running.stop();
    running.drain()?;
    // Draining does not wait for duplicates, and some may still be on their way.
    sleep(Duration::from_secs(1));

    running.ledger(|ledger| {
        ledger.check_nothing_lost()?;
        let duplicate_ages = ledger
            .duplicates
            .iter()
            .map(|duplicate| age_at_stop(duplicate, &outages))
            .collect::<Result<_>>()?;
        Ok(Outcome {
            acknowledged: ledger.acknowledged,
            duplicate_ages,
        })
    })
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
