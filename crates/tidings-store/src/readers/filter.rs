//! Narrowing any list that is made of a stream's events.

use std::ops::RangeInclusive;

use serde_json::Value;
use tidings_engine::{
    OrganizationSerial, ResourceId, Time,
    routing::{EventType, TypePattern},
    search::Phrase,
};

use crate::{
    Event, Result, Tx,
    sql::{NOT_SYSTEM, Param, ToParam},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

impl Order {
    pub(super) fn sql(self) -> &'static str {
        if self == Self::OldestFirst {
            "ASC"
        } else {
            "DESC"
        }
    }

    pub(super) fn first(self, sequences: &RangeInclusive<i64>) -> i64 {
        if self == Self::OldestFirst {
            *sequences.start()
        } else {
            *sequences.end()
        }
    }

    pub(super) fn last(self, sequences: &RangeInclusive<i64>) -> i64 {
        if self == Self::OldestFirst {
            *sequences.end()
        } else {
            *sequences.start()
        }
    }

    /// What is left of `sequences` after `last`.
    pub(super) fn rest(self, sequences: &RangeInclusive<i64>, last: i64) -> RangeInclusive<i64> {
        if self == Self::OldestFirst {
            last + 1..=*sequences.end()
        } else {
            *sequences.start()..=last - 1
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    /// An event must match one of them, unless there are none.
    pub event_types: Vec<TypePattern>,
    pub resource_id: Option<ResourceId>,
    pub subject: Option<String>,
    pub actor_id: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub hides_system: bool,
    /// This and the rest are only for the events themselves.
    pub id: Option<String>,
    pub phrases: Vec<Phrase>,
    /// Whether the events that the search index has yet to take are read for the phrases too.
    pub reads_unindexed: bool,
}

/// What a filter looks at.
#[derive(Debug)]
pub struct Facets {
    pub accepted_at: Time,
    pub event_type: EventType,
    pub resource_id: Option<ResourceId>,
    pub subject: Option<String>,
    pub actor_id: Option<String>,
}

impl Facets {
    pub fn of(event: &Event) -> Self {
        Self {
            accepted_at: event.accepted_at,
            event_type: event.event_type.clone(),
            resource_id: event.resource_id.clone(),
            subject: event.subject.clone(),
            actor_id: event.actor_id().cloned(),
        }
    }
}

impl EventFilter {
    /// Apart from its id and its words.
    pub fn matches(&self, event: &Facets) -> bool {
        fn fits<T: PartialEq>(wanted: &Option<T>, found: &Option<T>) -> bool {
            wanted.is_none() || wanted == found
        }
        let has_type = self
            .event_types
            .iter()
            .any(|pattern| pattern.matches(&event.event_type));
        !(self.hides_system && event.event_type.is_system())
            && (has_type || self.event_types.is_empty())
            && fits(&self.resource_id, &event.resource_id)
            && fits(&self.subject, &event.subject)
            && fits(&self.actor_id, &event.actor_id)
            && self.since.is_none_or(|since| event.accepted_at >= since)
            && self.until.is_none_or(|until| event.accepted_at < until)
    }

    /// The types, if an index can narrow the events by them. With `*` among them it cannot.
    pub(super) fn narrow_types(&self) -> &[TypePattern] {
        if self.event_types.iter().any(TypePattern::is_star) {
            &[]
        } else {
            &self.event_types
        }
    }

    /// The values for [`Tx::filter_condition`].
    pub(super) fn params(&self) -> Vec<Param<'_>> {
        // Each pattern becomes a beginning of the type with a `*` appended. No type has a `*` in
        // it, so that marks the end of a whole name.
        let beginning =
            |pattern: &TypePattern| pattern.prefix().map_or(format!("{pattern}*"), String::from);
        let beginnings = Value::from_iter(self.event_types.iter().map(beginning));
        let types = if self.event_types.is_empty() {
            Param::Null
        } else {
            Param::Text(beginnings.to_string().into())
        };
        vec![
            types,
            self.resource_id.to_param(),
            self.subject.to_param(),
            self.actor_id.to_param(),
            Param::Bool(self.hides_system),
        ]
    }
}

impl Tx {
    /// For a table with a column for each facet, with [`EventFilter::params`] numbered from
    /// `first`. No index can serve it.
    pub(super) fn filter_condition(&self, first: usize) -> String {
        let [types, resource, subject, actor, hides] =
            [0, 1, 2, 3, 4].map(|number| format!("?{}", first + number));
        let beginnings = if self.is_shared() {
            format!(
                "json_array_elements_text(CAST(CAST({types} AS TEXT) AS JSON)) AS beginnings (value)"
            )
        } else {
            format!("json_each({types})")
        };
        // The empty beginning is that of `*`, which leaves out Tidings' own types.
        let has_type = format!(
            "EXISTS (SELECT 1 FROM {beginnings}
                     WHERE substr(event_type || '*', 1, length(value)) = value AND (value <> '' OR {NOT_SYSTEM}))"
        );
        let fits =
            |(column, value)| format!("(CAST({value} AS TEXT) IS NULL OR {column} = {value})");
        let facets = [
            ("resource_id", resource),
            ("subject", subject),
            ("actor_id", actor),
        ]
        .map(fits)
        .join(" AND ");
        format!(
            "(CAST({types} AS TEXT) IS NULL OR {has_type}) AND {facets} AND (NOT {hides} OR {NOT_SYSTEM})"
        )
    }

    /// What `since` and `until` leave of `sequences`, so that a long table is entered at the right
    /// place.
    pub(super) async fn in_time(
        &self,
        table: &str,
        organization: OrganizationSerial,
        filter: &EventFilter,
        sequences: RangeInclusive<i64>,
    ) -> Result<RangeInclusive<i64>> {
        let (mut first, mut last) = sequences.into_inner();
        if let Some(since) = filter.since {
            first = first.max(
                self.sequence_in(table, organization, since)
                    .await?
                    .unwrap_or(0),
            );
        }
        if let Some(until) = filter.until {
            last = last.min(
                self.sequence_in(table, organization, until)
                    .await?
                    .unwrap_or(1)
                    - 1,
            );
        }
        Ok(first..=last)
    }
}

