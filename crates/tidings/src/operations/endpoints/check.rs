//! What makes an endpoint's fields invalid. Values that an update leaves as they are do not get
//! checked again, so that an endpoint whose name no longer resolves can still be switched off.

use http::HeaderName;
use secrecy::{ExposeSecret, SecretString};
use tidings_core::{standard::SigningKey, webhooks::TrackerEvent};
use tidings_engine::{
    Format, Signature,
    destination::{Destination, masking},
    tracker,
};
use tidings_store::Endpoint;

use super::fields::{AuthHeader, EndpointFields, RetryFields};
use crate::{
    app::App,
    catalog::Catalog,
    config::Config,
    egress,
    error::{Error, Result},
    input::{Findings, Object, Patch, endpoint_filter},
    operations::MAX_DESCRIPTION,
};

/// Of the key that a `whsec_` secret encodes.
const MIN_KEY_BYTES: usize = 16;

/// `current` is `None` for a new endpoint. A `url` that is unchanged must have been left out.
pub(super) async fn fields(
    app: &App,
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
    let mut patterns = fields.patterns_after(current, &app.config());
    if fields.format_after(current, &app.config()) == Format::Tracker {
        patterns = tracker::types(&patterns);
    }
    endpoint_filter::check(
        &mut findings,
        fields.filter.value(),
        current_filter,
        &patterns,
    );
    if let Some(signatures) = fields.signatures.value() {
        findings.require(
            Signature::are_a_choice(signatures),
            "signatures",
            "must name at least one, and none twice",
        );
    }
    if let Some(Object(header)) = fields.auth_header.value() {
        auth_header(&mut findings, header, &app.config().brand);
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
            &app.config(),
            &*app.catalog().await?,
        ),
    }
    if let Some(url) = fields.url.value()
        && let Err(why) = destination(app, url.trim()).await?
    {
        findings.add("url", why);
    }
    findings.finish()
}

fn subscriptions(
    findings: &mut Findings,
    fields: &EndpointFields,
    current: Option<&Endpoint>,
    config: &Config,
    catalog: &Catalog,
) {
    let is_tracker = fields.format_after(current, config) == Format::Tracker;
    let named = fields.resource_id.value().or(fields.mailbox_id.value());
    let of_resource = current.map_or(named.is_some(), |current| current.resource_id.is_some());
    // The tracker format reads patterns its own way, so a change to or from it makes them all new.
    let checked = current.filter(|current| (current.format == Format::Tracker) == is_tracker);
    for pattern in fields.patterns_after(current, config) {
        if checked.is_some_and(|current| current.event_types.contains(&pattern)) {
            continue;
        }
        if is_tracker && tracker::types(std::slice::from_ref(&pattern)).is_empty() {
            let four =
                Vec::from_iter(TrackerEvent::ALL.iter().map(|event| event.name())).join(", ");
            findings.add(
                "eventTypes",
                format!("`{pattern}` cannot go out in the tracker format, which has only {four}"),
            );
        } else if let Err(why) = catalog.check_subscription(
            &if is_tracker {
                tracker::with_prefix(&pattern)
            } else {
                pattern
            },
            of_resource,
        ) {
            findings.add("eventTypes", why);
        }
    }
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

async fn destination(app: &App, url: &str) -> Result<Result<(), String>> {
    if masking::is_masked(url) {
        return Ok(Err(format!(
            "has {} in place of a secret part; give the whole URL",
            masking::MASK
        )));
    }
    let host = match Destination::parse(url, &app.config().addresses) {
        Ok(destination) => destination.origin.host,
        Err(why) => return Ok(Err(why.to_string())),
    };
    match app.egress.addresses(&host).await {
        Err(failure) if failure.is_shortage => Err(Error::SHORTAGE),
        found => Ok(found
            .map(drop)
            .map_err(|failure| format!("cannot be used. {}", failure.message))),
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
        Some(parsed) if egress::is_reserved_header(&parsed, brand) => {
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
