//! The event types that the operator has described, as publishing and subscribing consult them.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use tidings_engine::routing::{EventType, TypePattern};
use tidings_store::{CatalogEntry, Event, Stored};

use crate::{
    config::Config,
    event_view::EventView,
    notify::Rule,
    schema::{Schema, Schemas},
    system,
    template::Template,
};

pub struct Catalog {
    types: HashMap<EventType, Arc<Rules>>,
    strict: bool,
}

#[derive(Default)]
pub struct Rules {
    pub is_described: bool,
    pub organization_only: bool,
    pub schema: Option<Arc<Schema>>,
    pub audit: bool,
    pub summary: Option<Template>,
    pub notify: Option<Rule>,
}

impl Rules {
    /// Of a type of which nothing is said.
    pub fn none() -> &'static Arc<Self> {
        static NONE: LazyLock<Arc<Rules>> = LazyLock::new(Arc::default);
        &NONE
    }

    /// What a later release refuses is left out, so that the rest still holds.
    async fn of(entry: &CatalogEntry, schemas: &Schemas) -> Self {
        let unused = |field: &str, why: &dyn ToString| {
            tracing::error!(name = %entry.name, field, why = why.to_string(), "a part of an event type is not used");
        };
        let mut schema = None;
        if let Some(json) = &entry.schema {
            schema = schemas
                .compiled(json)
                .await
                .map_err(|why| unused("schema", &why))
                .ok();
        }
        Self {
            is_described: true,
            organization_only: entry.organization_only,
            schema,
            audit: entry.audit,
            summary: entry.summary.as_ref().and_then(|it| {
                Template::new(it)
                    .map_err(|why| unused("summary", &why))
                    .ok()
            }),
            notify: entry
                .notify
                .as_ref()
                .and_then(|it| Rule::stored(it).map_err(|why| unused("notify", &why)).ok()),
        }
    }
}

impl Catalog {
    pub async fn new(
        entries: Vec<Stored<CatalogEntry>>,
        config: &Config,
        schemas: &Schemas,
    ) -> Self {
        let mut types = HashMap::new();
        for entry in entries {
            types.insert(entry.name.clone(), Rules::of(&entry, schemas).await);
        }
        schemas.forget_unused();
        // Tidings publishes these two itself, so they are known whether or not they are described.
        for name in [&config.resource_created, &config.resource_deleted] {
            types.entry(name.clone()).or_default().organization_only = true;
        }
        Self {
            types: types
                .into_iter()
                .map(|(name, rules)| (name, rules.into()))
                .collect(),
            strict: config.strict_catalog,
        }
    }

    pub fn described(&self) -> impl Iterator<Item = &EventType> {
        self.types
            .iter()
            .filter(|(_, rules)| rules.is_described)
            .map(|(name, _)| name)
    }

    /// Of any type, also one that cannot be published.
    pub fn of(&self, event_type: &EventType) -> &Arc<Rules> {
        if event_type.is_system() {
            system::rules(event_type)
        } else {
            self.types.get(event_type).unwrap_or(Rules::none())
        }
    }

    pub fn view(&self, event: Event) -> EventView {
        let rules = self.of(&event.event_type);
        EventView::new(event, rules)
    }

    /// The rules for publishing a type, or why it cannot be published.
    pub fn rules(&self, event_type: &EventType) -> Result<&Arc<Rules>, String> {
        match self.types.get(event_type) {
            _ if event_type.is_system() => {
                Err("must not begin with `system.`; those types are Tidings' own".into())
            }
            None if self.strict => Err(format!(
                "`{event_type}` is not in the catalogue; see GET /api/event-types"
            )),
            known => Ok(known.unwrap_or(Rules::none())),
        }
    }

    /// Why an endpoint cannot subscribe to a pattern, if it cannot.
    pub fn check_subscription(
        &self,
        pattern: &TypePattern,
        of_resource: bool,
    ) -> Result<(), String> {
        let is_known =
            || self.types.keys().any(|name| pattern.matches(name)) || system::has_match(pattern);
        if of_resource
            && (pattern.is_system()
                || pattern
                    .exact()
                    .is_some_and(|name| self.of(&name).organization_only))
        {
            Err(format!("`{pattern}` goes only to organization endpoints"))
        } else if pattern.is_system() && !is_known() {
            Err(format!("`{pattern}` matches none of Tidings' own types"))
        } else if self.strict && !is_known() {
            Err(format!(
                "`{pattern}` matches no type in the catalogue; see GET /api/event-types"
            ))
        } else {
            Ok(())
        }
    }
}