/// Gathers the sequences of a page, and one more to show whether there are more.
pub(super) struct Picker {
    skip: usize,
    wanted: usize,
    pub found: Vec<i64>,
}

impl Picker {
    pub fn new(offset: i64, limit: usize) -> Self {
        Self {
            skip: offset as usize,
            wanted: limit + 1,
            found: Vec::new(),
        }
    }

    /// How many more it would be offered.
    pub fn needs(&self) -> usize {
        self.skip + self.wanted - self.found.len()
    }

    /// Returns whether it needs more.
    pub fn offer(&mut self, sequence: i64) -> bool {
        match self.skip.checked_sub(1) {
            Some(skip) => self.skip = skip,
            None => self.found.extend((self.needs() > 0).then_some(sequence)),
        }
        self.needs() > 0
    }

    /// Offers what some lists have between them.
    pub fn merge(&mut self, lists: Vec<Vec<i64>>, order: Order) {
        let mut all = lists.concat();
        all.sort_unstable_by_key(|&sequence| {
            if order == Order::OldestFirst {
                sequence
            } else {
                -sequence
            }
        });
        all.into_iter().all(|sequence| self.offer(sequence));
    }

    /// Those of the page.
    pub fn page(&self) -> &[i64] {
        &self.found[..self.found.len().min(self.wanted - 1)]
    }

    /// The key for the next page, if this one has the first `count`.
    pub fn next(&self, count: usize) -> Option<i64> {
        self.found[..count]
            .last()
            .copied()
            .filter(|_| self.found.len() > count)
    }
}
