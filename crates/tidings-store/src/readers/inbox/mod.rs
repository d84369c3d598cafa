//! One user's inbox: their own items and their role's, with what they have read. `notifications.rs`
//! defines audiences and exceptions.
//!
//! When a user marks everything as read, that is one row for each audience, a *reading*, which
//! covers the items up to a sequence. Only an item that the user handles by itself gets a row of
//! its own, a *mark*, which overrides the readings. So the time that it takes to read all, or to
//! count the unread items, depends on the marks since the last reading, and not on how full the
//! inbox is.

mod listing;

use tidings_engine::{ItemId, OrganizationSerial, Time};

use super::{Audience, Notification, Reader};
use crate::{
    Record, Result, Role, Tx, Visibility,
    sql::{FromRow, Param, ParamSets, Row, params},
};

pub use listing::InboxListing;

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

/// Limits the marks that one transaction sets to read.
const MAX_MARKS_PER_WRITE: usize = 500;

#[derive(Clone)]
pub struct Inbox {
    organization: OrganizationSerial,
    user: String,
    /// The audiences that the user is in. Their exceptions see to it that no item reaches the user
    /// through two of them.
    memberships: Vec<Membership>,
}

/// An audience that the user is in.
#[derive(Clone)]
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

        // An event with many recipients is added and removed over several transactions. Meanwhile
        // its exceptions and marks may lack their item, which makes the sum too low.
        let counts = self.query_optional_each::<i64>(&sql, sets).await?;
        let total: i64 = counts.into_iter().flatten().sum();
        Ok(usize::try_from(total).unwrap_or(0))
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
    /// Returns false if the user has marked more items as unread than one transaction may change, so
    /// that it must be called again.
    pub async fn mark_all_read(&self, inbox: &Inbox, through: i64, now: Time) -> Result<bool> {
        let organization_exists = self.lock_inboxes(inbox.organization).await?;
        if !organization_exists {
            return Ok(true);
        }

        // A reading below the last one would change when its items were first read.
        let add_reading = format!(
            "INSERT INTO inbox_readings (organization, user_id, audience, sequence, read_at)
             SELECT organization, ?2, audience, sequence, ?4 FROM {ITEMS} AND sequence <= ?5
             AND sequence > COALESCE((SELECT MAX(sequence) FROM inbox_readings WHERE {OF_USER}), 0)
             ORDER BY sequence DESC LIMIT 1 ON CONFLICT DO NOTHING"
        );
        let unread_marks = format!("{OF_USER_BY_PARTIAL_INDEX} AND {IS_UNREAD}");
        let update_marks = format!(
            "UPDATE inbox_marks SET read_at = ?4 WHERE {unread_marks}
             AND sequence <= (SELECT MAX(sequence) FROM
                 (SELECT sequence FROM inbox_marks WHERE {unread_marks} AND sequence <= ?5
                  ORDER BY sequence LIMIT ?6) AS slice)"
        );

        let mut room = MAX_MARKS_PER_WRITE;
        for Membership { audience, .. } in &inbox.memberships {
            let params = params![inbox.organization, inbox.user, *audience, now, through];
            self.execute(&add_reading, params).await?;

            let params = params![
                inbox.organization,
                inbox.user,
                *audience,
                now,
                through,
                room
            ];
            let changed = self.execute(&update_marks, params).await?;
            room = room.saturating_sub(changed);
        }
        Ok(room > 0)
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
