//! The values in the form of an endpoint's settings: filling them in, and reading them back as a
//! command.

use std::collections::BTreeSet;

use secrecy::SecretString;
use serde_json::{Value, json};
use tidings_engine::{
    EndpointType, batch::Batching, destination::masking, key_order::OrderBy, routing::TypePattern,
    vocabulary,
};
use tidings_events::{
    error::Result,
    input::{FewValues, NamedResource, Patch},
};
use tidings_operations::{
    endpoints::{CreateEndpoint, EndpointPatch, EndpointView, NewAuthHeader},
    event_types::EventTypeView,
};
use tidings_pipeline::settings::Settings;
use tidings_store::Retry;

use crate::console::{
    fields::{FieldReader, Fields, typed},
    form::Form,
    wording,
};

const HEADER_NAME: &str = "authHeader.name";
const HEADER_VALUE: &str = "authHeader.value";
const DELAYS: &str = "retry.delaysSeconds";
const TIMEOUT: &str = "retry.timeoutSeconds";
pub const BATCH_SIZE: &str = "batch.maxEvents";
const BATCH_WAIT: &str = "batch.maxWaitSeconds";

/// What is typed as the retry delays to ask for no retries. An empty field asks for the default.
const NO_DELAYS: &str = "none";

vocabulary! {
    /// The form's one choice for the settings `ordered` and `orderBy`, which exclude each other.
    pub enum Order {
        Any = "any",
        All = "all",
        Subject = "subject",
        Resource = "resource",
    }
}

impl Order {
    fn of(endpoint: &EndpointView) -> Self {
        match endpoint.order_by {
            Some(OrderBy::Subject) => Self::Subject,
            Some(OrderBy::Resource) => Self::Resource,
            None if endpoint.ordered => Self::All,
            None => Self::Any,
        }
    }

    fn key(self) -> Patch<OrderBy> {
        match self {
            Self::Subject => Patch::Value(OrderBy::Subject),
            Self::Resource => Patch::Value(OrderBy::Resource),
            Self::Any | Self::All => Patch::Null,
        }
    }
}

/// Returns the form for a new endpoint.
///
/// It remembers the signatures that it proposes. If the user leaves them alone they are not part of
/// the command, and so they follow the format that the user chooses.
pub fn blank(settings: &Settings) -> Form {
    let format = settings.default_format;
    let form = Form::default()
        .with("format", format)
        .with("order", Order::Any)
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
        .with("url", endpoint.url.as_deref().unwrap_or_default())
        .with_all("description", &endpoint.description)
        .with_all("eventTypes", ticked)
        .with("otherTypes", others.join(" "))
        .with("format", &endpoint.format)
        .with_all("signatures", &endpoint.signatures)
        .with_all(HEADER_NAME, &endpoint.auth_header_name)
        .with_all(DELAYS, delays.map(format_delays))
        .with_all(TIMEOUT, timeout)
        .with("maxConcurrency", endpoint.max_concurrency)
        .with_all("rateLimitPerSecond", endpoint.rate_limit_per_second)
        .with("order", Order::of(endpoint))
        .with_all(BATCH_SIZE, endpoint.batch.map(|batch| batch.max_events))
        .with_all(
            BATCH_WAIT,
            endpoint.batch.map(|batch| batch.max_wait_seconds),
        )
        .with("replayOnRecovery", endpoint.replay_on_recovery)
        .with_all("filter", filter);
    fields_of_existing(&form, types, endpoint).form_with_fingerprints()
}

/// Returns a submitted form with the conflicts that it has with the endpoint as it is now.
pub fn with_conflicts(form: &Form, endpoint: &EndpointView, types: &[EventTypeView]) -> Form {
    let present_form = filled(endpoint, types);
    let present = fields_of_existing(&present_form, types, endpoint);
    fields_of_existing(form, types, endpoint).form_with_conflicts(&present)
}

fn format_delays(delays: &[u32]) -> String {
    if delays.is_empty() {
        return NO_DELAYS.into();
    }
    let delays: Vec<_> = delays.iter().map(ToString::to_string).collect();
    delays.join(", ")
}

/// Reads the form for a new endpoint. The reader has the errors of what the command leaves out.
pub fn read_new<'a>(
    form: &'a Form,
    endpoint_type: EndpointType,
    types: &[EventTypeView],
) -> Result<(CreateEndpoint, FieldReader<'a>)> {
    let mut reader = settings_fields(form, endpoint_type, types, None)
        .identifier("id")
        .identifier("resourceId")
        .secret("secret")
        .reader()?;

    let resource_id = reader.optional("resourceId");
    let command = CreateEndpoint {
        endpoint_type,
        id: reader.optional("id"),
        resource: resource_id.map(|id| NamedResource {
            id,
            field: "resourceId",
        }),
        secret: reader.optional("secret"),
        patch: read_patch(&mut reader, form, None),
    };
    Ok((command, reader))
}

