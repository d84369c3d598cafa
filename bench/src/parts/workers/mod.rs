//! Runs worker processes on two pull endpoints while events are published, and while workers and
//! nodes get SIGKILL. One of the endpoints is ordered by key. Afterwards, [`checks`] compares the
//! workers' logs with the server's history, and any difference ends the benchmark with an error.

mod checks;
mod fleet;
mod history;
mod log;
mod worker;

use std::{
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

pub use self::worker::run_worker;
use self::{
    checks::{Leases, Repeats},
    fleet::{Fleet, WORKERS},
    log::Entry,
};
use crate::{
    api::{Api, Call, wait_until},
    cluster::Cluster,
    harness::Harness,
    installation::Installation,
    ledger::Ledger,
    load::{Load, Organizations},
    options::{Backend, Options},
    process::Process,
    pulling::PullEndpoint,
    table::Table,
    timeline::Timeline,
};

const ORGANIZATION: Organizations = Organizations::single("worked", 2);
const ORGANIZATION_ID: &str = "worked0";
const PLAIN_ENDPOINT: &str = "plain";
const KEYED_ENDPOINT: &str = "keyed";

/// The rate is lower for a debug build, which would take long to show more deliveries one by one.
const EVENTS_PER_SECOND: u32 = if cfg!(debug_assertions) { 24 } else { 400 };
/// Each key gets two events a second, so several queue behind one whose worker was killed.
const KEYS: usize = EVENTS_PER_SECOND as usize / 2;
/// The shortest delays and the longest schedule that an endpoint can have.
const RETRY_DELAYS_SECONDS: [u32; 20] = [1; 20];
/// How long a killed node stays down.
const DOWNTIME: Duration = Duration::from_millis(500);
/// The longest wait for a worker to be handed a delivery, or for the last deliveries to end.
const MAX_WAIT: Duration = Duration::from_secs(90);
/// The number of lines of each node's log that are printed after a failure.
const LOG_LINES: usize = 40;

#[derive(Clone, Copy)]
enum Fault {
    /// Kills a worker while it holds leases of the endpoint with this id.
    KillWorker(&'static str),
    KillNode,
}

/// The faults of each run. The node dies while the leases of killed workers are still out.
const FAULTS: [Fault; 5] = [
    Fault::KillWorker(KEYED_ENDPOINT),
    Fault::KillWorker(PLAIN_ENDPOINT),
    Fault::KillNode,
    Fault::KillWorker(KEYED_ENDPOINT),
    Fault::KillWorker(PLAIN_ENDPOINT),
];

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let mut run = Run {
        options,
        backend,
        nodes: Vec::new(),
        installations: Vec::new(),
        cluster: None,
        timeline: Timeline::default(),
        workers_killed: 0,
        nodes_killed: 0,
    };
    let result = run.measure(table);
    if result.is_err() {
        run.print_postmortem();
    }
    result.with_context(|| format!("workers on {backend}"))
}

struct Run<'a> {
    options: &'a Options,
    backend: Backend,
    nodes: Vec<Process>,
    /// The installation of each node, in the same order as `nodes`.
    installations: Vec<Installation>,
    /// PostgreSQL without its nodes, which are kept above for both backends alike.
    cluster: Option<Cluster>,
    timeline: Timeline,
    workers_killed: usize,
    nodes_killed: usize,
}

