//! Measures the delivery rate and memory on an *aged* store, which is one that already holds many
//! events and endpoints.

use anyhow::Result;

use crate::{
    harness::Harness,
    installation::Installation,
    load::{Load, Organizations},
    metrics,
    options::Options,
    receiver::Behavior,
    samples::Samples,
    table::Table,
    throughput::Throughput,
};

pub const ORGANIZATIONS: Organizations = Organizations {
    id_prefix: "aged",
    count: 1000,
    endpoints_each: 10,
};
/// Batches age the store sooner, and small ones still leave the organizations' events interleaved.
const AGEING_BATCH_SIZE: usize = 25;

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let harness = Harness::new()?;
    let mut installation = Installation::on_sqlite(options)?;
    let server = installation.start(&[])?;
    harness.subscribe(&server, ORGANIZATIONS, Behavior::Ok)?;

    // The store is aged by writing to it, because reading a prepared file would leave the kernel's
    // cache in another state.
    eprintln!("Ageing a store with {} events", options.aged_events);
    let ageing_load = Load {
        to_all_endpoints: false,
        batch_size: AGEING_BATCH_SIZE,
        connections: 16,
        ..Load::of_events(options.aged_events, ORGANIZATIONS)
    };
    harness.measure(&server, ageing_load, |_| ())?;
    metrics::wait_for_search(&server)?;

    for (to_all_endpoints, min_percent_of_relay) in [(false, 40.0), (true, 55.0)] {
        let load = Load {
            to_all_endpoints,
            ..Load::lasting(options.run_length(), ORGANIZATIONS)
        };
        let mut throughput = Throughput::default();
        for _ in 0..options.runs {
            throughput.add_relay_run(&harness, load)?;
            throughput.add_server_run(&harness, &server, load)?;
        }

        let title = format!("Aged store, fan-out {}", load.fan_out());
        throughput.add_rows(&title, min_percent_of_relay, table);
    }

    let memory = Samples::single(server.peak_memory_mib()?);
    table.add_at_most("Memory at full load, aged", &memory, "MiB", 64.0);
    Ok(())
}
