//! Reads and updates the table `tidings_outbox` in the application's own PostgreSQL database.
//!
//! The rows in the table are the work that is left to do. A row is deleted once it is published,
//! and a row that is rejected stays with the reason in its `error` column. Tidings stores no read
//! position, so it does not miss a transaction that commits late.
//!
//! Snapshots, other reads, the usual writes and the rejection of a whole backlog each have a queue of
//! their own, so that none of them waits for another. The usual writes skip the rows that
//! another transaction has locked, since every organization would wait with them.

mod snapshot;

use std::{collections::HashSet, sync::Arc};

use futures_util::future::try_join;

use self::snapshot::{ORGANIZATION, array_param};
use crate::{
    PostgresUrl, Result, Tx,
    postgres::{Connection, Database},
    purpose::Purpose,
    sql::{Param, params},
};

pub use self::snapshot::{OutboxPage, OutboxRowQuery, OutboxRowSize, OutboxSnapshot, OutboxSpan};

/// Undoes the search path with which the store's own transactions begin, since the table is on the
/// role's.
const ROLE_SEARCH_PATH: &str = "SET LOCAL search_path TO DEFAULT";

/// A handle on the table. Clones share its connections.
#[derive(Clone)]
pub struct Outbox(Arc<Database>);

/// A row that is waiting to be published.
pub struct OutboxRow {
    pub position: i64,
    pub id: String,
    /// The event's text, or `None` if it is too large.
    pub event: Option<String>,
}

/// A row that has an `error`, and so is not published.
pub struct RejectedOutboxRow {
    pub position: i64,
    pub organization: String,
    pub error: String,
}

impl Outbox {
    /// The SQL with which an application creates the table.
    pub const SCHEMA: &str = include_str!("../../migrations/outbox.sql");

    /// Creates a handle that connects when it is first used.
    pub fn new(url: &PostgresUrl) -> Self {
        Self(Database::new(url, None))
    }

