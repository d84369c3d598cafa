//! One user's inbox: their own items and their role's, with what they have read. `notifications.rs`
//! defines audiences and exceptions.
//!
//! When a user marks everything as read, that is one row for each audience, a *reading*, which
//! covers the items up to a sequence. Only an item that the user handles by itself gets a row of
//! its own, a *mark*, which overrides the readings. So the time that it takes to read all, or to
//! count the unread items, depends on the marks since the last reading, and not on how full the
//! inbox is.

use std::ops::RangeInclusive;

use tidings_engine::{ItemId, OrganizationSerial, Time};

use super::{Audience, EventFilter, Notification, Order, Reader, collector::PageCollector};
use crate::{
    Page, PageRequest, Record, Result, Role, Tx, Visibility,
    sql::{FromRow, Param, ParamSets, Row, params},
};

// These are parts of statements. Their parameters are those of `Inbox::audience_params`.

/// The table and the condition for an audience's items.
const ITEMS: &str = "inbox_items AS item WHERE organization = ?1 AND audience = ?3";
/// The table and the condition for the items of an audience that are not for this user.
const EXCEPTIONS: &str = "inbox_items WHERE organization = ?1 AND audience = ?4";
/// The condition for the user's readings or marks in an audience.
const OF_USER: &str = "organization = ?1 AND user_id = ?2 AND audience = ?3";
/// The condition [`OF_USER`], written so that it uses the partial indexes of the unread and the
/// archived marks.
const OF_USER_BY_PARTIAL_INDEX: &str =
    "organization + 1 = CAST(?1 AS BIGINT) + 1 AND user_id = ?2 AND audience = ?3";
/// The condition that a mark is for an item which is unread and not archived.
const IS_UNREAD: &str = "read_at IS NULL AND NOT archived";

/// If a filter passes no more events than this, the inbox is asked for each of them and need not be
/// scanned.
const MAX_MATCHES_TO_LOOK_UP: usize = 200;

pub struct Inbox {
    organization: OrganizationSerial,
    user: String,
    /// The audiences that the user is in. Their exceptions see to it that no item reaches the user
    /// through two of them.
    memberships: Vec<Membership>,
}

/// An audience that the user is in.
struct Membership {
    audience: Audience,
    /// The list of the audience's items that are not for this user.
    exceptions: Audience,
}

/// Says which of an inbox's items are listed.
#[derive(Clone, Copy, Debug)]
pub struct InboxSelection {
    /// Whether the archived items are listed, in place of the others.
    pub is_archive: bool,
    pub only_unread: bool,
}

#[derive(Debug)]
pub struct InboxItem {
    pub notification: Notification,
    pub read_at: Option<Time>,
    pub is_archived: bool,
    /// The index of the inbox's membership through which the item reaches the user.
    membership_index: usize,
}

/// A notification, with the user's mark and reading for it.
struct ItemRow {
    /// Whether the mark says that the item is archived. It is `None` if there is no mark.
    mark_archived: Option<bool>,
    mark_read_at: Option<Time>,
    /// The time of the first reading that covers the item.
    reading_read_at: Option<Time>,
    notification: Notification,
}

impl FromRow for ItemRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            mark_archived: row.take()?,
            mark_read_at: row.take()?,
            reading_read_at: row.take()?,
            notification: row.take()?,
        })
    }
}

impl ItemRow {
    fn into_item(self, membership_index: usize) -> InboxItem {
        let has_mark = self.mark_archived.is_some();
        let read_at = if has_mark {
            self.mark_read_at
        } else {
            self.reading_read_at
        };

        InboxItem {
            notification: self.notification,
            read_at,
            is_archived: self.mark_archived == Some(true),
            membership_index,
        }
    }
}

/// A statement that finds the sequences of some of a list's items.
///
/// It takes the four parameters of [`Inbox::audience_params`], the filter as `?5` to `?9`, the
/// first and the last sequence as `?10` and `?11`, and a limit as `?12`.
struct ListQuery {
    sql: String,
    /// For each of the inbox's memberships, the sequence after which the statement begins to look.
    starts_after: Vec<i64>,
}

