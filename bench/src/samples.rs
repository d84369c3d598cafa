//! Repeated measurements of one quantity, and their quantiles.

use std::{fmt, time::Instant};

use anyhow::Result;

/// Measurements in ascending order, such as one figure from each run or the latency of each event.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn single(sample: f64) -> Self {
        Self(vec![sample])
    }

    /// Calls `work` `repeats` times, and returns how many milliseconds each call took.
    pub fn time_ms(repeats: usize, mut work: impl FnMut() -> Result<()>) -> Result<Self> {
        let mut times = Self::default();
        for _ in 0..repeats {
            let start = Instant::now();
            work()?;
            times.push(start.elapsed().as_secs_f64() * 1000.0);
        }
        Ok(times)
    }

    pub fn push(&mut self, sample: f64) {
        self.0.push(sample);
        self.0.sort_by(f64::total_cmp);
    }

    /// Returns the smallest sample that `fraction` of the samples do not exceed, or NaN if there
    /// are none.
    fn quantile(&self, fraction: f64) -> f64 {
        let rank = (self.0.len() as f64 * fraction).ceil() as usize;
        let index = rank.saturating_sub(1);
        self.0.get(index).copied().unwrap_or(f64::NAN)
    }

    pub fn min(&self) -> f64 {
        self.quantile(0.0)
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    pub fn p99(&self) -> f64 {
        self.quantile(0.99)
    }

    pub fn max(&self) -> f64 {
        self.quantile(1.0)
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

/// Shows the median and, if there are several samples, their range. The numbers are rounded to
/// whole ones unless the format gives a precision.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        write!(f, "{:.digits$}", self.median())?;
        if self.0.len() > 1 {
            write!(f, " ({:.digits$}–{:.digits$})", self.min(), self.max())?;
        }
        Ok(())
    }
}
