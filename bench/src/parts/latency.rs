use std::{
    sync::atomic::Ordering::Relaxed,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;

use super::relayed;
use crate::{
    Options,
    ledger::Ledger,
    load::{Customers, Load},
    process::{Installation, Process},
    station::Station,
    table::{Samples, Table},
};

const HANGING: Customers = Customers {
    name: "hanging",
    organizations: 100,
    endpoints_each: 10,
};

/// The p50 and p99 of each run.
#[derive(Default)]
struct Quantiles {
    p50: Samples,
    p99: Samples,
}

impl Quantiles {
    fn push(&mut self, latencies: Samples) {
        self.p50.push(latencies.median());
        self.p99.push(latencies.quantile(0.99));
    }
}

/// A customer who publishes 200 events a second.
pub struct Probe {
    station: Station,
    load: Load,
}

impl Probe {
    pub fn new(options: &Options) -> Result<Self> {
        let load = Load {
            rate: Some(200),
            ..Load::lasting(options.run_length(), Customers::one("probe", 1))
        };
        Ok(Self {
            station: Station::new(None)?,
            load,
        })
    }

    pub fn on_new_server(&self, options: &Options) -> Result<(Installation, Process)> {
        let mut installation = Installation::new(options)?;
        let server = installation.start(&[])?;
        self.station
            .subscribe(&server, self.load.customers, "ok", None)?;
        Ok((installation, server))
    }

    pub fn latencies(&self, server: &Process) -> Result<Samples> {
        self.station.measure(server, self.load, Ledger::latencies)
    }
}

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let probe = Probe::new(options)?;
    let [mut relay, mut quiet, mut beside_hanging] = <[Quantiles; 3]>::default();
    for _ in 0..options.runs {
        relay.push(relayed(&probe.station, probe.load, Ledger::latencies)?);
        let (_installation, server) = probe.on_new_server(options)?;
        quiet.push(probe.latencies(&server)?);
        beside_hanging.push(with_hanging_endpoints(&probe, &server)?);
    }
    table.multiple(
        "Publish to arrival at 200 events/s, p50",
        &quiet.p50,
        ("the relay's", &relay.p50),
        3.0,
    );
    table.multiple(
        "The same, p99",
        &quiet.p99,
        ("the relay's", &relay.p99),
        5.0,
    );
    let row = "p99 beside 1,000 hanging endpoints with 100,000 waiting";
    table.multiple(row, &beside_hanging.p99, ("the quiet", &quiet.p99), 2.0);
    with_backlog(options, &probe, &quiet, table)
}

/// Timed from the first timeout on, while attempts end and others take their place. Before that,
/// nothing happens.
fn with_hanging_endpoints(probe: &Probe, server: &Process) -> Result<Samples> {
    let neighbours = Station::new(None)?;
    neighbours.subscribe(server, HANGING, "hang", None)?;
    let (start, mut load) = (
        Instant::now(),
        neighbours.begin(server, Load::of(10_000, HANGING)),
    );
    load.published()?;
    ensure!(
        load.ledger(|ledger| ledger.missing) == 100_000
            && neighbours.receiver.hung.load(Relaxed) > 0
    );
    sleep(Duration::from_secs(15).saturating_sub(start.elapsed()));
    probe.latencies(server)
}

fn with_backlog(
    options: &Options,
    probe: &Probe,
    quiet: &Quantiles,
    table: &mut Table,
) -> Result<()> {
    let ((mut installation, server), neighbour) =
        (probe.on_new_server(options)?, Station::new(None)?);
    let load = Load {
        batch: 10,
        ..Load::of(options.events, Customers::one("backlog", 1))
    };
    neighbour.subscribe(&server, load.customers, "gate", None)?;
    eprintln!("Making a backlog of {} deliveries", options.events);
    let mut backlog = neighbour.begin(&server, load);
    backlog.published()?;
    let filling_memory = server.peak_memory()?;
    drop(server);

    neighbour.receiver.gate_is_open.store(true, Relaxed);
    let (start, server) = (Instant::now(), installation.start(&[])?);
    neighbour.call(server.address, Method::GET, "/readyz", "", json!({}))?;
    while backlog.ledger(|ledger| ledger.first_arrival.is_none())
        && start.elapsed() < Duration::from_secs(60)
    {
        sleep(Duration::from_millis(1));
    }
    let row = format!(
        "Start with {} waiting, to ready and sending",
        options.events
    );
    table.at_most(
        &row,
        &Samples::from_iter([start.elapsed().as_secs_f64()]),
        "s",
        2.0,
    );

    let mut beside = Quantiles::default();
    for _ in 0..options.runs {
        let latencies = probe.latencies(&server)?;
        // A run that outlasted the backlog was partly quiet.
        if backlog.ledger(|ledger| ledger.missing) > 0 {
            beside.push(latencies);
        }
    }
    backlog.drain()?;
    let rate = backlog.ledger(|ledger| ledger.check_exact().map(|()| ledger.rate_from(start)))?;
    table.multiple(
        &format!("p99 while another organization drains them, at {rate:.0}/s"),
        &beside.p99,
        ("the quiet", &quiet.p99),
        10.0,
    );
    let memory = Samples::from_iter([filling_memory.max(server.peak_memory()?)]);
    table.at_most(
        "Memory while that backlog fills and drains",
        &memory,
        "MiB",
        100.0,
    );
    Ok(())
}
