//! The settings that belong to the installation, which all its nodes share.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::tz::TimeZone;
use serde_json::{Map, Value};
use tidings_engine::{RetryPolicy, Time, health::HealthRules};
use tidings_events::{catalog::CatalogSettings, draft::EventDefaults, error::Findings};
use tidings_pipeline::settings::Settings;
use tidings_store::StoredSettings;
use tidings_transport::{Branding, schemes};

use super::{Layer, Preset, given::flag};

/// Only the preset and the default plan have none.
const DEFAULTS: &str = r#"
    retention = "30d"
    audit_retention = "365d"
    brand = "Tidings"
    key_prefix = "tdn_"
    resource_name = "resource"
    source = "urn:tidings"
    time_zone = "UTC"
    strict_catalog = false
    default_format = "standard"
    default_signatures = ["standard"]
    retry_delays = ["30s", "2m", "10m", "30m"]
    timeout = "15s"
    honor_retry_after = true
    auto_disable = true
"#;

const ENVELOPE_KEYS: &[&str] = &[
    "id",
    "type",
    "occurredAt",
    "organization",
    "actor",
    "data",
    "dataBase64",
];

/// The stored `values`, over their preset, over the defaults.
pub(crate) fn complete(values: &Map<String, Value>) -> Result<Layer> {
    let mut layer = Layer::from_stored(values).context("the stored settings cannot be read")?;
    if let Some(preset) = layer.preset {
        layer = layer.over(preset.layer());
    }
    Ok(layer.over(toml::from_str(DEFAULTS)?))
}

/// The settings that the stored values give at `now`.
pub(crate) fn resolve(stored: StoredSettings, now: Time) -> Result<Settings> {
    let layer = complete(&stored.values)?;
    let brand = word("brand", defaulted(layer.brand))?;
    let resource_name = word("resource_name", defaulted(layer.resource_name))?;
    ensure!(
        !ENVELOPE_KEYS.contains(&&*resource_name),
        "--resource-name: the envelope already has `{resource_name}`"
    );
    let source = defaulted(layer.source);
    let mut findings = Findings::default();
    findings.source("--source", Some(&source));
    findings.finish()?;
    let zone = defaulted(layer.time_zone);
    let time_zone = TimeZone::get(&zone)
        .map_err(|_| anyhow!("--time-zone: `{zone}` is not an IANA zone such as Europe/Warsaw"))?;
    let default_signatures = defaulted(layer.default_signatures);
    ensure!(
        schemes::are_valid_choice(&default_signatures),
        "--default-signatures must name at least one, and none twice"
    );
    let in_force = |name: &str, asked: Duration| match stored.graces.get(name) {
        Some(grace) if now < grace.end() => Duration::from_millis(grace.retention_ms),
        _ => asked,
    };

    Ok(Settings {
        auth_header_follows_url: layer.preset == Some(Preset::Broodnet),
        retention: in_force("retention", defaulted(layer.retention).0),
        audit_retention: in_force("audit_retention", defaulted(layer.audit_retention).0),
        branding: Branding::new(&brand)?.into(),
        brand,
        key_prefix: word("key_prefix", defaulted(layer.key_prefix))?,
        catalog: CatalogSettings {
            is_strict: defaulted(layer.strict_catalog),
            resource_created: format!("{resource_name}_created").parse()?,
            resource_deleted: format!("{resource_name}_deleted").parse()?,
        },
        event_defaults: EventDefaults {
            source,
            resource_name: resource_name.into(),
            time_zone,
        },
        default_format: defaulted(layer.default_format),
        default_schemes: default_signatures,
        retry: RetryPolicy {
            delays: defaulted(layer.retry_delays)
                .iter()
                .map(|delay| delay.0)
                .collect(),
            timeout: defaulted(layer.timeout).0,
        },
        health: HealthRules {
            honor_retry_after: defaulted(layer.honor_retry_after),
            auto_disable: defaulted(layer.auto_disable),
        },
        default_plan: layer.default_plan,
        stored,
    })
}

/// A setting of a [`complete`] layer.
pub(crate) fn defaulted<T>(setting: Option<T>) -> T {
    setting.expect("the setting has a default")
}

/// A setting that becomes part of a header's name, a key or an event type.
fn word(name: &str, value: String) -> Result<String> {
    let plain = value
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    ensure!(
        plain && (1..=64).contains(&value.len()),
        "{} must be 1 to 64 letters, digits, _ or -",
        flag(name)
    );
    Ok(value)
}
