//! Counts of attempts over time, for charts.
//!
//! The store counts attempts in *buckets* of a minute or an hour. A series adds up one or more
//! consecutive buckets into each of its *steps*.

use tidings_engine::{EndpointSerial, Time, vocabulary};
use tidings_events::error::Result;
use tidings_store::{ActivityCounts, BucketWidth, Tx};

vocabulary! {
    /// How far back a series goes.
    pub enum Period {
        Hour = "hour",
        Day = "day",
        Week = "week",
        Month = "month",
    }
}

/// How a period is divided into steps.
struct StepLayout {
    bucket_width: BucketWidth,
    buckets_per_step: u32,
    step_count: u32,
}

impl Period {
    fn layout(self) -> StepLayout {
        let (bucket_width, buckets_per_step, step_count) = match self {
            Self::Hour => (BucketWidth::Minute, 1, 60),
            Self::Day => (BucketWidth::Hour, 1, 24),
            Self::Week => (BucketWidth::Hour, 4, 42),
            Self::Month => (BucketWidth::Hour, 24, 30),
        };
        StepLayout {
            bucket_width,
            buckets_per_step,
            step_count,
        }
    }
}

/// Which series to read.
#[derive(Clone, Copy)]
pub struct SeriesQuery {
    pub period: Period,
    /// The present hour of the day in the viewer's time zone. Steps of several hours are aligned
    /// by it, so that they divide the viewer's days.
    pub local_hour: u32,
}

/// The attempts of a period, step by step.
pub struct ActivitySeries {
    pub period: Period,
    /// The steps, oldest first. The last one includes the present.
    pub steps: Vec<SeriesStep>,
    pub total: ActivityCounts,
}

/// The attempts from `start` until the next step begins.
pub struct SeriesStep {
    pub start: Time,
    pub counts: ActivityCounts,
}

impl ActivitySeries {
    pub(super) async fn read(
        tx: &Tx,
        endpoint: EndpointSerial,
        query: SeriesQuery,
        now: Time,
    ) -> Result<Self> {
        let StepLayout {
            bucket_width,
            buckets_per_step,
            step_count,
        } = query.period.layout();

        // The last step has only the buckets that have begun.
        let buckets_in_last_step = query.local_hour % buckets_per_step + 1;
        let bucket_count = buckets_per_step * (step_count - 1) + buckets_in_last_step;
        let last_start = bucket_width.start_of(now);
        let starts: Vec<_> = (0..bucket_count)
            .rev()
            .map(|age| last_start - bucket_width.length() * age)
            .collect();
        let buckets = tx.activity(endpoint, bucket_width, &starts).await?;

        let mut steps = Vec::new();
        let mut total = ActivityCounts::default();
        let chunk_size = buckets_per_step as usize;
        for (step_starts, step_buckets) in starts.chunks(chunk_size).zip(buckets.chunks(chunk_size))
        {
            let mut counts = ActivityCounts::default();
            for &bucket in step_buckets {
                counts += bucket;
                total += bucket;
            }
            steps.push(SeriesStep {
                start: step_starts[0],
                counts,
            });
        }
        Ok(Self {
            period: query.period,
            steps,
            total,
        })
    }
}
