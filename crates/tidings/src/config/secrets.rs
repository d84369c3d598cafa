//! The two secrets, which come from the environment alone.

use std::env;

use anyhow::{Context, Result, anyhow, bail};
use secrecy::SecretString;

use crate::data_dir::read_secret;

/// One that is `None` is generated into the data directory.
#[derive(Clone, Default)]
pub struct Secrets {
    pub operator_key: Option<SecretString>,
    pub master_key: Option<SecretString>,
}

impl Secrets {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            operator_key: secret("TIDINGS_OPERATOR_KEY")?,
            master_key: secret("TIDINGS_MASTER_KEY")?,
        })
    }
}

/// From the variable, or from the file that its `_FILE` form names.
pub(crate) fn secret(name: &str) -> Result<Option<SecretString>> {
    match (env::var_os(name), env::var_os(format!("{name}_FILE"))) {
        (None, None) => Ok(None),
        (Some(value), None) => Ok(Some(
            value
                .to_str()
                .ok_or_else(|| anyhow!("{name} is not text"))?
                .trim()
                .into(),
        )),
        (None, Some(path)) => read_secret(path.as_ref())
            .with_context(|| format!("{name}_FILE"))
            .map(Some),
        (Some(_), Some(_)) => bail!("set {name} or {name}_FILE, not both"),
    }
}
