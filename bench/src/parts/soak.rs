//! Runs the server for a long time with a short retention, bad receivers and restarts, and checks
//! that it neither loses events nor leaks resources.
//!
//! The time is divided into thirds, and each third into steps. All restarts are in the first third.
//! One server process runs through the other two, so that a leak would show as growth between them.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::Method;
use serde_json::json;
use tidings_testbed::{Database, Postgres};

use crate::{
    harness::{Harness, RunningLoad},
    installation::Installation,
    load::{Load, Organizations},
    options::{Backend, Options},
    process::Process,
    receiver::Behavior,
    table::Table,
};

const SERVER_FLAGS: &[&str] = &[
    "--retention",
    "90s",
    "--audit-retention",
    "90s",
    "--timeout",
    "3s",
    "--retry-delays",
    "1s,2s,4s,8s,16s",
];

/// The server's use of resources is read at the end of each step.
const STEP_LENGTH: Duration = Duration::from_secs(10);
/// The faults repeat in a cycle of this many steps.
const STEPS_PER_CYCLE: u64 = 6;
/// The step of each cycle during which the gated endpoints hang.
const GATE_CLOSED_STEP: u64 = 1;
/// The step of each cycle that begins with a restart, in the first third only.
const RESTART_STEP: u64 = 4;

/// How high a resource's peak in the last third may be, as a multiple of its peak in the second.
const MAX_GROWTH: f64 = 1.15;

/// For each load, how its endpoints behave and how many events it publishes per second.
const LOADS: [(Behavior, u32); 4] = [
    (Behavior::Ok, 150),
    (Behavior::Gate, 20),
    (Behavior::Fail, 10),
    (Behavior::Hang, 5),
];

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let postgres = match backend {
        Backend::Postgres => Some(Postgres::start(&[], &[])?),
        Backend::Sqlite => None,
    };
    let database = match &postgres {
        Some(postgres) => Some(postgres.create_database()?),
        None => None,
    };
    let mut installation = match &database {
        Some(database) => Installation::on_postgres(options, database)?,
        None => Installation::on_sqlite(options)?,
    };
    let harness = Harness::new()?;
    let mut server = installation.start(SERVER_FLAGS)?;
    let mut loads = start_loads(&harness, &server)?;

    let start = Instant::now();
    let steps_per_third = (options.minutes * 60 / STEP_LENGTH.as_secs() / 3).max(1);
    let mut restarts: u32 = 0;
    let mut peaks_by_third = [Usage::default(); 3];
    for step in 0..3 * steps_per_third {
        let third = (step / steps_per_third) as usize;
        let step_in_cycle = step % STEPS_PER_CYCLE;

        harness
            .receiver
            .set_gate_open(step_in_cycle != GATE_CLOSED_STEP);
        if third == 0 && step_in_cycle == RESTART_STEP {
            restarts += 1;
            if restarts.is_multiple_of(2) {
                server.terminate()?;
            } else {
                server.kill();
            }
            server = installation.start(SERVER_FLAGS)?;
        }

        let step_end = start + STEP_LENGTH * (step as u32 + 1);
        sleep(step_end.saturating_duration_since(Instant::now()));

        let usage = Usage::read(&server, &installation, database.as_ref())?;
        usage.print(start.elapsed());
        peaks_by_third[third].raise_to(usage);
    }

    let acknowledged = finish_loads(&harness, &mut loads)?;
    let title = format!(
        "{backend}, {} minutes with {restarts} restarts",
        options.minutes
    );
    table.add_with_target(&title, format!("None of {acknowledged} lost"), "None", true);

    let [_, second, last] = peaks_by_third;
    add_growth_row(table, "Memory", " MiB", second.memory_mib, last.memory_mib);
    add_growth_row(
        table,
        "Descriptors",
        "",
        second.descriptors,
        last.descriptors,
    );
    add_growth_row(table, "Files", " MB", second.disk_mb, last.disk_mb);
    Ok(())
}

struct SoakLoad<'a> {
    behavior: Behavior,
    running: RunningLoad<'a>,
}

/// Starts each of [`LOADS`], with events that also go into search, an inbox and the audit log.
fn start_loads<'a>(harness: &'a Harness, server: &Process) -> Result<Vec<SoakLoad<'a>>> {
    let audited = json!({"audit": true});
    harness.call(server, Method::PUT, "/api/event-types/all", "", audited)?;

    let mut loads = Vec::new();
    for (behavior, events_per_second) in LOADS {
        let organizations = Organizations {
            id_prefix: behavior.name(),
            count: 10,
            endpoints_each: 2,
        };
        harness.subscribe(server, organizations, behavior)?;

        let load = Load {
            requests_per_second: Some(events_per_second),
            is_prose: true,
            extra_members: r#""recipients":["u"],"#,
            ..Load::endless(organizations)
        };
        let running = harness.start_load(server, load);
        loads.push(SoakLoad { behavior, running });
    }
    Ok(loads)
}

/// Stops the loads and checks that no acknowledged event was lost. Returns the number of events
/// that it checked.
fn finish_loads(harness: &Harness, loads: &mut [SoakLoad]) -> Result<usize> {
    harness.receiver.set_gate_open(true);
    for load in loads.iter() {
        load.running.stop();
    }

    let mut acknowledged = 0;
    for load in loads {
        // An endpoint that fails still records its deliveries. Only one that hangs never reads
        // them, so its load cannot be checked.
        if load.behavior == Behavior::Hang {
            continue;
        }
        load.running.drain()?;
        acknowledged += load.running.check_nothing_lost()?;
    }
    ensure!(harness.receiver.requests_hung() > 0, "no attempt hung");
    Ok(acknowledged)
}

/// The resources that the server uses.
#[derive(Clone, Copy, Default)]
struct Usage {
    memory_mib: f64,
    descriptors: f64,
    disk_mb: f64,
}

impl Usage {
    fn read(
        server: &Process,
        installation: &Installation,
        database: Option<&Database>,
    ) -> Result<Self> {
        let disk_bytes = match database {
            Some(database) => database
                .query("SELECT pg_database_size(current_database())")?
                .parse()?,
            None => installation.disk_bytes()?,
        };
        Ok(Self {
            memory_mib: server.memory_mib()?,
            descriptors: server.open_descriptors()? as f64,
            disk_mb: disk_bytes as f64 / 1e6,
        })
    }

    fn print(&self, elapsed: Duration) {
        eprintln!(
            "{:>5} s: {:.0} MiB, {} descriptors, {:.0} MB",
            elapsed.as_secs(),
            self.memory_mib,
            self.descriptors,
            self.disk_mb
        );
    }

    /// Keeps the higher of the two figures for each resource.
    fn raise_to(&mut self, other: Self) {
        self.memory_mib = self.memory_mib.max(other.memory_mib);
        self.descriptors = self.descriptors.max(other.descriptors);
        self.disk_mb = self.disk_mb.max(other.disk_mb);
    }
}

/// Adds a row that compares a resource's peaks in the second third and in the last.
fn add_growth_row(table: &mut Table, resource: &str, unit: &str, second: f64, last: f64) {
    let title = format!("{resource}, at most, in the second third and the last");
    let measured = format!("{second:.0}{unit}, then {last:.0}{unit}");
    let is_met = last <= MAX_GROWTH * second;
    table.add_with_target(&title, measured, format!("{MAX_GROWTH} ×"), is_met);
}
