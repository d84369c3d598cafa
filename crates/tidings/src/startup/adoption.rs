//! The first start on a store that has no stored settings: a new one, or one of format version 3.
//!
//! Such a store does not say how it was run, but its rows show some of that. Going by the defaults
//! instead could delete its events, or change what its receivers get.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde_json::{Map, json};
use tidings_operations::tables::{EventTypeTable, PlanTable, Tables};
use tidings_pipeline::clock::Clock;
use tidings_store::{StoredSettings, Tx};

use super::retention::{Retention, end_of_new_grace, new_grace};
use crate::config::{Given, Period, Preset, flag};

/// Retention removes a row well within this time of its expiry.
const SWEEP_LAG: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

/// The settings that the store is taken to have had.
pub(super) async fn settings(tx: &Tx, given: &Given, clock: &Clock) -> Result<StoredSettings> {
    let now = clock.now();
    let mut settings = StoredSettings {
        values: given.applied_to(&Map::new()),
        ..StoredSettings::default()
    };
    if given.tables().is_none()
        && !given.gives("preset")
        && let Some(preset) = evident_preset(tx).await?
    {
        settings.values.insert("preset".into(), json!(preset));
    }
    for retention in Retention::BOTH {
        let Some(oldest) = tx.oldest_accepted(retention.kind).await? else {
            continue;
        };
        let newest = tx.latest_stream_time().await?.unwrap_or(now).min(now);
        let kept = newest.since(oldest);
        let asked = retention.asked_by(&settings.values)?;
        if !given.gives(retention.name) && kept > asked + DAY {
            let (flag, noun) = (flag(retention.name), retention.noun);
            bail!(
                "the store has {noun} from {} before its newest, so it was run with a longer {flag} than the default \
                 of {}. Start it once with that {flag}, which is then stored. Nothing was changed",
                Period(whole_days(kept)),
                Period(asked)
            );
        }
        // It may have been run with a longer one, or have been off for long.
        if now.since(oldest) > asked + SWEEP_LAG {
            let keeps_all = whole_days(end_of_new_grace(clock).since(oldest)) + DAY;
            settings
                .graces
                .insert(retention.name.into(), new_grace(keeps_all, clock));
        }
    }
    Ok(settings)
}

fn whole_days(duration: Duration) -> Duration {
    Duration::from_secs(duration.as_secs() - duration.as_secs() % DAY.as_secs())
}

/// The preset whose types are all in the catalogue, if the configuration put any of them there.
async fn evident_preset(tx: &Tx) -> Result<Option<Preset>> {
    let catalog = tx.catalog().await?;
    let is_evident = |preset: &Preset| {
        let types = preset.layer().event_types;
        let found = Vec::from_iter(
            catalog
                .iter()
                .filter(|entry| types.contains_key(&entry.name)),
        );
        found.len() == types.len() && found.iter().any(|entry| entry.configured)
    };
    Ok(Preset::value_variants().iter().copied().find(is_evident))
}

/// The tables of the file that the store was last run with: the rows from the configuration that
/// are not the preset's.
pub(super) async fn tables(tx: &Tx, preset: Option<Preset>) -> Result<Tables> {
    let of_preset = preset
        .map(|preset| preset.layer().event_types)
        .unwrap_or_default();
    let mut tables = Tables::default();
    for entry in tx.catalog().await?.iter().filter(|entry| entry.configured) {
        let table = EventTypeTable::of(entry)?;
        if let Some(built_in) = of_preset.get(&entry.name) {
            let built_in = EventTypeTable::of(&built_in.to_entry(&entry.name, entry.created_at)?)?;
            if json!(built_in) == json!(table) {
                continue;
            }
        }
        tables.event_types.insert(entry.name.clone(), table);
    }
    for plan in tx.all_plans().await?.iter().filter(|plan| plan.configured) {
        tables.plans.insert(plan.id.clone(), PlanTable::of(plan));
    }
    Ok(tables)
}
