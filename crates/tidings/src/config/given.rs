//! What a start was given: its flags, its variables and its file.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};
use tidings_operations::tables::Tables;

use super::Layer;

pub struct Given {
    /// The flags and the environment.
    pub(super) arguments: Layer,
    /// Those over the file.
    pub(super) merged: Layer,
    has_file: bool,
    /// The names of the stored settings to remove.
    pub(super) forgotten: Vec<String>,
}

impl Given {
    pub(super) fn read(arguments: Layer, file: Option<&Path>) -> Result<Self> {
        let mut merged = arguments.clone();
        if let Some(path) = file {
            let text = std::fs::read_to_string(path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            merged =
                merged.over(parse_file(&text).with_context(|| format!("in {}", path.display()))?);
        }
        let forgotten = merged
            .forget
            .iter()
            .flatten()
            .map(|name| name_to_forget(name, &merged));
        let forgotten = forgotten.collect::<Result<_>>()?;
        Ok(Self {
            arguments,
            merged,
            has_file: file.is_some(),
            forgotten,
        })
    }

    pub fn gives(&self, name: &str) -> bool {
        self.merged.names().contains(&name)
    }

    pub fn shortens_now(&self) -> bool {
        self.merged.shorten_now.unwrap_or(false)
    }

    /// The stored values as this start leaves them.
    pub fn applied_to(&self, stored: &Map<String, Value>) -> Map<String, Value> {
        let mut values = stored.clone();
        values.retain(|name, _| !self.forgotten.contains(name));
        values.extend(self.merged.values_to_store());
        values
    }

    /// The file's event types and plans. `None` if there is no file, which leaves those of the last
    /// one as they are.
    pub fn tables(&self) -> Option<Tables> {
        let tables = self.merged.tables();
        (self.has_file || !tables.is_empty()).then_some(tables)
    }
}

/// The flag of a setting, such as `--audit-retention`.
pub fn flag(name: &str) -> String {
    format!("--{}", name.replace('_', "-"))
}

/// `written` is the name as a flag or as a key of the file has it.
fn name_to_forget(written: &str, given: &Layer) -> Result<String> {
    let name = written.trim().trim_start_matches('-').replace('-', "_");
    ensure!(
        Layer::STORED.contains(&name.as_str()),
        "--forget: `{written}` is not a setting that is stored. Those are {}",
        Layer::STORED.join(", ").replace('_', "-")
    );
    ensure!(
        !given.names().contains(&name.as_str()),
        "--forget: this start also gives {}, as a flag, a variable or in its file, which would store it again",
        flag(&name)
    );
    Ok(name)
}

/// An error names the line and does not quote it, since it may hold a password.
fn parse_file(text: &str) -> Result<Layer> {
    toml::from_str(text).map_err(|mut error: toml::de::Error| {
        let line = text[..error.span().map_or(0, |span| span.start)]
            .split('\n')
            .count();
        error.set_input(None);
        anyhow!(
            "line {line}: {}",
            error.to_string().trim().replace('\n', " ")
        )
    })
}
