//! The request bodies of the endpoint routes, and the commands that they become.

use secrecy::SecretString;
use serde::Deserialize;
use tidings_engine::{
    EndpointId, EndpointType, ResourceId,
    filter::Filter,
    key_order::OrderBy,
    routing::{EventType, TypePattern},
};
use tidings_events::{
    error::Result,
    formats::Format,
    input::{FewValues, NamedResource, Object, Patch, ReadOnly},
};
use tidings_operations::endpoints::{
    BatchView, CreateEndpoint, EndpointPatch, ImmutableFields, NewAuthHeader, RestatedResource,
    RetryView, RotateSecret, UpdateEndpoint,
};
use tidings_store::Retry;
use tidings_transport::schemes::Scheme;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, Schema},
};

use crate::api::words;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EndpointFields {
    /// `webhook` by default. Workers ask for a `pull` endpoint's deliveries. It cannot be changed later.
    #[serde(rename = "type")]
    #[schema(value_type = Option<words::EndpointType>)]
    endpoint_type: Option<EndpointType>,
    /// Required for a webhook, and null for a pull endpoint. HTTPS. It must resolve, and only to publicly routable addresses. It is stored encrypted. A change of its origin
    /// must give `authHeader` again or remove it, unless the caller has `secret:read`.
    #[serde(default)]
    #[schema(value_type = Option<String>, max_length = 2048, example = "https://agents.example.com/events")]
    url: Patch<String>,
    /// Each is a type, `prefix.*` or `*`.
    #[serde(default)]
    #[schema(value_type = Vec<String>, min_items = 1, max_items = 256)]
    event_types: Patch<Vec<TypePattern>>,
    /// Narrows the endpoint to one resource. It cannot be changed later.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    resource_id: Patch<ResourceId>,
    /// Another name for `resourceId`.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    mailbox_id: Patch<ResourceId>,
    /// On create only: your own id, so that an import can be run again.
    #[schema(value_type = Option<String>)]
    id: Option<EndpointId>,
    #[serde(default)]
    #[schema(value_type = Option<String>, max_length = 4096)]
    description: Patch<String>,
    /// An inactive endpoint gets no new deliveries, and those waiting are exhausted.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    active: Patch<bool>,
    /// Deliveries are made and held, and go out when it is lifted.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    paused: Patch<bool>,
    /// One at a time, by sequence. The next waits until this one is `success` or `exhausted`.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    ordered: Patch<bool>,
    /// Deliveries with the same `subject`, or the same `resource`, go one at a time by sequence. Not with `ordered`.
    #[serde(default)]
    #[schema(value_type = Option<words::OrderBy>)]
    order_by: Patch<OrderBy>,
    #[serde(default)]
    #[schema(value_type = Option<BatchView>)]
    batch: Patch<Object<BatchView>>,
    /// Its first success after failures retries what has failed meanwhile, and replays what was exhausted, once.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    replay_on_recovery: Patch<bool>,
    /// Up to 10 JSON pointers into the event, each with the values that it allows. All must match.
    #[serde(default)]
    #[schema(value_type = Option<BTreeMap<String, Vec<Value>>>, example = json!({"/data/priority": ["high", "urgent"]}))]
    filter: Patch<FewValues<Filter>>,
    #[serde(default)]
    #[schema(value_type = Option<AuthHeader>)]
    auth_header: Patch<Object<AuthHeader>>,
    /// On create only: your own signing secret. After `whsec_`, it is base64 of at least 16 bytes.
    #[schema(value_type = Option<String>, min_length = 16, max_length = 256)]
    secret: Option<SecretString>,
    /// `standard`, `cloudevents`, `tracker` or `raw`.
    #[serde(default)]
    #[schema(value_type = Option<words::Format>, example = "standard")]
    format: Patch<Format>,
    /// Any of `standard`, `ed25519` and `skribly`.
    #[serde(default)]
    #[schema(value_type = Option<Vec<words::Signature>>, example = json!(["standard"]))]
    signatures: Patch<Vec<Scheme>>,
    #[serde(default)]
    #[schema(value_type = Option<RetryView>)]
    retry: Patch<Object<RetryFields>>,
    /// Attempts in flight at once; 64 by default. For a pull endpoint, leases that are out; 1,024 by default.
    #[serde(default)]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1024)]
    max_concurrency: Patch<u32>,
    /// Attempts a second, evenly spaced. Null: no limit.
    #[serde(default)]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1_000_000)]
    rate_limit_per_second: Patch<u32>,
    #[serde(rename = "publicKey")]
    #[schema(value_type = Option<String>, read_only)]
    _public_key: ReadOnly,
    #[serde(rename = "previousSecretExpiresAt")]
    #[schema(value_type = Option<String>, read_only)]
    _previous_secret_expires_at: ReadOnly,
    #[serde(rename = "disabledReason")]
    #[schema(value_type = Option<String>, read_only)]
    _disabled_reason: ReadOnly,
    #[serde(rename = "health")]
    #[schema(value_type = Option<Object>, read_only)]
    _health: ReadOnly,
    #[serde(rename = "organizationId")]
    #[schema(value_type = Option<String>, read_only)]
    _organization_id: ReadOnly,
    #[serde(rename = "authHeaderName")]
    #[schema(value_type = Option<String>, read_only)]
    _auth_header_name: ReadOnly,
    #[serde(rename = "createdAt")]
    #[schema(value_type = Option<String>, read_only)]
    _created_at: ReadOnly,
    #[serde(rename = "updatedAt")]
    #[schema(value_type = Option<String>, read_only)]
    _updated_at: ReadOnly,
}

