//! The queries that remove *plain URLs* from a store that format version 3 wrote. That version kept
//! endpoints' URLs unencrypted, and copies of them may also be in events, inbox items, audit
//! entries and receivers' responses.
//!
//! Each read returns the next batch of one table, in the order of its key. It may pass over any
//! number of rows to fill that batch, so it belongs in a
//! [`Store::write_maintenance`](crate::Store::write_maintenance) transaction.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tidings_engine::OrganizationSerial;

use crate::{
    Encrypted, Endpoint, Result, Stored, Tx,
    sql::{FromRow, NOT_SYSTEM, Row, params},
};

const BATCH_ROWS: usize = 1000;

/// A row's position in the order of its table. The default comes before every row.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RowKey {
    /// The serial of the organization or the endpoint.
    pub owner: i64,
    pub sequence: i64,
    /// An attempt's number, or an event's position. It is 0 in other tables.
    pub number: i64,
}

/// A row's key, with the value of its column that may contain a URL.
pub struct RowText<T> {
    pub key: RowKey,
    pub text: T,
}

impl<T: FromRow> FromRow for RowText<T> {
    fn from_row(row: &mut Row) -> Result<Self> {
        let (owner, sequence, number, text) = row.take()?;
        let key = RowKey {
            owner,
            sequence,
            number,
        };
        Ok(Self { key, text })
    }
}

/// The tables that keep the bodies of receivers' responses.
#[derive(Clone, Copy)]
pub enum ResponseTable {
    Attempts,
    /// The table of ended deliveries. A first attempt that succeeds is kept in its delivery's row.
    Ended,
}

impl Tx {
    /// Returns the progress that was last saved, or `None` if no plain URL is left. With `lock`,
    /// other nodes that ask for the lock wait until this transaction ends.
    pub async fn plain_urls_progress(&self, lock: bool) -> Result<Option<Vec<u8>>> {
        let locking = if lock && self.is_shared() {
            "FOR UPDATE"
        } else {
            ""
        };
        let sql = format!("SELECT value FROM installation WHERE name = 'plain_urls' {locking}");
        self.query_optional(&sql, &[]).await
    }

    pub async fn save_plain_urls_progress(&self, progress: &[u8]) -> Result<()> {
        let sql = "UPDATE installation SET value = ?1 WHERE name = 'plain_urls'";
        self.execute(sql, params![progress]).await?;
        Ok(())
    }

    pub async fn delete_plain_urls_progress(&self) -> Result<()> {
        let sql = "DELETE FROM installation WHERE name = 'plain_urls'";
        self.execute(sql, &[]).await?;
        Ok(())
    }

    /// Returns the next endpoints whose URL is not encrypted yet. `after.owner` is an endpoint's
    /// serial.
    pub async fn endpoints_with_plain_url(&self, after: RowKey) -> Result<Vec<Stored<Endpoint>>> {
        let condition = "serial > ?1 AND sealed_url IS NULL AND endpoint_type = 'webhook' ORDER BY serial LIMIT ?2";
        self.find_all(condition, params![after.owner, BATCH_ROWS])
            .await
    }