impl Inbox {
    pub fn new(
        organization: OrganizationSerial,
        user: String,
        role: Option<Role>,
        visibility: Visibility,
    ) -> Self {
        let mut audiences = vec![Audience::user(&user)];
        if let Some(role) = role {
            audiences.push(Audience::role(role, false));
            if visibility.has_system_events() {
                audiences.push(Audience::role(role, true));
            }
        }

        let memberships = audiences
            .into_iter()
            .map(|audience| Membership {
                exceptions: audience.exceptions_for(&user),
                audience,
            })
            .collect();
        Self {
            organization,
            user,
            memberships,
        }
    }

    /// Returns a set of parameters for each membership: the organization as `?1`, the user as `?2`,
    /// the audience as `?3`, its exceptions as `?4`, and then `more`.
    fn audience_params<'a>(&'a self, more: &[Param<'a>]) -> ParamSets<'a> {
        let mut sets = Vec::new();
        for Membership {
            audience,
            exceptions,
        } in &self.memberships
        {
            let first_four: &[Param<'a>] =
                params![self.organization, self.user, *audience, *exceptions];
            sets.push([first_four, more].concat());
        }
        sets
    }
}

/// Returns SQL for a table `walked`, which has the sequences of the user's items from `?11` down to
/// `?10`, and perhaps one more. Each step passes over a whole run of exceptions.
fn walk_items_sql() -> String {
    let last_item_up_to = |sequence: &str| {
        format!(
            "(SELECT COALESCE((SELECT skip_to FROM {EXCEPTIONS} AND sequence = item.sequence),
                              sequence)
              FROM {ITEMS} AND sequence <= {sequence} ORDER BY sequence DESC LIMIT 1)"
        )
    };
    let first_step = last_item_up_to("?11");
    let next_step = last_item_up_to("reached - 1");

    format!(
        "(WITH RECURSIVE walk (reached) AS
              (SELECT {first_step} UNION ALL SELECT {next_step} FROM walk WHERE reached > ?10)
          SELECT reached AS sequence FROM walk) AS walked"
    )
}

/// Returns SQL that counts the items of [`ITEMS`] or [`EXCEPTIONS`] after the sequence `?5`. A
/// list's ordinals have no gaps, so that is a subtraction.
fn count_items_after_sql(list: &str) -> String {
    format!(
        "COALESCE((SELECT ordinal FROM {list} ORDER BY sequence DESC LIMIT 1) + 1
                  - (SELECT ordinal FROM {list} AND sequence > ?5 ORDER BY sequence LIMIT 1), 0)"
    )
}

impl Tx {
    /// Counts the unread items that are not archived.
    pub async fn unread_count(&self, inbox: &Inbox) -> Result<usize> {
        // An item with no mark is unread if it comes after the last reading. An item with a mark is
        // unread if the mark says so.
        let items = count_items_after_sql(ITEMS);
        let exceptions = count_items_after_sql(EXCEPTIONS);
        let sql = format!(
            "SELECT {items} - {exceptions}
             - (SELECT COUNT(*) FROM inbox_marks WHERE {OF_USER} AND sequence > ?5)
             + (SELECT COUNT(*) FROM inbox_marks WHERE {OF_USER_BY_PARTIAL_INDEX} AND {IS_UNREAD})"
        );

        let last_readings = self.last_readings(inbox).await?;
        let mut sets = inbox.audience_params(&[]);
        for (set, read_through) in sets.iter_mut().zip(last_readings) {
            set.push(Param::Integer(read_through));
        }

        let counts = self.query_optional_each::<usize>(&sql, sets).await?;
        Ok(counts.into_iter().flatten().sum())
    }

    /// Returns a page of an inbox's items, newest first.
    pub async fn inbox_items(
        &self,
        inbox: &Inbox,
        selection: InboxSelection,
        filter: &EventFilter,
        page: PageRequest,
    ) -> Result<Page<InboxItem>> {
        let queries = self.inbox_list_queries(inbox, selection).await?;
        let ranges = self
            .inbox_ranges(inbox.organization, filter, page.before)
            .await?;
        let mut collector = PageCollector::new(page.offset, page.limit);
        let limit = collector.needed() as i64;

        let mut lists = Vec::new();
        for query in queries {
            let membership_sets = inbox.audience_params(&filter.params());
            let mut sets = Vec::new();
            for (membership_set, after) in membership_sets.iter().zip(query.starts_after) {
                for range in &ranges {
                    let first = (after + 1).max(*range.start());
                    let bounds = [first, *range.end(), limit].map(Param::Integer);
                    sets.push([&membership_set[..], &bounds].concat());
                }
            }
            let found = self.query_all_each(&query.sql, sets).await?;
            lists.extend(found);
        }
        collector.offer_merged(lists, Order::NewestFirst);

        let items = self.inbox_items_at(inbox, collector.page()).await?;
        let next = collector.next_key(items.len());
        Ok(Page { items, next })
    }

