//! The settings that belong to the installation, which all its nodes share.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::tz::TimeZone;
use serde_json::{Map, Value};
use tidings_engine::{
    Format, PlanId, RetryPolicy, Signature, Time, health::HealthRules, routing::EventType, tracker,
};
use tidings_store::StoredSettings;

use super::{Layer, Preset, given::flag};
use crate::{egress::Branding, input::Findings};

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

#[derive(Clone)]
pub struct SharedSettings {
    /// What these were made from.
    pub stored: StoredSettings,
    pub preset: Option<Preset>,
    /// What deleting goes by. For a day after a retention was shortened, that is still the longer
    /// one.
    pub retention: Duration,
    pub audit_retention: Duration,
    pub brand: String,
    pub(crate) branding: Arc<Branding>,
    pub key_prefix: String,
    pub resource_name: Arc<str>,
    pub resource_created: EventType,
    pub resource_deleted: EventType,
    pub source: String,
    pub time_zone: TimeZone,
    pub strict_catalog: bool,
    pub default_format: Format,
    pub default_signatures: Vec<Signature>,
    pub retry: RetryPolicy,
    pub health: HealthRules,
    pub default_plan: Option<PlanId>,
}

/// The stored `values`, over their preset, over the defaults.
pub(crate) fn complete(values: &Map<String, Value>) -> Result<Layer> {
    let mut layer = Layer::from_stored(values).context("the stored settings cannot be read")?;
    if let Some(preset) = layer.preset {
        layer = layer.over(preset.layer());
    }
    Ok(layer.over(toml::from_str(DEFAULTS)?))
}

impl SharedSettings {
    pub(super) fn new(stored: StoredSettings, now: Time) -> Result<Self> {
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
        let time_zone = TimeZone::get(&zone).map_err(|_| {
            anyhow!("--time-zone: `{zone}` is not an IANA zone such as Europe/Warsaw")
        })?;
        let default_signatures = defaulted(layer.default_signatures);
        ensure!(
            Signature::are_a_choice(&default_signatures),
            "--default-signatures must name at least one, and none twice"
        );
        let in_force = |name: &str, asked: Duration| match stored.graces.get(name) {
            Some(grace) if now < grace.end() => Duration::from_millis(grace.retention_ms),
            _ => asked,
        };

        Ok(Self {
            preset: layer.preset,
            retention: in_force("retention", defaulted(layer.retention).0),
            audit_retention: in_force("audit_retention", defaulted(layer.audit_retention).0),
            branding: Branding::new(&brand)?.into(),
            brand,
            key_prefix: word("key_prefix", defaulted(layer.key_prefix))?,
            resource_created: format!("{resource_name}_created").parse()?,
            resource_deleted: format!("{resource_name}_deleted").parse()?,
            resource_name: resource_name.into(),
            source,
            time_zone,
            strict_catalog: defaulted(layer.strict_catalog),
            default_format: defaulted(layer.default_format),
            default_signatures,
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

    /// For an endpoint that names none.
    pub fn signatures_for(&self, format: Format) -> Vec<Signature> {
        if format == Format::Tracker {
            tracker::SIGNATURES.into()
        } else {
            self.default_signatures.clone()
        }
    }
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
