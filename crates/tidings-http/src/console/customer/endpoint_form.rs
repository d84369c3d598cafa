//! The pages for creating an endpoint, changing its settings and rotating its signing secret.
//!
//! A new secret is shown once, in the response to the form that made it.

mod values;

use tidings_engine::EndpointId;
use tidings_events::formats::Format;
use tidings_operations::{
    endpoints::{
        AUTH_HEADER_REQUIRED, BacklogCount, EndpointView, RotateSecret, reports::EndpointReport,
    },
    event_types::EventTypeView,
    resources::ResourceView,
};
use tidings_transport::schemes::Scheme;
use uuid::Uuid;

use super::{OrganizationSegment, catalog, endpoints::read_report};
use crate::console::{fields::Fields, health, prelude::*};

/// The fields of the collapsed "Advanced" section, which opens when one of them is rejected.
const ADVANCED_FIELDS: &[&str] = &[
    "format",
    "signatures",
    "authHeader",
    "retry",
    "maxConcurrency",
    "rateLimitPerSecond",
    "filter",
    "secret",
];

/// How many resources the form for a new endpoint suggests.
const MAX_SUGGESTED_RESOURCES: usize = 200;
/// The grace period that the rotation form proposes.
const DEFAULT_GRACE_SECONDS: u32 = 86_400;

pub fn routes() -> Routes {
    Routes::new()
        .route("/endpoints-new", get(create_form).post(create))
        .route("/endpoints/{id}/settings", get(update_form).post(update))
        .route("/endpoints/{id}/secret", get(rotate_form).post(rotate))
}

#[derive(Template)]
#[template(path = "customer/endpoint_form.html")]
struct SettingsPage<'a> {
    frame: &'a Frame,
    form: &'a Form,
    /// The endpoint that is being edited, or `None` for a new one.
    existing: Option<EndpointReport>,
    /// The event types that get a checkbox.
    types: Vec<EventTypeView>,
    /// The resources that are suggested for a new endpoint.
    resources: Vec<ResourceView>,
}

impl SettingsPage<'_> {
    /// A format with fixed types is offered only where it is in use, since other operators'
    /// customers have never heard of it.
    fn offers_format(&self, format: &Format) -> bool {
        let Some(prefix) = format.type_prefix() else {
            return true;
        };
        let is_chosen = self.form.has("format", format);
        let is_scheme_chosen = format
            .required_scheme
            .is_some_and(|scheme| self.form.has("signatures", scheme));
        let catalog_has_its_types = self
            .types
            .iter()
            .any(|entry| entry.name.as_str().starts_with(prefix));
        is_chosen || is_scheme_chosen || catalog_has_its_types
    }

    /// A scheme that belongs to a format is offered together with it.
    fn offers_scheme(&self, scheme: &Scheme) -> bool {
        let owner = Format::ALL
            .iter()
            .find(|format| format.required_scheme == Some(scheme.as_str()));
        owner.is_none_or(|format| self.offers_format(format))
    }
}

async fn show_settings(
    frame: &Frame,
    form: &Form,
    existing: Option<EndpointReport>,
) -> HttpResult<Response> {
    let (title, resources) = match existing {
        Some(_) => ("Endpoint settings", Vec::new()),
        None => ("Add an endpoint", suggested_resources(frame).await?),
    };
    let types = catalog::all(frame).await?;

    let template = SettingsPage {
        frame,
        form,
        existing,
        types,
        resources,
    };
    Ok(frame.show_form(title, form, template))
}

/// Returns resources to which a new endpoint could be narrowed, or none if the caller gets no
/// permit to list them.
async fn suggested_resources(frame: &Frame) -> Result<Vec<ResourceView>> {
    let Ok(permit) = frame.within().await else {
        return Ok(Vec::new());
    };
    let page = PageRequest::first(MAX_SUGGESTED_RESOURCES);
    let resources = frame.services.resources.list(permit, page).await?;
    Ok(resources.items)
}

