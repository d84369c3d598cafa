use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    Options,
    load::{Customers, Load},
    nodes::Nodes,
    station::Station,
    table::{Samples, Table},
};

/// One in each partition.
const CUSTOMERS: Customers = Customers {
    name: "shared",
    organizations: 64,
    endpoints_each: 1,
};
/// A debug build could not keep up with more.
const RATE: u32 = if cfg!(debug_assertions) { 200 } else { 2000 };
const TAKEOVER: Duration = Duration::from_secs(15);
/// Far past the target, so that only a takeover that did not come by the lease fails the run.
const GIVING_UP: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Terminate,
    Kill,
    Freeze,
    Restart,
    Crash,
}

impl Fault {
    const ALL: [Self; 5] = [
        Self::Terminate,
        Self::Kill,
        Self::Freeze,
        Self::Restart,
        Self::Crash,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Terminate => "SIGTERM to a node",
            Self::Kill => "`kill -9` of a node",
            Self::Freeze => "SIGSTOP of a node, past its lease",
            Self::Restart => "A restart of PostgreSQL",
            Self::Crash => "A crash of PostgreSQL",
        }
    }
}

pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    let (station, mut nodes) = (Station::new(None)?, Nodes::start(options, 3)?);
    station.subscribe(&nodes.running[0], CUSTOMERS, "ok", None)?;
    let load = Load {
        rate: Some(RATE),
        ..Load::lasting(options.run_length(), CUSTOMERS)
    };
    let calm = station
        .begin_on(nodes.addresses(), load)
        .finish(|ledger| ledger.acknowledged)?;
    table.judged(
        "Three nodes, with no fault",
        format!("None of {calm} lost or repeated"),
        "None",
        true,
    );

    let (mut faults, mut random) = (
        Fault::ALL.repeat(options.runs as usize),
        fastrand::Rng::with_seed(options.seed),
    );
    random.shuffle(&mut faults);
    let mut results = BTreeMap::<Fault, [Samples; 2]>::new();
    let mut running = station.begin_on(
        nodes.addresses(),
        Load {
            duration: Duration::MAX,
            ..load
        },
    );
    for &fault in &faults {
        sleep(Duration::from_millis(random.u64(200..1500)));
        let before = running.ledger(|ledger| ledger.duplicates.len());
        let pause = suffer(&station, &mut nodes, fault, random.usize(..3)).context(fault.name())?;
        ensure!(
            pause <= GIVING_UP,
            "{}: sending paused for {pause:?}",
            fault.name()
        );
        let [pauses, duplicates] = results.entry(fault).or_default();
        pauses.push(pause.as_secs_f64());
        duplicates.push((running.ledger(|ledger| ledger.duplicates.len()) - before) as f64);
    }
    running.stop();
    running.drain()?;
    let acknowledged =
        running.ledger(|ledger| ledger.check_nothing_lost().map(|()| ledger.acknowledged))?;
    for (fault, [pauses, duplicates]) in results {
        let measured = format!("All sending again after {pauses:.1} s; {duplicates} duplicates");
        table.judged(
            fault.name(),
            measured,
            "15 s",
            pauses.quantile(1.0) <= TAKEOVER.as_secs_f64(),
        );
    }
    table.judged(
        &format!("Those {} faults", faults.len()),
        format!("None of {acknowledged} lost"),
        "None",
        true,
    );
    Ok(())
}

/// Returns how long it took, from a node's fault or the database's return, until new events arrived
/// for all.
fn suffer(station: &Station, nodes: &mut Nodes, fault: Fault, victim: usize) -> Result<Duration> {
    let (mut others, mut began) = (nodes.addresses(), Instant::now());
    others.remove(victim);
    match fault {
        Fault::Terminate => nodes.running.remove(victim).terminate()?,
        Fault::Kill => drop(nodes.running.remove(victim)),
        Fault::Freeze => nodes.running[victim].signal("STOP")?,
        Fault::Restart | Fault::Crash => {
            nodes.postgres.stop(if fault == Fault::Crash {
                "immediate"
            } else {
                "fast"
            })?;
            sleep(Duration::from_secs(2));
            nodes.postgres.resume()?;
            began = Instant::now();
        }
    }
    let mut probe = station.begin_on(others, Load::of(640, CUSTOMERS));
    probe.drain()?;
    let pause = began.elapsed();
    probe.ledger(|ledger| ledger.check_nothing_lost())?;

    match fault {
        Fault::Terminate | Fault::Kill => nodes
            .running
            .insert(victim, nodes.installations[victim].start(&[])?),
        Fault::Freeze => nodes.running[victim].signal("CONT")?,
        Fault::Restart | Fault::Crash => {}
    }
    nodes.until_shared()?;
    Ok(pause)
}