    /// Writes the masked and the encrypted URL of each endpoint.
    pub async fn set_endpoint_urls(&self, endpoints: &[Stored<Endpoint>]) -> Result<()> {
        let sql = "UPDATE endpoints SET masked_url = ?2, sealed_url = ?3 WHERE serial = ?1";
        let sets = endpoints
            .iter()
            .map(|endpoint| {
                params![endpoint.serial, endpoint.masked_url, endpoint.sealed_url].to_vec()
            })
            .collect();
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Returns the `data` of the next of Tidings' own events. A key's `number` is the row's
    /// position, because that is the quickest order to read in.
    pub async fn system_event_data(&self, after: RowKey) -> Result<Vec<RowText<Vec<u8>>>> {
        let sql = format!(
            "SELECT organization, sequence, position, data FROM events
             WHERE position > ?1 AND NOT ({NOT_SYSTEM}) AND data IS NOT NULL \
             ORDER BY position LIMIT ?2"
        );
        self.query_all(&sql, params![after.number, BATCH_ROWS])
            .await
    }

    pub async fn set_event_data(&self, events: &[RowText<Vec<u8>>]) -> Result<()> {
        let sql = "UPDATE events SET data = ?2 WHERE position = ?1";
        let sets = events
            .iter()
            .map(|event| params![event.key.number, event.text].to_vec())
            .collect();
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Returns the titles of the next inbox items that say that an endpoint was deactivated.
    pub async fn deactivation_titles(&self, after: RowKey) -> Result<Vec<RowText<String>>> {
        let sql = "SELECT organization, sequence, CAST(0 AS BIGINT), title FROM notifications
                   WHERE (organization, sequence) > (?1, ?2) \
                   AND event_type = 'system.endpoint.disabled'
                   ORDER BY organization, sequence LIMIT ?3";
        self.query_all(sql, params![after.owner, after.sequence, BATCH_ROWS])
            .await
    }

    pub async fn set_notification_titles(&self, titles: &[RowText<String>]) -> Result<()> {
        let sql = "UPDATE notifications SET title = ?3 WHERE organization = ?1 AND sequence = ?2";
        let sets = titles
            .iter()
            .map(|RowText { key, text }| params![key.owner, key.sequence, *text].to_vec())
            .collect();
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Returns the `changes` of the next audit entries that are about endpoints.
    pub async fn endpoint_audit_changes(&self, after: RowKey) -> Result<Vec<RowText<String>>> {
        let sql = "SELECT organization, sequence, CAST(0 AS BIGINT), changes FROM audit_entries
                   WHERE (organization, sequence) > (?1, ?2) \
                   AND substr(event_type, 1, 16) = 'system.endpoint.'
                   AND changes IS NOT NULL ORDER BY organization, sequence LIMIT ?3";
        self.query_all(sql, params![after.owner, after.sequence, BATCH_ROWS])
            .await
    }

    /// Gives each audit entry its masked `changes`, and keeps the encrypted original beside them.
    pub async fn set_audit_changes(&self, entries: &[(RowText<String>, Encrypted)]) -> Result<()> {
        let sql = "UPDATE audit_entries SET changes = ?3, sealed_changes = ?4 \
                   WHERE organization = ?1 AND sequence = ?2";
        let sets = entries
            .iter()
            .map(|(RowText { key, text }, original)| {
                params![key.owner, key.sequence, *text, *original].to_vec()
            })
            .collect();
        self.execute_each(sql, sets).await?;
        Ok(())
    }

    /// Returns the originals that [`Tx::set_audit_changes`] has kept, each with its entry's
    /// sequence.
    pub async fn encrypted_audit_changes(
        &self,
        organization: OrganizationSerial,
        sequences: RangeInclusive<i64>,
    ) -> Result<Vec<(i64, Encrypted)>> {
        let sql = "SELECT sequence, sealed_changes FROM audit_entries
                   WHERE organization = ?1 AND sequence BETWEEN ?2 AND ?3 \
                   AND sealed_changes IS NOT NULL";
        let (first, last) = sequences.into_inner();
        self.query_all(sql, params![organization, first, last])
            .await
    }

    /// Returns the next bodies of receivers' responses, by endpoint. Bodies such as `OK` are left
    /// out, because they are too short to repeat a secret.
    pub async fn response_bodies(
        &self,
        table: ResponseTable,
        after: RowKey,
    ) -> Result<Vec<RowText<Vec<u8>>>> {
        let RowKey {
            owner: endpoint,
            sequence,
            number,
        } = after;
        match table {
            ResponseTable::Attempts => {
                let sql = "SELECT endpoint, sequence, number, response_body FROM attempts
                           WHERE (endpoint, sequence, number) > (?1, ?2, ?3) \
                           AND length(response_body) > 3
                           ORDER BY endpoint, sequence, number LIMIT ?4";
                self.query_all(sql, params![endpoint, sequence, number, BATCH_ROWS])
                    .await
            }
            ResponseTable::Ended => {
                let sql = "SELECT endpoint, sequence, CAST(0 AS BIGINT), first_response FROM ended
                           WHERE (endpoint, sequence) > (?1, ?2) AND length(first_response) > 3
                           ORDER BY endpoint, sequence LIMIT ?3";
                self.query_all(sql, params![endpoint, sequence, BATCH_ROWS])
                    .await
            }
        }
    }

    pub async fn set_response_bodies(
        &self,
        table: ResponseTable,
        bodies: &[RowText<Vec<u8>>],
    ) -> Result<()> {
        match table {
            ResponseTable::Attempts => {
                let sql = "UPDATE attempts SET response_body = ?4 \
                           WHERE endpoint = ?1 AND sequence = ?2 AND number = ?3";
                let sets = bodies
                    .iter()
                    .map(|RowText { key, text }| {
                        params![key.owner, key.sequence, key.number, *text].to_vec()
                    })
                    .collect();
                self.execute_each(sql, sets).await?;
            }
            ResponseTable::Ended => {
                let sql =
                    "UPDATE ended SET first_response = ?3 WHERE endpoint = ?1 AND sequence = ?2";
                let sets = bodies
                    .iter()
                    .map(|RowText { key, text }| params![key.owner, key.sequence, *text].to_vec())
                    .collect();
                self.execute_each(sql, sets).await?;
            }
        }
        Ok(())
    }
}
