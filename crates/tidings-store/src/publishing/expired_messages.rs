//! What retention leaves of the events of a source whose scheme is *untimed*: it does not sign the
//! time.
//!
//! Such a scheme's signature is valid for ever, so a captured request is known as a repeat only
//! while something of its event is kept. When retention removes such an event, its time and id stay
//! here. Once a source has too many, the oldest are replaced by one *floor*, a row with no id that
//! stands for every time up to its own.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};
use tidings_core::EventTime;
use tidings_engine::{OrganizationSerial, Time};

use crate::{
    Result, Tx,
    sql::{FromRow, Row, params},
};

/// How many expired events of one source are remembered one by one.
const MAX_REMEMBERED: usize = 10_000;

/// Asks whether a message may be that of an event which retention has removed.
pub struct ExpiredMessageQuery<'a> {
    pub organization: OrganizationSerial,
    pub source: &'a str,
    /// The time in the message's body.
    pub signed_at: Time,
    /// The ids that the message's event can have had.
    pub ids: [&'a str; 2],
    /// If this is given, any removed event with a time from `signed_at` up to this one counts as a
    /// match, whatever its id.
    pub match_any_id_until: Option<Time>,
}

/// What is remembered of an event once retention has removed it.
struct ExpiredMessage {
    organization: OrganizationSerial,
    source_digest: Vec<u8>,
    signed_at: Time,
    event_id: String,
}

/// Reads an event's `organization`, `source`, `time` and `id`.
impl FromRow for ExpiredMessage {
    fn from_row(row: &mut Row) -> Result<Self> {
        let organization = row.take()?;
        let source: String = row.take()?;
        let time: EventTime = row.take()?;
        let event_id = row.take()?;

        Ok(Self {
            organization,
            source_digest: source_digest(&source),
            signed_at: Time::from(time.timestamp()),
            event_id,
        })
    }
}

/// Returns the digest that is stored in place of an event's `source`, which can be too long for
/// PostgreSQL's index.
fn source_digest(source: &str) -> Vec<u8> {
    Sha256::digest(source).to_vec()
}

impl Tx {
    /// Returns for each query whether its message may be that of an event which retention has
    /// removed.
    pub async fn match_expired_messages(
        &self,
        queries: &[ExpiredMessageQuery<'_>],
    ) -> Result<Vec<bool>> {
        let sql = "SELECT signed_at FROM expired_messages
                   WHERE organization = ?1 AND source = ?2 AND signed_at >= ?3
                   AND (signed_at = ?3 AND event_id IN (?4, ?5) OR event_id = '' OR signed_at <= ?6)
                   LIMIT 1";
        let digests: Vec<_> = queries
            .iter()
            .map(|query| source_digest(query.source))
            .collect();

        let mut sets = Vec::with_capacity(queries.len());
        for (query, digest) in queries.iter().zip(&digests) {
            let set = params![
                query.organization,
                *digest,
                query.signed_at,
                query.ids[0],
                query.ids[1],
                query.match_any_id_until
            ];
            sets.push(set.to_vec());
        }

        let found = self.query_optional_each::<Time>(sql, sets).await?;
        Ok(found.iter().map(Option::is_some).collect())
    }

    /// Remembers those of the events at `positions` that belong to a source with this `scheme`,
    /// before they are removed.
    pub(crate) async fn remember_expiring_messages(
        &self,
        positions: &[i64],
        horizon: Time,
        scheme: &str,
    ) -> Result<()> {
        let sql = "SELECT serial FROM sources WHERE scheme = ?1 LIMIT 1";
        let any_source: Option<i64> = self.query_optional(sql, params![scheme]).await?;
        if any_source.is_none() {
            return Ok(());
        }

        let sql = "SELECT organization, source, time, id FROM events
                   WHERE position = ?1 AND accepted_at <= ?2
                   AND (SELECT 1 FROM sources WHERE sources.organization = events.organization
                        AND scheme = ?3 AND sources.source = events.source
                        LIMIT 1) IS NOT NULL";
        let sets = positions
            .iter()
            .map(|position| params![*position, horizon, *scheme].to_vec())
            .collect();
        let found = self
            .query_optional_each::<ExpiredMessage>(sql, sets)
            .await?;
        let messages: Vec<_> = found.into_iter().flatten().collect();

        let mut rows = Vec::new();
        let mut sources = BTreeSet::new();
        for message in &messages {
            let row = params![
                message.organization,
                message.source_digest,
                message.signed_at,
                message.event_id
            ];
            rows.push(row.to_vec());
            sources.insert((message.organization, &message.source_digest));
        }
        let sql = "INSERT INTO expired_messages (organization, source, signed_at, event_id)
                   VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        self.execute_each(sql, rows).await?;

        for (organization, source_digest) in sources {
            self.raise_floor(organization, source_digest, horizon)
                .await?;
        }
        Ok(())
    }

    /// Replaces a source's oldest rows by a floor, if it has more than [`MAX_REMEMBERED`]. The
    /// floor stays at or below `horizon`, so that a sender's clock which was ahead cannot shut out
    /// new messages.
    async fn raise_floor(
        &self,
        organization: OrganizationSerial,
        source_digest: &[u8],
        horizon: Time,
    ) -> Result<()> {
        let sql = "SELECT signed_at FROM expired_messages
                   WHERE organization = ?1 AND source = ?2 AND signed_at <= ?3
                   ORDER BY signed_at DESC LIMIT 1 OFFSET ?4";
        let params = params![organization, source_digest, horizon, MAX_REMEMBERED];
        let Some(floor) = self.query_optional::<Time>(sql, params).await? else {
            return Ok(());
        };
        let params = params![organization, source_digest, floor];

        let sql = "DELETE FROM expired_messages
                   WHERE organization = ?1 AND source = ?2 AND signed_at <= ?3";
        self.execute(sql, params).await?;

        let sql = "INSERT INTO expired_messages (organization, source, signed_at, event_id)
                   VALUES (?1, ?2, ?3, '')";
        self.execute(sql, params).await?;
        Ok(())
    }
}
