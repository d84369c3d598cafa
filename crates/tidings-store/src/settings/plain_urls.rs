//! The queries that take plain URLs out of a store that format version 3 wrote.
//!
//! Each read returns the next slice of one table, in the order of its key. It may pass over any
//! number of rows to fill that slice, so it belongs in a [`Store::upkeep`] transaction.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tidings_engine::OrganizationSerial;

use crate::{
    Database, Endpoint, Result, Sealed, Store, StoreError, Stored, Tx,
    sql::{NOT_SYSTEM, params},
};

const SLICE_ROWS: usize = 1000;

/// A row's place in the order of its table. The default comes before every row.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RowKey {
    /// The serial of the organization or the endpoint.
    pub owner: i64,
    pub sequence: i64,
    /// An attempt's number, or an event's position. It is 0 in other tables.
    pub number: i64,
}

/// The column of a row that may hold a URL.
pub struct RowText<T> {
    pub key: RowKey,
    pub text: T,
}

/// Where receivers' answers are kept.
#[derive(Clone, Copy)]
pub enum AnswerTable {
    Attempts,
    /// A first attempt that succeeds is kept in its delivery's row.
    Ended,
}

fn row_texts<T>(rows: Vec<(i64, i64, i64, T)>) -> Vec<RowText<T>> {
    let row_text = |(owner, sequence, number, text)| RowText {
        key: RowKey {
            owner,
            sequence,
            number,
        },
        text,
    };
    rows.into_iter().map(row_text).collect()
}

impl Tx {
    /// The progress that was last saved, or `None` if no plain URL is left. With `lock`, other
    /// nodes wait for the commit.
    pub async fn plain_urls_progress(&self, lock: bool) -> Result<Option<Vec<u8>>> {
        let locking = if lock && self.is_shared() {
            "FOR UPDATE"
        } else {
            ""
        };
        self.one(
            &format!("SELECT value FROM installation WHERE name = 'plain_urls' {locking}"),
            &[],
        )
        .await
    }

    pub async fn save_plain_urls_progress(&self, progress: &[u8]) -> Result<()> {
        self.execute(
            "UPDATE installation SET value = ?1 WHERE name = 'plain_urls'",
            params![progress],
        )
        .await
        .map(drop)
    }

    pub async fn delete_plain_urls_progress(&self) -> Result<()> {
        self.execute("DELETE FROM installation WHERE name = 'plain_urls'", &[])
            .await
            .map(drop)
    }

    /// `after.owner` is an endpoint's serial.
    pub async fn endpoints_with_plain_url(&self, after: RowKey) -> Result<Vec<Stored<Endpoint>>> {
        let condition = "serial > ?1 AND sealed_url IS NULL ORDER BY serial LIMIT ?2";
        self.find_all(condition, params![after.owner, SLICE_ROWS])
            .await
    }

    pub async fn set_urls(&self, endpoints: &[Stored<Endpoint>]) -> Result<()> {
        let sets = endpoints
            .iter()
            .map(|it| params![it.serial, it.masked_url, it.sealed_url].to_vec());
        let sql = "UPDATE endpoints SET masked_url = ?2, sealed_url = ?3 WHERE serial = ?1";
        self.execute_each(sql, sets.collect()).await.map(drop)
    }

    /// The `data` of Tidings' own events. `number` is the row's position, since that is the
    /// quickest order to read in.
    pub async fn system_event_data(&self, after: RowKey) -> Result<Vec<RowText<Vec<u8>>>> {
        let sql = format!(
            "SELECT organization, sequence, position, data FROM events
             WHERE position > ?1 AND NOT ({NOT_SYSTEM}) AND data IS NOT NULL ORDER BY position LIMIT ?2"
        );
        self.all(&sql, params![after.number, SLICE_ROWS])
            .await
            .map(row_texts)
    }

    pub async fn set_event_data(&self, events: &[RowText<Vec<u8>>]) -> Result<()> {
        let sets = events
            .iter()
            .map(|it| params![it.key.number, it.text].to_vec());
        self.execute_each(
            "UPDATE events SET data = ?2 WHERE position = ?1",
            sets.collect(),
        )
        .await
        .map(drop)
    }

    /// The titles of the inbox items that say that an endpoint was deactivated.
    pub async fn deactivation_titles(&self, after: RowKey) -> Result<Vec<RowText<String>>> {
        let sql = "SELECT organization, sequence, CAST(0 AS BIGINT), title FROM notifications
                   WHERE (organization, sequence) > (?1, ?2) AND event_type = 'system.endpoint.disabled'
                   ORDER BY organization, sequence LIMIT ?3";
        self.all(sql, params![after.owner, after.sequence, SLICE_ROWS])
            .await
            .map(row_texts)
    }

    pub async fn set_titles(&self, titles: &[RowText<String>]) -> Result<()> {
        let sets = titles
            .iter()
            .map(|it| params![it.key.owner, it.key.sequence, it.text].to_vec());
        let sql = "UPDATE notifications SET title = ?3 WHERE organization = ?1 AND sequence = ?2";
        self.execute_each(sql, sets.collect()).await.map(drop)
    }

