//! A cluster is one or more servers, called nodes, that share a throwaway PostgreSQL database.

use std::{
    fs,
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tidings_testbed::{Database, Postgres};

use crate::{
    installation::Installation,
    options::Options,
    process::{CLOCK_TICK, Process, cpu_ticks},
};

/// The number of partitions into which the nodes divide the organizations that they send for.
pub const PARTITIONS: usize = 64;
const BALANCE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub nodes: Vec<Process>,
    /// The installation of each node, in the same order as `nodes`.
    pub installations: Vec<Installation>,
    pub database: Database,
    pub postgres: Postgres,
}

impl Cluster {
    /// Starts PostgreSQL and the nodes.
    pub fn start(options: &Options, node_count: usize) -> Result<Self> {
        let mut cluster = Self::without_nodes()?;
        for _ in 0..node_count {
            let installation = Installation::on_postgres(options, &cluster.database)?;
            cluster.add_node(installation, &[])?;
        }
        cluster.wait_until_balanced()?;
        Ok(cluster)
    }

    /// Starts PostgreSQL alone.
    pub fn without_nodes() -> Result<Self> {
        let postgres = start_postgres()?;
        let database = postgres.create_database()?;

        Ok(Self {
            nodes: Vec::new(),
            installations: Vec::new(),
            database,
            postgres,
        })
    }

    /// Starts a node. Its installation is kept even if it does not start, since its log says why.
    pub fn add_node(&mut self, mut installation: Installation, flags: &[&str]) -> Result<()> {
        let started = installation.start(flags);
        self.installations.push(installation);
        self.nodes.push(started?);
        Ok(())
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| node.address).collect()
    }

    /// Waits until each node holds its share of the partitions, and so does its share of the
    /// sending.
    pub fn wait_until_balanced(&self) -> Result<()> {
        let node_count = self.nodes.len();
        let fair_share = PARTITIONS / node_count;
        let sql = format!(
            "SELECT COUNT(*) FROM nodes
             WHERE bit_count(partitions::bit(64)) >= {fair_share} AND expires_at > now()"
        );

        let start = Instant::now();
        while self.database.query(&sql)? != node_count.to_string() {
            ensure!(
                start.elapsed() < BALANCE_TIMEOUT,
                "the nodes did not share the sending out"
            );
            sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Returns the processor time that PostgreSQL's processes have used so far, including those
    /// that have ended.
    pub fn database_cpu_time(&self) -> Result<Duration> {
        let parent = self
            .postgres
            .process_id()
            .context("PostgreSQL is not running")?;
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"))?;

        let child_ticks: u32 = children.split_whitespace().filter_map(cpu_ticks).sum();
        let parent_ticks = cpu_ticks(&parent.to_string()).unwrap_or(0);
        Ok(CLOCK_TICK * (child_ticks + parent_ticks))
    }
}

/// Starts PostgreSQL, which has its default settings except for the two that anyone would raise.
pub fn start_postgres() -> Result<Postgres> {
    let settings = ["shared_buffers=512MB", "max_wal_size=4GB"];
    Ok(Postgres::start(&settings, &[])?)
}