    /// Sets whether an item is read and whether it is archived. `None` leaves that state as it is.
    /// Returns the item as it now is, or `None` if the inbox has no such item.
    pub async fn mark_inbox_item(
        &self,
        inbox: &Inbox,
        id: ItemId,
        read: Option<bool>,
        archived: Option<bool>,
        now: Time,
    ) -> Result<Option<InboxItem>> {
        let sequence = id.sequence();
        let organization_exists = self.lock_inboxes(inbox.organization).await?;
        let Some(mut item) = self.inbox_items_at(inbox, &[sequence]).await?.pop() else {
            return Ok(None);
        };
        if !organization_exists || item.notification.id != id {
            return Ok(None);
        }

        item.read_at = match read {
            Some(true) => Some(item.read_at.unwrap_or(now)),
            Some(false) => None,
            None => item.read_at,
        };
        item.is_archived = archived.unwrap_or(item.is_archived);

        let sql = "INSERT INTO inbox_marks
                       (organization, user_id, audience, sequence, read_at, archived)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT (organization, user_id, audience, sequence)
                   DO UPDATE SET read_at = ?5, archived = ?6";
        let audience = &inbox.memberships[item.membership_index].audience;
        let params = params![
            inbox.organization,
            inbox.user,
            audience,
            sequence,
            item.read_at,
            item.is_archived
        ];
        self.execute(sql, params).await?;
        Ok(Some(item))
    }

    /// Marks every item up to the sequence `through` as read, apart from those that are archived.
    pub async fn mark_all_read(&self, inbox: &Inbox, through: i64, now: Time) -> Result<()> {
        let organization_exists = self.lock_inboxes(inbox.organization).await?;
        if !organization_exists {
            return Ok(());
        }

        // A reading below the last one would change when its items were first read.
        let add_reading = format!(
            "INSERT INTO inbox_readings (organization, user_id, audience, sequence, read_at)
             SELECT organization, ?2, audience, sequence, ?4 FROM {ITEMS} AND sequence <= ?5
             AND sequence > COALESCE((SELECT MAX(sequence) FROM inbox_readings WHERE {OF_USER}), 0)
             ORDER BY sequence DESC LIMIT 1 ON CONFLICT DO NOTHING"
        );
        let update_marks = format!(
            "UPDATE inbox_marks SET read_at = ?4
             WHERE {OF_USER_BY_PARTIAL_INDEX} AND {IS_UNREAD} AND sequence <= ?5"
        );
        for Membership { audience, .. } in &inbox.memberships {
            let params = params![inbox.organization, inbox.user, *audience, now, through];
            self.execute(&add_reading, params).await?;
            self.execute(&update_marks, params).await?;
        }
        Ok(())
    }

    /// Takes the lock that every write to an organization's inboxes must hold. Returns false if the
    /// organization is deleted.
    async fn lock_inboxes(&self, organization: OrganizationSerial) -> Result<bool> {
        let positions = self.lock_positions(Reader::Inbox, &[organization]).await?;
        Ok(positions.iter().any(Option::is_some))
    }

