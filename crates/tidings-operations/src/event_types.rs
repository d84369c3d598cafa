//! The catalogue of event types. The operator writes it, and any caller may read it, except a
//! session that is only for an inbox.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tidings_engine::{OrganizationSerial, Time, routing::EventType};
use tidings_events::{
    error::{Error, FieldErrors, Result, both},
    input::Patch,
    notify::{self, Notify},
    report::{ObjectState, SystemEvent},
    schema::{SchemaBudget, SchemaCache},
    template::Template,
};
use tidings_pipeline::{
    catalog::CurrentCatalog,
    change::{Change, Changes},
};
use tidings_store::{CatalogEntry, Json, Page, PageRequest, Store, Stored};
use utoipa::ToSchema;

use crate::{
    MAX_DESCRIPTION, Put,
    access::{Caller, CatalogReader, Operator, OperatorManage},
};

const NOT_FOUND: Error = Error::NotFound("event type");

/// What to set on an event type. A field that is absent keeps its value, and null brings back its
/// default.
#[derive(Default)]
pub struct EventTypePatch {
    pub description: Patch<String>,
    /// A JSON Schema for the `data` of its events.
    pub schema: Patch<Box<RawValue>>,
    /// The `data` of such an event.
    pub example: Patch<Box<RawValue>>,
    /// Whether its events are kept from endpoints that are narrowed to a resource.
    pub organization_only: Patch<bool>,
    /// Whether its events go into the audit log.
    pub audit: Patch<bool>,
    /// A template that describes an event in one sentence.
    pub summary: Patch<String>,
    /// Whose inboxes its events go into, and what they say there.
    pub notify: Patch<Notify>,
}

impl EventTypePatch {
    async fn check(&self, name: &EventType, schemas: &SchemaCache) -> Result<()> {
        check_name_and_description(name, self.description.value())?;

        let summary = self.summary.value().map(String::as_str);
        check_templates(summary, self.notify.value())?;

        let schema = self.schema.value().map(Box::as_ref);
        let example = self.example.value().map(Box::as_ref);
        check_schema(schemas, schema, example).await
    }

    fn apply(self, entry: &mut CatalogEntry) {
        self.description.apply(&mut entry.description);
        self.schema.map(Json).apply(&mut entry.schema);
        self.example.map(Json).apply(&mut entry.example);
        self.organization_only
            .apply_or(&mut entry.organization_only, false);
        self.audit.apply_or(&mut entry.audit, false);
        self.summary.apply(&mut entry.summary);

        let to_json = |notify: Notify| Json(to_raw_value(&notify).expect("it is only texts"));
        self.notify.map(to_json).apply(&mut entry.notify);
    }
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

impl From<CatalogEntry> for EventTypeView {
    fn from(entry: CatalogEntry) -> Self {
        Self {
            name: entry.name,
            description: entry.description,
            schema: entry.schema.map(|json| json.0),
            example: entry.example.map(|json| json.0),
            organization_only: entry.organization_only,
            audit: entry.audit,
            summary: entry.summary,
            notify: entry.notify.map(|json| json.0),
            created_at: entry.created_at,
            updated_at: entry.updated_at,
        }
    }
}

/// The operations on the catalogue.
#[derive(Clone)]
pub struct EventTypes {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub catalog: CurrentCatalog,
}

impl EventTypes {
    /// Creates or updates an event type.
    pub async fn put(
        &self,
        permit: Operator<OperatorManage>,
        name: EventType,
        patch: EventTypePatch,
    ) -> Result<Put<EventTypeView>> {
        patch.check(&name, self.catalog.schemas()).await?;

        let put = async move |change: Change| {
            let existing = change.catalog_entry(&name).await?;
            let created = existing.is_none();
            let mut entry = match &existing {
                Some(stored) => stored.record.clone(),
                None => CatalogEntry::new(name, change.now),
            };
            patch.apply(&mut entry);
            // From now on the configuration file no longer decides this event type.
            entry.configured = false;
            entry.updated_at = change.now;

            let entry = save(&change, Some(&permit.caller), existing, entry).await?;
            Ok(Put {
                created,
                value: entry.into(),
            })
        };
        self.changes.run(OrganizationSerial::OPERATOR, put).await
    }

    /// Finds every field that is invalid whatever is stored, and changes nothing.
    pub async fn check_fields(
        &self,
        _: Operator<OperatorManage>,
        name: Option<&EventType>,
        patch: &EventTypePatch,
    ) -> Result<()> {
        let mut errors = FieldErrors::default();
        errors.check_text(
            "description",
            patch.description.value(),
            0..=MAX_DESCRIPTION,
        );
        let checked_name = name.map_or(Ok(()), |name| check_name_and_description(name, None));
        let checked_texts = both(checked_name, errors.into_result());

        let summary = patch.summary.value().map(String::as_str);
        let checked_summary = check_templates(summary, None);
        let checked_templates = both(checked_summary, check_templates(None, patch.notify.value()));

        let schema = patch.schema.value().map(Box::as_ref);
        let example = patch.example.value().map(Box::as_ref);
        let checked_schema = check_schema(self.catalog.schemas(), schema, example).await;

        both(both(checked_texts, checked_templates), checked_schema)?;
        Ok(())
    }

