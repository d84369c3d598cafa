//! The operator key and the master key, which come from the environment alone.

use anyhow::Result;
use secrecy::SecretString;

use crate::input::variable;

/// The keys that the environment gives. A key that is `None` is generated into the data directory.
#[derive(Clone, Default)]
pub struct Secrets {
    pub operator_key: Option<SecretString>,
    pub master_key: Option<SecretString>,
}

impl Secrets {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            operator_key: variable::secret("TIDINGS_OPERATOR_KEY")?,
            master_key: variable::secret("TIDINGS_MASTER_KEY")?,
        })
    }
}
