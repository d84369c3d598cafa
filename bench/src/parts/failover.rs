//! Runs three nodes under load while nodes and PostgreSQL stop, die and freeze. It measures how
//! long sending pauses after each fault, and checks that no acknowledged event is lost. If a
//! check fails, it prints a [`postmortem`].

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tidings_testbed::Postgres;

use crate::{
    cluster::{Cluster, PARTITIONS},
    harness::{Harness, RunningLoad},
    installation::Installation,
    load::{Load, Organizations},
    options::Options,
    postmortem,
    receiver::Behavior,
    samples::Samples,
    table::Table,
    timeline::Timeline,
};

const NODE_COUNT: usize = 3;
/// There is one organization in each partition, so that a fault of any node affects some of them.
const ORGANIZATIONS: Organizations = Organizations {
    id_prefix: "shared",
    count: PARTITIONS,
    endpoints_each: 1,
};
/// The rate is lower for a debug build, which could not keep up with more.
const EVENTS_PER_SECOND: u32 = if cfg!(debug_assertions) { 200 } else { 2000 };
/// The number of events that are published after a fault, to see when every organization is served
/// again.
const RECOVERY_EVENTS: usize = 10 * ORGANIZATIONS.count;
/// The target for the pause in sending after a fault.
const TARGET_PAUSE: Duration = Duration::from_secs(15);
/// If none of the new events arrives for this long, the benchmark ends with an error. It is far
/// past the target, so that this happens only if an expired lease did not lead to a takeover.
///
/// The pause itself has no such limit. It includes the time to publish and send those events behind
/// the fault's backlog, which on a busy machine can be a minute although every node is at work.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// By default the first retry comes after 30 s. A single attempt that fails, as one may on a busy
/// machine, would then look like a takeover that never came.
const NODE_FLAGS: &[&str] = &["--retry-delays", "5s,5s,5s,5s"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    TerminateNode,
    KillNode,
    FreezeNode,
    RestartDatabase,
    CrashDatabase,
}

impl Fault {
    const ALL: [Self; 5] = [
        Self::TerminateNode,
        Self::KillNode,
        Self::FreezeNode,
        Self::RestartDatabase,
        Self::CrashDatabase,
    ];

    fn title(self) -> &'static str {
        match self {
            Self::TerminateNode => "SIGTERM to a node",
            Self::KillNode => "`kill -9` of a node",
            Self::FreezeNode => "SIGSTOP of a node, past its lease",
            Self::RestartDatabase => "A restart of PostgreSQL",
            Self::CrashDatabase => "A crash of PostgreSQL",
        }
    }
}

/// The effects of one kind of fault, each time that it was injected.
#[derive(Default)]
struct Effects {
    pause_seconds: Samples,
    duplicates: Samples,
}

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let harness = Harness::new()?;
    let mut run = Run {
        options,
        harness: &harness,
        cluster: Cluster::without_nodes()?,
        timeline: Timeline::default(),
    };

    let result = run.measure(table);
    if let Err(error) = &result {
        run.timeline.note(format!("The run failed: {error:#}"));
        postmortem::print(&run.timeline, &harness.receiver, &run.cluster);
    }
    result
}

fn steady_load(duration: Duration) -> Load {
    Load {
        requests_per_second: Some(EVENTS_PER_SECOND),
        ..Load::lasting(duration, ORGANIZATIONS)
    }
}

struct Run<'a> {
    options: &'a Options,
    harness: &'a Harness,
    cluster: Cluster,
    timeline: Timeline,
}

impl<'a> Run<'a> {
    fn measure(&mut self, table: &mut Table) -> Result<()> {
        self.start_nodes().context("starting the nodes")?;
        self.measure_without_faults(table)
            .context("with no fault")?;
        self.measure_faults(table)
    }

    fn start_nodes(&mut self) -> Result<()> {
        self.timeline.note("The nodes start");
        for _ in 0..NODE_COUNT {
            let installation = Installation::on_postgres(self.options, &self.cluster.database)?;
            self.cluster
                .add_node(installation.with_log()?, NODE_FLAGS)?;
        }
        self.cluster.wait_until_balanced()?;

        let first_node = &self.cluster.nodes[0];
        self.harness
            .subscribe(first_node, ORGANIZATIONS, Behavior::Ok)
    }

