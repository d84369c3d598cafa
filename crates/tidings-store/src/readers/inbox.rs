//! One user's inbox: their own items and their role's, with what they have read.
//!
//! Reading all is one row, a *reading*, and only an item that is handled by itself gets a *mark*.
//! So neither that nor the unread count takes longer for a full inbox, but only for the marks since
//! the last reading.

use tidings_engine::{ItemId, OrganizationSerial, Time};

use super::{Audience, EventFilter, Notification, Order, Reader, filter::Picker};
use crate::{
    Page, PageRequest, Record, Result, Role, Tx,
    sql::{Each, Param, params},
};

pub struct Inbox {
    organization: OrganizationSerial,
    user: String,
    /// Each with its exceptions for this user. No item is theirs twice.
    audiences: Vec<(Audience, Audience)>,
}

/// Which of its items are listed.
#[derive(Clone, Copy, Debug)]
pub struct Shelf {
    pub is_archive: bool,
    pub only_unread: bool,
}

#[derive(Debug)]
pub struct InboxItem {
    pub notification: Notification,
    pub read_at: Option<Time>,
    pub is_archived: bool,
    /// Its place among the inbox's audiences.
    audience: usize,
}

impl Inbox {
    pub fn new(
        organization: OrganizationSerial,
        user: String,
        role: Option<Role>,
        with_system: bool,
    ) -> Self {
        let of_role = [
            role.map(|it| Audience::role(it, false)),
            role.filter(|_| with_system)
                .map(|it| Audience::role(it, true)),
        ];
        let audiences = [Audience::user(&user)]
            .into_iter()
            .chain(of_role.into_iter().flatten());
        Self {
            organization,
            audiences: audiences.map(|it| (it.clone(), it.except(&user))).collect(),
            user,
        }
    }

    /// For each audience: the organization, the user, the audience and its exceptions, and then
    /// `more`.
    fn sets<'a>(&'a self, more: &[Param<'a>]) -> Each<'a> {
        let set = |(audience, except): &'a (_, _)| {
            [
                params![self.organization, self.user, *audience, *except],
                more,
            ]
            .concat()
        };
        self.audiences.iter().map(set).collect()
    }
}

/// Parts of statements, for [`Inbox::sets`]. `OWN` is of readings and marks, and `OWN_FEW` for the
/// marks' partial indexes.
const ITEMS: &str = "inbox_items AS item WHERE organization = ?1 AND audience = ?3";
const EXCEPTIONS: &str = "inbox_items WHERE organization = ?1 AND audience = ?4";
const OWN: &str = "organization = ?1 AND user_id = ?2 AND audience = ?3";
const OWN_FEW: &str =
    "organization + 1 = CAST(?1 AS BIGINT) + 1 AND user_id = ?2 AND audience = ?3";
const UNREAD: &str = "read_at IS NULL AND NOT archived";

/// If a filter passes no more events than this, the inbox is asked for each of them, and is not
/// looked through.
const FEW_MATCHES: usize = 200;

/// The user's items from the sequence `?11` down to `?10`, and perhaps one more. Each step passes
/// any exceptions.
fn walk() -> String {
    let step = |from: &str| {
        format!(
            "(SELECT COALESCE((SELECT skip_to FROM {EXCEPTIONS} AND sequence = item.sequence), sequence)
              FROM {ITEMS} AND sequence <= {from} ORDER BY sequence DESC LIMIT 1)"
        )
    };
    let (first, next) = (step("?11"), step("reached - 1"));
    format!(
        "(WITH RECURSIVE walk (reached) AS (SELECT {first} UNION ALL SELECT {next} FROM walk WHERE reached > ?10)
          SELECT reached AS sequence FROM walk) AS walked"
    )
}

