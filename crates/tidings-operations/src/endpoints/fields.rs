//! What a caller may set on an endpoint, and how it is applied.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tidings_engine::{EndpointId, ResourceId, filter::Filter, routing::TypePattern};
use tidings_events::{
    error::Result,
    formats::{self, Format},
    input::{Object, Patch, ReadOnly},
};
use tidings_pipeline::{
    settings::Settings,
    vault::{Vault, endpoint_url, keyring},
};
use tidings_store::{EncryptedColumn, Endpoint, Json, Retry};
use tidings_transport::schemes::Scheme;
use utoipa::ToSchema;

use crate::words;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EndpointFields {
    /// HTTPS. It must resolve, and only to publicly routable addresses. It is stored encrypted. A change of its origin
    /// must give `authHeader` again or remove it, unless the caller has `secret:read`.
    #[serde(default)]
    #[schema(value_type = String, max_length = 2048, example = "https://agents.example.com/events")]
    pub(super) url: Patch<String>,
    /// Each is a type, `prefix.*` or `*`.
    #[serde(default)]
    #[schema(value_type = Vec<String>, min_items = 1, max_items = 256)]
    pub(super) event_types: Patch<Vec<TypePattern>>,
    /// Narrows the endpoint to one resource. It cannot be changed later.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    pub(super) resource_id: Patch<ResourceId>,
    /// Another name for `resourceId`.
    #[serde(default)]
    #[schema(value_type = Option<String>)]
    pub(super) mailbox_id: Patch<ResourceId>,
    /// On create only: your own id, so that an import can be run again.
    #[schema(value_type = Option<String>)]
    pub(super) id: Option<EndpointId>,
    #[serde(default)]
    #[schema(value_type = Option<String>, max_length = 4096)]
    pub(super) description: Patch<String>,
    /// An inactive endpoint gets no new deliveries, and those waiting are exhausted.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    pub(super) active: Patch<bool>,
    /// Deliveries are made and held, and go out when it is lifted.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    paused: Patch<bool>,
    /// One at a time, by sequence. The next waits until this one is `success` or `exhausted`.
    #[serde(default)]
    #[schema(value_type = Option<bool>)]
    ordered: Patch<bool>,
    /// Up to 10 JSON pointers into the event, each with the values that it allows. All must match.
    #[serde(default)]
    #[schema(value_type = Option<BTreeMap<String, Vec<Value>>>, example = json!({"/data/priority": ["high", "urgent"]}))]
    pub(super) filter: Patch<Filter>,
    #[serde(default)]
    #[schema(value_type = Option<AuthHeader>)]
    pub(super) auth_header: Patch<Object<AuthHeader>>,
    /// On create only: your own signing secret. After `whsec_`, it is base64 of at least 16 bytes.
    #[schema(value_type = Option<String>, min_length = 16, max_length = 256)]
    pub(super) secret: Option<SecretString>,
    /// `standard`, `cloudevents`, `tracker` or `raw`.
    #[serde(default)]
    #[schema(value_type = Option<words::Format>, example = "standard")]
    pub(super) format: Patch<Format>,
    /// Any of `standard`, `ed25519` and `skribly`.
    #[serde(default)]
    #[schema(value_type = Option<Vec<words::Signature>>, example = json!(["standard"]))]
    pub(super) signatures: Patch<Vec<Scheme>>,
    #[serde(default)]
    #[schema(value_type = Option<RetryFields>)]
    pub(super) retry: Patch<Object<RetryFields>>,
    /// Attempts in flight at once; 64 by default.
    #[serde(default)]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1024)]
    pub(super) max_concurrency: Patch<u32>,
    /// Attempts a second, evenly spaced. Null: no limit.
    #[serde(default)]
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1_000_000)]
    pub(super) rate_limit_per_second: Patch<u32>,
    #[serde(rename = "publicKey")]
    #[schema(value_type = Option<String>, read_only)]
    _public_key: ReadOnly,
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

/// Sent with every attempt. The value is stored encrypted and never returned.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthHeader {
    #[schema(example = "Authorization")]
    pub(super) name: String,
    #[schema(value_type = String, min_length = 1, max_length = 8192)]
    pub(super) value: SecretString,
}

