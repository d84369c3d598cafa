//! Refusing an endpoint's filter that no event can match, since the endpoint would get nothing and
//! show no fault.
//!
//! An event's shape is known everywhere but inside `data`, as `event_view.rs` defines it.

use serde_json::Value;
use tidings_engine::{
    filter::{EVENT_FIELDS, Filter, pointer_steps},
    routing::{EventType, TypePattern},
};

use super::suggestion;
use crate::error::Findings;

const ACTOR_FIELDS: &[&str] = &["type", "id", "name", "email", "address"];
const ORGANIZATION_FIELDS: &[&str] = &["id", "name", "slug"];
/// What publishers and receivers call the fields that an event shows elsewhere, in lower case, each
/// with its pointer.
const PUBLISHED_NAMES: &[(&str, &str)] = &[
    ("resourceid", "/resource/id"),
    ("mailboxid", "/resource/id"),
    ("occurredat", "/time"),
    ("timestamp", "/time"),
    ("sent_at", "/time"),
    ("actortype", "/actor/type"),
    ("actorid", "/actor/id"),
    ("actorname", "/actor/name"),
    ("actoremail", "/actor/email"),
    ("actoraddress", "/actor/address"),
];

/// The values that a pointer can lead to.
#[derive(Clone, Copy)]
enum Kind {
    Any,
    Text,
    TextOrNull,
    Number,
    /// An event type, or an id that a caller chose. Neither can hold a `*`.
    Name,
}

/// Conditions that the `current` filter has too are not checked, so that a stored endpoint can be
/// sent back as it is. `patterns` are the types that the endpoint subscribes to.
pub fn check(
    findings: &mut Findings,
    filter: Option<&Filter>,
    current: Option<&Filter>,
    patterns: &[TypePattern],
) {
    for (pointer, allowed) in filter.into_iter().flat_map(Filter::conditions) {
        if current.is_some_and(|current| {
            current
                .conditions()
                .any(|stored| stored == (pointer, allowed))
        }) {
            continue;
        }
        if let Err(why) =
            check_condition(pointer, allowed).and_then(|()| check_types(pointer, allowed, patterns))
        {
            findings.add("filter", format!("has `{pointer}`, which {why}"));
        }
    }
}

fn check_types(pointer: &str, allowed: &[Value], patterns: &[TypePattern]) -> Result<(), String> {
    let mut types = allowed
        .iter()
        .filter_map(|value| value.as_str()?.parse::<EventType>().ok());
    let is_subscribed = |name: EventType| patterns.iter().any(|pattern| pattern.matches(&name));
    if pointer == "/type" && !patterns.is_empty() && !types.any(is_subscribed) {
        return Err("allows none of the types in eventTypes; add its types there".into());
    }
    Ok(())
}

fn check_condition(pointer: &str, allowed: &[Value]) -> Result<(), String> {
    // `resource` is an object or null, so this is the way to ask for events that have none.
    if pointer == "/resource" && allowed.contains(&Value::Null) {
        return Ok(());
    }
    let steps = pointer_steps(pointer);
    let steps = Vec::from_iter(steps.iter().map(String::as_str));
    let kind = kind_at(&steps)?;
    if allowed.iter().any(is_rounded) {
        return Err("allows a number that cannot be compared exactly, and would match its neighbours too. Write an \
                    integer of up to 64 bits in plain digits, or publish such ids as strings"
            .into());
    }
    check_values(kind, allowed)
}

/// From 2^53 on, one float stands for several integers.
fn is_rounded(value: &Value) -> bool {
    value.is_f64()
        && value
            .as_f64()
            .is_some_and(|number| number.abs() >= (1_u64 << 53) as f64)
}

fn instead(pointer: &str) -> String {
    format!("no event has; did you mean `{pointer}`?")
}

fn published_name(name: &str) -> Option<&'static str> {
    PUBLISHED_NAMES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, pointer)| *pointer)
}

