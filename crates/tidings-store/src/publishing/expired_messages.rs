//! What retention leaves of a `skribly` source's events.
//!
//! That scheme's signature is valid for ever, so a captured request is known as a repeat only while
//! something of its event is kept. When retention removes such an event, its time and id stay here.
//! Once a source has too many, the oldest give way to one *floor*, a row with no id that stands for
//! every time up to its own.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};
use tidings_core::EventTime;
use tidings_engine::{OrganizationSerial, Time};

use crate::{Result, Tx, sql::params};

/// How many expired events of one source are remembered one by one.
const MAX_REMEMBERED: usize = 10_000;

/// Asks whether a message may be that of an event which retention has removed.
pub struct ExpiredQuery<'a> {
    pub organization: OrganizationSerial,
    pub source: &'a str,
    /// The time in the message's body.
    pub signed_at: Time,
    /// The ids that its event can have had.
    pub ids: [&'a str; 2],
    /// If given, any removed event whose time is from `signed_at` up to this one counts, whatever
    /// its id.
    pub any_until: Option<Time>,
}

/// A `source` can be too long for PostgreSQL's index.
fn digest(source: &str) -> Vec<u8> {
    Sha256::digest(source).to_vec()
}

impl Tx {
    pub async fn have_expired(&self, queries: &[ExpiredQuery<'_>]) -> Result<Vec<bool>> {
        let sql = "SELECT signed_at FROM expired_messages WHERE organization = ?1 AND source = ?2 AND signed_at >= ?3
                   AND (signed_at = ?3 AND event_id IN (?4, ?5) OR event_id = '' OR signed_at <= ?6) LIMIT 1";
        let sources: Vec<_> = queries.iter().map(|query| digest(query.source)).collect();
        let sets = queries.iter().zip(&sources).map(|(query, source)| {
            params![
                query.organization,
                *source,
                query.signed_at,
                query.ids[0],
                query.ids[1],
                query.any_until
            ]
            .to_vec()
        });
        let found = self.one_each::<Time>(sql, sets.collect()).await?;
        Ok(found.iter().map(Option::is_some).collect())
    }

    /// Remembers those of the events at `positions` that belong to a `skribly` source, before they
    /// are removed.
    pub(crate) async fn remember_expiring(&self, positions: &[i64], horizon: Time) -> Result<()> {
        let any_source = self
            .one::<i64>(
                "SELECT serial FROM sources WHERE scheme = 'skribly' LIMIT 1",
                &[],
            )
            .await?;
        if any_source.is_none() {
            return Ok(());
        }
        let sql = "SELECT organization, source, time, id FROM events WHERE position = ?1 AND accepted_at <= ?2
                   AND (SELECT 1 FROM sources WHERE sources.organization = events.organization
                        AND scheme = 'skribly' AND sources.source = events.source LIMIT 1) IS NOT NULL";
        let sets = positions
            .iter()
            .map(|position| params![*position, horizon].to_vec())
            .collect();
        let events = self
            .one_each::<(OrganizationSerial, String, EventTime, String)>(sql, sets)
            .await?;
        let rows: Vec<_> = events
            .into_iter()
            .flatten()
            .map(|(organization, source, time, id)| {
                (
                    organization,
                    digest(&source),
                    Time::from(time.timestamp()),
                    id,
                )
            })
            .collect();

        let sql = "INSERT INTO expired_messages (organization, source, signed_at, event_id) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO NOTHING";
        let sets = rows.iter().map(|(organization, source, time, id)| {
            params![*organization, *source, *time, *id].to_vec()
        });
        self.execute_each(sql, sets.collect()).await?;

        let sources: BTreeSet<_> = rows
            .iter()
            .map(|(organization, source, ..)| (*organization, source))
            .collect();
        for (organization, source) in sources {
            self.raise_floor(organization, source, horizon).await?;
        }
        Ok(())
    }

    /// The floor stays at or below `horizon`, so that a sender's clock which was ahead cannot shut
    /// out new messages.
    async fn raise_floor(
        &self,
        organization: OrganizationSerial,
        source: &[u8],
        horizon: Time,
    ) -> Result<()> {
        let sql = "SELECT signed_at FROM expired_messages WHERE organization = ?1 AND source = ?2 AND signed_at <= ?3
                   ORDER BY signed_at DESC LIMIT 1 OFFSET ?4";
        let Some(floor) = self
            .one::<Time>(sql, params![organization, source, horizon, MAX_REMEMBERED])
            .await?
        else {
            return Ok(());
        };
        let sql = "DELETE FROM expired_messages WHERE organization = ?1 AND source = ?2 AND signed_at <= ?3";
        self.execute(sql, params![organization, source, floor])
            .await?;
        let sql = "INSERT INTO expired_messages (organization, source, signed_at, event_id) VALUES (?1, ?2, ?3, '')";
        self.execute(sql, params![organization, source, floor])
            .await
            .map(drop)
    }
}
