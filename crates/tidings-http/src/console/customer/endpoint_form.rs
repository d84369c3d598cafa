//! The pages for creating an endpoint, changing its settings and rotating its signing secret.
//!
//! A new secret is shown once, in the response to the form that made it. Nothing is signed for a
//! pull endpoint, so its pages show its token in place of the secret.

mod values;

use axum::{Extension, extract::FromRef};
use tidings_engine::EndpointId;
use tidings_events::{error::FieldErrors, formats::Format};
use tidings_operations::{
    endpoints::{
        AUTH_HEADER_REQUIRED, BacklogCount, EndpointView, Endpoints, OTHER_ORIGIN, RotateSecret,
        UpdateEndpoint,
        reports::{EndpointReport, EndpointReports},
    },
    event_types::{EventTypeView, EventTypes},
    resources::{ResourceView, Resources},
};
use tidings_transport::schemes::Scheme;
use uuid::Uuid;

use super::{OrganizationSegment, catalog, endpoints::read_report};
use crate::{
    console::{fields::Fields, health, prelude::*},
    state::HttpState,
};

/// The fields of the collapsed "Advanced" section, which opens when one of them is rejected.
const ADVANCED_FIELDS: &[&str] = &[
    "format",
    "signatures",
    "authHeader",
    "retry",
    "maxConcurrency",
    "rateLimitPerSecond",
    "order",
    "batch",
    "filter",
    "secret",
];

/// How many resources the form for a new endpoint suggests.
const MAX_SUGGESTED_RESOURCES: usize = 200;
/// The grace period that the rotation form proposes.
const DEFAULT_GRACE_SECONDS: u32 = 86_400;

pub fn routes() -> Routes {
    // Each type has a form at its own address, so that choosing between them needs no script.
    let add = |endpoint_type: EndpointType| {
        get(create_form)
            .post(create)
            .layer(Extension(endpoint_type))
    };
    Routes::new()
        .route("/endpoints-new", add(EndpointType::Webhook))
        .route("/endpoints-new/pull", add(EndpointType::Pull))
        .route("/endpoints/{id}/settings", get(update_form).post(update))
        .route("/endpoints/{id}/secret", get(rotate_form).post(rotate))
}

/// The operations that list what the settings form offers to choose from.
struct FormChoices {
    event_types: Arc<EventTypes>,
    resources: Arc<Resources>,
}

impl FromRef<HttpState> for FormChoices {
    fn from_ref(state: &HttpState) -> Self {
        Self {
            event_types: FromRef::from_ref(state),
            resources: FromRef::from_ref(state),
        }
    }
}

#[derive(Template)]
#[template(path = "customer/endpoint_form.html")]
struct SettingsPage<'a> {
    context: &'a PageContext,
    form: &'a Form,
    endpoint_type: EndpointType,
    /// The endpoint that is being edited, or `None` for a new one.
    existing: Option<EndpointReport>,
    /// The event types that get a checkbox.
    types: Vec<EventTypeView>,
    /// The resources that are suggested for a new endpoint.
    resources: Vec<ResourceView>,
    /// The endpoint that this same form has added already, if it is being sent again.
    added: Option<EndpointId>,
}

/// What the settings form is shown for.
enum Purpose {
    Add(EndpointType),
    /// The form has been sent before, and added this endpoint then.
    AddAgain(EndpointType, EndpointId),
    Edit(Box<EndpointReport>),
}

impl SettingsPage<'_> {
    /// A link to the form for a new endpoint at `path`, with the event types that this page's
    /// address proposes.
    fn link_to_form(&self, path: &str) -> String {
        let base = self.context.base();
        let proposed = Form::default().with_all("type", self.context.query.all("type"));
        match proposed.encoded().as_str() {
            "" => format!("{base}/{path}"),
            query => format!("{base}/{path}?{query}"),
        }
    }

    /// A format with fixed types is offered only where it is in use, since other operators'
    /// customers have never heard of it.
    fn offers_format(&self, format: &Format) -> bool {
        if format.carries_audit_entries {
            return self.context.may(Scope::AuditRead) && !self.context.is_narrowed();
        }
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
    choices: &FormChoices,
    context: &PageContext,
    form: &Form,
    purpose: Purpose,
) -> HttpResult<Response> {
    let (endpoint_type, existing, added) = match purpose {
        Purpose::Add(endpoint_type) => (endpoint_type, None, None),
        Purpose::AddAgain(endpoint_type, id) => (endpoint_type, None, Some(id)),
        Purpose::Edit(report) => (report.endpoint.endpoint_type, Some(*report), None),
    };
    let (title, resources) = match existing {
        Some(_) => ("Endpoint settings", Vec::new()),
        None => (
            "Add an endpoint",
            suggested_resources(&choices.resources, context).await?,
        ),
    };
    let types = catalog::all(&choices.event_types, context).await?;

    let template = SettingsPage {
        context,
        form,
        endpoint_type,
        existing,
        types,
        resources,
        added,
    };
    Ok(context.show_form(title, form, template))
}

