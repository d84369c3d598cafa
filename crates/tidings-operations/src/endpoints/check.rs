//! The rules for an endpoint's settings.
//!
//! Values that an update leaves as they are do not get checked again, so that an endpoint whose
//! host name no longer resolves can still be switched off.

use std::ops::RangeInclusive;

use http::HeaderName;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::SigningKey;
use tidings_engine::{
    EndpointType,
    batch::MAX_BATCH_EVENTS,
    destination::{Destination, masking},
    routing::TypePattern,
};
use tidings_events::{
    catalog::Catalog,
    error::{Error, FieldErrors, Result},
    formats::{self, Format},
    input::endpoint_filter,
};
use tidings_store::{Endpoint, Retry};
use tidings_transport::{is_reserved_header, schemes};

use super::{
    Endpoints, combinations,
    patch::{EndpointPatch, NewAuthHeader},
};
use crate::MAX_DESCRIPTION;

const MAX_PATTERNS: usize = 256;
const CONCURRENCY: RangeInclusive<u32> = 1..=1024;
const RATE_LIMIT_PER_SECOND: RangeInclusive<u32> = 1..=1_000_000;
const BATCH_EVENTS: RangeInclusive<u32> = 2..=MAX_BATCH_EVENTS;
const BATCH_WAIT_SECONDS: RangeInclusive<u32> = 0..=300;

const MAX_RETRY_DELAYS: usize = 20;
const RETRY_DELAY_SECONDS: RangeInclusive<u32> = 1..=86_400;
const TIMEOUT_SECONDS: RangeInclusive<u32> = 1..=60;

const MAX_HEADER_NAME_LENGTH: usize = 255;
const HEADER_VALUE_LENGTH: RangeInclusive<usize> = 1..=8192;

const SECRET_LENGTH: RangeInclusive<usize> = 16..=256;
/// The minimum size of the key that a `whsec_` secret encodes.
const MIN_KEY_BYTES: usize = 16;

/// The endpoint that a patch is meant for.
#[derive(Clone, Copy)]
pub(super) enum PatchTarget<'a> {
    New {
        endpoint_type: EndpointType,
        has_resource: bool,
    },
    Existing(&'a Endpoint),
}

impl<'a> PatchTarget<'a> {
    fn existing(self) -> Option<&'a Endpoint> {
        match self {
            Self::New { .. } => None,
            Self::Existing(endpoint) => Some(endpoint),
        }
    }

    fn endpoint_type(self) -> EndpointType {
        match self {
            Self::New { endpoint_type, .. } => endpoint_type,
            Self::Existing(endpoint) => endpoint.endpoint_type,
        }
    }

    /// Whether the endpoint is narrowed to one resource.
    fn has_resource(self) -> bool {
        match self {
            Self::New { has_resource, .. } => has_resource,
            Self::Existing(endpoint) => endpoint.resource_id.is_some(),
        }
    }
}

impl Endpoints {
    /// Adds what is wrong with `patch` to `errors`. It fails only if it cannot finish checking.
    ///
    /// A URL that is unchanged must have been taken out of the patch.
    pub(super) async fn check_patch(
        &self,
        errors: &mut FieldErrors,
        patch: &EndpointPatch,
        target: PatchTarget<'_>,
    ) -> Result<()> {
        let max_concurrency = patch.max_concurrency.value().copied();
        let rate_limit = patch.rate_limit_per_second.value().copied();
        errors.check_text(
            "description",
            patch.description.value(),
            0..=MAX_DESCRIPTION,
        );
        errors.check_number("maxConcurrency", max_concurrency, CONCURRENCY);
        errors.check_number("rateLimitPerSecond", rate_limit, RATE_LIMIT_PER_SECOND);
        if let Some(batch) = patch.batch.value() {
            errors.check_number("batch.maxEvents", Some(batch.max_events), BATCH_EVENTS);
            errors.check_number(
                "batch.maxWaitSeconds",
                Some(batch.max_wait_seconds),
                BATCH_WAIT_SECONDS,
            );
        }

        let settings = self.settings.get();
        let current = target.existing();
        let format = patch.resulting_format(current, &settings)?;
        let patterns = patch.resulting_patterns(current, &settings)?;
        combinations::check(errors, patch, current, target.endpoint_type(), format);

        let current_filter = current.and_then(|current| current.event_filter.as_deref());
        let routed_patterns = format.routed_patterns(&patterns);
        endpoint_filter::check(
            errors,
            patch.filter.value(),
            current_filter,
            &routed_patterns,
        );

        if let Some(signatures) = patch.signatures.value()
            && !schemes::are_valid_choice(signatures)
        {
            errors.add("signatures", "must name at least one, and none twice");
        }
        if let Some(header) = patch.auth_header.value() {
            auth_header(errors, header, &settings.brand);
        }
        if let Some(retry) = patch.retry.value() {
            retry_policy(errors, retry);
        }

        match patch.event_types.value() {
            Some(given) if given.is_empty() => errors.add("eventTypes", "must name at least one"),
            Some(given) if given.len() > MAX_PATTERNS => {
                errors.add("eventTypes", format!("must name at most {MAX_PATTERNS}"));
            }
            _ => {
                let catalog = self.catalog.get().await?;
                new_patterns(errors, &patterns, format, target, &catalog)?;
            }
        }

        if let Some(url) = patch.url.value()
            && target.endpoint_type() == EndpointType::Webhook
        {
            self.check_url(errors, url.trim()).await?;
        }
        Ok(())
    }

