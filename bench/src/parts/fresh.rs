//! Measures the delivery rate, memory and disk use of a server on an empty SQLite store.

use anyhow::Result;

use crate::{
    harness::Harness,
    installation::Installation,
    ledger::Ledger,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    samples::Samples,
    table::{Baseline, Table},
};

struct Case {
    fan_out: u32,
    min_percent_of_relay: f64,
    max_kb_per_event: f64,
}

const CASES: [Case; 2] = [
    Case {
        fan_out: 1,
        min_percent_of_relay: 35.0,
        max_kb_per_event: 1.9,
    },
    Case {
        fan_out: 10,
        min_percent_of_relay: 60.0,
        max_kb_per_event: 4.0,
    },
];

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for case in CASES {
        measure_case(options, case, table)?;
    }
    Ok(())
}

fn measure_case(options: &Options, case: Case, table: &mut Table) -> Result<()> {
    let fan_out = case.fan_out;
    let load = Load::lasting(
        options.run_length(),
        Organizations::single("fresh", fan_out),
    );

    let mut relay_rates = Samples::default();
    let mut rates = Samples::default();
    let mut memory = Samples::default();
    let mut kb_per_event = Samples::default();
    for _ in 0..options.runs {
        let harness = Harness::new()?;
        let mut installation = Installation::on_sqlite(options)?;
        relay_rates.push(harness.measure_relay(load, Ledger::rate)?);

        let server = installation.start(&[])?;
        harness.subscribe(&server, load.organizations, Behavior::Ok)?;
        let (rate, events) =
            harness.measure(&server, load, |ledger| (ledger.rate(), ledger.acknowledged))?;
        rates.push(rate);
        memory.push(server.peak_memory_mib()?);

        server.terminate()?;
        let bytes_per_event = installation.disk_bytes()? as f64 / events as f64;
        kb_per_event.push(bytes_per_event / 1000.0);
    }

    let title = format!("Fresh store, fan-out {fan_out}");
    let relay = Baseline::new("the relay's", &relay_rates);
    table.add_rate(&title, &rates, relay, case.min_percent_of_relay);

    let title = format!("Memory at full load, fan-out {fan_out}");
    table.add_at_most(&title, &memory, "MiB", 64.0);

    let title = format!("Disk for an event, fan-out {fan_out}");
    table.add_at_most(&title, &kb_per_event, "KB", case.max_kb_per_event);
    Ok(())
}
