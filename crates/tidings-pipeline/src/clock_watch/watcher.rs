//! The task that compares the clocks, carries out what the [`Judge`] decides, and tells the
//! operator.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use tidings_engine::{Partitions, Time};
use tidings_store::{ClockMark, Result, Store, Tx, join_queries};
use tokio::{sync::watch, time::sleep};

use super::{
    judge::{DRIFT, Doubt, Judge, Sample, TOLERANCE},
    repair::{self, Rescheduler, Step},
};
use crate::{
    clock::{Clock, shifted},
    metrics::Metrics,
};

/// How often the wall clock is compared with the monotonic one.
const TICK: Duration = Duration::from_millis(250);
/// How often the time is stored, and compared with the database's. A stored time must stay within
/// [`TOLERANCE`] of the present, so that it can vouch for another node's.
const MARK_INTERVAL: Duration = Duration::from_secs(30);
/// A commit that read the time just before a step has ended after this long.
const COMMIT_TIME: Duration = Duration::from_secs(1);
/// How often a node looks whether it has gained a partition whose deliveries it has yet to check.
const PARTITIONS_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Watcher {
    clock: Clock,
    store: Store,
    judge: Judge,
    last_sample: Sample,
    doubt: Option<Doubt>,
    /// Leaps that the metric has yet to count.
    uncounted_leaps: u64,
    /// Steps that the store has yet to follow, oldest first. The time is not trusted again until
    /// there are none.
    unrepaired: VecDeque<Step>,
    /// A step back that is to be repaired once more, and when. Commits that were under way at the
    /// step have stored times from before it.
    second_repair: Option<(Step, Instant)>,
    /// The size of the last step back, for [`follow_steps_back`].
    steps_back: watch::Sender<Duration>,
    /// The steady time at which the marks were last stored.
    marked_at: Time,
}

impl Watcher {
    /// Sets the clock, and repairs the store if the time has stepped since a node last ran. Nothing
    /// should be stamped or deleted before this returns.
    pub async fn start(clock: &Clock, store: &Store) -> Result<Self> {
        let latest_stream = store.read(async |tx| tx.latest_stream_time().await).await?;
        let mut sample = read_sample(clock, store).await?;
        // A store of format 3 has no marks, but its streams show how far its clock has been. If
        // that is in the future, it may well have been wrong, and vouches for nothing.
        if let Some(latest) =
            latest_stream.filter(|&latest| sample.vouched.is_none() && latest <= clock.wall())
        {
            store
                .write(async move |tx| tx.set_clock_mark(ClockMark::Trusted, latest).await)
                .await?;
            sample = read_sample(clock, store).await?;
        }
        if clock.source.knows_true_time() {
            sample.vouched = Some(0);
        }
        let mut watcher = Self {
            clock: clock.clone(),
            store: store.clone(),
            judge: Judge::new(sample),
            last_sample: sample,
            doubt: None,
            uncounted_leaps: 0,
            unrepaired: VecDeque::new(),
            second_repair: None,
            steps_back: watch::Sender::new(Duration::ZERO),
            marked_at: sample.steady,
        };
        let doubt = watcher.judge.observe(sample);
        clock.setting().offset = watcher.judge.offset();
        watcher.set_doubt(doubt);

        let latest_mark = store
            .read(async |tx| tx.clock_mark(ClockMark::Latest).await)
            .await?;
        let now = clock.now();
        // Another node's clock may be a little ahead of this one's, which is no step.
        let ahead = latest_mark
            .max(latest_stream)
            .filter(|&latest| latest > now + TOLERANCE);
        if let Some(from) = ahead.or(latest_mark.filter(|&latest| latest < now)) {
            let is_certain = doubt.is_none() && latest_mark.is_some();
            watcher
                .repair(Step {
                    from,
                    to: now,
                    is_certain,
                })
                .await?;
        }
        // A node whose disk is full must still start, so that it can be read from.
        if let Err(error) = watcher.store_marks().await {
            tracing::error!(%error, "the time could not be stored; it will be tried again");
        }
        Ok(watcher)
    }

