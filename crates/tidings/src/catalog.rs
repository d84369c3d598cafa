//! The event types that the operator has described, as publishing and subscribing consult them.

use std::{collections::HashMap, sync::Arc};

use tidings_engine::routing::{EventType, TypePattern};
use tidings_store::{CatalogEntry, Stored};

use crate::{
    config::Config,
    schema::{Schema, Schemas},
};

pub struct Catalog {
    types: HashMap<EventType, Rules>,
    strict: bool,
}

#[derive(Default)]
pub struct Rules {
    is_described: bool,
    pub organization_only: bool,
    pub schema: Option<Arc<Schema>>,
}

impl Catalog {
    pub async fn new(entries: Vec<Stored<CatalogEntry>>, config: &Config, schemas: &Schemas) -> Self {
        let mut types = HashMap::new();
        for CatalogEntry { name, schema, organization_only, .. } in entries.into_iter().map(|entry| entry.record) {
            let mut rules = Rules { is_described: true, organization_only, schema: None };
            if let Some(json) = schema {
                let unchecked = |why: &String| tracing::error!(%name, why, "a stored schema is not enforced");
                rules.schema = schemas.compiled(&json).await.inspect_err(unchecked).ok();
            }
            types.insert(name, rules);
        }
        schemas.forget_unused();
        // Tidings publishes these two itself, so they are known whether or not they are described.
        for name in [&config.resource_created, &config.resource_deleted] {
            types.entry(name.clone()).or_default().organization_only = true;
        }
        Self { types, strict: config.strict_catalog }
    }

    pub fn described(&self) -> impl Iterator<Item = &EventType> {
        self.types.iter().filter(|(_, rules)| rules.is_described).map(|(name, _)| name)
    }

    pub fn is_organization_only(&self, event_type: &EventType) -> bool {
        self.rules(event_type).is_ok_and(|rules| rules.organization_only)
    }

    /// The rules for publishing a type, or why it cannot be published.
    pub fn rules(&self, event_type: &EventType) -> Result<&Rules, String> {
        static NONE: Rules = Rules { is_described: false, organization_only: false, schema: None };
        match self.types.get(event_type) {
            _ if event_type.is_system() => Err("must not begin with `system.`; those types are Tidings' own".into()),
            None if self.strict => Err(format!("`{event_type}` is not in the catalogue; see GET /api/event-types")),
            known => Ok(known.unwrap_or(&NONE)),
        }
    }

    /// Why an endpoint cannot subscribe to a pattern, if it cannot.
    pub fn check_subscription(&self, pattern: &TypePattern, of_resource: bool) -> Result<(), String> {
        let named = pattern.exact().and_then(|name| self.types.get(&name));
        if of_resource && named.is_some_and(|rules| rules.organization_only) {
            Err(format!("`{pattern}` goes only to organization endpoints"))
        } else if self.strict && !self.types.keys().any(|name| pattern.matches(name)) {
            Err(format!("`{pattern}` matches no type in the catalogue; see GET /api/event-types"))
        } else {
            Ok(())
        }
    }
}
