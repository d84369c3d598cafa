//! The search index: FTS5, or `tsvector` with GIN. `tokens.rs` says what is in it.

use std::ops::RangeInclusive;

use tidings_engine::{OrganizationSerial, Partitions, search::Words};

use super::{
    EventFilter, Facets, Order,
    filter::Picker,
    tokens::{BLOCK, Engine},
};
use crate::{
    Result, Store, Tx,
    purpose::Purpose,
    sql::{IN_PARTITIONS, Param, params},
};

/// Of one statement, which has a time limit.
const BLOCKS_AT_ONCE: usize = 128;
/// FTS5 knows an event by one number. The other bits are for 8 million organizations.
const SEQUENCE_BITS: u32 = 40;

/// A stretch of one stream, as the index takes it.
pub struct Indexed {
    pub organization: OrganizationSerial,
    pub after: i64,
    pub through: i64,
    /// Each from [`Store::document`], with its sequence.
    pub documents: Vec<(i64, String)>,
}

/// Events that are gone and still in the index.
#[derive(Clone, Copy, Debug)]
pub struct Trim {
    organization: OrganizationSerial,
    after: i64,
    through: i64,
    is_deleted: bool,
}

fn engine(is_shared: bool) -> Engine {
    if is_shared { Engine::Gin } else { Engine::Fts5 }
}

fn row_id(organization: OrganizationSerial, sequence: i64) -> Param<'static> {
    Param::Integer(organization.0 << SEQUENCE_BITS | sequence)
}

impl Store {
    pub fn document(&self, organization: OrganizationSerial, sequence: i64, facets: &Facets, words: &Words) -> String {
        engine(self.is_shared()).document(organization, sequence, facets, words)
    }

    /// They must be in the order of their organizations.
    pub async fn index(&self, stretches: Vec<Indexed>) -> Result<()> {
        self.run(Purpose::Index, async move |tx| tx.index(&stretches).await).await
    }

    /// Removes about `limit` events from the index. Returns what is left to do.
    pub async fn trim_index(&self, mut trims: Vec<Trim>, limit: usize) -> Result<Vec<Trim>> {
        let work = async move |tx: Tx| {
            let mut room = limit as i64;
            while let Some(trim) = trims.pop_if(|_| room > 0) {
                let through = trim.through.min(trim.after + room);
                tx.trim(Trim { through, is_deleted: trim.is_deleted && through == trim.through, ..trim }).await?;
                trims.extend((through < trim.through).then_some(Trim { after: through, ..trim }));
                room -= 1 + through - trim.after;
            }
            Ok(trims)
        };
        self.run(Purpose::Index, work).await
    }
}

impl Tx {
    async fn index(&self, stretches: &[Indexed]) -> Result<()> {
        let sql =
            "INSERT INTO search_positions (organization, trimmed, sequence) VALUES (?1, ?2, 0) ON CONFLICT DO NOTHING";
        let begin = |it: &Indexed| [it.organization.0, it.documents.first().map_or(it.through, |first| first.0 - 1)];
        let new = stretches.iter().filter(|it| it.after == 0).map(|it| begin(it).map(Param::Integer).into());
        self.execute_each(sql, new.collect()).await?;
        let sql = "UPDATE search_positions SET sequence = ?3 WHERE organization = ?1 AND sequence = ?2";
        let moves = stretches.iter().map(|it| params![it.organization, it.after, it.through].to_vec());
        let moved = self.execute_each(sql, moves.collect()).await?;

        let half = if self.is_shared() { self.search_half().await? } else { 0 };
        let taken = stretches.iter().zip(moved).filter(|(_, has_moved)| *has_moved);
        let documents = taken.flat_map(|(it, _)| it.documents.iter().map(move |document| (&it.organization, document)));
        if !self.is_shared() {
            let rows =
                documents.map(|(&owner, (sequence, text))| vec![row_id(owner, *sequence), Param::Text(text.into())]);
            return self
                .execute_each("INSERT INTO search_words (rowid, words) VALUES (?1, ?2)", rows.collect())
                .await
                .map(drop);
        }
        let rows = documents.map(|(owner, (sequence, text))| params![*owner, *sequence, *text].to_vec());
        let sql = format!(
            "INSERT INTO search_words_{half} (organization, sequence, half, words) VALUES (?1, ?2, {half}, ?3::text::tsvector)"
        );
        self.execute_each(&sql, rows.collect()).await?;
        // Each lookup would read through whatever is left in that list.
        self.execute(&format!("SELECT gin_clean_pending_list('search_by_word_{half}')"), &[]).await.map(drop)
    }

