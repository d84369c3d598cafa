//! Finds out whether the database has room for an event.

use crate::{Result, Tx, sql::params};

/// The serial of no organization, since real ones ascend from 0.
const NO_ORGANIZATION: i64 = -1;

impl Tx {
    /// Inserts an event with this `data` and deletes it again, so that nobody ever sees it. Both
    /// databases still write the row's pages, so the transaction fails where publishing would.
    ///
    /// Nodes that do this at once need different values of `key`, or one would wait for the other.
    pub async fn write_trial_event(&self, key: i64, data: &[u8]) -> Result<()> {
        let sql = "INSERT INTO events (organization, sequence, accepted_at, deliveries, id, source,
                                       event_type, time, context, binary_data)
                   VALUES (?1, ?2, 0, 0, '', '', '', '', '', ?3)";
        self.execute(sql, params![NO_ORGANIZATION, key, data])
            .await?;

        let sql = "DELETE FROM events WHERE organization = ?1 AND sequence = ?2";
        self.execute(sql, params![NO_ORGANIZATION, key]).await?;
        Ok(())
    }
}