    /// Returns for each membership the last sequence that a reading covers, or 0 if there is no
    /// reading.
    async fn last_readings(&self, inbox: &Inbox) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT sequence FROM inbox_readings WHERE {OF_USER} ORDER BY sequence DESC LIMIT 1"
        );
        let sets = inbox
            .memberships
            .iter()
            .map(|membership| params![inbox.organization, inbox.user, membership.audience].to_vec())
            .collect();

        let sequences = self.query_optional_each(&sql, sets).await?;
        Ok(sequences
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect())
    }

    /// Returns the statements that find the selected items between them.
    async fn inbox_list_queries(
        &self,
        inbox: &Inbox,
        selection: InboxSelection,
    ) -> Result<Vec<ListQuery>> {
        let passes_filter = format!(
            "sequence BETWEEN ?10 AND ?11
             AND (SELECT {} FROM notifications
                  WHERE organization = ?1 AND sequence = walked.sequence)",
            self.filter_condition(5)
        );
        // This query walks the items. `archived_test` tests each item's `archived`, which is null
        // if the item has no mark.
        let from_items = |archived_test: &str, starts_after| ListQuery {
            sql: format!(
                "SELECT sequence FROM {}
                 WHERE (SELECT archived FROM inbox_marks
                        WHERE {OF_USER} AND sequence = walked.sequence) {archived_test}
                 AND {passes_filter} LIMIT ?12",
                walk_items_sql()
            ),
            starts_after,
        };
        // This query reads only the marks. It tests `?4` because a statement must use each of its
        // parameters.
        let from_marks = |condition: &str, starts_after| ListQuery {
            sql: format!(
                "SELECT sequence FROM inbox_marks AS walked
                 WHERE {OF_USER_BY_PARTIAL_INDEX} AND {condition} AND CAST(?4 AS TEXT) <> ''
                 AND {passes_filter} ORDER BY sequence DESC LIMIT ?12"
            ),
            starts_after,
        };

        let beginning = vec![0; inbox.memberships.len()];
        let queries = match (selection.is_archive, selection.only_unread) {
            (false, false) => vec![from_items("IS NOT TRUE", beginning)],
            (false, true) => {
                let last_readings = self.last_readings(inbox).await?;
                vec![
                    from_items("IS NULL", last_readings),
                    from_marks(IS_UNREAD, beginning),
                ]
            }
            (true, false) => vec![from_marks("archived", beginning)],
            (true, true) => vec![from_marks("archived AND read_at IS NULL", beginning)],
        };
        Ok(queries)
    }

    /// Returns the ranges of sequences, below `before`, in which items that pass the filter can be.
    async fn inbox_ranges(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        before: i64,
    ) -> Result<Vec<RangeInclusive<i64>>> {
        let Some(extent) = self.stream_extent(organization).await? else {
            return Ok(Vec::new());
        };
        let last = extent.head.min(before.max(0) - 1);
        let sequences = self
            .narrow_by_time("notifications", organization, filter, extent.oldest..=last)
            .await?;
        if !filter.uses_search_index() {
            return Ok(vec![sequences]);
        }

        let first = *sequences.start();
        let mut collector = PageCollector::new(0, MAX_MATCHES_TO_LOOK_UP);
        self.collect_matches(
            organization,
            filter,
            sequences,
            Order::NewestFirst,
            &mut collector,
        )
        .await?;

        let matches = collector.page();
        if collector.is_full() {
            let newest_match = matches[0];
            return Ok(vec![first..=newest_match]);
        }
        Ok(matches
            .iter()
            .map(|&sequence| sequence..=sequence)
            .collect())
    }

    /// Returns the item at each of `sequences` that is in this inbox.
    async fn inbox_items_at(&self, inbox: &Inbox, sequences: &[i64]) -> Result<Vec<InboxItem>> {
        let sql = format!(
            "SELECT (SELECT archived FROM inbox_marks WHERE {OF_USER} AND sequence = ?5),
                    (SELECT read_at FROM inbox_marks WHERE {OF_USER} AND sequence = ?5),
                    (SELECT read_at FROM inbox_readings WHERE {OF_USER} AND sequence >= ?5
                     ORDER BY sequence LIMIT 1),
                    {}
             FROM notifications WHERE organization = ?1 AND sequence = ?5
             AND (SELECT 1 FROM {ITEMS} AND sequence = ?5) = 1
             AND (SELECT 1 FROM {EXCEPTIONS} AND sequence = ?5) IS NULL",
            Notification::select_list(),
        );
        let sets = sequences
            .iter()
            .flat_map(|&sequence| inbox.audience_params(&[Param::Integer(sequence)]))
            .collect();
        let rows = self.query_optional_each::<ItemRow>(&sql, sets).await?;

        // Each sequence was looked up once for each membership, in the memberships' order.
        let mut items = Vec::new();
        for (index, row) in rows.into_iter().enumerate() {
            if let Some(row) = row {
                items.push(row.into_item(index % inbox.memberships.len()));
            }
        }
        Ok(items)
    }
}
