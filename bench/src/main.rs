//! Measures the built server through its public API, on loopback, beside a relay that stores
//! nothing.
//!
//! Every delivery's signature is verified. A loss, a bad signature or a duplicate that no crash
//! explains ends the run with an error; a missed target of speed or memory is only marked.

mod client;
mod ledger;
mod load;
mod nodes;
mod parts;
mod process;
mod prose;
mod receiver;
mod relay;
mod site;
mod station;
mod table;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SECRET: &str = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
const OPERATOR_KEY: &str = "the-benchmarks-operator-key";

/// Measures Tidings, and prints a table of medians and ranges
#[derive(Parser)]
struct Options {
    /// The parts to run [default: all but soak]
    parts: Vec<Part>,
    /// Runs for each row
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The length of a run
    #[arg(long, default_value_t = 8)]
    seconds: u64,
    /// Events in the aged store, and in the backlog
    #[arg(long, default_value_t = 1_000_000)]
    events: usize,
    /// How often the server is killed
    #[arg(long, default_value_t = 100)]
    kills: u32,
    /// The length of the soak
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Of the moments and order of faults
    #[arg(long, default_value_t = 7)]
    seed: u64,
    /// Where stores are made. It must be on a real disk, with 5 GB free [default: beside the
    /// server]
    #[arg(long)]
    directory: Option<PathBuf>,
    /// The server to measure [default: the one built beside this program]
    #[arg(long)]
    server: Option<PathBuf>,
    /// For the parts that run on both databases
    #[arg(long)]
    only: Option<site::On>,
    /// Be the relay, to these URLs
    #[arg(long, hide = true, num_args = 1..)]
    relay: Vec<http::Uri>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Deliveries a second, memory and disk on an empty store
    Fresh,
    /// HTTPS receivers, batches, and a slow receiver
    Variants,
    /// Deliveries a second on a store with many events and endpoints, also while retention removes
    /// them
    Aged,
    /// Publish to arrival: alone, beside hanging endpoints, and beside a draining backlog
    Latency,
    /// Memory when idle, and with large events to hanging endpoints
    Memory,
    /// Order, a rate limit, a filter, and a long replay
    Controls,
    /// kill -9 and SIGTERM under load
    Crash,
    /// Deliveries a second and their cost on PostgreSQL, with one node and with two
    Postgres,
    /// What search, the inbox and the audit log cost, and how soon they have an event, on both
    /// databases
    Readers,
    /// Pages, search and the unread count in a long stream, and many open streams, on both
    /// databases
    Queries,
    /// The console's pages with a long history and a large backlog, on both databases
    Console,
    /// Three nodes under load, while nodes and PostgreSQL stop, die and freeze
    Failover,
    /// Time and memory at ten and a hundred times an event, a batch and the endpoints
    Scale,
    /// One organization's flood, beside another that is quiet
    Overload,
    /// A long run with a short retention, bad receivers and restarts, on both databases
    Soak,
}

impl Options {
    fn databases(&self) -> impl Iterator<Item = site::On> {
        site::On::value_variants()
            .iter()
            .copied()
            .filter(|&on| self.only.is_none_or(|only| only == on))
    }
    fn run_length(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    rlimit::increase_nofile_limit(32_768)?;
    if !options.relay.is_empty() {
        return relay::run(options.relay);
    }
    let mut table = table::Table::default();
    let usual = Vec::from_iter(
        Part::value_variants()
            .iter()
            .copied()
            .filter(|&part| part != Part::Soak),
    );
    let chosen = if options.parts.is_empty() {
        &usual
    } else {
        &options.parts
    };
    let result = chosen.iter().try_for_each(|part| match part {
        Part::Fresh => parts::fresh::run(&options, &mut table),
        Part::Variants => parts::variants::run(&options, &mut table),
        Part::Aged => parts::aged::run(&options, &mut table),
        Part::Latency => parts::latency::run(&options, &mut table),
        Part::Memory => parts::memory::run(&options, &mut table),
        Part::Controls => parts::controls::run(&options, &mut table),
        Part::Crash => parts::crash::run(&options, &mut table),
        Part::Postgres => parts::postgres::run(&options, &mut table),
        Part::Readers => options
            .databases()
            .try_for_each(|on| parts::readers::run(&options, on, &mut table)),
        Part::Queries => options
            .databases()
            .try_for_each(|on| parts::queries::run(&options, on, &mut table)),
        Part::Console => options
            .databases()
            .try_for_each(|on| parts::console::run(&options, on, &mut table)),
        Part::Scale => parts::scale::run(&options, &mut table),
        Part::Overload => parts::overload::run(&options, &mut table),
        Part::Soak => options
            .databases()
            .try_for_each(|on| parts::soak::run(&options, on, &mut table)),
        Part::Failover => parts::failover::run(&options, &mut table),
    });
    print!("{table}");
    result
}
