//! A stage is the frame of every case: a server on a store of its own, with the neighbour and the
//! bystander, and the means to measure the neighbour's work.

use std::{
    cell::OnceCell,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidings_testbed::{Database, Postgres};

use super::{
    bystander::{Bystander, WARM_UP_TIME, Waits},
    disk::DiskWatch,
    report::{Measurement, Report},
};
use crate::{
    api::{Api, Call, wait_until},
    cluster::{self, PARTITIONS},
    harness::Harness,
    installation::Installation,
    load::Organizations,
    options::{Backend, Options},
    process::Process,
    receiver::Behavior,
};

/// The id of the organization that does the costly work.
pub const NEIGHBOUR: &str = "neighbour0";

/// The bystander is timed for at least this long, so that quick work has some events beside it.
const MIN_MEASURING_TIME: Duration = Duration::from_millis(500);
/// How long the server has to give memory back once the work has ended.
const RELEASE_SECONDS: u64 = 4;
const LOG_LINES_SHOWN: usize = 10;

/// Returns the neighbour in the form that a load needs.
pub fn neighbour_with(endpoints: usize) -> Organizations {
    Organizations::single("neighbour", endpoints as u32)
}

/// One PostgreSQL server for all cases, which starts when the first of them needs it.
#[derive(Default)]
pub struct SharedPostgres(OnceCell<Postgres>);

impl SharedPostgres {
    pub fn create_database(&self) -> Result<Database> {
        let postgres = match self.0.get() {
            Some(postgres) => postgres,
            None => {
                let started = cluster::start_postgres()?;
                self.0.get_or_init(|| started)
            }
        };
        Ok(postgres.create_database()?)
    }
}

pub struct Stage<'a> {
    pub server: Process,
    pub installation: Installation,
    /// The server's store, or `None` on SQLite.
    pub database: Option<Database>,
    pub postgres: &'a SharedPostgres,
    pub api: Api,
    /// Receives the deliveries of every organization but the bystander.
    pub harness: Harness,
    pub bystander: Bystander,
    /// The id of the lease that the server took when it started, or `None` on SQLite.
    lease: Option<String>,
    shrink: u32,
}

impl<'a> Stage<'a> {
    pub fn start(
        options: &Options,
        backend: Backend,
        postgres: &'a SharedPostgres,
    ) -> Result<Self> {
        let database = match backend {
            Backend::Sqlite => None,
            Backend::Postgres => Some(postgres.create_database()?),
        };
        let mut installation = Installation::new(options, database.as_ref())?.with_log()?;
        let server = installation.start(&[])?;

        let stage = Self {
            lease: database.as_ref().map(wait_for_lease).transpose()?,
            api: Api::of(&server),
            harness: Harness::new()?,
            bystander: Bystander::subscribe(&server)?,
            server,
            installation,
            database,
            postgres,
            shrink: options.shrink,
        };
        stage.subscribe(0, Behavior::Ok, |_| json!({}))?;
        Ok(stage)
    }

    /// Stops the server cleanly. [`Stage::resume`] starts the next one.
    pub fn stop(&mut self) -> Result<()> {
        self.server.terminate_in_place()
    }

    /// Starts a server on the same store and at the same address.
    pub fn resume(&mut self, flags: &[&str]) -> Result<()> {
        self.server = self.installation.start(flags)?;
        self.lease = self.database.as_ref().map(wait_for_lease).transpose()?;
        Ok(())
    }

    pub fn restart(&mut self, flags: &[&str]) -> Result<()> {
        self.stop()?;
        self.resume(flags)
    }

    /// Returns a case's size as `--shrink` leaves it, which is at least 1.
    pub fn size(&self, full_size: usize) -> usize {
        full_size.div_ceil(self.shrink as usize)
    }

    /// Returns a case's duration as `--shrink` leaves it.
    pub fn seconds(&self, full_seconds: u64) -> Duration {
        let shrunk = Duration::from_secs(full_seconds) / self.shrink;
        shrunk.max(MIN_MEASURING_TIME)
    }

    /// Gives the neighbour endpoints. `settings` returns further fields for each, by its number.
    pub fn subscribe(
        &self,
        endpoints: usize,
        behavior: Behavior,
        settings: impl Fn(u32) -> Value,
    ) -> Result<()> {
        let neighbour = neighbour_with(endpoints);
        self.harness
            .subscribe_with(&self.server, neighbour, behavior, settings)
    }

