//! Runs three nodes under load while nodes and PostgreSQL stop, die and freeze. It measures how
//! long sending pauses after each fault, and checks that no acknowledged event is lost.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tidings_testbed::Postgres;

use crate::{
    cluster::{Cluster, PARTITIONS},
    harness::Harness,
    load::{Load, Organizations},
    options::Options,
    receiver::Behavior,
    samples::Samples,
    table::Table,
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
/// A longer pause than this ends the benchmark with an error. It is far past the target, so that
/// this happens only if an expired lease did not lead to a takeover.
const MAX_PAUSE: Duration = Duration::from_secs(30);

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
    let mut cluster = Cluster::start(options, NODE_COUNT)?;
    harness.subscribe(&cluster.nodes[0], ORGANIZATIONS, Behavior::Ok)?;

    let load = steady_load(options.run_length());
    let acknowledged = harness
        .start_load_across(cluster.addresses(), load)
        .finish(|ledger| ledger.acknowledged)?;
    let measured = format!("None of {acknowledged} lost or repeated");
    table.add_with_target("Three nodes, with no fault", measured, "None", true);

    measure_faults(options, &harness, &mut cluster, table)
}

fn steady_load(duration: Duration) -> Load {
    Load {
        requests_per_second: Some(EVENTS_PER_SECOND),
        ..Load::lasting(duration, ORGANIZATIONS)
    }
}

/// Injects each kind of fault once for each run, in random order, under one continuous load.
fn measure_faults(
    options: &Options,
    harness: &Harness,
    cluster: &mut Cluster,
    table: &mut Table,
) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(options.seed);
    let mut faults = Fault::ALL.repeat(options.runs as usize);
    random.shuffle(&mut faults);

    let mut effects_by_fault = BTreeMap::<Fault, Effects>::new();
    let mut running = harness.start_load_across(cluster.addresses(), steady_load(Duration::MAX));
    for &fault in &faults {
        sleep(Duration::from_millis(random.u64(200..1500)));

        let duplicates_before = running.ledger(|ledger| ledger.duplicates.len());
        let victim = random.usize(..NODE_COUNT);
        let pause = inject_and_recover(harness, cluster, fault, victim).context(fault.title())?;
        ensure!(
            pause <= MAX_PAUSE,
            "{}: sending paused for {pause:?}",
            fault.title()
        );
        let duplicates = running.ledger(|ledger| ledger.duplicates.len()) - duplicates_before;

        let effects = effects_by_fault.entry(fault).or_default();
        effects.pause_seconds.push(pause.as_secs_f64());
        effects.duplicates.push(duplicates as f64);
    }

    running.stop();
    running.drain()?;
    let acknowledged = running.check_nothing_lost()?;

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

/// Injects a fault, measures the pause in sending, and makes the cluster whole again. `victim` is
/// the index of the node that suffers a node's fault.
///
/// The pause lasts from the node's fault, or from the database's return, until new events have
/// arrived for all organizations.
fn inject_and_recover(
    harness: &Harness,
    cluster: &mut Cluster,
    fault: Fault,
    victim: usize,
) -> Result<Duration> {
    let mut other_nodes = cluster.addresses();
    other_nodes.remove(victim);

    let mut pause_start = Instant::now();
    match fault {
        Fault::TerminateNode => cluster.nodes.remove(victim).terminate()?,
        Fault::KillNode => cluster.nodes.remove(victim).kill(),
        Fault::FreezeNode => cluster.nodes[victim].signal("STOP")?,
        Fault::RestartDatabase => {
            restart_postgres(&mut cluster.postgres, "fast")?;
            pause_start = Instant::now();
        }
        Fault::CrashDatabase => {
            restart_postgres(&mut cluster.postgres, "immediate")?;
            pause_start = Instant::now();
        }
    }

    let load = Load::of_events(RECOVERY_EVENTS, ORGANIZATIONS);
    let mut new_events = harness.start_load_across(other_nodes, load);
    new_events.drain()?;
    let pause = pause_start.elapsed();
    new_events.check_nothing_lost()?;

    match fault {
        Fault::TerminateNode | Fault::KillNode => {
            let node = cluster.installations[victim].start(&[])?;
            cluster.nodes.insert(victim, node);
        }
        Fault::FreezeNode => cluster.nodes[victim].signal("CONT")?,
        Fault::RestartDatabase | Fault::CrashDatabase => {}
    }
    cluster.wait_until_balanced()?;
    Ok(pause)
}

fn restart_postgres(postgres: &mut Postgres, stop_mode: &str) -> Result<()> {
    postgres.stop(stop_mode)?;
    sleep(Duration::from_secs(2));
    postgres.resume()?;
    Ok(())
}
