//! The operator's own keys, and each organization's.

use serde::Deserialize;
use tidings_engine::OrganizationId;
use tidings_operations::{credentials::keys::KeyView, organizations::OrganizationView};

use crate::console::{fields::Fields, prelude::*};

pub fn routes() -> Routes {
    let routes = Routes::new()
        .route("/", get(list).post(create))
        .route("/revoke", post(revoke));
    Routes::new()
        .nest("/keys", routes.clone())
        .nest("/organizations/{organization}/keys", routes)
}

#[derive(Deserialize)]
struct Owner {
    organization: Option<OrganizationId>,
}

impl Owner {
    fn id(&self) -> Option<&str> {
        self.organization.as_ref().map(OrganizationId::as_str)
    }

    fn path(&self) -> String {
        self.id()
            .map_or("keys".into(), |id| format!("organizations/{id}/keys"))
    }
}

fn purpose(scope: &Scope) -> &'static str {
    match scope {
        Scope::WebhookCreate => "Add endpoints",
        Scope::WebhookRead => "Read endpoints and their deliveries",
        Scope::WebhookManage => "Change endpoints, resend and replay",
        Scope::EventPublish => "Publish events",
        Scope::EventRead => "Read and search events",
        Scope::ResourceManage => "Create and delete resources",
        Scope::SourceManage => "Create and delete signed sources",
        Scope::AuditRead => "Read the audit log and system events",
        Scope::InboxManage => "Use any user's inbox",
        Scope::SecretRead => "Send an endpoint's stored header to another site",
        Scope::SessionCreate => "Let users in, with sessions",
        Scope::MetricsRead => "Read the server's metrics",
        Scope::OperatorManage => "Organizations, plans, types and keys",
    }
}

#[derive(Template)]
#[template(path = "operator/keys.html")]
struct List<'a> {
    frame: &'a Frame,
    form: &'a Form,
    path: String,
    existing: Option<OrganizationView>,
    page: Page<KeyView>,
    /// The one that was just made.
    secret: Option<String>,
}

async fn show(
    frame: &Frame,
    owner: &Owner,
    form: &Form,
    secret: Option<String>,
) -> HttpResult<Response> {
    let (page, mut existing) = (
        frame
            .services
            .keys
            .list(frame.operator()?, owner.id(), frame.page())
            .await?,
        None,
    );
    if let Some(id) = &owner.organization {
        existing = Some(
            frame
                .services
                .organizations
                .get(frame.operator()?, id.clone())
                .await?,
        );
    }
    Ok(frame.show_form(
        "Keys",
        form,
        List {
            frame,
            form,
            path: owner.path(),
            existing,
            page,
            secret,
        },
    ))
}

async fn list(frame: Frame, Path(owner): Path<Owner>) -> HttpResult<Response> {
    show(&frame, &owner, &Form::default(), None).await
}

async fn create(frame: Frame, Path(owner): Path<Owner>, form: Form) -> HttpResult<Response> {
    let (permit, fields) = (
        frame.operator()?,
        Fields::of(&form)
            .text("name")
            .list("scopes")
            .text("expiresAt"),
    );
    match async {
        frame
            .services
            .keys
            .create(permit, owner.id(), fields.read()?)
            .await
    }
    .await
    {
        Ok(made) => show(&frame, &owner, &Form::default(), made.key).await,
        Err(error) => show(&frame, &owner, &form.refused(error)?, None).await,
    }
}

async fn revoke(frame: Frame, Path(owner): Path<Owner>, form: Form) -> HttpResult<Response> {
    frame
        .services
        .keys
        .revoke(frame.operator()?, owner.id(), chosen("id", form.get("id"))?)
        .await?;
    Ok(frame.go(&owner.path(), Some(Notice::Revoked)))
}