/// Reads the changes to `endpoint`. The reader has the errors of what the patch leaves out.
pub fn read_changes<'a>(
    form: &'a Form,
    endpoint: &EndpointView,
    types: &[EventTypeView],
) -> Result<(EndpointPatch, FieldReader<'a>)> {
    let mut reader = fields_of_existing(form, types, endpoint).reader()?;
    let patch = read_patch(&mut reader, form, Some(endpoint));
    Ok((patch, reader))
}

fn read_patch(
    reader: &mut FieldReader<'_>,
    form: &Form,
    existing: Option<&EndpointView>,
) -> EndpointPatch {
    let order: Option<Order> = reader.optional("order");
    EndpointPatch {
        url: reader.patch("url"),
        description: reader.patch("description"),
        event_types: reader.patch("eventTypes"),
        auth_header: read_auth_header(reader, form, existing),
        format: reader.patch("format"),
        signatures: reader.patch("signatures"),
        retry: read_retry(reader, existing),
        max_concurrency: reader.patch("maxConcurrency"),
        rate_limit_per_second: reader.patch("rateLimitPerSecond"),
        ordered: order.map_or(Patch::Absent, |order| Patch::Value(order == Order::All)),
        order_by: order.map_or(Patch::Absent, Order::key),
        batch: read_batch(reader, form, existing),
        replay_on_recovery: reader.patch("replayOnRecovery"),
        filter: reader
            .patch::<FewValues<_>>("filter")
            .map(|FewValues(filter)| filter),
        // These two have buttons of their own, outside the form.
        active: Patch::Absent,
        paused: Patch::Absent,
    }
}

/// Joins the header's two inputs into one setting.
///
/// A stored header is shown with its name and an empty value. It therefore counts as unchanged, and
/// is kept, unless the user changes one of the two.
fn read_auth_header(
    reader: &mut FieldReader<'_>,
    form: &Form,
    existing: Option<&EndpointView>,
) -> Patch<NewAuthHeader> {
    let name: Patch<String> = reader.patch(HEADER_NAME);
    let value: Option<SecretString> = reader.optional(HEADER_VALUE);
    let name = match name {
        Patch::Absent if value.is_none() => return Patch::Absent,
        Patch::Null if value.is_none() => return Patch::Null,
        Patch::Absent => existing
            .and_then(|endpoint| endpoint.auth_header_name.clone())
            .unwrap_or_else(|| form.as_typed(HEADER_NAME)),
        Patch::Null | Patch::Value(_) => form.as_typed(HEADER_NAME),
    };
    Patch::Value(NewAuthHeader {
        name,
        value: value.unwrap_or_default(),
    })
}

/// Joins the retry policy's two inputs into one setting. A part that the user has not changed stays
/// as it is stored now, which may not be as the form showed it.
fn read_retry(reader: &mut FieldReader<'_>, existing: Option<&EndpointView>) -> Patch<Retry> {
    let delays = reader.patch(DELAYS);
    let timeout = reader.patch(TIMEOUT);
    if delays.is_absent() && timeout.is_absent() {
        return Patch::Absent;
    }

    let stored = existing.and_then(|endpoint| endpoint.retry.as_ref());
    let mut retry = Retry {
        delays_seconds: stored.and_then(|retry| retry.delays_seconds.clone()),
        timeout_seconds: stored.and_then(|retry| retry.timeout_seconds),
    };
    delays.apply(&mut retry.delays_seconds);
    timeout.apply(&mut retry.timeout_seconds);
    if retry.delays_seconds.is_none() && retry.timeout_seconds.is_none() {
        return Patch::Null;
    }
    Patch::Value(retry)
}

/// Joins the two inputs for batches into one setting, which an empty size switches off. A part that
/// the user has not changed stays as it is stored now.
fn read_batch(
    reader: &mut FieldReader<'_>,
    form: &Form,
    existing: Option<&EndpointView>,
) -> Patch<Batching> {
    let size: Patch<u32> = reader.patch(BATCH_SIZE);
    let wait: Patch<u32> = reader.patch(BATCH_WAIT);
    if size.is_absent() && wait.is_absent() {
        return Patch::Absent;
    }

    let stored = existing.and_then(|endpoint| endpoint.batch);
    let stored_wait = stored.map(|batch| batch.max_wait_seconds);
    // If someone else has switched batches off meanwhile, a new wait goes with the size in the form.
    let shown_size = typed::whole_number(&form.as_typed(BATCH_SIZE)).ok();
    let unchanged_size = stored.map(|batch| batch.max_events).or(shown_size);

    let Some(&max_events) = size.or(unchanged_size.as_ref()) else {
        if wait.value().is_some_and(|&seconds| seconds > 0) {
            reader.reject(BATCH_SIZE, "is required if there is a batch wait");
        }
        return Patch::Null;
    };
    Patch::Value(Batching {
        max_events,
        max_wait_seconds: wait.or(stored_wait.as_ref()).copied().unwrap_or(0),
    })
}

