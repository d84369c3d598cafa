//! The search index's rows on PostgreSQL: a `tsvector` each, with a GIN index.
//!
//! An event whose words are in order has one row, whose `part` is 0. The rows of any other are
//! numbered from 1.

use std::ops::RangeInclusive;

use tidings_engine::OrganizationSerial;

use super::{
    Order, SearchDocument,
    search_lookup::Candidate,
    tokens::{self, BLOCK, Engine},
};
use crate::{
    Result, Tx,
    sql::{Param, params},
};

const ENGINE: Engine = Engine::Gin;

impl Tx {
    pub(super) async fn gin_insert(
        &self,
        documents: &[(OrganizationSerial, &SearchDocument)],
    ) -> Result<()> {
        let mut sets = Vec::new();
        for (organization, document) in documents {
            let first_part = i64::from(!document.is_ordered);
            for (text, part) in document.rows.iter().zip(first_part..) {
                let mut set =
                    Vec::from([organization.0, document.sequence, part].map(Param::Integer));
                set.push(Param::Text(text.into()));
                sets.push(set);
            }
        }
        let half = self.search_half().await?;
        let sql = format!(
            "INSERT INTO search_words_{half} (organization, sequence, half, part, words)
             VALUES (?1, ?2, {half}, ?3, ?4::text::tsvector)"
        );
        self.execute_each(&sql, sets).await?;
        // Each lookup would read through whatever is left in that list.
        self.execute(
            &format!("SELECT gin_clean_pending_list('search_by_word_{half}')"),
            &[],
        )
        .await?;
        Ok(())
    }

    /// An event is listed once for each of its rows that matches.
    pub(super) async fn gin_candidates(
        &self,
        organization: OrganizationSerial,
        query: &str,
        window: &RangeInclusive<i64>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Candidate>> {
        let blocks = ENGINE.block_of(*window.start())..=ENGINE.block_of(*window.end());
        let mut names = Vec::from_iter(blocks.map(|block| tokens::block_name(organization, block)));
        if order == Order::NewestFirst {
            names.reverse();
        }
        let names = names.join(" ");
        let sql = format!(
            "SELECT sequence, part = 0 FROM unnest(string_to_array(?2, ' ')) AS block, LATERAL (
                 SELECT sequence, part FROM search_words
                 WHERE words @@ replace(?1, '{BLOCK}', block)::tsquery AND sequence + 0 BETWEEN ?3 AND ?4
                 ORDER BY sequence + 0 {} LIMIT ?5
             ) AS found LIMIT ?5",
            order.sql()
        );
        self.allow_bitmaps("on").await?;
        let rows: Vec<(i64, bool)> = self
            .all(
                &sql,
                params![query, names, window.start(), window.end(), limit],
            )
            .await?;
        self.allow_bitmaps("off").await?;
        Ok(rows
            .into_iter()
            .map(|(sequence, is_ordered)| Candidate {
                sequence,
                is_ordered,
            })
            .collect())
    }

    /// Bitmap scans are the only way to read GIN, and are off for every other statement.
    async fn allow_bitmaps(&self, setting: &str) -> Result<()> {
        self.execute(
            "SELECT set_config('enable_bitmapscan', ?1, true)",
            params![setting],
        )
        .await?;
        Ok(())
    }

    /// The sequence of the first row after a sequence.
    pub(super) async fn gin_next_row(
        &self,
        organization: OrganizationSerial,
        after: i64,
    ) -> Result<Option<i64>> {
        let sql = "SELECT sequence FROM search_words WHERE organization = ?1 AND sequence > ?2 ORDER BY sequence LIMIT 1";
        self.one(sql, params![organization, after]).await
    }

    pub(super) async fn gin_delete(
        &self,
        organization: OrganizationSerial,
        sequences: RangeInclusive<i64>,
    ) -> Result<()> {
        let sql = "DELETE FROM search_words WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3";
        self.execute(
            sql,
            params![organization, sequences.start(), sequences.end()],
        )
        .await?;
        Ok(())
    }
}
