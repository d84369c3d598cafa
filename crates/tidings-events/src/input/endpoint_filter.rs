//! Rejecting an endpoint's filter that no event can match, since the endpoint would get nothing and
//! show no fault.
//!
//! A filter is a list of *conditions*, each a JSON pointer and the values that it allows. An
//! event's shape is known everywhere but inside `data`, as [`crate::view::EventView`] defines it.
//!
//! Each error in this module is a phrase that continues from "has `/pointer`, which".

use serde_json::Value;
use tidings_engine::{
    filter::{EVENT_FIELDS, Filter, pointer_steps},
    routing::{EventType, TypePattern},
};

use super::suggestion;
use crate::error::FieldErrors;

const ACTOR_FIELDS: &[&str] = &["type", "id", "name", "email", "address"];
const ORGANIZATION_FIELDS: &[&str] = &["id", "name", "slug"];
/// Names that publishers and receivers use for fields which the event's view has elsewhere. Each is
/// in lower case, with the pointer to use instead.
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

/// From 2^53 on, one float stands for several integers.
const FIRST_INEXACT_FLOAT: f64 = (1_u64 << 53) as f64;

/// The values that a pointer can lead to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueKind {
    Any,
    Text,
    TextOrNull,
    Number,
    /// An event type, or an id that a caller chose. Neither can hold a `*`.
    Name,
}

impl ValueKind {
    fn can_equal(self, value: &Value) -> bool {
        match self {
            Self::Any => true,
            Self::Text | Self::Name => value.is_string(),
            Self::TextOrNull => value.is_string() || value.is_null(),
            Self::Number => value.is_number(),
        }
    }
}

/// Adds an error for each condition of `filter` that cannot match. `subscriptions` are the types
/// that the endpoint subscribes to.
///
/// Conditions that the `stored` filter has too are not checked, so that a stored endpoint can be
/// sent back as it is.
pub fn check(
    errors: &mut FieldErrors,
    filter: Option<&Filter>,
    stored: Option<&Filter>,
    subscriptions: &[TypePattern],
) {
    let Some(filter) = filter else { return };

    for (pointer, allowed) in filter.conditions() {
        let is_unchanged = stored.is_some_and(|stored| {
            stored
                .conditions()
                .any(|condition| condition.0 == pointer && condition.1 == allowed)
        });
        if is_unchanged {
            continue;
        }

        let result = check_condition(pointer, &allowed)
            .and_then(|()| check_type_is_subscribed(pointer, &allowed, subscriptions));
        if let Err(why) = result {
            errors.add("filter", format!("has `{pointer}`, which {why}"));
        }
    }
}

/// Checks that a condition on `/type` allows at least one type that the endpoint subscribes to.
fn check_type_is_subscribed(
    pointer: &str,
    allowed: &[Value],
    subscriptions: &[TypePattern],
) -> Result<(), String> {
    if pointer != "/type" || subscriptions.is_empty() {
        return Ok(());
    }

    let mut allowed_types = allowed
        .iter()
        .filter_map(|value| value.as_str()?.parse::<EventType>().ok());
    let is_subscribed =
        |name: EventType| subscriptions.iter().any(|pattern| pattern.matches(&name));
    if !allowed_types.any(is_subscribed) {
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
    let steps: Vec<&str> = steps.iter().map(String::as_str).collect();
    let kind = kind_at(&steps)?;

    if allowed.iter().any(is_inexact_number) {
        let problem = "allows a number that cannot be compared exactly, and would match its \
                       neighbours too. Write an integer of up to 64 bits in plain digits, or \
                       publish such ids as strings";
        return Err(problem.into());
    }
    check_values(kind, allowed)
}

fn is_inexact_number(value: &Value) -> bool {
    value.is_f64()
        && value
            .as_f64()
            .is_some_and(|number| number.abs() >= FIRST_INEXACT_FLOAT)
}

fn did_you_mean(pointer: &str) -> String {
    format!("no event has; did you mean `{pointer}`?")
}

/// The pointer to the field that publishers or receivers call `name`.
fn pointer_for_published_name(name: &str) -> Option<&'static str> {
    PUBLISHED_NAMES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, pointer)| *pointer)
}

