//! Reads the secrets that commands need. They come from environment variables and never from flags,
//! because other users of the machine can read a process's flags.

use anyhow::{Result, ensure};
use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};

use super::exit::usage_error;
use crate::config;

pub const KEY: &str = "TIDINGS_KEY";
pub const OPERATOR_KEY: &str = "TIDINGS_OPERATOR_KEY";
pub const SIGNING_SECRET: &str = "TIDINGS_SIGNING_SECRET";
pub const PRIVATE_KEY: &str = "TIDINGS_PRIVATE_KEY";
pub const AUTH_HEADER_VALUE: &str = "TIDINGS_AUTH_HEADER_VALUE";

/// Reads the variable `name`, or the file that `{name}_FILE` names. Every failure is a usage error.
pub fn optional(name: &str) -> Result<Option<SecretString>> {
    read(name).map_err(usage_error)
}

/// Like [`optional`], but a secret that is not set is a usage error too.
pub fn required(name: &str) -> Result<SecretString> {
    optional(name)?.ok_or_else(|| usage_error(format!("set {name} or {name}_FILE")))
}

fn read(name: &str) -> Result<Option<SecretString>> {
    let Some(secret) = config::secret_from_environment(name)? else {
        return Ok(None);
    };
    // An empty secret does not count as unset, so that a script whose look-up gave nothing does not
    // fall back to a more powerful key.
    ensure!(!secret.expose_secret().is_empty(), "{name} is empty");
    Ok(Some(secret))
}

/// Makes a sensitive header value of `text`. An error calls it `label`, and does not quote it.
pub fn header_value(label: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| usage_error(format!("{label} must be one line of text")))?;
    value.set_sensitive(true);
    Ok(value)
}
