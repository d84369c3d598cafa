//! What each organization has used on each day.
//!
//! Each count is written in the transaction of what it counts, so it is exact whatever happens. Events are
//! counted in their stream's own row, which their commit writes anyway. That row has one day, the *open* one,
//! which is moved to `usage_days` when an event comes on another.
//!
//! Attempts and a replay's new deliveries are counted by the holder of the partition, and leases by whichever node
//! ends them. Those have rows of their own in `usage_days`, so that they never wait for a node that appends.

use std::{
    collections::BTreeMap,
    ops::{AddAssign, Range},
};

use tidings_engine::{Day, OrganizationId, OrganizationSerial};

use super::{Event, Outcome, Stream};
use crate::{
    Page, PageRequest, Record, Result, Statements, Then, Tx,
    sql::{Param, params, record},
};

/// A list's key is a day and an organization's serial in one number, and the serial has this many bits of it.
const SERIAL_BITS: u32 = 40;

const ADD_USAGE: &str =
    "INSERT INTO usage_days (day, organization, by_holder, events, bytes, deliveries, attempts)
     VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (day, organization, by_holder) DO UPDATE
     SET events = usage_days.events + excluded.events, bytes = usage_days.bytes + excluded.bytes,
         deliveries = usage_days.deliveries + excluded.deliveries, attempts = usage_days.attempts + excluded.attempts";

record! {
    #[derive(Copy, Default, PartialEq, Eq)]
    pub struct UsageCounts in "usage_days" {
        pub events: i64,
        /// The size of the events' data.
        pub bytes: i64,
        pub deliveries: i64,
        pub attempts: i64,
    }
}

impl AddAssign for UsageCounts {
    fn add_assign(&mut self, other: Self) {
        self.events += other.events;
        self.bytes += other.bytes;
        self.deliveries += other.deliveries;
        self.attempts += other.attempts;
    }
}

impl UsageCounts {
    pub(super) fn of_event(event: &Event) -> Self {
        if event.event_type.is_system() {
            return Self::default();
        }
        Self {
            events: 1,
            bytes: event.data_bytes() as i64,
            deliveries: event.deliveries.into(),
            attempts: 0,
        }
    }

    /// Returns the parameters of [`ADD_USAGE`].
    fn row(
        self,
        day: Day,
        organization: OrganizationSerial,
        is_by_holder: bool,
    ) -> Vec<Param<'static>> {
        let mut row = vec![
            Param::Integer(day.0),
            Param::Integer(organization.0),
            Param::Bool(is_by_holder),
        ];
        row.extend([self.events, self.bytes, self.deliveries, self.attempts].map(Param::Integer));
        row
    }
}

impl Stream {
    pub(super) fn open_usage(&self) -> UsageCounts {
        UsageCounts {
            events: self.usage_events,
            bytes: self.usage_bytes,
            deliveries: self.usage_deliveries,
            attempts: 0,
        }
    }
}

impl Statements<'_> {
    /// Moves the open days of these streams, which must be locked. Their own rows are left to the caller.
    pub(super) fn close_usage_days(&mut self, streams: &[&Stream]) {
        let used = streams.iter().filter(|stream| stream.usage_events > 0);
        let rows = used.map(|stream| {
            stream
                .open_usage()
                .row(stream.usage_day, stream.organization, false)
        });
        self.add(ADD_USAGE, rows.collect());
    }
}

pub struct DayUsage {
    pub day: Day,
    pub organization_id: OrganizationId,
    pub counts: UsageCounts,
}

#[derive(Clone)]
pub struct UsageFilter {
    /// `None` stands for all, with the deleted ones.
    pub organization: Option<OrganizationSerial>,
    pub days: Range<Day>,
}

type UsageRow = (Day, OrganizationSerial, UsageCounts);

impl Tx {
    /// Counts attempts that have just been recorded for the first time, by the day on which each began.
    pub(super) async fn count_attempts_in_usage(&self, outcomes: &[&Outcome]) -> Result<()> {
        let mut counts = BTreeMap::<_, UsageCounts>::new();
        for Outcome {
            delivery, attempt, ..
        } in outcomes
        {
            if let Some(attempt) = attempt
                && !delivery.event_type.is_system()
            {
                let key = (Day::of(attempt.started_at), delivery.organization);
                counts.entry(key).or_default().attempts += 1;
            }
        }
        let rows = counts
            .into_iter()
            .map(|((day, organization), counts)| counts.row(day, organization, true));
        self.execute_each(ADD_USAGE, rows.collect()).await.map(drop)
    }

    /// Counts the deliveries that a replay has made of events that had none.
    pub(super) async fn count_deliveries_in_usage(
        &self,
        organization: OrganizationSerial,
        day: Day,
        deliveries: i64,
    ) -> Result<()> {
        if deliveries > 0 {
            let counts = UsageCounts {
                deliveries,
                ..UsageCounts::default()
            };
            self.execute(ADD_USAGE, &counts.row(day, organization, true))
                .await?;
        }
        Ok(())
    }

    /// Keeps the usage of an organization that is about to be deleted. Its stream must be locked.
    pub async fn keep_usage(
        &self,
        organization: OrganizationSerial,
        id: &OrganizationId,
    ) -> Result<()> {
        if let Some(stream) = self.stream(organization).await? {
            let mut statements = Statements::default();
            statements.close_usage_days(&[&stream]);
            self.run_all(statements, Then::Continue).await?;
        }
        let sql =
            "INSERT INTO usage_owners (organization, id) SELECT organization, ?2 FROM usage_days
                   WHERE organization + 0 = ?1 LIMIT 1";
        self.execute(sql, params![organization, id]).await.map(drop)
    }

