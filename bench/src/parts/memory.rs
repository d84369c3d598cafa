//! Measures the server's memory when it is idle, and while it sends large events to endpoints that
//! hang.

use std::{thread::sleep, time::Duration};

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

const HANGING: Organizations = Organizations {
    id_prefix: "hanging",
    count: 100,
    endpoints_each: 10,
};
const LARGE_EVENTS: usize = 1000;
/// The size of a large event's data, which leaves room in 1 MiB for the rest of the event.
const LARGE_DATA_BYTES: usize = 1024 * 1024 - 100;
/// How long the server is left to settle before its memory is read.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let load = Load {
        data_bytes: LARGE_DATA_BYTES,
        ..Load::of_events(LARGE_EVENTS, HANGING)
    };

    let mut idle_memory = Samples::default();
    let mut busy_memory = Samples::default();
    for _ in 0..options.runs {
        let harness = Harness::new()?;
        let mut installation = Installation::on_sqlite(options)?;
        let server = installation.start(&[])?;
        sleep(SETTLING_TIME);
        idle_memory.push(server.peak_memory_mib()?);

        harness.subscribe(&server, HANGING, Behavior::Hang)?;
        let mut running = harness.start_load(&server, load);
        running.wait_until_published()?;
        sleep(SETTLING_TIME);

        let acknowledged = running.ledger(|ledger| ledger.acknowledged);
        ensure!(acknowledged == LARGE_EVENTS && harness.receiver.requests_hung() > 0);
        busy_memory.push(server.peak_memory_mib()?);
    }

    table.add_at_most("Memory when idle", &idle_memory, "MiB", 25.0);
    let title = "Memory with 1,000 events of 1 MiB to 1,000 hanging endpoints";
    table.add_at_most(title, &busy_memory, "MiB", 300.0);
    Ok(())
}