impl EndpointFields {
    pub fn into_create(mut self) -> Result<CreateEndpoint> {
        let resource = NamedResource::from_field_or_alias([
            ("resourceId", self.resource_id.value().cloned()),
            ("mailboxId", self.mailbox_id.value().cloned()),
        ])?;
        let id = self.id.take();
        let secret = self.secret.take();
        Ok(CreateEndpoint {
            id,
            endpoint_type: self.endpoint_type.unwrap_or(EndpointType::Webhook),
            resource,
            secret,
            patch: self.into_patch(),
        })
    }

    pub fn into_update(mut self) -> UpdateEndpoint {
        let mut resources = Vec::new();
        for (field, given) in [
            ("resourceId", &self.resource_id),
            ("mailboxId", &self.mailbox_id),
        ] {
            if !given.is_absent() {
                let id = given.value().cloned();
                resources.push(RestatedResource { id, field });
            }
        }

        let immutable = ImmutableFields {
            id: self.id.take(),
            endpoint_type: self.endpoint_type,
            resources,
            has_secret: self.secret.is_some(),
        };
        UpdateEndpoint {
            patch: self.into_patch(),
            immutable,
            expected_revision: None,
        }
    }

    fn into_patch(self) -> EndpointPatch {
        EndpointPatch {
            url: self.url,
            event_types: self.event_types,
            description: self.description,
            active: self.active,
            paused: self.paused,
            ordered: self.ordered,
            order_by: self.order_by,
            batch: self.batch.map(|Object(batch)| batch.into()),
            replay_on_recovery: self.replay_on_recovery,
            filter: self.filter.map(|FewValues(filter)| filter),
            auth_header: self.auth_header.map(|Object(header)| header.into()),
            format: self.format,
            signatures: self.signatures,
            retry: self.retry.map(|Object(retry)| retry.into()),
            max_concurrency: self.max_concurrency,
            rate_limit_per_second: self.rate_limit_per_second,
        }
    }
}

/// The schema of the body that creates an endpoint: [`EndpointFields`], one of which is required.
pub struct NewEndpoint;

impl ToSchema for NewEndpoint {}

impl PartialSchema for NewEndpoint {
    fn schema() -> RefOr<Schema> {
        // An `allOf` would say the same, but generators do not apply its `required` to the fields.
        let mut schema = EndpointFields::schema();
        if let RefOr::T(Schema::Object(fields)) = &mut schema {
            fields.required = vec!["eventTypes".into()];
        }
        schema
    }
}

/// Sent with every attempt. The value is stored encrypted and never returned.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthHeader {
    #[schema(example = "Authorization")]
    name: String,
    #[schema(value_type = String, min_length = 1, max_length = 8192)]
    value: SecretString,
}

impl From<AuthHeader> for NewAuthHeader {
    fn from(header: AuthHeader) -> Self {
        Self {
            name: header.name,
            value: header.value,
        }
    }
}

/// An endpoint's own retry policy. It has the same schema as in a response: [`RetryView`]'s.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RetryFields {
    delays_seconds: Option<Vec<u32>>,
    timeout_seconds: Option<u32>,
}

impl From<RetryFields> for Retry {
    fn from(fields: RetryFields) -> Self {
        Self {
            delays_seconds: fields.delays_seconds,
            timeout_seconds: fields.timeout_seconds,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rotation {
    /// For this long, attempts are signed with the old secret too. None by default.
    #[schema(maximum = 604_800)]
    grace_seconds: Option<u32>,
    /// Your own new secret. After `whsec_`, it is base64 of at least 16 bytes. By default one is generated.
    #[schema(value_type = Option<String>, min_length = 16, max_length = 256)]
    secret: Option<SecretString>,
}

impl From<Rotation> for RotateSecret {
    fn from(rotation: Rotation) -> Self {
        Self {
            grace_seconds: rotation.grace_seconds,
            secret: rotation.secret,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TestSend {
    /// By default, one that the endpoint subscribes to.
    #[serde(rename = "type")]
    #[schema(value_type = Option<String>)]
    pub event_type: Option<EventType>,
}
