//! Finding out, in one snapshot of the outbox, where each organization's pending rows are.
//!
//! The table's only indexes are on `position`. These queries read no row's event, and sum up what
//! they find, so that passing over a large backlog costs little.

use std::{collections::HashSet, ops::RangeInclusive};

use crate::{
    Result, Tx,
    sql::{Param, params},
};

/// The SQL for a row's organization. The column may hold any text, so it is cut to a length that no
/// valid id has.
pub(super) const ORGANIZATION: &str = r#"left(organization_id, 256) COLLATE "C""#;

/// A span that is found covers at most this many positions. That limits the rows of other
/// organizations which are passed when it is read.
const SPAN_WIDTH: i64 = 64;

/// One snapshot of the outbox.
pub struct OutboxSnapshot(pub(super) Tx);

/// A range of positions in which an organization has pending rows, perhaps among those of others.
pub struct OutboxSpan {
    pub organization: String,
    pub positions: RangeInclusive<i64>,
}

/// The spans of some consecutive pending rows.
pub struct OutboxPage {
    /// The spans, in the order of their first positions.
    pub spans: Vec<OutboxSpan>,
    /// The position of the page's last row, or `None` if no pending row comes after the page.
    pub next: Option<i64>,
}

/// Asks for an organization's first pending rows within some spans.
pub struct OutboxRowQuery {
    pub organization: String,
    /// The spans' positions, which must be in order and must not overlap.
    pub spans: Vec<RangeInclusive<i64>>,
    pub limit: usize,
}

/// Where a pending row is, and how large its event is.
#[derive(Clone, Copy)]
pub struct OutboxRowSize {
    pub position: i64,
    pub bytes: usize,
}

/// Returns the text of a PostgreSQL array.
pub(super) fn array_param(numbers: impl Iterator<Item = i64>) -> Param<'static> {
    let numbers: Vec<String> = numbers.map(|number| number.to_string()).collect();
    Param::Text(format!("{{{}}}", numbers.join(",")).into())
}

impl OutboxSnapshot {
    /// Returns the spans of the first `limit` pending rows after a position.
    pub async fn page_after(&self, position: i64, limit: usize) -> Result<OutboxPage> {
        let sql = format!(
            "SELECT organization, MIN(position), MAX(position), COUNT(*)
             FROM (SELECT position, {ORGANIZATION} AS organization FROM tidings_outbox
                   WHERE error IS NULL AND position > ?1 ORDER BY position LIMIT ?2) AS page
             GROUP BY organization, position / {SPAN_WIDTH}"
        );
        let groups: Vec<(String, i64, i64, usize)> =
            self.0.query_all(&sql, params![position, limit]).await?;

        let mut spans = Vec::new();
        let mut row_count = 0;
        for (organization, first, last, count) in groups {
            row_count += count;
            spans.push(OutboxSpan {
                organization,
                positions: first..=last,
            });
        }
        spans.sort_unstable_by_key(|span| *span.positions.start());

        let last = spans.iter().map(|span| *span.positions.end()).max();
        let next = last.filter(|_| row_count == limit);
        Ok(OutboxPage { spans, next })
    }

    /// Returns the position of the last pending row, if that is greater than `after`.
    pub async fn last_position(&self, after: i64) -> Result<Option<i64>> {
        let sql = "SELECT position FROM tidings_outbox WHERE error IS NULL AND position > ?1
                   ORDER BY position DESC LIMIT 1";
        self.0.query_optional(sql, params![after]).await
    }

    /// Returns the ids of the transactions that are writing to the table now, and that had not ended
    /// when the snapshot was taken. An insert locks the table before it draws a position, and holds
    /// that lock until its transaction ends.
    pub async fn open_writers(&self) -> Result<HashSet<String>> {
        // A transaction gives up its locks a moment after its rows become visible, so its id is
        // looked for in the snapshot too. One that has written nothing yet has no id.
        let sql = "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
                   SELECT virtualtransaction FROM locks AS writer
                   WHERE relation = 'tidings_outbox'::regclass AND mode = 'RowExclusiveLock'
                   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                   AND (SELECT bool_or(
                            age(transactionid) <= age(pg_snapshot_xmax(pg_current_snapshot())::xid)
                            OR transactionid IN (SELECT pg_snapshot_xip(pg_current_snapshot())::xid))
                        FROM locks WHERE virtualtransaction = writer.virtualtransaction
                        AND locktype = 'transactionid' AND mode = 'ExclusiveLock') IS NOT FALSE";
        let writers: Vec<String> = self.0.query_all(sql, &[]).await?;
        Ok(writers.into_iter().collect())
    }

    /// Returns the rows that each query asks for, in the order of their positions.
    pub async fn row_sizes(&self, queries: &[OutboxRowQuery]) -> Result<Vec<Vec<OutboxRowSize>>> {
        // The lateral join reads the spans one after another, and stops at the limit.
        let sql = format!(
            "SELECT position, bytes
             FROM unnest(?2::text::bigint[], ?3::text::bigint[]) AS span (low, high),
             LATERAL (SELECT position, octet_length(event) AS bytes FROM tidings_outbox
                      WHERE error IS NULL AND position BETWEEN low AND high
                      AND {ORGANIZATION} = ?1::text ORDER BY position LIMIT ?4) AS pending
             LIMIT ?4"
        );
        let mut sets = Vec::new();
        for query in queries {
            sets.push(vec![
                Param::Text(query.organization.as_str().into()),
                array_param(query.spans.iter().map(|span| *span.start())),
                array_param(query.spans.iter().map(|span| *span.end())),
                Param::Integer(query.limit as i64),
            ]);
        }
        let found: Vec<Vec<(i64, usize)>> = self.0.query_all_each(&sql, sets).await?;

        let mut sizes_by_query = Vec::new();
        for rows in found {
            let sizes = rows
                .into_iter()
                .map(|(position, bytes)| OutboxRowSize { position, bytes });
            sizes_by_query.push(sizes.collect());
        }
        Ok(sizes_by_query)
    }
}
