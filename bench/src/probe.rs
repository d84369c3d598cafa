//! A probe is one organization that publishes a light, steady load, in order to measure the time
//! from publish to arrival. It has a harness of its own, so that it can be timed beside a heavy
//! load.

use anyhow::Result;

use crate::{
    harness::Harness,
    installation::Installation,
    ledger::Ledger,
    load::{Load, Organizations},
    options::Options,
    process::Process,
    receiver::Behavior,
    samples::Samples,
};

const EVENTS_PER_SECOND: u32 = 200;

pub struct Probe {
    harness: Harness,
    load: Load,
}

impl Probe {
    pub fn new(options: &Options) -> Result<Self> {
        let load = Load {
            requests_per_second: Some(EVENTS_PER_SECOND),
            ..Load::lasting(options.run_length(), Organizations::single("probe", 1))
        };
        let harness = Harness::new()?;
        Ok(Self { harness, load })
    }

    /// Creates the probe's organization and endpoint on `server`.
    pub fn subscribe(&self, server: &Process) -> Result<()> {
        self.harness
            .subscribe(server, self.load.organizations, Behavior::Ok)
    }

    /// Publishes to `server` for the length of one run, and returns each event's latency in
    /// milliseconds.
    pub fn latencies(&self, server: &Process) -> Result<Samples> {
        self.harness.measure(server, self.load, Ledger::latencies)
    }

    /// Does the same as [`Probe::latencies`] on a newly started relay.
    pub fn relay_latencies(&self) -> Result<Samples> {
        self.harness.measure_relay(self.load, Ledger::latencies)
    }

    /// Starts a server on an empty SQLite store, and subscribes the probe to it.
    pub fn start_server(&self, options: &Options) -> Result<(Installation, Process)> {
        let mut installation = Installation::on_sqlite(options)?;
        let server = installation.start(&[])?;
        self.subscribe(&server)?;
        Ok((installation, server))
    }
}