    /// The metrics are right as soon as this has been called.
    pub fn run(
        mut self,
        rescheduler: Rescheduler,
        metrics: Arc<Metrics>,
    ) -> impl Future<Output = ()> {
        self.export(&metrics);
        let steps_back = self.steps_back.subscribe();
        async move {
            tokio::join!(
                self.watch(&rescheduler, &metrics),
                follow_steps_back(&rescheduler, steps_back)
            );
        }
    }

    async fn watch(&mut self, rescheduler: &Rescheduler, metrics: &Metrics) {
        let mut was_failing = false;
        loop {
            sleep(TICK).await;
            let result = self.tick(rescheduler).await;
            self.export(metrics);
            if let Err(error) = &result {
                if !was_failing {
                    tracing::error!(%error, "the clock could not be checked against the store; it will be tried again");
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            was_failing = result.is_err();
        }
    }

    async fn tick(&mut self, rescheduler: &Rescheduler) -> Result<()> {
        let steady = self.clock.steady();
        let wall = self.clock.source.wall_offset();
        let is_mark_due = steady.since(self.marked_at) >= MARK_INTERVAL;
        let sample = if is_mark_due || self.doubt.is_some() || self.judge.is_leap(wall) {
            read_sample(&self.clock, &self.store).await?
        } else {
            Sample {
                steady,
                wall,
                vouched: None,
                ..self.last_sample
            }
        };

        self.uncounted_leaps += u64::from(self.judge.is_leap(sample.wall));
        self.last_sample = sample;
        let doubt = self.judge.observe(sample);
        // Trust is withdrawn before the time changes, and is given back only after the store has
        // followed.
        if doubt.is_some() {
            self.set_doubt(doubt);
        }
        self.set_time(doubt.is_none());

        let has_stepped = !self.unrepaired.is_empty();
        while let Some(&step) = self.unrepaired.front() {
            self.repair(step).await?;
            rescheduler.tell_lanes().await;
            self.unrepaired.pop_front();
            self.second_repair =
                (!step.back().is_zero()).then(|| (step, Instant::now() + COMMIT_TIME));
        }
        if let Some((step, _)) = self.second_repair.filter(|&(_, due)| due <= Instant::now()) {
            self.repair(step).await?;
            self.second_repair = None;
        }
        let is_trusted_again = self.doubt.is_some() && doubt.is_none();
        self.set_doubt(doubt);
        if is_trusted_again {
            // This wakes the dispatcher, whose lanes may now have deliveries to give up.
            rescheduler.tell_lanes().await;
        }
        if is_mark_due || has_stepped || is_trusted_again {
            self.store_marks().await?;
        }
        Ok(())
    }

    /// Gives the clock the judge's offset. A change that is more than drift is a step.
    fn set_time(&mut self, is_trusted: bool) {
        let steady = self.clock.steady();
        let mut setting = self.clock.setting();
        let from = shifted(steady, setting.offset);
        let to = shifted(steady, self.judge.offset());
        setting.offset = self.judge.offset();
        if from.since(to).max(to.since(from)) <= DRIFT {
            return;
        }
        // A leap that was confirmed does not follow from the earlier trusted time, so it can still
        // be taken back.
        let last_trusted = shifted(steady, setting.doubted.unwrap_or(setting.offset));
        let step = Step {
            from,
            to,
            is_certain: is_trusted && to + TOLERANCE >= last_trusted,
        };
        setting.total_set_back += step.back();
        drop(setting);

        tracing::info!(%from, %to, "this node now goes by the wall clock's new time");
        self.unrepaired.push_back(step);
    }

    fn set_doubt(&mut self, doubt: Option<Doubt>) {
        self.clock.setting().doubted = doubt.map(|_| self.judge.trusted_offset());
        if std::mem::replace(&mut self.doubt, doubt) == doubt {
            return;
        }
        let wall_clock = self.clock.wall();
        let expected = self.clock.last_trusted();
        match doubt {
            None => tracing::info!(%wall_clock, "the clock is trusted again, and deleting goes on"),
            Some(Doubt::PlausibleLeap) => tracing::warn!(
                %wall_clock,
                %expected,
                "the wall clock has leapt, so deleting is paused. It goes on when the clock comes back, \
                 when the new time has lasted an hour, or when you confirm it with POST /api/operator/clock"
            ),
            Some(Doubt::LongLeap) => tracing::warn!(
                %wall_clock,
                %expected,
                "the wall clock is more than a week from the last trusted time, so deleting is paused. \
                 Set the clock right, or if it is right, confirm it with POST /api/operator/clock"
            ),
            Some(Doubt::DatabaseDisagrees) => {
                let database_clock =
                    shifted(self.clock.steady(), self.last_sample.database.unwrap_or(0));
                tracing::warn!(
                    %wall_clock,
                    %database_clock,
                    "this node's clock and the database's differ, so deleting is paused. Set the wrong one right"
                );
            }
        }
    }

    async fn repair(&self, step: Step) -> Result<()> {
        if step.back().is_zero() {
            return repair::after_step_forward(&self.store, step).await;
        }
        repair::after_step_back(&self.clock, &self.store, step).await?;
        self.steps_back.send_replace(step.back());
        Ok(())
    }

    async fn store_marks(&mut self) -> Result<()> {
        let reading = self.clock.read();
        let write = async move |tx: Tx| {
            tx.set_clock_mark(ClockMark::Latest, reading.now).await?;
            if reading.is_trusted {
                tx.set_clock_mark(ClockMark::Trusted, reading.now).await?;
            }
            repair::forget_step_back_if_passed(&tx, reading.now).await
        };
        self.store.write(write).await?;
        self.marked_at = reading.steady;
        Ok(())
    }

    fn export(&mut self, metrics: &Metrics) {
        let wall_ahead_ms = self.last_sample.wall - self.judge.offset();
        metrics.clock_offset.set(wall_ahead_ms / 1000);
        metrics.clock_trusted.set(i64::from(self.doubt.is_none()));
        metrics
            .clock_leaps
            .inc_by(std::mem::take(&mut self.uncounted_leaps));
    }
}

/// Reads all the clocks, and the last time that was vouched for.
async fn read_sample(clock: &Clock, store: &Store) -> Result<Sample> {
    let read =
        async |tx: Tx| join_queries(tx.clock_mark(ClockMark::Trusted), tx.database_time()).await;
    let (vouched, database) = store.read(read).await?;
    let database = database.filter(|_| !clock.source.knows_true_time());

    let steady = clock.steady();
    let offset = |time: Time| time.0 - steady.0;
    Ok(Sample {
        steady,
        wall: clock.source.wall_offset(),
        database: database.map(offset),
        vouched: vouched.map(offset),
    })
}

/// Reschedules the deliveries of each partition that this node holds: when it first holds it, and
/// after each step back. That can take long with a large backlog, so it runs beside the watching.
async fn follow_steps_back(rescheduler: &Rescheduler, mut steps: watch::Receiver<Duration>) {
    let mut unchecked = Partitions::ALL;
    loop {
        let step = *steps.borrow();
        let partitions = unchecked & rescheduler.cluster.held();
        if !partitions.is_empty() {
            match rescheduler.reschedule_deliveries(partitions, step).await {
                Ok(true) => unchecked = unchecked - partitions,
                Ok(false) => {}
                Err(error) => {
                    tracing::error!(%error, "deliveries could not be moved with the clock; it will be tried again");
                }
            }
        }
        tokio::select! {
            Ok(()) = steps.changed() => unchecked = Partitions::ALL,
            () = sleep(PARTITIONS_INTERVAL), if !unchecked.is_empty() => {}
        }
    }
}
