//! The server's settings. Each comes from a flag, else the environment, else the file, else what
//! the installation has stored, else the preset, else its default. The two secrets come from the
//! environment alone.
//!
//! This module only works out values. [`startup`](crate::startup) stores them, and
//! follows other nodes.

mod given;
mod layer;
mod origins;
mod preset;
mod secrets;
mod shared;
mod values;

use std::{
    net::SocketAddr,
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tidings_engine::{Time, address::AddressPolicy};
use tidings_pipeline::settings::Settings;
use tidings_store::{Location, PostgresUrl, StoredSettings};
use tidings_transport::TransportSettings;
use url::{Host, Url};

use crate::data_dir::DataDir;

pub(crate) use given::{Given, flag};
pub use layer::Layer;
pub(crate) use origins::{Origin, Setting, shown};
pub use preset::Preset;
pub use secrets::Secrets;
pub(crate) use secrets::secret;
pub(crate) use shared::{complete, defaulted, resolve};
pub(crate) use values::{Period, duration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

/// This node's own settings, and through `Deref` those of the installation.
#[derive(Clone)]
pub struct Config {
    pub(crate) given: Arc<Given>,
    pub listen: SocketAddr,
    pub public_url: Option<String>,
    pub data_dir: PathBuf,
    pub database_url: Option<PostgresUrl>,
    pub outbox_url: Option<PostgresUrl>,
    pub log_format: LogFormat,
    pub transport: TransportSettings,
    pub embed_origins: Vec<String>,
    pub dev: bool,
    pub(crate) shared: Settings,
}

impl Deref for Config {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.shared
    }
}

impl Config {
    /// The settings as they would be on a new store. `arguments` holds the flags and the
    /// environment.
    pub fn load(arguments: Layer, file: Option<&Path>) -> Result<Self> {
        let given = Given::read(arguments, file)?;
        let layer = given.merged.clone();
        let stored = StoredSettings {
            values: layer.values_to_store(),
            ..StoredSettings::default()
        };
        let shared = resolve(stored, Time::EPOCH)?;

        let dev = layer.dev.unwrap_or(false);
        let mut allowed: Vec<ipnet::IpNet> = layer
            .allow_network
            .iter()
            .flatten()
            .map(|network| network.0)
            .collect();
        if dev {
            allowed.extend::<[ipnet::IpNet; 2]>(["127.0.0.0/8".parse()?, "::1/128".parse()?]);
        }
        if let Some(url) = &layer.public_url {
            let scheme = Url::parse(url).map(|url| url.scheme().to_owned());
            ensure!(
                matches!(scheme.as_deref(), Ok("http" | "https")),
                "--public-url must be an http:// or https:// URL"
            );
        }
        let database_url = layer.database_url.map(|url| url.expose_secret().parse());
        let outbox_url = layer.outbox_url.map(|url| url.expose_secret().parse());
        let proxy = layer
            .proxy
            .map(|url| url.expose_secret().parse().map(Arc::new));

        Ok(Self {
            given: given.into(),
            listen: layer.listen.unwrap_or(([127, 0, 0, 1], 8484).into()),
            public_url: layer.public_url.map(|url| url.trim_end_matches('/').into()),
            data_dir: layer.data_dir.unwrap_or("./tidings-data".into()),
            database_url: database_url.transpose().context("--database-url")?,
            outbox_url: outbox_url.transpose().context("--outbox-url")?,
            log_format: layer.log_format.unwrap_or(LogFormat::Text),
            transport: TransportSettings {
                addresses: AddressPolicy {
                    allowed,
                    allow_http: dev || layer.allow_http.unwrap_or(false),
                },
                ca_file: layer.ca_file,
                proxy: proxy.transpose().context("--proxy")?,
            },
            embed_origins: layer
                .embed_origin
                .into_iter()
                .flatten()
                .map(|origin| origin.0)
                .collect(),
            dev,
            shared,
        })
    }

    /// This node's own settings, with the installation's as they are in force at `now`.
    pub(crate) fn with_stored(&self, stored: StoredSettings, now: Time) -> Result<Self> {
        Ok(Self {
            shared: resolve(stored, now)?,
            ..self.clone()
        })
    }

    pub(crate) fn store_location(&self) -> Location {
        match &self.database_url {
            Some(url) => Location::Postgres(url.clone().into()),
            None => Location::File(DataDir::database(&self.data_dir)),
        }
    }

    /// For messages. The data directory's path is absolute, since a relative one hides a wrong
    /// working directory.
    pub(crate) fn store_name(&self) -> String {
        match &self.database_url {
            Some(url) => url.to_string(),
            None => std::path::absolute(&self.data_dir)
                .as_ref()
                .unwrap_or(&self.data_dir)
                .display()
                .to_string(),
        }
    }

    /// `--dev` lets every customer reach this machine's own ports, so it is refused where others
    /// can come in.
    pub(crate) fn check_dev(&self) -> Result<()> {
        if !self.dev {
            return Ok(());
        }
        let exposed = if !self.listen.ip().to_canonical().is_loopback() {
            "--listen"
        } else if self
            .public_url
            .as_deref()
            .is_some_and(|url| !is_loopback(url))
        {
            "--public-url"
        } else {
            return Ok(());
        };
        bail!(
            "--dev is only for a server on loopback, and {exposed} is not. Give those of its parts that you need: \
             --allow-http, and --allow-network with your receivers' range (--dev allows 127.0.0.0/8 and ::1). \
             `tidings organizations create demo` makes its organization"
        )
    }
}

fn is_loopback(url: &str) -> bool {
    match Url::parse(url).ok().as_ref().and_then(Url::host) {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        None => false,
    }
}
