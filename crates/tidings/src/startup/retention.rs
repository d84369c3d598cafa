//! A retention that is shortened gets a *grace period* of a day, in which deleting still goes by
//! the longer one. A mistake can then be taken back with nothing lost.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use serde_json::{Map, Value};
use tidings_engine::Time;
use tidings_pipeline::clock::Clock;
use tidings_store::{Grace, RetentionKind, Store, StoreError, StoredSettings};

use crate::config::{Period, complete_layer, expect_default, flag_name, running_grace};

const GRACE_PERIOD: Duration = Duration::from_hours(24);

/// One of the two retention settings.
#[derive(Clone, Copy)]
pub(super) struct RetentionSetting {
    pub name: &'static str,
    pub kind: RetentionKind,
    /// The words by which a message names the rows that this retention deletes.
    pub noun: &'static str,
}

impl RetentionSetting {
    pub const ALL: [Self; 2] = [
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

    /// Returns the retention that the stored `values` ask for, whether or not it is in force yet.
    pub fn configured_in(self, values: &Map<String, Value>) -> Result<Duration> {
        let layer = complete_layer(values)?;
        let setting = match self.kind {
            RetentionKind::Events => layer.retention,
            RetentionKind::AuditEntries => layer.audit_retention,
        };
        Ok(expect_default(setting).0)
    }
}

/// Returns when a grace period that begins now ends. If the clock is in doubt after a jump, the
/// period is counted from the later of its two times.
pub(super) fn end_of_new_grace(clock: &Clock) -> Time {
    clock.now().max(clock.last_trusted()) + GRACE_PERIOD
}

/// Begins a grace period, in which deleting goes by `longer_retention`.
pub(super) fn new_grace(longer_retention: Duration, clock: &Clock) -> Grace {
    Grace {
        retention_ms: longer_retention.as_millis().try_into().unwrap_or(u64::MAX),
        until: end_of_new_grace(clock).0,
    }
}

/// Returns the grace periods that are needed once the stored values have changed from those of
/// `before` to `values`.
pub(super) fn graces_after(
    before: &StoredSettings,
    values: &Map<String, Value>,
    shortens_now: bool,
    clock: &Clock,
) -> Result<BTreeMap<String, Grace>> {
    let mut graces = BTreeMap::new();
    for retention in RetentionSetting::ALL {
        let old_value = retention.configured_in(&before.values)?;
        let new_value = retention.configured_in(values)?;
        let running = running_grace(before, retention.name, clock.last_trusted());
        let in_force = match running {
            Some(grace) => Duration::from_millis(grace.retention_ms),
            None => old_value,
        };
        if shortens_now || new_value >= in_force {
            continue;
        }

        // A restart with the same value does not begin the day again, but a still shorter one does.
        let grace = match running {
            Some(grace) if new_value >= old_value => grace,
            _ => new_grace(in_force, clock),
        };
        graces.insert(retention.name.into(), grace);
    }
    Ok(graces)
}

/// A shorter retention that is not in force yet, because its grace period has not ended.
struct PendingRetention {
    setting: RetentionSetting,
    shorter: Duration,
    grace: Grace,
}

impl PendingRetention {
    fn list(stored: &StoredSettings, now: Time) -> Result<Vec<Self>> {
        let mut pending = Vec::new();
        for setting in RetentionSetting::ALL {
            if let Some(grace) = running_grace(stored, setting.name, now) {
                let shorter = setting.configured_in(&stored.values)?;
                pending.push(Self {
                    setting,
                    shorter,
                    grace,
                });
            }
        }
        Ok(pending)
    }

    fn describe(&self) -> String {
        let flag = flag_name(self.setting.name);
        let shorter = Period(self.shorter);
        let longer = Period(Duration::from_millis(self.grace.retention_ms));
        let end = self.grace.end().timestamp();
        format!(
            "{flag} is now {shorter}, but deleting goes by {longer} until {end}. To keep more, \
             start with a longer {flag}; to apply it at once, with --shorten-now"
        )
    }

    /// Counts the rows that the shorter retention will delete when the grace period ends.
    async fn count_rows_at_stake(&self, store: &Store) -> Result<usize, StoreError> {
        let kind = self.setting.kind;
        let horizon = self.grace.end() - self.shorter;
        let organizations = store
            .read(async move |tx| tx.organizations_with_expiring_rows(kind, horizon).await)
            .await?;

        let mut count = 0;
        for organization in organizations {
            count += store
                .read(async move |tx| tx.count_expiring_rows(kind, organization, horizon).await)
                .await?;
        }
        Ok(count)
    }
}

/// Returns a message for each retention that has been shortened and is not yet in force.
pub fn describe_graces(stored: &StoredSettings, now: Time) -> Result<Vec<String>> {
    let pending = PendingRetention::list(stored, now)?;
    Ok(pending.iter().map(PendingRetention::describe).collect())
}

/// Logs a warning for each retention that has been shortened and is not yet in force, with the
/// number of rows at stake. Counting them may take long on a large store.
pub async fn warn_of_graces(store: Store, stored: StoredSettings, now: Time) {
    for pending in PendingRetention::list(&stored, now).unwrap_or_default() {
        let noun = pending.setting.noun;
        let description = pending.describe();
        match pending.count_rows_at_stake(&store).await {
            Ok(count) => tracing::warn!("{count} {noun} are at stake: {description}"),
            Err(error) => {
                tracing::warn!(%error, "the {noun} at stake could not be counted: {description}");
            }
        }
    }
}
