//! Plans and event types in the configuration, and how they fill in what the database lacks.

use std::num::NonZeroU32;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use tidings_store::{CatalogEntry, Json, Plan};

use crate::{
    app::App,
    change::Change,
    notify::Notify,
    operations::{event_types, plans},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventTypeTable {
    description: Option<String>,
    /// A table, or JSON in a string.
    schema: Option<Value>,
    example: Option<Value>,
    #[serde(default, alias = "organizationOnly")]
    organization_only: bool,
    #[serde(default)]
    audit: bool,
    summary: Option<String>,
    notify: Option<Notify>,
}

impl EventTypeTable {
    fn schema(&self) -> Result<Option<Box<RawValue>>> {
        Ok(match &self.schema {
            Some(Value::String(json)) => Some(to_raw_value(&serde_json::from_str::<Value>(json)?)?),
            other => other.as_ref().map(to_raw_value).transpose()?,
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanTable {
    webhooks: Option<bool>,
    #[serde(alias = "maxEndpoints")]
    max_endpoints: Option<u32>,
    #[serde(alias = "maxConcurrency")]
    max_concurrency: Option<NonZeroU32>,
    #[serde(alias = "deliveriesPerMinute")]
    deliveries_per_minute: Option<NonZeroU32>,
}

/// Before [`apply`], since a schema cannot be compiled inside a transaction.
pub async fn check(app: &App) -> Result<()> {
    for (name, table) in &app.config().event_types {
        let checked = async {
            event_types::check_naming(name, table.description.as_ref())?;
            event_types::check_templates(table.summary.as_deref(), table.notify.as_ref())?;
            let example = table.example.as_ref().map(to_raw_value).transpose()?;
            anyhow::Ok(event_types::check_schema(app, table.schema()?.as_deref(), example.as_deref()).await?)
        };
        checked.await.with_context(|| format!("event_types.\"{name}\""))?;
    }
    Ok(())
}

/// Rows that came from the configuration follow it. Rows that were set through the API are left alone.
pub async fn apply(change: &Change) -> Result<()> {
    // Other nodes may be running.
    change.catalog_changed();
    apply_event_types(change).await?;
    apply_plans(change).await
}

async fn apply_event_types(change: &Change) -> Result<()> {
    let (tables, now) = (&change.app.config().event_types, change.now);
    for stored in change.catalog().await? {
        if stored.configured && !tables.contains_key(&stored.name) {
            event_types::remove(change, None, &stored).await?;
        }
    }
    for (name, table) in tables {
        let entry = CatalogEntry {
            name: name.clone(),
            description: table.description.clone(),
            schema: table.schema()?.map(Json),
            example: table.example.as_ref().map(to_raw_value).transpose()?.map(Json),
            organization_only: table.organization_only,
            audit: table.audit,
            summary: table.summary.clone(),
            notify: table.notify.as_ref().map(to_raw_value).transpose()?.map(Json),
            configured: true,
            created_at: now,
            updated_at: now,
        };
        match change.catalog_entry(name).await? {
            Some(stored) if !stored.configured => {
                tracing::info!(%name, "an event type was set through the API, so its table is ignored")
            }
            found => drop(event_types::save(change, None, found, entry).await?),
        }
    }
    Ok(())
}

async fn apply_plans(change: &Change) -> Result<()> {
    let (config, now) = (&change.app.config(), change.now);
    for (id, table) in &config.plans {
        let plan = Plan {
            id: id.clone(),
            webhooks: table.webhooks.unwrap_or(true),
            max_endpoints: table.max_endpoints,
            max_concurrency: table.max_concurrency.map(u32::from),
            deliveries_per_minute: table.deliveries_per_minute.map(u32::from),
            configured: true,
            created_at: now,
            updated_at: now,
        };
        match change.plan(id).await? {
            Some(stored) if !stored.configured => {
                tracing::info!(%id, "a plan was set through the API, so its table is ignored")
            }
            found => {
                let sending = |plan: &Plan| (plan.webhooks, plan.max_concurrency, plan.deliveries_per_minute);
                let is_revised = found.as_ref().is_some_and(|stored| sending(stored) != sending(&plan));
                let plan = plans::save(change, None, found, plan).await?;
                if is_revised {
                    plans::enforce(change, &plan).await?;
                }
            }
        }
    }
    for plan in change.all_plans().await? {
        let is_default = config.default_plan.as_ref() == Some(&plan.id);
        let organizations = change.organizations_on(&plan.id, is_default).await?;
        if plan.configured && !config.plans.contains_key(&plan.id) && organizations.is_empty() {
            plans::remove(change, None, &plan).await?;
        } else if !plan.webhooks {
            // A new default plan can be a downgrade.
            plans::enforce_on_backlogs(change, &plan, &organizations).await?;
        }
    }
    match &config.default_plan {
        Some(id) if change.plan(id).await?.is_none() => bail!(
            "the default plan `{id}` does not exist. Add [plans.{id}] to the configuration file, or start without a \
             default plan and PUT /api/plans/{id}"
        ),
        _ => Ok(()),
    }
}
