//! The *catalogue*: the event types that the operator has described, compiled for use when events
//! are published and endpoints subscribe.

use std::{collections::HashMap, sync::Arc};

use tidings_engine::routing::{EventType, TypePattern};
use tidings_store::{CatalogEntry, Event, Stored};

use crate::{rules::TypeRules, schema::SchemaCache, system, view::EventView};

/// The installation's settings that shape the catalogue.
#[derive(Clone)]
pub struct CatalogSettings {
    /// Whether types that nobody has described are rejected.
    pub is_strict: bool,
    /// The type that Tidings publishes when a resource is created.
    pub resource_created: EventType,
    /// The type that Tidings publishes when a resource is deleted.
    pub resource_deleted: EventType,
}

/// The rules of every known type. A catalogue never changes: a new one is built to replace it.
pub struct Catalog {
    types: HashMap<EventType, Arc<TypeRules>>,
    is_strict: bool,
}

impl Catalog {
    pub async fn new(
        entries: Vec<Stored<CatalogEntry>>,
        settings: &CatalogSettings,
        schemas: &SchemaCache,
    ) -> Self {
        let mut types = HashMap::new();
        for entry in entries {
            let rules = TypeRules::compile(&entry, schemas).await;
            types.insert(entry.name.clone(), rules);
        }
        schemas.forget_unused();

        // Tidings publishes these two itself, so they are known whether or not they are described.
        for name in [&settings.resource_created, &settings.resource_deleted] {
            types.entry(name.clone()).or_default().organization_only = true;
        }

        Self {
            types: types
                .into_iter()
                .map(|(name, rules)| (name, Arc::new(rules)))
                .collect(),
            is_strict: settings.is_strict,
        }
    }

    /// The types that the operator has described, in no particular order.
    pub fn described_types(&self) -> impl Iterator<Item = &EventType> {
        self.types
            .iter()
            .filter(|(_, rules)| rules.is_described)
            .map(|(name, _)| name)
    }

    /// The rules of any type, even one that callers may not publish.
    pub fn rules_of(&self, event_type: &EventType) -> &Arc<TypeRules> {
        if event_type.is_system() {
            system::rules(event_type)
        } else {
            self.types.get(event_type).unwrap_or(TypeRules::empty())
        }
    }

    /// The rules for publishing a type, or the reason why callers may not publish it.
    pub fn rules_for_publishing(&self, event_type: &EventType) -> Result<&Arc<TypeRules>, String> {
        if event_type.is_system() {
            return Err("must not begin with `system.`; those types are Tidings' own".into());
        }
        match self.types.get(event_type) {
            Some(rules) => Ok(rules),
            None if self.is_strict => Err(format!(
                "`{event_type}` is not in the catalogue; see GET /api/event-types"
            )),
            None => Ok(TypeRules::empty()),
        }
    }

    /// The event as callers read it, with the summary that its type's template now gives.
    pub fn view(&self, event: Event) -> EventView {
        self.rules_of(&event.event_type).view(event)
    }

    /// Checks that an endpoint may subscribe to `pattern`.
    pub fn check_subscription(
        &self,
        pattern: &TypePattern,
        is_resource_endpoint: bool,
    ) -> Result<(), String> {
        if is_resource_endpoint && self.is_organization_only(pattern) {
            return Err(format!("`{pattern}` goes only to organization endpoints"));
        }
        if pattern.is_system() && !self.matches_known_type(pattern) {
            return Err(format!("`{pattern}` matches none of Tidings' own types"));
        }
        if self.is_strict && !self.matches_known_type(pattern) {
            return Err(format!(
                "`{pattern}` matches no type in the catalogue; see GET /api/event-types"
            ));
        }
        Ok(())
    }

    fn is_organization_only(&self, pattern: &TypePattern) -> bool {
        pattern.is_system()
            || pattern
                .exact()
                .is_some_and(|name| self.rules_of(&name).organization_only)
    }

    fn matches_known_type(&self, pattern: &TypePattern) -> bool {
        self.types.keys().any(|name| pattern.matches(name)) || system::any_type_matches(pattern)
    }
}
