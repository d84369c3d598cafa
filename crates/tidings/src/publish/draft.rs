//! An event that has been read and is not stored yet.

use std::sync::Arc;

use serde_json::value::RawValue;
use tidings_core::{EventTime, envelope::Actor};
use tidings_engine::routing::EventType;

use crate::{
    catalog::Catalog,
    error::Result,
    input::{Findings, NamedResource},
};

const MAX_RECIPIENTS: usize = 1000;

#[derive(Debug)]
pub struct Draft {
    pub event_type: EventType,
    pub id: Option<String>,
    pub source: Option<String>,
    pub subject: Option<String>,
    pub time: Option<EventTime>,
    pub resource: Option<NamedResource>,
    pub actor: Option<Box<Actor>>,
    pub recipients: Vec<String>,
    pub data: Option<Arc<RawValue>>,
    /// Set by [`Draft::check`].
    pub organization_only: bool,
}

impl Draft {
    pub fn new(event_type: EventType) -> Self {
        Self {
            event_type,
            id: None,
            source: None,
            subject: None,
            time: None,
            resource: None,
            actor: None,
            recipients: Vec::new(),
            data: None,
            organization_only: false,
        }
    }

    /// Holds it to the limits and to the catalogue.
    pub fn check(mut self, catalog: &Catalog) -> Result<Self> {
        let mut findings = Findings::default();
        match catalog.rules(&self.event_type) {
            Ok(rules) => self.organization_only = rules.organization_only,
            Err(why) => findings.add("type", why),
        }
        findings.text("id", self.id.as_ref(), 1..=255);
        findings.text("source", self.source.as_ref(), 1..=2048);
        findings.text("subject", self.subject.as_ref(), 1..=255);
        if let Some(Actor { kind, id, name, email, address }) = self.actor.as_deref() {
            findings.text("actor.type", kind.as_ref(), 1..=255);
            for (field, text) in
                [("actor.id", id), ("actor.name", name), ("actor.email", email), ("actor.address", address)]
            {
                findings.text(field, text.as_ref(), 0..=2048);
            }
        }
        findings.require(self.recipients.len() <= MAX_RECIPIENTS, "recipients", "must have at most 1,000 items");
        self.recipients.iter().for_each(|recipient| findings.text("recipients", Some(recipient), 1..=255));
        findings.finish().map(|()| self)
    }
}
