//! Measures a pull endpoint: how soon a waiting worker gets an event, how fast workers drain a
//! backlog, and what idle workers cost.

mod drain;
mod idle;
mod latency;
mod pool;

use anyhow::Result;
use clap::ValueEnum;

use crate::{
    options::{Backend, Options, PullMeasure},
    table::Table,
};

pub fn run(options: &Options, backend: Backend, table: &mut Table) -> Result<()> {
    let measures = match options.pull_measures.as_slice() {
        [] => PullMeasure::value_variants(),
        named => named,
    };
    for measure in measures {
        match measure {
            PullMeasure::Latency => latency::run(options, backend, table)?,
            PullMeasure::Drain => drain::run(options, backend, table)?,
            PullMeasure::Idle => idle::run(options, backend, table)?,
        }
    }
    Ok(())
}
