//! Short-lived tokens with which the operator's application lets one of its users in.

use std::{sync::Arc, time::Duration};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    error::{Error, Findings, Result},
    input::MAX_USER_ID,
};
use tidings_pipeline::{change::Changes, clock::Clock, vault};
use tidings_store::{
    Credential, CredentialKind::Session, Page, PageRequest, Role, Scope, Store, Stored,
};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::{passes::Passes, scopes_schema};
use crate::{
    MAX_NAME,
    access::{self, Access, Operator, SessionCreate, find_organization},
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewSession {
    /// The user's id in your application.
    #[schema(min_length = 1, max_length = 255)]
    user_id: String,
    /// `admin`, `member` or `viewer`. With `scopes` it is `viewer` by default. A session with neither reaches only its
    /// own inbox.
    #[schema(value_type = Option<String>, pattern = "^(admin|member|viewer)$")]
    role: Option<Role>,
    #[schema(max_length = 255)]
    name: Option<String>,
    #[schema(max_length = 255)]
    email: Option<String>,
    /// Instead of the role's.
    #[schema(value_type = Option<Vec<String>>)]
    scopes: Option<Vec<Scope>>,
    #[schema(minimum = 1, maximum = 86_400, default = 3600)]
    ttl_seconds: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct OfUser {
    /// Only this user's sessions.
    user_id: Option<String>,
}

impl OfUser {
    fn checked(self) -> Result<Option<String>> {
        let mut findings = Findings::default();
        findings.text("userId", self.user_id.as_ref(), 1..=MAX_USER_ID);
        findings.finish().map(|()| self.user_id)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Session)]
pub struct SessionView {
    id: String,
    /// Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    /// Signs one browser in to the console, once. Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    console_url: Option<String>,
    #[schema(value_type = String)]
    user_id: Option<String>,
    /// Null for a session that reaches only its own inbox.
    #[schema(value_type = Option<String>, required)]
    role: Option<Role>,
    name: Option<String>,
    email: Option<String>,
    #[schema(schema_with = scopes_schema)]
    scopes: Vec<Scope>,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Option<Time>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Time,
}

fn view(stored: Stored<Credential>) -> SessionView {
    let Credential {
        id,
        user_id,
        role,
        name,
        email,
        scopes,
        expires_at,
        created_at,
        ..
    } = stored.record;
    SessionView {
        id,
        token: None,
        console_url: None,
        user_id,
        role,
        name,
        email,
        scopes: scopes.0,
        expires_at,
        created_at,
    }
}

#[derive(Clone)]
pub struct Sessions {
    pub store: Store,
    pub changes: Arc<Changes>,
    pub clock: Clock,
    pub access: Arc<Access>,
    pub passes: Arc<Passes>,
}

impl Sessions {
    pub async fn create(
        &self,
        permit: Operator<SessionCreate>,
        organization: &str,
        new: NewSession,
    ) -> Result<SessionView> {
        let (owner, now) = (
            find_organization(&self.access, organization).await?,
            self.clock.now(),
        );
        let role = new.role.or(new.scopes.is_some().then_some(Role::Viewer));
        let scopes = new
            .scopes
            .as_deref()
            .or(role.map(Role::scopes))
            .unwrap_or_default();
        super::check_grant(&permit.caller, Session, scopes)?;
        let mut findings = Findings::default();
        findings.text("userId", Some(&new.user_id), 1..=MAX_USER_ID);
        findings.text("name", new.name.as_ref(), 0..=MAX_NAME);
        findings.text("email", new.email.as_ref(), 0..=MAX_NAME);
        findings.number("ttlSeconds", new.ttl_seconds, 1..=86_400);
        super::check_organization_scopes(&mut findings, scopes);
        findings.finish()?;

        let (token, end) = (
            vault::new_token("tds_"),
            now + Duration::from_secs(new.ttl_seconds.unwrap_or(3600).into()),
        );
        let credential = Credential {
            user_id: Some(new.user_id),
            role,
            name: new.name,
            email: new.email,
            expires_at: Some(end),
            ..super::blank(Session, Some(owner), &token, scopes, now)
        };
        let this = self.clone();
        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                let (stored, token) = (
                    super::store(&change, &permit.caller, credential).await?,
                    token.expose_secret(),
                );
                let link = this
                    .passes
                    .link(&change, access::hash(token.as_bytes()), end)
                    .await?;
                Ok(SessionView {
                    token: Some(token.into()),
                    console_url: Some(link),
                    ..view(stored)
                })
            })
            .await
    }

    pub async fn get(
        &self,
        _: Operator<SessionCreate>,
        organization: &str,
        id: Uuid,
    ) -> Result<SessionView> {
        let session = super::find(
            &self.store,
            Some(find_organization(&self.access, organization).await?),
            Session,
            id,
        )
        .await?;
        if session.expires_at <= Some(self.clock.now()) {
            Err(super::absent(Session))
        } else {
            Ok(view(session))
        }
    }

    pub async fn list(
        &self,
        _: Operator<SessionCreate>,
        organization: &str,
        of: OfUser,
        page: PageRequest,
    ) -> Result<Page<SessionView>> {
        let (owner, user_id, now) = (
            find_organization(&self.access, organization).await?,
            of.checked()?,
            self.clock.now(),
        );
        Ok(self
            .store
            .read(async move |tx| tx.sessions(owner, user_id.as_deref(), now, page).await)
            .await?
            .map(view))
    }

    pub async fn end(
        &self,
        permit: Operator<SessionCreate>,
        organization: &str,
        id: Uuid,
    ) -> Result<()> {
        super::revoke(
            &self.changes,
            permit.caller,
            Some(find_organization(&self.access, organization).await?),
            Session,
            id,
        )
        .await
    }

    pub async fn end_all(
        &self,
        _: Operator<SessionCreate>,
        organization: &str,
        of: OfUser,
    ) -> Result<()> {
        let owner = find_organization(&self.access, organization).await?;
        let user_id = of
            .checked()?
            .ok_or_else(|| Error::invalid("userId", "is required"))?;
        self.changes
            .run(OrganizationSerial::OPERATOR, async move |change| {
                change.access_revoked();
                Ok(change.end_sessions(owner, &user_id).await?)
            })
            .await
    }
}
