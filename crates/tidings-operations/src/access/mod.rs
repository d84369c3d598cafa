//! Who is calling, and what they may do.

mod permits;

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use tidings_core::envelope::Actor;
use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    cache::{Cache, Caches},
    clock::Clock,
    hold::StoreHold,
    quota::{Quota, QuotaPermit},
};
use tidings_store::{Credential, CredentialKind, Scope, Store, Visibility};

pub use permits::*;

pub(super) type Hash = [u8; 32];

/// Keys and tokens are long and random, so a fast hash is enough, and comparing hashes gives no
/// timing away.
pub fn hash(token: &[u8]) -> Hash {
    Sha256::digest(token).into()
}

/// Finds out who a caller is, and limits each organization's requests in progress.
pub struct Access {
    /// The hash of the operator key that the server was started with.
    root: Hash,
    store: Store,
    clock: Clock,
    hold: StoreHold,
    caches: Caches,
    credentials: Cache<Hash, Arc<Credential>>,
    organizations: Cache<OrganizationId, OrganizationSerial>,
    existing: Cache<OrganizationSerial, ()>,
    quotas: RequestQuotas,
}

/// Limits on the requests in progress, which also bound how many can wait for any other quota.
struct RequestQuotas {
    publishers: Quota,
    requests: Quota,
    operator_requests: Quota,
}

impl RequestQuotas {
    /// With these and its streams, one customer can keep at most seven eighths of the connections
    /// busy.
    fn new(max_connections: usize) -> Self {
        let total = (max_connections / 2).min(2048);
        let publishers = (max_connections / 4).min(1024);
        let others = (max_connections / 8).min(256);
        Self {
            publishers: Quota::new("publish requests in progress", publishers, total),
            requests: Quota::new("requests in progress", others, total),
            operator_requests: Quota::new("of the operator's requests in progress", others, total),
        }
    }
}

impl Access {
    pub fn new(
        operator_key: &SecretString,
        store: Store,
        clock: Clock,
        hold: StoreHold,
        caches: Caches,
        max_connections: usize,
    ) -> Self {
        Self {
            root: hash(operator_key.expose_secret().as_bytes()),
            store,
            clock,
            hold,
            credentials: Cache::new(&caches.access),
            organizations: Cache::new(&caches.access),
            existing: Cache::new(&caches.access),
            caches,
            quotas: RequestQuotas::new(max_connections),
        }
    }

    /// Counts a request among the organization's publishers, until the permit is dropped.
    pub fn admit_publisher(&self, organization: OrganizationSerial) -> Result<QuotaPermit> {
        self.quotas.publishers.try_acquire(organization, 1)
    }
}

#[derive(Clone)]
pub enum Caller {
    /// The operator key that the server was started with, which has every scope.
    Root,
    Holder(Arc<Credential>),
}

impl Caller {
    pub async fn authenticate(access: &Access, token: &[u8]) -> Result<Self> {
        Self::with_hash(access, hash(token)).await
    }

    pub(super) async fn with_hash(access: &Access, hash: Hash) -> Result<Self> {
        access.caches.invalidate_if_stale();
        if hash == access.root {
            return Ok(Self::Root);
        }
        // Any stored credential may have been revoked since the backup.
        if access.hold.is_held() {
            return Err(Error::Restored);
        }
        let load = async {
            let found = access
                .store
                .read(async move |tx| tx.credential_by_hash(&hash).await)
                .await?;
            found
                .map(|stored| Arc::new(stored.record))
                .ok_or(Error::Unauthenticated(
                    "The key or token is unknown or revoked",
                ))
        };
        let credential = access.credentials.get(hash, load).await?;
        if credential
            .expires_at
            .is_some_and(|end| end <= access.clock.now())
        {
            return Err(Error::Unauthenticated("The key or token has expired"));
        }
        Ok(Self::Holder(credential))
    }

    /// What [`Caller::with_hash`] finds it by.
    pub(super) fn hash(&self, access: &Access) -> Hash {
        self.credential()
            .and_then(|credential| credential.hash[..].try_into().ok())
            .unwrap_or(access.root)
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

    /// Which events the caller may see. Every read of events for a caller passes this to the store.
    pub fn visibility(&self) -> Visibility {
        if self.has(Scope::AuditRead) {
            Visibility::ALL
        } else {
            Visibility::ALL.without_system_events()
        }
    }
}

pub async fn find_organization(access: &Access, id: &str) -> Result<OrganizationSerial> {
    let id: OrganizationId = id.parse().map_err(|_| Error::NotFound("organization"))?;
    let load = async {
        let id = id.clone();
        let found = access
            .store
            .read(async move |tx| tx.organization(&id).await)
            .await?;
        found
            .map(|stored| stored.serial())
            .ok_or(Error::NotFound("organization"))
    };
    access.organizations.get(id.clone(), load).await
}
