//! Measures the built server through its public API, on loopback, beside a relay that stores
//! nothing.
//!
//! Every delivery's signature is verified. A loss, a bad signature or a duplicate that no crash
//! explains ends the benchmark with an error. A missed target of speed or memory is only marked in
//! the table.
//!
//! The benchmark is divided into [`parts`] that can be run alone. A typical part starts a server
//! from an [`installation`], has a [`harness`] publish a [`load`] to it and receive the deliveries,
//! reads its figures from the load's [`ledger`], and adds rows to the [`table`].

mod api;
mod backlog;
mod client;
mod cluster;
mod credentials;
mod delay;
mod deployment;
mod harness;
mod installation;
mod ledger;
mod load;
mod metrics;
mod options;
mod parts;
mod payloads;
mod postmortem;
mod probe;
mod process;
mod prose;
mod publishers;
mod pulling;
mod receiver;
mod relay;
mod samples;
mod table;
mod throughput;
mod timeline;

use anyhow::Result;
use clap::Parser;

use crate::{options::Options, table::Table};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Some parts hold thousands of connections open, which is more than the usual limit allows.
const MAX_OPEN_FILES: u64 = 32_768;

fn main() -> Result<()> {
    let options = Options::parse();
    rlimit::increase_nofile_limit(MAX_OPEN_FILES)?;

    // The relay and the workers are this same program, which the benchmark starts as child processes.
    if !options.relay.is_empty() {
        return relay::run(options.relay);
    }
    if let Some(assignment) = &options.worker {
        return parts::run_worker(assignment);
    }

    // The table is printed even if a part fails, with the rows that were measured until then.
    let mut table = Table::default();
    let result = parts::run(&options, &mut table);
    print!("{table}");
    result
}
