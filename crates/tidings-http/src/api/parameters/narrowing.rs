//! The query parameters that filter every list that is made from the stream.

use serde::Deserialize;
use tidings_engine::ResourceId;
use tidings_events::{
    error::Result,
    input::{NamedResource, QueryTime},
};
use tidings_operations::query::EventQuery;
use utoipa::IntoParams;

use super::TypeList;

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
    /// Fails if `resourceId` and `mailboxId` are both given, and differ.
    pub fn into_query(self) -> Result<EventQuery> {
        let resource = NamedResource::from_field_or_alias([
            ("resourceId", self.resource_id),
            ("mailboxId", self.mailbox_id),
        ])?;

        Ok(EventQuery {
            event_types: self.event_types.0,
            resource_id: resource.map(|named| named.id),
            subject: self.subject,
            actor_id: self.actor_id,
            since: self.since.map(|time| time.0),
            until: self.until.map(|time| time.0),
        })
    }
}