    /// The `changes` of the audit entries that are about endpoints.
    pub async fn endpoint_changes(&self, after: RowKey) -> Result<Vec<RowText<String>>> {
        let sql = "SELECT organization, sequence, CAST(0 AS BIGINT), changes FROM audit_entries
                   WHERE (organization, sequence) > (?1, ?2) AND substr(event_type, 1, 16) = 'system.endpoint.'
                   AND changes IS NOT NULL ORDER BY organization, sequence LIMIT ?3";
        self.all(sql, params![after.owner, after.sequence, SLICE_ROWS])
            .await
            .map(row_texts)
    }

    /// Gives each entry its masked `changes`, and keeps the sealed original beside them.
    pub async fn set_changes(&self, entries: &[(RowText<String>, Sealed)]) -> Result<()> {
        let sets = entries
            .iter()
            .map(|(it, sealed)| params![it.key.owner, it.key.sequence, it.text, *sealed].to_vec());
        let sql = "UPDATE audit_entries SET changes = ?3, sealed_changes = ?4 WHERE organization = ?1 AND sequence = ?2";
        self.execute_each(sql, sets.collect()).await.map(drop)
    }

    /// The originals that [`Tx::set_changes`] has kept, each with its entry's sequence.
    pub async fn sealed_changes(
        &self,
        organization: OrganizationSerial,
        sequences: RangeInclusive<i64>,
    ) -> Result<Vec<(i64, Sealed)>> {
        let sql = "SELECT sequence, sealed_changes FROM audit_entries
                   WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3 AND sealed_changes IS NOT NULL";
        self.all(
            sql,
            params![organization, *sequences.start(), *sequences.end()],
        )
        .await
    }

    /// Receivers' answers, by endpoint. The likes of `OK` are left out, as too short to repeat a
    /// secret.
    pub async fn stored_answers(
        &self,
        table: AnswerTable,
        after: RowKey,
    ) -> Result<Vec<RowText<Vec<u8>>>> {
        let rows = match table {
            AnswerTable::Attempts => {
                let sql = "SELECT endpoint, sequence, number, response_body FROM attempts
                           WHERE (endpoint, sequence, number) > (?1, ?2, ?3) AND length(response_body) > 3
                           ORDER BY endpoint, sequence, number LIMIT ?4";
                self.all(
                    sql,
                    params![after.owner, after.sequence, after.number, SLICE_ROWS],
                )
                .await
            }
            AnswerTable::Ended => {
                let sql = "SELECT endpoint, sequence, CAST(0 AS BIGINT), first_response FROM ended
                           WHERE (endpoint, sequence) > (?1, ?2) AND length(first_response) > 3
                           ORDER BY endpoint, sequence LIMIT ?3";
                self.all(sql, params![after.owner, after.sequence, SLICE_ROWS])
                    .await
            }
        };
        rows.map(row_texts)
    }

    pub async fn set_answers(
        &self,
        table: AnswerTable,
        answers: &[RowText<Vec<u8>>],
    ) -> Result<()> {
        let updated = match table {
            AnswerTable::Attempts => {
                let sql = "UPDATE attempts SET response_body = ?4 WHERE endpoint = ?1 AND sequence = ?2 AND number = ?3";
                let sets = answers.iter().map(|it| {
                    params![it.key.owner, it.key.sequence, it.key.number, it.text].to_vec()
                });
                self.execute_each(sql, sets.collect()).await
            }
            AnswerTable::Ended => {
                let sql =
                    "UPDATE ended SET first_response = ?3 WHERE endpoint = ?1 AND sequence = ?2";
                let sets = answers
                    .iter()
                    .map(|it| params![it.key.owner, it.key.sequence, it.text].to_vec());
                self.execute_each(sql, sets.collect()).await
            }
        };
        updated.map(drop)
    }
}

impl Store {
    /// Writes SQLite's file anew, so that no earlier version of a row is left in its free space or
    /// its log. PostgreSQL's files are the business of its own vacuum.
    pub async fn rewrite_file(&self) -> Result<()> {
        let Database::Sqlite(database) = &self.0 else {
            return Ok(());
        };
        let rewrite = |connection: &rusqlite::Connection| {
            let vacuumed = connection.execute_batch("VACUUM");
            // Also after a failure, which may have filled the disk with the log.
            let is_busy = connection.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
                row.get::<_, bool>(0)
            });
            vacuumed?;
            if is_busy? {
                Err(StoreError::Unavailable(
                    "another program is reading it".into(),
                ))
            } else {
                Ok(())
            }
        };
        let writer = database.writer.errands();
        let outcome = tokio::task::spawn_blocking(move || writer.run(rewrite))
            .await
            .ok()
            .flatten();
        outcome.ok_or_else(|| StoreError::Unavailable("it is closed".into()))?
    }
}
