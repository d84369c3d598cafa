//! Deciding which organizations get a [job](super::job) next, and with which rows.
//!
//! The organizations with pending rows are served in a circle. That can take long when they are many,
//! so half of the free jobs are kept for *newcomers*, which had no rows a moment ago. A newcomer
//! with only a few rows is *quiet*. Quiet ones have further places of their own, which no flood can
//! fill.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use tidings_store::{Outbox, OutboxRowQuery, OutboxRowSize, OutboxSnapshot, OutboxSpan, Result};
use tokio::time::Instant;

use super::{
    backlog::{Backlog, Queue},
    finder::Finder,
    job::{FinishedJob, Job},
};

/// Limits the jobs that run at once, apart from the [`MAX_QUIET_JOBS`].
const MAX_JOBS: usize = 128;
/// The number of places that are kept for the jobs of quiet organizations.
const MAX_QUIET_JOBS: usize = 16;
/// A newcomer is quiet if its [size](Queue::size) is no more than this.
const MAX_QUIET_SIZE: u64 = 8;
/// The jobs that run at once share this many bytes of rows, but each gets from [`MIN_JOB_BYTES`]
/// to [`MAX_JOB_BYTES`].
const SHARED_BYTES: usize = 2 << 20;
const MIN_JOB_BYTES: usize = 32 << 10;
const MAX_JOB_BYTES: usize = 1 << 20;
/// A job takes at most one row for this many bytes of its share, however small its rows are.
const BYTES_PER_ROW: usize = 1024;

/// Each failure divides the rows of an organization's next job by this.
const SHRINK_FACTOR: usize = 16;
/// After this many failures, a job has a single row.
const MAX_FAILURES: u32 = 3;
/// How long an organization waits after a job that has failed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// The organizations whose job has begun, and whose results are not recorded yet. Each is mapped to
/// its [`Job::is_quiet`].
pub(super) type Running = HashMap<String, bool>;

/// The organizations that get a job next.
struct Selection {
    /// A query for the rows of each.
    queries: Vec<OutboxRowQuery>,
    /// Those that take one of the places for quiet organizations.
    quiet: HashSet<String>,
    /// How many bytes each job may take.
    job_bytes: usize,
}

/// All that the drain knows of the table. It can be dropped at any time, and is then found out anew.
#[derive(Default)]
pub(super) struct Schedule {
    finder: Finder,
    backlog: Backlog,
    /// The organization that the circle has come to.
    last_offered: String,
}

/// The jobs that can begin now.
pub(super) struct Plan {
    pub jobs: Vec<Job>,
    /// Whether another poll may find more to do at once.
    pub has_more: bool,
}

impl Schedule {
    /// Looks for new rows, and plans a job for organizations that are not among the `running`.
    pub async fn poll(mut self, outbox: &Outbox, running: Running) -> Result<(Self, Plan)> {
        self.finder.prepare(outbox).await?;

        // The jobs' rows are chosen in the finder's snapshot. A later one could show a row that has
        // just committed within a span, while the finder has yet to see the rows before it.
        let read = async move |snapshot: OutboxSnapshot| -> Result<(Schedule, Plan)> {
            let look = self.finder.look(&snapshot, &mut self.backlog).await?;
            let selection = self.next_in_line(&running, look.complete_through);
            let rows_by_query = snapshot.row_sizes(&selection.queries).await?;

            let mut plan = Plan {
                jobs: Vec::new(),
                has_more: look.has_more,
            };
            for (query, rows) in selection.queries.into_iter().zip(rows_by_query) {
                let is_quiet = selection.quiet.contains(&query.organization);
                match self.take_job(query, &rows, selection.job_bytes, is_quiet) {
                    Some(job) => plan.jobs.push(job),
                    None => plan.has_more = true,
                }
            }
            Ok((self, plan))
        };
        outbox.snapshot(read).await
    }

    /// Adds rows that are pending again. If there is no room for them, the finder comes to them
    /// later.
    pub fn add_requeued(&mut self, rows: Vec<OutboxSpan>) {
        if !self.backlog.is_full() {
            self.backlog.add_all(rows);
        }
    }

    /// Takes note of how a job went. If it failed, its organization pauses, and then tries fewer
    /// rows.
    pub fn finish_job(&mut self, finished: &FinishedJob) {
        let job = &finished.job;
        let has_failed = finished.failure.is_some();
        if has_failed {
            for &position in &job.positions {
                self.backlog.add(&job.organization, position..=position);
            }
        }

        let Some(queue) = self.backlog.queue_mut(&job.organization) else {
            return;
        };
        if has_failed {
            queue.failures = MAX_FAILURES.min(job.failures + 1);
            queue.paused_until = Some(Instant::now() + PAUSE_AFTER_FAILURE);
        } else {
            queue.failures = job.failures.saturating_sub(1);
        }
    }

