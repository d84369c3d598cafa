//! Keys and sessions. Their secrets are shown once, and only a hash is stored.

pub mod keys;
pub mod passes;
pub mod sessions;

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{OrganizationSerial, Time};
use tidings_events::{
    error::{Error, Findings, Result},
    report::Report,
};
use tidings_pipeline::change::{Change, Changes};
use tidings_store::{Credential, CredentialKind, Json, Scope, Store, Stored};
use utoipa::openapi::{ArrayBuilder, ObjectBuilder, Type};
use uuid::Uuid;

use super::access::{self, Caller};

/// A credential that has nothing yet but its identity and scopes.
fn blank(
    kind: CredentialKind,
    owner: Option<OrganizationSerial>,
    token: &SecretString,
    scopes: &[Scope],
    now: Time,
) -> Credential {
    Credential {
        id: Uuid::now_v7().to_string(),
        kind,
        organization: owner,
        hash: access::hash(token.expose_secret().as_bytes()).into(),
        name: None,
        scopes: Json(
            Scope::ALL
                .iter()
                .copied()
                .filter(|scope| scopes.contains(scope))
                .collect(),
        ),
        user_id: None,
        role: None,
        email: None,
        expires_at: None,
        created_at: now,
    }
}

fn check_organization_scopes(findings: &mut Findings, scopes: &[Scope]) {
    for scope in scopes.iter().filter(|scope| scope.is_for_operators()) {
        findings.add("scopes", format!("`{scope}` is only for operator keys"));
    }
}

/// The granter must hold every scope of a new operator key. Of an organization's key or session, it must hold only the
/// scopes that reveal secrets.
fn check_grant(granter: &Caller, kind: CredentialKind, scopes: &[Scope]) -> Result<()> {
    let must_be_held =
        |scope: &Scope| kind == CredentialKind::OperatorKey || scope.is_granted_only_by_holders();
    match scopes
        .iter()
        .find(|&scope| must_be_held(scope) && !granter.has(*scope))
    {
        Some(scope) => Err(Error::Forbidden(format!(
            "A key cannot give the scope {scope}, which it lacks itself"
        ))),
        None => Ok(()),
    }
}

fn scopes_schema() -> ArrayBuilder {
    let words = Scope::ALL.iter().map(|scope| scope.as_str());
    ArrayBuilder::new().items(
        ObjectBuilder::new()
            .schema_type(Type::String)
            .enum_values(Some(words)),
    )
}

async fn store(
    change: &Change,
    author: &Caller,
    credential: Credential,
) -> Result<Stored<Credential>> {
    if let Some(organization) = credential.organization {
        change
            .stream(organization)
            .await?
            .ok_or(Error::NotFound("organization"))?;
    }
    let stored = change.insert(credential).await?;
    keys::report(change, author, &stored, |facts| Report::saved(None, facts));
    Ok(stored)
}

fn absent(kind: CredentialKind) -> Error {
    Error::NotFound(if kind == CredentialKind::Session {
        "session"
    } else {
        "key"
    })
}

async fn find(
    store: &Store,
    owner: Option<OrganizationSerial>,
    kind: CredentialKind,
    id: Uuid,
) -> Result<Stored<Credential>> {
    store
        .read(async move |tx| tx.credential(owner, kind, &id.to_string()).await)
        .await?
        .ok_or(absent(kind))
}

async fn revoke(
    changes: &Arc<Changes>,
    author: Caller,
    owner: Option<OrganizationSerial>,
    kind: CredentialKind,
    id: Uuid,
) -> Result<()> {
    changes
        .run(OrganizationSerial::OPERATOR, async move |change| {
            change.access_revoked();
            let stored = change
                .credential(owner, kind, &id.to_string())
                .await?
                .ok_or(absent(kind))?;
            keys::report(&change, &author, &stored, |facts| {
                Report::removed("revoked", facts)
            });
            Ok(change.delete(&stored).await?)
        })
        .await
}
