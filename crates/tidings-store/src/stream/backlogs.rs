//! Backlogs across many endpoints: how much waits for an organization or a plan, and which
//! endpoints are the worst off.
//!
//! Counting a backlog takes time in proportion to the count, so every count here has a limit.

use std::cmp::Reverse;

use tidings_engine::{EndpointSerial, OrganizationSerial, PlanId, Time};

use super::unexpanded::{BacklogScope, UnexpandedBacklogs, total_count};
use crate::{
    Result, Tx,
    settings::ON_PLAN,
    sql::{FromRow, Row, params, single_param_sets},
};

/// A ranking holds at most this many endpoints.
const MAX_RANKED: usize = 10_000;
/// How far each round of a ranking counts a backlog.
const COUNT_LIMITS: [usize; 4] = [10, 100, 1000, 10_000];
/// One round of a ranking counts at most this many deliveries, of all endpoints together.
const MAX_COUNTED_IN_ROUND: usize = 100_000;

/// The condition that a row of `waiting` is in the backlog of a row of `endpoints`. A delivery of
/// an earlier epoch has been given up, though it may not have been swept yet.
const IN_BACKLOG: &str = "waiting.endpoint = endpoints.serial AND waiting.epoch = endpoints.epoch";

/// A reason for which an endpoint needs attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Its last attempt at its present URL failed, or Tidings deactivated it. An endpoint that its
    /// owner has deactivated does not count.
    Failing,
    /// It has deliveries waiting.
    Waiting,
}

/// The endpoints of all organizations that have one [`Trouble`].
pub struct Ranking {
    /// How many there are, which may be more than are ranked.
    pub total: usize,
    pub worst_first: Vec<EndpointSerial>,
}

/// An endpoint that is being ranked.
struct Candidate {
    serial: EndpointSerial,
    epoch: i64,
    is_active: bool,
    failing_since: Option<Time>,
    /// How many of its waiting deliveries have been counted so far.
    waiting: usize,
}

impl FromRow for Candidate {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            serial: row.take()?,
            epoch: row.take()?,
            is_active: row.take()?,
            failing_since: row.take()?,
            waiting: 0,
        })
    }
}

