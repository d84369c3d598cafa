//! Working out which settings a start is going to store, and storing them together with the file's
//! tables.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde_json::json;
use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_operations::{
    organizations, plans,
    tables::{self, Tables},
};
use tidings_pipeline::{
    catalog::CurrentCatalog,
    change::{Change, Changes},
    clock::Clock,
    installation::InstallationFollower,
    settings::CurrentSettings,
};
use tidings_store::{Store, StoredSettings, Tx};

use super::{adoption, retention};
use crate::config::{self, Config};

/// What a start is going to store.
#[derive(Clone)]
pub struct Start {
    /// What the store had when this was worked out.
    found: Option<StoredSettings>,
    pub settings: StoredSettings,
    file_tables: Tables,
}

impl Start {
    /// Changes nothing. It fails if the store must not be served with these settings.
    pub async fn plan(tx: &Tx, config: &Config, clock: &Clock) -> Result<Self> {
        let given = &config.given;
        let found = tx.stored_settings().await?;
        let before = match &found {
            Some(stored) => stored.clone(),
            None => adoption::settings(tx, given, clock).await?,
        };
        let values = given.applied_to(&before.values);
        let graces = retention::graces_after(&before, &values, given.shortens_now(), clock)?;
        let mut settings = StoredSettings {
            version: before.version,
            values,
            graces,
        };
        if found.as_ref() != Some(&settings) {
            settings.version += 1;
        }
        let file_tables = match (given.tables(), &found) {
            (Some(tables), _) => tables,
            (None, Some(_)) => tx.config_file_tables().await?.unwrap_or_default(),
            (None, None) => {
                adoption::tables(tx, config::complete(&settings.values)?.preset).await?
            }
        };
        Ok(Self {
            found,
            settings,
            file_tables,
        })
    }

    fn log_changes(&self) {
        let before = self.found.clone().unwrap_or_default().values;
        let after = &self.settings.values;
        for &name in config::Layer::STORED {
            let (from, to) = (before.get(name), after.get(name));
            if from != to {
                let setting = config::flag(name);
                let (from, to) = (config::shown(&json!(from)), config::shown(&json!(to)));
                tracing::info!(setting, from, to, "a stored setting has changed");
            }
        }
    }
}

/// Refuses what [`Startup::configure`] would refuse of a store of an earlier format, before opening
/// it migrates it. The last release can then still open it.
pub async fn check_before_opening(config: &Config, clock: &Clock) -> Result<()> {
    let (given, clock) = (config.given.clone(), clock.clone());
    let check = async move |tx: Tx| match tx.stored_settings().await? {
        None => Ok(adoption::settings(&tx, &given, &clock).await.map(drop)),
        Some(_) => Ok(Ok(())),
    };
    // Opening the store says better why it cannot be read.
    config
        .store_location()
        .read(check)
        .await
        .ok()
        .flatten()
        .unwrap_or(Ok(()))
}

/// What a start needs in order to change the store.
pub struct Startup {
    pub store: Store,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub catalog: CurrentCatalog,
    pub changes: Arc<Changes>,
    pub installation: Arc<InstallationFollower>,
}

impl Startup {
    /// Brings the store in line with this start, in one transaction. Returns whether the store is a
    /// new one.
    pub async fn configure(&self, config: &Config) -> Result<bool> {
        let now = self.clock.now();
        self.store
            .write(async move |tx| tx.hold_if_restored(now).await)
            .await?;

        // A schema cannot be compiled inside a transaction, so the plan is made before it. It is
        // made again if another node has started meanwhile.
        loop {
            let start = self.plan(config).await?;
            self.settings
                .follow(start.settings.clone(), self.clock.last_trusted())?;

            let preset = config::complete(&start.settings.values)?.preset;
            let of_preset = preset
                .map(|preset| preset.layer().tables())
                .unwrap_or_default();
            let all_tables = start.file_tables.clone().over(of_preset);
            if config.given.tables().is_some() {
                tables::check(&all_tables, self.catalog.schemas(), self.clock.now()).await?;
            }

            let planned = start.clone();
            let is_dev = config.dev;
            let apply =
                async move |change: Change| apply(&change, &planned, &all_tables, is_dev).await;
            if let Some(is_new) = self
                .changes
                .run(OrganizationSerial::OPERATOR, apply)
                .await?
            {
                start.log_changes();
                self.installation.refresh().await?;
                return Ok(is_new);
            }
        }
    }

    async fn plan(&self, config: &Config) -> Result<Start> {
        let config = config.clone();
        let clock = self.clock.clone();
        self.store
            .read(async move |tx| Start::plan(&tx, &config, &clock).await)
            .await
    }
}

/// Returns whether the store is a new one, or `None` if its settings are no longer those of the
/// plan.
async fn apply(
    change: &Change,
    start: &Start,
    all_tables: &Tables,
    is_dev: bool,
) -> Result<Option<bool>> {
    if change.stored_settings().await? != start.found {
        return Ok(None);
    }
    let is_changed = start.found.as_ref() != Some(&start.settings);
    if is_changed {
        change.store_settings(&start.settings).await?;
        revise_all(change).await?;
    }
    change.store_config_file_tables(&start.file_tables).await?;
    let is_new = organizations::ensure(change, OrganizationId::operator())
        .await?
        .created;
    tables::apply(change, all_tables).await?;

    let settings = change.settings();
    if let Some(id) = &settings.default_plan {
        let plan = change.plan(id).await?.ok_or_else(|| {
            anyhow!(
                "the default plan `{id}` does not exist. Add [plans.{id}] to the configuration file, or start without \
                 a default plan and PUT /api/plans/{id}"
            )
        })?;
        // A new default plan can be a downgrade.
        if is_changed && !plan.webhooks {
            plans::enforce(change, &plan).await?;
        }
    }
    if is_dev {
        organizations::ensure(change, "demo".parse()?).await?;
    }
    Ok(Some(is_new))
}

/// Each organization's snapshot has the default plan and the retry policy in it, so running nodes
/// must make it anew.
async fn revise_all(change: &Change) -> Result<()> {
    let mut organizations = change.organization_serials().await?;
    // Commits lock the operator's stream last.
    organizations.sort_by_key(|&serial| serial == OrganizationSerial::OPERATOR);
    change.advance_versions(&organizations).await?;
    // One with nothing waiting learns of the change at its next event.
    for organization in change.organizations_with_backlog(&organizations).await? {
        change.revise(organization).await?;
    }
    change.installation_changed();
    Ok(())
}
