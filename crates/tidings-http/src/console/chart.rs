//! The geometry of a series. It is drawn 100 units high and 10 wide for each step, and stretched to
//! fit.

use askama::Template;
use tidings_operations::endpoints::reports::{Reach, Series, Window};
use tidings_store::{ActivityCounts, BucketWidth};

use super::{frame::Frame, wording};

/// So that one failure among thousands can still be seen.
const LEAST_HEIGHT: f64 = 2.5;

pub struct Bar {
    pub x: usize,
    pub label: String,
    pub counts: ActivityCounts,
    success_height: f64,
    failure_height: f64,
}

/// The least round number at or above `value` whose half is whole.
fn ceiling(value: i64) -> i64 {
    let mut round = (0..18)
        .flat_map(|power| [1, 2, 4, 6, 8].map(|digit| digit * 10_i64.pow(power)))
        .skip(1);
    round.find(|&round| round >= value).unwrap_or(value)
}

pub fn window(frame: &Frame, default: Reach) -> Window {
    let hour = BucketWidth::Hour
        .start_of(frame.now)
        .timestamp()
        .to_zoned_datetime(frame.zone.clone())
        .hour();
    Window {
        reach: frame.query.get("reach").parse().unwrap_or(default),
        hour: hour.unsigned_abs().into(),
    }
}

pub fn reach_name(reach: &Reach) -> &'static str {
    match reach {
        Reach::Hour => "1 hour",
        Reach::Day => "24 hours",
        Reach::Week => "7 days",
        Reach::Month => "30 days",
    }
}

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart<'a> {
    frame: &'a Frame,
    series: &'a Series,
    pub bars: Vec<Bar>,
    top_attempts: i64,
    top_ms: i64,
}

impl askama::filters::HtmlSafe for Chart<'_> {}

impl<'a> Chart<'a> {
    pub fn new(frame: &'a Frame, series: &'a Series) -> Self {
        let top = |measure: fn(&ActivityCounts) -> i64| {
            ceiling(
                series
                    .steps
                    .iter()
                    .map(|step| measure(&step.1))
                    .max()
                    .unwrap_or(0),
            )
        };
        let (top_attempts, top_ms) = (
            top(ActivityCounts::attempts),
            top(|counts| counts.mean_ms().unwrap_or(0)),
        );
        let height = |count: i64| match count {
            0 => 0.0,
            _ => ((1000.0 * count as f64 / top_attempts as f64).round() / 10.0).max(LEAST_HEIGHT),
        };
        let label = |start| match series.reach {
            Reach::Hour | Reach::Day => frame.format(&start, "%H:%M"),
            Reach::Week => frame.format(&start, "%a %H:%M"),
            // By its middle, since a change of the clocks moves its start off midnight.
            Reach::Month => frame.format(&(start + 12 * BucketWidth::Hour.length()), "%-d %b"),
        };
        let bars = series
            .steps
            .iter()
            .enumerate()
            .map(|(index, &(start, counts))| Bar {
                x: 10 * index,
                label: label(start),
                counts,
                success_height: height(counts.successes).min(100.0 - height(counts.failures)),
                failure_height: height(counts.failures),
            });
        Self {
            frame,
            series,
            bars: bars.collect(),
            top_attempts,
            top_ms,
        }
    }

    /// A path of the bars' parts, each given by where it stands and how high it is.
    fn path(&self, part: fn(&Bar) -> (f64, f64)) -> String {
        let parts = self
            .bars
            .iter()
            .map(|bar| (bar.x + 1, part(bar)))
            .filter(|(_, (_, height))| *height > 0.0);
        parts
            .map(|(x, (foot, height))| format!("M{x} {:.1}h8v-{height:.1}h-8z", 100.0 - foot))
            .collect()
    }

    pub fn successes(&self) -> String {
        self.path(|bar| (0.0, bar.success_height))
    }

    pub fn failures(&self) -> String {
        self.path(|bar| (bar.success_height, bar.failure_height))
    }

    /// The path of the mean latency. It breaks where there was no attempt, and unless it `joins`
    /// them, is only dots.
    fn line(&self, joins: bool) -> String {
        let (mut path, mut is_joined) = (String::new(), false);
        for bar in &self.bars {
            if let Some(mean) = bar.counts.mean_ms() {
                let (x, y) = (bar.x + 5, 100.0 - 100.0 * mean as f64 / self.top_ms as f64);
                path += &format!("{}{x} {y:.1}h0", if is_joined { 'L' } else { 'M' });
            }
            is_joined = joins && bar.counts.attempts() > 0;
        }
        path
    }

    /// Those that begin each third.
    fn labels(&self) -> impl Iterator<Item = &str> {
        self.bars
            .iter()
            .step_by(self.bars.len() / 3)
            .map(|bar| &*bar.label)
    }
}

/// Never rounded up to 100% or down to 0%.
pub fn success_rate(counts: &ActivityCounts) -> String {
    let tenths = (1000 * counts.successes).checked_div(counts.attempts());
    tenths.map_or("–".into(), |tenths| {
        format!("{}%", tenths.max(counts.successes.min(1)) as f64 / 10.0)
    })
}

pub fn mean_latency(counts: &ActivityCounts) -> String {
    counts
        .mean_ms()
        .as_ref()
        .map_or("–".into(), wording::latency)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_on_a_round_even_number() {
        assert_eq!(
            [0, 1, 3, 9, 10, 11, 750, 15_000].map(ceiling),
            [2, 2, 4, 10, 10, 20, 800, 20_000]
        );
    }

    #[test]
    fn a_rate_hides_neither_the_one_failure_nor_the_one_success() {
        let rate = |(successes, failures)| {
            success_rate(&ActivityCounts {
                successes,
                failures,
                ..ActivityCounts::default()
            })
        };
        assert_eq!(
            [(99_999, 1), (1, 99_999), (3, 0), (0, 0)].map(rate),
            ["99.9%", "0.1%", "100%", "–"]
        );
    }
}
