//! Works out which settings a start is going to store, and stores them together with the tables.
//!
//! Several nodes may start at once. A plan is applied only if the stored settings are still those
//! that it was made from, and is otherwise made again.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};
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

use super::{
    adoption,
    file_tables::{self, OwnFile},
    retention,
    roster::Roster,
};
use crate::config::{self, Config, GivenSettings};

/// What a start is going to store.
#[derive(Clone)]
pub struct StartPlan {
    /// The settings that the store had when this plan was made, if it had any.
    previous: Option<StoredSettings>,
    pub settings: StoredSettings,
    /// This start's configuration file, if it has one.
    own_file: Option<OwnFile>,
    /// The tables of the file that the store was last run with, if this start adopts the store and
    /// has no file of its own.
    inferred_tables: Option<Tables>,
    /// Whether the node is going to take a lease, as it does on PostgreSQL.
    takes_lease: bool,
    /// Whether a newer file is in force, so that this start leaves the settings as they are.
    is_superseded: bool,
}

impl StartPlan {
    /// Makes the plan, and changes nothing. Fails if the store must not be served with these
    /// settings.
    pub async fn plan(tx: &Tx, config: &Config, clock: &Clock) -> Result<Self> {
        let given = &config.given;
        let previous = tx.stored_settings().await?;
        let before = match &previous {
            Some(stored) => stored.clone(),
            None => adoption::infer_settings(tx, given, clock).await?,
        };

        let own_file = OwnFile::of(config)?;
        let takes_lease = config.database_url.is_some();
        let is_superseded = is_superseded(tx, own_file.as_ref(), takes_lease).await?;
        let mut settings = if is_superseded {
            before
        } else {
            settings_after(&before, given, given.shortens_now(), clock)?
        };
        if previous.as_ref() != Some(&settings) {
            settings.version += 1;
        }

        let inferred_tables = if own_file.is_none() && previous.is_none() {
            let preset = config::complete_layer(&settings.values)?.preset;
            Some(adoption::infer_file_tables(tx, preset).await?)
        } else {
            None
        };

        Ok(Self {
            previous,
            settings,
            own_file,
            inferred_tables,
            takes_lease,
            is_superseded,
        })
    }
}

/// Whether a newer file than `own_file` is going to stay in force after this start.
async fn is_superseded(tx: &Tx, own_file: Option<&OwnFile>, takes_lease: bool) -> Result<bool> {
    let Some(file) = own_file.filter(|_| takes_lease) else {
        return Ok(false);
    };
    let roster: Roster = tx.config_file_roster().await?.unwrap_or_default();
    Ok(roster.is_superseded(&file.digest))
}

/// Applies the `given` settings to those of `before`, and leaves the version as it is.
fn settings_after(
    before: &StoredSettings,
    given: &GivenSettings,
    shortens_now: bool,
    clock: &Clock,
) -> Result<StoredSettings> {
    let values = given.applied_to(&before.values);
    let graces = retention::graces_after(before, &values, shortens_now, clock)?;
    Ok(StoredSettings {
        version: before.version,
        values,
        graces,
    })
}

pub(super) fn log_changes(old_values: &Map<String, Value>, new_values: &Map<String, Value>) {
    for &name in config::Layer::STORED {
        let old_value = old_values.get(name);
        let new_value = new_values.get(name);
        if old_value != new_value {
            let setting = config::flag_name(name);
            let from = config::display_value(&json!(old_value));
            let to = config::display_value(&json!(new_value));
            tracing::info!(setting, from, to, "a stored setting has changed");
        }
    }
}

/// Fails if [`Startup::configure`] would refuse to adopt the store.
///
/// Opening a store of an earlier format migrates it. This check comes first, so that the last
/// release can still open a store that is refused.
pub async fn check_before_opening(config: &Config, clock: &Clock) -> Result<()> {
    let given = config.given.clone();
    let clock = clock.clone();
    // The outer result says whether the store could be read, and the inner one is the verdict.
    let check = async move |tx: Tx| {
        if tx.stored_settings().await?.is_some() {
            return Ok(Ok(()));
        }
        let inferred = adoption::infer_settings(&tx, &given, &clock).await;
        Ok(inferred.map(drop))
    };

    match config.store_location().read(check).await {
        Ok(Some(verdict)) => verdict,
        // There is no store yet, or it cannot be read. Opening it gives the better error for that.
        Ok(None) | Err(_) => Ok(()),
    }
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

        // A schema cannot be compiled inside a transaction, so the plan is made before the
        // transaction begins. It is made again if another node has started meanwhile.
        loop {
            let plan = self.plan(config).await?;
            self.settings
                .follow(plan.settings.clone(), self.clock.last_trusted())?;

            if let Some(file) = &plan.own_file {
                let all_tables = file_tables::over_preset(file.tables.clone(), &plan.settings)?;
                tables::check(&all_tables, self.catalog.schemas(), self.clock.now()).await?;
            }

            let plan_to_apply = plan.clone();
            let is_dev = config.dev;
            let work = async move |change: Change| apply(&change, &plan_to_apply, is_dev).await;
            match self.changes.run(OrganizationSerial::OPERATOR, work).await? {
                Outcome::PlanOutdated => continue,
                Outcome::Applied { is_new_store } => {
                    let previous = plan.previous.unwrap_or_default();
                    log_changes(&previous.values, &plan.settings.values);
                    self.installation.refresh().await?;
                    return Ok(is_new_store);
                }
            }
        }
    }

    async fn plan(&self, config: &Config) -> Result<StartPlan> {
        let config = config.clone();
        let clock = self.clock.clone();
        self.store
            .read(async move |tx| StartPlan::plan(&tx, &config, &clock).await)
            .await
    }
}

