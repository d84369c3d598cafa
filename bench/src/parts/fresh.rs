//! Measures the delivery rate, memory and disk use of a server on an empty SQLite store.

use std::{thread::sleep, time::Duration};

use anyhow::Result;

use crate::{
    harness::Harness,
    installation::Installation,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    samples::Samples,
    table::Table,
    throughput::Throughput,
};

struct Case {
    fan_out: u32,
    min_percent_of_relay: f64,
    max_kb_per_event: f64,
}

const CASES: [Case; 2] = [
    Case {
        fan_out: 1,
        min_percent_of_relay: 50.0,
        max_kb_per_event: 1.9,
    },
    Case {
        fan_out: 10,
        min_percent_of_relay: 70.0,
        max_kb_per_event: 4.0,
    },
];

/// How long an idle server is left to settle before its memory is read.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for case in CASES {
        measure_case(options, case, table)?;
    }

    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    sleep(SETTLING_TIME);
    let idle_memory = Samples::single(server.peak_memory_mib()?);
    table.add_at_most("Memory when idle", &idle_memory, "MiB", 25.0);
    Ok(())
}

fn measure_case(options: &Options, case: Case, table: &mut Table) -> Result<()> {
    let fan_out = case.fan_out;
    let load = Load::lasting(
        options.run_length(),
        Organizations::single("fresh", fan_out),
    );

    let mut throughput = Throughput::default();
    let mut memory = Samples::default();
    let mut kb_per_event = Samples::default();
    for _ in 0..options.runs {
        let harness = Harness::new()?;
        let mut installation = Installation::on_sqlite(options)?;
        throughput.add_relay_run(&harness, load)?;

        let server = installation.start(&[])?;
        harness.subscribe(&server, load.organizations, Behavior::Ok)?;
        let events = throughput.add_server_run(&harness, &server, load)?;
        memory.push(server.peak_memory_mib()?);

        server.terminate()?;
        let bytes_per_event = installation.disk_bytes()? as f64 / events as f64;
        kb_per_event.push(bytes_per_event / 1000.0);
    }

    let title = format!("Fresh store, fan-out {fan_out}");
    throughput.add_rows(&title, case.min_percent_of_relay, table);

    let title = format!("Memory at full load, fan-out {fan_out}");
    table.add_at_most(&title, &memory, "MiB", 64.0);

    let title = format!("Disk for an event, fan-out {fan_out}");
    table.add_at_most(&title, &kb_per_event, "KB", case.max_kb_per_event);
    Ok(())
}