/// Returns resources to which a new endpoint could be narrowed, or none if the caller gets no
/// permit to list them.
async fn suggested_resources(
    resources: &Resources,
    context: &PageContext,
) -> Result<Vec<ResourceView>> {
    let Ok(permit) = context.within().await else {
        return Ok(Vec::new());
    };
    let page = PageRequest::first(MAX_SUGGESTED_RESOURCES);
    let found = resources.list(permit, page).await?;
    Ok(found.items)
}

async fn create_form(
    State(choices): State<FormChoices>,
    Extension(endpoint_type): Extension<EndpointType>,
    context: PageContext,
) -> HttpResult<Response> {
    context.within::<WebhookCreate>().await?;
    if endpoint_type == EndpointType::Pull {
        context.within::<EventRead>().await?;
    }

    // The id is chosen now, so that a form that is sent twice makes only one endpoint.
    let form = values::blank(&context.settings())
        .with("id", Uuid::now_v7())
        .with_all("eventTypes", context.query.all("type"));
    show_settings(&choices, &context, &form, Purpose::Add(endpoint_type)).await
}

async fn create(
    State(endpoints): State<Arc<Endpoints>>,
    State(choices): State<FormChoices>,
    Extension(endpoint_type): Extension<EndpointType>,
    context: PageContext,
    form: Form,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let types = catalog::all(&choices.event_types, &context).await?;
    let create = async {
        let (command, reader) = values::read_new(&form, endpoint_type, &types)?;
        reader.finish(endpoints.check_new(&permit, &command).await)?;
        endpoints.create(permit, command).await
    };

    let error = match create.await {
        Ok(endpoint) => return Ok(show_secret(&context, SecretCause::Created, endpoint)),
        Err(error) => error,
    };
    if matches!(error, Error::Conflict(_))
        && let Ok(added) = form.value("id").parse()
    {
        // The first response may have been lost, or the user may have gone back to add another
        // endpoint. The page offers a way on for each, and the new id serves the second.
        let conflict = Error::Conflict("Nothing was added this time".into());
        let form = form.with("id", Uuid::now_v7()).with_error(conflict)?;
        let purpose = Purpose::AddAgain(endpoint_type, added);
        return show_settings(&choices, &context, &form, purpose).await;
    }
    let form = form.with_error(reword_error(error))?;
    show_settings(&choices, &context, &form, Purpose::Add(endpoint_type)).await
}

async fn update_form(
    State(reports): State<Arc<EndpointReports>>,
    State(choices): State<FormChoices>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    context.within::<WebhookManage>().await?;

    let report = read_report(&reports, &context, &id).await?;
    let types = catalog::all(&choices.event_types, &context).await?;
    let form = values::filled(&report.endpoint, &types);
    show_settings(&choices, &context, &form, Purpose::Edit(Box::new(report))).await
}

async fn update(
    State(endpoints): State<Arc<Endpoints>>,
    State(reports): State<Arc<EndpointReports>>,
    State(choices): State<FormChoices>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let report = read_report(&reports, &context, &id).await?;
    let types = catalog::all(&choices.event_types, &context).await?;
    let form = values::with_conflicts(&form, &report.endpoint, &types);

    let update = async {
        let (patch, reader) = values::read_changes(&form, &report.endpoint, &types)?;
        reader.finish(endpoints.check_changes(&permit, id.clone(), &patch).await)?;
        // The patch and the conflicts were worked out from the endpoint as it was read above.
        let command = UpdateEndpoint {
            expected_revision: Some(report.endpoint.revision),
            ..patch.into()
        };
        endpoints
            .update(permit, id.clone(), command, BacklogCount::Skip)
            .await
    };

    match update.await {
        Ok(_) => {
            Ok(context.redirect_in_section(&format!("endpoints/{id}"), Some(Confirmation::Saved)))
        }
        Err(error) => {
            let form = form.with_error(reword_error(error))?;
            show_settings(&choices, &context, &form, Purpose::Edit(Box::new(report))).await
        }
    }
}

