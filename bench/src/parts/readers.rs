//! Measures what the readers cost in delivery rate, disk and memory, and how far they lag. The
//! readers are the server's tasks that copy new events into search, the inbox and the audit log.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    deployment::{Deployment, ORGANIZATION},
    harness::Harness,
    load::Load,
    options::{Backend, Options},
    receiver::Behavior,
    samples::Samples,
    table::{Baseline, Table},
};

/// The members that give an event a recipient, an actor and a subject. A load that has them is also
/// audited, so that every reader has work to do for its events.
const INBOX_AND_AUDIT_MEMBERS: &str = r#""recipients":["u"],"actor":{"id":"a"},"subject":"s","#;

#[derive(Clone, Copy, PartialEq)]
enum Readers {
    Enabled,
    Disabled,
}

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let plain = Load::lasting(options.run_length(), ORGANIZATION);
    let audited = Load {
        extra_members: INBOX_AND_AUDIT_MEMBERS,
        ..plain
    };
    let audited_prose = Load {
        is_prose: true,
        ..audited
    };
    for (description, load) in [
        ("the usual events", plain),
        ("each also audited and in an inbox", audited),
        ("those, with 170 words each", audited_prose),
    ] {
        measure_cost(options, backend, load, description, table)?;
    }

    let steady = Load {
        requests_per_second: Some(1000),
        ..audited_prose
    };
    let mut lag_seconds = Samples::default();
    for _ in 0..options.runs {
        let lag = longest_lag(options, backend, steady)?;
        lag_seconds.push(lag.as_secs_f64());
    }
    let title = format!(
        "{backend}, 1,000 of the last a second: the longest time to search, inbox and audit"
    );
    table.add_at_most(&title, &lag_seconds, "s", 1.0);
    Ok(())
}

/// Adds the rows that compare `load` with the readers and without them.
fn measure_cost(
    options: &Options,
    backend: Backend,
    load: Load,
    description: &str,
    table: &mut Table,
) -> Result<()> {
    let mut without_readers = Measurements::default();
    let mut with_readers = Measurements::default();
    for _ in 0..options.runs {
        without_readers.add_run(options, backend, load, Readers::Disabled)?;
        with_readers.add_run(options, backend, load, Readers::Enabled)?;
    }

    let baseline = Baseline::new("the rate without readers,", &without_readers.delivery_rate);
    let title = format!("{backend}, {description}");
    table.add_rate(&title, &with_readers.delivery_rate, baseline, 80.0);

    let title = "The same, until the readers have caught up";
    table.add_rate(title, &with_readers.caught_up_rate, baseline, 50.0);

    let total_kb = with_readers.bytes_per_event.median() / 1000.0;
    let base_kb = without_readers.bytes_per_event.median() / 1000.0;
    let added_kb = total_kb - base_kb;
    let memory = with_readers.memory;
    let measured = format!("{added_kb:.2} KB to {base_kb:.2}; {memory} MiB");
    table.add("Disk that they add to an event, and memory", measured);
    Ok(())
}

/// The figures from each run of one load.
#[derive(Default)]
struct Measurements {
    delivery_rate: Samples,
    /// Events per second, counting the time until the readers have every event.
    caught_up_rate: Samples,
    bytes_per_event: Samples,
    /// The server's peak memory, in MiB.
    memory: Samples,
}

impl Measurements {
    /// Runs `load` on a new server, and adds its figures.
    fn add_run(
        &mut self,
        options: &Options,
        backend: Backend,
        load: Load,
        readers: Readers,
    ) -> Result<()> {
        let (harness, mut deployment) = set_up(options, backend, load)?;
        if readers == Readers::Disabled {
            deployment.disable_readers()?;
        }

        let bytes_before = deployment.database_bytes()?;
        let start = Instant::now();
        let (rate, events) = harness.measure(deployment.server(), load, |ledger| {
            (ledger.rate(), ledger.acknowledged as f64)
        })?;
        if readers == Readers::Enabled {
            deployment.wait_for_readers()?;
        }
        let seconds = start.elapsed().as_secs_f64();
        let added_bytes = deployment.database_bytes()? - bytes_before;

        self.delivery_rate.push(rate);
        self.caught_up_rate.push(events / seconds);
        self.bytes_per_event.push(added_bytes / events);
        self.memory.push(deployment.server().peak_memory_mib()?);
        Ok(())
    }
}

/// Returns the longest time that an event took to reach every reader while `load` was running.
fn longest_lag(options: &Options, backend: Backend, load: Load) -> Result<Duration> {
    let (harness, mut deployment) = set_up(options, backend, load)?;
    let mut running = harness.start_load(deployment.server(), load);

    let start = Instant::now();
    let mut longest = Duration::ZERO;
    while start.elapsed() < load.duration {
        let lag = deployment.wait_for_readers()?;
        longest = longest.max(lag);
        sleep(Duration::from_millis(fastrand::u64(..50)));
    }

    running.finish(|_| ())?;
    Ok(longest)
}

/// Starts a harness and a server that are ready for `load`.
fn set_up(options: &Options, backend: Backend, load: Load) -> Result<(Harness, Deployment)> {
    let harness = Harness::new()?;
    let mut deployment = Deployment::start(options, backend)?;
    harness.subscribe(deployment.server(), load.organizations, Behavior::Ok)?;
    if load.extra_members == INBOX_AND_AUDIT_MEMBERS {
        deployment.enable_audit("all")?;
    }
    Ok((harness, deployment))
}