    /// Lists the days on which something was used, newest first, and within a day the newest organization first.
    pub async fn usage(&self, filter: &UsageFilter, page: PageRequest) -> Result<Page<DayUsage>> {
        let wanted = page.offset as usize + page.limit + 1;
        let before = (
            Day(page.before >> SERIAL_BITS),
            page.before & ((1 << SERIAL_BITS) - 1),
        );
        let (before_day, before_serial) = before.min((filter.days.end, 0));
        // A day of an organization has up to two rows.
        let limit = 2 * wanted;
        let bounds: &[Param<'_>] = params![
            filter.days.start,
            before_day,
            before_serial,
            limit,
            filter.organization
        ];

        let (of_closed, order, of_open) = match filter.organization {
            Some(_) => (
                "organization + 0 = ?5 AND day <= ?2",
                "day DESC",
                "organization = ?5",
            ),
            None => (
                "CAST(?5 AS BIGINT) IS NULL",
                "day DESC, organization DESC",
                "CAST(?5 AS BIGINT) IS NULL",
            ),
        };
        let sql = format!(
            "SELECT day, organization, {} FROM usage_days
             WHERE {of_closed} AND day >= ?1 AND (day, organization) < (?2, ?3) ORDER BY {order} LIMIT ?4",
            UsageCounts::select_list()
        );
        let closed: Vec<UsageRow> = self.query_all(&sql, bounds).await?;
        let sql = format!(
            "SELECT usage_day, organization, usage_events, usage_bytes, usage_deliveries, CAST(0 AS BIGINT) FROM streams
             WHERE {of_open} AND usage_events > 0 AND usage_day >= ?1 AND (usage_day, organization) < (?2, ?3)
             ORDER BY usage_day DESC, organization DESC LIMIT ?4"
        );
        let open: Vec<UsageRow> = self.query_all(&sql, bounds).await?;

        let mut sums = BTreeMap::<_, UsageCounts>::new();
        for (day, organization, counts) in closed.into_iter().chain(open) {
            *sums.entry((day, organization)).or_default() += counts;
        }
        let has_more = sums.len() >= wanted;
        let shown: Vec<_> = sums
            .into_iter()
            .rev()
            .skip(page.offset as usize)
            .take(page.limit)
            .collect();
        let last_key = shown
            .last()
            .map(|((day, organization), _)| day.0 << SERIAL_BITS | organization.0);

        let sql = "SELECT COALESCE((SELECT id FROM organizations WHERE serial = ?1),
                                   (SELECT id FROM usage_owners WHERE organization = ?1))";
        let sets = shown
            .iter()
            .map(|((_, organization), _)| params![*organization].to_vec())
            .collect();
        let ids: Vec<Option<OrganizationId>> = self.query_all_each(sql, sets).await?.concat();
        let items = shown
            .into_iter()
            .zip(ids)
            .filter_map(|(((day, _), counts), id)| {
                Some(DayUsage {
                    day,
                    organization_id: id?,
                    counts,
                })
            });
        Ok(Page {
            items: items.collect(),
            next: last_key.filter(|_| has_more),
        })
    }

    /// Returns what one organization, or with `None` all of them together, used on a day.
    pub async fn usage_total(
        &self,
        organization: Option<OrganizationSerial>,
        day: Day,
    ) -> Result<UsageCounts> {
        let (first, last) = organization.map_or((0, i64::MAX), |serial| (serial.0, serial.0));
        let sums = UsageCounts::COLUMNS
            .iter()
            .map(|column| format!("CAST(COALESCE(SUM({column}), 0) AS BIGINT)"));
        let sql = format!(
            "SELECT {} FROM (
                 SELECT events, bytes, deliveries, attempts FROM usage_days WHERE day = ?1 AND organization BETWEEN ?2 AND ?3
                 UNION ALL SELECT usage_events, usage_bytes, usage_deliveries, 0 FROM streams
                 WHERE usage_day = ?1 AND organization BETWEEN ?2 AND ?3) AS parts",
            sums.collect::<Vec<_>>().join(", ")
        );
        Ok(self
            .query_optional(&sql, params![day, first, last])
            .await?
            .unwrap_or_default())
    }

    /// Removes up to `limit` rows of days before `horizon`, and then the ids that no row needs any more. Returns
    /// whether there was anything to remove.
    pub async fn sweep_usage(&self, horizon: Day, limit: usize) -> Result<bool> {
        let sql = "SELECT day, organization FROM usage_days WHERE day < ?1 ORDER BY day, organization LIMIT ?2";
        let expired: Vec<(Day, OrganizationSerial)> =
            self.query_all(sql, params![horizon, limit]).await?;
        let keys = expired
            .iter()
            .map(|(day, organization)| params![*day, *organization].to_vec());
        let sql = "DELETE FROM usage_days WHERE day = ?1 AND organization = ?2";
        self.execute_each(sql, keys.collect()).await?;

        // The stream of an organization that has fallen silent still has its last day.
        let sql = "UPDATE streams SET usage_events = 0, usage_bytes = 0, usage_deliveries = 0
                   WHERE organization = (SELECT MIN(organization) FROM streams WHERE usage_day < ?1 AND usage_events > 0)
                   AND usage_day < ?1";
        let has_emptied_stream = self.execute(sql, params![horizon]).await? > 0;

        let sql = "DELETE FROM usage_owners WHERE organization = ?1
                   AND NOT EXISTS (SELECT 1 FROM usage_days WHERE usage_days.organization + 0 = ?1)";
        let owners = expired
            .iter()
            .map(|(_, organization)| params![*organization].to_vec());
        self.execute_each(sql, owners.collect()).await?;
        Ok(has_emptied_stream || !expired.is_empty())
    }
}
