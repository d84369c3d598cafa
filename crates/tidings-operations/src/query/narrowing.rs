//! The filters that every list made of the stream takes.

use serde::Deserialize;
use tidings_engine::ResourceId;
use tidings_events::{
    error::{Findings, Result},
    input::{NamedResource, QueryTime},
};
use tidings_store::EventFilter;
use utoipa::IntoParams;

use super::TypeList;
use crate::access::Caller;

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct Narrowing {
    /// A type, or `prefix.*`. Repeat it, or list several with commas, for the events that match any of them.
    #[serde(rename = "type", default)]
    #[param(value_type = Option<Vec<String>>)]
    event_types: TypeList,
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
        let resource = NamedResource::either([
            ("resourceId", self.resource_id),
            ("mailboxId", self.mailbox_id),
        ])?;
        let mut findings = Findings::default();
        findings.text("subject", self.subject.as_ref(), 1..=255);
        findings.text("actorId", self.actor_id.as_ref(), 1..=2048);
        findings.finish()?;
        Ok(EventFilter {
            event_types: self.event_types.0,
            resource_id: resource.map(|named| named.id),
            subject: self.subject,
            actor_id: self.actor_id,
            since: self.since.map(|time| time.0),
            until: self.until.map(|time| time.0),
            ..EventFilter::new(caller.visibility())
        })
    }
}
