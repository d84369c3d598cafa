//! How far each reader has come in each stream, and reading on from there.

use tidings_engine::{OrganizationSerial, Partitions, Time, vocabulary};

use super::skipped_sequences::count_events_after_sql;
use crate::{
    Encrypted, Event, Record, Result, StoreError, Tx,
    sql::{IN_PARTITIONS, join_queries, params, record, single_param_sets, text_column},
    stream::EVENT_BYTES,
};

/// Limits the events that one read passes, whether or not they are for the reader.
const MAX_EVENTS: i64 = 2048;
/// A read takes no further event once it has this many bytes.
const MAX_BYTES: usize = 512 << 10;
/// The size that is assumed for an event, apart from its texts.
const ROW_BYTES: usize = 256;
/// Limits the events that the inboxes or the audit log take at once on SQLite, where commits of
/// events wait while those are written.
const MAX_EVENTS_PER_SQLITE_WRITE: usize = 128;

const SELECT_POSITION: &str = "SELECT organization, reader, sequence, seal FROM positions
                               WHERE organization = ?1 AND reader = ?2";

vocabulary! {
    pub enum Reader {
        Search = "search",
        Inbox = "inbox",
        Audit = "audit",
    }
}

text_column!(Reader);

impl Reader {
    /// Returns SQL for the reader's position in the stream of a row of `streams`.
    fn position_sql(self) -> String {
        match self {
            Self::Search => String::from(
                "COALESCE((SELECT sequence FROM search_positions
                           WHERE organization = streams.organization), 0)",
            ),
            Self::Inbox | Self::Audit => format!(
                "(SELECT sequence FROM positions
                  WHERE organization = streams.organization AND reader = '{self}')"
            ),
        }
    }

    /// Returns the SQL condition that a row of `events` is for this reader.
    fn event_condition(self) -> &'static str {
        match self {
            Self::Search => "TRUE",
            Self::Inbox => "notifies",
            Self::Audit => "audited",
        }
    }

    /// Returns how many events the reader takes at once on SQLite.
    fn max_events_on_sqlite(self) -> usize {
        match self {
            Self::Search => usize::MAX,
            Self::Inbox | Self::Audit => MAX_EVENTS_PER_SQLITE_WRITE,
        }
    }
}

record! {
    /// The position of the inboxes' reader or the audit log's reader in one stream. The search
    /// index keeps its positions in a table of its own.
    pub struct ReaderPosition in "positions" {
        pub organization: OrganizationSerial,
        pub reader: Reader,
        pub sequence: i64,
        /// The two ends of the audit log's chain, encrypted.
        pub seal: Option<Encrypted>,
    }
}

/// The next part of a stream for a reader to take.
pub struct ReaderBatch {
    pub organization: OrganizationSerial,
    /// The reader's position now.
    pub after: i64,
    /// The reader's position once it has taken this batch.
    pub through: i64,
    /// The stream's last sequence.
    pub head: i64,
    /// How many events lie between `after` and `head`.
    pending: i64,
    /// Those of the batch's events that are for this reader.
    pub events: Vec<Event>,
}

/// The events that a reader has yet to take, over all streams.
pub struct ReaderLag {
    pub events: i64,
    /// When the oldest of those events was accepted.
    pub oldest: Option<Time>,
}

/// Shares [`MAX_EVENTS`] out among the batches, in their order. Returns how many events each may
/// pass. The list ends with the last batch that gets a share.
fn share_event_limit(batches: &[ReaderBatch]) -> Vec<i64> {
    let mut shares = Vec::new();
    let mut remaining = MAX_EVENTS;
    for batch in batches {
        if remaining == 0 {
            break;
        }
        // A stream that has only a gap ahead gets a share too, so that the reader moves past the
        // gap.
        let share = batch.pending.max(1).min(remaining);
        shares.push(share);
        remaining -= share;
    }
    shares
}

impl Tx {
    /// Returns the organizations whose streams have events that the reader has yet to take.
    pub async fn lagging_streams(
        &self,
        reader: Reader,
        partitions: Partitions,
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = format!(
            "SELECT organization FROM streams
             WHERE {IN_PARTITIONS} AND (sequence > {}) IS NOT FALSE",
            reader.position_sql()
        );
        self.query_all(&sql, params![partitions]).await
    }

