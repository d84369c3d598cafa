//! Recognizes what a deployment tool leaves in a value when it does not read it as a shell would:
//! quotes, comments, and placeholders that nothing has filled in.
//!
//! Such a value is refused and not repaired, because an earlier start may have used it as it is,
//! and because another program that reads the same variable may take it differently.

use std::path::{self, Path};

const QUOTES: [char; 7] = ['"', '\'', '`', '“', '”', '‘', '’'];
/// Characters that are not white space, but that nobody can see either.
const INVISIBLE: [char; 3] = ['\u{feff}', '\u{200b}', '\u{2060}'];
/// What Go's templates, `jq` and JavaScript print for a value that is missing.
const MISSING_VALUES: [&str; 4] = ["<no value>", "<nil>", "null", "undefined"];

/// What is wrong with a value. A message follows the value's name, and shows no more of the value
/// than its stray characters.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stray {
    #[error(
        "has quotes ({0}) in its value. Remove them: `docker --env-file` and the like pass quotes on"
    )]
    Quotes(char),
    #[error("has the placeholder {0} in its value, which nothing has filled in")]
    Placeholder(&'static str),
    #[error("has a comment (# …) after its value. Move it to a line of its own")]
    Comment,
    #[error("has a line break inside its value, which must be one line of text")]
    LineBreak,
    #[error("has the invisible character {0:?} inside its value")]
    Invisible(char),
    #[error("has brackets ([…]) around its list. Write only the items, separated by commas")]
    Brackets,
    #[error("begins with ~, which only a shell expands. Write the whole path")]
    Tilde,
}

/// Drops the white space and the invisible characters around a value.
pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || INVISIBLE.contains(&c))
}

/// Checks a value that may hold a password. A generated password can have any punctuation, so this
/// refuses only what is very unlikely to come about by chance.
pub fn check_secret(value: &str) -> Result<(), Stray> {
    if let Some(quote) = opening_quote(value)
        && value.ends_with(QUOTES)
    {
        return Err(Stray::Quotes(quote));
    }
    check_all_but_quotes(value)
}

/// Like [`check_secret`], for a caller that deals with quotes itself.
pub fn check_all_but_quotes(value: &str) -> Result<(), Stray> {
    if value.contains(['\n', '\r']) {
        return Err(Stray::LineBreak);
    }
    let is_invisible = |c: &char| c.is_control() || INVISIBLE.contains(c);
    if let Some(character) = value.chars().find(is_invisible) {
        return Err(Stray::Invisible(character));
    }
    if value.contains(" #") {
        return Err(Stray::Comment);
    }
    match find_placeholder(value) {
        Some(placeholder) => Err(Stray::Placeholder(placeholder)),
        None => Ok(()),
    }
}

/// Checks a value that is no secret.
pub fn check_plain(value: &str) -> Result<(), Stray> {
    check_ends_for_quotes(value)?;
    check_all_but_quotes(value)?;

    let begins_name = |text: &str| text.starts_with(|c: char| c.is_ascii_uppercase());
    if value.split('$').skip(1).any(begins_name) {
        return Err(Stray::Placeholder("$NAME"));
    }
    Ok(())
}

/// Checks a path. One that exists may have any name, unless it is in quotes.
pub fn check_path(value: &str) -> Result<(), Stray> {
    check_ends_for_quotes(value)?;
    if Path::new(value).exists() {
        return Ok(());
    }
    if value == "~" || value.starts_with("~/") {
        return Err(Stray::Tilde);
    }
    check_plain(value)?;

    let begins_name = |text: &str| text.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let is_placeholder = |component: &str| component.strip_prefix('$').is_some_and(begins_name);
    if value.split(path::is_separator).any(is_placeholder) {
        return Err(Stray::Placeholder("$name"));
    }
    Ok(())
}

fn check_ends_for_quotes(value: &str) -> Result<(), Stray> {
    let closing_quote = value.chars().next_back().filter(|c| QUOTES.contains(c));
    match opening_quote(value).or(closing_quote) {
        Some(quote) => Err(Stray::Quotes(quote)),
        None => Ok(()),
    }
}

/// Returns the quote with which `value` begins, even if that is escaped.
fn opening_quote(value: &str) -> Option<char> {
    let first = value.trim_start_matches('\\').chars().next()?;
    QUOTES.contains(&first).then_some(first)
}

/// Returns the form of the placeholder that `value` has, if it has one.
fn find_placeholder(value: &str) -> Option<&'static str> {
    if let Some(missing) = MISSING_VALUES.into_iter().find(|missing| *missing == value) {
        return Some(missing);
    }

    // Compose and shells write the first, also with a default as in `${NAME:-x}`. Kubernetes writes
    // the second, and a shell's command looks the same.
    if has_name_between(value, "${", &['}', ':', '-', '?']) {
        return Some("${…}");
    }
    if has_name_between(value, "$(", &[')', ' ']) {
        return Some("$(…)");
    }

    let in_template = value.split_once("{{");
    if in_template.is_some_and(|(_, rest)| rest.contains("}}")) {
        return Some("{{…}}");
    }

    // These two could be part of a password or of a percent-encoded URL, so they count only where
    // the value begins.
    let is_upper_name = |name: &str| is_name(name) && name == name.to_ascii_uppercase();
    if value.strip_prefix('$').is_some_and(is_upper_name) {
        return Some("$NAME");
    }
    let (name, _) = value.strip_prefix('%')?.split_once('%')?;
    is_upper_name(name).then_some("%NAME%")
}

/// Whether `value` has `opening`, then a variable's name, and then one of `endings`.
fn has_name_between(value: &str, opening: &str, endings: &[char]) -> bool {
    value.split(opening).skip(1).any(|rest| {
        let before_ending = rest.split_once(endings);
        before_ending.is_some_and(|(name, _)| is_name(name))
    })
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    !text.is_empty() && text.chars().all(is_allowed)
}
