//! The filters that every list made of the stream takes.

use serde::Deserialize;
use tidings_engine::{ResourceId, routing::TypePattern};
use tidings_store::EventFilter;
use utoipa::IntoParams;

use super::{Findings, NamedResource, QueryTime};
use crate::{error::Result, operations::access::Caller};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Narrowing {
    /// A type, or `prefix.*`.
    #[serde(rename = "type")]
    #[param(value_type = Option<String>)]
    event_type: Option<TypePattern>,
    #[param(value_type = Option<String>)]
    resource_id: Option<ResourceId>,
    /// Another name for `resourceId`.
    #[param(value_type = Option<String>)]
    mailbox_id: Option<ResourceId>,
    subject: Option<String>,
    actor_id: Option<String>,
    /// Events accepted at or after this time.
    #[param(value_type = Option<String>, format = DateTime)]
    since: Option<QueryTime>,
    /// Events accepted before this time.
    #[param(value_type = Option<String>, format = DateTime)]
    until: Option<QueryTime>,
}

impl Narrowing {
    /// It also leaves out what the caller may not see.
    pub fn filter(self, caller: &Caller) -> Result<EventFilter> {
        let resource = NamedResource::either([("resourceId", self.resource_id), ("mailboxId", self.mailbox_id)])?;
        let mut findings = Findings::default();
        findings.text("subject", self.subject.as_ref(), 1..=255);
        findings.text("actorId", self.actor_id.as_ref(), 1..=2048);
        findings.finish()?;
        Ok(EventFilter {
            event_type: self.event_type,
            resource_id: resource.map(|named| named.id),
            subject: self.subject,
            actor_id: self.actor_id,
            since: self.since.map(|time| time.0),
            until: self.until.map(|time| time.0),
            hides_system: !caller.sees_system(),
            ..EventFilter::default()
        })
    }
}
