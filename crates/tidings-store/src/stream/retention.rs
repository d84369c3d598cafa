//! Removing events that have had their time: first their deliveries, then the events themselves.
//!
//! Each step can be repeated, so a round that is interrupted is simply found again.

use std::{collections::BTreeMap, ops::RangeInclusive};

use tidings_engine::{EndpointSerial, OrganizationSerial, Time};

use crate::{Result, Tx, sql::params};

/// The oldest events, as far as they have expired.
pub struct Expiry {
    /// What to pass to [`Tx::expire_deliveries`].
    pub stretches: Vec<Stretch>,
    /// What to pass to [`Tx::remove_events`] after that.
    pub through_position: i64,
}

/// Some of one endpoint's deliveries.
#[derive(Clone, Debug)]
pub struct Stretch {
    endpoint: EndpointSerial,
    sequences: RangeInclusive<i64>,
}

impl Stretch {
    /// The most deliveries that it can hold.
    pub fn span(&self) -> usize {
        (self.sequences.end() - self.sequences.start()) as usize + 1
    }
}

impl Tx {
    /// Looks at up to `max_events` events accepted at or before `horizon`. No stretch is longer than `max_span`.
    pub async fn expiry(&self, horizon: Time, max_events: usize, max_span: usize) -> Result<Option<Expiry>> {
        let sql = "SELECT position, organization, sequence, accepted_at FROM events ORDER BY position LIMIT ?1";
        let (mut through, mut streams) = (None, BTreeMap::<OrganizationSerial, (i64, i64)>::new());
        self.scan(sql, params![max_events], |mut row| {
            let (position, organization, sequence, accepted_at): (i64, _, i64, Time) = row.take()?;
            if accepted_at <= horizon {
                through = Some(position);
                streams.entry(organization).or_insert((sequence, sequence)).1 = sequence;
            }
            Ok(accepted_at <= horizon)
        })
        .await?;

        let mut stretches = Vec::new();
        for (organization, (first, last)) in streams {
            let sql = "SELECT serial FROM endpoints WHERE organization = ?1 AND (
                       EXISTS (SELECT 1 FROM ended WHERE endpoint = serial AND sequence BETWEEN ?2 AND ?3) OR
                       EXISTS (SELECT 1 FROM waiting WHERE endpoint = serial AND sequence BETWEEN ?2 AND ?3))";
            for endpoint in self.all(sql, params![organization, first, last]).await? {
                let stretch =
                    |start: i64| Stretch { endpoint, sequences: start..=last.min(start + max_span as i64 - 1) };
                stretches.extend((first..=last).step_by(max_span).map(stretch));
            }
        }
        Ok(through.map(|through_position| Expiry { stretches, through_position }))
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

    /// Removes up to `limit` of them. Returns whether more may be left.
    pub async fn remove_events(&self, through_position: i64, horizon: Time, limit: usize) -> Result<bool> {
        // An emptied table numbers its rows from the start again, so the position alone could name new events.
        let sql = "DELETE FROM events WHERE accepted_at <= ?2 AND position IN
                   (SELECT position FROM events WHERE position <= ?1 ORDER BY position LIMIT ?3)";
        Ok(self.execute(sql, params![through_position, horizon, limit]).await? == limit)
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
