//! Measures the delivery rate and memory of one node on an empty PostgreSQL store.

use anyhow::Result;

use crate::{
    cluster::Cluster,
    harness::Harness,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    samples::Samples,
    table::Table,
    throughput::Throughput,
};

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for (fan_out, min_percent_of_relay) in [(1, 33.0), (10, 55.0)] {
        let organization = Organizations::single("fresh", fan_out);
        let load = Load::lasting(options.run_length(), organization);

        let mut throughput = Throughput::default();
        let mut memory = Samples::default();
        for _ in 0..options.runs {
            let harness = Harness::new()?;
            throughput.add_relay_run(&harness, load)?;

            let cluster = Cluster::start(options, 1)?;
            let node = &cluster.nodes[0];
            harness.subscribe(node, organization, Behavior::Ok)?;
            throughput.add_server_run(&harness, node, load)?;
            memory.push(node.peak_memory_mib()?);
        }

        let title = format!("PostgreSQL, one node, fan-out {fan_out}");
        throughput.add_rows(&title, min_percent_of_relay, table);
        table.add_at_most("That node's memory", &memory, "MiB", 64.0);
    }
    Ok(())
}
