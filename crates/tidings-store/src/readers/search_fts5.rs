//! The search index's rows on SQLite, in FTS5.
//!
//! A row's id is the serial of its block, then the event's place in that block, then one bit that
//! is set if its words are unordered. The table stores no content, so the id is all that a match
//! gives back.

use std::{collections::HashMap, ops::RangeInclusive};

use tidings_engine::OrganizationSerial;

use super::{
    Order, SearchDocument,
    search_lookup::Candidate,
    tokens::{self, BLOCK, Engine},
};
use crate::{
    Result, StoreError, Tx,
    sql::{Param, params},
};

const ENGINE: Engine = Engine::Fts5;
const PLACE_MASK: i64 = (1 << ENGINE.block_bits()) - 1;

fn row_id(block_serial: i64, sequence: i64, is_ordered: bool) -> i64 {
    let place = (block_serial << ENGINE.block_bits()) | (sequence & PLACE_MASK);
    (place << 1) | i64::from(!is_ordered)
}

/// The least and the greatest id that the rows of `sequences` can have. They must lie in one block.
fn row_ids(block_serial: i64, sequences: &RangeInclusive<i64>) -> (i64, i64) {
    (
        row_id(block_serial, *sequences.start(), true),
        row_id(block_serial, *sequences.end(), false),
    )
}

impl Tx {
    async fn block_serial(
        &self,
        organization: OrganizationSerial,
        block: i64,
    ) -> Result<Option<i64>> {
        let sql = "SELECT serial FROM search_blocks WHERE organization = ?1 AND block = ?2";
        self.one(sql, params![organization, block]).await
    }

    async fn ensure_block(&self, organization: OrganizationSerial, block: i64) -> Result<i64> {
        let sql = "INSERT INTO search_blocks (organization, block) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.execute(sql, params![organization, block]).await?;
        self.block_serial(organization, block)
            .await?
            .ok_or(StoreError::Unreadable("a block of the search index"))
    }

    pub(super) async fn fts5_insert(
        &self,
        documents: &[(OrganizationSerial, &SearchDocument)],
    ) -> Result<()> {
        let mut serials = HashMap::new();
        let mut rows = Vec::new();
        for &(organization, document) in documents {
            let block = ENGINE.block_of(document.sequence);
            let serial = match serials.get(&(organization, block)) {
                Some(&serial) => serial,
                None => self.ensure_block(organization, block).await?,
            };
            serials.insert((organization, block), serial);
            rows.push((
                row_id(serial, document.sequence, document.is_ordered),
                &document.rows[0],
            ));
        }
        // FTS5 writes a new segment whenever an id is less than the one before.
        rows.sort_unstable_by_key(|&(id, _)| id);
        let sets = rows
            .into_iter()
            .map(|(id, text)| vec![Param::Integer(id), Param::Text(text.into())])
            .collect();
        self.execute_each(
            "INSERT INTO search_words (rowid, words) VALUES (?1, ?2)",
            sets,
        )
        .await?;
        Ok(())
    }

    /// `window` must lie in one block.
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
        let query = query.replace(BLOCK, &tokens::block_name(organization, block));
        let (first, last) = row_ids(serial, window);
        let sql = format!(
            "SELECT rowid FROM search_words WHERE search_words MATCH ?1 AND rowid BETWEEN ?2 AND ?3
             ORDER BY rowid {} LIMIT ?4",
            order.sql()
        );
        let ids: Vec<i64> = self.all(&sql, params![query, first, last, limit]).await?;
        let candidate = |id: i64| Candidate {
            sequence: ENGINE.block_start(block) + ((id >> 1) & PLACE_MASK),
            is_ordered: id & 1 == 0,
        };
        Ok(ids.into_iter().map(candidate).collect())
    }

    /// Where the rows after a sequence begin, at the earliest. `None` if there are none.
    pub(super) async fn fts5_next_row(
        &self,
        organization: OrganizationSerial,
        after: i64,
    ) -> Result<Option<i64>> {
        let sql = "SELECT block FROM search_blocks WHERE organization = ?1 AND block >= ?2 ORDER BY block LIMIT 1";
        let block = self
            .one(sql, params![organization, ENGINE.block_of(after + 1)])
            .await?;
        Ok(block.map(|block| ENGINE.block_start(block).max(after + 1)))
    }

    /// Removes the rows of `sequences`, before which there must be none.
    pub(super) async fn fts5_delete(
        &self,
        organization: OrganizationSerial,
        sequences: RangeInclusive<i64>,
    ) -> Result<()> {
        let (first, last) = sequences.into_inner();
        let sql = "SELECT serial, block FROM search_blocks WHERE organization = ?1 AND block BETWEEN ?2 AND ?3";
        let blocks: Vec<(i64, i64)> = self
            .all(
                sql,
                params![organization, ENGINE.block_of(first), ENGINE.block_of(last)],
            )
            .await?;
        for (serial, block) in blocks {
            let in_block =
                first.max(ENGINE.block_start(block))..=last.min(ENGINE.block_start(block + 1) - 1);
            let (first_id, last_id) = row_ids(serial, &in_block);
            self.execute(
                "DELETE FROM search_words WHERE rowid >= ?1 AND rowid <= ?2",
                params![first_id, last_id],
            )
            .await?;
        }
        self.fts5_forget_blocks(organization, last + 1).await
    }

    /// Removes the blocks that end before a sequence. They must have no rows left.
    pub(super) async fn fts5_forget_blocks(
        &self,
        organization: OrganizationSerial,
        before: i64,
    ) -> Result<()> {
        let sql = "DELETE FROM search_blocks WHERE organization = ?1 AND block < ?2";
        self.execute(sql, params![organization, ENGINE.block_of(before)])
            .await?;
        Ok(())
    }
}
