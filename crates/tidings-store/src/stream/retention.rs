//! Removing events that have had their time: first their deliveries, then the events themselves.
//!
//! Each stream expires from its own front, so none can hold up another. Each step can be repeated,
//! so a round that is interrupted is simply found again. No event goes before every reader has
//! taken it.

use tidings_engine::{EndpointSerial, OrganizationSerial, Partitions, Time};

use super::time_corrections::counted_time;
use crate::{
    Result, Tx,
    sql::{Each, IN_PARTITIONS, NOT_SYSTEM, params},
};

const ENDPOINTS_AT_ONCE: usize = 16;

/// Some of the events that have expired.
#[derive(Default)]
pub struct Expiry {
    /// What to pass to [`Tx::expire_deliveries`].
    pub stretches: Vec<Stretch>,
    /// The last sequence of each stream, to pass to [`Tx::trim_inboxes`].
    pub fronts: Vec<(OrganizationSerial, i64)>,
    /// What to pass to [`Tx::remove_events`] after that. In the table's order, so that each page is
    /// written once.
    pub positions: Vec<i64>,
}

/// Some of one endpoint's deliveries.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub organization: OrganizationSerial,
    pub endpoint: EndpointSerial,
    first: i64,
    last: i64,
    /// How many it holds.
    pub deliveries: usize,
    /// How many of all the endpoint's will be exhausted, without those of `system.` types. Only in
    /// its first stretch.
    pub exhausts: usize,
}

impl Tx {
    /// The organizations whose oldest row of `table` was accepted at or before `horizon`.
    pub(crate) async fn with_rows_until(
        &self,
        table: &str,
        partitions: Partitions,
        horizon: Time,
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = format!(
            "SELECT organization FROM streams WHERE {IN_PARTITIONS} AND ?2 >=
             (SELECT {} FROM {table} WHERE organization = streams.organization ORDER BY sequence LIMIT 1)",
            counted_time(table)
        );
        self.all(&sql, params![partitions, horizon]).await
    }

    /// Finds up to `max_events` events accepted at or before `horizon`. No stretch holds more than
    /// `max_deliveries`.
    pub async fn expiry(
        &self,
        partitions: Partitions,
        horizon: Time,
        max_events: usize,
        max_deliveries: usize,
    ) -> Result<Option<Expiry>> {
        let (due, mut expiry) = (
            self.with_rows_until("events", partitions, horizon).await?,
            Expiry::default(),
        );
        for (&organization, taken) in due.iter().zip(self.slowest_positions(&due).await?) {
            let room = max_events - expiry.positions.len();
            if room == 0 {
                break;
            }
            let expired = self.expired(organization, horizon, taken, room).await?;
            let (Some(first), Some(last)) = (expired.first(), expired.last()) else {
                continue;
            };
            expiry.fronts.push((organization, last.1));
            expiry.stretches.extend(
                self.stretches(organization, first.1, last.1, max_deliveries)
                    .await?,
            );
            expiry
                .positions
                .extend(expired.iter().map(|(position, _)| position));
        }
        expiry.positions.sort_unstable();
        expiry.fronts.sort_unstable();
        Ok((!expiry.positions.is_empty()).then_some(expiry))
    }

    /// The positions and sequences at the front of a stream. It reads in growing steps, so as not
    /// to read far past them.
    async fn expired(
        &self,
        organization: OrganizationSerial,
        horizon: Time,
        taken: i64,
        max: usize,
    ) -> Result<Vec<(i64, i64)>> {
        let sql = &format!(
            "SELECT position, sequence, {} FROM events WHERE organization = ?1 AND sequence > ?2
             ORDER BY sequence LIMIT ?3",
            counted_time("events")
        );
        let mut expired: Vec<(i64, i64)> = Vec::new();
        loop {
            let (before, after) = (expired.len(), expired.last().map_or(0, |last| last.1));
            let step = (before + 32).min(max - before);
            let rows: Vec<(i64, i64, Time)> =
                self.all(sql, params![organization, after, step]).await?;
            expired.extend(
                rows.into_iter()
                    .take_while(|row| row.2 <= horizon && row.1 <= taken)
                    .map(|row| (row.0, row.1)),
            );
            if expired.len() < before + step || expired.len() == max {
                return Ok(expired);
            }
        }
    }