/// The outcome of trying to apply a plan.
enum Outcome {
    Applied {
        is_new_store: bool,
    },
    /// The stored settings or the roster have changed since the plan was made, so nothing was done.
    PlanOutdated,
}

async fn apply(change: &Change, plan: &StartPlan, is_dev: bool) -> Result<Outcome> {
    let is_superseded = is_superseded(change, plan.own_file.as_ref(), plan.takes_lease).await?;
    if change.stored_settings().await? != plan.previous || is_superseded != plan.is_superseded {
        return Ok(Outcome::PlanOutdated);
    }

    let has_new_settings = plan.previous.as_ref() != Some(&plan.settings);
    if has_new_settings {
        change.store_settings(&plan.settings).await?;
        revise_all_organizations(change).await?;
    }
    store_file_tables(change, plan).await?;

    let operator = organizations::find_or_create(change, OrganizationId::operator()).await?;
    let is_new_store = operator.created;
    file_tables::apply(change, &plan.settings).await?;
    apply_default_plan(change, has_new_settings).await?;
    if is_dev {
        organizations::find_or_create(change, "demo".parse()?).await?;
    }
    Ok(Outcome::Applied { is_new_store })
}

/// Stores the settings of a running node whose file has become the newest in force, and applies the
/// tables. A shorter retention always gets its grace period here, because the newer file's nodes
/// may come back.
pub(super) async fn take_over(change: &Change, given: &GivenSettings) -> Result<()> {
    let before = change.stored_settings().await?.unwrap_or_default();
    let mut settings = settings_after(&before, given, false, change.clock())?;

    let has_new_settings = settings != before;
    if has_new_settings {
        settings.version += 1;
        change.store_settings(&settings).await?;
        revise_all_organizations(change).await?;
    }
    change.reload_settings().await?;
    file_tables::apply(change, &settings).await?;
    apply_default_plan(change, has_new_settings).await
}

/// Puts this start's file in force. A start with no file leaves the files' tables as they are.
async fn store_file_tables(change: &Change, plan: &StartPlan) -> Result<()> {
    if let Some(file) = &plan.own_file {
        let start = |roster: &mut Roster| roster.start(&file.digest, plan.takes_lease);
        file_tables::update_roster(change, file, start).await?;
    } else if let Some(tables) = &plan.inferred_tables {
        change.store_config_file_tables(tables).await?;
    }
    Ok(())
}

/// Checks that the plan named by `--default-plan` exists, and enforces it if it may be new.
async fn apply_default_plan(change: &Change, has_new_settings: bool) -> Result<()> {
    let settings = change.settings();
    let Some(id) = &settings.default_plan else {
        return Ok(());
    };
    let Some(default_plan) = change.plan(id).await? else {
        bail!(
            "the default plan `{id}` does not exist. Add [plans.{id}] to the configuration file, \
             or start without a default plan and PUT /api/plans/{id}"
        );
    };

    // A new default plan can be a downgrade for the organizations that have no plan of their own.
    if has_new_settings && !default_plan.webhooks {
        plans::enforce(change, &default_plan).await?;
    }
    Ok(())
}

/// Makes the running nodes rebuild every organization's snapshot, since each snapshot has the
/// default plan and the retry policy in it.
async fn revise_all_organizations(change: &Change) -> Result<()> {
    let mut organizations = change.organization_serials().await?;
    // Commits lock the operator's stream last, so this must lock in the same order.
    organizations.sort_by_key(|&serial| serial == OrganizationSerial::OPERATOR);
    change.advance_versions(&organizations).await?;

    // An organization with no backlog learns of the change at its next event.
    for organization in change.organizations_with_backlog(&organizations).await? {
        change.revise(organization).await?;
    }
    change.installation_changed();
    Ok(())
}
