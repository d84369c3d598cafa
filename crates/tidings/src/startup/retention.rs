//! A retention that is shortened gets a day's *grace*, in which deleting still goes by the longer
//! one. A mistake can then be taken back with nothing lost.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use serde_json::{Map, Value};
use tidings_engine::Time;
use tidings_pipeline::clock::Clock;
use tidings_store::{Grace, RetentionKind, Store, StoreError, StoredSettings};

use crate::config::{self, Period, defaulted, flag};

const GRACE_TIME: Duration = Duration::from_hours(24);

/// One of the two retention settings.
#[derive(Clone, Copy)]
pub(super) struct Retention {
    pub name: &'static str,
    pub kind: RetentionKind,
    /// What it removes, in a message.
    pub noun: &'static str,
}

impl Retention {
    pub const BOTH: [Self; 2] = [
        Self {
            name: "retention",
            kind: RetentionKind::Events,
            noun: "events",
        },
        Self {
            name: "audit_retention",
            kind: RetentionKind::AuditEntries,
            noun: "audit entries",
        },
    ];

    /// What the stored `values` ask for, whether or not it is in force yet.
    pub fn asked_by(self, values: &Map<String, Value>) -> Result<Duration> {
        let layer = config::complete(values)?;
        let setting = match self.kind {
            RetentionKind::Events => layer.retention,
            RetentionKind::AuditEntries => layer.audit_retention,
        };
        Ok(defaulted(setting).0)
    }
}

/// When a grace that begins now ends. If the clock is in doubt, that is by the later of the two
/// times.
pub(super) fn end_of_new_grace(clock: &Clock) -> Time {
    clock.now().max(clock.last_trusted()) + GRACE_TIME
}

pub(super) fn new_grace(longer: Duration, clock: &Clock) -> Grace {
    Grace {
        retention_ms: longer.as_millis().try_into().unwrap_or(u64::MAX),
        until: end_of_new_grace(clock).0,
    }
}

/// The graces once the stored values have gone from those `before` to `values`.
pub(super) fn graces_after(
    before: &StoredSettings,
    values: &Map<String, Value>,
    shortens_now: bool,
    clock: &Clock,
) -> Result<BTreeMap<String, Grace>> {
    let mut graces = BTreeMap::new();
    for retention in Retention::BOTH {
        let was_asked = retention.asked_by(&before.values)?;
        let asked = retention.asked_by(values)?;
        let running = before
            .graces
            .get(retention.name)
            .filter(|grace| clock.last_trusted() < grace.end());
        let in_force = running.map_or(was_asked, |grace| Duration::from_millis(grace.retention_ms));
        if shortens_now || asked >= in_force {
            continue;
        }
        // A restart with the same value does not begin the day again, but a still shorter one does.
        let kept = running.copied().filter(|_| asked >= was_asked);
        graces.insert(
            retention.name.into(),
            kept.unwrap_or(new_grace(in_force, clock)),
        );
    }
    Ok(graces)
}

/// A grace that has not ended.
struct Pending {
    retention: Retention,
    asked: Duration,
    grace: Grace,
}

impl Pending {
    fn all(stored: &StoredSettings, now: Time) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for retention in Retention::BOTH {
            if let Some(&grace) = stored
                .graces
                .get(retention.name)
                .filter(|grace| now < grace.end())
            {
                all.push(Self {
                    retention,
                    asked: retention.asked_by(&stored.values)?,
                    grace,
                });
            }
        }
        Ok(all)
    }

    fn describe(&self) -> String {
        let flag = flag(self.retention.name);
        let (asked, longer) = (
            Period(self.asked),
            Period(Duration::from_millis(self.grace.retention_ms)),
        );
        format!(
            "{flag} is now {asked}, but deleting goes by {longer} until {}. To keep more, start with a longer {flag}; \
             to apply it at once, with --shorten-now",
            self.grace.end().timestamp()
        )
    }

    /// How many the shorter retention will delete when the grace ends.
    async fn at_stake(&self, store: &Store) -> Result<usize, StoreError> {
        let kind = self.retention.kind;
        let horizon = self.grace.end() - self.asked;
        let mut count = 0;
        for owner in store
            .read(async move |tx| tx.organizations_with_expiring_rows(kind, horizon).await)
            .await?
        {
            count += store
                .read(async move |tx| tx.count_expiring_rows(kind, owner, horizon).await)
                .await?;
        }
        Ok(count)
    }
}

/// A sentence for each retention that is shortened and not yet in force.
pub fn describe_graces(stored: &StoredSettings, now: Time) -> Result<Vec<String>> {
    Ok(Pending::all(stored, now)?
        .iter()
        .map(Pending::describe)
        .collect())
}

/// Logs the same, with how much is at stake. Counting that may take long on a large store.
pub async fn warn_of_graces(store: Store, stored: StoredSettings, now: Time) {
    for pending in Pending::all(&stored, now).unwrap_or_default() {
        let noun = pending.retention.noun;
        match pending.at_stake(&store).await {
            Ok(count) => tracing::warn!("{count} {noun} are at stake: {}", pending.describe()),
            Err(error) => {
                tracing::warn!(%error, "the {noun} at stake could not be counted: {}", pending.describe())
            }
        }
    }
}
