//! Removing events that have had their time: first their deliveries, then the events themselves.
//!
//! Each stream expires from its own front, so none can hold up another. Each step can be repeated, so a round that is
//! interrupted is simply found again.

use std::ops::RangeInclusive;

use tidings_engine::{EndpointSerial, OrganizationSerial, Time};

use crate::{Result, Tx, sql::params};

/// Some of the events that have expired.
#[derive(Default)]
pub struct Expiry {
    /// What to pass to [`Tx::expire_deliveries`].
    pub stretches: Vec<Stretch>,
    /// What to pass to [`Tx::remove_events`] after that. In the table's order, so that each page is written once.
    pub positions: Vec<i64>,
}

/// Some of one endpoint's deliveries.
#[derive(Clone, Debug)]
pub struct Stretch {
    endpoint: EndpointSerial,
    sequences: RangeInclusive<i64>,
    /// How many it holds.
    pub deliveries: usize,
}

impl Tx {
    /// Finds up to `max_events` events accepted at or before `horizon`. No stretch holds more than `max_deliveries`.
    pub async fn expiry(&self, horizon: Time, max_events: usize, max_deliveries: usize) -> Result<Option<Expiry>> {
        let sql = "SELECT organization FROM streams WHERE ?1 >=
                   (SELECT accepted_at FROM events WHERE organization = streams.organization ORDER BY sequence LIMIT 1)";
        let mut expiry = Expiry::default();
        for organization in self.all::<OrganizationSerial>(sql, params![horizon]).await? {
            let sql = "SELECT position, sequence, accepted_at FROM events WHERE organization = ?1
                       ORDER BY sequence LIMIT ?2";
            let (room, mut expired) = (max_events - expiry.positions.len(), None);
            self.scan(sql, params![organization, room], |mut row| {
                let (position, sequence, accepted_at): (i64, i64, Time) = row.take()?;
                if accepted_at <= horizon {
                    expiry.positions.push(position);
                    expired.get_or_insert((sequence, sequence)).1 = sequence;
                }
                Ok(accepted_at <= horizon)
            })
            .await?;
            let Some((first, last)) = expired else { break };
            expiry.stretches.extend(self.stretches(organization, first, last, max_deliveries).await?);
        }
        expiry.positions.sort_unstable();
        Ok((!expiry.positions.is_empty()).then_some(expiry))
    }

    async fn stretches(
        &self,
        organization: OrganizationSerial,
        first: i64,
        last: i64,
        max: usize,
    ) -> Result<Vec<Stretch>> {
        let sql = "SELECT sequence FROM ended WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 UNION ALL
                   SELECT sequence FROM waiting WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 ORDER BY sequence";
        let mut stretches = Vec::new();
        for endpoint in self.endpoint_serials(organization).await? {
            let sequences: Vec<i64> = self.all(sql, params![endpoint, first, last]).await?;
            let stretch =
                |some: &[i64]| Stretch { endpoint, sequences: some[0]..=some[some.len() - 1], deliveries: some.len() };
            stretches.extend(sequences.chunks(max).map(stretch));
        }
        Ok(stretches)
    }

    /// Those still waiting end as expired, and keep their record. The others go, with their attempts.
    pub async fn expire_deliveries(&self, stretch: &Stretch) -> Result<()> {
        let (first, last) = stretch.sequences.clone().into_inner();
        let params = params![stretch.endpoint, first, last];
        self.give_up("sequence BETWEEN ?2 AND ?3", params).await?;
        let sql = "DELETE FROM ended WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3 AND expired_event_id IS NULL";
        self.execute(sql, params).await?;
        let sql = "DELETE FROM attempts WHERE endpoint = ?1 AND sequence BETWEEN ?2 AND ?3
                   AND NOT EXISTS (SELECT 1 FROM ended WHERE endpoint = ?1 AND sequence = attempts.sequence)";
        self.execute(sql, params).await.map(drop)
    }

    pub async fn remove_events(&self, positions: &[i64], horizon: Time) -> Result<()> {
        // An emptied table numbers its rows from the start again, so the position alone could name a new event.
        let sql = "DELETE FROM events WHERE position = ?1 AND accepted_at <= ?2";
        for position in positions {
            self.execute(sql, params![position, horizon]).await?;
        }
        Ok(())
    }

    /// Removes up to `limit` records of expired deliveries from `horizon` or before. Returns whether there were any.
    pub async fn sweep_expired(&self, horizon: Time, limit: usize) -> Result<bool> {
        let sql =
            "SELECT endpoint, sequence FROM ended WHERE expired_event_id IS NOT NULL AND created_at <= ?1 LIMIT ?2";
        let records: Vec<(EndpointSerial, i64)> = self.all(sql, params![horizon, limit]).await?;
        for (endpoint, sequence) in &records {
            self.execute("DELETE FROM attempts WHERE endpoint = ?1 AND sequence = ?2", params![endpoint, sequence])
                .await?;
            self.execute("DELETE FROM ended WHERE endpoint = ?1 AND sequence = ?2", params![endpoint, sequence])
                .await?;
        }
        Ok(!records.is_empty())
    }
}