    /// Publishes an event of the neighbour's that no endpoint gets, and returns its sequence.
    pub fn publish_marker(&self) -> Result<u64> {
        let marker = Call::publish(NEIGHBOUR, &json!({"type": "marker"}));
        let accepted = self.api.call(marker)?;
        accepted["sequence"].as_u64().context("no sequence")
    }

    /// Returns the number of the neighbour's events that were stored since a marker.
    pub fn events_since(&self, marker: u64) -> Result<usize> {
        Ok((self.publish_marker()? - marker - 1) as usize)
    }

    /// Runs a query for one number on the store. It is for work that the API treats as done while
    /// the server is still at it.
    pub fn query_store(&self, sql: &str) -> Result<i64> {
        match &self.database {
            Some(database) => Ok(database.query(sql)?.parse()?),
            None => self.installation.query_sqlite(sql),
        }
    }

    /// Runs statements on the store. The server must be stopped.
    pub fn change_store(&self, sql: &str) -> Result<()> {
        match &self.database {
            Some(database) => {
                database.query(sql)?;
                // Autovacuum would have seen the rows, had they come over time.
                database.query("ANALYZE")?;
            }
            None => self.installation.open_sqlite()?.execute_batch(sql)?,
        }
        Ok(())
    }

    /// Times the bystander while `work` runs. `work` must return only when the server has finished
    /// what it asked for. The figures go into `report` even if it fails.
    pub fn measure<T>(&self, report: &mut Report, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.measure_after(WARM_UP_TIME, report, work)
    }

    /// Does the same as [`Stage::measure`] for work that the server began when it started, which
    /// leaves the bystander no time to warm up.
    pub fn measure_at_once<T>(
        &self,
        report: &mut Report,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.measure_after(Duration::ZERO, report, work)
    }

    fn measure_after<T>(
        &self,
        warm_up: Duration,
        report: &mut Report,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let load = self.bystander.start(&self.server);
        sleep(warm_up);

        let disk = DiskWatch::start(self.installation.directory())?;
        let start = Instant::now();
        let result = work();
        let work_time = start.elapsed();
        sleep(MIN_MEASURING_TIME.saturating_sub(work_time));

        let waits = Waits::since(start, &load);
        let outstanding = waits.outstanding;
        let lease = self.database.as_ref().map(current_lease).transpose()?;
        report.measurement = Some(Measurement {
            waits,
            longest_flush: disk.finish()?,
            kept_lease: lease.map(|lease| lease == self.lease),
            peak_memory_mib: self.server.peak_memory_mib().ok(),
            work_time: result.is_ok().then_some(work_time),
        });

        let value = result?;
        ensure!(
            outstanding == 0,
            "{outstanding} of the bystander's events got no answer or did not arrive"
        );
        Ok(value)
    }

    /// Does the same as [`Stage::measure`], and reports how much more memory the server holds a few
    /// seconds after the work than it did before.
    pub fn measure_with_memory_kept<T>(
        &self,
        report: &mut Report,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // The bystander publishes before both readings. So the first includes what serving it
        // takes, and the second comes after the allocator, which works only when it is called, has
        // run.
        self.measure(&mut Report::default(), || Ok(()))?;
        let before = self.server.memory_mib()?;

        let value = self.measure(report, work)?;
        self.measure_at_once(&mut Report::default(), || {
            sleep(self.seconds(RELEASE_SECONDS));
            Ok(())
        })?;
        let after = self.server.memory_mib()?;
        report.note(format!("{:.0} MiB kept afterwards", after - before));
        Ok(value)
    }

    /// Prints the end of the server's log, which may explain a failure.
    pub fn print_log(&self) {
        let log = self.installation.log().unwrap_or_default();
        let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
        for line in log.lines().skip(skipped) {
            eprintln!("{line}");
        }
    }
}

/// Returns the id of the lease that holds all partitions, if there is one. A node that loses its
/// lease takes a new one, with another id.
fn current_lease(database: &Database) -> Result<Option<String>> {
    let sql = format!(
        "SELECT id FROM nodes
         WHERE bit_count(partitions::bit(64)) = {PARTITIONS} AND expires_at > now()"
    );
    let id = database.query(&sql)?;
    Ok(Some(id).filter(|id| !id.is_empty()))
}

fn wait_for_lease(database: &Database) -> Result<String> {
    let mut lease = None;
    wait_until("the node held all partitions", || {
        lease = current_lease(database)?;
        Ok(lease.is_some())
    })?;
    lease.context("no lease")
}
