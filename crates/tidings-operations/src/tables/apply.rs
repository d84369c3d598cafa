//! Applying the event types and plans of the file and the preset. Rows that came from those follow
//! them, and rows that were changed through the API are left alone.

use anyhow::{Context, Result};
use tidings_engine::Time;
use tidings_events::schema::Schemas;
use tidings_pipeline::change::Change;
use tidings_store::Plan;

use crate::{event_types, plans, tables::Tables};

/// Before [`apply`], since a schema cannot be compiled inside a transaction.
pub async fn check(tables: &Tables, schemas: &Schemas, now: Time) -> Result<()> {
    for (name, table) in &tables.event_types {
        let checked = async {
            event_types::check_naming(name, table.description.as_ref())?;
            event_types::check_templates(table.summary.as_deref(), table.notify.as_ref())?;
            let entry = table.to_entry(name, now)?;
            let schema = entry.schema.as_ref().map(|json| &*json.0);
            let example = entry.example.as_ref().map(|json| &*json.0);
            anyhow::Ok(event_types::check_schema(schemas, schema, example).await?)
        };
        checked
            .await
            .with_context(|| format!("event_types.\"{name}\""))?;
    }
    Ok(())
}

pub async fn apply(change: &Change, tables: &Tables) -> Result<()> {
    // Other nodes may be running.
    change.catalog_changed();
    apply_event_types(change, tables).await?;
    apply_plans(change, tables).await
}

async fn apply_event_types(change: &Change, tables: &Tables) -> Result<()> {
    for stored in change.catalog().await? {
        if stored.configured && !tables.event_types.contains_key(&stored.name) {
            event_types::remove(change, None, &stored).await?;
        }
    }
    for (name, table) in &tables.event_types {
        let found = change.catalog_entry(name).await?;
        if found.as_ref().is_some_and(|stored| !stored.configured) {
            tracing::info!(%name, "an event type was set through the API, so its table is ignored");
            continue;
        }
        event_types::save(change, None, found, table.to_entry(name, change.now)?).await?;
    }
    Ok(())
}

async fn apply_plans(change: &Change, tables: &Tables) -> Result<()> {
    for (id, table) in &tables.plans {
        let found = change.plan(id).await?;
        if found.as_ref().is_some_and(|stored| !stored.configured) {
            tracing::info!(%id, "a plan was set through the API, so its table is ignored");
            continue;
        }
        let plan = table.to_plan(id, change.now);
        let sending = |plan: &Plan| {
            (
                plan.webhooks,
                plan.max_concurrency,
                plan.deliveries_per_minute,
            )
        };
        let is_revised = found
            .as_ref()
            .is_some_and(|stored| sending(stored) != sending(&plan));
        let plan = plans::save(change, None, found, plan).await?;
        if is_revised {
            plans::enforce(change, &plan).await?;
        }
    }
    let config = change.settings();
    for plan in change.all_plans().await? {
        let is_dropped = plan.configured && !tables.plans.contains_key(&plan.id);
        let is_default = config.default_plan.as_ref() == Some(&plan.id);
        if is_dropped
            && !is_default
            && change
                .organizations_on_plan(&plan.id, false)
                .await?
                .is_empty()
        {
            plans::remove(change, None, &plan).await?;
        }
    }
    Ok(())
}
