//! The values in the form of an endpoint's settings: filling them in, and reading them back as a
//! command.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tidings_engine::routing::TypePattern;
use tidings_events::{
    error::Result,
    input::{NamedResource, Patch},
};
use tidings_operations::{
    endpoints::{CreateEndpoint, EndpointPatch, EndpointView, NewAuthHeader, UpdateEndpoint},
    event_types::EventTypeView,
};
use tidings_pipeline::settings::Settings;
use tidings_store::Retry;

use crate::{
    api::webhooks::bodies::{AuthHeader, RetryFields},
    console::{
        fields::{ChangedFields, Fields, number},
        form::Form,
        wording,
    },
};

/// What is typed as the retry delays to ask for no retries. An empty field asks for the default.
const NO_DELAYS: &str = "none";

/// Returns the form for a new endpoint.
///
/// It remembers the signatures that it proposes. If the user leaves them alone they are not part of
/// the command, and so they follow the format that the user chooses.
pub fn blank(settings: &Settings) -> Form {
    let format = settings.default_format;
    let form = Form::default()
        .with("format", format)
        .with_all("signatures", settings.schemes_for(format));
    Fields::of(&form)
        .list("signatures")
        .form_with_fingerprints()
}

/// Returns the form for an existing endpoint. It remembers its values, so that only those which
/// the user changes are saved.
///
/// Each of `types` has a checkbox. Patterns that have none go into the field `otherTypes`.
pub fn filled(endpoint: &EndpointView, types: &[EventTypeView]) -> Form {
    let has_checkbox = |pattern: &String| {
        pattern == "*" || types.iter().any(|known| known.name.as_str() == pattern)
    };
    let patterns = endpoint.event_types.iter().map(ToString::to_string);
    let (ticked, others): (Vec<_>, Vec<_>) = patterns.partition(has_checkbox);

    let retry = endpoint.retry.as_ref();
    let delays = retry.and_then(|retry| retry.delays_seconds.as_deref());
    let timeout = retry.and_then(|retry| retry.timeout_seconds);
    let filter = endpoint.filter.as_ref().map(|filter| {
        let json = serde_json::to_string(filter).unwrap_or_default();
        wording::indented(&json)
    });

    let form = Form::default()
        .with("url", &endpoint.url)
        .with_all("description", &endpoint.description)
        .with_all("eventTypes", ticked)
        .with("otherTypes", others.join(" "))
        .with("format", &endpoint.format)
        .with_all("signatures", &endpoint.signatures)
        .with_all("authHeader.name", &endpoint.auth_header_name)
        .with_all("retry.delaysSeconds", delays.map(format_delays))
        .with_all("retry.timeoutSeconds", timeout)
        .with("maxConcurrency", endpoint.max_concurrency)
        .with_all("rateLimitPerSecond", endpoint.rate_limit_per_second)
        .with("ordered", endpoint.ordered)
        .with_all("filter", filter);
    settings_fields(&form).form_with_fingerprints()
}

fn format_delays(delays: &[u32]) -> String {
    if delays.is_empty() {
        return NO_DELAYS.into();
    }
    let delays: Vec<_> = delays.iter().map(ToString::to_string).collect();
    delays.join(", ")
}

pub fn create_command(form: &Form) -> Result<CreateEndpoint> {
    let changed = settings_fields(form)
        .text("id")
        .text("resourceId")
        .secret("secret")
        .changed()?;

    let patch = read_patch(&changed)?;
    let resource_id = changed.optional("resourceId")?;
    Ok(CreateEndpoint {
        id: changed.optional("id")?,
        resource: resource_id.map(|id| NamedResource {
            id,
            field: "resourceId",
        }),
        secret: changed.optional("secret")?,
        patch,
    })
}

pub fn update_command(form: &Form) -> Result<UpdateEndpoint> {
    let changed = settings_fields(form).changed()?;
    let patch = read_patch(&changed)?;
    Ok(patch.into())
}

/// Reads the fields in alphabetical order, and fails at the first that does not have its type.
fn read_patch(changed: &ChangedFields<'_>) -> Result<EndpointPatch> {
    Ok(EndpointPatch {
        auth_header: changed
            .patch::<AuthHeader>("authHeader")?
            .map(NewAuthHeader::from),
        description: changed.patch("description")?,
        event_types: changed.patch("eventTypes")?,
        filter: changed.patch("filter")?,
        format: changed.patch("format")?,
        max_concurrency: changed.patch("maxConcurrency")?,
        ordered: changed.patch("ordered")?,
        rate_limit_per_second: changed.patch("rateLimitPerSecond")?,
        retry: changed.patch::<RetryFields>("retry")?.map(Retry::from),
        signatures: changed.patch("signatures")?,
        url: changed.patch("url")?,
        // These two have buttons of their own, outside the form.
        active: Patch::Absent,
        paused: Patch::Absent,
    })
}

/// Declares the fields that the form has both for a new endpoint and for an existing one.
fn settings_fields(form: &Form) -> Fields<'_> {
    event_types_field(form)
        .text("url")
        .text("description")
        .text("format")
        .list("signatures")
        .with("authHeader", auth_header_value(form))
        .with("retry", retry_value(form))
        .number("maxConcurrency")
        .number("rateLimitPerSecond")
        .flag("ordered")
        .json("filter")
}

/// Declares `eventTypes`: the ticked types, together with the patterns typed into `otherTypes`.
fn event_types_field(form: &Form) -> Fields<'_> {
    let mut fields = Fields::of(form);
    let mut patterns = BTreeSet::from_iter(form.all("eventTypes"));

    // A type may have a comma inside it but no space, so only spaces separate the patterns.
    for word in form.get("otherTypes").split_whitespace() {
        let word = word.trim_matches(',');
        if word.is_empty() {
            continue;
        }
        match TypePattern::try_from(word.to_owned()) {
            Ok(_) => {
                patterns.insert(word);
            }
            Err(problem) => {
                let finding = format!("cannot have `{word}`: each {problem}");
                fields = fields.reject("otherTypes", finding);
            }
        }
    }
    fields.with("eventTypes", json!(patterns))
}

/// Joins the header's two inputs into one value, which is null if both are empty.
///
/// A stored header is shown with its name and an empty value. It therefore counts as unchanged, and
/// is kept, unless the user changes one of the two.
fn auth_header_value(form: &Form) -> Value {
    if !form.has_any(&["authHeader.name", "authHeader.value"]) {
        return Value::Null;
    }
    json!({
        "name": form.value("authHeader.name"),
        "value": form.value("authHeader.value"),
    })
}

/// Joins the retry policy's two inputs into one value, which is null if both are empty.
fn retry_value(form: &Form) -> Value {
    let delays = delays_value(&form.value("retry.delaysSeconds"));
    let timeout = number(&form.value("retry.timeoutSeconds"));
    if delays.is_null() && timeout.is_null() {
        return Value::Null;
    }
    json!({"delaysSeconds": delays, "timeoutSeconds": timeout})
}

fn delays_value(typed: &str) -> Value {
    if typed.is_empty() {
        return Value::Null;
    }
    if typed.eq_ignore_ascii_case(NO_DELAYS) {
        return json!([]);
    }
    let words = typed.split([',', ' ']).filter(|word| !word.is_empty());
    Value::Array(words.map(number).collect())
}