fn fields_of_existing<'a>(
    form: &'a Form,
    types: &[EventTypeView],
    endpoint: &EndpointView,
) -> Fields<'a> {
    settings_fields(form, endpoint.endpoint_type, types, Some(endpoint))
}

/// Declares the fields that the form has both for a new endpoint and for an existing one.
///
/// A setting that this type's form does not show is not declared, so saving leaves it as it is.
fn settings_fields<'a>(
    form: &'a Form,
    endpoint_type: EndpointType,
    types: &[EventTypeView],
    existing: Option<&EndpointView>,
) -> Fields<'a> {
    let order = form.all("order").next().unwrap_or(Order::Any.as_str());
    let mut fields = Fields::of(form)
        .text("description")
        .text("format")
        .number("maxConcurrency")
        .number("rateLimitPerSecond")
        .with("order", json!(order))
        .flag("replayOnRecovery")
        .json("filter");
    if endpoint_type == EndpointType::Webhook {
        fields = with_url(fields, form, existing)
            .identifier(HEADER_NAME)
            .text(HEADER_VALUE)
            .list("signatures")
            .number(TIMEOUT)
            .number(BATCH_SIZE)
            .number(BATCH_WAIT);
    }
    fields = with_event_types(fields, form, types, existing);
    with_delays(fields, form)
}

/// Declares `url`. The API takes the masked form of the stored URL to mean no change. In a form it
/// is a restored draft's, whose secret parts may have been new ones, so it is rejected.
fn with_url<'a>(fields: Fields<'a>, form: &Form, existing: Option<&EndpointView>) -> Fields<'a> {
    let url = form.value("url");
    let is_as_shown = existing.is_some_and(|endpoint| endpoint.url.as_ref() == Some(&url));
    if masking::is_masked(&form.as_typed("url")) && !is_as_shown {
        let mask = masking::MASK;
        let problem = format!("has {mask} in place of a secret part; enter the whole URL");
        return fields.reject("url", problem);
    }
    fields.identifier("url")
}

/// Declares `eventTypes`: the ticked types, together with the patterns typed into `otherTypes`.
fn with_event_types<'a>(
    mut fields: Fields<'a>,
    form: &Form,
    types: &[EventTypeView],
    existing: Option<&EndpointView>,
) -> Fields<'a> {
    // A type may have a comma in its name, but a comma that is typed nearly always separates two.
    let mut known: BTreeSet<String> = types.iter().map(|entry| entry.name.to_string()).collect();
    if let Some(endpoint) = existing {
        known.extend(endpoint.event_types.iter().map(ToString::to_string));
    }

    let other_types = form.as_typed("otherTypes");
    let mut patterns = BTreeSet::from_iter(form.all("eventTypes"));
    let mut has_invalid_pattern = false;
    for word in typed::list(&other_types, |word| known.contains(word)) {
        match TypePattern::try_from(word.to_owned()) {
            Ok(_) => {
                patterns.insert(word);
            }
            Err(problem) => {
                has_invalid_pattern = true;
                let finding = format!("cannot have `{word}`: each {problem}");
                fields = fields.reject("otherTypes", finding);
            }
        }
    }

    // The form is rejected anyway, and this keeps it from being told that it names no type.
    if has_invalid_pattern && patterns.is_empty() {
        patterns.insert("*");
    }
    fields.with("eventTypes", json!(patterns))
}

fn with_delays<'a>(fields: Fields<'a>, form: &Form) -> Fields<'a> {
    let text = form.as_typed(DELAYS);
    if text.eq_ignore_ascii_case(NO_DELAYS) {
        return fields.with(DELAYS, json!([]));
    }
    match typed::whole_numbers(&text) {
        // Separators alone must not switch retries off.
        Ok(delays) if delays.is_empty() && text != "[]" => fields.with(DELAYS, Value::Null),
        Ok(delays) => fields.with(DELAYS, json!(delays)),
        Err(problem) => fields.reject(DELAYS, problem),
    }
}
