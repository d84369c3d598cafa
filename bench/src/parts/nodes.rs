//! Measures the delivery rate, its cost to the database, and latency on PostgreSQL, with one node
//! and with two.

use anyhow::Result;

use crate::{
    cluster::Cluster,
    harness::Harness,
    load::{Load, Organizations},
    options::Options,
    probe::Probe,
    receiver::Behavior,
    samples::Samples,
    table::Table,
};

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for fan_out in [1, 10] {
        measure_rates(options, fan_out, table)?;
    }
    measure_latency(options, table)
}

/// The figures from each run of one load.
#[derive(Default)]
struct Measurements {
    rate: Samples,
    /// The first node's peak memory, in MiB.
    memory: Samples,
    /// The database's processor time for each delivery, in microseconds.
    database_micros: Samples,
}

impl Measurements {
    /// Runs `load` on a new cluster, and adds its figures.
    fn add_run(&mut self, options: &Options, node_count: usize, load: Load) -> Result<()> {
        let harness = Harness::new()?;
        let cluster = Cluster::start(options, node_count)?;
        let first_node = &cluster.nodes[0];
        harness.subscribe(first_node, load.organizations, Behavior::Ok)?;

        let cpu_time_before = cluster.database_cpu_time()?;
        let (rate, deliveries) = harness
            .start_load_across(cluster.addresses(), load)
            .finish(|ledger| (ledger.rate(), ledger.deliveries))?;
        let cpu_time = cluster.database_cpu_time()? - cpu_time_before;
        let micros_per_delivery = cpu_time.as_secs_f64() * 1e6 / deliveries as f64;

        self.rate.push(rate);
        self.database_micros.push(micros_per_delivery);
        self.memory.push(first_node.peak_memory_mib()?);
        Ok(())
    }
}

fn measure_rates(options: &Options, fan_out: u32, table: &mut Table) -> Result<()> {
    let organizations = Organizations {
        id_prefix: "spread",
        count: 100,
        endpoints_each: fan_out,
    };
    let load = Load::lasting(options.run_length(), organizations);

    let mut on_one_node = Measurements::default();
    let mut on_two_nodes = Measurements::default();
    for _ in 0..options.runs {
        on_one_node.add_run(options, 1, load)?;
        on_two_nodes.add_run(options, 2, load)?;
    }

    for (nodes, spread) in [("one node", on_one_node), ("two nodes", on_two_nodes)] {
        let title = format!("100 organizations on {nodes}, fan-out {fan_out}");
        let measured = format!(
            "{}/s, {} µs of database time each; a node has {} MiB",
            spread.rate, spread.database_micros, spread.memory
        );
        table.add(&title, measured);
    }
    Ok(())
}

/// Measures latency once through each of two nodes. Only one of them sends for the probe's
/// organization, and the faster of the two is taken to be that one.
fn measure_latency(options: &Options, table: &mut Table) -> Result<()> {
    let probe = Probe::new(options)?;
    let cluster = Cluster::start(options, 2)?;
    probe.subscribe(&cluster.nodes[0])?;

    let mut latencies_by_node = Vec::new();
    for node in &cluster.nodes {
        latencies_by_node.push(probe.latencies(node)?);
    }
    latencies_by_node.sort_by(|a, b| a.median().total_cmp(&b.median()));

    let routes = ["the node that sends", "another node"];
    for (route, latencies) in routes.into_iter().zip(latencies_by_node) {
        let title = format!("Publish to arrival at 200 events/s, through {route}");
        let measured = format!(
            "p50 {:.1} ms, p99 {:.1} ms",
            latencies.median(),
            latencies.p99()
        );
        table.add(&title, measured);
    }
    Ok(())
}