/// The kind of value that a pointer with these steps leads to, or why it leads to none.
fn kind_at(steps: &[&str]) -> Result<ValueKind, String> {
    if let Some(star) = steps.iter().position(|step| suggestion::is_wildcard(step)) {
        let parent = if star == 0 {
            "/data/labels".into()
        } else {
            suggestion::pointer(&steps[..star])
        };
        return Err(format!(
            "has a * that is no wildcard; a pointer to an array, such as `{parent}`, matches any \
             of its elements, and an index such as 0 leads into one"
        ));
    }

    match steps {
        ["data", ..] => Ok(ValueKind::Any),
        [object @ ("actor" | "organization" | "resource")] => Err(format!(
            "leads to an object; name one of its fields, such as `/{object}/id`"
        )),
        ["extensions"] => {
            Err("leads to an object; name an extension, such as `/extensions/tenant`".into())
        }
        ["actor", field] => {
            check_field("actor", field, ACTOR_FIELDS)?;
            Ok(ValueKind::TextOrNull)
        }
        ["organization" | "resource", "id"] | ["type"] => Ok(ValueKind::Name),
        ["organization", field] => {
            check_field("organization", field, ORGANIZATION_FIELDS)?;
            Ok(ValueKind::Text)
        }
        ["resource", _] => Ok(ValueKind::Any),
        ["extensions", name] => {
            check_extension_name(name)?;
            Ok(ValueKind::Any)
        }
        ["actor" | "organization" | "resource" | "extensions", _, ..] => {
            // The pointer goes too deep, but a fault in its first two steps is reported first.
            kind_at(&steps[..2])?;
            Err(did_you_mean(&suggestion::pointer(&steps[..2])))
        }
        ["explicit", "0" | "1"] => Ok(ValueKind::Text),
        ["sequence"] => Ok(ValueKind::Number),
        ["subject"] => Ok(ValueKind::TextOrNull),
        [field] if EVENT_FIELDS.contains(field) => Ok(ValueKind::Text),
        [field, ..] if EVENT_FIELDS.contains(field) => Err(did_you_mean(&format!("/{field}"))),
        _ => Err(explain_unknown_field(steps)),
    }
}

/// Guesses what was meant by a pointer whose first step is not a field of an event.
fn explain_unknown_field(steps: &[&str]) -> String {
    // The caller may have written `/actor.id` for `/actor/id`.
    if let [dotted] = steps
        && dotted.contains('.')
    {
        let steps: Vec<&str> = dotted.split('.').collect();
        return match kind_at(&steps) {
            Ok(_) => did_you_mean(&suggestion::pointer(&steps)),
            Err(why) => why,
        };
    }

    match corrected_pointer(steps) {
        Some(meant) => format!(
            "{} What was published as data is under `/data`",
            did_you_mean(&meant)
        ),
        None => {
            let in_data = format!("/data{}", suggestion::pointer(steps));
            did_you_mean(&in_data)
        }
    }
}

/// The valid pointer that was meant, if the first step is another name for a field or a misspelling
/// of one.
fn corrected_pointer(steps: &[&str]) -> Option<String> {
    let (first, rest) = steps.split_first()?;
    if let Some(pointer) = pointer_for_published_name(first) {
        return Some(pointer.into());
    }

    let field = suggestion::nearest(first, EVENT_FIELDS.iter().copied())?;
    let corrected = [&[field], rest].concat();
    kind_at(&corrected)
        .is_ok()
        .then(|| suggestion::pointer(&corrected))
}

/// Checks that `field` is one of the `fields` that `object` has.
fn check_field(object: &str, field: &str, fields: &[&str]) -> Result<(), String> {
    match suggestion::nearest(field, fields.iter().copied()) {
        Some(known) if known == field => Ok(()),
        Some(known) => Err(did_you_mean(&format!("/{object}/{known}"))),
        None => Err(format!(
            "no event has; `/{object}` has only {}",
            fields.join(", ")
        )),
    }
}

/// Checks that an event can have an extension of this name.
fn check_extension_name(name: &str) -> Result<(), String> {
    let valid_name = name
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "")
        .to_ascii_lowercase();

    // An extension may well be called `timestamp`, so the other names for `/time` are allowed.
    if let Some(pointer) =
        pointer_for_published_name(&valid_name).filter(|pointer| *pointer != "/time")
    {
        Err(did_you_mean(pointer))
    } else if ["id", "source", "type", "time", "subject", "data"].contains(&name) {
        Err(did_you_mean(&format!("/{name}")))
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
             `/extensions/{valid_name}`; a source keeps such a field inside `extrafields`, where \
             no filter reaches"
        ))
    } else {
        Ok(())
    }
}

/// Checks that a value of this kind can equal at least one of the `allowed` values.
fn check_values(kind: ValueKind, allowed: &[Value]) -> Result<(), String> {
    let has_star = allowed
        .iter()
        .filter_map(Value::as_str)
        .any(|text| text.contains('*'));
    if kind == ValueKind::Name && has_star {
        let problem = "allows a value with a *, but values are compared whole; list each, and put \
                       a wildcard for types in eventTypes";
        return Err(problem.into());
    }

    if allowed.iter().any(|value| kind.can_equal(value)) {
        return Ok(());
    }
    if kind == ValueKind::Number {
        return Err("leads to a number; write its values without quotes".into());
    }
    let example = allowed
        .iter()
        .find(|value| !value.is_null())
        .map_or("7".into(), Value::to_string);
    Err(format!(
        "leads to a string; write its values in quotes, as in \"{example}\""
    ))
}
