//! The catalogue. The operator writes it, and any caller may read it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidings_engine::{Time, routing::EventType};
use tidings_store::{CatalogEntry, Json, Page, PageRequest, Stored};
use utoipa::ToSchema;

use super::{
    MAX_DESCRIPTION, Put,
    access::{Caller, Operator, OperatorManage},
};
use crate::{
    app::App,
    change::Change,
    error::{Error, Result},
    input::{Findings, Patch, ReadOnly},
    schema::Budget,
};

const ABSENT: Error = Error::NotFound("event type");

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EventTypeFields {
    #[serde(default)]
    #[schema(value_type = Option<String>, max_length = 4096)]
    description: Patch<String>,
    /// JSON Schema 2020-12 for its `data`. Formats are asserted, and no `$ref` may lead outside it.
    #[serde(default)]
    #[schema(value_type = Value)]
    schema: Patch<Box<RawValue>>,
    /// The `data` of such an event.
    #[serde(default)]
    #[schema(value_type = Value)]
    example: Patch<Box<RawValue>>,
    /// It never goes to a resource's endpoints.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    organization_only: Patch<bool>,
    #[serde(rename = "name")]
    #[schema(value_type = Option<String>, read_only)]
    _name: ReadOnly,
    #[serde(rename = "createdAt")]
    #[schema(value_type = Option<String>, read_only)]
    _created_at: ReadOnly,
    #[serde(rename = "updatedAt")]
    #[schema(value_type = Option<String>, read_only)]
    _updated_at: ReadOnly,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = EventType)]
pub struct EventTypeView {
    #[schema(value_type = String)]
    name: EventType,
    description: Option<String>,
    #[schema(value_type = Value)]
    schema: Option<Box<RawValue>>,
    #[schema(value_type = Value)]
    example: Option<Box<RawValue>>,
    organization_only: bool,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Time,
}

fn view(stored: Stored<CatalogEntry>) -> EventTypeView {
    let CatalogEntry { name, description, schema, example, organization_only, created_at, updated_at, .. } =
        stored.record;
    let [schema, example] = [schema, example].map(|json| json.map(|json| json.0));
    EventTypeView { name, description, schema, example, organization_only, created_at, updated_at }
}

/// That a schema can be used, and that an example given with it fits it.
pub async fn check_schema(app: &App, schema: Option<&RawValue>, example: Option<&RawValue>) -> Result<()> {
    let Some(schema) = schema else { return Ok(()) };
    let schema = app.schemas.compiled(schema).await.map_err(|why| Error::invalid("schema", why))?;
    let mut findings = Findings::default();
    example.inspect(|example| schema.check("example", example.get(), &Budget::for_request(), &mut findings));
    findings.finish()
}

pub async fn put(
    app: &App,
    _: Operator<OperatorManage>,
    name: EventType,
    fields: EventTypeFields,
) -> Result<Put<EventTypeView>> {
    let mut findings = Findings::default();
    findings.require(!name.is_system(), "name", "must not begin with `system.`; those types are Tidings' own");
    findings.text("description", fields.description.value(), 0..=MAX_DESCRIPTION);
    findings.finish()?;
    check_schema(app, fields.schema.value().map(|json| &**json), fields.example.value().map(|json| &**json)).await?;

    Change::run(app, async move |change| {
        let now = change.now;
        let (created, mut entry) = match change.catalog_entry(&name).await? {
            Some(entry) => (false, entry),
            None => (true, change.insert(CatalogEntry::new(name, now)).await?),
        };
        fields.description.apply(&mut entry.description);
        fields.schema.map(Json).apply(&mut entry.schema);
        fields.example.map(Json).apply(&mut entry.example);
        fields.organization_only.apply_or(&mut entry.organization_only, false);
        (entry.configured, entry.updated_at) = (false, now);
        change.update(&entry).await?;
        change.catalog_changed();
        Ok(Put { created, value: view(entry) })
    })
    .await
}

pub async fn get(app: &App, _: Caller, name: EventType) -> Result<EventTypeView> {
    app.store.read(async move |tx| tx.catalog_entry(&name).await).await?.map(view).ok_or(ABSENT)
}

pub async fn list(app: &App, _: Caller, page: PageRequest) -> Result<Page<EventTypeView>> {
    Ok(app.store.read(async move |tx| tx.catalog_page(page).await).await?.map(view))
}

pub async fn delete(app: &App, _: Operator<OperatorManage>, name: EventType) -> Result<()> {
    Change::run(app, async move |change| {
        change.catalog_changed();
        Ok(change.delete(&change.catalog_entry(&name).await?.ok_or(ABSENT)?).await?)
    })
    .await
}
