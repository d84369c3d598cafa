//! The command line. The doc comments on the options and on the parts are the text of `--help`.

use std::{fmt, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};

/// Measures Tidings, and prints a table of medians and ranges
#[derive(Parser)]
pub struct Options {
    /// The parts to run [default: all but soak, and payloads only with --payloads]
    pub parts: Vec<Part>,
    /// Runs for each row
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// The length of a run
    #[arg(long, default_value_t = 8)]
    pub seconds: u64,
    /// Events in the backlog, and in the long history of queries, lasting and console. The
    /// backlogs of pull and batches have a twentieth as many, and the stuck key of keys a tenth
    #[arg(long, default_value_t = 1_000_000)]
    pub events: usize,
    /// Events in the store of aged and retention
    #[arg(long, default_value_t = 500_000)]
    pub aged_events: usize,
    /// The cases of neighbours to run, by name. An unknown name lists them [default: all]
    #[arg(long = "case", value_name = "NAME", value_delimiter = ',')]
    pub cases: Vec<String>,
    /// The measurements of pull to make [default: all]
    #[arg(long = "measure", value_name = "NAME", value_delimiter = ',')]
    pub pull_measures: Vec<PullMeasure>,
    /// Divides the sizes of neighbours' cases. With 100, a debug build can run them
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub shrink: u32,
    /// Real JSON for payloads: a file, or a folder of .json and .jsonl files. A file holds one
    /// payload, one on each line, or an array of payloads or of objects with `examples`
    #[arg(long, value_name = "PATH", required_if_eq("parts", "payloads"))]
    pub payloads: Option<PathBuf>,
    /// How often the server is killed
    #[arg(long, default_value_t = 100)]
    pub kills: u32,
    /// The length of the soak
    #[arg(long, default_value_t = 30)]
    pub minutes: u64,
    /// Of the moments and order of faults
    #[arg(long, default_value_t = 7)]
    pub seed: u64,
    /// Where stores are made. It must be on a real disk, with 5 GB free [default: beside the
    /// server]
    #[arg(long)]
    pub directory: Option<PathBuf>,
    /// The server to measure [default: the one built beside this program]
    #[arg(long)]
    pub server: Option<PathBuf>,
    /// For the parts that run on both databases
    #[arg(long)]
    pub only: Option<Backend>,
    /// Be the relay, to these URLs
    #[arg(long, hide = true, num_args = 1..)]
    pub relay: Vec<http::Uri>,
    /// Be a worker of the part `workers`, with this assignment in JSON
    #[arg(long, hide = true)]
    pub worker: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// Deliveries a second, memory and disk on an empty store
    Fresh,
    /// HTTPS receivers, batches, and a slow receiver
    Variants,
    /// Deliveries a second and memory on a store with many events and endpoints
    Aged,
    /// Deliveries a second and disk while retention removes such a store's events
    Retention,
    /// Publish to arrival on a quiet server, on both databases
    Latency,
    /// Publish to arrival beside hanging endpoints and beside a draining backlog
    Backlog,
    /// Order, a rate limit and a filter
    Controls,
    /// A pull endpoint's latency, its rate beside push, and idle workers, on both databases
    Pull,
    /// Draining a backlog in batches and in single requests, on both databases
    Batches,
    /// Order by key beside total order, and a stuck key, on both databases
    Keys,
    /// Worker processes on pull endpoints, while workers and nodes are killed, on both databases
    Workers,
    /// kill -9 and SIGTERM under load
    Crash,
    /// Deliveries a second and memory on an empty PostgreSQL store
    Postgres,
    /// Deliveries a second, their cost to PostgreSQL, and latency, with one node and with two
    Nodes,
    /// Deliveries a second, search and disk with the real JSON of --payloads, on both databases
    Payloads,
    /// What search, the inbox and the audit log cost, and how soon they have an event, on both
    /// databases
    Readers,
    /// Pages, search and the unread count in a long stream, and many open streams, on both
    /// databases
    Queries,
    /// Importing a long past, and then a large inbox, an erasure and retention beside it, on both databases
    Lasting,
    /// The console's pages with a long history and a large backlog, on both databases
    Console,
    /// Three nodes under load, while nodes and PostgreSQL stop, die and freeze
    Failover,
    /// Time and memory at ten and a hundred times an event, a batch and the endpoints
    Scale,
    /// What one organization's costly work does to another's events, on both databases
    Neighbours,
    /// A long run with a short retention, bad receivers and restarts, on both databases
    Soak,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum PullMeasure {
    Latency,
    Drain,
    Idle,
}

/// The kind of database that a server runs on.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Backend {
    Sqlite,
    Postgres,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
        })
    }
}

impl Options {
    /// Returns the parts that the command line names, or the default ones if it names none.
    pub fn parts_to_run(&self) -> Vec<Part> {
        if !self.parts.is_empty() {
            return self.parts.clone();
        }
        Part::value_variants()
            .iter()
            .copied()
            .filter(|&part| part != Part::Soak)
            .filter(|&part| part != Part::Payloads || self.payloads.is_some())
            .collect()
    }

    /// Returns the backends for a part that can run on both.
    pub fn backends(&self) -> Vec<Backend> {
        match self.only {
            Some(backend) => vec![backend],
            None => Backend::value_variants().to_vec(),
        }
    }

    pub fn run_length(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }
}
