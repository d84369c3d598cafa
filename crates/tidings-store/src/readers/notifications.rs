//! Putting events into inboxes, and taking them out with their events. An item is stored once for
//! each *audience*, a user or a role, so a role's costs the same however many users have that role.

use std::collections::BTreeMap;

use tidings_engine::{
    ItemId, OrganizationSerial, ResourceId, Time, routing::EventType, vocabulary,
};

use super::Reader;
use crate::{
    Record, Result, Role, Tx,
    sql::{Param, ToParam, params, record, text_column, together},
};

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

/// Whom a list of items is for. Its text is part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Audience(String);

impl Audience {
    pub fn user(id: &str) -> Self {
        Self(format!("user:{id}"))
    }

    /// Items of `system.` types are apart, since not everyone in the role may see them.
    pub fn role(role: Role, is_system: bool) -> Self {
        Self(format!(
            "{}:{role}",
            if is_system { "system" } else { "role" }
        ))
    }

    /// Those of this audience's items that are not for one user: they are the actor, or have the
    /// item themselves.
    pub fn except(&self, user: &str) -> Self {
        Self(format!("except:{}:{user}", self.0))
    }
}

impl ToParam for Audience {
    fn to_param(&self) -> Param<'_> {
        self.0.to_param()
    }
}

/// An audience of a notification, with those of its [exceptions](Audience::except) that apply.
pub struct Addressed {
    pub audience: Audience,
    pub exceptions: Vec<Audience>,
}

/// The last item of a list.
#[derive(Clone, Copy, Default)]
struct Last {
    sequence: i64,
    ordinal: i64,
    skip_to: Option<i64>,
}

impl Tx {
    /// In the order of their streams, whose positions must be locked.
    pub async fn notify(&self, all: &[(Notification, Vec<Addressed>)]) -> Result<()> {
        let items = || {
            all.iter()
                .flat_map(|(it, addressed)| addressed.iter().map(move |to| (it, to)))
        };
        let mut lasts = BTreeMap::new();
        for (it, to) in items() {
            lasts.extend(
                to.exceptions
                    .iter()
                    .chain([&to.audience])
                    .map(|list| ((&it.organization, list), Last::default())),
            );
        }
        let sql = "SELECT sequence, ordinal, skip_to FROM inbox_items WHERE organization = ?1 AND audience = ?2
                   ORDER BY sequence DESC LIMIT 1";
        let stored = self
            .one_each(
                sql,
                lasts
                    .keys()
                    .map(|key| params![*key.0, *key.1].to_vec())
                    .collect(),
            )
            .await?;
        for (last, stored) in lasts.values_mut().zip(stored) {
            (last.sequence, last.ordinal, last.skip_to) = stored.unwrap_or_default();
        }

        let mut rows = Vec::new();
        for (it, to) in items() {
            let before = lasts[&(&it.organization, &to.audience)].sequence;
            for (list, is_exception) in to
                .exceptions
                .iter()
                .map(|list| (list, true))
                .chain([(&to.audience, false)])
            {
                let last = lasts.entry((&it.organization, list)).or_default();
                let skip_to = is_exception.then(|| {
                    last.skip_to
                        .filter(|_| last.sequence == before)
                        .unwrap_or(before)
                });
                *last = Last {
                    sequence: it.sequence,
                    ordinal: last.ordinal + 1,
                    skip_to,
                };
                let numbers = [
                    Param::Integer(last.ordinal),
                    skip_to.map_or(Param::Null, Param::Integer),
                ];
                rows.push([&params![it.organization, *list, it.sequence][..], &numbers].concat());
            }
        }
        let sql = "INSERT INTO inbox_items (organization, audience, sequence, ordinal, skip_to) VALUES (?1, ?2, ?3, ?4, ?5)";
        let (insert, texts) = (
            Notification::insert_into("notifications", &[]),
            all.iter().map(|it| it.0.values()).collect(),
        );
        together(
            self.execute_each(sql, rows),
            self.execute_each(&insert, texts),
        )
        .await
        .map(drop)
    }

    /// Removes about `limit` items, of each stream's up to a sequence. `fronts` must be in order.
    /// Returns how many of them it is through with.
    pub async fn trim_inboxes(
        &self,
        fronts: &[(OrganizationSerial, i64)],
        limit: usize,
    ) -> Result<usize> {
        let sql = "SELECT 1 FROM notifications WHERE organization = ?1 AND sequence <= ?2 LIMIT 1";
        let has_some = self
            .one_each::<i64>(
                sql,
                fronts
                    .iter()
                    .map(|it| params![it.0, it.1].to_vec())
                    .collect(),
            )
            .await?;
        let mut removed = 0;
        for (done, &(organization, last)) in fronts
            .iter()
            .enumerate()
            .filter(|(at, _)| has_some[*at].is_some())
        {
            if removed >= limit {
                return Ok(done);
            }
            self.lock_positions(Reader::Inbox, &[organization]).await?;
            let sql =
                "SELECT sequence FROM inbox_items WHERE organization + 0 = ?1 AND sequence < ?2
                       ORDER BY sequence LIMIT 1 OFFSET ?3";
            let early: Option<i64> = self
                .one(sql, params![organization, last, limit - removed])
                .await?;
            for (table, owner) in [
                ("notifications", ""),
                ("inbox_items", "+ 0"),
                ("inbox_marks", "+ 0"),
                ("inbox_readings", "+ 0"),
            ] {
                let sql = format!(
                    "DELETE FROM {table} WHERE organization {owner} = ?1 AND sequence <= ?2"
                );
                removed += self
                    .execute(&sql, params![organization, early.unwrap_or(last)])
                    .await?;
            }
            if early.is_some() {
                return Ok(done);
            }
        }
        Ok(fronts.len())
    }
}
