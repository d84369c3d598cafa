//! Adding events to the search index, and taking them out.
//!
//! `search_document.rs` says what the index holds of an event. Its rows are in `search_fts5.rs` on
//! SQLite, and in `search_gin.rs` on PostgreSQL.

use tidings_engine::{OrganizationSerial, Partitions};

use super::{SearchDocument, tokens::Engine};
use crate::{
    Result, Store, Tx,
    purpose::Purpose,
    sql::{IN_PARTITIONS, Param, params},
};

/// A stretch of one stream, as the index takes it.
pub struct Indexed {
    pub organization: OrganizationSerial,
    pub after: i64,
    pub through: i64,
    pub documents: Vec<SearchDocument>,
}

/// Events that are gone and still in the index.
#[derive(Clone, Copy, Debug)]
pub struct Trim {
    organization: OrganizationSerial,
    after: i64,
    through: i64,
    is_deleted: bool,
}

impl Store {
    /// They must be in the order of their organizations.
    pub async fn index(&self, stretches: Vec<Indexed>) -> Result<()> {
        self.run(Purpose::Index, async move |tx| tx.index(&stretches).await)
            .await
    }

    /// Removes about `limit` events from the index. Returns what is left to do.
    pub async fn trim_index(&self, mut trims: Vec<Trim>, limit: usize) -> Result<Vec<Trim>> {
        let work = async move |tx: Tx| {
            let mut room = limit as i64;
            while let Some(mut trim) = trims.pop_if(|_| room > 0) {
                trim.after = tx.skip_absent(&trim).await?;
                let through = trim.through.min(trim.after + room);
                tx.trim(Trim {
                    through,
                    is_deleted: trim.is_deleted && through == trim.through,
                    ..trim
                })
                .await?;
                trims.extend((through < trim.through).then_some(Trim {
                    after: through,
                    ..trim
                }));
                room -= 1 + through - trim.after;
            }
            Ok(trims)
        };
        self.run(Purpose::Index, work).await
    }
}

impl Tx {
    async fn index(&self, stretches: &[Indexed]) -> Result<()> {
        let sql = "INSERT INTO search_positions (organization, trimmed, sequence) VALUES (?1, ?2, 0) ON CONFLICT DO NOTHING";
        let begin = |it: &Indexed| {
            [
                it.organization.0,
                it.documents
                    .first()
                    .map_or(it.through, |first| first.sequence - 1),
            ]
        };
        let new = stretches
            .iter()
            .filter(|it| it.after == 0)
            .map(|it| begin(it).map(Param::Integer).into());
        self.execute_each(sql, new.collect()).await?;
        let sql =
            "UPDATE search_positions SET sequence = ?3 WHERE organization = ?1 AND sequence = ?2";
        let moves = stretches
            .iter()
            .map(|it| params![it.organization, it.after, it.through].to_vec());
        let moved = self.execute_each(sql, moves.collect()).await?;

        let mut documents = Vec::new();
        for (stretch, has_moved) in stretches.iter().zip(moved) {
            if has_moved {
                documents.extend(
                    stretch
                        .documents
                        .iter()
                        .map(|document| (stretch.organization, document)),
                );
            }
        }
        match Engine::of(self.is_shared()) {
            Engine::Fts5 => self.fts5_insert(&documents).await,
            Engine::Gin => self.gin_insert(&documents).await,
        }
    }

    /// What retention and erasures have left in the index.
    pub async fn index_trims(&self, partitions: Partitions) -> Result<Vec<Trim>> {
        // On SQLite each file's snapshot begins when it is first read, and the index's must not be
        // the newer.
        self.search_position(OrganizationSerial::OPERATOR).await?;
        let sql = format!(
            "SELECT * FROM (
                 SELECT organization, trimmed, sequence AS taken,
                        (SELECT sequence - 1 FROM events WHERE organization = p.organization ORDER BY sequence LIMIT 1) AS gone,
                        (SELECT 1 FROM streams WHERE organization = p.organization) IS NULL AS is_deleted
                 FROM search_positions AS p WHERE {IN_PARTITIONS}
             ) AS kept WHERE is_deleted OR trimmed < COALESCE(gone, taken)"
        );
        let trim = |((organization, after, taken), (gone, is_deleted)): (
            (_, _, i64),
            (Option<i64>, bool),
        )| Trim {
            organization,
            after,
            through: gone.filter(|_| !is_deleted).unwrap_or(taken).min(taken),
            is_deleted,
        };
        Ok(self
            .all(&sql, params![partitions])
            .await?
            .into_iter()
            .map(trim)
            .collect())
    }

    /// The trim's `after`, moved past sequences that have no rows, so that a gap takes one step
    /// however wide it is.
    async fn skip_absent(&self, trim: &Trim) -> Result<i64> {
        let next_row = match Engine::of(self.is_shared()) {
            Engine::Fts5 => self.fts5_next_row(trim.organization, trim.after).await?,
            Engine::Gin => self.gin_next_row(trim.organization, trim.after).await?,
        };
        Ok(next_row.map_or(trim.through, |sequence| trim.through.min(sequence - 1)))
    }

    async fn trim(
        &self,
        Trim {
            organization,
            after,
            through,
            is_deleted,
        }: Trim,
    ) -> Result<()> {
        let sql =
            "UPDATE search_positions SET trimmed = ?2 WHERE organization = ?1 AND trimmed < ?2";
        self.execute(sql, params![organization, through]).await?;
        let engine = Engine::of(self.is_shared());
        match engine {
            Engine::Fts5 => self.fts5_delete(organization, after + 1..=through).await?,
            Engine::Gin => self.gin_delete(organization, after + 1..=through).await?,
        }
        let sql =
            "DELETE FROM search_positions WHERE organization = ?1 AND trimmed >= sequence AND ?2";
        let is_finished = self.execute(sql, params![organization, is_deleted]).await? > 0;
        if is_finished && engine == Engine::Fts5 {
            self.fts5_forget_blocks(organization, i64::MAX).await?;
        }
        Ok(())
    }

    pub(super) async fn search_position(&self, organization: OrganizationSerial) -> Result<i64> {
        let sql = "SELECT sequence FROM search_positions WHERE organization = ?1";
        Ok(self.one(sql, params![organization]).await?.unwrap_or(0))
    }
}
