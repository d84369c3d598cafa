//! What makes an endpoint's fields invalid. Values that an update leaves as they are do not get
//! checked again, so that an endpoint whose name no longer resolves can still be switched off.

use http::HeaderName;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::standard::SigningKey;
use tidings_engine::destination::{Destination, masking};
use tidings_events::{
    catalog::Catalog,
    error::{Error, Findings, Result},
    formats,
    input::{Object, Patch, endpoint_filter},
};
use tidings_pipeline::settings::Settings;
use tidings_store::Endpoint;
use tidings_transport::{is_reserved_header, schemes};

use super::{
    Endpoints,
    fields::{AuthHeader, EndpointFields, RetryFields},
};
use crate::MAX_DESCRIPTION;

/// Of the key that a `whsec_` secret encodes.
const MIN_KEY_BYTES: usize = 16;

impl Endpoints {
    /// `current` is `None` for a new endpoint. A `url` that is unchanged must have been left out.
    pub(super) async fn check_fields(
        &self,
        fields: &EndpointFields,
        current: Option<&Endpoint>,
    ) -> Result<()> {
        let mut findings = Findings::default();
        match current {
            None => {
                findings.require(!fields.url.is_absent(), "url", "is required");
                findings.require(!fields.event_types.is_absent(), "eventTypes", "is required");
                secret(&mut findings, fields.secret.as_ref());
            }
            Some(current) => unchangeable(&mut findings, fields, current),
        }
        findings.require(!fields.url.is_null(), "url", "is required");
        findings.require(!fields.event_types.is_null(), "eventTypes", "is required");
        findings.text(
            "description",
            fields.description.value(),
            0..=MAX_DESCRIPTION,
        );
        findings.number(
            "maxConcurrency",
            fields.max_concurrency.value().copied(),
            1..=1024,
        );
        findings.number(
            "rateLimitPerSecond",
            fields.rate_limit_per_second.value().copied(),
            1..=1_000_000,
        );
        let current_filter = current.and_then(|current| current.event_filter.as_deref());
        let settings = self.settings.get();
        let format = fields.format_after(current, &settings)?;
        let patterns = format.routed_patterns(&fields.patterns_after(current, &settings)?);
        endpoint_filter::check(
            &mut findings,
            fields.filter.value(),
            current_filter,
            &patterns,
        );
        if let Some(signatures) = fields.signatures.value() {
            findings.require(
                schemes::are_valid_choice(signatures),
                "signatures",
                "must name at least one, and none twice",
            );
        }
        if let Some(Object(header)) = fields.auth_header.value() {
            auth_header(&mut findings, header, &self.settings.get().brand);
        }
        if let Some(Object(policy)) = fields.retry.value() {
            retry(&mut findings, policy);
        }
        match fields.event_types.value() {
            Some(patterns) if patterns.is_empty() => {
                findings.add("eventTypes", "must name at least one")
            }
            Some(patterns) if patterns.len() > 256 => {
                findings.add("eventTypes", "must name at most 256")
            }
            _ => subscriptions(
                &mut findings,
                fields,
                current,
                &self.settings.get(),
                &*self.catalog.get().await?,
            )?,
        }
        if let Some(url) = fields.url.value()
            && let Err(why) = self.check_destination(url.trim()).await?
        {
            findings.add("url", why);
        }
        findings.finish()
    }

    async fn check_destination(&self, url: &str) -> Result<Result<(), String>> {
        if masking::is_masked(url) {
            return Ok(Err(format!(
                "has {} in place of a secret part; give the whole URL",
                masking::MASK
            )));
        }
        let host = match Destination::parse(url, self.transport.address_policy()) {
            Ok(destination) => destination.origin.host,
            Err(why) => return Ok(Err(why.to_string())),
        };
        match self.transport.checked_addresses(&host).await {
            Err(failure) if failure.is_shortage => Err(Error::SHORTAGE),
            found => Ok(found
                .map(drop)
                .map_err(|failure| format!("cannot be used. {}", failure.message))),
        }
    }
}

