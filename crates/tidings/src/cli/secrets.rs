//! The client's secrets. They come from the environment and never from a flag, which other users of
//! the machine can read.

use anyhow::{Result, ensure};
use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};

use super::exit::usage;
use crate::config;

pub const KEY: &str = "TIDINGS_KEY";
pub const OPERATOR_KEY: &str = "TIDINGS_OPERATOR_KEY";
pub const SIGNING_SECRET: &str = "TIDINGS_SIGNING_SECRET";
pub const PRIVATE_KEY: &str = "TIDINGS_PRIVATE_KEY";
pub const AUTH_HEADER_VALUE: &str = "TIDINGS_AUTH_HEADER_VALUE";

pub fn optional(name: &str) -> Result<Option<SecretString>> {
    read(name).map_err(usage)
}

pub fn required(name: &str) -> Result<SecretString> {
    optional(name)?.ok_or_else(|| usage(format!("set {name} or {name}_FILE")))
}

fn read(name: &str) -> Result<Option<SecretString>> {
    let Some(secret) = config::secret(name)? else {
        return Ok(None);
    };
    // A script whose look-up gave nothing must not go on with another, mightier key.
    ensure!(!secret.expose_secret().is_empty(), "{name} is empty");
    Ok(Some(secret))
}

/// `what` names the text in an error.
pub fn header_value(what: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| usage(format!("{what} must be one line of text")))?;
    value.set_sensitive(true);
    Ok(value)
}