impl Tx {
    /// For each audience, the last sequence that a reading covers.
    async fn read_through(&self, inbox: &Inbox) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT sequence FROM inbox_readings WHERE {OWN} ORDER BY sequence DESC LIMIT 1"
        );
        let sets = inbox
            .audiences
            .iter()
            .map(|it| params![inbox.organization, inbox.user, it.0].to_vec())
            .collect();
        Ok(self
            .one_each(&sql, sets)
            .await?
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect())
    }

    /// Without those that are archived.
    pub async fn unread_count(&self, inbox: &Inbox) -> Result<usize> {
        let [items, exceptions] = [ITEMS, EXCEPTIONS].map(|list| {
            format!(
                "COALESCE((SELECT ordinal FROM {list} ORDER BY sequence DESC LIMIT 1) + 1
                          - (SELECT ordinal FROM {list} AND sequence > ?5 ORDER BY sequence LIMIT 1), 0)"
            )
        });
        let sql = format!(
            "SELECT {items} - {exceptions} - (SELECT COUNT(*) FROM inbox_marks WHERE {OWN} AND sequence > ?5)
                    + (SELECT COUNT(*) FROM inbox_marks WHERE {OWN_FEW} AND {UNREAD})"
        );
        let mut sets = inbox.sets(&[]);
        sets.iter_mut()
            .zip(self.read_through(inbox).await?)
            .for_each(|(set, read)| set.push(Param::Integer(read)));
        Ok(self
            .one_each::<usize>(&sql, sets)
            .await?
            .into_iter()
            .flatten()
            .sum())
    }

    /// The stretches of the stream in which the filter's items can be.
    async fn spans(
        &self,
        organization: OrganizationSerial,
        filter: &EventFilter,
        before: i64,
    ) -> Result<Vec<(i64, i64)>> {
        let Some(extent) = self.extent(organization).await? else {
            return Ok(Vec::new());
        };
        let sequences = self
            .in_time(
                "notifications",
                organization,
                filter,
                extent.oldest..=extent.head.min(before.max(0) - 1),
            )
            .await?;
        let first = *sequences.start();
        if !filter.uses_index() {
            return Ok(vec![(first, *sequences.end())]);
        }
        let found = self
            .pick(
                organization,
                filter,
                (sequences, Order::NewestFirst),
                Picker::new(0, FEW_MATCHES),
            )
            .await?
            .found;
        Ok(if found.len() > FEW_MATCHES {
            vec![(first, found[0])]
        } else {
            found.iter().map(|&it| (it, it)).collect()
        })
    }

    /// Newest first.
    pub async fn inbox_items(
        &self,
        inbox: &Inbox,
        shelf: Shelf,
        filter: &EventFilter,
        page: PageRequest,
    ) -> Result<Page<InboxItem>> {
        let mark = format!(
            "(SELECT archived FROM inbox_marks WHERE {OWN} AND sequence = walked.sequence)"
        );
        let passes = format!(
            "sequence BETWEEN ?10 AND ?11
             AND (SELECT {} FROM notifications WHERE organization = ?1 AND sequence = walked.sequence)",
            self.filter_condition(5)
        );
        let items = |state| {
            format!(
                "SELECT sequence FROM {} WHERE {mark} {state} AND {passes} LIMIT ?12",
                walk()
            )
        };
        // `?4` is there because a statement must use each parameter.
        let marks = |state| {
            format!(
                "SELECT sequence FROM inbox_marks AS walked WHERE {OWN_FEW} AND {state} AND CAST(?4 AS TEXT) <> ''
                 AND {passes} ORDER BY sequence DESC LIMIT ?12"
            )
        };
        // Each with the sequence after which it begins, for each audience.
        let all = vec![0; inbox.audiences.len()];
        let sources = match (shelf.is_archive, shelf.only_unread) {
            (false, false) => vec![(items("IS NOT TRUE"), all)],
            (false, true) => vec![
                (items("IS NULL"), self.read_through(inbox).await?),
                (marks(UNREAD), all),
            ],
            (true, false) => vec![(marks("archived"), all)],
            (true, true) => vec![(marks("archived AND read_at IS NULL"), all)],
        };
        let (spans, mut picker, mut lists) = (
            self.spans(inbox.organization, filter, page.before).await?,
            Picker::new(page.offset, page.limit),
            Vec::new(),
        );
        for (sql, starts) in sources {
            let mut sets = Vec::new();
            for (set, after) in inbox.sets(&filter.params()).into_iter().zip(starts) {
                let bounds = |&(first, last): &(i64, i64)| {
                    [first.max(after + 1), last, picker.needs() as i64].map(Param::Integer)
                };
                sets.extend(spans.iter().map(|span| [&set[..], &bounds(span)].concat()));
            }
            lists.extend(self.all_each(&sql, sets).await?);
        }
        picker.merge(lists, Order::NewestFirst);
        let items = self.items_at(inbox, picker.page()).await?;
        Ok(Page {
            next: picker.next(items.len()),
            items,
        })
    }

    /// Those that are in this inbox.
    async fn items_at(&self, inbox: &Inbox, sequences: &[i64]) -> Result<Vec<InboxItem>> {
        let [archived, marked_at] = ["archived", "read_at"]
            .map(|it| format!("(SELECT {it} FROM inbox_marks WHERE {OWN} AND sequence = ?5)"));
        let sql = format!(
            "SELECT {archived}, {marked_at},
                    (SELECT read_at FROM inbox_readings WHERE {OWN} AND sequence >= ?5 ORDER BY sequence LIMIT 1), {}
             FROM notifications WHERE organization = ?1 AND sequence = ?5 AND (SELECT 1 FROM {ITEMS} AND sequence = ?5) = 1
             AND (SELECT 1 FROM {EXCEPTIONS} AND sequence = ?5) IS NULL",
            Notification::select_list(),
        );
        let sets = sequences
            .iter()
            .flat_map(|&sequence| inbox.sets(&[Param::Integer(sequence)]))
            .collect();
        let found = self
            .one_each::<(Option<bool>, _, _, _)>(&sql, sets)
            .await?
            .into_iter();
        let item = |(found, audience): (Option<_>, usize)| {
            let (archived, marked_at, covered_at, notification): (Option<bool>, _, _, _) = found?;
            let read_at = if archived.is_some() {
                marked_at
            } else {
                covered_at
            };
            Some(InboxItem {
                notification,
                read_at,
                is_archived: archived == Some(true),
                audience,
            })
        };
        Ok(found
            .zip((0..inbox.audiences.len()).cycle())
            .filter_map(item)
            .collect())
    }

    /// Returns the item as it now is, or `None` if the inbox has no such.
    pub async fn mark(
        &self,
        inbox: &Inbox,
        id: ItemId,
        read: Option<bool>,
        archived: Option<bool>,
        now: Time,
    ) -> Result<Option<InboxItem>> {
        let is_there = self
            .lock_positions(Reader::Inbox, &[inbox.organization])
            .await?
            .pop()
            .flatten()
            .is_some();
        let found = self.items_at(inbox, &[id.sequence()]).await?.pop();
        let Some(mut item) = found.filter(|item| is_there && item.notification.id == id) else {
            return Ok(None);
        };
        item.read_at = read.map_or(item.read_at, |is_read| {
            is_read.then(|| item.read_at.unwrap_or(now))
        });
        item.is_archived = archived.unwrap_or(item.is_archived);

        let sql = "INSERT INTO inbox_marks (organization, user_id, audience, sequence, read_at, archived)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (organization, user_id, audience, sequence)
                   DO UPDATE SET read_at = ?5, archived = ?6";
        let (audience, sequence) = (&inbox.audiences[item.audience].0, id.sequence());
        self.execute(
            sql,
            params![
                inbox.organization,
                inbox.user,
                audience,
                sequence,
                item.read_at,
                item.is_archived
            ],
        )
        .await?;
        Ok(Some(item))
    }

    /// Leaves the archive as it is.
    pub async fn read_all(&self, inbox: &Inbox, now: Time) -> Result<()> {
        if self
            .lock_positions(Reader::Inbox, &[inbox.organization])
            .await?
            .pop()
            .flatten()
            .is_none()
        {
            return Ok(());
        }

        let reading = format!(
            "INSERT INTO inbox_readings (organization, user_id, audience, sequence, read_at)
             SELECT organization, ?2, audience, sequence, ?4 FROM {ITEMS} ORDER BY sequence DESC LIMIT 1 ON CONFLICT DO NOTHING"
        );
        for (audience, _) in &inbox.audiences {
            for sql in [
                &reading,
                &format!("UPDATE inbox_marks SET read_at = ?4 WHERE {OWN_FEW} AND {UNREAD}"),
            ] {
                self.execute(sql, params![inbox.organization, inbox.user, audience, now])
                    .await?;
            }
        }
        Ok(())
    }
}