    /// What retention and erasures have left in the index.
    pub async fn index_trims(&self, partitions: Partitions) -> Result<Vec<Trim>> {
        // On SQLite each file's snapshot begins when it is first read, and the index's must not be the newer.
        self.search_position(OrganizationSerial::OPERATOR).await?;
        let sql = format!(
            "SELECT * FROM (
                 SELECT organization, trimmed, sequence AS taken,
                        (SELECT sequence - 1 FROM events WHERE organization = p.organization ORDER BY sequence LIMIT 1) AS gone,
                        (SELECT 1 FROM streams WHERE organization = p.organization) IS NULL AS is_deleted
                 FROM search_positions AS p WHERE {IN_PARTITIONS}
             ) AS kept WHERE is_deleted OR trimmed < COALESCE(gone, taken)"
        );
        let trim = |((organization, after, taken), (gone, is_deleted)): ((_, _, i64), (Option<i64>, bool))| Trim {
            organization,
            after,
            through: gone.filter(|_| !is_deleted).unwrap_or(taken).min(taken),
            is_deleted,
        };
        Ok(self.all(&sql, params![partitions]).await?.into_iter().map(trim).collect())
    }

    async fn trim(&self, Trim { organization, after, through, is_deleted }: Trim) -> Result<()> {
        let sql = "UPDATE search_positions SET trimmed = ?2 WHERE organization = ?1 AND trimmed < ?2";
        self.execute(sql, params![organization, through]).await?;
        if self.is_shared() {
            let sql = "DELETE FROM search_words WHERE organization = ?1 AND sequence > ?2 AND sequence <= ?3";
            self.execute(sql, params![organization, after, through]).await?;
        } else {
            let sql = "DELETE FROM search_words WHERE rowid > ?1 AND rowid <= ?2";
            self.execute(sql, &[row_id(organization, after), row_id(organization, through)]).await?;
        }
        let sql = "DELETE FROM search_positions WHERE organization = ?1 AND trimmed >= sequence AND ?2";
        self.execute(sql, params![organization, is_deleted]).await.map(drop)
    }

    pub(super) async fn search_position(&self, organization: OrganizationSerial) -> Result<i64> {
        let sql = "SELECT sequence FROM search_positions WHERE organization = ?1";
        Ok(self.one(sql, params![organization]).await?.unwrap_or(0))
    }

    /// Offers the matches among `sequences`, for as long as they are needed.
    pub(super) async fn look_up(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        sequences: RangeInclusive<i64>,
        order: Order,
        picker: &mut Picker,
    ) -> Result<()> {
        if sequences.is_empty() || picker.needs() == 0 {
            return Ok(());
        }
        let (engine, (first, last), direction) = (engine(self.is_shared()), sequences.into_inner(), order.sql());
        let blocks =
            (engine.block_of(first)..=engine.block_of(last)).map(|block| Engine::block_name(organization, block));
        let blocks: Vec<_> = if order == Order::OldestFirst { blocks.collect() } else { blocks.rev().collect() };
        let (sql, bounds, at_once) = match engine {
            Engine::Fts5 => {
                let sql = format!(
                    "SELECT rowid & ((1 << {SEQUENCE_BITS}) - 1) FROM search_words
                     WHERE search_words MATCH replace(?1, '{BLOCK}', ?2) AND rowid BETWEEN ?3 AND ?4
                     ORDER BY rowid {direction} LIMIT ?5"
                );
                (sql, [row_id(organization, first), row_id(organization, last)], 1)
            }
            Engine::Gin => {
                let sql = format!(
                    "SELECT sequence FROM unnest(string_to_array(?2, ' ')) AS block, LATERAL (
                         SELECT sequence FROM search_words
                         WHERE words @@ replace(?1, '{BLOCK}', block)::tsquery AND sequence + 0 BETWEEN ?3 AND ?4
                         ORDER BY sequence + 0 {direction} LIMIT ?5
                     ) AS found LIMIT ?5"
                );
                (sql, [first, last].map(Param::Integer), BLOCKS_AT_ONCE)
            }
        };
        let query = engine.query(filter);
        self.allow_bitmaps("on").await?;
        for blocks in blocks.chunks(at_once) {
            let (blocks, needs) = (blocks.join(" "), picker.needs());
            let params = [&params![query, blocks][..], &bounds, params![needs]].concat();
            self.scan(&sql, &params, |mut row| Ok(picker.offer(row.take()?))).await?;
            if picker.needs() == 0 {
                break;
            }
        }
        self.allow_bitmaps("off").await
    }

    /// They are the only way to read GIN, and are off for every other statement.
    async fn allow_bitmaps(&self, setting: &str) -> Result<()> {
        if self.is_shared() {
            self.execute("SELECT set_config('enable_bitmapscan', ?1, true)", params![setting]).await?;
        }
        Ok(())
    }
}
