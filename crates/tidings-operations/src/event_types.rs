//! The catalogue. The operator writes it, and any caller may read it.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tidings_engine::{OrganizationSerial, Time, routing::EventType};
use tidings_events::{
    error::{Error, Findings, Result},
    input::{Object, Patch, ReadOnly},
    notify::{self, Notify},
    report::{Facts, Report},
    schema::{Budget, Schemas},
    template::Template,
};
use tidings_pipeline::{
    catalog::CurrentCatalog,
    change::{Change, Changes},
};
use tidings_store::{CatalogEntry, Json, Page, PageRequest, Store, Stored};
use utoipa::ToSchema;

use super::{
    MAX_DESCRIPTION, Put,
    access::{Caller, Operator, OperatorManage},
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
    /// Its events go into the audit log.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    audit: Patch<bool>,
    /// A Jinja template over the event, for one sentence.
    #[serde(default)]
    #[schema(value_type = Option<String>, min_length = 1, max_length = 4096, example = "{{ actor.name }} opened {{ data.issue.key }}")]
    summary: Patch<String>,
    /// Whose inboxes its events go into, and what they say there.
    #[serde(default)]
    #[schema(value_type = Option<Notify>)]
    notify: Patch<Object<Notify>>,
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
    pub name: EventType,
    pub description: Option<String>,
    #[schema(value_type = Value)]
    pub schema: Option<Box<RawValue>>,
    #[schema(value_type = Value)]
    pub example: Option<Box<RawValue>>,
    pub organization_only: bool,
    pub audit: bool,
    pub summary: Option<String>,
    #[schema(value_type = Option<Notify>)]
    pub notify: Option<Box<RawValue>>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Time,
}

fn view(entry: CatalogEntry) -> EventTypeView {
    let CatalogEntry {
        name,
        description,
        organization_only,
        audit,
        summary,
        created_at,
        updated_at,
        ..
    } = entry;
    let [schema, example, notify] =
        [entry.schema, entry.example, entry.notify].map(|json| json.map(|json| json.0));
    EventTypeView {
        name,
        description,
        schema,
        example,
        organization_only,
        audit,
        summary,
        notify,
        created_at,
        updated_at,
    }
}

fn facts(entry: &CatalogEntry) -> Facts {
    Facts::new("event_type", &entry.name, view(entry.clone()))
}

/// In place of what was `found`, if anything.
pub async fn save(
    change: &Change,
    author: Option<&Caller>,
    found: Option<Stored<CatalogEntry>>,
    entry: CatalogEntry,
) -> Result<CatalogEntry> {
    notify::check_recipients(&entry, found.as_deref())?;
    let report = Report::saved(found.as_deref().map(facts).as_ref(), &facts(&entry));
    // Each start saves those of the configuration again, and a `PUT` that changes nothing takes
    // none from it.
    let latest = found
        .as_deref()
        .filter(|_| report.changes_nothing())
        .unwrap_or(&entry);
    let (updated_at, configured) = (latest.updated_at, latest.configured);
    change.report(
        OrganizationSerial::OPERATOR,
        author.map(Caller::author),
        report,
    );
    change.catalog_changed();
    let created_at = found
        .as_ref()
        .map_or(entry.created_at, |stored| stored.created_at);
    Ok(change
        .update_or_insert(
            found,
            CatalogEntry {
                created_at,
                updated_at,
                configured,
                ..entry
            },
        )
        .await?
        .record)
}

pub async fn remove(
    change: &Change,
    author: Option<&Caller>,
    stored: &Stored<CatalogEntry>,
) -> Result<()> {
    change.report(
        OrganizationSerial::OPERATOR,
        author.map(Caller::author),
        Report::removed("deleted", &facts(stored)),
    );
    change.catalog_changed();
    Ok(change.delete(stored).await?)
}

