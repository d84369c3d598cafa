use anyhow::Result;

use super::relayed;
use crate::{
    Options,
    ledger::Ledger,
    load::{Customers, Load},
    nodes::Nodes,
    station::Station,
    table::{Samples, Table},
};

#[derive(Default)]
struct Runs {
    rate: Samples,
    memory: Samples,
    /// Microseconds of the database's processor time for each delivery.
    cost: Samples,
}

impl Runs {
    fn add(&mut self, options: &Options, count: usize, load: Load) -> Result<()> {
        let (station, nodes) = (Station::new(None)?, Nodes::start(options, count)?);
        station.subscribe(&nodes.running[0], load.customers, "ok", None)?;
        let before = nodes.database_time()?;
        let (rate, deliveries) = station
            .begin_on(nodes.addresses(), load)
            .finish(|ledger| (ledger.rate(), ledger.deliveries))?;
        self.rate.push(rate);
        self.cost
            .push((nodes.database_time()? - before).as_secs_f64() * 1e6 / deliveries as f64);
        self.memory.push(nodes.running[0].peak_memory()?);
        Ok(())
    }
}

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for (fan_out, share) in [(1, 28.0), (10, 45.0)] {
        let (mut relay, [mut fresh, mut one, mut two]) =
            (Samples::default(), <[Runs; 3]>::default());
        let load = Load::lasting(options.run_length(), Customers::one("fresh", fan_out));
        let spread = Load {
            customers: Customers {
                organizations: 100,
                ..load.customers
            },
            ..load
        };
        for _ in 0..options.runs {
            relay.push(relayed(&Station::new(None)?, load, Ledger::rate)?);
            fresh.add(options, 1, load)?;
            one.add(options, 1, spread)?;
            two.add(options, 2, spread)?;
        }
        table.share(
            &format!("PostgreSQL, one node, fan-out {fan_out}"),
            &fresh.rate,
            ("the relay's", &relay),
            share,
        );
        table.at_most("That node's memory", &fresh.memory, "MiB", 64.0);
        for (nodes, Runs { rate, memory, cost }) in [("one node", one), ("two nodes", two)] {
            let measured =
                format!("{rate}/s, {cost} µs of database time each; a node has {memory} MiB");
            table.reported(
                &format!("100 organizations on {nodes}, fan-out {fan_out}"),
                measured,
            );
        }
    }
    latency(options, table)
}

/// One of two nodes holds the organization, so its events come once through each.
fn latency(options: &Options, table: &mut Table) -> Result<()> {
    let (station, nodes) = (Station::new(None)?, Nodes::start(options, 2)?);
    let load = Load {
        rate: Some(200),
        ..Load::lasting(options.run_length(), Customers::one("probe", 1))
    };
    station.subscribe(&nodes.running[0], load.customers, "ok", None)?;
    let mut ways = nodes
        .running
        .iter()
        .map(|node| station.measure(node, load, Ledger::latencies))
        .collect::<Result<Vec<_>>>()?;
    ways.sort_by(|one, other| one.median().total_cmp(&other.median()));
    for (way, latencies) in ["the node that sends", "another node"]
        .into_iter()
        .zip(ways)
    {
        let measured = format!(
            "p50 {:.1} ms, p99 {:.1} ms",
            latencies.median(),
            latencies.quantile(0.99)
        );
        table.reported(
            &format!("Publish to arrival at 200 events/s, through {way}"),
            measured,
        );
    }
    Ok(())
}
