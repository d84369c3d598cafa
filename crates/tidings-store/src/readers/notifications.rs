//! Putting events into inboxes, and taking them out again when the events expire.
//!
//! A *notification* is what an event says in every inbox that it is in. It has one *item* for each
//! *audience*, which is a user or a role. So a notification for a role costs the same however many
//! users have that role.
//!
//! An *exception* says that an audience's item is not for one of its users. A user's exceptions are
//! stored as a list of items too, under an [`Audience`] of their own.

use std::collections::BTreeMap;

use tidings_engine::{
    ItemId, OrganizationSerial, ResourceId, Time, routing::EventType, vocabulary,
};

use super::Reader;
use crate::{
    Record, Result, Role, Tx,
    sql::{FromRow, Param, Row, ToParam, join_queries, params, record, text_column},
};

/// One of the inboxes' tables.
struct InboxTable {
    name: &'static str,
    /// The SQL expression for a row's organization, as the table's index by sequence has it.
    owner: &'static str,
    /// The columns of the primary key.
    key: &'static [&'static str],
}

/// The inboxes' tables, in the order in which they are trimmed. An item is in no list once its
/// notification is gone, so it never shows without its marks or its exceptions.
const INBOX_TABLES: [InboxTable; 4] = [
    InboxTable {
        name: "notifications",
        owner: "organization",
        key: &["organization", "sequence"],
    },
    InboxTable {
        name: "inbox_items",
        owner: "organization + 0",
        key: &["organization", "audience", "sequence"],
    },
    InboxTable {
        name: "inbox_marks",
        owner: "organization + 0",
        key: &["organization", "user_id", "audience", "sequence"],
    },
    InboxTable {
        name: "inbox_readings",
        owner: "organization + 0",
        key: &["organization", "user_id", "audience", "sequence"],
    },
];

vocabulary! {
    pub enum Tone {
        Info = "info",
        Success = "success",
        Warning = "warning",
        Error = "error",
    }
}

text_column!(Tone);

record! {
    pub struct Notification in "notifications" {
        pub organization: OrganizationSerial,
        pub sequence: i64,
        pub id: ItemId,
        pub accepted_at: Time,
        pub event_type: EventType,
        pub resource_id: Option<ResourceId>,
        pub subject: Option<String>,
        pub actor_id: Option<String>,
        pub title: String,
        pub body: Option<String>,
        pub url: Option<String>,
        pub tone: Tone,
        pub reason: Option<String>,
    }
}

/// Names a list of items by whom it is for. Its text is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Audience(String);

impl Audience {
    pub fn user(id: &str) -> Self {
        Self(format!("user:{id}"))
    }

    /// Returns one of a role's two audiences. Items of `system.` types have their own, since not
    /// everyone in the role may see them.
    pub fn role(role: Role, is_system: bool) -> Self {
        let kind = if is_system { "system" } else { "role" };
        Self(format!("{kind}:{role}"))
    }

    /// Names the list of this audience's items that are not for one user, because that user is the
    /// event's actor or has an item of their own for it.
    pub fn exceptions_for(&self, user: &str) -> Self {
        Self(format!("except:{}:{user}", self.0))
    }
}

impl ToParam for Audience {
    fn to_param(&self) -> Param<'_> {
        self.0.to_param()
    }
}

/// An audience of a notification, with those of its [exceptions](Audience::exceptions_for) that
/// apply.
pub struct Addressee {
    pub audience: Audience,
    pub exceptions: Vec<Audience>,
}

/// An item that is to be added to a list.
pub struct NewItem {
    list: Audience,
    /// For an exception, the audience whose item it takes away from a user.
    exception_to: Option<Audience>,
}

impl NewItem {
    /// Returns a notification's items, in the order in which they must be stored. An audience's item
    /// comes after its exceptions, so that it never shows to a user whom it is not for.
    pub fn for_addressees(addressees: Vec<Addressee>) -> Vec<Self> {
        let mut items = Vec::new();
        for addressee in addressees {
            for list in addressee.exceptions {
                let exception_to = Some(addressee.audience.clone());
                items.push(Self { list, exception_to });
            }
            items.push(Self {
                list: addressee.audience,
                exception_to: None,
            });
        }
        items
    }
}

