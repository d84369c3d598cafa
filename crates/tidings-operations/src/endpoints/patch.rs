//! The settings that a caller may give an endpoint, on creating it or later, and how they are
//! applied.

use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{batch::Batching, filter::Filter, key_order::OrderBy, routing::TypePattern};
use tidings_events::{
    error::Result,
    formats::{self, Format},
    input::Patch,
};
use tidings_pipeline::{
    settings::Settings,
    vault::{Vault, endpoint_url, keyring},
};
use tidings_store::{EncryptedColumn, Endpoint, Json, Retry};
use tidings_transport::schemes::Scheme;

/// What to set on an endpoint. A field that is absent keeps its value, and null brings back its
/// default. `url` and `event_types` have no default, and so cannot be null.
#[derive(Default)]
pub struct EndpointPatch {
    pub url: Patch<String>,
    pub event_types: Patch<Vec<TypePattern>>,
    pub description: Patch<String>,
    /// An inactive endpoint gets no new deliveries, and its backlog is exhausted.
    pub active: Patch<bool>,
    /// A paused endpoint still gets deliveries, but they wait until it is resumed.
    pub paused: Patch<bool>,
    /// An ordered endpoint is sent one delivery at a time, by sequence.
    pub ordered: Patch<bool>,
    /// Deliveries with the same key go one at a time, by sequence.
    pub order_by: Patch<OrderBy>,
    pub batch: Patch<Batching>,
    pub replay_on_recovery: Patch<bool>,
    pub filter: Patch<Filter>,
    pub auth_header: Patch<NewAuthHeader>,
    pub format: Patch<Format>,
    pub signatures: Patch<Vec<Scheme>>,
    pub retry: Patch<Retry>,
    pub max_concurrency: Patch<u32>,
    pub rate_limit_per_second: Patch<u32>,
}

/// An authentication header to send with every attempt.
pub struct NewAuthHeader {
    pub name: String,
    pub value: SecretString,
}

impl EndpointPatch {
    /// Returns the format that the endpoint will have. `current` is `None` for a new endpoint.
    pub(super) fn resulting_format(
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

    /// Returns the type patterns that the endpoint will have. `current` is `None` for a new
    /// endpoint.
    ///
    /// A format with fixed types lets patterns leave out the prefix of those types. When an
    /// endpoint leaves such a format, the patterns that it keeps get the prefix, so that they match
    /// the same events.
    pub(super) fn resulting_patterns(
        &self,
        current: Option<&Endpoint>,
        settings: &Settings,
    ) -> Result<Vec<TypePattern>> {
        let given = self.event_types.value();
        let Some(current) = current else {
            return Ok(given.cloned().unwrap_or_default());
        };

        let old_format = formats::stored(&current.format)?;
        let new_format = self.resulting_format(Some(current), settings)?;
        let mut patterns = given.unwrap_or(&current.event_types).clone();
        if new_format != old_format {
            for pattern in &mut patterns {
                if current.event_types.contains(pattern) {
                    *pattern = old_format.full_pattern(pattern);
                }
            }
        }
        Ok(patterns)
    }

    /// Applies the patch, which must have been checked.
    pub(super) fn apply(
        self,
        endpoint: &mut Endpoint,
        settings: &Settings,
        vault: &Vault,
    ) -> Result<()> {
        // The patterns depend on the old format, so they are set before the format is.
        endpoint.event_types.0 = self.resulting_patterns(Some(endpoint), settings)?;
        let format = self.resulting_format(Some(endpoint), settings)?;
        set_format(endpoint, format);

        if let Some(url) = self.url.value() {
            endpoint_url::set(endpoint, url.trim(), vault);
        }
        self.description.apply(&mut endpoint.description);
        self.active.apply_or(&mut endpoint.active, true);
        self.paused.apply_or(&mut endpoint.paused, false);
        self.ordered.apply_or(&mut endpoint.ordered, false);
        self.order_by.apply(&mut endpoint.order_by);
        self.batch.map(Json).apply(&mut endpoint.batching);
        self.replay_on_recovery
            .apply_or(&mut endpoint.replay_on_recovery, false);
        self.filter.map(Json).apply(&mut endpoint.event_filter);
        self.retry.map(Json).apply(&mut endpoint.retry);
        let default_concurrency = Endpoint::default_concurrency(endpoint.endpoint_type);
        self.max_concurrency
            .apply_or(&mut endpoint.max_concurrency, default_concurrency);
        self.rate_limit_per_second.apply(&mut endpoint.rate_limit);

        let default_signatures = scheme_names(settings.schemes_for(format));
        let signatures = self.signatures.map(scheme_names);
        signatures.apply_or(&mut endpoint.signatures.0, default_signatures);
        keyring::ensure_key_pair(endpoint, vault);

        match self.auth_header {
            Patch::Absent => {}
            Patch::Null => {
                endpoint.auth_header_name = None;
                endpoint.auth_header_value = None;
            }
            Patch::Value(header) => set_auth_header(endpoint, header, vault),
        }
        Ok(())
    }
}

/// Sets the format. If it is a new one that requires a signature scheme, that scheme is added.
fn set_format(endpoint: &mut Endpoint, format: Format) {
    endpoint.has_had_audit_entries |= format.carries_audit_entries;
    if *endpoint.format == *format.as_str() {
        return;
    }
    endpoint.format = format.as_str().into();
    if let Some(required) = format.required_scheme
        && !endpoint.signatures.iter().any(|name| name == required)
    {
        endpoint.signatures.0.insert(0, required.into());
    }
}

fn set_auth_header(endpoint: &mut Endpoint, header: NewAuthHeader, vault: &Vault) {
    let value = SecretString::from(header.value.expose_secret().trim());
    let binding = EncryptedColumn::AuthHeader.at(endpoint.organization, &endpoint.id);
    endpoint.auth_header_value = Some(vault.encrypt(&value, binding));
    endpoint.auth_header_name = Some(header.name);
}

/// Returns the names under which an endpoint's signature schemes are stored.
pub(super) fn scheme_names(schemes: Vec<Scheme>) -> Vec<String> {
    schemes.iter().map(ToString::to_string).collect()
}
