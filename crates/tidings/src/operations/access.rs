//! Who is calling, and what they may do.

use std::{marker::PhantomData, sync::Arc};

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use tidings_core::envelope::Actor;
use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_store::{Credential, CredentialKind, Scope};
use uuid::Uuid;

use super::sources::ingest::Sender;
use crate::{
    app::App,
    cache::Cache,
    error::{Error, Result},
};

pub(super) type Hash = [u8; 32];

/// Keys and tokens are long and random, so a fast hash is enough, and comparing hashes gives no timing away.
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
        let load = async {
            let found = app.store.read(async move |tx| tx.credential_by_hash(&hash).await).await?;
            found
                .map(|stored| Arc::new(stored.record))
                .ok_or(Error::Unauthenticated("The key or token is unknown or revoked"))
        };
        let credential = app.access.credentials.get(hash, load).await?;
        if credential.expires_at.is_some_and(|end| end <= app.clock.now()) {
            return Err(Error::Unauthenticated("The key or token has expired"));
        }
        Ok(Self::Holder(credential))
    }

    /// What [`Caller::with_hash`] finds it by.
    pub(super) fn hash(&self, app: &App) -> Hash {
        self.credential().and_then(|credential| credential.hash[..].try_into().ok()).unwrap_or(app.access.root)
    }

    pub fn credential(&self) -> Option<&Credential> {
        if let Self::Holder(credential) = self { Some(credential) } else { None }
    }

    pub fn kind(&self) -> CredentialKind {
        self.credential().map_or(CredentialKind::OperatorKey, |credential| credential.kind)
    }

    pub fn has(&self, scope: Scope) -> bool {
        self.credential().is_none_or(|credential| credential.scopes.contains(&scope))
    }

    /// The user, as the actor of an event that they cause. A key is nobody.
    pub fn actor(&self) -> Option<Box<Actor>> {
        let Credential { user_id, name, email, .. } = self.credential()?.clone();
        Some(Box::new(Actor { kind: Some("user".into()), id: Some(user_id?), name, email, address: None }))
    }

    /// As the actor of a `system.` event, in which a key is somebody too. Customers do not see an operator key's name.
    pub fn author(&self) -> Box<Actor> {
        let (id, name) = self.credential().map(|key| (key.id.clone(), key.name.clone())).unzip();
        let (kind, name) =
            if self.kind() == CredentialKind::OperatorKey { ("operator", None) } else { ("key", name.flatten()) };
        self.actor().unwrap_or_else(|| Box::new(Actor { kind: Some(kind.into()), id, name, ..Actor::default() }))
    }

    pub fn sees_system(&self) -> bool {
        self.has(Scope::AuditRead)
    }

    fn require<N: Need>(&self) -> Result<()> {
        if N::ANY_SESSION && self.kind() == CredentialKind::Session || N::ANY_OF.iter().any(|&scope| self.has(scope)) {
            return Ok(());
        }
        let scopes: Vec<_> = N::ANY_OF.iter().map(|scope| scope.as_str()).collect();
        Err(Error::Forbidden(format!("This needs the scope {}", scopes.join(" or "))))
    }

    pub fn into_operator<N: Need>(self) -> Result<Operator<N>> {
        if self.kind() != CredentialKind::OperatorKey {
            return Err(Error::Forbidden("This needs an operator key".into()));
        }
        self.require::<N>().map(|()| Operator { caller: self, need: PhantomData })
    }

    /// `named` is the organization that the request names. An operator must name one, and others only their own.
    pub async fn within<N: Need>(self, app: &App, named: Option<&str>) -> Result<Within<N>> {
        self.require::<N>()?;
        let named = match named {
            Some(id) => Some(find_organization(app, id).await?),
            None => None,
        };
        let organization = match (self.credential().and_then(|credential| credential.organization), named) {
            (Some(own), Some(named)) if own != named => return Err(Error::NotFound("organization")),
            (Some(organization), _) | (None, Some(organization)) => organization,
            (None, None) => {
                return Err(Error::invalid("x-organization-id", "is required as a header with an operator key"));
            }
        };
        Ok(Within { caller: self, organization, need: PhantomData })
    }
}

pub async fn find_organization(app: &App, id: &str) -> Result<OrganizationSerial> {
    let id: OrganizationId = id.parse().map_err(|_| Error::NotFound("organization"))?;
    let load = async {
        let id = id.clone();
        let found = app.store.read(async move |tx| tx.organization(&id).await).await?;
        found.map(|stored| stored.serial()).ok_or(Error::NotFound("organization"))
    };
    app.access.organizations.get(id.clone(), load).await
}

/// An operator key that meets `N`.
pub struct Operator<N> {
    pub caller: Caller,
    need: PhantomData<N>,
}

/// A caller who meets `N` in one organization.
pub struct Within<N> {
    pub caller: Caller,
    pub organization: OrganizationSerial,
    need: PhantomData<N>,
}

impl<N> Within<N> {
    /// For an answer that takes long: that the credential and the organization are still there. It makes a query only
    /// after something was revoked.
    pub async fn renew(&self, app: &App) -> Result<()> {
        Caller::with_hash(app, self.caller.hash(app)).await?;
        let serial = self.organization;
        let load = async {
            app.store
                .read(async move |tx| tx.stream(serial).await)
                .await?
                .map(drop)
                .ok_or(Error::NotFound("organization"))
        };
        app.access.existing.get(serial, load).await
    }
}

pub trait Need: Send + Sync + 'static {
    const ANY_OF: &[Scope];
    /// A session needs no scope.
    const ANY_SESSION: bool = false;
}

/// To be a user of the organization, or to manage it.
pub enum Belonging {}

impl Need for Belonging {
    const ANY_OF: &[Scope] = &[Scope::OperatorManage];
    const ANY_SESSION: bool = true;
}

pub enum InboxUse {}

impl Need for InboxUse {
    const ANY_OF: &[Scope] = &[Scope::InboxManage];
    const ANY_SESSION: bool = true;
}

macro_rules! needs {
    ($($name:ident: $($scope:ident)|+;)+) => {$(
        pub enum $name {}

        impl Need for $name {
            const ANY_OF: &[Scope] = &[$(Scope::$scope),+];
        }
    )+};
}

needs! {
    WebhookCreate: WebhookCreate;
    WebhookRead: WebhookRead;
    WebhookManage: WebhookManage;
    EventPublish: EventPublish;
    EventRead: EventRead;
    AuditRead: AuditRead;
    ResourceManage: ResourceManage;
    ResourceRead: ResourceManage | WebhookRead | EventRead;
    SourceManage: SourceManage;
    SessionCreate: SessionCreate;
    OperatorManage: OperatorManage;
}
