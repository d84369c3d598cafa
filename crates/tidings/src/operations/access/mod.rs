//! Who is calling, and what they may do.

mod permits;

use std::sync::Arc;

pub use permits::*;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use tidings_core::envelope::Actor;
use tidings_engine::{OrganizationId, OrganizationSerial, routing::EventType};
use tidings_store::{Credential, CredentialKind, Scope};
use uuid::Uuid;

use super::sources::ingest::Sender;
use crate::{
    app::App,
    cache::Cache,
    error::{Error, Result},
};

pub(super) type Hash = [u8; 32];

/// Keys and tokens are long and random, so a fast hash is enough, and comparing hashes gives no
/// timing away.
pub fn hash(token: &[u8]) -> Hash {
    Sha256::digest(token).into()
}

pub struct Access {
    root: Hash,
    credentials: Cache<Hash, Arc<Credential>>,
    organizations: Cache<OrganizationId, OrganizationSerial>,
    existing: Cache<OrganizationSerial, ()>,
    pub(super) senders: Cache<Uuid, Arc<Sender>>,
}

impl Access {
    pub fn new(operator_key: &SecretString) -> Self {
        let root = hash(operator_key.expose_secret().as_bytes());
        Self {
            root,
            credentials: Cache::default(),
            organizations: Cache::default(),
            existing: Cache::default(),
            senders: Cache::default(),
        }
    }

    pub fn forget(&self) {
        self.credentials.clear();
        self.organizations.clear();
        self.existing.clear();
        self.senders.clear();
    }
}

#[derive(Clone)]
pub enum Caller {
    /// The operator key that the server was started with, which has every scope.
    Root,
    Holder(Arc<Credential>),
}

impl Caller {
    pub async fn authenticate(app: &App, token: &[u8]) -> Result<Self> {
        Self::with_hash(app, hash(token)).await
    }

    pub(super) async fn with_hash(app: &App, hash: Hash) -> Result<Self> {
        app.forget_if_stale();
        if hash == app.access.root {
            return Ok(Self::Root);
        }
        // Any stored credential may have been revoked since the backup.
        if app.installation.is_held() {
            return Err(Error::Restored);
        }
        let load = async {
            let found = app
                .store
                .read(async move |tx| tx.credential_by_hash(&hash).await)
                .await?;
            found
                .map(|stored| Arc::new(stored.record))
                .ok_or(Error::Unauthenticated(
                    "The key or token is unknown or revoked",
                ))
        };
        let credential = app.access.credentials.get(hash, load).await?;
        if credential
            .expires_at
            .is_some_and(|end| end <= app.clock.now())
        {
            return Err(Error::Unauthenticated("The key or token has expired"));
        }
        Ok(Self::Holder(credential))
    }

    /// What [`Caller::with_hash`] finds it by.
    pub(super) fn hash(&self, app: &App) -> Hash {
        self.credential()
            .and_then(|credential| credential.hash[..].try_into().ok())
            .unwrap_or(app.access.root)
    }

    pub fn credential(&self) -> Option<&Credential> {
        if let Self::Holder(credential) = self {
            Some(credential)
        } else {
            None
        }
    }

    pub fn kind(&self) -> CredentialKind {
        self.credential()
            .map_or(CredentialKind::OperatorKey, |credential| credential.kind)
    }

    pub fn has(&self, scope: Scope) -> bool {
        self.credential()
            .is_none_or(|credential| credential.scopes.contains(&scope))
    }

    /// The user, as the actor of an event that they cause. A key is nobody.
    pub fn actor(&self) -> Option<Box<Actor>> {
        let Credential {
            user_id,
            name,
            email,
            ..
        } = self.credential()?.clone();
        Some(Box::new(Actor {
            kind: Some("user".into()),
            id: Some(user_id?),
            name,
            email,
            address: None,
        }))
    }

    /// As the actor of a `system.` event, in which a key is somebody too. Customers do not see an
    /// operator key's name.
    pub fn author(&self) -> Box<Actor> {
        let (id, name) = self
            .credential()
            .map(|key| (key.id.clone(), key.name.clone()))
            .unzip();
        let (kind, name) = if self.kind() == CredentialKind::OperatorKey {
            ("operator", None)
        } else {
            ("key", name.flatten())
        };
        self.actor().unwrap_or_else(|| {
            Box::new(Actor {
                kind: Some(kind.into()),
                id,
                name,
                ..Actor::default()
            })
        })
    }

    /// Whether endpoints' URLs are shown with their secret parts. A user who may only look gets
    /// them masked.
    pub fn sees_whole_urls(&self) -> bool {
        self.kind() != CredentialKind::Session || self.has(Scope::WebhookManage)
    }

    /// Whether this is a session that was given neither a role nor scopes.
    pub fn is_inbox_only(&self) -> bool {
        self.kind() == CredentialKind::Session
            && self
                .credential()
                .is_some_and(|session| session.role.is_none())
    }

    /// The catalogue needs no scope, but it is closed to a session that is only for an inbox.
    pub fn into_catalog_reader(self) -> Result<Self> {
        if self.is_inbox_only() {
            return Err(Error::Forbidden(
                "A session with no role and no scopes reaches only its own inbox".into(),
            ));
        }
        Ok(self)
    }

    pub fn sees_system(&self) -> bool {
        self.has(Scope::AuditRead)
    }

    pub fn may_see(&self, event_type: &EventType) -> bool {
        self.sees_system() || !event_type.is_system()
    }
}

pub async fn find_organization(app: &App, id: &str) -> Result<OrganizationSerial> {
    let id: OrganizationId = id.parse().map_err(|_| Error::NotFound("organization"))?;
    let load = async {
        let id = id.clone();
        let found = app
            .store
            .read(async move |tx| tx.organization(&id).await)
            .await?;
        found
            .map(|stored| stored.serial())
            .ok_or(Error::NotFound("organization"))
    };
    app.access.organizations.get(id.clone(), load).await
}
