//! Creating an endpoint, changing its settings, and the one sight of its secret.

use std::collections::BTreeSet;

use tidings_engine::{EndpointId, routing::TypePattern};
use tidings_events::formats::Format;
use tidings_operations::{
    endpoints::{EndpointView, HEADER_NEEDED, UNCOUNTED, reports::Report},
    event_types::EventTypeView,
    resources::ResourceView,
};
use tidings_transport::schemes::Scheme;
use uuid::Uuid;

use super::{Named, catalog, endpoints::report};
use crate::console::{
    fields::{Fields, number},
    health,
    prelude::*,
};

/// They are behind a fold, which opens when one of them is refused.
const ADVANCED: &[&str] = &[
    "format",
    "signatures",
    "authHeader",
    "retry",
    "maxConcurrency",
    "rateLimitPerSecond",
    "filter",
    "secret",
];

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints-new", get(new).post(create))
        .route("/endpoints/{id}/settings", get(edit).post(update))
        .route("/endpoints/{id}/secret", get(rotation).post(rotate))
}

#[derive(Template)]
#[template(path = "customer/endpoint_form.html")]
struct Settings<'a> {
    frame: &'a Frame,
    form: &'a Form,
    /// `None` for a new one.
    existing: Option<Report>,
    types: Vec<EventTypeView>,
    resources: Vec<ResourceView>,
}

impl Settings<'_> {
    /// A format with fixed types is offered only where it is in use, since other operators'
    /// customers have never heard of it.
    fn offers_format(&self, format: &Format) -> bool {
        let Some(prefix) = format.type_prefix() else {
            return true;
        };
        self.form.has("format", format)
            || format
                .required_scheme
                .is_some_and(|scheme| self.form.has("signatures", scheme))
            || self
                .types
                .iter()
                .any(|entry| entry.name.as_str().starts_with(prefix))
    }

    /// A scheme that belongs to a format is offered together with it.
    fn offers_scheme(&self, scheme: &Scheme) -> bool {
        let owner = Format::ALL
            .iter()
            .find(|format| format.required_scheme == Some(scheme.as_str()));
        owner.is_none_or(|format| self.offers_format(format))
    }
}

#[derive(Template)]
#[template(path = "customer/secret.html")]
struct Secret<'a> {
    frame: &'a Frame,
    title: &'a str,
    endpoint: EndpointView,
}

impl Secret<'_> {
    fn signs_with_standard_webhooks(&self) -> bool {
        self.endpoint
            .signatures
            .iter()
            .any(|name| name == "standard")
    }
}

#[derive(Template)]
#[template(path = "customer/rotation.html")]
struct Rotation<'a> {
    frame: &'a Frame,
    report: Report,
    form: &'a Form,
}

/// Signatures that are left alone follow the format.
fn blank(frame: &Frame) -> Form {
    let (config, format) = (&frame.settings(), frame.settings().default_format);
    let form = Form::default()
        .with("format", format)
        .with_all("signatures", config.schemes_for(format));
    Fields::of(&form).list("signatures").remembered()
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

/// Patterns that have no box to tick go into a field of their own.
fn filled(endpoint: &EndpointView, types: &[EventTypeView]) -> Form {
    let has_box = |pattern: &String| {
        pattern == "*" || types.iter().any(|known| known.name.as_str() == pattern)
    };
    let (ticked, others): (Vec<_>, Vec<_>) = endpoint
        .event_types
        .iter()
        .map(ToString::to_string)
        .partition(has_box);
    let retry = endpoint.retry.as_ref();
    Form::default()
        .with("url", &endpoint.url)
        .with_all("description", &endpoint.description)
        .with_all("eventTypes", ticked)
        .with("otherTypes", others.join(" "))
        .with("format", &endpoint.format)
        .with_all("signatures", &endpoint.signatures)
        .with_all("authHeader.name", &endpoint.auth_header_name)
        .with_all(
            "retry.delaysSeconds",
            retry
                .and_then(|it| it.delays_seconds.as_ref())
                .map(|delays| {
                    if delays.is_empty() {
                        "none".into()
                    } else {
                        joined(delays)
                    }
                }),
        )
        .with_all(
            "retry.timeoutSeconds",
            retry.and_then(|it| it.timeout_seconds),
        )
        .with("maxConcurrency", endpoint.max_concurrency)
        .with_all("rateLimitPerSecond", endpoint.rate_limit_per_second)
        .with("ordered", endpoint.ordered)
        .with_all(
            "filter",
            endpoint.filter.as_ref().map(|filter| {
                wording::indented(&serde_json::to_string(filter).unwrap_or_default())
            }),
        )
}

fn fields(form: &Form) -> Fields<'_> {
    // A type may have a comma inside it, but no space.
    let others = form
        .get("otherTypes")
        .split_whitespace()
        .map(|word| word.trim_matches(','))
        .filter(|word| !word.is_empty());
    let (mut fields, mut patterns) = (
        Fields::of(form),
        BTreeSet::from_iter(form.all("eventTypes")),
    );
    for word in others {
        match TypePattern::try_from(word.to_owned()) {
            Ok(_) => _ = patterns.insert(word),
            Err(why) => {
                fields = fields.refuse("otherTypes", format!("cannot have `{word}`: each {why}"))
            }
        }
    }
    let (delays, timeout) = (
        form.value("retry.delaysSeconds"),
        number(&form.value("retry.timeoutSeconds")),
    );
    let each_delay = delays
        .split([',', ' '])
        .filter(|word| !word.is_empty() && !delays.eq_ignore_ascii_case("none"));
    let delays = (!delays.is_empty()).then(|| each_delay.map(number).collect::<Vec<_>>());
    let retry = (delays.is_some() || !timeout.is_null())
        .then(|| json!({"delaysSeconds": delays, "timeoutSeconds": timeout}));
    // A stored header is shown with an empty value, and so is kept unless one of the two is
    // changed.
    let header =
        json!({"name": form.value("authHeader.name"), "value": form.value("authHeader.value")});
    fields
        .text("url")
        .text("description")
        .with("eventTypes", json!(patterns))
        .text("format")
        .list("signatures")
        .with(
            "authHeader",
            json!(
                form.has_any(&["authHeader.name", "authHeader.value"])
                    .then_some(header)
            ),
        )
        .with("retry", json!(retry))
        .number("maxConcurrency")
        .number("rateLimitPerSecond")
        .flag("ordered")
        .json("filter")
}