    fn start_load(&mut self, nodes: Vec<SocketAddr>, load: Load) -> RunningLoad<'a> {
        let node_count = nodes.len();
        let running = self.harness.start_load_across(nodes, load);
        self.timeline.note(format!(
            "Load {} begins, on {node_count} nodes",
            running.id()
        ));
        running
    }

    fn measure_without_faults(&mut self, table: &mut Table) -> Result<()> {
        let load = steady_load(self.options.run_length());
        let mut running = self.start_load(self.cluster.addresses(), load);
        let acknowledged = running.finish(|ledger| ledger.acknowledged)?;

        let measured = format!("None of {acknowledged} lost or repeated");
        table.add_with_target("Three nodes, with no fault", measured, "None", true);
        Ok(())
    }

    /// Injects each kind of fault once for each run, in random order, under one continuous load.
    fn measure_faults(&mut self, table: &mut Table) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(self.options.seed);
        let mut faults = Fault::ALL.repeat(self.options.runs as usize);
        random.shuffle(&mut faults);

        let mut effects_by_fault = BTreeMap::<Fault, Effects>::new();
        let mut running = self.start_load(self.cluster.addresses(), steady_load(Duration::MAX));
        // Whatever happens, the load is stopped, so that it adds nothing to a postmortem.
        let injected = faults.iter().try_for_each(|&fault| {
            sleep(Duration::from_millis(random.u64(200..1500)));

            let duplicates_before = running.ledger(|ledger| ledger.duplicates.len());
            let victim = random.usize(..NODE_COUNT);
            let pause = self
                .inject_and_recover(fault, victim)
                .context(fault.title())?;
            let duplicates = running.ledger(|ledger| ledger.duplicates.len()) - duplicates_before;

            let effects = effects_by_fault.entry(fault).or_default();
            effects.pause_seconds.push(pause.as_secs_f64());
            effects.duplicates.push(duplicates as f64);
            anyhow::Ok(())
        });
        running.stop();
        injected?;

        self.timeline.note("The faults are over");
        running.drain()?;
        let acknowledged = running
            .check_nothing_lost()
            .with_context(|| format!("load {}, which ran through all faults", running.id()))?;

        for (fault, effects) in effects_by_fault {
            let measured = format!(
                "All sending again after {:.1} s; {} duplicates",
                effects.pause_seconds, effects.duplicates
            );
            let is_met = effects.pause_seconds.max() <= TARGET_PAUSE.as_secs_f64();
            table.add_with_target(fault.title(), measured, "15 s", is_met);
        }
        let title = format!("Those {} faults", faults.len());
        table.add_with_target(&title, format!("None of {acknowledged} lost"), "None", true);
        Ok(())
    }

    /// Injects a fault, measures the pause in sending, and makes the cluster whole again. `victim`
    /// is the index of the node that suffers a node's fault.
    ///
    /// The pause lasts from the node's fault, or from the database's return, until new events have
    /// arrived for all organizations.
    fn inject_and_recover(&mut self, fault: Fault, victim: usize) -> Result<Duration> {
        let mut other_nodes = self.cluster.addresses();
        other_nodes.remove(victim);

        let pause_start = self.inject(fault, victim).context("injecting it")?;

        // A publisher does not repeat a request. Without waiting as it is told, it would use up all
        // of these events in a fifth of a second if the nodes refused them for that long.
        let load = Load {
            obeys_retry_after: true,
            ..Load::of_events(RECOVERY_EVENTS, ORGANIZATIONS)
        };
        let mut new_events = self.start_load(other_nodes, load);
        new_events.drain()?;
        let pause = pause_start.elapsed();
        new_events
            .check_nothing_lost()
            .with_context(|| format!("load {}, which began after it", new_events.id()))?;
        let silence = new_events.ledger(|ledger| ledger.longest_silence(pause_start));
        ensure!(silence <= MAX_SILENCE, "nothing arrived for {silence:.1?}");

        self.timeline
            .note(format!("All are sent to again, after {pause:.1?}"));
        self.undo(fault, victim).context("undoing it")?;
        Ok(pause)
    }

    /// Returns the time from which the pause in sending counts.
    fn inject(&mut self, fault: Fault, victim: usize) -> Result<Instant> {
        let title = fault.title();
        match fault {
            Fault::RestartDatabase | Fault::CrashDatabase => self.timeline.note(title),
            _ => self.timeline.note(format!("{title}: node {victim}")),
        }

        let began = Instant::now();
        let cluster = &mut self.cluster;
        match fault {
            Fault::TerminateNode => cluster.nodes.remove(victim).terminate()?,
            Fault::KillNode => cluster.nodes.remove(victim).kill(),
            Fault::FreezeNode => cluster.nodes[victim].signal("STOP")?,
            Fault::RestartDatabase => return restart_postgres(&mut cluster.postgres, "fast"),
            Fault::CrashDatabase => return restart_postgres(&mut cluster.postgres, "immediate"),
        }
        Ok(began)
    }

    fn undo(&mut self, fault: Fault, victim: usize) -> Result<()> {
        let cluster = &mut self.cluster;
        match fault {
            Fault::TerminateNode | Fault::KillNode => {
                let node = cluster.installations[victim].start(NODE_FLAGS)?;
                cluster.nodes.insert(victim, node);
            }
            Fault::FreezeNode => cluster.nodes[victim].signal("CONT")?,
            Fault::RestartDatabase | Fault::CrashDatabase => {}
        }
        cluster.wait_until_balanced()
    }
}

/// Returns the time at which the database was back.
fn restart_postgres(postgres: &mut Postgres, stop_mode: &str) -> Result<Instant> {
    postgres.stop(stop_mode)?;
    sleep(Duration::from_secs(2));
    postgres.resume()?;
    Ok(Instant::now())
}
