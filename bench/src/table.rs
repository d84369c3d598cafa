//! The Markdown table of results. A row has a title and a measurement, and may have a target. A
//! missed target is marked in its row and is not an error.

use std::fmt;

use crate::samples::Samples;

/// The measurements that a row is compared with.
#[derive(Clone, Copy)]
pub struct Baseline<'a> {
    /// The words that come before the baseline's figure in the row, such as "the relay's".
    label: &'a str,
    samples: &'a Samples,
}

impl<'a> Baseline<'a> {
    pub fn new(label: &'a str, samples: &'a Samples) -> Self {
        Self { label, samples }
    }
}

#[derive(Default)]
pub struct Table {
    rows: Vec<String>,
}

impl Table {
    /// Adds a row that has no target.
    pub fn add(&mut self, title: &str, measured: impl fmt::Display) {
        self.push_row(format!("| {title} | {measured} | | |"));
    }

    pub fn add_with_target(
        &mut self,
        title: &str,
        measured: impl fmt::Display,
        target: impl fmt::Display,
        is_met: bool,
    ) {
        let verdict = if is_met { "yes" } else { "**no**" };
        self.push_row(format!("| {title} | {measured} | {target} | {verdict} |"));
    }

    /// Adds a rate whose median should be at least `min_percent` of the baseline's.
    pub fn add_rate(&mut self, title: &str, rate: &Samples, baseline: Baseline, min_percent: f64) {
        let Baseline { label, samples } = baseline;
        let percent = 100.0 * rate.median() / samples.median();

        let measured = format!("{rate}/s: {percent:.0}% of {label} {samples}");
        let target = format!("{min_percent}%");
        self.add_with_target(title, measured, target, percent >= min_percent);
    }

    /// Adds a rate whose median should be at least `min_ratio` times the baseline's.
    pub fn add_speedup(&mut self, title: &str, rate: &Samples, baseline: Baseline, min_ratio: f64) {
        let Baseline { label, samples } = baseline;
        let ratio = rate.median() / samples.median();

        let measured = format!("{rate}/s: {ratio:.1} × {label} {samples}");
        let target = format!("{min_ratio} ×");
        self.add_with_target(title, measured, target, ratio >= min_ratio);
    }

    /// Adds a latency whose median should be at most `max_ratio` times the baseline's.
    pub fn add_latency(
        &mut self,
        title: &str,
        latency_ms: &Samples,
        baseline: Baseline,
        max_ratio: f64,
    ) {
        let Baseline { label, samples } = baseline;
        let ratio = latency_ms.median() / samples.median();

        let measured = format!("{latency_ms:.2} ms: {ratio:.1} × {label} {samples:.2}");
        let target = format!("{max_ratio} ×");
        self.add_with_target(title, measured, target, ratio <= max_ratio);
    }

    /// Adds a quantity whose median should be at most `max`.
    pub fn add_at_most(&mut self, title: &str, samples: &Samples, unit: &str, max: f64) {
        let digits = if max < 10.0 { 2 } else { 0 };
        let measured = format!("{samples:.digits$} {unit}");
        let target = format!("{max} {unit}");
        self.add_with_target(title, measured, target, samples.median() <= max);
    }

    /// Stores a row, and prints it at once to standard error to show progress.
    fn push_row(&mut self, row: String) {
        eprintln!("{row}");
        self.rows.push(row);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f)?;
        writeln!(f, "| Row | Median (range) | Target | Met |")?;
        writeln!(f, "| --- | --- | --- | --- |")?;
        writeln!(f, "{}", self.rows.join("\n"))
    }
}
