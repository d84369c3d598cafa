//! An endpoint as callers see it: never with its header's value, with its secret only when that is
//! new, and with its whole URL only if the caller may know that.

use std::sync::Arc;

use secrecy::ExposeSecret;
use serde::Serialize;
use tidings_engine::{
    EndpointId, ResourceId, Time, filter::Filter, health::DisabledReason, routing::TypePattern,
};
use tidings_pipeline::{
    clock::Clock,
    vault::{Vault, endpoint_url},
};
use tidings_store::{Endpoint, EndpointCondition, Retry, Stored};
use tidings_transport::schemes;
use utoipa::ToSchema;

use super::fields::RetryFields;
use crate::access::Caller;

/// Makes the views of endpoints for one caller.
pub(super) struct Viewer {
    /// `None` if the caller sees only masked URLs.
    vault: Option<Vault>,
    now: Time,
}

impl Viewer {
    pub fn new(vault: &Vault, clock: &Clock, caller: &Caller) -> Self {
        Self {
            vault: caller.sees_whole_urls().then(|| vault.clone()),
            now: clock.now(),
        }
    }

    fn url(&self, endpoint: &Endpoint) -> String {
        match self
            .vault
            .as_ref()
            .and_then(|vault| endpoint_url::decrypt(endpoint, vault))
        {
            Some(whole) => whole.expose_secret().into(),
            None => endpoint.masked_url.clone(),
        }
    }

    pub fn view(&self, endpoint: Stored<Endpoint>, condition: EndpointCondition) -> EndpointView {
        let url = self.url(&endpoint);
        EndpointView {
            url,
            ..EndpointView::masked(endpoint, condition, self.now)
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Endpoint)]
pub struct EndpointView {
    #[schema(value_type = String)]
    pub id: EndpointId,
    /// A session without `webhook:manage` gets it with `***` for query values and long random segments.
    pub url: String,
    #[schema(value_type = Vec<String>)]
    pub event_types: Vec<TypePattern>,
    /// Null for an organization endpoint.
    #[schema(value_type = Option<String>)]
    pub resource_id: Option<ResourceId>,
    /// The same as `resourceId`.
    #[schema(value_type = Option<String>)]
    pub mailbox_id: Option<ResourceId>,
    pub description: Option<String>,
    pub active: bool,
    /// `gone` or `failing`, if Tidings deactivated it.
    #[schema(value_type = Option<String>)]
    pub disabled_reason: Option<DisabledReason>,
    pub paused: bool,
    pub ordered: bool,
    #[schema(value_type = Option<BTreeMap<String, Vec<Value>>>)]
    pub filter: Option<Filter>,
    pub auth_header_name: Option<String>,
    #[schema(value_type = String)]
    pub format: Arc<str>,
    #[schema(value_type = Vec<String>)]
    pub signatures: Vec<String>,
    /// `whpk_…`, with the `ed25519` signature.
    pub public_key: Option<String>,
    pub retry: Option<RetryFields>,
    pub max_concurrency: u32,
    pub rate_limit_per_second: Option<u32>,
    pub health: HealthView,
    /// Only in the operator's list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organization_id: Option<String>,
    /// Only in the answers that create the endpoint and rotate its secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub updated_at: Time,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Health)]
pub struct HealthView {
    /// Deliveries that wait for an attempt.
    pub waiting: usize,
    /// When the event of the oldest was accepted.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest_waiting_at: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_success_at: Option<Time>,
    /// The first failure since the last success.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub failing_since: Option<Time>,
    /// While the receiver's `Retry-After` holds it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_until: Option<Time>,
    /// An attempt has ended since its receiver's last fresh start.
    #[serde(skip)]
    pub is_tried: bool,
}

impl EndpointView {
    pub(super) fn masked(
        Stored {
            record: endpoint, ..
        }: Stored<Endpoint>,
        condition: EndpointCondition,
        now: Time,
    ) -> Self {
        let health = condition.health.in_generation(endpoint.generation);
        let retry = |Retry {
                         delays_seconds,
                         timeout_seconds,
                     }| RetryFields {
            delays_seconds,
            timeout_seconds,
        };
        Self {
            id: endpoint.id,
            url: endpoint.masked_url,
            event_types: endpoint.event_types.0,
            mailbox_id: endpoint.resource_id.clone(),
            resource_id: endpoint.resource_id,
            description: endpoint.description,
            active: endpoint.active,
            disabled_reason: endpoint.disabled_reason,
            paused: endpoint.paused,
            ordered: endpoint.ordered,
            filter: endpoint.event_filter.map(|json| json.0),
            public_key: endpoint
                .public_key
                .filter(|_| schemes::any_needs_key_pair(&endpoint.signatures)),
            rate_limit_per_second: endpoint.rate_limit,
            health: HealthView {
                waiting: if endpoint.active {
                    condition.backlog.waiting
                } else {
                    0
                },
                oldest_waiting_at: condition
                    .backlog
                    .oldest_waiting_at
                    .filter(|_| endpoint.active),
                is_tried: condition.health.generation == endpoint.generation,
                last_success_at: health.last_success_at,
                failing_since: health.failing_since,
                paused_until: health.held_until.filter(|&until| until > now),
            },
            organization_id: None,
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
