//! The parts of the benchmark. Each part can be run alone, starts its own servers, and adds a few
//! rows to the table. A *run* is one repetition of a row's measurement.

mod aged;
mod backlog;
mod batches;
mod console;
mod controls;
mod crash;
mod failover;
mod fresh;
mod keys;
mod lasting;
mod latency;
mod neighbours;
mod nodes;
mod payloads;
mod postgres;
mod pull;
mod queries;
mod readers;
mod retention;
mod scale;
mod soak;
mod variants;
mod workers;

use anyhow::Result;

pub use self::workers::run_worker;
use crate::{
    options::{Backend, Options, Part},
    table::Table,
};

/// Runs the parts that `options` selects, and stops at the first that fails.
pub fn run(options: &Options, table: &mut Table) -> Result<()> {
    for part in options.parts_to_run() {
        match part {
            Part::Fresh => fresh::run(options, table)?,
            Part::Variants => variants::run(options, table)?,
            Part::Aged => aged::run(options, table)?,
            Part::Retention => retention::run(options, table)?,
            Part::Latency => on_each_backend(latency::run, options, table)?,
            Part::Backlog => backlog::run(options, table)?,
            Part::Controls => controls::run(options, table)?,
            Part::Pull => on_each_backend(pull::run, options, table)?,
            Part::Batches => on_each_backend(batches::run, options, table)?,
            Part::Keys => on_each_backend(keys::run, options, table)?,
            Part::Workers => on_each_backend(workers::run, options, table)?,
            Part::Crash => crash::run(options, table)?,
            Part::Postgres => postgres::run(options, table)?,
            Part::Nodes => nodes::run(options, table)?,
            Part::Payloads => on_each_backend(payloads::run, options, table)?,
            Part::Readers => on_each_backend(readers::run, options, table)?,
            Part::Queries => on_each_backend(queries::run, options, table)?,
            Part::Lasting => on_each_backend(lasting::run, options, table)?,
            Part::Console => on_each_backend(console::run, options, table)?,
            Part::Failover => failover::run(options, table)?,
            Part::Scale => scale::run(options, table)?,
            Part::Neighbours => neighbours::run(options, table)?,
            Part::Soak => on_each_backend(soak::run, options, table)?,
        }
    }
    Ok(())
}

fn on_each_backend(
    run_part: fn(&Options, Backend, &mut Table) -> Result<()>,
    options: &Options,
    table: &mut Table,
) -> Result<()> {
    for backend in options.backends() {
        run_part(options, backend, table)?;
    }
    Ok(())
}