    pub async fn reader_lag(&self, reader: Reader) -> Result<ReaderLag> {
        let position = reader.position_sql();
        let pending = count_events_after_sql(&position);
        let sql = format!(
            "SELECT CAST(COALESCE(SUM(pending), 0) AS BIGINT), MIN((SELECT accepted_at FROM events
                 WHERE organization = owner AND sequence > taken ORDER BY sequence LIMIT 1))
             FROM (SELECT organization AS owner, {position} AS taken, {pending} AS pending
                   FROM streams WHERE sequence > {position}) AS behind"
        );

        let (events, oldest) = self.query_optional(&sql, &[]).await?.unwrap_or_default();
        Ok(ReaderLag { events, oldest })
    }

    /// Returns for each organization the last sequence that every reader has taken.
    pub(crate) async fn slowest_positions(
        &self,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<i64>> {
        let columns: Vec<_> = Reader::ALL
            .iter()
            .map(|reader| reader.position_sql())
            .collect();
        let sql = format!(
            "SELECT {} FROM streams WHERE organization = ?1",
            columns.join(", ")
        );
        let streams = self
            .query_optional_each::<(i64, Option<i64>, Option<i64>)>(
                &sql,
                single_param_sets(organizations),
            )
            .await?;

        let mut slowest_positions = Vec::new();
        for positions in streams {
            let slowest = match positions {
                Some((search, inbox, audit)) => {
                    [inbox, audit].into_iter().flatten().fold(search, i64::min)
                }
                None => 0,
            };
            slowest_positions.push(slowest);
        }
        Ok(slowest_positions)
    }

    /// Returns the next batch of each stream in which the reader is behind, in the order of
    /// `organizations`. The read is limited in size, so the later batches may be empty.
    pub async fn next_reader_batches(
        &self,
        reader: Reader,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<ReaderBatch>> {
        let mut batches = self.empty_batches(reader, organizations).await?;
        let indexes_with_events = self.set_batch_ends(reader, &mut batches).await?;

        let sql = format!(
            "SELECT {} FROM events
             WHERE organization = ?1 AND sequence > ?2 AND sequence <= ?3 AND {} ORDER BY sequence",
            Event::select_list(),
            reader.event_condition()
        );
        let mut ranges = Vec::new();
        for &index in &indexes_with_events {
            let batch = &batches[index];
            ranges.push(params![batch.organization, batch.after, batch.through].to_vec());
        }
        let events_by_batch = self.query_all_each(&sql, ranges).await?;

        for (events, index) in events_by_batch.into_iter().zip(indexes_with_events) {
            batches[index].events = events;
        }
        Ok(batches)
    }

    /// Returns an empty batch at the reader's position for each stream in which the reader is
    /// behind.
    async fn empty_batches(
        &self,
        reader: Reader,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<ReaderBatch>> {
        let position = reader.position_sql();
        let pending = count_events_after_sql(&position);
        let sql = format!(
            "SELECT organization, {position}, {pending}, sequence FROM streams
             WHERE organization = ?1"
        );
        let streams = self
            .query_optional_each::<(_, Option<i64>, Option<i64>, i64)>(
                &sql,
                single_param_sets(organizations),
            )
            .await?;

        let mut batches = Vec::new();
        for (organization, after, pending, head) in streams.into_iter().flatten() {
            let (Some(after), Some(pending)) = (after, pending) else {
                return Err(StoreError::Unreadable(
                    "a reader's position: its row of `positions` is missing",
                ));
            };
            if after < head {
                batches.push(ReaderBatch {
                    organization,
                    after,
                    through: after,
                    head,
                    pending,
                    events: Vec::new(),
                });
            }
        }
        Ok(batches)
    }

    /// Sets each batch's `through`, so that the batches together stay within the limits of one
    /// read. Returns the indexes of the batches that then have events for the reader.
    async fn set_batch_ends(
        &self,
        reader: Reader,
        batches: &mut [ReaderBatch],
    ) -> Result<Vec<usize>> {
        const NEXT_EVENTS: &str =
            "FROM events WHERE organization = ?1 AND sequence > ?2 ORDER BY sequence LIMIT ?3";

        // The reader's condition is applied outside the limit, so that the events which it passes
        // over are bounded too.
        let sizes_sql = format!(
            "SELECT sequence, size
             FROM (SELECT sequence, CASE WHEN {} THEN {EVENT_BYTES} END AS size {NEXT_EVENTS})
             AS next WHERE size IS NOT NULL",
            reader.event_condition()
        );
        let last_sql = format!("SELECT MAX(sequence) FROM (SELECT sequence {NEXT_EVENTS}) AS next");
        let shares = share_event_limit(batches);
        let sets: Vec<_> = batches
            .iter()
            .zip(&shares)
            .map(|(batch, share)| params![batch.organization, batch.after, *share].to_vec())
            .collect();
        let (sizes_by_batch, last_by_batch) = join_queries(
            self.query_all_each::<(i64, usize)>(&sizes_sql, sets.clone()),
            self.query_optional_each::<Option<i64>>(&last_sql, sets),
        )
        .await?;

        let max_taken = if self.is_shared() {
            usize::MAX
        } else {
            reader.max_events_on_sqlite()
        };
        let mut taken = 0;
        let mut bytes = 0;
        let mut indexes_with_events = Vec::new();
        for (index, (sizes, last)) in sizes_by_batch.into_iter().zip(last_by_batch).enumerate() {
            let batch = &mut batches[index];
            batch.through = last.flatten().unwrap_or(batch.head);

            let taken_before = taken;
            for (sequence, size) in sizes {
                if taken == max_taken || bytes >= MAX_BYTES {
                    batch.through = sequence - 1;
                    break;
                }
                taken += 1;
                bytes += size + ROW_BYTES;
            }
            if taken > taken_before {
                indexes_with_events.push(index);
            }
        }
        Ok(indexes_with_events)
    }

    pub async fn reader_position(
        &self,
        reader: Reader,
        organization: OrganizationSerial,
    ) -> Result<Option<ReaderPosition>> {
        self.query_optional(SELECT_POSITION, params![organization, reader])
            .await
    }

    /// Locks the reader's positions until the commit. Whatever writes to the reader's tables must
    /// take this lock. `organizations` must be sorted. A deleted organization gets `None`.
    pub async fn lock_positions(
        &self,
        reader: Reader,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<Option<ReaderPosition>>> {
        let sql = if self.is_shared() {
            format!("{SELECT_POSITION} FOR NO KEY UPDATE")
        } else {
            SELECT_POSITION.into()
        };
        let keys = organizations
            .iter()
            .map(|organization| params![*organization, reader].to_vec())
            .collect();
        self.query_optional_each(&sql, keys).await
    }

    pub async fn set_positions(&self, positions: &[ReaderPosition]) -> Result<()> {
        let sql =
            "UPDATE positions SET sequence = ?3, seal = ?4 WHERE organization = ?1 AND reader = ?2";
        let rows = positions.iter().map(Record::values).collect();
        self.execute_each(sql, rows).await?;
        Ok(())
    }
}
