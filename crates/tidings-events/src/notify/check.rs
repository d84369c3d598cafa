//! Refusing a `notify` pointer that can never find a user, since its type would notify nobody and
//! show no fault.

use serde_json::Value;
use tidings_engine::filter::pointer_steps;
use tidings_store::CatalogEntry;

use super::Notify;
use crate::{
    error::{Findings, Result},
    input::suggestion,
    schema::Outline,
};

const ID_TYPES: &[&str] = &["string", "number", "integer"];
const ALL_TYPES: &[&str] = &[
    "string", "number", "integer", "boolean", "null", "array", "object",
];

fn pointers(entry: &CatalogEntry) -> Vec<String> {
    let notify = entry
        .notify
        .as_ref()
        .and_then(|json| serde_json::from_str::<Notify>(json.get()).ok());
    let recipients = notify.unwrap_or_default().recipients;
    recipients
        .into_iter()
        .filter(|recipient| recipient.starts_with('/'))
        .collect()
}

/// A type with no schema allows anything.
fn schema(entry: &CatalogEntry) -> Value {
    entry
        .schema
        .as_ref()
        .and_then(|json| serde_json::from_str(json.get()).ok())
        .unwrap_or(Value::Bool(true))
}

/// A pointer that the `stored` entry has under the same schema is not checked, so that a stored
/// type can be sent back.
pub fn check_recipients(entry: &CatalogEntry, stored: Option<&CatalogEntry>) -> Result<()> {
    let new_pointers = pointers(entry);
    if new_pointers.is_empty() {
        return Ok(());
    }
    let new_schema = schema(entry);
    let unchanged = stored
        .filter(|stored| schema(stored) == new_schema)
        .map(pointers)
        .unwrap_or_default();
    let outline = Outline::of(&new_schema);

    let mut findings = Findings::default();
    for pointer in new_pointers
        .iter()
        .filter(|pointer| !unchanged.contains(pointer))
    {
        if let Err(why) = check_pointer(&outline, &pointer_steps(pointer)) {
            findings.add(
                "notify.recipients",
                format!("of `{}` has `{pointer}`, which {why}", entry.name),
            );
        }
    }
    findings.finish()
}

fn extended(path: &[String], step: &str) -> Vec<String> {
    [path, &[step.to_owned()]].concat()
}

fn may_find_user(outline: &Outline<'_>, path: &[String]) -> bool {
    let may_be_list =
        || outline.may_have(path, &["array"]) && outline.may_have(&extended(path, "0"), ID_TYPES);
    outline.may_have(path, ID_TYPES) || may_be_list()
}

/// An error goes on from "which".
fn check_pointer(outline: &Outline<'_>, path: &[String]) -> Result<(), String> {
    if path.iter().any(|step| suggestion::is_wildcard(step)) {
        return Err(
            "has a * that is no wildcard; point at an array of ids, or at one element by its index"
                .into(),
        );
    }
    let is_possible = may_find_user(outline, path);

    // A filter's pointers begin with `/data`, so this slip is common. An open schema does not rule
    // it out, but shows it by naming what follows.
    if let [first, second, ..] = path
        && first == "data"
    {
        let names = outline.names_at(&[]);
        if !names.contains("data") && (!is_possible || names.contains(second.as_str())) {
            let meant = suggestion::pointer(&path[1..]);
            return Err(format!(
                "begins with /data, but already leads into the data; did you mean `{meant}`?"
            ));
        }
    }
    if is_possible {
        return Ok(());
    }

    let why = if outline.may_have(path, ALL_TYPES) {
        "by the type's schema leads to neither a user's id nor an array of them"
    } else {
        "the type's schema rules out"
    };
    Err(format!("{why}; {}", advice(outline, path)))
}

fn advice(outline: &Outline<'_>, path: &[String]) -> String {
    let mut respelt = Vec::new();
    for step in path {
        let nearest = suggestion::nearest(step, outline.names_at(&respelt));
        respelt.push(nearest.unwrap_or(step).to_owned());
    }
    let with_id = extended(&respelt, "id");
    if let Some(meant) = [&respelt, &with_id]
        .into_iter()
        .find(|meant| may_find_user(outline, meant))
    {
        return format!("did you mean `{}`?", suggestion::pointer(meant));
    }

    // Otherwise say what there is at the deepest place on the way that has named properties.
    for length in (0..=respelt.len()).rev() {
        let names = Vec::from_iter(outline.names_at(&respelt[..length]));
        if !names.is_empty() {
            return format!(
                "`data{}` has {}",
                suggestion::pointer(&respelt[..length]),
                names.join(", ")
            );
        }
    }
    "change the pointer or the schema".into()
}
