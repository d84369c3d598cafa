//! The search index's rows on SQLite, in FTS5.
//!
//! FTS5 knows a row by one number, which has no room for both an organization and a sequence. So
//! each block that has an event gets a serial. A row's id is that serial, then the event's offset
//! in the block, then one bit that is set if its document is unordered. The table stores no
//! content, so the id is all that a match gives back.

use std::{collections::HashMap, ops::RangeInclusive};

use tidings_engine::OrganizationSerial;

use super::{
    SearchDocument,
    engine::{Candidate, Engine},
    tokens::{self, BLOCK_PLACEHOLDER},
};
use crate::{
    Order, Result, StoreError, Tx,
    sql::{Param, params},
};

const ENGINE: Engine = Engine::Fts5;
/// Selects the bits of a sequence that are its offset in its block.
const OFFSET_MASK: i64 = (1 << ENGINE.block_bits()) - 1;

fn row_id(block_serial: i64, sequence: i64, is_ordered: bool) -> i64 {
    let event_bits = (block_serial << ENGINE.block_bits()) | (sequence & OFFSET_MASK);
    let unordered_bit = i64::from(!is_ordered);
    (event_bits << 1) | unordered_bit
}

/// Returns the event that a row of `block` is for. This is the reverse of [`row_id`].
fn candidate_from_row_id(block: i64, id: i64) -> Candidate {
    let offset = (id >> 1) & OFFSET_MASK;
    let unordered_bit = id & 1;
    Candidate {
        sequence: ENGINE.block_start(block) + offset,
        is_ordered: unordered_bit == 0,
    }
}

/// Returns the lowest and the highest id that the rows of `sequences` can have. The sequences must
/// lie in one block.
fn row_id_bounds(block_serial: i64, sequences: &RangeInclusive<i64>) -> (i64, i64) {
    let lowest = row_id(block_serial, *sequences.start(), true);
    let highest = row_id(block_serial, *sequences.end(), false);
    (lowest, highest)
}

impl Tx {
    async fn block_serial(
        &self,
        organization: OrganizationSerial,
        block: i64,
    ) -> Result<Option<i64>> {
        let sql = "SELECT serial FROM search_blocks WHERE organization = ?1 AND block = ?2";
        self.query_optional(sql, params![organization, block]).await
    }

    /// Returns a block's serial, and first gives it one if it has none.
    async fn ensure_block_serial(
        &self,
        organization: OrganizationSerial,
        block: i64,
    ) -> Result<i64> {
        let sql = "INSERT INTO search_blocks (organization, block) VALUES (?1, ?2)
                   ON CONFLICT DO NOTHING";
        self.execute(sql, params![organization, block]).await?;

        let serial = self.block_serial(organization, block).await?;
        serial.ok_or(StoreError::Unreadable("a block of the search index"))
    }

    pub(super) async fn fts5_insert(
        &self,
        documents: &[(OrganizationSerial, &SearchDocument)],
    ) -> Result<()> {
        let mut block_serials = HashMap::new();
        let mut rows = Vec::new();
        for &(organization, document) in documents {
            let block = ENGINE.block_of(document.sequence);
            let serial = match block_serials.get(&(organization, block)) {
                Some(&serial) => serial,
                None => self.ensure_block_serial(organization, block).await?,
            };
            block_serials.insert((organization, block), serial);

            let id = row_id(serial, document.sequence, document.is_ordered);
            rows.push((id, &document.rows[0]));
        }
        // The rows are sorted because FTS5 writes a new segment whenever an id is less than the one
        // before.
        rows.sort_unstable_by_key(|&(id, _)| id);

        let sql = "INSERT INTO search_words (rowid, words) VALUES (?1, ?2)";
        let sets = rows
            .into_iter()
            .map(|(id, text)| vec![Param::Integer(id), Param::Text(text.into())])
            .collect();
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Returns the first `limit` events of `window` that match the query. `window` must lie in one
    /// block.
    pub(super) async fn fts5_candidates(
        &self,
        organization: OrganizationSerial,
        query: &str,
        window: &RangeInclusive<i64>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Candidate>> {
        let block = ENGINE.block_of(*window.start());
        let Some(serial) = self.block_serial(organization, block).await? else {
            return Ok(Vec::new());
        };
        let block_prefix = tokens::block_prefix(organization, block);
        let query = query.replace(BLOCK_PLACEHOLDER, &block_prefix);
        let (first_id, last_id) = row_id_bounds(serial, window);

        let sql = format!(
            "SELECT rowid FROM search_words WHERE search_words MATCH ?1 AND rowid BETWEEN ?2 AND ?3
             ORDER BY rowid {} LIMIT ?4",
            order.sql()
        );
        let ids: Vec<i64> = self
            .query_all(&sql, params![query, first_id, last_id, limit])
            .await?;
        Ok(ids
            .into_iter()
            .map(|id| candidate_from_row_id(block, id))
            .collect())
    }

    /// Returns the earliest sequence after `after` that can have a row, judging by the blocks, or
    /// `None` if no block is left.
    pub(super) async fn fts5_next_row(
        &self,
        organization: OrganizationSerial,
        after: i64,
    ) -> Result<Option<i64>> {
        let sql = "SELECT block FROM search_blocks WHERE organization = ?1 AND block >= ?2
                   ORDER BY block LIMIT 1";
        let first_block = ENGINE.block_of(after + 1);
        let next_block = self
            .query_optional(sql, params![organization, first_block])
            .await?;
        Ok(next_block.map(|block| ENGINE.block_start(block).max(after + 1)))
    }

    /// Removes the rows of `sequences`. The stream must have no rows before them.
    pub(super) async fn fts5_delete(
        &self,
        organization: OrganizationSerial,
        sequences: RangeInclusive<i64>,
    ) -> Result<()> {
        let (first, last) = sequences.into_inner();
        let first_block = ENGINE.block_of(first);
        let last_block = ENGINE.block_of(last);
        let sql = "SELECT serial, block FROM search_blocks
                   WHERE organization = ?1 AND block BETWEEN ?2 AND ?3";
        let blocks: Vec<(i64, i64)> = self
            .query_all(sql, params![organization, first_block, last_block])
            .await?;

        let sql = "DELETE FROM search_words WHERE rowid >= ?1 AND rowid <= ?2";
        for (serial, block) in blocks {
            let first_in_block = first.max(ENGINE.block_start(block));
            let last_in_block = last.min(ENGINE.block_end(block));
            let (first_id, last_id) = row_id_bounds(serial, &(first_in_block..=last_in_block));
            self.execute(sql, params![first_id, last_id]).await?;
        }

        self.fts5_remove_blocks(organization, last + 1).await
    }

    /// Removes the blocks that end before the sequence `before`. They must have no rows left.
    pub(super) async fn fts5_remove_blocks(
        &self,
        organization: OrganizationSerial,
        before: i64,
    ) -> Result<()> {
        let sql = "DELETE FROM search_blocks WHERE organization = ?1 AND block < ?2";
        let first_kept = ENGINE.block_of(before);
        self.execute(sql, params![organization, first_kept]).await?;
        Ok(())
    }
}
