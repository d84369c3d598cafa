//! Each setting's value and where it came from, for the start-up message and `tidings config`.

use std::fmt;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Config, Layer, LogFormat, complete};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Flag,
    Variable,
    File,
    Stored,
    Preset,
    Default,
}

impl Origin {
    /// The first one that has a value decides.
    pub const ALL: [Self; 6] = [
        Self::Flag,
        Self::Variable,
        Self::File,
        Self::Stored,
        Self::Preset,
        Self::Default,
    ];
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flag => "flag",
            Self::Variable => "variable",
            Self::File => "file",
            Self::Stored => "stored",
            Self::Preset => "preset",
            Self::Default => "default",
        })
    }
}

pub struct Setting {
    /// As its flag has it, without the leading dashes.
    pub name: String,
    /// With no secret.
    pub value: String,
    pub origin: Origin,
}

/// A value as its flag would give it.
pub fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if !items.is_empty() => {
            Vec::from_iter(items.iter().map(shown)).join(",")
        }
        Value::Array(_) | Value::Null => "none".into(),
        other => other.to_string(),
    }
}

impl Config {
    /// The node's own settings, and then the installation's.
    pub(crate) fn settings(&self) -> Result<Vec<Setting>> {
        let shared = complete(&self.stored.values)?.values_to_store();
        let shared = Layer::STORED
            .iter()
            .map(|&name| (name, json!(shared.get(name))));
        let of_preset = complete(&self.stored.values)?
            .preset
            .map(|preset| preset.layer().names())
            .unwrap_or_default();
        let describe = |(name, value): (&str, Value)| Setting {
            name: name.replace('_', "-"),
            value: shown(&value),
            origin: self.origin(name, &of_preset),
        };
        Ok(self
            .own_values()
            .into_iter()
            .chain(shared)
            .map(describe)
            .collect())
    }

    fn origin(&self, name: &str, of_preset: &[&str]) -> Origin {
        let arguments = &self.given.arguments;
        if arguments.from_environment.contains(&name) {
            Origin::Variable
        } else if arguments.names().contains(&name) {
            Origin::Flag
        } else if self.given.gives(name) {
            Origin::File
        } else if self.dev && name.starts_with("allow_") {
            self.origin("dev", of_preset)
        } else if self.stored.values.contains_key(name) {
            Origin::Stored
        } else if of_preset.contains(&name) {
            Origin::Preset
        } else {
            Origin::Default
        }
    }

    fn own_values(&self) -> [(&'static str, Value); 12] {
        let networks = self
            .transport
            .addresses
            .allowed
            .iter()
            .map(ToString::to_string);
        [
            ("listen", json!(self.listen)),
            ("public_url", json!(self.public_url)),
            ("data_dir", json!(self.data_dir.display().to_string())),
            (
                "database_url",
                json!(self.database_url.as_ref().map(ToString::to_string)),
            ),
            (
                "outbox_url",
                json!(self.outbox_url.as_ref().map(ToString::to_string)),
            ),
            (
                "log_format",
                json!(if self.log_format == LogFormat::Json {
                    "json"
                } else {
                    "text"
                }),
            ),
            ("allow_network", Value::from_iter(networks)),
            ("allow_http", json!(self.transport.addresses.allow_http)),
            (
                "ca_file",
                json!(
                    self.transport
                        .ca_file
                        .as_ref()
                        .map(|path| path.display().to_string())
                ),
            ),
            (
                "proxy",
                json!(
                    self.transport
                        .proxy
                        .as_ref()
                        .map(|proxy| proxy.authority.to_string())
                ),
            ),
            ("embed_origin", json!(self.embed_origins)),
            ("dev", json!(self.dev)),
        ]
    }
}
