//! How each endpoint has been doing.

use std::collections::{BTreeMap, BTreeSet};

use tidings_engine::{
    EndpointSerial, OrganizationSerial, Partitions, Time, health::Health, scheduler::Hold,
};

use crate::{
    Endpoint, Outcome, Result, Stored, Tx,
    sql::{FromRow, IN_PARTITIONS, Row, each_alone, params},
};

/// A commit for more endpoints than this leaves routine successes out, since each would cost a
/// page.
const FEW_ENDPOINTS: usize = 16;

const HEALTH: &str = "SELECT generation, last_success_at, failing_since, exhausted, held_until, gone FROM health WHERE endpoint = ?1";

impl FromRow for Health {
    fn from_row(row: &mut Row) -> Result<Self> {
        let ((generation, last_success_at, failing_since), (exhausted, held_until, is_gone)) =
            row.take()?;
        Ok(Self {
            generation,
            last_success_at,
            failing_since,
            exhausted,
            held_until,
            is_gone,
        })
    }
}

/// An endpoint's health, and its backlog.
#[derive(Clone, Copy, Debug, Default)]
pub struct Condition {
    pub health: Health,
    pub backlog: Backlog,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub waiting: usize,
    pub oldest_waiting_at: Option<Time>,
}

impl FromRow for Backlog {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            waiting: row.take()?,
            oldest_waiting_at: row.take()?,
        })
    }
}

impl Tx {
    /// Returns whether an endpoint is now due to be deactivated.
    pub(super) async fn observe(&self, outcomes: &[Outcome]) -> Result<bool> {
        let (mut endpoints, mut observations) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        let is_wide = outcomes
            .iter()
            .any(|it| endpoints.insert(it.delivery.endpoint) && endpoints.len() > FEW_ENDPOINTS);
        for Outcome {
            delivery,
            observation,
            ..
        } in outcomes
        {
            if let Some(observation) = observation
                .as_ref()
                .filter(|it| !(is_wide && it.is_routine))
            {
                observations
                    .entry(delivery.endpoint)
                    .or_default()
                    .push(observation);
            }
        }
        let stored = self
            .one_each::<Health>(HEALTH, each_alone(observations.keys()))
            .await?;

        let (mut changed, mut any_due) = (Vec::new(), false);
        for ((&endpoint, observations), before) in observations.iter().zip(stored) {
            let (Some(before), Some(last)) = (before, observations.last()) else {
                continue;
            };
            let mut after = before;
            observations
                .iter()
                .for_each(|&&observation| after.observe(observation));
            if after != before {
                let disable_at = after.deactivation().map(|(time, _)| time);
                any_due |= disable_at.is_some_and(|time| time <= last.ended_at);
                changed.push((endpoint, after, disable_at));
            }
        }
        let sql = "UPDATE health SET generation = ?2, last_success_at = ?3, failing_since = ?4, exhausted = ?5,
                   held_until = ?6, gone = ?7, disable_at = ?8 WHERE endpoint = ?1";
        let mut sets = Vec::new();
        for (endpoint, it, disable_at) in &changed {
            let streak = params![
                *endpoint,
                it.generation,
                it.last_success_at,
                it.failing_since,
                it.exhausted
            ];
            sets.push([&streak[..], params![it.held_until, it.is_gone, *disable_at]].concat());
        }
        self.execute_each(sql, sets).await.map(|_| any_due)
    }

    pub async fn health(&self, endpoint: &Stored<Endpoint>) -> Result<Health> {
        let health: Option<Health> = self.one(HEALTH, params![endpoint.serial]).await?;
        Ok(health
            .unwrap_or_default()
            .in_generation(endpoint.generation))
    }

    /// It counts each backlog up to `max`, which takes as long as that is.
    pub async fn conditions(
        &self,
        endpoints: &[Stored<Endpoint>],
        max: u32,
    ) -> Result<Vec<Condition>> {
        let healths = self
            .one_each(
                HEALTH,
                each_alone(endpoints.iter().map(|endpoint| &endpoint.serial)),
            )
            .await?;
        let sql = "SELECT COUNT(*),
                   (SELECT created_at FROM waiting WHERE endpoint = ?1 AND epoch + 0 = ?2 ORDER BY sequence LIMIT 1)
                   FROM (SELECT 1 FROM waiting WHERE endpoint = ?1 AND epoch = ?2 LIMIT ?3) AS counted";
        let sets = endpoints
            .iter()
            .map(|endpoint| params![endpoint.serial, endpoint.epoch, max].to_vec())
            .collect();
        let each = healths
            .into_iter()
            .zip(self.one_each(sql, sets).await?)
            .map(|(health, backlog)| Condition {
                health: health.unwrap_or_default(),
                backlog: backlog.unwrap_or_default(),
            });
        Ok(each.collect())
    }

    /// Of all endpoints, counted up to `max`. What was cut off counts until it is swept.
    pub async fn whole_backlog(&self, max: u32) -> Result<Backlog> {
        let sql =
            "SELECT COUNT(*), (SELECT MIN((SELECT created_at FROM waiting WHERE endpoint = serial
                                                 ORDER BY sequence LIMIT 1)) FROM endpoints)
                   FROM (SELECT 1 FROM waiting LIMIT ?1) AS counted";
        Ok(self.one(sql, params![max]).await?.unwrap_or_default())
    }

    /// Up to `limit` endpoints whose health says that they are to be deactivated by now.
    pub async fn condemned(
        &self,
        partitions: Partitions,
        now: Time,
        limit: usize,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial)>> {
        let sql = format!(
            "SELECT organization, serial FROM health CROSS JOIN endpoints
             WHERE disable_at <= ?2 AND serial = endpoint AND endpoints.generation = health.generation
             AND active AND NOT paused AND {IN_PARTITIONS} LIMIT ?3"
        );
        self.all(&sql, params![partitions, now, limit]).await
    }

    /// Also those that are over.
    pub(super) async fn holds(
        &self,
        partitions: Partitions,
    ) -> Result<Vec<(OrganizationSerial, EndpointSerial, Hold)>> {
        let sql = format!(
            "SELECT organization, serial, health.generation, held_until FROM health CROSS JOIN endpoints
             WHERE held_until IS NOT NULL AND serial = endpoint AND endpoints.generation = health.generation
             AND {IN_PARTITIONS}"
        );
        let rows = self.all(&sql, params![partitions]).await?.into_iter();
        Ok(rows
            .map(|(owner, endpoint, generation, until)| {
                (owner, endpoint, Hold { generation, until })
            })
            .collect())
    }
}