    /// Runs `work` on one snapshot of the table.
    pub async fn snapshot<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(OutboxSnapshot) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run(Purpose::Poll, move |tx| work(OutboxSnapshot(tx)))
            .await
    }

    /// Returns those of the rows at `positions` that still have no error, in the same order.
    pub async fn pending_rows(
        &self,
        organization: String,
        positions: Vec<i64>,
        max_event_bytes: usize,
    ) -> Result<Vec<OutboxRow>> {
        let read = async move |tx: Tx| {
            let sql = format!(
                "SELECT position, id::text,
                        CASE WHEN octet_length(event) <= ?3::bigint THEN event END
                 FROM tidings_outbox
                 WHERE position = ?1 AND error IS NULL AND {ORGANIZATION} = ?2::text"
            );
            let mut sets = Vec::new();
            for position in positions {
                sets.push(vec![
                    Param::Integer(position),
                    Param::Text(organization.as_str().into()),
                    Param::Integer(max_event_bytes as i64),
                ]);
            }
            tx.query_optional_each::<(i64, String, Option<String>)>(&sql, sets)
                .await
        };
        let rows = self.run(Purpose::Read, read).await?;

        let pending = rows
            .into_iter()
            .flatten()
            .map(|(position, id, event)| OutboxRow {
                position,
                id,
                event,
            })
            .collect();
        Ok(pending)
    }

    /// Returns up to `limit` rows that have an error and a position greater than `after`. Long
    /// texts are truncated.
    pub async fn rejected_rows(&self, after: i64, limit: usize) -> Result<Vec<RejectedOutboxRow>> {
        let sql = "SELECT position, left(organization_id, 1000), left(error, 1000) \
                   FROM tidings_outbox
                   WHERE position > ?1 AND error IS NOT NULL ORDER BY position LIMIT ?2";
        let read = async move |tx: Tx| tx.query_all(sql, params![after, limit]).await;
        let rows = self.run(Purpose::Read, read).await?;

        let rejected = rows
            .into_iter()
            .map(|(position, organization, error)| RejectedOutboxRow {
                position,
                organization,
                error,
            })
            .collect();
        Ok(rejected)
    }

    /// Returns how many rows have no error, how many have one, and how many of those errors end
    /// with `suffix`. It looks for errors only in the oldest `limit` rows, since they have no index.
    pub async fn count_rows(&self, suffix: &'static str, limit: usize) -> Result<[usize; 3]> {
        let sql = "SELECT (SELECT COUNT(*) FROM (
                               SELECT FROM tidings_outbox WHERE error IS NULL
                               ORDER BY position LIMIT ?2
                           ) AS pending),
                          COUNT(error),
                          COUNT(*) FILTER (WHERE right(error, length(?1::text)) = ?1::text)
                   FROM (SELECT error FROM tidings_outbox ORDER BY position LIMIT ?2) AS oldest";
        let read = async move |tx: Tx| tx.query_optional(sql, params![suffix, limit]).await;
        let counts: Option<(usize, usize, usize)> = self.run(Purpose::Outbox, read).await?;
        Ok(counts.unwrap_or_default().into())
    }

    /// Gives each row a new error, or clears its error with `None`. A row whose error has changed
    /// since it was read is left alone. Returns the positions of the rows that were skipped as
    /// locked.
    pub async fn replace_errors(
        &self,
        changes: Vec<(RejectedOutboxRow, Option<String>)>,
    ) -> Result<HashSet<i64>> {
        let sql = "UPDATE tidings_outbox SET error = ?3 WHERE position = ?1 AND error = ?2";
        let write = async move |tx: Tx| {
            let positions = changes.iter().map(|(row, _)| row.position).collect();
            let skipped = lock_rows(&tx, positions).await?;

            let sets = changes
                .iter()
                .filter(|(row, _)| !skipped.contains(&row.position))
                .map(|(row, new_error)| params![row.position, row.error, *new_error].to_vec())
                .collect();
            tx.execute_each(sql, sets).await?;
            Ok(skipped)
        };
        self.run(Purpose::Outbox, write).await
    }

    /// Gives this error to every row that an organization has now.
    pub async fn reject_all(&self, organization: String, error: &'static str) -> Result<()> {
        let sql = "UPDATE tidings_outbox SET error = ?2 \
                   WHERE organization_id = ?1 AND error IS DISTINCT FROM ?2";
        let write = async move |tx: Tx| {
            tx.execute(sql, params![organization, error]).await?;
            Ok(())
        };
        self.run(Purpose::Secondary, write).await
    }

    /// Records the result of publishing the row at each position. A published row is deleted. A
    /// rejected row gets the reason as its error, unless it already has an error by now.
    /// Returns the positions of the rows that were skipped as locked.
    pub async fn record_results(
        &self,
        results: Vec<(i64, Result<(), String>)>,
    ) -> Result<HashSet<i64>> {
        let write = async move |tx: Tx| {
            let positions = results.iter().map(|(position, _)| *position).collect();
            let skipped = lock_rows(&tx, positions).await?;

            let mut published = Vec::new();
            let mut rejected = Vec::new();
            for (position, result) in &results {
                match result {
                    _ if skipped.contains(position) => {}
                    Ok(()) => published.push(*position),
                    Err(reason) => rejected.push(params![*position, *reason].to_vec()),
                }
            }

            let sql = "DELETE FROM tidings_outbox WHERE position = ANY (?1::text::bigint[])";
            let published = [array_param(published.into_iter())];
            tx.execute(sql, &published).await?;

            let sql = "UPDATE tidings_outbox SET error = ?2 WHERE position = ?1 AND error IS NULL";
            tx.execute_each(sql, rejected).await?;
            Ok(skipped)
        };
        self.run(Purpose::Outbox, write).await
    }

    /// Runs `work` in one transaction on the application's database.
    async fn run<T: Send + 'static, F>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(Tx) -> F + Send + 'static,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work = move |connection: Connection| async move {
            // The two are sent in the order of these arguments, and share a round trip.
            let set_path = connection.execute_batch(ROLE_SEARCH_PATH);
            let tx = Tx::on_postgres(connection.clone());
            let ((), value) = try_join(set_path, work(tx)).await?;
            Ok(value)
        };
        self.0.run(purpose, work).await
    }
}

/// Locks the rows at `positions` without waiting. Returns the positions of those that another
/// transaction has locked.
async fn lock_rows(tx: &Tx, positions: Vec<i64>) -> Result<HashSet<i64>> {
    let sql = "WITH ours AS MATERIALIZED (
                   SELECT position FROM tidings_outbox WHERE position = ANY (?1::text::bigint[])
                   FOR UPDATE SKIP LOCKED)
               SELECT position FROM tidings_outbox WHERE position = ANY (?1::text::bigint[])
               EXCEPT SELECT position FROM ours";
    let positions = [array_param(positions.into_iter())];
    let skipped: Vec<i64> = tx.query_all(sql, &positions).await?;
    Ok(skipped.into_iter().collect())
}