fn subscriptions(
    findings: &mut Findings,
    fields: &EndpointFields,
    current: Option<&Endpoint>,
    settings: &Settings,
    catalog: &Catalog,
) -> Result<()> {
    let format = fields.format_after(current, settings)?;
    let named = fields.resource_id.value().or(fields.mailbox_id.value());
    let of_resource = current.map_or(named.is_some(), |current| current.resource_id.is_some());

    // A format with fixed types reads patterns its own way, so a change to or from it makes them
    // all new.
    let mut already_checked = &[][..];
    if let Some(current) = current
        && formats::stored(&current.format)?.type_prefix() == format.type_prefix()
    {
        already_checked = &current.event_types;
    }

    for pattern in fields.patterns_after(current, settings)? {
        if already_checked.contains(&pattern) {
            continue;
        }
        if let Some(types) = &format.fixed_types
            && !format.can_carry(&pattern)
        {
            let names = (types.short_names)().join(", ");
            findings.add(
                "eventTypes",
                format!("`{pattern}` cannot go out in the {format} format, which has only {names}"),
            );
        } else if let Err(why) =
            catalog.check_subscription(&format.full_pattern(&pattern), of_resource)
        {
            findings.add("eventTypes", why);
        }
    }
    Ok(())
}

fn unchangeable(findings: &mut Findings, fields: &EndpointFields, current: &Endpoint) {
    findings.require(
        fields.id.as_ref().is_none_or(|id| *id == current.id),
        "id",
        "cannot be changed",
    );
    findings.require(
        fields.secret.is_none(),
        "secret",
        "is changed with POST /api/webhooks/{id}/rotate-secret",
    );
    for (field, given) in [
        ("resourceId", &fields.resource_id),
        ("mailboxId", &fields.mailbox_id),
    ] {
        let same = matches!(given, Patch::Absent) || given.value() == current.resource_id.as_ref();
        findings.require(
            same,
            field,
            "cannot be changed; create another endpoint instead",
        );
    }
}

pub(super) fn secret(findings: &mut Findings, secret: Option<&SecretString>) {
    let Some(secret) = secret.map(ExposeSecret::expose_secret) else {
        return;
    };
    findings.text("secret", Some(secret), 16..=256);
    if let Err(why) = SigningKey::from_secret(secret) {
        findings.add("secret", why);
    } else if let Some(base64) = secret.strip_prefix("whsec_") {
        let key_bytes = base64.trim_end_matches('=').len() * 3 / 4;
        if key_bytes < MIN_KEY_BYTES {
            findings.add(
                "secret",
                format!("must be base64 of at least {MIN_KEY_BYTES} bytes after whsec_"),
            );
        }
    }
}

fn auth_header(findings: &mut Findings, AuthHeader { name, value }: &AuthHeader, brand: &str) {
    match name
        .parse::<HeaderName>()
        .ok()
        .filter(|_| name.len() <= 255)
    {
        None => findings.add(
            "authHeader.name",
            "must be an HTTP token of at most 255 characters, such as X-Api-Key",
        ),
        Some(parsed) if is_reserved_header(&parsed, brand) => {
            findings.add(
                "authHeader.name",
                format!("`{name}` is a transport or delivery header"),
            );
        }
        Some(_) => {}
    }
    let value = value.expose_secret();
    findings.text("authHeader.value", Some(value.trim()), 1..=8192);
    let printable = value
        .bytes()
        .all(|byte| byte.is_ascii_graphic() || byte == b' ');
    findings.require(
        printable,
        "authHeader.value",
        "must be printable ASCII, with no line break",
    );
}

fn retry(findings: &mut Findings, policy: &RetryFields) {
    let delays = policy.delays_seconds.as_deref().unwrap_or_default();
    let valid = delays.len() <= 20 && delays.iter().all(|delay| (1..=86_400).contains(delay));
    findings.require(
        valid,
        "retry.delaysSeconds",
        "must have at most 20 delays, each from 1 to 86400",
    );
    findings.number("retry.timeoutSeconds", policy.timeout_seconds, 1..=60);
}
