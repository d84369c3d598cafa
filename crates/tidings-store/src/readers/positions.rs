//! How far each reader has come in each stream, and reading on from there.

use tidings_engine::{OrganizationSerial, Partitions, Time, vocabulary};

use super::gaps::events_after;
use crate::{
    Event, Record, Result, Sealed, StoreError, Tx,
    sql::{IN_PARTITIONS, each_alone, params, record, text_column, together},
    stream::EVENT_BYTES,
};

/// Of one read: the events that it passes, and about how much of them it takes.
const MAX_EVENTS: i64 = 2048;
const MAX_BYTES: usize = 512 << 10;
/// Of an event, apart from its texts.
const ROW_BYTES: usize = 256;
/// On SQLite, commits of events wait while the inbox or the audit log is written.
const FEW_EVENTS: usize = 128;

vocabulary! {
    pub enum Reader {
        Search = "search",
        Inbox = "inbox",
        Audit = "audit",
    }
}

text_column!(Reader);

impl Reader {
    /// Of the stream that is a row of `streams`.
    fn position(self) -> String {
        match self {
            Self::Search => {
                "COALESCE((SELECT sequence FROM search_positions WHERE organization = streams.organization), 0)".into()
            }
            _ => format!(
                "(SELECT sequence FROM positions WHERE organization = streams.organization AND reader = '{self}')"
            ),
        }
    }

    /// The events that are for it, and how many of them it takes at once on SQLite.
    fn takes(self) -> (&'static str, usize) {
        match self {
            Self::Search => ("TRUE", usize::MAX),
            Self::Inbox => ("notifies", FEW_EVENTS),
            Self::Audit => ("audited", FEW_EVENTS),
        }
    }
}

record! {
    /// Of the inbox's reader or the audit log's.
    pub struct Position in "positions" {
        pub organization: OrganizationSerial,
        pub reader: Reader,
        pub sequence: i64,
        pub seal: Option<Sealed>,
    }
}

/// The next stretch of a stream for a reader.
pub struct Untaken {
    pub organization: OrganizationSerial,
    /// Its position now, and once it has taken these.
    pub after: i64,
    pub through: i64,
    pub head: i64,
    /// How many events lie between `after` and `head`.
    pending: i64,
    /// Only those that are for it.
    pub events: Vec<Event>,
}

/// The events that a reader has yet to take, over all streams.
pub struct Lag {
    pub events: i64,
    pub oldest: Option<Time>,
}

const POSITION: &str = "SELECT organization, reader, sequence, seal FROM positions WHERE organization = ?1 AND reader = ?2";

impl Tx {
    /// The streams that have events which the reader has yet to take.
    pub async fn behind(
        &self,
        reader: Reader,
        partitions: Partitions,
    ) -> Result<Vec<OrganizationSerial>> {
        let sql = format!(
            "SELECT organization FROM streams WHERE {IN_PARTITIONS} AND (sequence > {}) IS NOT FALSE",
            reader.position()
        );
        self.all(&sql, params![partitions]).await
    }

