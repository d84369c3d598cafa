//! The settings that this start of the server was given: its flags, its environment variables and
//! its configuration file.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value, json};
use tidings_operations::tables::Tables;

use super::Layer;
use crate::input::file;

pub struct GivenSettings {
    /// The flags and the environment.
    pub(super) arguments: Layer,
    /// The flags and the environment, merged over the file.
    pub(super) merged: Layer,
    has_file: bool,
    /// The stored settings that `--forget` removes.
    names_to_forget: Vec<String>,
}

impl GivenSettings {
    pub(super) fn read(arguments: Layer, config_file: Option<&Path>) -> Result<Self> {
        let mut merged = arguments.clone();
        if let Some(path) = config_file {
            let text = file::read_text(path)?;
            let from_file = parse_file(&text).with_context(|| format!("in {}", path.display()))?;
            merged = merged.over(from_file);
        }

        let mut names_to_forget = Vec::new();
        for written in merged.forget.iter().flatten() {
            names_to_forget.push(parse_name_to_forget(written, &merged)?);
        }

        Ok(Self {
            arguments,
            merged,
            has_file: config_file.is_some(),
            names_to_forget,
        })
    }

    /// Whether this start was given the setting `name`.
    pub fn has(&self, name: &str) -> bool {
        self.merged.names().contains(&name)
    }

    /// Whether a shorter retention applies at once, with no grace period.
    pub fn shortens_now(&self) -> bool {
        self.merged.shorten_now.unwrap_or(false)
    }

    /// Returns the `stored` values as this start leaves them: without those that it forgets, and
    /// with those that it was given.
    pub fn applied_to(&self, stored: &Map<String, Value>) -> Map<String, Value> {
        let mut values = stored.clone();
        values.retain(|name, _| !self.names_to_forget.contains(name));
        values.extend(self.merged.values_to_store());
        values
    }

    /// Returns all that this start asks of the stored settings, by which to compare it with others.
    pub fn requested_changes(&self) -> Value {
        let values = self.merged.values_to_store();
        json!([values, self.names_to_forget, self.shortens_now()])
    }

    /// Returns the file's event types and plans. With no file it returns `None`, and those of the
    /// last file stay as they are.
    pub fn tables(&self) -> Option<Tables> {
        let tables = self.merged.tables();
        (self.has_file || !tables.is_empty()).then_some(tables)
    }
}

/// Returns a setting's flag, such as `--audit-retention` for `audit_retention`.
pub fn flag_name(setting: &str) -> String {
    format!("--{}", setting.replace('_', "-"))
}

/// Checks a value of `--forget`, and returns the setting's name. It may be written as a flag or as
/// a key of the file.
fn parse_name_to_forget(written: &str, given: &Layer) -> Result<String> {
    let name = written.trim().trim_start_matches('-').replace('-', "_");
    ensure!(
        Layer::STORED.contains(&name.as_str()),
        "--forget: `{written}` is not a setting that is stored. Those are {}",
        Layer::STORED.join(", ").replace('_', "-")
    );
    ensure!(
        !given.names().contains(&name.as_str()),
        "--forget: this start also gives {}, as a flag, a variable or in its file, \
         which would store it again",
        flag_name(&name)
    );
    Ok(name)
}

/// Parses a configuration file. An error gives the line's number but does not quote the line, since
/// it may hold a password.
fn parse_file(text: &str) -> Result<Layer> {
    toml::from_str(text).map_err(|mut error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text[..offset].split('\n').count();

        error.set_input(None);
        let message = error.to_string().trim().replace('\n', " ");
        let hint = file::hint_for_line(text, line).unwrap_or_default();
        anyhow!("line {line}: {message}{hint}")
    })
}