/// Puts the errors of settings that have two inputs beside one of them. It says in the form's
/// words, and once, that a stored header does not follow the URL to another site.
fn reword_error(error: Error) -> Error {
    let Error::Invalid(errors) = error else {
        return error;
    };

    let mut reworded = FieldErrors::default();
    for (field, finding) in errors.iter() {
        match finding {
            AUTH_HEADER_REQUIRED => reworded.add(
                "authHeader.value",
                "must be entered again, because the new URL is on another site. To send no header \
                 there, empty the header name",
            ),
            OTHER_ORIGIN => {}
            _ if field == "batch" => reworded.add(values::BATCH_SIZE, finding),
            _ => reworded.add(field, finding),
        }
    }
    Error::Invalid(reworded)
}

#[derive(Template)]
#[template(path = "customer/rotation.html")]
struct RotationPage<'a> {
    context: &'a PageContext,
    report: EndpointReport,
    form: &'a Form,
}

async fn show_rotation(
    reports: &EndpointReports,
    context: &PageContext,
    id: &EndpointId,
    form: &Form,
) -> HttpResult<Response> {
    let report = read_report(reports, context, id).await?;
    let title = match report.endpoint.endpoint_type {
        EndpointType::Webhook => "Signing secret",
        EndpointType::Pull => "Token",
    };
    let template = RotationPage {
        context,
        report,
        form,
    };
    Ok(context.show_form(title, form, template))
}

async fn rotate_form(
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
) -> HttpResult<Response> {
    context.within::<WebhookManage>().await?;

    let form = Form::default().with("graceSeconds", DEFAULT_GRACE_SECONDS);
    show_rotation(&reports, &context, &id, &form).await
}

async fn rotate(
    State(endpoints): State<Arc<Endpoints>>,
    State(reports): State<Arc<EndpointReports>>,
    context: PageContext,
    Path((_, id)): Path<(OrganizationSegment, EndpointId)>,
    form: Form,
) -> HttpResult<Response> {
    let permit = context.within().await?;
    let rotate = async {
        let command = rotate_command(&form)?;
        endpoints
            .rotate_secret(permit, id.clone(), command, BacklogCount::Skip)
            .await
    };

    match rotate.await {
        Ok(endpoint) => Ok(show_secret(&context, SecretCause::Rotated, endpoint)),
        Err(error) => show_rotation(&reports, &context, &id, &form.with_error(error)?).await,
    }
}

fn rotate_command(form: &Form) -> Result<RotateSecret> {
    let mut reader = Fields::of(form)
        .number("graceSeconds")
        .secret("secret")
        .reader()?;
    let command = RotateSecret {
        grace_seconds: reader.optional("graceSeconds"),
        secret: reader.optional("secret"),
    };
    reader.finish(command.check())?;
    Ok(command)
}

/// Why an endpoint has a new secret.
#[derive(Clone, Copy, PartialEq)]
enum SecretCause {
    Created,
    Rotated,
}

#[derive(Template)]
#[template(path = "customer/secret.html")]
struct SecretPage<'a> {
    context: &'a PageContext,
    title: &'a str,
    cause: SecretCause,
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

    /// A shell command that calls one of a pull endpoint's routes with this JSON body.
    fn example_call(&self, route: &str, body: &str) -> String {
        let origin = &self.context.http.public_url;
        let id = &self.endpoint.id;
        [
            &format!("curl {origin}/api/webhooks/{id}/{route}"),
            r#"-H "Authorization: Bearer $PULL_TOKEN""#,
            "-H 'Content-Type: application/json'",
            &format!("-d '{body}'"),
        ]
        .join(" \\\n  ")
    }

    fn receive_example(&self) -> String {
        self.example_call("receive", r#"{"waitSeconds": 30, "leaseSeconds": 60}"#)
    }

    fn ack_example(&self) -> String {
        self.example_call("ack", r#"{"receipts": ["RECEIPT"]}"#)
    }
}

fn show_secret(context: &PageContext, cause: SecretCause, endpoint: EndpointView) -> Response {
    let title = match cause {
        SecretCause::Created => "Your endpoint is ready",
        SecretCause::Rotated if endpoint.pull_token.is_some() => "The token is rotated",
        SecretCause::Rotated => "The secret is rotated",
    };
    let template = SecretPage {
        context,
        title,
        cause,
        endpoint,
    };
    context.show(title, template)
}