/// An item of a list. The default stands for the last item of an empty list.
#[derive(Clone, Copy, Default)]
struct ListItem {
    sequence: i64,
    /// The item's number in its list. Ordinals have no gaps, so counting items is a subtraction.
    ordinal: i64,
    /// For an exception, the sequence of the audience's last earlier item that is not one. It lets
    /// a run of exceptions be passed in one step.
    skip_to: Option<i64>,
}

/// The last item of each list, by its organization and its audience.
type LastItems<'a> = BTreeMap<(OrganizationSerial, &'a Audience), ListItem>;

impl FromRow for ListItem {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            sequence: row.take()?,
            ordinal: row.take()?,
            skip_to: row.take()?,
        })
    }
}

impl ListItem {
    /// Returns the item that follows this one in an audience's list.
    fn next_item(self, sequence: i64) -> Self {
        Self {
            sequence,
            ordinal: self.ordinal + 1,
            skip_to: None,
        }
    }

    /// Returns the item that follows this one in a list of exceptions. `previous_sequence` is that
    /// of the audience's last item before the new one.
    fn next_exception(self, sequence: i64, previous_sequence: i64) -> Self {
        let skip_to = match self.skip_to {
            // The audience's previous item is an exception too, so the new one continues its run.
            Some(before_run) if self.sequence == previous_sequence => before_run,
            _ => previous_sequence,
        };
        Self {
            skip_to: Some(skip_to),
            ..self.next_item(sequence)
        }
    }

    /// Returns the item's row of `inbox_items`.
    fn to_row(self, organization: OrganizationSerial, list: &Audience) -> Vec<Param<'_>> {
        vec![
            Param::Integer(organization.0),
            list.to_param(),
            Param::Integer(self.sequence),
            Param::Integer(self.ordinal),
            self.skip_to.map_or(Param::Null, Param::Integer),
        ]
    }
}

impl Tx {
    /// Stores notifications and adds their items to the lists. They must be in the order of their
    /// streams, and the inbox reader's positions in those streams must be locked.
    ///
    /// One notification's items may be spread over several calls. Whatever is stored already is
    /// passed over, so those calls may be repeated after a crash.
    pub async fn add_notifications(
        &self,
        notifications: &[(Notification, Vec<NewItem>)],
    ) -> Result<()> {
        let mut last_items = self.last_items(notifications).await?;

        let mut notification_rows = Vec::new();
        let mut item_rows = Vec::new();
        for (notification, items) in notifications {
            notification_rows.push(notification.values());

            let organization = notification.organization;
            for NewItem { list, exception_to } in items {
                let last = last_items[&(organization, list)];
                if last.sequence >= notification.sequence {
                    continue;
                }

                let item = match exception_to {
                    Some(audience) => {
                        let previous_sequence = last_items[&(organization, audience)].sequence;
                        // It is too late for an exception once the audience has the item.
                        if previous_sequence >= notification.sequence {
                            continue;
                        }
                        last.next_exception(notification.sequence, previous_sequence)
                    }
                    None => last.next_item(notification.sequence),
                };
                last_items.insert((organization, list), item);
                item_rows.push(item.to_row(organization, list));
            }
        }

        let insert_item = "INSERT INTO inbox_items
                               (organization, audience, sequence, ordinal, skip_to)
                           VALUES (?1, ?2, ?3, ?4, ?5)";
        let insert_notification =
            Notification::insert_into("notifications", &[]) + " ON CONFLICT DO NOTHING";
        join_queries(
            self.execute_each(insert_item, item_rows),
            self.execute_each(&insert_notification, notification_rows),
        )
        .await?;
        Ok(())
    }

