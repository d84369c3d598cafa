//! Bringing the stored event types and plans into line with the tables.
//!
//! A row that came from a table is marked as `configured`. It follows its table, and is deleted
//! when the table is gone. A row that was changed through the API is left alone.

use anyhow::{Context, Result};
use tidings_engine::{Time, routing::EventType};
use tidings_events::schema::SchemaCache;
use tidings_pipeline::change::Change;
use tidings_store::Plan;

use super::{EventTypeTable, Tables};
use crate::{event_types, plans};

/// Checks the event types by the same rules as the API. This is to be called before [`apply`],
/// since a schema cannot be compiled inside a transaction.
pub async fn check(tables: &Tables, schemas: &SchemaCache, now: Time) -> Result<()> {
    for (name, table) in &tables.event_types {
        check_event_type(name, table, schemas, now)
            .await
            .with_context(|| format!("event_types.\"{name}\""))?;
    }
    Ok(())
}

async fn check_event_type(
    name: &EventType,
    table: &EventTypeTable,
    schemas: &SchemaCache,
    now: Time,
) -> Result<()> {
    event_types::check_name_and_description(name, table.description.as_ref())?;
    event_types::check_templates(table.summary.as_deref(), table.notify.as_ref())?;

    let entry = table.to_entry(name, now)?;
    let schema = entry.schema.as_ref().map(|json| &*json.0);
    let example = entry.example.as_ref().map(|json| &*json.0);
    event_types::check_schema(schemas, schema, example).await?;
    Ok(())
}

/// Creates, updates and deletes the configured event types and plans, to match `tables`.
pub async fn apply(change: &Change, tables: &Tables) -> Result<()> {
    // Other nodes may be running, and must load the catalogue again.
    change.catalog_changed();

    remove_dropped_event_types(change, tables).await?;
    save_event_types(change, tables).await?;
    save_plans(change, tables).await?;
    remove_dropped_plans(change, tables).await
}

async fn remove_dropped_event_types(change: &Change, tables: &Tables) -> Result<()> {
    for entry in change.catalog().await? {
        let is_dropped = entry.configured && !tables.event_types.contains_key(&entry.name);
        if is_dropped {
            event_types::remove(change, None, &entry).await?;
        }
    }
    Ok(())
}

async fn save_event_types(change: &Change, tables: &Tables) -> Result<()> {
    for (name, table) in &tables.event_types {
        let existing = change.catalog_entry(name).await?;
        if existing.as_ref().is_some_and(|stored| !stored.configured) {
            tracing::info!(%name, "an event type was set through the API, so its table is ignored");
            continue;
        }

        let entry = table.to_entry(name, change.now)?;
        event_types::save(change, None, existing, entry).await?;
    }
    Ok(())
}

async fn save_plans(change: &Change, tables: &Tables) -> Result<()> {
    for (id, table) in &tables.plans {
        let existing = change.plan(id).await?;
        if existing.as_ref().is_some_and(|stored| !stored.configured) {
            tracing::info!(%id, "a plan was set through the API, so its table is ignored");
            continue;
        }

        let plan = table.to_plan(id, change.now);
        let must_enforce = existing
            .as_ref()
            .is_some_and(|stored| changes_sending(stored, &plan));
        let plan = plans::save(change, None, existing, plan).await?;
        if must_enforce {
            plans::enforce(change, &plan).await?;
        }
    }
    Ok(())
}

/// Whether the plans differ in whether deliveries are sent, or in how fast.
fn changes_sending(before: &Plan, after: &Plan) -> bool {
    before.webhooks != after.webhooks
        || before.max_concurrency != after.max_concurrency
        || before.deliveries_per_minute != after.deliveries_per_minute
}

/// Deletes the configured plans whose tables are gone, except for those that are still in use.
async fn remove_dropped_plans(change: &Change, tables: &Tables) -> Result<()> {
    let settings = change.settings();
    for plan in change.all_plans().await? {
        let is_dropped = plan.configured && !tables.plans.contains_key(&plan.id);
        let is_default = settings.default_plan.as_ref() == Some(&plan.id);
        if !is_dropped || is_default {
            continue;
        }

        let organizations = change.organizations_on_plan(&plan.id, false).await?;
        if organizations.is_empty() {
            plans::remove(change, None, &plan).await?;
        }
    }
    Ok(())
}
