//! A report gathers the figures of one case, judges each by its target, and makes them one row of
//! the table. A figure that misses its target is in bold.

use std::{fmt::Display, time::Duration};

use anyhow::{Context, Error, Result};

use super::bystander::Waits;
use crate::{samples::Samples, table::Table};

const MAX_P99_MS: f64 = 100.0;
const MAX_WAIT_MS: f64 = 1000.0;
const MAX_MEMORY_MIB: f64 = 256.0;
/// Where the targets are out of any server's reach, the bystander may wait this many times as long
/// as it does in a baseline.
const MAX_TIMES_BASELINE: f64 = 2.0;

/// What the stage saw while a case's work ran.
pub struct Measurement {
    pub waits: Waits,
    /// The longest that the disk took to flush one block of another file meanwhile.
    pub longest_flush: Duration,
    /// Whether the node kept its lease, or `None` on SQLite, which has none.
    pub kept_lease: Option<bool>,
    /// The server's peak memory, or `None` if the server has ended.
    pub peak_memory_mib: Option<f64>,
    /// How long the work took, or `None` if it failed.
    pub work_time: Option<Duration>,
}

struct Figure {
    text: String,
    is_met: bool,
}

impl Figure {
    fn new(text: impl Display, is_met: bool) -> Self {
        Self {
            text: text.to_string(),
            is_met,
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub measurement: Option<Measurement>,
    baseline: Option<Waits>,
    /// The figures that only this case has.
    notes: Vec<Figure>,
}

impl Report {
    /// Adds a figure that has no target.
    pub fn note(&mut self, text: impl Display) {
        self.notes.push(Figure::new(text, true));
    }

    /// Adds a wait that is held to the same limit as the bystander's longest.
    pub fn note_wait(&mut self, description: &str, wait: Duration) {
        let milliseconds = wait.as_secs_f64() * 1000.0;
        let text = format!("{description} {milliseconds:.0} ms");
        self.notes
            .push(Figure::new(text, milliseconds <= MAX_WAIT_MS));
    }

    /// Judges the bystander's waits by those in `baseline`, wherever that allows more than the
    /// usual targets do.
    pub fn compare_with(&mut self, description: &str, baseline: Self) -> Result<()> {
        let measurement = baseline
            .measurement
            .context("the baseline was not measured")?;
        let figures = measurement.wait_figures(None);
        let texts: Vec<_> = figures.into_iter().map(|figure| figure.text).collect();
        let seconds = measurement.work_time.unwrap_or_default().as_secs_f64();

        self.note(format!(
            "{description}: {}, done in {seconds:.1} s",
            texts.join(", ")
        ));
        self.baseline = Some(measurement.waits);
        Ok(())
    }

    /// Adds the row, with whatever was measured before a `failure`.
    pub fn add_row(self, title: &str, failure: Option<Error>, table: &mut Table) {
        let mut figures = Vec::new();
        if let Some(measurement) = &self.measurement {
            figures.extend(measurement.wait_figures(self.baseline.as_ref()));
            figures.extend(measurement.other_figures());
        }
        figures.extend(self.notes);
        if let Some(error) = failure {
            figures.push(Figure::new(format!("failed: {error:#}"), false));
        }

        let is_met = figures.iter().all(|figure| figure.is_met);
        let texts: Vec<_> = figures.iter().map(cell_text).collect();
        let mut target = format!("p99 {MAX_P99_MS} ms, max {MAX_WAIT_MS} ms");
        if self.baseline.is_some() {
            target += &format!(" or {MAX_TIMES_BASELINE} × those");
        }
        target += &format!("; {MAX_MEMORY_MIB} MiB");
        table.add_with_target(title, texts.join("; "), target, is_met);
    }
}

impl Measurement {
    fn wait_figures(&self, baseline: Option<&Waits>) -> [Figure; 2] {
        let acceptance_baseline = baseline.map(|waits| &waits.acceptance_ms);
        let arrival_baseline = baseline.map(|waits| &waits.arrival_ms);
        [
            wait_figure("accepted", &self.waits.acceptance_ms, acceptance_baseline),
            wait_figure("arrived", &self.waits.arrival_ms, arrival_baseline),
        ]
    }

    fn other_figures(&self) -> Vec<Figure> {
        let Waits {
            refused,
            duplicates,
            ..
        } = self.waits;
        let mut figures = vec![match &self.waits.first_refusal {
            Some(first) => Figure::new(
                format!("{refused} refused, the first with {first:.160}"),
                false,
            ),
            None => Figure::new("none refused", true),
        }];
        if duplicates > 0 {
            figures.push(Figure::new(format!("{duplicates} arrived twice"), false));
        }
        let flush_ms = self.longest_flush.as_millis();
        figures.push(Figure::new(format!("longest flush {flush_ms} ms"), true));
        if let Some(kept_lease) = self.kept_lease {
            let text = if kept_lease {
                "lease kept"
            } else {
                "lease lost"
            };
            figures.push(Figure::new(text, kept_lease));
        }
        figures.push(match self.peak_memory_mib {
            Some(mib) => Figure::new(format!("{mib:.0} MiB"), mib <= MAX_MEMORY_MIB),
            None => Figure::new("the server ended", false),
        });
        if let Some(time) = self.work_time {
            figures.push(Figure::new(
                format!("done in {:.1} s", time.as_secs_f64()),
                true,
            ));
        }
        figures
    }
}

fn wait_figure(stage: &str, times_ms: &Samples, baseline: Option<&Samples>) -> Figure {
    let mut p99_limit = MAX_P99_MS;
    let mut max_limit = MAX_WAIT_MS;
    if let Some(baseline) = baseline {
        p99_limit = p99_limit.max(MAX_TIMES_BASELINE * baseline.p99());
        max_limit = max_limit.max(MAX_TIMES_BASELINE * baseline.max());
    }

    // With no samples these are NaN, which meets no limit.
    let p99 = times_ms.p99();
    let max = times_ms.max();
    let text = format!("{stage} p99 {p99:.0} / max {max:.0} ms");
    Figure::new(text, p99 <= p99_limit && max <= max_limit)
}

/// Returns a figure as Markdown. An error's text may have characters that would end the cell.
fn cell_text(figure: &Figure) -> String {
    let text = figure.text.replace(['\n', '|'], " ");
    if figure.is_met {
        text
    } else {
        format!("**{}**", text.trim())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_wait_or_no_answer_at_all_misses_the_target() {
        let quick = || std::iter::repeat_n(5.0, 500);
        let is_met = |times: Samples| wait_figure("accepted", &times, None).is_met;

        assert!(is_met(quick().chain([900.0]).collect()));
        assert!(!is_met(quick().chain([1100.0]).collect()));
        assert!(!is_met(Samples::default()));
    }

    #[test]
    fn a_slow_baseline_allows_twice_its_own_waits() {
        let baseline = Samples::single(300.0);
        let is_met = |ms| wait_figure("accepted", &Samples::single(ms), Some(&baseline)).is_met;

        assert!(is_met(590.0));
        assert!(!is_met(610.0));
    }
}
