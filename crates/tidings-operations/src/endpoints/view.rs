//! An endpoint as callers see it.
//!
//! A view never has the value of the authentication header. It has the signing secret only when
//! that is new, and the whole URL only if the caller may know it.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tidings_engine::{
    EndpointId, EndpointType, ResourceId, Time, batch::Batching, filter::Filter,
    health::DisabledReason, key_order::OrderBy, routing::TypePattern,
};
use tidings_pipeline::{
    clock::Clock,
    vault::{Vault, endpoint_url, keyring},
};
use tidings_store::{Backlog, Endpoint, EndpointCondition, Retry, Stored, pull_endpoint_name};
use tidings_transport::schemes;
use utoipa::ToSchema;

use crate::access::Caller;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Endpoint)]
pub struct EndpointView {
    #[schema(value_type = String)]
    pub id: EndpointId,
    /// `webhook` or `pull`.
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub endpoint_type: EndpointType,
    /// Null for a pull endpoint. A session without `webhook:manage` gets it with `***` for query values and long random segments.
    pub url: Option<String>,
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
    /// `subject` or `resource`.
    #[schema(value_type = Option<String>)]
    pub order_by: Option<OrderBy>,
    pub batch: Option<BatchView>,
    pub replay_on_recovery: bool,
    #[schema(value_type = Option<BTreeMap<String, Vec<Value>>>)]
    pub filter: Option<Filter>,
    pub auth_header_name: Option<String>,
    #[schema(value_type = String)]
    pub format: Arc<str>,
    #[schema(value_type = Vec<String>)]
    pub signatures: Vec<String>,
    /// `whpk_…`, with the `ed25519` signature.
    pub public_key: Option<String>,
    pub retry: Option<RetryView>,
    pub max_concurrency: u32,
    pub rate_limit_per_second: Option<u32>,
    pub health: HealthView,
    /// Only in the operator's list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organization_id: Option<String>,
    /// Only in the answers that create the endpoint and rotate its secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Only for a pull endpoint, and in the same answers as `secret`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_token: Option<String>,
    /// Only during a rotation's grace period: when the secret before the present one stops signing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub previous_secret_expires_at: Option<Time>,
    /// Grows with every change to the endpoint's settings.
    #[serde(skip)]
    pub revision: i64,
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
    /// Whether an attempt has ended in the endpoint's present generation, that is, since it was
    /// created, got a new URL or was resumed.
    #[serde(skip)]
    pub has_been_tried: bool,
}

// The OpenAPI document has one schema for a retry policy, so this also describes it in requests.
/// The endpoint's own retry policy. A part that is null follows the server's.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Retry)]
pub struct RetryView {
    /// The wait after each failure, from 1 to 86,400.
    #[schema(max_items = 20)]
    pub delays_seconds: Option<Vec<u32>>,
    #[schema(minimum = 1, maximum = 60)]
    pub timeout_seconds: Option<u32>,
}

/// Sends several deliveries in one request, as a JSON array.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Batch)]
pub struct BatchView {
    #[schema(minimum = 2, maximum = 1000)]
    pub max_events: u32,
    /// How long a delivery may wait for others to fill its batch. By default none waits.
    #[serde(default)]
    #[schema(maximum = 300)]
    pub max_wait_seconds: u32,
}

impl From<Batching> for BatchView {
    fn from(
        Batching {
            max_events,
            max_wait_seconds,
        }: Batching,
    ) -> Self {
        Self {
            max_events,
            max_wait_seconds,
        }
    }
}

impl From<BatchView> for Batching {
    fn from(
        BatchView {
            max_events,
            max_wait_seconds,
        }: BatchView,
    ) -> Self {
        Self {
            max_events,
            max_wait_seconds,
        }
    }
}

impl EndpointView {
    /// What a page or a message calls the endpoint: its URL, or else its id.
    pub fn name(&self) -> String {
        self.url
            .clone()
            .unwrap_or_else(|| pull_endpoint_name(&self.id))
    }