    pub async fn lag(&self, reader: Reader) -> Result<Lag> {
        let position = reader.position();
        let sql = format!(
            "SELECT CAST(COALESCE(SUM(pending), 0) AS BIGINT), MIN((SELECT accepted_at FROM events
                 WHERE organization = owner AND sequence > taken ORDER BY sequence LIMIT 1))
             FROM (SELECT organization AS owner, {position} AS taken, {} AS pending
                   FROM streams WHERE sequence > {position}) AS behind",
            events_after(&position)
        );
        let (events, oldest) = self.one(&sql, &[]).await?.unwrap_or_default();
        Ok(Lag { events, oldest })
    }

    /// For each, the last sequence that every reader has taken.
    pub(crate) async fn slowest_positions(
        &self,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<i64>> {
        let positions =
            Vec::from_iter(Reader::ALL.iter().map(|reader| reader.position())).join(", ");
        let sql = format!("SELECT {positions} FROM streams WHERE organization = ?1");
        let found = self
            .one_each::<(i64, Option<i64>, Option<i64>)>(&sql, each_alone(organizations))
            .await?;
        let slowest = |(search, inbox, audit): (i64, Option<i64>, Option<i64>)| {
            inbox.into_iter().chain(audit).fold(search, i64::min)
        };
        Ok(found
            .into_iter()
            .map(|found| found.map_or(0, slowest))
            .collect())
    }

    /// For each of those that is behind, in their order. The later ones may get nothing for lack of
    /// room.
    pub async fn untaken(
        &self,
        reader: Reader,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<Untaken>> {
        let position = reader.position();
        let sql = format!(
            "SELECT organization, {position}, {}, sequence FROM streams WHERE organization = ?1",
            events_after(&position)
        );
        let found = self
            .one_each::<(_, Option<i64>, Option<i64>, i64)>(&sql, each_alone(organizations))
            .await?;
        let mut all = Vec::new();
        for (organization, after, pending, head) in found.into_iter().flatten() {
            let (Some(after), Some(pending)) = (after, pending) else {
                return Err(StoreError::Unreadable(
                    "a reader's position: its row of `positions` is missing",
                ));
            };
            if after < head {
                all.push(Untaken {
                    organization,
                    after,
                    through: after,
                    head,
                    pending,
                    events: Vec::new(),
                });
            }
        }
        let with_events = self.fit(reader, &mut all).await?;

        let sql = format!(
            "SELECT {} FROM events WHERE organization = ?1 AND sequence > ?2 AND sequence <= ?3 AND {} ORDER BY sequence",
            Event::select_list(),
            reader.takes().0
        );
        let sets = with_events
            .iter()
            .map(|&at| params![all[at].organization, all[at].after, all[at].through].to_vec());
        for (events, at) in self
            .all_each(&sql, sets.collect())
            .await?
            .into_iter()
            .zip(with_events)
        {
            all[at].events = events;
        }
        Ok(all)
    }

    /// Sets how far each is read. Returns the indexes of those that have events there for the
    /// reader.
    async fn fit(&self, reader: Reader, all: &mut [Untaken]) -> Result<Vec<usize>> {
        let ((condition, few), mut left, mut counts) = (reader.takes(), MAX_EVENTS, Vec::new());
        let mut room = if self.is_shared() { usize::MAX } else { few };
        for untaken in all.iter() {
            // A stream that has only a gap ahead is looked at too, so that the reader moves past
            // it.
            let count = untaken.pending.max(1);
            counts.extend((left > 0).then(|| left.min(count)));
            left -= count;
        }
        // Outside the limit, so that what a reader passes over is bounded too.
        let next =
            "FROM events WHERE organization = ?1 AND sequence > ?2 ORDER BY sequence LIMIT ?3";
        let sizes = format!(
            "SELECT sequence, size FROM (SELECT sequence, CASE WHEN {condition} THEN {EVENT_BYTES} END AS size {next})
             AS next WHERE size IS NOT NULL"
        );
        let last = format!("SELECT MAX(sequence) FROM (SELECT sequence {next}) AS next");
        let sets: Vec<_> = all
            .iter()
            .zip(&counts)
            .map(|(it, count)| params![it.organization, it.after, *count].to_vec())
            .collect();
        let (sizes, lasts) = together(
            self.all_each::<(i64, usize)>(&sizes, sets.clone()),
            self.one_each::<Option<i64>>(&last, sets),
        )
        .await?;

        let (mut with_events, mut bytes) = (Vec::new(), 0);
        for (at, (sizes, last)) in sizes.into_iter().zip(lasts).enumerate() {
            all[at].through = last.flatten().unwrap_or(all[at].head);
            for (number, (sequence, size)) in sizes.into_iter().enumerate() {
                if room == 0 || bytes >= MAX_BYTES {
                    all[at].through = sequence - 1;
                    break;
                }
                with_events.extend((number == 0).then_some(at));
                (room, bytes) = (room - 1, bytes + size + ROW_BYTES);
            }
        }
        Ok(with_events)
    }

    pub async fn position(
        &self,
        reader: Reader,
        organization: OrganizationSerial,
    ) -> Result<Option<Position>> {
        self.one(POSITION, params![organization, reader]).await
    }

    /// Whatever writes to the reader's tables holds this until its commit. `organizations` must be
    /// in order. `None` for one that is deleted.
    pub async fn lock_positions(
        &self,
        reader: Reader,
        organizations: &[OrganizationSerial],
    ) -> Result<Vec<Option<Position>>> {
        let sql = if self.is_shared() {
            format!("{POSITION} FOR NO KEY UPDATE")
        } else {
            POSITION.into()
        };
        self.one_each(
            &sql,
            organizations
                .iter()
                .map(|serial| params![*serial, reader].to_vec())
                .collect(),
        )
        .await
    }

    pub async fn set_positions(&self, positions: &[Position]) -> Result<()> {
        let sql =
            "UPDATE positions SET sequence = ?3, seal = ?4 WHERE organization = ?1 AND reader = ?2";
        self.execute_each(sql, positions.iter().map(Record::values).collect())
            .await
            .map(drop)
    }
}