    /// Chooses the organizations that get a job, for their rows up to the position `last`.
    fn next_in_line(&mut self, running: &Running, last: i64) -> Selection {
        let now = Instant::now();
        let running_quiet = running.values().filter(|&&is_quiet| is_quiet).count();
        let free_quiet_jobs = MAX_QUIET_JOBS.saturating_sub(running_quiet);
        let free_jobs = MAX_JOBS.saturating_sub(running.len() - running_quiet);
        let is_ready = |organization: &String, queue: &Queue| {
            !running.contains_key(organization)
                && queue.paused_until.is_none_or(|until| until <= now)
                && !queue.first_spans(1, last).is_empty()
        };

        let mut chosen: BTreeMap<&String, &Queue> = BTreeMap::new();
        let mut quiet = HashSet::new();
        for (organization, queue) in self.backlog.newcomers() {
            if chosen.contains_key(organization) || !is_ready(organization, queue) {
                continue;
            }
            if quiet.len() < free_quiet_jobs && queue.size() <= MAX_QUIET_SIZE {
                quiet.insert(organization.clone());
            } else if chosen.len() - quiet.len() >= free_jobs.div_ceil(2) {
                break;
            }
            chosen.insert(organization, queue);
        }

        // The circle never takes the last free job, so that a newcomer need not wait for one.
        let max_chosen = chosen.len() + free_jobs / 2;
        let circle_start = self.last_offered.clone();
        for (organization, queue) in self.backlog.queues_after(&circle_start) {
            if chosen.len() >= max_chosen {
                break;
            }
            if is_ready(organization, queue) {
                chosen.insert(organization, queue);
                self.last_offered.clone_from(organization);
            }
        }

        let job_count = (running.len() + chosen.len()).max(1);
        let job_bytes = (SHARED_BYTES / job_count).clamp(MIN_JOB_BYTES, MAX_JOB_BYTES);

        let mut queries = Vec::new();
        for (organization, queue) in chosen {
            let shrunk = job_bytes / BYTES_PER_ROW / SHRINK_FACTOR.pow(queue.failures);
            let limit = shrunk.max(1);
            queries.push(OutboxRowQuery {
                organization: organization.clone(),
                spans: queue.first_spans(limit, last),
                limit,
            });
        }
        Selection {
            queries,
            quiet,
            job_bytes,
        }
    }

    /// Makes a job of as many of a query's `rows` as fit, and takes them out of the backlog.
    /// Returns `None` if the query's spans had no rows left.
    fn take_job(
        &mut self,
        query: OutboxRowQuery,
        rows: &[OutboxRowSize],
        max_bytes: usize,
        is_quiet: bool,
    ) -> Option<Job> {
        let mut positions = Vec::new();
        let mut bytes = 0;
        for row in rows {
            if !positions.is_empty() && bytes + row.bytes > max_bytes {
                break;
            }
            positions.push(row.position);
            bytes += row.bytes;
        }

        let has_emptied_spans = positions.len() == rows.len() && rows.len() < query.limit;
        let taken_through = if has_emptied_spans {
            *query.spans.last()?.end()
        } else {
            *positions.last()?
        };
        let failures = self.backlog.queue_mut(&query.organization)?.failures;
        self.backlog
            .remove_through(&query.organization, taken_through);

        if positions.is_empty() {
            return None;
        }
        Some(Job {
            organization: query.organization,
            positions,
            oversize_bytes: (bytes > max_bytes).then_some(bytes),
            failures,
            is_quiet,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_does_not_wait_for_the_circle_and_the_circle_goes_on() {
        let mut schedule = Schedule::default();
        for position in 0..1000 {
            let organization = format!("a{position:03}");
            schedule.backlog.add(&organization, position..=position);
        }
        schedule.backlog.add("z", 1000..=1000);

        let queries = schedule.next_in_line(&Running::new(), i64::MAX).queries;

        assert_eq!(queries.len(), MAX_JOBS + MAX_QUIET_JOBS);
        assert_eq!(queries[0].organization, "a000");
        assert_eq!(queries.last().unwrap().organization, "z");
    }

    #[test]
    fn a_quiet_organization_starts_at_once_while_later_floods_fill_every_other_place() {
        let mut schedule = Schedule::default();
        schedule.backlog.add("quiet", 0..=0);
        for number in 1..=300 {
            let first = number * 1000;
            schedule
                .backlog
                .add(&format!("a{number}"), first..=first + 999);
        }
        let running: Running = (1..=MAX_JOBS)
            .map(|number| (format!("a{number}"), false))
            .collect();

        let selection = schedule.next_in_line(&running, i64::MAX);

        assert_eq!(selection.queries.len(), 1);
        assert!(selection.quiet.contains("quiet"));
    }
}