/// An error goes on from "which".
fn kind_at(steps: &[&str]) -> Result<Kind, String> {
    if let Some(star) = steps.iter().position(|step| suggestion::is_wildcard(step)) {
        let parent = if star == 0 {
            "/data/labels".into()
        } else {
            suggestion::pointer(&steps[..star])
        };
        return Err(format!(
            "has a * that is no wildcard; a pointer to an array, such as `{parent}`, matches any of its elements, and \
             an index such as 0 leads into one"
        ));
    }
    match steps {
        ["data", ..] => Ok(Kind::Any),
        [object @ ("actor" | "organization" | "resource")] => Err(format!(
            "leads to an object; name one of its fields, such as `/{object}/id`"
        )),
        ["extensions"] => {
            Err("leads to an object; name an extension, such as `/extensions/tenant`".into())
        }
        ["actor", field] => known_field("actor", field, ACTOR_FIELDS).map(|()| Kind::TextOrNull),
        ["organization" | "resource", "id"] | ["type"] => Ok(Kind::Name),
        ["organization", field] => {
            known_field("organization", field, ORGANIZATION_FIELDS).map(|()| Kind::Text)
        }
        ["resource", _] => Ok(Kind::Any),
        ["extensions", name] => extension(name).map(|()| Kind::Any),
        ["actor" | "organization" | "resource" | "extensions", _, ..] => {
            kind_at(&steps[..2])?;
            Err(instead(&suggestion::pointer(&steps[..2])))
        }
        ["explicit", "0" | "1"] => Ok(Kind::Text),
        ["sequence"] => Ok(Kind::Number),
        ["subject"] => Ok(Kind::TextOrNull),
        [field] if EVENT_FIELDS.contains(field) => Ok(Kind::Text),
        [field, ..] if EVENT_FIELDS.contains(field) => Err(instead(&format!("/{field}"))),
        _ => Err(unknown_field(steps)),
    }
}

fn unknown_field(steps: &[&str]) -> String {
    if let [dotted] = steps
        && dotted.contains('.')
    {
        let steps = Vec::from_iter(dotted.split('.'));
        return kind_at(&steps)
            .err()
            .unwrap_or_else(|| instead(&suggestion::pointer(&steps)));
    }
    let in_data = format!("/data{}", suggestion::pointer(steps));
    let Some((first, rest)) = steps.split_first() else {
        return instead(&in_data);
    };
    let respelt = suggestion::nearest(first, EVENT_FIELDS.iter().copied())
        .map(|field| [&[field], rest].concat())
        .filter(|respelt| kind_at(respelt).is_ok())
        .map(|respelt| suggestion::pointer(&respelt));
    match published_name(first).map(String::from).or(respelt) {
        Some(meant) => format!(
            "{} What was published as data is under `/data`",
            instead(&meant)
        ),
        None => instead(&in_data),
    }
}

fn known_field(object: &str, field: &str, fields: &[&str]) -> Result<(), String> {
    match suggestion::nearest(field, fields.iter().copied()) {
        Some(known) if known == field => Ok(()),
        Some(known) => Err(instead(&format!("/{object}/{known}"))),
        None => Err(format!(
            "no event has; `/{object}` has only {}",
            fields.join(", ")
        )),
    }
}

fn extension(name: &str) -> Result<(), String> {
    let valid_name = name
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "")
        .to_ascii_lowercase();
    if let Some(pointer) = published_name(&valid_name).filter(|pointer| *pointer != "/time") {
        Err(instead(pointer))
    } else if ["id", "source", "type", "time", "subject", "data"].contains(&name) {
        Err(instead(&format!("/{name}")))
    } else if valid_name == "recipients" {
        Err(
            "no event has, since recipients are for the inbox alone; publish them in `data` too"
                .into(),
        )
    } else if valid_name.is_empty() {
        Err("no event has, since an extension's name has only a-z and 0-9".into())
    } else if valid_name != name {
        Err(format!(
            "no event has, since an extension's name has only a-z and 0-9. A CloudEvent's may be \
             `/extensions/{valid_name}`; a source keeps such a field inside `extrafields`, where no filter reaches"
        ))
    } else {
        Ok(())
    }
}

fn check_values(kind: Kind, allowed: &[Value]) -> Result<(), String> {
    let has_star = allowed
        .iter()
        .filter_map(Value::as_str)
        .any(|text| text.contains('*'));
    let can_match = |value: &Value| match kind {
        Kind::Any => true,
        Kind::Text | Kind::Name => value.is_string(),
        Kind::TextOrNull => value.is_string() || value.is_null(),
        Kind::Number => value.is_number(),
    };
    match kind {
        Kind::Name if has_star => {
            Err("allows a value with a *, but values are compared whole; list each, and put a wildcard for types in \
                 eventTypes"
                .into())
        }
        _ if allowed.iter().any(can_match) => Ok(()),
        Kind::Number => Err("leads to a number; write its values without quotes".into()),
        _ => {
            let example = allowed.iter().find(|value| !value.is_null()).map_or("7".into(), Value::to_string);
            Err(format!("leads to a string; write its values in quotes, as in \"{example}\""))
        }
    }
}
