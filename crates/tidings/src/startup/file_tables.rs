//! Works out the event types and plans from the configuration files that are in force.
//!
//! During a rolling deployment, nodes run with different files. A type or a plan then exists if any
//! of those files has it, and is as the newest of them describes it.

use std::collections::BTreeMap;

use anyhow::Result;
use tidings_operations::tables::{self, Tables};
use tidings_pipeline::change::Change;
use tidings_store::StoredSettings;

use super::roster::{self, Roster};
use crate::config;

/// The tables of this node's configuration file.
#[derive(Clone)]
pub(super) struct OwnFile {
    pub digest: String,
    pub tables: Tables,
}

impl OwnFile {
    /// Returns `None` if the node has no file.
    pub fn of(config: &config::Config) -> Result<Option<Self>> {
        let Some(tables) = config.given.tables() else {
            return Ok(None);
        };
        let digest = roster::digest_of(&tables, &config.given)?;
        Ok(Some(Self { digest, tables }))
    }
}

/// Changes the roster with `edit`, and stores the merged tables of the files that are then in
/// force. Returns whether those are other files than before, in which case [`apply`] must follow.
pub(super) async fn update_roster(
    change: &Change,
    own_file: &OwnFile,
    edit: impl FnOnce(&mut Roster),
) -> Result<bool> {
    let mut roster: Roster = change.config_file_roster().await?.unwrap_or_default();
    let before = digests_in_force(&roster);
    edit(&mut roster);
    change.store_config_file_roster(&roster).await?;

    let in_force = digests_in_force(&roster);
    if in_force.last() != Some(&own_file.digest) {
        tracing::info!(
            "another node has a newer configuration file. Until its last node has gone, it decides \
             the stored settings, and the event types and plans that both files describe"
        );
    }

    let mut by_digest: BTreeMap<String, Tables> =
        change.tables_by_config_file().await?.unwrap_or_default();
    by_digest.insert(own_file.digest.clone(), own_file.tables.clone());
    by_digest.retain(|digest, _| in_force.contains(digest));
    change.store_tables_by_config_file(&by_digest).await?;

    let mut merged = Tables::default();
    for tables in in_force.iter().filter_map(|id| by_digest.remove(id)) {
        merged.event_types.extend(tables.event_types);
        merged.plans.extend(tables.plans);
    }
    change.store_config_file_tables(&merged).await?;
    Ok(in_force != before)
}

fn digests_in_force(roster: &Roster) -> Vec<String> {
    roster.in_force().map(|file| file.digest.clone()).collect()
}

/// Brings the event types and plans into line with the files' merged tables and the preset.
pub(super) async fn apply(change: &Change, settings: &StoredSettings) -> Result<()> {
    let file_tables = change.config_file_tables().await?.unwrap_or_default();
    let all_tables = over_preset(file_tables, settings)?;
    tables::apply(change, &all_tables).await
}

/// Merges the tables of a file over those of the preset that `settings` name.
pub(super) fn over_preset(file_tables: Tables, settings: &StoredSettings) -> Result<Tables> {
    let preset_tables = match config::complete_layer(&settings.values)?.preset {
        Some(preset) => preset.layer().tables(),
        None => Tables::default(),
    };
    Ok(file_tables.over(preset_tables))
}
