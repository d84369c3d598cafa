//! The table `tidings_outbox` in the application's own PostgreSQL.
//!
//! What is in the table is what is left to do. No position is kept, so a transaction that commits
//! late is not missed.

use std::{collections::HashSet, sync::Arc};

use crate::{
    PostgresUrl, Result, Tx,
    postgres::Database,
    purpose::Purpose,
    sql::{each_alone, params},
};

const ROUND_ROWS: usize = 1000;
/// A round takes no further row once it has this much.
const ROUND_BYTES: usize = 4 << 20;

pub struct Outbox(Arc<Database>);

pub struct OutboxRow {
    pub position: i64,
    pub id: String,
    pub organization: String,
    /// `None` if it is too large.
    pub event: Option<String>,
}

/// A row that has an `error`.
pub struct MarkedRow {
    pub position: i64,
    pub organization: String,
    pub error: String,
}

impl Outbox {
    pub const SCHEMA: &str = include_str!("../migrations/outbox.sql");

    /// It connects when it is first used.
    pub fn new(url: &PostgresUrl) -> Self {
        Self(Database::new(url, None))
    }

    /// The oldest rows that have not been refused.
    pub async fn rows(&self, max_event_bytes: usize) -> Result<Vec<OutboxRow>> {
        let sql = "SELECT position, id::text, left(organization_id, 1000), CASE WHEN bytes <= ?1::bigint THEN event END FROM (
                       SELECT *, sum(bytes) OVER (ORDER BY position) - bytes AS before FROM (
                           SELECT position, id, organization_id, event, octet_length(event) AS bytes
                           FROM tidings_outbox WHERE error IS NULL ORDER BY position LIMIT ?2
                       ) AS oldest
                   ) AS summed WHERE before < ?3 ORDER BY position";
        let read = async move |tx: Tx| {
            tx.all(sql, params![max_event_bytes, ROUND_ROWS, ROUND_BYTES])
                .await
        };
        let rows = self.0.run(Purpose::Outbox, read).await?.into_iter();
        Ok(rows
            .map(|(position, id, organization, event)| OutboxRow {
                position,
                id,
                organization,
                event,
            })
            .collect())
    }

    /// The next `limit` rows after a position that have an error. Long texts are cut short.
    pub async fn marked_rows(&self, after: i64, limit: usize) -> Result<Vec<MarkedRow>> {
        let sql =
            "SELECT position, left(organization_id, 1000), left(error, 1000) FROM tidings_outbox
                   WHERE position > ?1 AND error IS NOT NULL ORDER BY position LIMIT ?2";
        let read = async move |tx: Tx| tx.all(sql, params![after, limit]).await;
        let rows = self.0.run(Purpose::Outbox, read).await?.into_iter();
        Ok(rows
            .map(|(position, organization, error)| MarkedRow {
                position,
                organization,
                error,
            })
            .collect())
    }

    /// Gives each row another error or none, unless its error has changed since it was read.
    pub async fn replace_errors(&self, changes: Vec<(MarkedRow, Option<String>)>) -> Result<()> {
        let sql = "UPDATE tidings_outbox SET error = ?3 WHERE position = ?1 AND error = ?2";
        let write = async move |tx: Tx| {
            let sets = changes
                .iter()
                .map(|(row, error)| params![row.position, row.error, *error].to_vec());
            tx.execute_each(sql, sets.collect()).await.map(drop)
        };
        self.0.run(Purpose::Outbox, write).await
    }

    /// Gives this error to every row that an organization has now.
    pub async fn refuse_all(&self, organization: String, error: &'static str) -> Result<()> {
        let sql = "UPDATE tidings_outbox SET error = ?2 WHERE organization_id = ?1 AND error IS DISTINCT FROM ?2";
        let write = async move |tx: Tx| {
            tx.execute(sql, params![organization, error])
                .await
                .map(drop)
        };
        self.0.run(Purpose::Outbox, write).await
    }

    /// Returns those of the positions whose rows have no error.
    pub async fn unmarked(&self, positions: Vec<i64>) -> Result<HashSet<i64>> {
        let sql = "SELECT position FROM tidings_outbox WHERE position = ?1 AND error IS NULL";
        let read = async move |tx: Tx| tx.one_each::<i64>(sql, each_alone(&positions)).await;
        Ok(self
            .0
            .run(Purpose::Outbox, read)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Removes the rows that were published, and marks the others with the reason, unless they have
    /// one by now.
    pub async fn settle(&self, results: Vec<(i64, Result<(), String>)>) -> Result<()> {
        let write = async move |tx: Tx| {
            let (mut published, mut refused) = (Vec::new(), Vec::new());
            for (position, result) in &results {
                match result {
                    Ok(()) => published.push(params![*position].to_vec()),
                    Err(reason) => refused.push(params![*position, *reason].to_vec()),
                }
            }
            tx.execute_each("DELETE FROM tidings_outbox WHERE position = ?1", published)
                .await?;
            let sql = "UPDATE tidings_outbox SET error = ?2 WHERE position = ?1 AND error IS NULL";
            tx.execute_each(sql, refused).await.map(drop)
        };
        self.0.run(Purpose::Outbox, write).await
    }
}
