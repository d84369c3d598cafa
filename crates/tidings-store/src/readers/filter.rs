//! Narrowing any list that is made of a stream's events.

use std::ops::RangeInclusive;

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
        if self == Self::OldestFirst { "ASC" } else { "DESC" }
    }

    /// What is left of `sequences` after `last`.
    pub(super) fn rest(self, sequences: &RangeInclusive<i64>, last: i64) -> RangeInclusive<i64> {
        if self == Self::OldestFirst { last + 1..=*sequences.end() } else { *sequences.start()..=last - 1 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub event_type: Option<TypePattern>,
    pub resource_id: Option<ResourceId>,
    pub subject: Option<String>,
    pub actor_id: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub hides_system: bool,
    /// These two are only for the events themselves.
    pub id: Option<String>,
    pub phrases: Vec<Phrase>,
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
        !(self.hides_system && event.event_type.is_system())
            && self.event_type.as_ref().is_none_or(|pattern| pattern.matches(&event.event_type))
            && fits(&self.resource_id, &event.resource_id)
            && fits(&self.subject, &event.subject)
            && fits(&self.actor_id, &event.actor_id)
            && self.since.is_none_or(|since| event.accepted_at >= since)
            && self.until.is_none_or(|until| event.accepted_at < until)
    }

    /// `*` is no narrower than this.
    pub(super) fn leaves_out_system(&self) -> bool {
        self.hides_system || self.event_type.as_ref().is_some_and(|pattern| pattern.prefix() == Some(""))
    }

    /// The type, unless it is `*`.
    pub(super) fn narrow_type(&self) -> Option<&TypePattern> {
        self.event_type.as_ref().filter(|pattern| pattern.prefix() != Some(""))
    }

    /// For a table with a column for each facet, with [`EventFilter::params`] numbered from `first`. No index can serve it.
    pub(super) fn condition(first: usize) -> String {
        let [beginning, resource, subject, actor, hides] = [0, 1, 2, 3, 4].map(|number| format!("?{}", first + number));
        let fits = |(column, value)| format!("(CAST({value} AS TEXT) IS NULL OR {column} = {value})");
        let facets = [("resource_id", resource), ("subject", subject), ("actor_id", actor)].map(fits).join(" AND ");
        format!(
            "substr(event_type || '*', 1, length(CAST({beginning} AS TEXT))) = {beginning} AND {facets}
             AND (NOT {hides} OR {NOT_SYSTEM})"
        )
    }

    pub(super) fn params(&self) -> Vec<Param<'_>> {
        // No type has a `*` in it, so that marks the end of a whole name.
        let beginning = |pattern: &TypePattern| pattern.prefix().map_or(format!("{pattern}*"), String::from);
        let beginning = Param::Text(self.narrow_type().map(beginning).unwrap_or_default().into());
        let facets = [self.resource_id.to_param(), self.subject.to_param(), self.actor_id.to_param()];
        [&[beginning], &facets[..], &[Param::Bool(self.leaves_out_system())]].concat()
    }
}

impl Tx {
    /// What `since` and `until` leave of `sequences`, so that a long table is entered at the right place.
    pub(super) async fn in_time(
        &self,
        table: &str,
        organization: OrganizationSerial,
        filter: &EventFilter,
        sequences: RangeInclusive<i64>,
    ) -> Result<RangeInclusive<i64>> {
        let (mut first, mut last) = sequences.into_inner();
        if let Some(since) = filter.since {
            first = first.max(self.sequence_in(table, organization, since).await?.unwrap_or(0));
        }
        if let Some(until) = filter.until {
            last = last.min(self.sequence_in(table, organization, until).await?.unwrap_or(1) - 1);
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
        Self { skip: offset as usize, wanted: limit + 1, found: Vec::new() }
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
        all.sort_unstable_by_key(|&sequence| if order == Order::OldestFirst { sequence } else { -sequence });
        all.into_iter().all(|sequence| self.offer(sequence));
    }

    /// Those of the page.
    pub fn page(&self) -> &[i64] {
        &self.found[..self.found.len().min(self.wanted - 1)]
    }

    /// The key for the next page, if this one has the first `count`.
    pub fn next(&self, count: usize) -> Option<i64> {
        self.found[..count].last().copied().filter(|_| self.found.len() > count)
    }
}
