//! An endpoint as callers see it: never with its header's value, and with its secret only when that is new.

use serde::Serialize;
use tidings_engine::{EndpointId, Format, ResourceId, Signature, Time, routing::TypePattern};
use tidings_store::{Endpoint, Retry, Stored};
use utoipa::ToSchema;

use super::fields::RetryFields;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Endpoint)]
pub struct EndpointView {
    #[schema(value_type = String)]
    id: EndpointId,
    url: String,
    #[schema(value_type = Vec<String>)]
    event_types: Vec<TypePattern>,
    /// Null for an organization endpoint.
    #[schema(value_type = Option<String>)]
    resource_id: Option<ResourceId>,
    /// The same as `resourceId`.
    #[schema(value_type = Option<String>)]
    mailbox_id: Option<ResourceId>,
    description: Option<String>,
    active: bool,
    auth_header_name: Option<String>,
    #[schema(value_type = String)]
    format: Format,
    #[schema(value_type = Vec<String>)]
    signatures: Vec<Signature>,
    retry: Option<RetryFields>,
    max_concurrency: u32,
    /// Only in the answers that create the endpoint and rotate its secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) secret: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    updated_at: Time,
}

impl From<Stored<Endpoint>> for EndpointView {
    fn from(Stored { record: endpoint, .. }: Stored<Endpoint>) -> Self {
        let retry = |Retry { delays_seconds, timeout_seconds }| RetryFields { delays_seconds, timeout_seconds };
        Self {
            id: endpoint.id,
            url: endpoint.url,
            event_types: endpoint.event_types.0,
            mailbox_id: endpoint.resource_id.clone(),
            resource_id: endpoint.resource_id,
            description: endpoint.description,
            active: endpoint.active,
            auth_header_name: endpoint.auth_header_name,
            format: endpoint.format,
            signatures: endpoint.signatures.0,
            retry: endpoint.retry.map(|json| retry(json.0)),
            max_concurrency: endpoint.max_concurrency,
            secret: None,
            created_at: endpoint.created_at,
            updated_at: endpoint.updated_at,
        }
    }
}
