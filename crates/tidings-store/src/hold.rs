//! A store that came back from a backup is *held* until an operator resumes it.
//!
//! Since the backup, the original may have given out sequences that this store knows nothing of. So
//! every stream *leaps* ahead before anything is added to it, and again when the hold ends.

use std::{collections::BTreeSet, time::Duration};

use tidings_engine::Time;

use crate::{
    Notice, Result, Stream, Tx,
    postgres::restored,
    sql::{Param, params},
};

/// The name of the row of `installation` that holds the store.
pub(crate) const HELD: &str = "held";

/// A leap goes to a sequence that the time gives, and not ahead by a fixed amount: if one backup is
/// restored twice, the second leap must pass what was given out after the first. No stream has
/// events at this rate since [`LEAP_EPOCH`], which is 64,000 a second.
const SEQUENCES_PER_MILLISECOND: i64 = 64;
/// The start of 2026.
const LEAP_EPOCH: Time = Time(1_767_225_600_000);
/// Ids and audit hashes have 48 bits for a sequence. The time alone gets this far in 2095.
const MAX_LEAP_TARGET: i64 = 1 << 47;
/// For where the time says nothing of what was given out: the clock is behind the store's own
/// events, or an earlier leap has taken a stream past the time's sequence.
const BLIND_LEAP: i64 = 1 << 32;
const MAX_BLIND_LEAP: i64 = 1 << 40;
/// Nodes' clocks may differ by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

/// The value of the mark once the streams have leapt.
const HAS_LEAPT: &[u8] = b"leapt";

fn sequences_between(start: Time, end: Time) -> i64 {
    (end.0 - start.0)
        .max(0)
        .saturating_mul(SEQUENCES_PER_MILLISECOND)
}

fn sequence_of_time(now: Time) -> i64 {
    sequences_between(LEAP_EPOCH, now).min(MAX_LEAP_TARGET)
}

/// A sequence past any that the original of a restored stream can have given out.
fn first_target(stream: &Stream, now: Time, is_clock_behind: bool) -> i64 {
    let by_time = sequence_of_time(now);
    if stream.sequence < by_time && !is_clock_behind {
        return by_time;
    }
    let margin = BLIND_LEAP.saturating_add(sequences_between(stream.accepted_at, now));
    stream.sequence.max(by_time) + margin.min(MAX_BLIND_LEAP)
}

impl Tx {
    pub async fn is_held(&self) -> Result<bool> {
        Ok(self.installation_value(HELD).await?.is_some())
    }

    /// Whether it is held, or is a copy that no node has noticed yet. This works in every format
    /// version.
    pub async fn awaits_resuming(&self) -> Result<bool> {
        Ok(self.is_held().await? || self.is_shared() && restored::is_copy(self).await?)
    }

    pub async fn hold(&self, now: Time) -> Result<()> {
        self.lock_settings().await?;
        self.set_installation_value(HELD, HAS_LEAPT).await?;
        let streams = self.lock_all_streams().await?;
        let is_clock_behind = streams
            .iter()
            .any(|stream| stream.accepted_at > now + CLOCK_TOLERANCE);
        self.leap(&streams, |stream| {
            first_target(stream, now, is_clock_behind)
        })
        .await
    }

    /// Ends the hold. Returns false, with nothing changed, if there was none.
    pub async fn resume(&self, now: Time) -> Result<bool> {
        self.notice_restore(now).await?;
        if self
            .execute("DELETE FROM installation WHERE name = ?1", params![HELD])
            .await?
            == 0
        {
            return Ok(false);
        }
        // Another copy of the backup may have been restored and used during the hold.
        self.leap(&self.lock_all_streams().await?, |_| sequence_of_time(now))
            .await?;
        Ok(true)
    }

    /// Every node runs this before it adds an event. It holds a PostgreSQL schema that turns out to
    /// be a copy, and has the streams of a store that came from a backup leap.
    pub async fn notice_restore(&self, now: Time) -> Result<()> {
        self.lock_settings().await?;
        let mut must_leap = self
            .installation_value(HELD)
            .await?
            .is_some_and(|mark| mark != HAS_LEAPT);
        if self.is_shared() {
            restored::repair_sequences(self).await?;
            if restored::is_copy(self).await? {
                restored::adopt(self).await?;
                must_leap = true;
            }
        }
        if must_leap {
            self.hold(now).await?;
        }
        Ok(())
    }

    async fn lock_all_streams(&self) -> Result<Vec<Stream>> {
        self.lock_streams(&BTreeSet::from_iter(self.organization_serials().await?))
            .await
    }

    /// Moves each stream that is behind its target there, and tells the nodes.
    async fn leap(&self, streams: &[Stream], target: impl Fn(&Stream) -> i64 + Send) -> Result<()> {
        let mut gaps = Vec::new();
        let mut heads = Vec::new();
        for stream in streams {
            let target = target(stream);
            if target > stream.sequence {
                gaps.push(
                    [stream.organization.0, stream.sequence, target]
                        .map(Param::Integer)
                        .to_vec(),
                );
                heads.push([stream.organization.0, target].map(Param::Integer).to_vec());
            }
        }
        // Readers must tell the skipped sequences from events that retention has removed.
        self.execute_each(
            "INSERT INTO sequence_gaps (organization, after, through) VALUES (?1, ?2, ?3)",
            gaps,
        )
        .await?;
        self.execute_each(
            "UPDATE streams SET sequence = ?2 WHERE organization = ?1",
            heads,
        )
        .await?;
        self.announce(&Notice {
            installation: true,
            ..Notice::default()
        })
        .await
    }
}
