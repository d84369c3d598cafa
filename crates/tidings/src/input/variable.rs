//! Reads environment variables. Every `TIDINGS_` variable of every command is read here.
//!
//! A variable that is empty counts as unset, because that is how Compose and Helm write a setting
//! that was left out. An error names the variable, and never shows its value.

use std::{env, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use secrecy::SecretString;

use super::{
    file,
    stray::{self, Stray},
};

/// No key and no database's URL with a password is shorter than this.
const MIN_SECRET_BYTES: usize = 16;

type Check = fn(&str) -> Result<(), Stray>;

/// Whether the variable is set, but to nothing or to white space.
pub fn is_empty(name: &str) -> bool {
    env::var(name).is_ok_and(|value| stray::trim(&value).is_empty())
}

/// Reads a variable that is neither a secret, a path nor a list.
pub fn plain(name: &str) -> Result<Option<String>> {
    read(name, stray::check_plain)
}

/// Reads the path of a file or a directory.
pub fn path(name: &str) -> Result<Option<String>> {
    let Some(path) = read(name, stray::check_path)? else {
        return Ok(None);
    };

    // If the untrimmed path exists, it may be the one that has the data.
    let untrimmed = env::var(name)?;
    ensure!(
        untrimmed == path || !Path::new(&untrimmed).exists(),
        "{name} has white space around its value, and {untrimmed:?} exists. Remove the white \
         space, from that name too if it is the one that you mean"
    );
    Ok(Some(path))
}

/// Reads a list whose items are separated by commas or line breaks. Empty items are left out, and a
/// list with no items counts as unset.
pub fn list(name: &str) -> Result<Option<Vec<String>>> {
    let Some(text) = read(name, check_list)? else {
        return Ok(None);
    };
    let items: Vec<String> = list_items(&text).map(String::from).collect();
    Ok((!items.is_empty()).then_some(items))
}

fn list_items(text: &str) -> impl Iterator<Item = &str> {
    let items = text.split([',', '\n', '\r']).map(stray::trim);
    items.filter(|item| !item.is_empty())
}

fn check_list(text: &str) -> Result<(), Stray> {
    if text.starts_with('[') {
        return Err(Stray::Brackets);
    }
    list_items(text).try_for_each(stray::check_plain)
}

/// Returns the name of the variable that gives the secret `name` as the path of a file.
pub fn file_variant(name: &str) -> String {
    format!("{name}_FILE")
}

/// Reads a secret from the variable `name`, or from the file that `{name}_FILE` names.
pub fn secret(name: &str) -> Result<Option<SecretString>> {
    read_secret(name, stray::check_secret)
}

/// Like [`secret`], but quotes around the secret are kept as part of it.
pub fn secret_with_any_quotes(name: &str) -> Result<Option<SecretString>> {
    read_secret(name, stray::check_all_but_quotes)
}

fn read_secret(name: &str, check: Check) -> Result<Option<SecretString>> {
    let file_variable = file_variant(name);
    match (read(name, check)?, path(&file_variable)?) {
        (None, None) => Ok(None),
        (Some(value), None) => Ok(Some(value.into())),
        (None, Some(path)) => {
            // The error for a missing file quotes its path, which may be the secret itself.
            let may_be_secret = path.len() >= MIN_SECRET_BYTES && !Path::new(&path).exists();
            ensure!(
                !may_be_secret,
                "{file_variable} names no file that can be read. It takes a path, and {name} \
                 takes the value itself"
            );

            let secret = file::read_checked_secret(path.as_ref(), check).context(file_variable)?;
            Ok(Some(secret))
        }
        (Some(_), Some(_)) => bail!("set {name} or {file_variable}, not both"),
    }
}

/// Returns the variable's value without the white space around it, provided that it passes `check`.
fn read(name: &str, check: Check) -> Result<Option<String>> {
    let Some(value) = env::var_os(name) else {
        return Ok(None);
    };
    let Some(text) = value.to_str() else {
        bail!("{name} is not UTF-8 text");
    };

    let text = stray::trim(text);
    if text.is_empty() {
        return Ok(None);
    }
    check(text).map_err(|stray| anyhow!("{name} {stray}"))?;
    Ok(Some(text.into()))
}
