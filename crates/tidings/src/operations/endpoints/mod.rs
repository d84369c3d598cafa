//! URLs that are subscribed to event types.

mod check;
mod fields;
mod view;

pub use fields::{EndpointFields, Rotation};
use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{EndpointId, ErrorCode, OrganizationSerial, routing::TypePattern};
use tidings_store::{Endpoint, Json, Page, PageRequest, Scope, Stored, Tx};
use uuid::Uuid;
pub use view::EndpointView;

use super::access::{Caller, WebhookCreate, WebhookManage, WebhookRead, Within};
use crate::{
    app::App,
    change::Change,
    directory::plan_of,
    error::{Error, Result},
    input::{Findings, NamedResource},
    vault::{self, Place},
};

pub(super) async fn find(tx: &Tx, organization: OrganizationSerial, id: &EndpointId) -> Result<Stored<Endpoint>> {
    tx.endpoint(organization, id).await?.ok_or(Error::NotFound("endpoint"))
}

fn given_or_new(secret: Option<SecretString>) -> SecretString {
    secret.unwrap_or_else(|| vault::new_key("whsec_"))
}

fn with_secret(endpoint: Stored<Endpoint>, secret: &SecretString) -> EndpointView {
    let mut view = EndpointView::from(endpoint);
    view.secret = Some(secret.expose_secret().into());
    view
}

pub async fn create(app: &App, permit: Within<WebhookCreate>, mut fields: EndpointFields) -> Result<EndpointView> {
    let resource = NamedResource::either([
        ("resourceId", fields.resource_id.value().cloned()),
        ("mailboxId", fields.mailbox_id.value().cloned()),
    ])?;
    check::fields(app, &fields, None).await?;
    let (id, secret) = (fields.id.take().unwrap_or_else(|| Uuid::now_v7().into()), given_or_new(fields.secret.take()));

    Change::run(app, async move |change| {
        let (app, organization) = (&change.app, permit.organization);
        let revision = change.revise(organization).await?;
        if change.endpoint(organization, &id).await?.is_some() {
            return Err(Error::Conflict(format!("An endpoint with the id `{id}` exists")));
        }
        check_plan(&change, organization).await?;
        if let Some(named) = &resource {
            let found = change.resource(organization, &named.id).await?;
            found.filter(|resource| !resource.deleted).ok_or_else(|| named.unknown())?;
        }
        let format = fields.format_after(None, &app.config);
        let mut endpoint = Endpoint {
            secret: app.vault.seal(&secret, Place::SigningSecret(organization, &id)),
            organization,
            id,
            revision,
            epoch: 0,
            resource_id: resource.map(|named| named.id),
            url: String::new(),
            event_types: Json(Vec::new()),
            description: None,
            active: true,
            format,
            signatures: Json(app.config.signatures_for(format)),
            retry: None,
            max_concurrency: fields::DEFAULT_CONCURRENCY,
            auth_header_name: None,
            auth_header_value: None,
            created_at: change.now,
            updated_at: change.now,
        };
        fields.apply(&mut endpoint, app);
        check_system_types(&permit.caller, &endpoint)?;
        Ok(with_secret(change.insert(endpoint).await?, &secret))
    })
    .await
}

/// Whoever can point such an endpoint somewhere can read those events.
fn check_system_types(caller: &Caller, endpoint: &Endpoint) -> Result<()> {
    if endpoint.event_types.iter().any(TypePattern::is_system) && !caller.has(Scope::AuditRead) {
        return Err(Error::Forbidden(
            "An endpoint that subscribes to `system.` types needs the scope audit:read".into(),
        ));
    }
    Ok(())
}

/// The stream is locked, so racing requests count one after the other.
async fn check_plan(change: &Change, serial: OrganizationSerial) -> Result<()> {
    let organization = change.organization_by_serial(serial).await?.ok_or(Error::NotFound("organization"))?;
    let Some(plan) = plan_of(change, &organization, change.app.config.default_plan.as_ref()).await? else {
        return Ok(());
    };
    match plan.max_endpoints {
        _ if !plan.webhooks => Err(Error::PlanRequired),
        Some(limit) if change.endpoint_count(serial).await? >= limit => Err(Error::EndpointLimit(limit)),
        _ => Ok(()),
    }
}

pub async fn update(
    app: &App,
    permit: Within<WebhookManage>,
    id: EndpointId,
    fields: EndpointFields,
) -> Result<EndpointView> {
    // Checked first, because a name cannot be looked up inside a transaction.
    let (organization, wanted) = (permit.organization, id.clone());
    let current = app.store.read(async move |tx| find(&tx, organization, &wanted).await).await?;
    check::fields(app, &fields, Some(&current)).await?;
    edit(app, permit, id, |endpoint, app| fields.apply(endpoint, app)).await.map(Into::into)
}

pub async fn rotate_secret(
    app: &App,
    permit: Within<WebhookManage>,
    id: EndpointId,
    rotation: Rotation,
) -> Result<EndpointView> {
    let mut findings = Findings::default();
    check::secret(&mut findings, rotation.secret.as_ref());
    findings.finish()?;
    let secret = given_or_new(rotation.secret);
    let sealed = app.vault.seal(&secret, Place::SigningSecret(permit.organization, &id));
    Ok(with_secret(edit(app, permit, id, |endpoint, _| endpoint.secret = sealed).await?, &secret))
}

async fn edit(
    app: &App,
    permit: Within<WebhookManage>,
    id: EndpointId,
    edit: impl FnOnce(&mut Endpoint, &App) + Send + 'static,
) -> Result<Stored<Endpoint>> {
    Change::run(app, async move |change| {
        let revision = change.revise(permit.organization).await?;
        let mut endpoint = find(&change, permit.organization, &id).await?;
        check_system_types(&permit.caller, &endpoint)?;
        edit(&mut endpoint, &change.app);
        check_system_types(&permit.caller, &endpoint)?;
        (endpoint.revision, endpoint.updated_at) = (revision, change.now);
        change.update(&endpoint).await?;
        if !endpoint.active {
            change.cut_off(permit.organization, Some(endpoint.serial()), ErrorCode::EndpointInactive, revision).await?;
        }
        Ok(endpoint)
    })
    .await
}

pub async fn get(app: &App, permit: Within<WebhookRead>, id: EndpointId) -> Result<EndpointView> {
    app.store.read(async move |tx| find(&tx, permit.organization, &id).await).await.map(Into::into)
}

pub async fn list(app: &App, permit: Within<WebhookRead>, page: PageRequest) -> Result<Page<EndpointView>> {
    Ok(app.store.read(async move |tx| tx.endpoints(permit.organization, page).await).await?.map(Into::into))
}

pub async fn delete(app: &App, permit: Within<WebhookManage>, id: EndpointId) -> Result<()> {
    Change::run(app, async move |change| {
        change.revise(permit.organization).await?;
        Ok(change.erase_endpoint(&find(&change, permit.organization, &id).await?).await?)
    })
    .await
}