    /// Checks that a URL is well formed, and that its host resolves to addresses that may be used.
    async fn check_url(&self, errors: &mut FieldErrors, url: &str) -> Result<()> {
        if masking::is_masked(url) {
            let mask = masking::MASK;
            errors.add(
                "url",
                format!("has {mask} in place of a secret part; give the whole URL"),
            );
            return Ok(());
        }

        let host = match Destination::parse(url, self.transport.address_policy()) {
            Ok(destination) => destination.origin.host,
            Err(problem) => {
                errors.add("url", problem);
                return Ok(());
            }
        };

        if let Err(failure) = self.transport.checked_addresses(&host).await {
            // A shortage on this node says nothing about the URL.
            if failure.own_fault.is_some() {
                return Err(Error::OUT_OF_SOCKETS);
            }
            errors.add("url", format!("cannot be used. {}", failure.message));
        }
        Ok(())
    }
}

/// Checks those of `patterns` that the endpoint does not have yet, against the format that it will
/// have and against the catalogue.
fn new_patterns(
    errors: &mut FieldErrors,
    patterns: &[TypePattern],
    format: Format,
    target: PatchTarget<'_>,
    catalog: &Catalog,
) -> Result<()> {
    // A format with fixed types reads patterns its own way, so a change to or from it makes them
    // all new.
    let mut already_checked: &[TypePattern] = &[];
    if let Some(current) = target.existing()
        && formats::stored(&current.format)?.type_prefix() == format.type_prefix()
    {
        already_checked = &current.event_types;
    }

    for pattern in patterns {
        if already_checked.contains(pattern) {
            continue;
        }

        if let Some(types) = &format.fixed_types
            && !format.can_carry(pattern)
        {
            let names = (types.short_names)().join(", ");
            errors.add(
                "eventTypes",
                format!("`{pattern}` cannot go out in the {format} format, which has only {names}"),
            );
            continue;
        }

        let full_pattern = format.full_pattern(pattern);
        if let Err(problem) = catalog.check_subscription(&full_pattern, target.has_resource()) {
            errors.add("eventTypes", problem);
        }
    }
    Ok(())
}

/// Checks a signing secret, if the caller chose one.
pub(super) fn secret(errors: &mut FieldErrors, secret: Option<&SecretString>) {
    let Some(secret) = secret.map(ExposeSecret::expose_secret) else {
        return;
    };

    errors.check_text("secret", Some(secret), SECRET_LENGTH);
    if let Err(problem) = SigningKey::from_secret(secret) {
        errors.add("secret", problem);
    } else if let Some(base64) = secret.strip_prefix("whsec_") {
        let key_bytes = base64.trim_end_matches('=').len() * 3 / 4;
        if key_bytes < MIN_KEY_BYTES {
            errors.add(
                "secret",
                format!("must be base64 of at least {MIN_KEY_BYTES} bytes after whsec_"),
            );
        }
    }
}

fn auth_header(errors: &mut FieldErrors, header: &NewAuthHeader, brand: &str) {
    let name = &header.name;
    match name.parse::<HeaderName>() {
        Ok(parsed) if name.len() <= MAX_HEADER_NAME_LENGTH => {
            if is_reserved_header(&parsed, brand) {
                errors.add(
                    "authHeader.name",
                    format!("`{name}` is a transport or delivery header"),
                );
            }
        }
        _ => errors.add(
            "authHeader.name",
            "must be an HTTP token of at most 255 characters, such as X-Api-Key",
        ),
    }

    let value = header.value.expose_secret();
    errors.check_text("authHeader.value", Some(value.trim()), HEADER_VALUE_LENGTH);
    let is_printable = value
        .bytes()
        .all(|byte| byte.is_ascii_graphic() || byte == b' ');
    errors.require(
        is_printable,
        "authHeader.value",
        "must be printable ASCII, with no line break",
    );
}

fn retry_policy(errors: &mut FieldErrors, retry: &Retry) {
    let delays = retry.delays_seconds.as_deref().unwrap_or_default();
    let are_in_range = delays
        .iter()
        .all(|delay| RETRY_DELAY_SECONDS.contains(delay));
    errors.require(
        delays.len() <= MAX_RETRY_DELAYS && are_in_range,
        "retry.delaysSeconds",
        "must have at most 20 delays, each from 1 to 86400",
    );
    errors.check_number(
        "retry.timeoutSeconds",
        retry.timeout_seconds,
        TIMEOUT_SECONDS,
    );
}
