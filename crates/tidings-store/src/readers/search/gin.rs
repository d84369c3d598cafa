//! The search index's rows on PostgreSQL: a `tsvector` each, with a GIN index.
//!
//! An ordered document has one row, whose `part` is 0. The rows of an unordered document are
//! numbered from 1.

use std::ops::RangeInclusive;

use tidings_engine::OrganizationSerial;

use super::{
    SearchDocument,
    engine::{Candidate, Engine},
    tokens::{self, BLOCK_PLACEHOLDER},
};
use crate::{
    Order, Result, Tx,
    sql::{Param, params},
};

const ENGINE: Engine = Engine::Gin;

/// Returns the prefixes of the blocks that `window` touches, in the given order and separated by
/// spaces.
fn block_prefixes(
    organization: OrganizationSerial,
    window: &RangeInclusive<i64>,
    order: Order,
) -> String {
    let blocks = ENGINE.block_of(*window.start())..=ENGINE.block_of(*window.end());
    let mut prefixes: Vec<_> = blocks
        .map(|block| tokens::block_prefix(organization, block))
        .collect();
    if order == Order::NewestFirst {
        prefixes.reverse();
    }
    prefixes.join(" ")
}

impl Tx {
    pub(super) async fn gin_insert(
        &self,
        documents: &[(OrganizationSerial, &SearchDocument)],
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (organization, document) in documents {
            let first_part = if document.is_ordered { 0 } else { 1 };
            for (text, part) in document.rows.iter().zip(first_part..) {
                rows.push(vec![
                    Param::Integer(organization.0),
                    Param::Integer(document.sequence),
                    Param::Integer(part),
                    Param::Text(text.into()),
                ]);
            }
        }

        let half = self.active_half().await?;
        let sql = format!(
            "INSERT INTO search_words_{half} (organization, sequence, half, part, words)
             VALUES (?1, ?2, {half}, ?3, ?4::text::tsvector)"
        );
        self.execute_each(&sql, rows).await?;

        // GIN puts new entries in a pending list first. It is emptied now, since each lookup would
        // read through whatever is left in it.
        let sql = format!("SELECT gin_clean_pending_list('search_by_word_{half}')");
        self.execute(&sql, &[]).await?;
        Ok(())
    }

    /// Returns the first `limit` matches of the query in `window`. An event is listed once for each
    /// of its rows that matches.
    pub(super) async fn gin_candidates(
        &self,
        organization: OrganizationSerial,
        query: &str,
        window: &RangeInclusive<i64>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Candidate>> {
        let sql = format!(
            "SELECT sequence, part = 0 FROM unnest(string_to_array(?2, ' ')) AS block, LATERAL (
                 SELECT sequence, part FROM search_words
                 WHERE words @@ replace(?1, '{BLOCK_PLACEHOLDER}', block)::tsquery
                 AND sequence + 0 BETWEEN ?3 AND ?4
                 ORDER BY sequence + 0 {} LIMIT ?5
             ) AS found LIMIT ?5",
            order.sql()
        );
        let prefixes = block_prefixes(organization, window, order);
        let params = params![query, prefixes, *window.start(), *window.end(), limit];

        self.set_bitmap_scans("on").await?;
        let rows: Vec<(i64, bool)> = self.query_all(&sql, params).await?;
        self.set_bitmap_scans("off").await?;

        let candidates = rows
            .into_iter()
            .map(|(sequence, is_ordered)| Candidate {
                sequence,
                is_ordered,
            })
            .collect();
        Ok(candidates)
    }

    /// Turns bitmap scans `on` or `off`. They are the only way to read a GIN index, and are off for
    /// every other statement.
    async fn set_bitmap_scans(&self, setting: &str) -> Result<()> {
        let sql = "SELECT set_config('enable_bitmapscan', ?1, true)";
        self.execute(sql, params![setting]).await?;
        Ok(())
    }

    /// Returns the first sequence after `after` that has a row.
    pub(super) async fn gin_next_row(
        &self,
        organization: OrganizationSerial,
        after: i64,
    ) -> Result<Option<i64>> {
        let sql = "SELECT sequence FROM search_words WHERE organization = ?1 AND sequence > ?2
                   ORDER BY sequence LIMIT 1";
        self.query_optional(sql, params![organization, after]).await
    }

    pub(super) async fn gin_delete(
        &self,
        organization: OrganizationSerial,
        sequences: RangeInclusive<i64>,
    ) -> Result<()> {
        let sql = "DELETE FROM search_words WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3";
        let (first, last) = sequences.into_inner();
        self.execute(sql, params![organization, first, last])
            .await?;
        Ok(())
    }
}