    /// Reads the last item of every list that the notifications go into.
    async fn last_items<'a>(
        &self,
        notifications: &'a [(Notification, Vec<NewItem>)],
    ) -> Result<LastItems<'a>> {
        let mut last_items = LastItems::new();
        for (notification, items) in notifications {
            for item in items {
                for list in item.exception_to.iter().chain([&item.list]) {
                    last_items.insert((notification.organization, list), ListItem::default());
                }
            }
        }

        let sql = "SELECT sequence, ordinal, skip_to FROM inbox_items
                   WHERE organization = ?1 AND audience = ?2 ORDER BY sequence DESC LIMIT 1";
        let lists = last_items
            .keys()
            .map(|(organization, list)| params![*organization, *list].to_vec())
            .collect();
        let stored_items = self.query_optional_each(sql, lists).await?;

        for (last, stored) in last_items.values_mut().zip(stored_items) {
            *last = stored.unwrap_or_default();
        }
        Ok(last_items)
    }

    /// Removes each organization's items up to the sequence that comes with it, and stops after
    /// about `limit` rows. `last_sequences` must be sorted. Returns how many of the organizations
    /// are finished, from the first on.
    pub async fn trim_inboxes(
        &self,
        last_sequences: &[(OrganizationSerial, i64)],
        limit: usize,
    ) -> Result<usize> {
        let has_rows: Vec<String> = INBOX_TABLES
            .iter()
            .map(|InboxTable { name, owner, .. }| {
                format!(
                    "(SELECT sequence FROM {name} WHERE {owner} = ?1 AND sequence <= ?2
                      ORDER BY sequence LIMIT 1) IS NOT NULL"
                )
            })
            .collect();
        let sql = format!("SELECT {}", has_rows.join(" OR "));
        let sets = last_sequences
            .iter()
            .map(|(organization, last)| params![*organization, *last].to_vec())
            .collect();
        let any_to_remove = self.query_optional_each::<bool>(&sql, sets).await?;

        let mut room = limit;
        for (index, &(organization, last)) in last_sequences.iter().enumerate() {
            if any_to_remove[index] != Some(true) {
                continue;
            }
            self.lock_positions(Reader::Inbox, &[organization]).await?;

            // Stopping at a sequence keeps an event's rows in one transaction, unless they are very
            // many. Most of the room is left for the other tables.
            let sql = "SELECT sequence FROM inbox_items
                       WHERE organization + 0 = ?1 AND sequence < ?2
                       ORDER BY sequence LIMIT 1 OFFSET ?3";
            let item_count = room / INBOX_TABLES.len();
            let early_stop: Option<i64> = self
                .query_optional(sql, params![organization, last, item_count])
                .await?;

            let through = early_stop.unwrap_or(last);
            for table in &INBOX_TABLES {
                room -= self
                    .trim_inbox_table(table, organization, through, room)
                    .await?;
            }
            if early_stop.is_some() || room == 0 {
                return Ok(index);
            }
        }
        Ok(last_sequences.len())
    }

    /// Removes up to `limit` of an organization's oldest rows up to the sequence `through`, and
    /// returns how many they were. It goes by key, because one sequence may have thousands of items,
    /// and a mark for every user.
    async fn trim_inbox_table(
        &self,
        table: &InboxTable,
        organization: OrganizationSerial,
        through: i64,
        limit: usize,
    ) -> Result<usize> {
        let InboxTable { name, owner, key } = table;
        let sql = format!(
            "SELECT {} FROM {name} WHERE {owner} = ?1 AND sequence <= ?2 ORDER BY sequence LIMIT ?3",
            key.join(", ")
        );
        let mut keys: Vec<Row> = Vec::new();
        self.scan(&sql, params![organization, through, limit], |row| {
            keys.push(row);
            Ok(true)
        })
        .await?;

        let mut conditions = Vec::new();
        for (index, column) in key.iter().enumerate() {
            conditions.push(format!("{column} = ?{}", index + 1));
        }
        let sql = format!("DELETE FROM {name} WHERE {}", conditions.join(" AND "));
        let sets = keys.iter().map(Row::params).collect();
        self.execute_each(&sql, sets).await?;
        Ok(keys.len())
    }
}
