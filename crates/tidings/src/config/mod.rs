//! The server's settings. Each comes from a flag, else the environment, else the file, else the preset, else its
//! default. The two secrets come from the environment alone.

mod current;
mod layer;
pub(crate) mod tables;
mod values;

use std::{
    collections::BTreeMap,
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub(crate) use current::CurrentConfig;
use jiff::tz::TimeZone;
pub use layer::Layer;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tables::{EventTypeTable, PlanTable};
use tidings_engine::{
    Format, PlanId, RetryPolicy, Signature, address::AddressPolicy, health::HealthRules, routing::EventType, tracker,
};
use tidings_store::PostgresUrl;
pub(crate) use values::duration;

use crate::{
    data_dir::read_secret,
    egress::{Branding, Proxy},
    input::Findings,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    Broodnet,
    Skribly,
}

impl Preset {
    pub fn text(self) -> String {
        match self {
            Self::Broodnet => include_str!("../../presets/broodnet.toml").into(),
            // Three schemas have the same issue in them, and neither TOML nor a schema can refer to another's part.
            Self::Skribly => include_str!("../../presets/skribly.toml")
                .replace("@issue", include_str!("../../presets/skribly-issue.json").trim_end()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone)]
pub struct Config {
    pub listen: SocketAddr,
    pub public_url: Option<String>,
    pub data_dir: PathBuf,
    pub database_url: Option<PostgresUrl>,
    pub outbox_url: Option<PostgresUrl>,
    pub log_format: LogFormat,
    pub addresses: AddressPolicy,
    pub ca_file: Option<PathBuf>,
    pub proxy: Option<Arc<Proxy>>,
    pub embed_origins: Vec<String>,
    pub dev: bool,
    pub preset: Option<Preset>,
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
    pub event_types: BTreeMap<EventType, EventTypeTable>,
    pub plans: BTreeMap<PlanId, PlanTable>,
}

const ENVELOPE_KEYS: &[&str] = &["id", "type", "occurredAt", "organization", "actor", "data", "dataBase64"];

impl Config {
    /// For an endpoint that names none.
    pub fn signatures_for(&self, format: Format) -> Vec<Signature> {
        if format == Format::Tracker { tracker::SIGNATURES.into() } else { self.default_signatures.clone() }
    }

    /// `given` holds the flags and the environment.
    pub fn load(given: Layer, file: Option<&Path>) -> Result<Self> {
        let mut layer = given;
        if let Some(path) = file {
            let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
            layer = layer.over(read_layer(&text).with_context(|| format!("in {}", path.display()))?);
        }
        if let Some(preset) = layer.preset {
            layer = layer.over(toml::from_str(&preset.text())?);
        }
        Self::resolve(layer)
    }

    fn resolve(layer: Layer) -> Result<Self> {
        let dev = layer.dev.unwrap_or(false);
        let mut allowed: Vec<ipnet::IpNet> = layer.allow_network.iter().flatten().map(|network| network.0).collect();
        if dev {
            allowed.extend::<[ipnet::IpNet; 2]>(["127.0.0.0/8".parse()?, "::1/128".parse()?]);
        }
        let delays = match layer.retry_delays {
            Some(delays) => delays.iter().map(|delay| delay.0).collect(),
            None => [30, 120, 600, 1800].map(Duration::from_secs).to_vec(),
        };
        let resource_name = word("resource-name", layer.resource_name, "resource")?;
        ensure!(
            !ENVELOPE_KEYS.contains(&&*resource_name),
            "--resource-name: the envelope already has `{resource_name}`"
        );
        let source = layer.source.unwrap_or("urn:tidings".into());
        let mut findings = Findings::default();
        findings.source("--source", Some(&source));
        findings.finish()?;
        let zone = layer.time_zone.as_deref().unwrap_or("UTC");
        let time_zone = TimeZone::get(zone)
            .map_err(|_| anyhow!("--time-zone: `{zone}` is not an IANA zone such as Europe/Warsaw"))?;
        if let Some(url) = &layer.public_url {
            let scheme = url::Url::parse(url).map(|url| url.scheme().to_owned());
            ensure!(
                matches!(scheme.as_deref(), Ok("http" | "https")),
                "--public-url must be an http:// or https:// URL"
            );
        }
        let brand = word("brand", layer.brand, "Tidings")?;
        let default_signatures = layer.default_signatures.unwrap_or(vec![Signature::Standard]);
        ensure!(
            Signature::are_a_choice(&default_signatures),
            "--default-signatures must name at least one, and none twice"
        );

        Ok(Self {
            listen: layer.listen.unwrap_or(([127, 0, 0, 1], 8484).into()),
            public_url: layer.public_url.map(|url| url.trim_end_matches('/').into()),
            data_dir: layer.data_dir.unwrap_or("./tidings-data".into()),
            database_url: layer
                .database_url
                .map(|url| url.expose_secret().parse())
                .transpose()
                .context("--database-url")?,
            outbox_url: layer.outbox_url.map(|url| url.expose_secret().parse()).transpose().context("--outbox-url")?,
            log_format: layer.log_format.unwrap_or(LogFormat::Text),
            addresses: AddressPolicy { allowed, allow_http: dev || layer.allow_http.unwrap_or(false) },
            ca_file: layer.ca_file,
            proxy: layer.proxy.map(|url| url.expose_secret().parse().map(Arc::new)).transpose().context("--proxy")?,
            embed_origins: layer.embed_origin.into_iter().flatten().map(|origin| origin.0).collect(),
            dev,
            preset: layer.preset,
            retention: layer.retention.map_or(Duration::from_secs(30 * 86_400), |period| period.0),
            audit_retention: layer.audit_retention.map_or(Duration::from_secs(365 * 86_400), |period| period.0),
            branding: Branding::new(&brand)?.into(),
            brand,
            key_prefix: word("key-prefix", layer.key_prefix, "tdn_")?,
            resource_created: format!("{resource_name}_created").parse()?,
            resource_deleted: format!("{resource_name}_deleted").parse()?,
            resource_name: resource_name.into(),
            source,
            time_zone,
            strict_catalog: layer.strict_catalog.unwrap_or(false),
            default_format: layer.default_format.unwrap_or(Format::Standard),
            default_signatures,
            retry: RetryPolicy { delays, timeout: layer.timeout.map_or(Duration::from_secs(15), |period| period.0) },
            health: HealthRules {
                honor_retry_after: layer.honor_retry_after.unwrap_or(true),
                auto_disable: layer.auto_disable.unwrap_or(true),
            },
            default_plan: layer.default_plan,
            event_types: layer.event_types,
            plans: layer.plans,
        })
    }
}

/// An error names the line and does not quote it, since it may hold a password.
fn read_layer(text: &str) -> Result<Layer> {
    toml::from_str(text).map_err(|mut error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)].split('\n').count();
        error.set_input(None);
        anyhow!("line {line}: {}", error.to_string().trim().replace('\n', " "))
    })
}

