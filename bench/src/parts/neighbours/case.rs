//! A case is one kind of costly work, at a size that is within the server's documented limits.

use anyhow::Result;

use super::{history::History, report::Report, stage::Stage};
use crate::options::Backend;

pub struct Case {
    /// The name by which `--case` chooses it.
    pub name: &'static str,
    /// What the neighbour does, at full size.
    pub title: &'static str,
    pub run: Run,
}

/// A case's function, by the store that it begins with.
#[derive(Clone, Copy)]
pub enum Run {
    OnEmptyStore(fn(&mut Stage, &mut Report) -> Result<()>),
    /// The case has no meaning on SQLite.
    OnEmptyPostgres(fn(&mut Stage, &mut Report) -> Result<()>),
    /// The case leaves the history fit for the next one.
    OnHistory(fn(&mut Stage, &History, &mut Report) -> Result<()>),
    RemovingHistory(fn(&mut Stage, &History, &mut Report) -> Result<()>),
}

impl Case {
    pub fn runs_on(&self, backend: Backend) -> bool {
        backend == Backend::Postgres || !matches!(self.run, Run::OnEmptyPostgres(_))
    }
}
