//! Several servers on a PostgreSQL of their own.

use std::{
    fs,
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tidings_testbed::{Database, Postgres};

use crate::{
    Options,
    process::{Installation, Process},
};

/// Of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub struct Nodes {
    pub running: Vec<Process>,
    pub installations: Vec<Installation>,
    pub database: Database,
    pub postgres: Postgres,
}

impl Nodes {
    /// PostgreSQL has its default settings, but for the two that anyone would raise.
    pub fn start(options: &Options, count: usize) -> Result<Self> {
        let postgres = Postgres::start(&["shared_buffers=512MB", "max_wal_size=4GB"], &[])?;
        let database = postgres.database()?;
        let mut installations = (0..count)
            .map(|_| Installation::node(options, &database))
            .collect::<Result<Vec<_>>>()?;
        let running = installations
            .iter_mut()
            .map(|installation| installation.start(&[]))
            .collect::<Result<_>>()?;
        let nodes = Self {
            running,
            installations,
            database,
            postgres,
        };
        nodes.until_shared().map(|()| nodes)
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.running.iter().map(|node| node.address).collect()
    }

    /// Until each node has its share of the sending.
    pub fn until_shared(&self) -> Result<()> {
        let (count, start) = (self.running.len(), Instant::now());
        let sql = format!(
            "SELECT COUNT(*) FROM nodes WHERE bit_count(partitions::bit(64)) >= {}",
            64 / count
        );
        while self.database.query(&sql)? != count.to_string() {
            ensure!(
                start.elapsed() < Duration::from_secs(30),
                "the nodes did not share the sending out"
            );
            sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// The processor time of all of PostgreSQL's processes so far, those that have ended too.
    pub fn database_time(&self) -> Result<Duration> {
        let parent = self
            .postgres
            .process_id()
            .context("PostgreSQL is not running")?;
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))?;
        let ticks = |id: &str| -> Option<u32> {
            let status = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
            status
                .rsplit_once(')')?
                .1
                .split_whitespace()
                .skip(11)
                .take(4)
                .map(|ticks| ticks.parse::<u32>().ok())
                .sum()
        };
        Ok(TICK
            * children
                .split_whitespace()
                .chain([&*parent.to_string()])
                .filter_map(ticks)
                .sum())
    }
}