/// A setting that becomes part of a header's name, a key or an event type.
fn word(flag: &str, value: Option<String>, default: &str) -> Result<String> {
    let value = value.unwrap_or(default.into());
    let plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    ensure!(plain && (1..=64).contains(&value.len()), "--{flag} must be 1 to 64 letters, digits, _ or -");
    Ok(value)
}

/// One that is `None` is generated into the data directory.
#[derive(Clone, Default)]
pub struct Secrets {
    pub operator_key: Option<SecretString>,
    pub master_key: Option<SecretString>,
}

impl Secrets {
    pub fn from_environment() -> Result<Self> {
        Ok(Self { operator_key: secret("TIDINGS_OPERATOR_KEY")?, master_key: secret("TIDINGS_MASTER_KEY")? })
    }
}

/// From the variable, or from the file that its `_FILE` form names.
pub(crate) fn secret(name: &str) -> Result<Option<SecretString>> {
    match (env::var_os(name), env::var_os(format!("{name}_FILE"))) {
        (None, None) => Ok(None),
        (Some(value), None) => Ok(Some(value.to_str().ok_or_else(|| anyhow!("{name} is not text"))?.trim().into())),
        (None, Some(path)) => read_secret(path.as_ref()).with_context(|| format!("{name}_FILE")).map(Some),
        (Some(_), Some(_)) => bail!("set {name} or {name}_FILE, not both"),
    }
}