impl Run<'_> {
    fn measure(&mut self, table: &mut Table) -> Result<()> {
        self.start_nodes().context("starting the nodes")?;
        let endpoints = self.create_endpoints()?;
        let addresses: Vec<SocketAddr> = self.nodes.iter().map(|node| node.address).collect();
        let mut fleet = Fleet::start(addresses.clone(), endpoints, self.options.seed)?;

        let harness = Harness::new()?;
        let load = Load {
            subjects: Some(KEYS),
            requests_per_second: Some(EVENTS_PER_SECOND),
            connections: 8,
            ..Load::endless(ORGANIZATION)
        };
        self.timeline.note("The load begins");
        let mut running = harness.start_load_across(addresses, load);
        let injected = self.inject_faults(&mut fleet);
        running.stop();
        injected?;
        running.wait_until_published()?;

        self.timeline.note("The load has ended");
        let have_all_ended = self.wait_for_deliveries(&mut fleet)?;
        self.timeline.note("The checks begin");
        let entries = fleet.finish()?;
        let accepted = running.ledger(Ledger::acknowledged_events);
        ensure!(!accepted.is_empty(), "no event was accepted");
        let repeats = self.check(&accepted, &entries).with_context(|| {
            if have_all_ended {
                "checking the deliveries".into()
            } else {
                format!("some deliveries had not ended after {MAX_WAIT:?}")
            }
        })?;

        // A run in which the faults had no effect would have shown nothing.
        let is_move = |entry: &&Entry| matches!(entry, Entry::Moved { .. });
        let moves = entries.iter().filter(is_move).count();
        ensure!(repeats.timeouts > 0, "no lease ran out");
        ensure!(
            moves > 0 || self.nodes.len() == 1,
            "no worker moved to another node"
        );

        let title = format!(
            "{}, {WORKERS} worker processes, with `kill -9` of {} workers and {} of the nodes",
            self.backend, self.workers_killed, self.nodes_killed
        );
        let measured = format!(
            "All {} events succeeded on both endpoints; {} timeouts ({} unseen by workers) and {} \
             rejections, all in history; {moves} moves between nodes",
            accepted.len(),
            repeats.timeouts,
            repeats.unseen,
            repeats.rejections
        );
        let target = "None lost, held twice or out of order";
        table.add_with_target(&title, measured, target, true);
        Ok(())
    }

    fn start_nodes(&mut self) -> Result<()> {
        self.timeline.note("The nodes start");
        let node_count = match self.backend {
            Backend::Sqlite => 1,
            Backend::Postgres => {
                self.cluster = Some(Cluster::without_nodes()?);
                2
            }
        };
        let database = self.cluster.as_ref().map(|cluster| &cluster.database);
        for _ in 0..node_count {
            let mut installation = Installation::new(self.options, database)?.with_log()?;
            // The installation is kept even if it does not start, since its log says why.
            let started = installation.start(&[]);
            self.installations.push(installation);
            self.nodes.push(started?);
        }
        Ok(())
    }

    fn create_endpoints(&self) -> Result<Vec<PullEndpoint>> {
        let node = &self.nodes[0];
        let path = format!("/api/organizations/{ORGANIZATION_ID}");
        Api::of(node).call(Call::put(ORGANIZATION_ID, path, &json!({})))?;

        let retry = json!({"delaysSeconds": RETRY_DELAYS_SECONDS});
        let plain = json!({"retry": retry});
        let keyed = json!({"retry": retry, "orderBy": "subject"});
        Ok(vec![
            PullEndpoint::create(node, ORGANIZATION_ID, PLAIN_ENDPOINT, plain)?,
            PullEndpoint::create(node, ORGANIZATION_ID, KEYED_ENDPOINT, keyed)?,
        ])
    }

    /// Injects [`FAULTS`] once for each run, at random moments over about the length of a run.
    fn inject_faults(&mut self, fleet: &mut Fleet) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(self.options.seed);
        let mean_gap = self.options.run_length() / FAULTS.len() as u32;

        for fault in FAULTS.repeat(self.options.runs as usize) {
            sleep(mean_gap.mul_f64(0.5 + random.f64()));
            match fault {
                Fault::KillWorker(endpoint_id) => {
                    fleet.replace_in_mid_lease(random.usize(..WORKERS), endpoint_id)?;
                    self.workers_killed += 1;
                    self.timeline
                        .note(format!("A worker was killed on `{endpoint_id}`"));
                }
                Fault::KillNode => self.kill_and_restart_node()?,
            }
        }
        Ok(())
    }

    /// The nodes take turns, because the workers have left the one that was killed last.
    fn kill_and_restart_node(&mut self) -> Result<()> {
        let victim = self.nodes_killed % self.nodes.len();
        self.timeline.note(format!("Node {victim} is killed"));
        self.nodes.remove(victim).kill();
        self.nodes_killed += 1;

        sleep(DOWNTIME);
        let node = self.installations[victim].start(&[])?;
        self.nodes.insert(victim, node);
        self.timeline.note(format!("Node {victim} is back"));
        Ok(())
    }

    /// Returns whether all deliveries ended within [`MAX_WAIT`].
    fn wait_for_deliveries(&self, fleet: &mut Fleet) -> Result<bool> {
        let api = Api::of(&self.nodes[0]);
        let start = Instant::now();
        let mut have_all_ended = false;
        wait_until("all deliveries had ended", || {
            fleet.check_alive()?;
            have_all_ended = history::have_all_ended(api, KEYED_ENDPOINT)?
                && history::have_all_ended(api, PLAIN_ENDPOINT)?;
            Ok(have_all_ended || start.elapsed() >= MAX_WAIT)
        })?;
        Ok(have_all_ended)
    }

    /// `accepted` has the numbers of the events that the server acknowledged.
    fn check(&self, accepted: &[usize], entries: &[Entry]) -> Result<Repeats> {
        let api = Api::of(&self.nodes[0]);
        let plain = history::read(api, PLAIN_ENDPOINT)?;
        let keyed = history::read(api, KEYED_ENDPOINT)?;
        let leases = Leases::from_logs(entries)?;

        let mut repeats = Repeats::default();
        for (endpoint_id, deliveries) in [(PLAIN_ENDPOINT, &plain), (KEYED_ENDPOINT, &keyed)] {
            let context = || format!("the endpoint `{endpoint_id}`");
            checks::check_one_delivery_each(accepted, deliveries).with_context(context)?;
            for delivery in deliveries {
                leases
                    .check_delivery(delivery, &mut repeats)
                    .with_context(context)?;
            }
        }
        leases.check_all_known(plain.iter().chain(&keyed))?;
        leases.check_key_order(&keyed, KEYS)?;
        Ok(repeats)
    }

    fn print_postmortem(&self) {
        eprintln!("The run's steps:\n{}", self.timeline);
        for (number, installation) in self.installations.iter().enumerate() {
            let log = installation.log().unwrap_or_else(|error| error.to_string());
            let lines: Vec<_> = log.lines().collect();
            let last_lines = &lines[lines.len().saturating_sub(LOG_LINES)..];
            eprintln!("The end of node {number}'s log:\n{}", last_lines.join("\n"));
        }
    }
}