    /// Makes a view that has the masked URL.
    pub(super) fn masked(
        stored: Stored<Endpoint>,
        condition: EndpointCondition,
        now: Time,
    ) -> Self {
        let endpoint = stored.record;
        let health = HealthView::new(&endpoint, condition, now);
        // An endpoint keeps its key pair when it stops signing with it.
        let uses_key_pair = schemes::any_needs_key_pair(&endpoint.signatures);

        Self {
            url: endpoint.url().map(String::from),
            id: endpoint.id,
            endpoint_type: endpoint.endpoint_type,
            event_types: endpoint.event_types.0,
            resource_id: endpoint.resource_id.clone(),
            mailbox_id: endpoint.resource_id,
            description: endpoint.description,
            active: endpoint.active,
            disabled_reason: endpoint.disabled_reason,
            paused: endpoint.paused,
            ordered: endpoint.ordered,
            order_by: endpoint.order_by,
            batch: endpoint.batching.map(|json| json.0.into()),
            replay_on_recovery: endpoint.replay_on_recovery,
            filter: endpoint.event_filter.map(|json| json.0),
            auth_header_name: endpoint.auth_header_name,
            format: endpoint.format,
            signatures: endpoint.signatures.0,
            public_key: endpoint.public_key.filter(|_| uses_key_pair),
            retry: endpoint.retry.map(|json| json.0.into()),
            max_concurrency: endpoint.max_concurrency,
            rate_limit_per_second: endpoint.rate_limit,
            health,
            organization_id: None,
            secret: None,
            pull_token: None,
            previous_secret_expires_at: None,
            revision: endpoint.revision,
            created_at: endpoint.created_at,
            updated_at: endpoint.updated_at,
        }
    }

    pub(super) fn with_secrets(
        mut self,
        secret: &SecretString,
        pull_token: Option<&SecretString>,
    ) -> Self {
        self.pull_token = pull_token.map(|token| token.expose_secret().into());
        self.secret = Some(secret.expose_secret().into());
        self
    }
}

impl HealthView {
    fn new(endpoint: &Endpoint, condition: EndpointCondition, now: Time) -> Self {
        let health = condition.health.in_generation(endpoint.generation);
        // An inactive endpoint has no backlog, even if `condition` was read while it was active.
        let backlog = if endpoint.active {
            condition.backlog
        } else {
            Backlog::default()
        };

        Self {
            waiting: backlog.waiting,
            oldest_waiting_at: backlog.oldest_waiting_at,
            last_success_at: health.last_success_at,
            failing_since: health.failing_since,
            paused_until: health.held_until.filter(|&until| until > now),
            has_been_tried: condition.health.generation == endpoint.generation,
        }
    }
}

impl From<Retry> for RetryView {
    fn from(retry: Retry) -> Self {
        Self {
            delays_seconds: retry.delays_seconds,
            timeout_seconds: retry.timeout_seconds,
        }
    }
}

/// Makes the views of endpoints for one caller.
pub(super) struct Viewer {
    vault: Vault,
    sees_whole_urls: bool,
    now: Time,
}

impl Viewer {
    pub fn new(vault: &Vault, clock: &Clock, caller: &Caller) -> Self {
        Self {
            vault: vault.clone(),
            sees_whole_urls: caller.sees_whole_urls(),
            now: clock.now(),
        }
    }

    pub fn view(&self, endpoint: Stored<Endpoint>, condition: EndpointCondition) -> EndpointView {
        let url = self.visible_url(&endpoint);
        let previous_secret_expires_at = self.grace_end(&endpoint);
        EndpointView {
            url,
            previous_secret_expires_at,
            ..EndpointView::masked(endpoint, condition, self.now)
        }
    }

    /// Returns the end of the grace period that the endpoint is in, if any.
    fn grace_end(&self, endpoint: &Endpoint) -> Option<Time> {
        // Most endpoints have no retired keys, and for them nothing is decrypted.
        endpoint.retired_keys.as_ref()?;
        keyring::grace_end(endpoint, &self.vault).filter(|&end| end > self.now)
    }

    /// Returns the whole URL if the caller may see it and it can be decrypted, else the masked one.
    fn visible_url(&self, endpoint: &Endpoint) -> Option<String> {
        if self.sees_whole_urls
            && let Some(whole) = endpoint_url::decrypt(endpoint, &self.vault)
        {
            return Some(whole.expose_secret().into());
        }
        endpoint.url().map(String::from)
    }
}
