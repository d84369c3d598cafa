//! Organization keys and operator keys. In each operation, no organization means the operator's own
//! keys.

use std::sync::Arc;

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tidings_core::EventTime;
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    error::{Findings, Result},
    report::{Facts, Report},
};
use tidings_pipeline::{
    change::{Change, Changes},
    clock::Clock,
    settings::CurrentSettings,
    vault,
};
use tidings_store::{Credential, CredentialKind, Page, PageRequest, Scope, Store, Stored};
use utoipa::ToSchema;
use uuid::Uuid;

use super::scopes_schema;
use crate::{
    MAX_NAME,
    access::{Access, Caller, Operator, OperatorManage, find_organization},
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
            Some(author.author()),
            report,
        );
    }
}

#[derive(Clone)]
pub struct ApiKeys {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub settings: CurrentSettings,
    pub access: Arc<Access>,
}

impl ApiKeys {
    async fn owner(
        &self,
        organization: Option<&str>,
    ) -> Result<(Option<OrganizationSerial>, CredentialKind)> {
        Ok(match organization {
            Some(id) => (
                Some(find_organization(&self.access, id).await?),
                CredentialKind::OrganizationKey,
            ),
            None => (None, CredentialKind::OperatorKey),
        })
    }

    pub async fn create(
        &self,
        permit: Operator<OperatorManage>,
        organization: Option<&str>,
        new: NewKey,
    ) -> Result<KeyView> {
        let ((owner, kind), now) = (self.owner(organization).await?, self.clock.now());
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

        let config = self.settings.get();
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
        let stored = self
            .changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                super::store(&change, &permit.caller, credential).await
            })
            .await?;
        Ok(KeyView {
            key: Some(key.expose_secret().into()),
            ..view(stored)
        })
    }

    pub async fn get(
        &self,
        _: Operator<OperatorManage>,
        organization: Option<&str>,
        id: Uuid,
    ) -> Result<KeyView> {
        let (owner, kind) = self.owner(organization).await?;
        super::find(&self.store, owner, kind, id).await.map(view)
    }

    pub async fn list(
        &self,
        _: Operator<OperatorManage>,
        organization: Option<&str>,
        page: PageRequest,
    ) -> Result<Page<KeyView>> {
        let (owner, kind) = self.owner(organization).await?;
        Ok(self
            .store
            .read(async move |tx| tx.credentials(owner, kind, page).await)
            .await?
            .map(view))
    }

    pub async fn revoke(
        &self,
        permit: Operator<OperatorManage>,
        organization: Option<&str>,
        id: Uuid,
    ) -> Result<()> {
        let (owner, kind) = self.owner(organization).await?;
        super::revoke(&self.changes, permit.caller, owner, kind, id).await
    }
}