    pub async fn get(&self, _: CatalogReader, name: EventType) -> Result<EventTypeView> {
        let found = self
            .store
            .read(async move |tx| tx.catalog_entry(&name).await)
            .await?;
        let stored = found.ok_or(NOT_FOUND)?;
        Ok(stored.record.into())
    }

    pub async fn list(&self, _: CatalogReader, page: PageRequest) -> Result<Page<EventTypeView>> {
        let entries = self
            .store
            .read(async move |tx| tx.catalog_page(page).await)
            .await?;
        Ok(entries.map(|stored| stored.record.into()))
    }

    /// Returns the first `limit` names in sorted order. They come from the cached catalogue, so
    /// this is cheaper than [`list`](Self::list).
    pub async fn names(&self, _: CatalogReader, limit: usize) -> Result<Vec<EventType>> {
        let catalog = self.catalog.get().await?;
        let sorted_names: BTreeSet<_> = catalog.described_types().collect();
        Ok(sorted_names.into_iter().take(limit).cloned().collect())
    }

    pub async fn delete(&self, permit: Operator<OperatorManage>, name: EventType) -> Result<()> {
        let delete = async move |change: Change| {
            let entry = change.catalog_entry(&name).await?.ok_or(NOT_FOUND)?;
            remove(&change, Some(&permit.caller), &entry).await
        };
        self.changes.run(OrganizationSerial::OPERATOR, delete).await
    }
}

pub(crate) fn check_name_and_description(
    name: &EventType,
    description: Option<&String>,
) -> Result<()> {
    let mut errors = FieldErrors::default();
    errors.require(
        !name.is_system(),
        "name",
        "must not begin with `system.`; those types are Tidings' own",
    );
    errors.check_text("description", description, 0..=MAX_DESCRIPTION);
    errors.into_result()
}

/// Checks that the summary's template and the inbox rule compile.
pub(crate) fn check_templates(summary: Option<&str>, notify: Option<&Notify>) -> Result<()> {
    if let Some(summary) = summary {
        Template::new(summary).map_err(|reason| Error::invalid("summary", reason))?;
    }
    if let Some(notify) = notify {
        notify.compile()?;
    }
    Ok(())
}

/// Checks that a schema compiles, and that an example which is given with it fits it.
pub(crate) async fn check_schema(
    schemas: &SchemaCache,
    schema: Option<&RawValue>,
    example: Option<&RawValue>,
) -> Result<()> {
    let Some(schema) = schema else {
        return Ok(());
    };
    let schema = schemas
        .get_or_compile(schema)
        .await
        .map_err(|reason| Error::invalid("schema", reason))?;

    let mut errors = FieldErrors::default();
    if let Some(example) = example {
        let budget = SchemaBudget::for_request();
        schema.check("example", example.get(), &budget, &mut errors);
    }
    errors.into_result()
}

/// Stores `entry`, in place of `existing` if there is one, and reports that in a `system.` event.
/// There is no `caller` if the entry comes from the configuration.
pub(crate) async fn save(
    change: &Change,
    caller: Option<&Caller>,
    existing: Option<Stored<CatalogEntry>>,
    mut entry: CatalogEntry,
) -> Result<CatalogEntry> {
    notify::check_recipients(&entry, existing.as_deref())?;
    let before = existing.as_deref().map(object_state);
    let report = SystemEvent::saved(before.as_ref(), &object_state(&entry));

    if let Some(existing) = &existing {
        entry.created_at = existing.created_at;
        // Saving the same values must leave no trace. Each start saves the configured types again,
        // and a `PUT` that changes nothing must not detach a type from the configuration.
        if report.changes_nothing() {
            entry.updated_at = existing.updated_at;
            entry.configured = existing.configured;
        }
    }

    let author = caller.map(Caller::author);
    change.report(OrganizationSerial::OPERATOR, author, report);
    change.catalog_changed();
    let stored = change.update_or_insert(existing, entry).await?;
    Ok(stored.record)
}

/// Deletes an event type, and reports that in a `system.` event.
pub(crate) async fn remove(
    change: &Change,
    caller: Option<&Caller>,
    entry: &Stored<CatalogEntry>,
) -> Result<()> {
    let author = caller.map(Caller::author);
    let report = SystemEvent::removed("deleted", &object_state(entry));
    change.report(OrganizationSerial::OPERATOR, author, report);
    change.catalog_changed();
    change.delete(entry).await?;
    Ok(())
}

/// What `system.` events say of an event type.
fn object_state(entry: &CatalogEntry) -> ObjectState {
    let view = EventTypeView::from(entry.clone());
    ObjectState::new("event_type", &entry.name, view)
}
