//! Checks that time and memory grow no faster than the size of an event, the size of a batch or the
//! number of endpoints. Each of the three is measured at 1, 10 and 100 times a base value.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use crate::{
    harness::Harness,
    installation::Installation,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    samples::Samples,
    table::Table,
};

const ORGANIZATION: Organizations = Organizations::single("scaled", 1);
const FACTORS: [usize; 3] = [1, 10, 100];
/// How much a cost may grow from one factor to the next: ten times, plus the amount by which
/// identical runs differ.
const MAX_GROWTH: f64 = 13.0;
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(300);

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let title = "3,000 events of 1, 10 and 100 KiB";
    measure_growth(options, title, larger_events, table)?;

    let title = "100 batches of 10, 100 and 1,000";
    measure_growth(options, title, larger_batches, table)?;

    let title = "200 events to 10, 100 and 1,000 endpoints";
    measure_growth(options, title, more_endpoints, table)
}

fn larger_events(factor: usize) -> Load {
    Load {
        data_bytes: 1024 * factor,
        ..Load::of_events(3000, ORGANIZATION)
    }
}

fn larger_batches(factor: usize) -> Load {
    Load {
        batch_size: 10 * factor,
        ..Load::of_events(1000 * factor, ORGANIZATION)
    }
}

fn more_endpoints(factor: usize) -> Load {
    let organization = Organizations {
        endpoints_each: 10 * factor as u32,
        ..ORGANIZATION
    };
    Load::of_events(200, organization)
}

/// Adds a row with the median cost of the load at each of [`FACTORS`].
fn measure_growth(
    options: &Options,
    title: &str,
    load_at: fn(usize) -> Load,
    table: &mut Table,
) -> Result<()> {
    let mut seconds = Vec::new();
    let mut memory = Vec::new();
    for factor in FACTORS {
        let cost = median_cost(options, load_at(factor))?;
        seconds.push(cost.seconds);
        memory.push(cost.added_memory_mib);
    }

    let measured = format!(
        "{:.2}, {:.2} and {:.2} s; {:.0}, {:.0} and {:.0} MiB more than idle",
        seconds[0], seconds[1], seconds[2], memory[0], memory[1], memory[2]
    );
    let is_met = grows_at_most_linearly(&seconds) && grows_at_most_linearly(&memory);
    table.add_with_target(title, measured, format!("{MAX_GROWTH} × a step"), is_met);
    Ok(())
}

fn grows_at_most_linearly(costs: &[f64]) -> bool {
    costs.windows(2).all(|pair| pair[1] <= MAX_GROWTH * pair[0])
}

struct Cost {
    /// The time until every delivery had arrived.
    seconds: f64,
    /// The server's peak memory, less its memory when idle.
    added_memory_mib: f64,
}

fn median_cost(options: &Options, load: Load) -> Result<Cost> {
    let mut seconds = Samples::default();
    let mut memory = Samples::default();
    for _ in 0..options.runs {
        let cost = measure_cost(options, load)?;
        seconds.push(cost.seconds);
        memory.push(cost.added_memory_mib);
    }
    Ok(Cost {
        seconds: seconds.median(),
        added_memory_mib: memory.median(),
    })
}

fn measure_cost(options: &Options, load: Load) -> Result<Cost> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    let idle_memory = server.memory_mib()?;
    harness.subscribe(&server, load.organizations, Behavior::Ok)?;

    let expected_arrivals = load.max_events * load.fan_out() as usize;

    let start = Instant::now();
    let running = harness.start_load(&server, load);
    while running.ledger(|ledger| ledger.deliveries) < expected_arrivals {
        ensure!(
            start.elapsed() < DELIVERY_TIMEOUT,
            "not all arrived: {:?}",
            running.ledger(|ledger| ledger.first_publish_error.clone())
        );
        sleep(Duration::from_millis(2));
    }

    Ok(Cost {
        seconds: start.elapsed().as_secs_f64(),
        added_memory_mib: server.peak_memory_mib()? - idle_memory,
    })
}
