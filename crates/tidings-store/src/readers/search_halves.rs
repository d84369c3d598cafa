//! On PostgreSQL the search index has two halves, since GIN never gives back the room of a word
//! that is gone. Each is written for about one retention, so the index stays within twice what its
//! events need.

use crate::{Result, Store, StoreError, Tx, purpose::Purpose};

impl Store {
    /// If retention has emptied the half that is not being written, clears it and writes there from
    /// now on.
    pub async fn turn_index(&self) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        match self
            .run(Purpose::Index, async |tx| tx.turn_index().await)
            .await
        {
            // A search or a dump is reading it. The next round will do.
            Err(StoreError::Unavailable(_)) => Ok(()),
            other => other,
        }
    }
}

impl Tx {
    pub(super) async fn search_half(&self) -> Result<i64> {
        Ok(self
            .one("SELECT search_half FROM format", &[])
            .await?
            .unwrap_or(0))
    }

    async fn has_words(&self, half: i64) -> Result<bool> {
        Ok(self
            .execute(
                &format!("SELECT FROM search_words_{half} ORDER BY organization LIMIT 1"),
                &[],
            )
            .await?
            > 0)
    }

    async fn turn_index(&self) -> Result<()> {
        let other = 1 - self.search_half().await?;
        if self.has_words(other).await? || !self.has_words(1 - other).await? {
            return Ok(());
        }
        // Searches queue behind the lock, so it is not waited for long.
        self.execute("SELECT set_config('lock_timeout', '200ms', true)", &[])
            .await?;
        self.execute(&format!("LOCK TABLE search_words_{other}"), &[])
            .await?;
        // A node that began before the last turn may have written there since.
        if !self.has_words(other).await? {
            self.execute(&format!("TRUNCATE search_words_{other}"), &[])
                .await?;
            self.execute(&format!("UPDATE format SET search_half = {other}"), &[])
                .await?;
        }
        Ok(())
    }
}
