//! The client's secrets. They come from the environment and never from a flag, which other users of the machine can read.

use std::env;

use anyhow::{Context, Result, bail, ensure};
use http::HeaderValue;
use secrecy::{ExposeSecret, SecretString};

use super::exit::usage;
use crate::data_dir::read_secret;

pub const KEY: &str = "TIDINGS_KEY";
pub const OPERATOR_KEY: &str = "TIDINGS_OPERATOR_KEY";
pub const SIGNING_SECRET: &str = "TIDINGS_SIGNING_SECRET";
pub const PRIVATE_KEY: &str = "TIDINGS_PRIVATE_KEY";
pub const AUTH_HEADER_VALUE: &str = "TIDINGS_AUTH_HEADER_VALUE";

/// From the variable, or from the file that its `_FILE` form names.
pub fn optional(name: &str) -> Result<Option<SecretString>> {
    read(name).map_err(usage)
}

pub fn required(name: &str) -> Result<SecretString> {
    optional(name)?.ok_or_else(|| usage(format!("set {name} or {name}_FILE")))
}

fn read(name: &str) -> Result<Option<SecretString>> {
    let secret = match (env::var_os(name), env::var_os(format!("{name}_FILE"))) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => bail!("set {name} or {name}_FILE, not both"),
        (None, Some(path)) => read_secret(path.as_ref()).with_context(|| format!("{name}_FILE"))?,
        (Some(value), None) => value.to_str().with_context(|| format!("{name} is not text"))?.trim().into(),
    };
    // A script whose look-up gave nothing must not go on with another, mightier key.
    ensure!(!secret.expose_secret().is_empty(), "{name} is empty");
    Ok(Some(secret))
}

/// `what` names the text in an error.
pub fn header_value(what: &str, text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text).map_err(|_| usage(format!("{what} must be one line of text")))?;
    value.set_sensitive(true);
    Ok(value)
}
