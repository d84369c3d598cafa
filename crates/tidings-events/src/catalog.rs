//! The event types that the operator has described, as publishing and subscribing consult them.

use std::{collections::HashMap, sync::Arc};

use tidings_engine::routing::{EventType, TypePattern};
use tidings_store::{CatalogEntry, Event, Stored};

use crate::{rules::Rules, schema::Schemas, system, view::EventView};

/// The installation's settings that shape the catalogue.
#[derive(Clone)]
pub struct CatalogSettings {
    /// Whether types that nobody has described are refused.
    pub is_strict: bool,
    /// The types that Tidings publishes when a resource is created and deleted.
    pub resource_created: EventType,
    pub resource_deleted: EventType,
}

pub struct Catalog {
    types: HashMap<EventType, Arc<Rules>>,
    strict: bool,
}

impl Catalog {
    pub async fn new(
        entries: Vec<Stored<CatalogEntry>>,
        settings: &CatalogSettings,
        schemas: &Schemas,
    ) -> Self {
        let mut types = HashMap::new();
        for entry in entries {
            types.insert(entry.name.clone(), Rules::of(&entry, schemas).await);
        }
        schemas.forget_unused();
        // Tidings publishes these two itself, so they are known whether or not they are described.
        for name in [&settings.resource_created, &settings.resource_deleted] {
            types.entry(name.clone()).or_default().organization_only = true;
        }
        Self {
            types: types
                .into_iter()
                .map(|(name, rules)| (name, rules.into()))
                .collect(),
            strict: settings.is_strict,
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
        self.of(&event.event_type).view(event)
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