/// The endpoint's own retry policy. A part that is null follows the server's.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = Retry)]
pub struct RetryFields {
    /// The wait after each failure, from 1 to 86,400.
    #[schema(max_items = 20)]
    pub delays_seconds: Option<Vec<u32>>,
    #[schema(minimum = 1, maximum = 60)]
    pub timeout_seconds: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rotation {
    /// For this long, attempts are signed with the old secret too. None by default.
    #[schema(maximum = 604_800)]
    pub(super) grace_seconds: Option<u32>,
    /// Your own new secret. After `whsec_`, it is base64 of at least 16 bytes. By default one is generated.
    #[schema(value_type = Option<String>, min_length = 16, max_length = 256)]
    pub(super) secret: Option<SecretString>,
}

impl EndpointFields {
    /// The format that the endpoint will have. `current` is `None` for a new endpoint.
    pub(super) fn format_after(
        &self,
        current: Option<&Endpoint>,
        settings: &Settings,
    ) -> Result<Format> {
        match (&self.format, current) {
            (Patch::Value(format), _) => Ok(*format),
            (Patch::Absent, Some(current)) => Ok(formats::stored(&current.format)?),
            (Patch::Absent | Patch::Null, _) => Ok(settings.default_format),
        }
    }

    /// The patterns that the endpoint will have. One that leaves a format with fixed types keeps its subscriptions, for which they need their prefix.
    pub(super) fn patterns_after(
        &self,
        current: Option<&Endpoint>,
        settings: &Settings,
    ) -> Result<Vec<TypePattern>> {
        let Some(current) = current else {
            return Ok(self.event_types.value().cloned().unwrap_or_default());
        };
        let old_format = formats::stored(&current.format)?;
        let changes_format = self.format_after(Some(current), settings)? != old_format;

        let mut patterns = self
            .event_types
            .value()
            .unwrap_or(&current.event_types)
            .clone();
        for pattern in &mut patterns {
            if changes_format && current.event_types.contains(pattern) {
                *pattern = old_format.full_pattern(pattern);
            }
        }
        Ok(patterns)
    }

    /// The fields must have been checked.
    pub(super) fn apply(
        self,
        endpoint: &mut Endpoint,
        settings: &Settings,
        vault: &Vault,
    ) -> Result<()> {
        endpoint.event_types.0 = self.patterns_after(Some(endpoint), settings)?;
        let format = self.format_after(Some(endpoint), settings)?;
        if *endpoint.format != *format.as_str() {
            endpoint.format = format.as_str().into();
            if let Some(required) = format.required_scheme
                && !endpoint.signatures.iter().any(|name| name == required)
            {
                endpoint.signatures.0.insert(0, required.into());
            }
        }
        if let Some(url) = self.url.value() {
            endpoint_url::set(endpoint, url.trim(), vault);
        }
        self.description.apply(&mut endpoint.description);
        self.active.apply_or(&mut endpoint.active, true);
        self.signatures.map(scheme_names).apply_or(
            &mut endpoint.signatures.0,
            scheme_names(settings.schemes_for(format)),
        );
        self.max_concurrency
            .apply_or(&mut endpoint.max_concurrency, Endpoint::DEFAULT_CONCURRENCY);
        self.rate_limit_per_second.apply(&mut endpoint.rate_limit);
        self.paused.apply_or(&mut endpoint.paused, false);
        self.ordered.apply_or(&mut endpoint.ordered, false);
        self.filter.map(Json).apply(&mut endpoint.event_filter);
        keyring::ensure_key_pair(endpoint, vault);
        let retry = |Object(RetryFields {
                         delays_seconds,
                         timeout_seconds,
                     })| {
            Json(Retry {
                delays_seconds,
                timeout_seconds,
            })
        };
        self.retry.map(retry).apply(&mut endpoint.retry);

        if !self.auth_header.is_absent() {
            let place = EncryptedColumn::AuthHeader.at(endpoint.organization, &endpoint.id);
            let sealed = self.auth_header.value().map(|Object(header)| {
                (
                    header.name.clone(),
                    vault.encrypt(&header.value.expose_secret().trim().into(), place),
                )
            });
            (endpoint.auth_header_name, endpoint.auth_header_value) = sealed.unzip();
        }
        Ok(())
    }
}

/// The names under which an endpoint's schemes are stored.
pub(super) fn scheme_names(schemes: Vec<Scheme>) -> Vec<String> {
    schemes.iter().map(ToString::to_string).collect()
}
