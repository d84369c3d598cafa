//! Holding a restored store. A store that was restored from a backup is *held*, and sends nothing,
//! until an operator resumes it.
//!
//! Since the backup, the original store may have given out sequences that the restored one knows
//! nothing of. So that none is used twice, every stream *skips ahead* to a much higher sequence
//! before anything is added to it, and again when the hold ends.

use std::{collections::BTreeSet, time::Duration};

use tidings_engine::Time;

use crate::{
    Notice, Result, Stream, Tx,
    format::HOLD_MARK,
    postgres_schema::restored,
    sql::{Param, params},
};

/// The value of the [`HOLD_MARK`] row once the streams have skipped ahead.
const STREAMS_HAVE_SKIPPED: &[u8] = b"leapt";

/// A stream skips to a sequence that is computed from the time, and not by a fixed amount. If one
/// backup is restored twice, the second skip must pass the sequences that were given out after the
/// first. No stream has averaged this rate, 64,000 events a second, since [`TIME_SEQUENCE_START`].
const SEQUENCES_PER_MILLISECOND: i64 = 64;

/// The time that corresponds to sequence 0, which is the start of 2026.
const TIME_SEQUENCE_START: Time = Time(1_767_225_600_000);

/// The highest sequence that is computed from the time, which is reached in 2095. Ids and audit
/// hashes have only 48 bits for a sequence.
const MAX_TIME_SEQUENCE: i64 = 1 << 47;

/// The bounds of the margin by which a stream skips when the time does not show which sequences
/// were given out. That is so when the clock is behind the store's own events, or when an earlier
/// skip has taken the stream past the time's sequence.
const MIN_SKIP_MARGIN: i64 = 1 << 32;
const MAX_SKIP_MARGIN: i64 = 1 << 40;

/// The clocks of two nodes may differ by this much.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

/// Returns an upper bound on the sequences that one stream can give out between two times.
fn max_sequences_between(start: Time, end: Time) -> i64 {
    let elapsed_ms = (end.0 - start.0).max(0);
    elapsed_ms.saturating_mul(SEQUENCES_PER_MILLISECOND)
}

fn sequence_for_time(now: Time) -> i64 {
    max_sequences_between(TIME_SEQUENCE_START, now).min(MAX_TIME_SEQUENCE)
}

/// Returns a sequence past any that the original of a restored stream can have given out.
fn sequence_after_restore(stream: &Stream, now: Time, is_clock_behind: bool) -> i64 {
    let time_sequence = sequence_for_time(now);
    if stream.sequence < time_sequence && !is_clock_behind {
        return time_sequence;
    }

    let since_last_event = max_sequences_between(stream.accepted_at, now);
    let margin = MIN_SKIP_MARGIN
        .saturating_add(since_last_event)
        .min(MAX_SKIP_MARGIN);
    stream.sequence.max(time_sequence) + margin
}

impl Tx {
    pub async fn is_held(&self) -> Result<bool> {
        let mark = self.installation_value(HOLD_MARK).await?;
        Ok(mark.is_some())
    }

    /// Whether the store is held, or is a restored PostgreSQL schema that no node has detected yet.
    /// This works in every format version.
    pub async fn needs_resume(&self) -> Result<bool> {
        if self.is_held().await? {
            return Ok(true);
        }
        if !self.is_shared() {
            return Ok(false);
        }
        restored::is_copy(self).await
    }

    /// Marks the store as held, and makes every stream skip ahead.
    pub async fn hold(&self, now: Time) -> Result<()> {
        self.lock_settings().await?;
        self.set_installation_value(HOLD_MARK, STREAMS_HAVE_SKIPPED)
            .await?;

        let streams = self.lock_all_streams().await?;
        let is_clock_behind = streams
            .iter()
            .any(|stream| stream.accepted_at > now + CLOCK_TOLERANCE);
        let target_of = |stream: &Stream| sequence_after_restore(stream, now, is_clock_behind);
        self.skip_streams_ahead(&streams, target_of).await
    }

    /// Ends the hold. Returns false, with nothing changed, if the store was not held.
    pub async fn resume(&self, now: Time) -> Result<bool> {
        self.hold_if_restored(now).await?;

        let sql = "DELETE FROM installation WHERE name = ?1";
        let removed_marks = self.execute(sql, params![HOLD_MARK]).await?;
        if removed_marks == 0 {
            return Ok(false);
        }

        // The streams skip again, because another copy of the backup may have been restored and
        // used during the hold.
        let streams = self.lock_all_streams().await?;
        self.skip_streams_ahead(&streams, |_| sequence_for_time(now))
            .await?;
        Ok(true)
    }

    /// Holds a newly restored store and makes its streams skip ahead. Every node runs this before
    /// it adds an event.
    ///
    /// A store is newly restored if it has the hold mark of a backup, or if it is a PostgreSQL
    /// schema that turns out to be a copy.
    pub async fn hold_if_restored(&self, now: Time) -> Result<()> {
        self.lock_settings().await?;

        let mark = self.installation_value(HOLD_MARK).await?;
        let mut is_newly_restored = mark.is_some_and(|mark| mark != STREAMS_HAVE_SKIPPED);
        if self.is_shared() {
            restored::repair_sequences(self).await?;
            if restored::is_copy(self).await? {
                restored::mark_as_original(self).await?;
                is_newly_restored = true;
            }
        }

        if is_newly_restored {
            self.hold(now).await?;
        }
        Ok(())
    }

    async fn lock_all_streams(&self) -> Result<Vec<Stream>> {
        let organizations = BTreeSet::from_iter(self.organization_serials().await?);
        self.lock_streams(&organizations).await
    }

    /// Moves each stream that is behind its target sequence to that sequence, and tells the other
    /// nodes.
    async fn skip_streams_ahead(
        &self,
        streams: &[Stream],
        target_of: impl Fn(&Stream) -> i64 + Send,
    ) -> Result<()> {
        let mut gaps = Vec::new();
        let mut new_heads = Vec::new();
        for stream in streams {
            let target = target_of(stream);
            if target > stream.sequence {
                let organization = Param::Integer(stream.organization.0);
                let old_head = Param::Integer(stream.sequence);
                let new_head = Param::Integer(target);
                gaps.push(vec![organization.clone(), old_head, new_head.clone()]);
                new_heads.push(vec![organization, new_head]);
            }
        }

        // The skipped ranges are recorded so that readers can tell them from events that retention
        // has removed.
        let sql = "INSERT INTO sequence_gaps (organization, after, through) VALUES (?1, ?2, ?3)";
        self.execute_each(sql, gaps).await?;

        let sql = "UPDATE streams SET sequence = ?2 WHERE organization = ?1";
        self.execute_each(sql, new_heads).await?;

        let notice = Notice {
            installation: true,
            ..Notice::default()
        };
        self.announce(&notice).await
    }
}
