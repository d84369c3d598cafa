//! Reads a server's `/metrics`, above all for how far its readers are behind. The *readers* are the
//! server's tasks that copy new events into search, the inbox and the audit log.

use std::time::Instant;

use anyhow::{Context, Result};

use crate::{
    api::{Api, Call, wait_until},
    process::Process,
};

pub const READERS: [&str; 3] = ["search", "inbox", "audit"];

/// The text of one scrape.
pub struct Metrics(String);

impl Metrics {
    pub fn scrape(server: &Process) -> Result<Self> {
        let body = Api::of(server).fetch(Call::get("", "/metrics"))?;
        Ok(Self(String::from_utf8(body.into())?))
    }

    /// Returns the value of a series, which is named with its labels and without `tidings_`.
    pub fn value(&self, series: &str) -> Result<f64> {
        let prefix = format!("tidings_{series} ");
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .with_context(|| format!("the metrics lack {series}"))?;
        Ok(value.parse()?)
    }

    /// Returns the age in seconds of the oldest event that `reader` has yet to take.
    pub fn reader_lag(&self, reader: &str) -> Result<f64> {
        self.value(&format!(r#"reader_lag_seconds{{reader="{reader}"}}"#))
    }
}

/// Waits until every reader has taken all events that were accepted before this call. Others may be
/// published meanwhile.
pub fn wait_for_readers(server: &Process) -> Result<()> {
    wait_for(server, &READERS)
}

/// Does the same for search alone, which is the only reader with work to do for events that have no
/// recipients and are not audited. The others record only every few seconds that they have passed
/// such events, so waiting for them would add idle time to a measurement.
pub fn wait_for_search(server: &Process) -> Result<()> {
    wait_for(server, &["search"])
}

fn wait_for(server: &Process, readers: &[&str]) -> Result<()> {
    let start = Instant::now();
    wait_until("the readers had caught up", || {
        let seconds_waited = start.elapsed().as_secs_f64();
        let metrics = Metrics::scrape(server)?;
        // The gauges are absent while the store is too busy to be read.
        let has_caught_up = |reader| {
            metrics
                .reader_lag(reader)
                .is_ok_and(|lag| lag <= seconds_waited)
        };
        Ok(readers.iter().copied().all(has_caught_up))
    })
}
