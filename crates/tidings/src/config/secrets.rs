//! The operator key and the master key, which come from the environment alone.

use std::env;

use anyhow::{Context, Result, bail};
use secrecy::SecretString;

use crate::data_dir::read_secret;

/// The keys that the environment gives. A key that is `None` is generated into the data directory.
#[derive(Clone, Default)]
pub struct Secrets {
    pub operator_key: Option<SecretString>,
    pub master_key: Option<SecretString>,
}

impl Secrets {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            operator_key: secret_from_environment("TIDINGS_OPERATOR_KEY")?,
            master_key: secret_from_environment("TIDINGS_MASTER_KEY")?,
        })
    }
}

/// Reads a secret from the environment variable `name`, or from the file that `{name}_FILE` names.
pub(crate) fn secret_from_environment(name: &str) -> Result<Option<SecretString>> {
    let file_variable = format!("{name}_FILE");
    match (env::var_os(name), env::var_os(&file_variable)) {
        (None, None) => Ok(None),
        (Some(value), None) => {
            let Some(text) = value.to_str() else {
                bail!("{name} is not text");
            };
            Ok(Some(text.trim().into()))
        }
        (None, Some(path)) => {
            let secret = read_secret(path.as_ref()).context(file_variable)?;
            Ok(Some(secret))
        }
        (Some(_), Some(_)) => bail!("set {name} or {file_variable}, not both"),
    }
}