impl Tx {
    /// Counts the deliveries that wait for an organization's endpoints, up to `max_count`.
    pub async fn count_waiting_in_organization(
        &self,
        organization: OrganizationSerial,
        max_count: usize,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT COUNT(*) FROM (SELECT 1 FROM endpoints CROSS JOIN waiting
                                   WHERE endpoints.organization = ?1 AND {IN_BACKLOG}
                                   LIMIT ?2) AS counted"
        );
        let count = self
            .query_optional(&sql, params![organization, max_count])
            .await?;
        self.add_unexpanded(
            count.unwrap_or(0),
            BacklogScope::Organization(organization),
            max_count,
        )
        .await
    }

    /// Counts the deliveries that wait in the [organizations on a plan](Tx::organizations_on_plan),
    /// up to `max_count`.
    pub async fn count_waiting_on_plan(
        &self,
        plan: &PlanId,
        is_default: bool,
        max_count: usize,
    ) -> Result<usize> {
        let sql = format!(
            "SELECT COUNT(*) FROM (
                 SELECT 1 FROM (SELECT serial FROM organizations WHERE {ON_PLAN}) AS members
                 CROSS JOIN endpoints CROSS JOIN waiting
                 WHERE endpoints.organization = members.serial AND {IN_BACKLOG}
                 LIMIT ?3) AS counted"
        );
        let count = self
            .query_optional(&sql, params![plan, is_default, max_count])
            .await?;
        let scope = BacklogScope::Plan {
            id: plan,
            is_default,
        };
        self.add_unexpanded(count.unwrap_or(0), scope, max_count)
            .await
    }

    /// Adds the unexpanded deliveries to a count of rows, up to `max_count`.
    async fn add_unexpanded(
        &self,
        rows: usize,
        scope: BacklogScope<'_>,
        max_count: usize,
    ) -> Result<usize> {
        if rows >= max_count {
            return Ok(rows);
        }
        let unexpanded = self.unexpanded_backlogs(scope).await?;
        Ok(max_count.min(rows + total_count(&unexpanded)))
    }

    /// Ranks the endpoints that have a trouble. The longest backlog comes first. Among equal
    /// backlogs, active endpoints come before deactivated ones, and then those that have been
    /// failing for the longest.
    pub async fn rank_endpoints(&self, trouble: Trouble) -> Result<Ranking> {
        let (mut total, mut candidates) = self.find_candidates(trouble).await?;
        self.count_backlogs(&mut candidates).await?;

        let mut unexpanded = self.unexpanded_backlogs(BacklogScope::Installation).await?;
        for candidate in &mut candidates {
            let backlog = unexpanded.remove(&candidate.serial);
            candidate.waiting += backlog.map_or(0, |backlog| backlog.count);
        }
        if trouble == Trouble::Waiting {
            let without_rows = self.candidates_without_rows(&unexpanded).await?;
            total += without_rows.len();
            candidates.extend(without_rows);
        }

        // The sort is stable, so that ties stay in the order of `find_candidates`.
        candidates.sort_by_key(|candidate| {
            let failing_since = candidate.failing_since.unwrap_or(Time(i64::MAX));
            (
                Reverse(candidate.waiting),
                Reverse(candidate.is_active),
                failing_since,
            )
        });
        let worst_first = candidates
            .iter()
            .take(MAX_RANKED)
            .map(|candidate| candidate.serial)
            .collect();
        Ok(Ranking { total, worst_first })
    }

    /// Returns how many endpoints have the trouble, and up to [`MAX_RANKED`] of them.
    ///
    /// They are ordered by how many sequences their backlogs span. That takes only two looks at an
    /// index, and no backlog is longer than its span.
    async fn find_candidates(&self, trouble: Trouble) -> Result<(usize, Vec<Candidate>)> {
        let condition = match trouble {
            Trouble::Failing => {
                "disabled_reason IS NOT NULL OR (active AND failing_since IS NOT NULL
                 AND NOT EXISTS (SELECT 1 FROM earlier_urls WHERE earlier_urls.endpoint = serial
                                 AND last_generation >= health.generation))"
            }
            Trouble::Waiting => &format!("(SELECT 1 FROM waiting WHERE {IN_BACKLOG} LIMIT 1) = 1"),
        };
        let sql = format!(
            "SELECT COUNT(*) OVER (), serial, epoch, active, failing_since
             FROM endpoints LEFT JOIN health ON health.endpoint = serial
             WHERE {condition}
             ORDER BY (SELECT MAX(sequence) FROM waiting WHERE waiting.endpoint = serial)
                    - (SELECT MIN(sequence) FROM waiting WHERE waiting.endpoint = serial)
                      DESC NULLS LAST, serial
             LIMIT ?1"
        );
        let rows: Vec<(usize, Candidate)> = self.query_all(&sql, params![MAX_RANKED]).await?;

        let total = rows.first().map_or(0, |(total, _)| *total);
        let candidates = rows.into_iter().map(|(_, candidate)| candidate).collect();
        Ok((total, candidates))
    }

    /// Returns those endpoints whose whole backlog is unexpanded, oldest first.
    async fn candidates_without_rows(
        &self,
        unexpanded: &UnexpandedBacklogs,
    ) -> Result<Vec<Candidate>> {
        let sql = format!(
            "SELECT serial, epoch, active, failing_since
             FROM endpoints LEFT JOIN health ON health.endpoint = serial
             WHERE serial = ?1 AND (SELECT 1 FROM waiting WHERE {IN_BACKLOG} LIMIT 1) IS NULL"
        );
        let found = self
            .query_optional_each(&sql, single_param_sets(unexpanded.keys()))
            .await?;

        let mut candidates: Vec<Candidate> = found.into_iter().flatten().collect();
        for candidate in &mut candidates {
            candidate.waiting = unexpanded[&candidate.serial].count;
        }
        candidates.sort_by_key(|candidate| candidate.serial);
        Ok(candidates)
    }

    /// Counts the candidates' backlogs in rounds. Each round counts further, but only the backlogs
    /// that reached the limit of the round before. If those are too many for one round, it takes
    /// the first of them, and the others keep the count that they have.
    async fn count_backlogs(&self, candidates: &mut [Candidate]) -> Result<()> {
        let sql = "SELECT COUNT(*) FROM (SELECT 1 FROM waiting
                                         WHERE endpoint = ?1 AND epoch = ?2 LIMIT ?3) AS counted";

        let mut previous_limit = 0;
        for limit in COUNT_LIMITS {
            let unfinished: Vec<&mut Candidate> = candidates
                .iter_mut()
                .filter(|candidate| candidate.waiting == previous_limit)
                .take(MAX_COUNTED_IN_ROUND / limit)
                .collect();
            if unfinished.is_empty() {
                break;
            }

            let sets = unfinished
                .iter()
                .map(|candidate| params![candidate.serial, candidate.epoch, limit].to_vec())
                .collect();
            let counts = self.query_optional_each::<usize>(sql, sets).await?;
            for (candidate, count) in unfinished.into_iter().zip(counts) {
                candidate.waiting = count.unwrap_or(0);
            }
            previous_limit = limit;
        }
        Ok(())
    }
}
