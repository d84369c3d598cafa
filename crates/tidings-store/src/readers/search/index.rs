//! Adding events to the search index, and taking them out.
//!
//! A stream's row of `search_positions` says what the index has of it: the sequences after
//! `trimmed`, up to `sequence`. To *trim* is to remove the rows of events that are gone.

use tidings_engine::{OrganizationSerial, Partitions};

use super::{SearchDocument, engine::Engine};
use crate::{
    Result, Store, Tx,
    purpose::Purpose,
    sql::{FromRow, IN_PARTITIONS, Param, Row, params},
};

/// The documents of the next part of one stream.
pub struct IndexBatch {
    pub organization: OrganizationSerial,
    /// The position from which the batch was read. The batch is ignored if the index has moved on
    /// since.
    pub after: i64,
    /// The index's position once it has taken this batch.
    pub through: i64,
    pub documents: Vec<SearchDocument>,
}

/// A range of one stream's events that are gone, but still in the index.
#[derive(Clone, Copy, Debug)]
pub struct IndexTrim {
    organization: OrganizationSerial,
    after: i64,
    through: i64,
    /// Whether the organization is deleted, so that its position is to be removed too.
    is_deleted: bool,
}

/// Reads a row of the statement in [`Tx::index_trims`].
impl FromRow for IndexTrim {
    fn from_row(row: &mut Row) -> Result<Self> {
        let organization = row.take()?;
        let trimmed_through = row.take()?;
        let indexed_through: i64 = row.take()?;
        // This is the sequence before the oldest stored event, or `None` if no event is stored.
        let gone_through: Option<i64> = row.take()?;
        let is_deleted: bool = row.take()?;

        let through = match gone_through {
            Some(gone_through) if !is_deleted => gone_through.min(indexed_through),
            _ => indexed_through,
        };
        Ok(Self {
            organization,
            after: trimmed_through,
            through,
            is_deleted,
        })
    }
}

impl Store {
    /// Adds batches to the search index. They must be sorted by organization.
    pub async fn add_to_index(&self, batches: Vec<IndexBatch>) -> Result<()> {
        let work = async move |tx: Tx| tx.index_batches(&batches).await;
        self.run(Purpose::Index, work).await
    }

    /// Removes about `limit` events from the search index. Returns the trims that are left to do.
    pub async fn trim_index(&self, trims: Vec<IndexTrim>, limit: usize) -> Result<Vec<IndexTrim>> {
        let work = async move |tx: Tx| tx.apply_trims(trims, limit).await;
        self.run(Purpose::Index, work).await
    }
}

