//! Organization keys and operator keys. In each operation, no organization means the operator's own
//! keys.

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tidings_core::EventTime;
use tidings_engine::{OrganizationSerial, Time};
use tidings_store::{Credential, CredentialKind, Page, PageRequest, Scope, Stored};
use utoipa::ToSchema;
use uuid::Uuid;

use super::scopes_schema;
use crate::{
    app::App,
    change::Change,
    error::Result,
    input::Findings,
    operations::{
        MAX_NAME,
        access::{Caller, Operator, OperatorManage, find_organization},
    },
    system::{Facts, Report},
    vault,
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewKey {
    #[schema(max_length = 255)]
    name: Option<String>,
    #[schema(schema_with = scopes_schema)]
    scopes: Vec<Scope>,
    /// Never, by default.
    #[schema(value_type = Option<String>, format = DateTime)]
    expires_at: Option<EventTime>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Key)]
pub struct KeyView {
    pub id: String,
    /// Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub name: Option<String>,
    #[schema(schema_with = scopes_schema)]
    pub scopes: Vec<Scope>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
}

fn view(stored: Stored<Credential>) -> KeyView {
    let Credential {
        id,
        name,
        scopes,
        expires_at,
        created_at,
        ..
    } = stored.record;
    KeyView {
        id,
        key: None,
        name,
        scopes: scopes.0,
        expires_at,
        created_at,
    }
}

/// In the key's organization, or the operator's. Sessions come and go too often to be reported.
pub(super) fn report(
    change: &Change,
    author: &Caller,
    stored: &Stored<Credential>,
    report: impl FnOnce(&Facts) -> Report,
) {
    if stored.kind != CredentialKind::Session {
        let report = report(&Facts::new("key", &stored.id, view(stored.clone())));
        change.report(
            stored.organization.unwrap_or(OrganizationSerial::OPERATOR),
            Some(author),
            report,
        );
    }
}

async fn owner(
    app: &App,
    organization: Option<&str>,
) -> Result<(Option<OrganizationSerial>, CredentialKind)> {
    Ok(match organization {
        Some(id) => (
            Some(find_organization(app, id).await?),
            CredentialKind::OrganizationKey,
        ),
        None => (None, CredentialKind::OperatorKey),
    })
}

pub async fn create(
    app: &App,
    permit: Operator<OperatorManage>,
    organization: Option<&str>,
    new: NewKey,
) -> Result<KeyView> {
    let ((owner, kind), now) = (owner(app, organization).await?, app.clock.now());
    let expires_at = new.expires_at.map(|time| Time::from(time.timestamp()));
    let mut findings = Findings::default();
    findings.text("name", new.name.as_ref(), 0..=MAX_NAME);
    findings.require(!new.scopes.is_empty(), "scopes", "must name at least one");
    findings.require(
        expires_at.is_none_or(|end| end > now),
        "expiresAt",
        "must be in the future",
    );
    if owner.is_some() {
        super::check_organization_scopes(&mut findings, &new.scopes);
    }
    super::check_grant(&permit.caller, kind, &new.scopes)?;
    findings.finish()?;

    let config = app.config();
    let key = vault::new_token(if owner.is_some() {
        &config.key_prefix
    } else {
        "tdo_"
    });
    let credential = Credential {
        name: new.name,
        expires_at,
        ..super::blank(kind, owner, &key, &new.scopes, now)
    };
    let stored = Change::run(app, OrganizationSerial::OPERATOR, async move |change| {
        super::store(&change, &permit.caller, credential).await
    })
    .await?;
    Ok(KeyView {
        key: Some(key.expose_secret().into()),
        ..view(stored)
    })
}

pub async fn get(
    app: &App,
    _: Operator<OperatorManage>,
    organization: Option<&str>,
    id: Uuid,
) -> Result<KeyView> {
    let (owner, kind) = owner(app, organization).await?;
    super::find(app, owner, kind, id).await.map(view)
}

pub async fn list(
    app: &App,
    _: Operator<OperatorManage>,
    organization: Option<&str>,
    page: PageRequest,
) -> Result<Page<KeyView>> {
    let (owner, kind) = owner(app, organization).await?;
    Ok(app
        .store
        .read(async move |tx| tx.credentials(owner, kind, page).await)
        .await?
        .map(view))
}

pub async fn revoke(
    app: &App,
    permit: Operator<OperatorManage>,
    organization: Option<&str>,
    id: Uuid,
) -> Result<()> {
    let (owner, kind) = owner(app, organization).await?;
    super::revoke(app, permit.caller, owner, kind, id).await
}