async fn show(frame: &Frame, form: &Form, existing: Option<Report>) -> HttpResult<Response> {
    let (mut resources, title) = (
        Vec::new(),
        if existing.is_some() {
            "Endpoint settings"
        } else {
            "Add an endpoint"
        },
    );
    if let (None, Ok(permit)) = (&existing, frame.within().await) {
        resources = frame
            .services
            .resources
            .list(permit, PageRequest::first(200))
            .await?
            .items;
    }
    Ok(frame.show_form(
        title,
        form,
        Settings {
            frame,
            form,
            existing,
            types: catalog::all(frame).await?,
            resources,
        },
    ))
}

async fn new(frame: Frame) -> HttpResult<Response> {
    frame.within::<WebhookCreate>().await?;
    // With its id chosen now, a form that is sent twice makes one endpoint.
    show(
        &frame,
        &blank(&frame)
            .with("id", Uuid::now_v7())
            .with_all("eventTypes", frame.query.all("type")),
        None,
    )
    .await
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    let (permit, fields) = (
        frame.within().await?,
        fields(&form).text("id").text("resourceId").secret("secret"),
    );
    match async {
        frame
            .services
            .endpoints
            .create(permit, fields.read()?)
            .await
    }
    .await
    {
        Ok(endpoint) => Ok(show_secret(&frame, "Your endpoint is ready", endpoint)),
        Err(error) => show(&frame, &form.refused(error)?, None).await,
    }
}

fn show_secret(frame: &Frame, title: &str, endpoint: EndpointView) -> Response {
    frame.show(
        title,
        Secret {
            frame,
            title,
            endpoint,
        },
    )
}

async fn edit(frame: Frame, Path((_, id)): Path<(Named, EndpointId)>) -> HttpResult<Response> {
    frame.within::<WebhookManage>().await?;
    let report = report(&frame, &id).await?;
    show(
        &frame,
        &fields(&filled(&report.endpoint, &catalog::all(&frame).await?)).remembered(),
        Some(report),
    )
    .await
}

async fn update(
    frame: Frame,
    Path((_, id)): Path<(Named, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    match async {
        frame
            .services
            .endpoints
            .update(permit, id.clone(), fields(&form).read()?, UNCOUNTED)
            .await
    }
    .await
    {
        Ok(_) => Ok(frame.go(&format!("endpoints/{id}"), Some(Notice::Saved))),
        Err(error) => {
            show(
                &frame,
                &form.refused(reworded(error))?,
                Some(report(&frame, &id).await?),
            )
            .await
        }
    }
}

/// Says in the form's words that a stored header does not follow the URL to another site.
fn reworded(error: Error) -> Error {
    match &error {
        Error::Invalid(findings) if findings.each().any(|(_, what)| what == HEADER_NEEDED) => {
            Error::invalid(
                "authHeader.value",
                "must be entered again, because the new URL is on another site. To send no header there, empty the header name",
            )
        }
        _ => error,
    }
}

async fn show_rotation(frame: &Frame, id: &EndpointId, form: &Form) -> HttpResult<Response> {
    Ok(frame.show_form(
        "Signing secret",
        form,
        Rotation {
            frame,
            report: report(frame, id).await?,
            form,
        },
    ))
}

async fn rotation(frame: Frame, Path((_, id)): Path<(Named, EndpointId)>) -> HttpResult<Response> {
    frame.within::<WebhookManage>().await?;
    show_rotation(&frame, &id, &Form::default().with("graceSeconds", 86_400)).await
}

async fn rotate(
    frame: Frame,
    Path((_, id)): Path<(Named, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let (permit, fields) = (
        frame.within().await?,
        Fields::of(&form).number("graceSeconds").secret("secret"),
    );
    match async {
        frame
            .services
            .endpoints
            .rotate_secret(permit, id.clone(), fields.read()?, UNCOUNTED)
            .await
    }
    .await
    {
        Ok(endpoint) => Ok(show_secret(&frame, "The secret is rotated", endpoint)),
        Err(error) => show_rotation(&frame, &id, &form.refused(error)?).await,
    }
}