pub fn check_templates(summary: Option<&str>, notify: Option<&Notify>) -> Result<()> {
    summary
        .map(Template::new)
        .transpose()
        .map_err(|why| Error::invalid("summary", why))?;
    notify.map(Notify::compile).transpose().map(drop)
}

pub fn check_naming(name: &EventType, description: Option<&String>) -> Result<()> {
    let mut findings = Findings::default();
    findings.require(
        !name.is_system(),
        "name",
        "must not begin with `system.`; those types are Tidings' own",
    );
    findings.text("description", description, 0..=MAX_DESCRIPTION);
    findings.finish()
}

/// That a schema can be used, and that an example given with it fits it.
pub async fn check_schema(
    schemas: &Schemas,
    schema: Option<&RawValue>,
    example: Option<&RawValue>,
) -> Result<()> {
    let Some(schema) = schema else { return Ok(()) };
    let schema = schemas
        .compiled(schema)
        .await
        .map_err(|why| Error::invalid("schema", why))?;
    let mut findings = Findings::default();
    example.inspect(|example| {
        schema.check(
            "example",
            example.get(),
            &Budget::for_request(),
            &mut findings,
        )
    });
    findings.finish()
}

#[derive(Clone)]
pub struct EventTypes {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub catalog: CurrentCatalog,
}

impl EventTypes {
    pub async fn put(
        &self,
        permit: Operator<OperatorManage>,
        name: EventType,
        fields: EventTypeFields,
    ) -> Result<Put<EventTypeView>> {
        check_naming(&name, fields.description.value())?;
        check_templates(
            fields.summary.value().map(String::as_str),
            fields.notify.value().map(|notify| &notify.0),
        )?;
        check_schema(
            self.catalog.schemas(),
            fields.schema.value().map(|json| &**json),
            fields.example.value().map(|json| &**json),
        )
        .await?;

        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                let now = change.now;
                let found = change.catalog_entry(&name).await?;
                let mut entry = found
                    .as_deref()
                    .cloned()
                    .unwrap_or(CatalogEntry::new(name, now));
                fields.description.apply(&mut entry.description);
                fields.schema.map(Json).apply(&mut entry.schema);
                fields.example.map(Json).apply(&mut entry.example);
                fields
                    .organization_only
                    .apply_or(&mut entry.organization_only, false);
                fields.audit.apply_or(&mut entry.audit, false);
                fields.summary.apply(&mut entry.summary);
                fields
                    .notify
                    .map(|Object(notify)| Json(to_raw_value(&notify).expect("it is only texts")))
                    .apply(&mut entry.notify);
                (entry.configured, entry.updated_at) = (false, now);
                Ok(Put {
                    created: found.is_none(),
                    value: view(save(&change, Some(&permit.caller), found, entry).await?),
                })
            })
            .await
    }

    pub async fn get(&self, _: Caller, name: EventType) -> Result<EventTypeView> {
        self.store
            .read(async move |tx| tx.catalog_entry(&name).await)
            .await?
            .map(|stored| view(stored.record))
            .ok_or(ABSENT)
    }

    pub async fn list(&self, _: Caller, page: PageRequest) -> Result<Page<EventTypeView>> {
        Ok(self
            .store
            .read(async move |tx| tx.catalog_page(page).await)
            .await?
            .map(|stored| view(stored.record)))
    }

    /// The first `limit`, in order. It reads nothing.
    pub async fn names(&self, _: Caller, limit: usize) -> Result<Vec<EventType>> {
        Ok(BTreeSet::from_iter(self.catalog.get().await?.described())
            .into_iter()
            .take(limit)
            .cloned()
            .collect())
    }

    pub async fn delete(&self, permit: Operator<OperatorManage>, name: EventType) -> Result<()> {
        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                remove(
                    &change,
                    Some(&permit.caller),
                    &change.catalog_entry(&name).await?.ok_or(ABSENT)?,
                )
                .await
            })
            .await
    }
}
