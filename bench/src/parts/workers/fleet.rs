//! A fleet is the worker processes of a run, and the logs of all that it has had.

use std::{
    env,
    io::Write,
    net::SocketAddr,
    process::{Child, Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use super::{
    MAX_WAIT,
    log::{self, Entry},
    worker::Assignment,
};
use crate::{api::wait_until, pulling::PullEndpoint};

pub const WORKERS: usize = 8;

pub struct Fleet {
    nodes: Vec<SocketAddr>,
    endpoints: Vec<PullEndpoint>,
    seed: u64,
    /// The living workers, oldest first.
    workers: Vec<Worker>,
    /// A log for each worker that was ever started.
    logs: Vec<NamedTempFile>,
}

/// A running worker, which gets SIGKILL when this value is dropped.
struct Worker {
    child: Child,
    /// The index of its log.
    number: usize,
}

impl Fleet {
    pub fn start(nodes: Vec<SocketAddr>, endpoints: Vec<PullEndpoint>, seed: u64) -> Result<Self> {
        let mut fleet = Self {
            nodes,
            endpoints,
            seed,
            workers: Vec::new(),
            logs: Vec::new(),
        };
        for _ in 0..WORKERS {
            fleet.add_worker()?;
        }
        Ok(fleet)
    }

    fn add_worker(&mut self) -> Result<()> {
        let number = self.logs.len();
        let log = NamedTempFile::new()?;
        let mut nodes = self.nodes.clone();
        nodes.rotate_left(number % self.nodes.len());
        let assignment = Assignment {
            nodes,
            endpoints: self.endpoints.clone(),
            log_path: log.path().into(),
            seed: self.seed.wrapping_add(number as u64),
        };

        let child = Command::new(env::current_exe()?)
            .args(["--worker", &serde_json::to_string(&assignment)?])
            .stdin(Stdio::piped())
            .spawn()?;
        self.workers.push(Worker { child, number });
        self.logs.push(log);
        Ok(())
    }

    /// Kills the worker at `index` once it holds leases of the endpoint, and starts another.
    pub fn replace_in_mid_lease(&mut self, index: usize, endpoint_id: &str) -> Result<()> {
        self.check_alive()?;
        let mut victim = self.workers.remove(index);
        let stdin = victim.child.stdin.as_mut().context("no input")?;
        writeln!(stdin, "{endpoint_id}")?;

        let start = Instant::now();
        let number = victim.number;
        wait_until("a worker held a lease", || {
            victim.check_alive()?;
            ensure!(
                start.elapsed() < MAX_WAIT,
                "worker {number} was handed nothing of `{endpoint_id}` for {MAX_WAIT:?}"
            );
            let entries = log::read(self.logs[number].path())?;
            Ok(entries.iter().any(|entry| matches!(entry, Entry::Stalled)))
        })?;
        drop(victim);
        self.add_worker()
    }

    /// Fails if a worker has ended by itself, as it does when the server answers with an error.
    pub fn check_alive(&mut self) -> Result<()> {
        self.workers.iter_mut().try_for_each(Worker::check_alive)
    }

    /// Kills the workers, and returns the entries of all logs.
    pub fn finish(mut self) -> Result<Vec<Entry>> {
        self.check_alive()?;
        self.workers.clear();

        let mut entries = Vec::new();
        for file in &self.logs {
            entries.extend(log::read(file.path())?);
        }
        Ok(entries)
    }
}

impl Worker {
    fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("worker {} ended with {status}", self.number),
            None => Ok(()),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}
