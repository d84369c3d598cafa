//! Reads the secrets that commands need. They come from environment variables and never from flags,
//! because other users of the machine can read a process's flags.

use anyhow::Result;
use http::HeaderValue;
use secrecy::SecretString;

use super::exit::usage_error;
use crate::{input::variable, keys};

pub const KEY: &str = "TIDINGS_KEY";
pub const OPERATOR_KEY: &str = "TIDINGS_OPERATOR_KEY";
pub const SIGNING_SECRET: &str = "TIDINGS_SIGNING_SECRET";
pub const PRIVATE_KEY: &str = "TIDINGS_PRIVATE_KEY";
pub const AUTH_HEADER_VALUE: &str = "TIDINGS_AUTH_HEADER_VALUE";
pub const NEW_MASTER_KEY: &str = "TIDINGS_NEW_MASTER_KEY";

/// The variables of all secrets that have no flag.
pub const ALL: [&str; 7] = [
    KEY,
    OPERATOR_KEY,
    SIGNING_SECRET,
    PRIVATE_KEY,
    AUTH_HEADER_VALUE,
    keys::MASTER,
    NEW_MASTER_KEY,
];

/// Reads the variable `name`, or the file that `{name}_FILE` names. Every failure is a usage error.
pub fn optional(name: &str) -> Result<Option<SecretString>> {
    variable::secret(name).map_err(usage_error)
}

/// Like [`optional`], but a secret that is not set is a usage error too.
pub fn required(name: &str) -> Result<SecretString> {
    optional(name)?.ok_or_else(|| usage_error(format!("set {name} or {name}_FILE")))
}

/// Reads the key with which a client calls the API.
pub fn api_key() -> Result<SecretString> {
    if let Some(key) = optional(KEY)? {
        return Ok(key);
    }

    // A script whose look-up of its key gave nothing must not fall back to a more powerful key.
    for name in [KEY, &variable::file_variant(KEY)] {
        if variable::is_empty(name) {
            return Err(usage_error(format!(
                "{name} is empty. Give it a value, or unset it to use {OPERATOR_KEY}"
            )));
        }
    }

    optional(OPERATOR_KEY)?.ok_or_else(|| {
        usage_error(
            "set TIDINGS_KEY, or for a server on this machine \
             TIDINGS_OPERATOR_KEY_FILE=tidings-data/operator.key",
        )
    })
}

/// Makes a sensitive header value of `text`. An error calls it `label`, and does not quote it.
pub fn header_value(label: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::from_bytes(text.as_bytes())
        .map_err(|_| usage_error(format!("{label} must be one line of text")))?;
    value.set_sensitive(true);
    Ok(value)
}
