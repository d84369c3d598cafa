//! The two *halves* of the search index on PostgreSQL.
//!
//! GIN never gives back the space of a word that is gone. So the index has two tables, numbered 0
//! and 1, and new rows go to the *active* one. Once retention has emptied the other, it is
//! truncated and becomes active. Each half is written for about one retention period, so the index
//! stays within twice the size that its events need.

use crate::{Result, Store, StoreError, Tx, purpose::Purpose};

impl Store {
    /// If retention has emptied the half that is not active, truncates that half and makes it
    /// active.
    pub async fn rotate_index_halves(&self) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }

        let result = self
            .run(Purpose::Index, async |tx| tx.rotate_halves().await)
            .await;
        match result {
            // A search or a dump is reading the half, so it could not be locked. The next round
            // tries again.
            Err(StoreError::Unavailable(_)) => Ok(()),
            other => other,
        }
    }
}

impl Tx {
    /// Returns the number of the half that new rows go to.
    pub(super) async fn active_half(&self) -> Result<i64> {
        let half = self
            .query_optional("SELECT search_half FROM format", &[])
            .await?;
        Ok(half.unwrap_or(0))
    }

    async fn half_has_rows(&self, half: i64) -> Result<bool> {
        let sql = format!("SELECT FROM search_words_{half} ORDER BY organization LIMIT 1");
        let rows = self.execute(&sql, &[]).await?;
        Ok(rows > 0)
    }

    async fn rotate_halves(&self) -> Result<()> {
        let active = self.active_half().await?;
        let inactive = 1 - active;
        if self.half_has_rows(inactive).await? || !self.half_has_rows(active).await? {
            return Ok(());
        }

        // The wait for the lock is short, because searches queue behind it.
        let sql = "SELECT set_config('lock_timeout', '200ms', true)";
        self.execute(sql, &[]).await?;
        let sql = format!("LOCK TABLE search_words_{inactive}");
        self.execute(&sql, &[]).await?;

        // A node whose transaction began before the last rotation may have written to the inactive
        // half in the meantime.
        if self.half_has_rows(inactive).await? {
            return Ok(());
        }

        let sql = format!("TRUNCATE search_words_{inactive}");
        self.execute(&sql, &[]).await?;
        let sql = format!("UPDATE format SET search_half = {inactive}");
        self.execute(&sql, &[]).await?;
        Ok(())
    }
}
