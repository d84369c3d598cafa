//! A store that came back from a backup is *held* until an operator resumes it.
//!
//! Since the backup, the original may have given out sequences that this store knows nothing of. So every stream
//! *leaps* ahead before anything is added to it, and again when the hold ends.

use std::collections::BTreeSet;

use tidings_engine::Time;

use crate::{Notice, Result, Tx, postgres::restored, sql::params};

/// The name of the row of `installation` that holds the store.
pub(crate) const HELD: &str = "held";

/// A leap goes to a sequence that the time gives, and not ahead by a fixed amount: if one backup is restored twice,
/// the second leap must pass what was given out after the first. No stream has events at this rate since
/// [`LEAP_EPOCH`], which is 64,000 a second.
const SEQUENCES_PER_MILLISECOND: i64 = 64;
/// The start of 2026.
const LEAP_EPOCH: Time = Time(1_767_225_600_000);
/// Ids and audit hashes have 48 bits for a sequence. The time alone gets this far in 2095.
const MAX_LEAP_TARGET: i64 = 1 << 47;
/// For a clock that is behind the store's own events, and so says nothing of what was given out.
const BLIND_LEAP: i64 = 1 << 32;

impl Tx {
    pub async fn is_held(&self) -> Result<bool> {
        Ok(self.installation_value(HELD).await?.is_some())
    }

    /// Holds the store, if it is not held already.
    pub async fn hold(&self, now: Time) -> Result<()> {
        self.lock_settings().await?;
        self.set_installation_value(HELD, b"restored").await?;
        self.leap(now).await
    }

    /// Ends the hold. Returns false, with nothing changed, if there was none.
    pub async fn resume(&self, now: Time) -> Result<bool> {
        self.notice_restore(now).await?;
        Ok(self.execute("DELETE FROM installation WHERE name = ?1", params![HELD]).await? > 0)
    }

    /// Every node runs this before it writes anything else. It holds a PostgreSQL schema that turns out to be a copy,
    /// and makes a held store safe to write to.
    pub async fn notice_restore(&self, now: Time) -> Result<()> {
        self.lock_settings().await?;
        let mut is_copy = false;
        if self.is_shared() {
            restored::repair_sequences(self).await?;
            is_copy = restored::adopt_if_copied(self).await?;
        }
        if is_copy || self.is_held().await? {
            self.hold(now).await?;
        }
        Ok(())
    }

    async fn leap(&self, now: Time) -> Result<()> {
        let organizations = BTreeSet::from_iter(self.organization_serials().await?);
        let streams = self.lock_streams(&organizations).await?;
        let by_time = now.0.saturating_sub(LEAP_EPOCH.0).saturating_mul(SEQUENCES_PER_MILLISECOND);
        let by_time = by_time.min(MAX_LEAP_TARGET);
        let is_clock_behind = streams.iter().any(|stream| stream.accepted_at > now);
        let margin = if is_clock_behind { BLIND_LEAP } else { 0 };

        let mut leaps = Vec::new();
        for stream in &streams {
            let target = stream.sequence.max(by_time) + margin;
            if target > stream.sequence {
                leaps.push((stream.organization, target));
            }
        }
        let sets: Vec<_> =
            leaps.iter().map(|(organization, target)| params![*organization, *target].to_vec()).collect();
        // Readers must tell the skipped sequences from events that retention has removed.
        let record_gap = "INSERT INTO sequence_gaps (organization, after, through)
                          SELECT organization, sequence, CAST(?2 AS BIGINT) FROM streams WHERE organization = ?1";
        self.execute_each(record_gap, sets.clone()).await?;
        self.execute_each("UPDATE streams SET sequence = ?2 WHERE organization = ?1", sets).await?;
        self.announce(&Notice { installation: true, ..Notice::default() }).await
    }
}