    async fn stretches(
        &self,
        organization: OrganizationSerial,
        first: i64,
        last: i64,
        max: usize,
    ) -> Result<Vec<Stretch>> {
        let sql = &format!(
            "SELECT sequence, FALSE FROM ended WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 UNION ALL
             SELECT sequence, NOT extra AND {NOT_SYSTEM} AND epoch = (SELECT epoch FROM endpoints WHERE serial = ?1)
             FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 ORDER BY sequence"
        );
        let mut stretches = Vec::new();
        for endpoints in self
            .endpoint_serials(organization)
            .await?
            .chunks(ENDPOINTS_AT_ONCE)
        {
            let sets = endpoints
                .iter()
                .map(|endpoint| params![*endpoint, first, last].to_vec())
                .collect();
            for (sequences, &endpoint) in self
                .all_each::<(i64, bool)>(sql, sets)
                .await?
                .iter()
                .zip(endpoints)
            {
                let mut exhausts = sequences
                    .iter()
                    .filter(|(_, is_waiting)| *is_waiting)
                    .count();
                let stretch = |some: &[(i64, bool)]| Stretch {
                    organization,
                    endpoint,
                    first: some[0].0,
                    last: some[some.len() - 1].0,
                    deliveries: some.len(),
                    exhausts: std::mem::take(&mut exhausts),
                };
                stretches.extend(sequences.chunks(max).map(stretch));
            }
        }
        Ok(stretches)
    }

    /// Those still waiting end as expired, and keep their record. The others go, with their
    /// attempts.
    pub async fn expire_deliveries(&self, stretches: &[Stretch]) -> Result<()> {
        let sets: Each = stretches
            .iter()
            .map(|it| params![it.endpoint, it.first, it.last].to_vec())
            .collect();
        self.give_up(sets.clone()).await?;
        let sql = "DELETE FROM ended WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND expired_event_id IS NULL";
        self.execute_each(sql, sets.clone()).await?;
        let sql = "DELETE FROM attempts WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
                   AND (SELECT 1 FROM ended WHERE endpoint = ?1 AND sequence = attempts.sequence) IS NULL";
        self.execute_each(sql, sets).await.map(drop)
    }

    pub async fn remove_events(&self, positions: &[i64], horizon: Time) -> Result<()> {
        self.remember_expiring(positions, horizon).await?;
        // An emptied table numbers its rows from the start again, so the position alone could name
        // a new event.
        let sql = &format!(
            "DELETE FROM events WHERE position = ?1 AND {} <= ?2",
            counted_time("events")
        );
        self.execute_each(
            sql,
            positions
                .iter()
                .map(|position| params![*position, horizon].to_vec())
                .collect(),
        )
        .await
        .map(drop)
    }

    /// Removes up to `limit` records of expired deliveries from `horizon` or before. Returns
    /// whether there were any.
    pub async fn sweep_expired(
        &self,
        partitions: Partitions,
        horizon: Time,
        limit: usize,
    ) -> Result<bool> {
        let sql = format!(
            "SELECT endpoint, sequence FROM ended
             WHERE expired_event_id IS NOT NULL AND created_at <= ?2 AND {IN_PARTITIONS} LIMIT ?3"
        );
        let records: Vec<(EndpointSerial, i64)> =
            self.all(&sql, params![partitions, horizon, limit]).await?;
        let keys: Each = records
            .iter()
            .map(|key| params![key.0, key.1].to_vec())
            .collect();
        self.execute_each(
            "DELETE FROM attempts WHERE endpoint = ?1 AND sequence = ?2",
            keys.clone(),
        )
        .await?;
        self.execute_each(
            "DELETE FROM ended WHERE endpoint = ?1 AND sequence = ?2",
            keys,
        )
        .await?;
        Ok(!records.is_empty())
    }
}
