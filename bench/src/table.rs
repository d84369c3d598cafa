//! The results.

use std::fmt;

/// One figure from each run.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    /// The least sample that `share` of them do not exceed.
    pub fn quantile(&self, share: f64) -> f64 {
        self.0
            .get(((self.0.len() as f64 * share).ceil() as usize).saturating_sub(1))
            .copied()
            .unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

/// The median and the range, to the precision given.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (digits, [low, median, high]) = (
            f.precision().unwrap_or(0),
            [0.0, 0.5, 1.0].map(|share| self.quantile(share)),
        );
        write!(f, "{median:.digits$}")?;
        if self.0.len() > 1 {
            write!(f, " ({low:.digits$}–{high:.digits$})")
        } else {
            Ok(())
        }
    }
}

#[derive(Default)]
pub struct Table(Vec<String>);

impl Table {
    pub fn reported(&mut self, row: &str, measured: impl fmt::Display) {
        self.add(format!("| {row} | {measured} | | |"));
    }

    pub fn judged(
        &mut self,
        row: &str,
        measured: impl fmt::Display,
        target: impl fmt::Display,
        holds: bool,
    ) {
        self.add(format!(
            "| {row} | {measured} | {target} | {} |",
            if holds { "yes" } else { "**no**" }
        ));
    }

    /// A rate that is to reach a percentage of another.
    pub fn share(
        &mut self,
        row: &str,
        rate: &Samples,
        (whose, base): (&str, &Samples),
        target: f64,
    ) {
        let share = 100.0 * rate.median() / base.median();
        self.judged(
            row,
            format!("{rate}/s: {share:.0}% of {whose} {base}"),
            format!("{target}%"),
            share >= target,
        );
    }

    /// A time that is to stay within a multiple of another.
    pub fn multiple(
        &mut self,
        row: &str,
        time: &Samples,
        (whose, base): (&str, &Samples),
        target: f64,
    ) {
        let times = time.median() / base.median();
        self.judged(
            row,
            format!("{time:.2} ms: {times:.1} × {whose} {base:.2}"),
            format!("{target} ×"),
            times <= target,
        );
    }

    pub fn at_most(&mut self, row: &str, samples: &Samples, unit: &str, target: f64) {
        let digits = if target < 10.0 { 2 } else { 0 };
        self.judged(
            row,
            format!("{samples:.digits$} {unit}"),
            format!("{target} {unit}"),
            samples.median() <= target,
        );
    }

    fn add(&mut self, line: String) {
        eprintln!("{line}");
        self.0.push(line);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\n| Row | Median (range) | Target | Met |\n| --- | --- | --- | --- |\n{}",
            self.0.join("\n")
        )
    }
}
