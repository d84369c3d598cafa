//! An authenticated caller: which scopes they have, what they may see, and how events name them.

use std::sync::Arc;

use tidings_core::envelope::Actor;
use tidings_engine::OrganizationSerial;
use tidings_store::{Credential, CredentialKind, Scope, Visibility};

/// Whoever has presented a valid key or token.
#[derive(Clone)]
pub enum Caller {
    /// The operator key that the server was started with, which has every scope.
    Root,
    /// A key or a session from the store.
    Stored(Arc<Credential>),
}

impl Caller {
    /// The stored key or session. The root key has none.
    pub fn credential(&self) -> Option<&Credential> {
        match self {
            Self::Root => None,
            Self::Stored(credential) => Some(credential),
        }
    }

    /// The organization that owns the caller's credential, which for an operator key is the
    /// operator's.
    pub fn own_organization(&self) -> OrganizationSerial {
        self.credential()
            .and_then(|credential| credential.organization)
            .unwrap_or(OrganizationSerial::OPERATOR)
    }

    pub fn kind(&self) -> CredentialKind {
        match self {
            Self::Root => CredentialKind::OperatorKey,
            Self::Stored(credential) => credential.kind,
        }
    }

    pub fn has(&self, scope: Scope) -> bool {
        match self {
            Self::Root => true,
            Self::Stored(credential) => credential.scopes.contains(&scope),
        }
    }

    /// The session's user, as the actor of an event that they cause. A key has no user, so its
    /// events have no actor.
    pub(crate) fn actor(&self) -> Option<Box<Actor>> {
        let credential = self.credential()?;
        let user_id = credential.user_id.clone()?;
        Some(Box::new(Actor {
            kind: Some("user".into()),
            id: Some(user_id),
            name: credential.name.clone(),
            email: credential.email.clone(),
            address: None,
        }))
    }

    /// The caller, as the actor of a `system.` event. Unlike [`actor`](Self::actor), this names
    /// keys too.
    pub(crate) fn author(&self) -> Box<Actor> {
        if let Some(user) = self.actor() {
            return user;
        }

        let key = self.credential();
        let kind = if self.kind() == CredentialKind::OperatorKey {
            "operator"
        } else {
            "key"
        };
        Box::new(Actor {
            kind: Some(kind.into()),
            id: key.map(|key| key.id.clone()),
            name: key.and_then(|key| key.name.clone()),
            ..Actor::default()
        })
    }

    /// Whether endpoints' URLs are shown with their secret parts. A user who may only read
    /// endpoints sees them masked.
    pub(crate) fn sees_whole_urls(&self) -> bool {
        self.kind() != CredentialKind::Session || self.has(Scope::WebhookManage)
    }

    /// Whether this is a session that was given neither a role nor scopes.
    pub fn is_inbox_only(&self) -> bool {
        self.credential().is_some_and(|credential| {
            credential.kind == CredentialKind::Session && credential.role.is_none()
        })
    }

    /// Which events the caller may see. Every read of events for a caller passes this to the store.
    pub(crate) fn visibility(&self) -> Visibility {
        if self.has(Scope::AuditRead) {
            Visibility::ALL
        } else {
            Visibility::ALL.without_system_events()
        }
    }
}
