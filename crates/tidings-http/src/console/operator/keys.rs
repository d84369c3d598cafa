//! The page that lists, creates and revokes keys: the operator's own, or those of one organization.

use serde::Deserialize;
use tidings_core::EventTime;
use tidings_engine::OrganizationId;
use tidings_operations::{
    credentials::keys::{CreateKey, KeyView},
    organizations::OrganizationView,
};

use crate::console::{fields::Fields, prelude::*};

pub fn routes() -> Routes {
    let routes = Routes::new()
        .route("/", get(list).post(create))
        .route("/revoke", post(revoke));
    Routes::new()
        .nest("/keys", routes.clone())
        .nest("/organizations/{organization}/keys", routes)
}

/// Whose keys the path names: an organization's, or with none the operator's.
#[derive(Deserialize)]
struct Owner {
    organization: Option<OrganizationId>,
}

impl Owner {
    fn id(&self) -> Option<&str> {
        self.organization.as_ref().map(OrganizationId::as_str)
    }

    /// The path of the owner's page of keys, below the operator's pages.
    fn path(&self) -> String {
        match self.id() {
            Some(id) => format!("organizations/{id}/keys"),
            None => "keys".into(),
        }
    }
}

#[derive(Template)]
#[template(path = "operator/keys.html")]
struct KeysPage<'a> {
    frame: &'a Frame,
    /// The form that creates a key.
    form: &'a Form,
    path: String,
    /// The organization whose keys these are, or `None` for operator keys.
    organization: Option<OrganizationView>,
    page: Page<KeyView>,
    /// The secret of the key that has just been created, which is shown this once.
    new_secret: Option<String>,
}

async fn list(frame: Frame, Path(owner): Path<Owner>) -> HttpResult<Response> {
    show(&frame, &owner, &Form::default(), None).await
}

async fn create(frame: Frame, Path(owner): Path<Owner>, form: Form) -> HttpResult<Response> {
    let keys = &frame.services.keys;
    let permit = frame.operator()?;
    let created = match command(&form) {
        Ok(command) => keys.create(permit, owner.id(), command).await,
        Err(error) => Err(error),
    };
    match created {
        Ok(created) => show(&frame, &owner, &Form::default(), created.key).await,
        Err(error) => show(&frame, &owner, &form.with_error(error)?, None).await,
    }
}

async fn revoke(frame: Frame, Path(owner): Path<Owner>, form: Form) -> HttpResult<Response> {
    let permit = frame.operator()?;
    let id = parse_chosen_id("id", form.get("id"))?;
    frame.services.keys.revoke(permit, owner.id(), id).await?;
    Ok(frame.redirect_in_section(&owner.path(), Some(Notice::Revoked)))
}

async fn show(
    frame: &Frame,
    owner: &Owner,
    form: &Form,
    new_secret: Option<String>,
) -> HttpResult<Response> {
    let services = &frame.services;
    let permit = frame.operator()?;
    let page = services
        .keys
        .list(permit, owner.id(), frame.page_request())
        .await?;
    let organization = match &owner.organization {
        Some(id) => {
            let permit = frame.operator()?;
            Some(services.organizations.get(permit, id.clone()).await?)
        }
        None => None,
    };

    let template = KeysPage {
        frame,
        form,
        path: owner.path(),
        organization,
        page,
        new_secret,
    };
    Ok(frame.show_form("Keys", form, template))
}

fn command(form: &Form) -> Result<CreateKey> {
    let changed = Fields::of(form)
        .text("name")
        .list("scopes")
        .text("expiresAt")
        .changed()?;

    let expires_at: Option<EventTime> = changed.optional("expiresAt")?;
    let name = changed.optional("name")?;
    let Some(scopes) = changed.optional("scopes")? else {
        return Err(Error::invalid("scopes", "is required"));
    };
    Ok(CreateKey {
        name,
        scopes,
        expires_at: expires_at.map(|time| time.timestamp().into()),
    })
}

/// What a scope allows, in the words that the form shows beside it.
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