async fn create_form(frame: Frame) -> HttpResult<Response> {
    frame.within::<WebhookCreate>().await?;

    // The id is chosen now, so that a form that is sent twice makes only one endpoint.
    let form = values::blank(&frame.settings())
        .with("id", Uuid::now_v7())
        .with_all("eventTypes", frame.query.all("type"));
    show_settings(&frame, &form, None).await
}

async fn create(frame: Frame, form: Form) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let create = async {
        let command = values::create_command(&form)?;
        frame.services.endpoints.create(permit, command).await
    };

    match create.await {
        Ok(endpoint) => Ok(show_secret(&frame, "Your endpoint is ready", endpoint)),
        Err(error) => show_settings(&frame, &form.with_error(error)?, None).await,
    }
}

async fn update_form(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    frame.within::<WebhookManage>().await?;

    let report = read_report(&frame, &id).await?;
    let types = catalog::all(&frame).await?;
    let form = values::filled(&report.endpoint, &types);
    show_settings(&frame, &form, Some(report)).await
}

async fn update(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let endpoints = &frame.services.endpoints;
    let update = async {
        let command = values::update_command(&form)?;
        endpoints
            .update(permit, id.clone(), command, BacklogCount::Skip)
            .await
    };

    match update.await {
        Ok(_) => Ok(frame.redirect_in_section(&format!("endpoints/{id}"), Some(Notice::Saved))),
        Err(error) => {
            let form = form.with_error(reword_auth_header_error(error))?;
            let report = read_report(&frame, &id).await?;
            show_settings(&frame, &form, Some(report)).await
        }
    }
}

/// Says in the form's words that a stored header does not follow the URL to another site. Any other
/// error is returned as it is.
fn reword_auth_header_error(error: Error) -> Error {
    if let Error::Invalid(errors) = &error
        && errors
            .iter()
            .any(|(_, finding)| finding == AUTH_HEADER_REQUIRED)
    {
        return Error::invalid(
            "authHeader.value",
            "must be entered again, because the new URL is on another site. To send no header \
             there, empty the header name",
        );
    }
    error
}

#[derive(Template)]
#[template(path = "customer/rotation.html")]
struct RotationPage<'a> {
    frame: &'a Frame,
    report: EndpointReport,
    form: &'a Form,
}

async fn show_rotation(frame: &Frame, id: &EndpointId, form: &Form) -> HttpResult<Response> {
    let report = read_report(frame, id).await?;
    let template = RotationPage {
        frame,
        report,
        form,
    };
    Ok(frame.show_form("Signing secret", form, template))
}

async fn rotate_form(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    frame.within::<WebhookManage>().await?;

    let form = Form::default().with("graceSeconds", DEFAULT_GRACE_SECONDS);
    show_rotation(&frame, &id, &form).await
}

async fn rotate(
    frame: Frame,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = frame.within().await?;
    let endpoints = &frame.services.endpoints;
    let rotate = async {
        let command = rotate_command(&form)?;
        endpoints
            .rotate_secret(permit, id.clone(), command, BacklogCount::Skip)
            .await
    };

    match rotate.await {
        Ok(endpoint) => Ok(show_secret(&frame, "The secret is rotated", endpoint)),
        Err(error) => show_rotation(&frame, &id, &form.with_error(error)?).await,
    }
}

fn rotate_command(form: &Form) -> Result<RotateSecret> {
    let changed = Fields::of(form)
        .number("graceSeconds")
        .secret("secret")
        .changed()?;
    Ok(RotateSecret {
        grace_seconds: changed.optional("graceSeconds")?,
        secret: changed.optional("secret")?,
    })
}

#[derive(Template)]
#[template(path = "customer/secret.html")]
struct SecretPage<'a> {
    frame: &'a Frame,
    title: &'a str,
    /// The endpoint, with its new secret.
    endpoint: EndpointView,
}

impl SecretPage<'_> {
    fn signs_with_standard_webhooks(&self) -> bool {
        self.endpoint
            .signatures
            .iter()
            .any(|name| name == "standard")
    }
}

fn show_secret(frame: &Frame, title: &str, endpoint: EndpointView) -> Response {
    let template = SecretPage {
        frame,
        title,
        endpoint,
    };
    frame.show(title, template)
}