impl Tx {
    /// Finds what retention and erasures have left in the search index.
    pub async fn index_trims(&self, partitions: Partitions) -> Result<Vec<IndexTrim>> {
        // On SQLite the index is in a file of its own, and each file's snapshot begins when that
        // file is first read. The index's snapshot must not be the newer one, so this reads it
        // first.
        self.search_position(OrganizationSerial::OPERATOR).await?;

        let sql = format!(
            "SELECT * FROM (
                 SELECT organization, trimmed, sequence AS taken,
                        (SELECT sequence - 1 FROM events WHERE organization = p.organization
                         ORDER BY sequence LIMIT 1) AS gone,
                        (SELECT 1 FROM streams
                         WHERE organization = p.organization) IS NULL AS is_deleted
                 FROM search_positions AS p WHERE {IN_PARTITIONS}
             ) AS kept WHERE is_deleted OR trimmed < COALESCE(gone, taken)"
        );
        self.query_all(&sql, params![partitions]).await
    }

    /// Returns the last sequence that the search index has taken of a stream, or 0.
    pub(in crate::readers) async fn search_position(
        &self,
        organization: OrganizationSerial,
    ) -> Result<i64> {
        let sql = "SELECT sequence FROM search_positions WHERE organization = ?1";
        let position = self.query_optional(sql, params![organization]).await?;
        Ok(position.unwrap_or(0))
    }

    async fn index_batches(&self, batches: &[IndexBatch]) -> Result<()> {
        self.add_search_positions(batches).await?;

        let sql =
            "UPDATE search_positions SET sequence = ?3 WHERE organization = ?1 AND sequence = ?2";
        let sets = batches
            .iter()
            .map(|batch| params![batch.organization, batch.after, batch.through].to_vec())
            .collect();
        let moved = self.execute_each(sql, sets).await?;

        let mut documents = Vec::new();
        for (batch, has_moved) in batches.iter().zip(moved) {
            if !has_moved {
                continue;
            }
            for document in &batch.documents {
                documents.push((batch.organization, document));
            }
        }
        match Engine::for_store(self.is_shared()) {
            Engine::Fts5 => self.fts5_insert(&documents).await,
            Engine::Gin => self.gin_insert(&documents).await,
        }
    }

    /// Adds a position for each stream that is new to the index. What comes before the stream's
    /// first document counts as trimmed.
    async fn add_search_positions(&self, batches: &[IndexBatch]) -> Result<()> {
        let mut rows = Vec::new();
        for batch in batches.iter().filter(|batch| batch.after == 0) {
            let trimmed = match batch.documents.first() {
                Some(first) => first.sequence - 1,
                None => batch.through,
            };
            rows.push(vec![
                Param::Integer(batch.organization.0),
                Param::Integer(trimmed),
            ]);
        }

        let sql =
            "INSERT INTO search_positions (organization, trimmed, sequence) VALUES (?1, ?2, 0)
                   ON CONFLICT DO NOTHING";
        self.execute_each(sql, rows).await?;
        Ok(())
    }

    /// Works through the trims from the last, until about `limit` sequences are done. Returns the
    /// trims that are left.
    async fn apply_trims(&self, mut trims: Vec<IndexTrim>, limit: usize) -> Result<Vec<IndexTrim>> {
        let mut remaining = limit as i64;
        while remaining > 0 {
            let Some(trim) = trims.pop() else {
                break;
            };
            let after = self.skip_sequences_without_rows(&trim).await?;
            let through = trim.through.min(after + remaining);
            let is_last_step = through == trim.through;

            let step = IndexTrim {
                organization: trim.organization,
                after,
                through,
                is_deleted: trim.is_deleted && is_last_step,
            };
            self.apply_trim(step).await?;

            if !is_last_step {
                trims.push(IndexTrim {
                    after: through,
                    ..trim
                });
            }
            // A step costs one more than its sequences, so that empty steps are limited too.
            remaining -= 1 + through - after;
        }
        Ok(trims)
    }

    /// Returns the trim's `after`, moved past the sequences that have no rows, so that a gap takes
    /// one step however wide it is.
    async fn skip_sequences_without_rows(&self, trim: &IndexTrim) -> Result<i64> {
        let next_row = match Engine::for_store(self.is_shared()) {
            Engine::Fts5 => self.fts5_next_row(trim.organization, trim.after).await?,
            Engine::Gin => self.gin_next_row(trim.organization, trim.after).await?,
        };
        match next_row {
            Some(sequence) => Ok(trim.through.min(sequence - 1)),
            None => Ok(trim.through),
        }
    }

    async fn apply_trim(&self, trim: IndexTrim) -> Result<()> {
        let organization = trim.organization;
        let sql =
            "UPDATE search_positions SET trimmed = ?2 WHERE organization = ?1 AND trimmed < ?2";
        self.execute(sql, params![organization, trim.through])
            .await?;

        let engine = Engine::for_store(self.is_shared());
        let sequences = trim.after + 1..=trim.through;
        match engine {
            Engine::Fts5 => self.fts5_delete(organization, sequences).await?,
            Engine::Gin => self.gin_delete(organization, sequences).await?,
        }

        // A deleted organization's position goes once the index has nothing left of its stream.
        let sql =
            "DELETE FROM search_positions WHERE organization = ?1 AND trimmed >= sequence AND ?2";
        let removed_positions = self
            .execute(sql, params![organization, trim.is_deleted])
            .await?;
        if removed_positions > 0 && engine == Engine::Fts5 {
            self.fts5_remove_blocks(organization, i64::MAX).await?;
        }
        Ok(())
    }
}
