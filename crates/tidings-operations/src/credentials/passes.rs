//! Signing in to the console. A pass stands in for a key or a session, so that a browser never
//! holds either, and it ends when they do.

use std::{sync::Arc, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use tidings_engine::Time;
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    clock::Clock,
    vault::{self, Vault},
};
use tidings_store::{EncryptedColumn, Pass, PassKind, Scope, Store, Tx};

use crate::access::{self, Access, Caller, Hash};

/// Of an operator's. A session's lasts as long as the session.
const LIFETIME: Duration = Duration::from_hours(12);
const SPENT: Error = Error::Unauthenticated("This link has been used already, or has expired");

/// What a link would do for the browser that has fetched it.
pub enum LinkState {
    Unused,
    /// The browser is signed in with the link's credential already.
    UsedHere,
}

#[derive(Clone)]
pub struct Passes {
    pub store: Store,
    pub clock: Clock,
    pub vault: Vault,
    pub access: Arc<Access>,
    pub public_url: Arc<str>,
}

impl Passes {
    async fn issue(
        &self,
        tx: &Tx,
        kind: PassKind,
        credential: Hash,
        expires_at: Time,
    ) -> Result<SecretString> {
        let secret = vault::new_token("");
        let hash = access::hash(secret.expose_secret().as_bytes());
        // Sealed, because the operator key that a person chose could be guessed from its hash.
        let credential = self.vault.encrypt(
            &hex::encode(credential).into(),
            EncryptedColumn::PassCredential.bind(hex::encode(&hash)),
        );
        tx.create_pass(&Pass {
            hash: hash.into(),
            kind,
            credential,
            expires_at,
        })
        .await?;
        Ok(secret)
    }

    async fn find(&self, secret: &str) -> Result<Option<(Pass, Caller)>> {
        let (hash, now) = (access::hash(secret.as_bytes()), self.clock.now());
        let Some(pass) = self
            .store
            .read(async move |tx| tx.pass(&hash, now).await)
            .await?
        else {
            return Ok(None);
        };
        let opened = self.vault.decrypt(
            &pass.credential,
            EncryptedColumn::PassCredential.bind(hex::encode(&hash)),
        );
        let Some(credential) =
            opened.and_then(|text| hex::decode(text.expose_secret()).ok()?.try_into().ok())
        else {
            return Ok(None);
        };
        match Caller::with_hash(&self.access, credential).await {
            Err(Error::Unauthenticated(_)) => Ok(None),
            caller => Ok(Some((pass, caller?))),
        }
    }

    /// A URL that signs one browser in.
    pub(super) async fn link(&self, tx: &Tx, credential: Hash, expires_at: Time) -> Result<String> {
        let secret = self
            .issue(tx, PassKind::Link, credential, expires_at)
            .await?;
        Ok(format!(
            "{}/console/enter?token={}",
            self.public_url,
            secret.expose_secret()
        ))
    }

    /// For whoever started the server.
    pub async fn operator_link(&self) -> Result<String> {
        let (this, end) = (self.clone(), self.clock.now() + LIFETIME);
        self.store
            .write(async move |tx| this.link(&tx, Caller::Root.hash(&this.access), end).await)
            .await
    }

    async fn find_link(&self, secret: &str) -> Result<(Pass, Caller)> {
        self.find(secret)
            .await?
            .filter(|(pass, _)| pass.kind != PassKind::Browser)
            .ok_or(SPENT)
    }

    /// Looks at a link without spending it. `present` is whom the browser is signed in as.
    pub async fn inspect_link(&self, secret: &str, present: Option<&Caller>) -> Result<LinkState> {
        let (link, caller) = self.find_link(secret).await?;
        if link.kind == PassKind::Link {
            return Ok(LinkState::Unused);
        }
        let is_same_credential =
            present.is_some_and(|present| present.hash(&self.access) == caller.hash(&self.access));
        if is_same_credential {
            Ok(LinkState::UsedHere)
        } else {
            Err(SPENT)
        }
    }

    /// Spends a link, and returns the browser's new pass. A browser that has already come in by the
    /// link, as when its frame is loaded again, is `present` and keeps its own.
    pub async fn follow_link(
        &self,
        secret: &str,
        present: Option<&Caller>,
    ) -> Result<Option<SecretString>> {
        let (link, caller) = self.find_link(secret).await?;
        let (this, credential) = (self.clone(), caller.hash(&self.access));
        let exchange = async move |tx: Tx| match tx.use_link(&link.hash).await? {
            true => this
                .issue(&tx, PassKind::Browser, credential, link.expires_at)
                .await
                .map(Some),
            false => Ok(None),
        };
        match self.store.write(exchange).await? {
            None if present.is_none_or(|present| present.hash(&self.access) != credential) => {
                Err(SPENT)
            }
            pass => Ok(pass),
        }
    }

    pub async fn sign_in(&self, key: &str) -> Result<SecretString> {
        let caller = match Caller::authenticate(&self.access, key.trim().as_bytes()).await {
            Ok(caller) if caller.has(Scope::OperatorManage) => caller,
            Ok(_) => return Err(Error::invalid("key", "must have the scope operator:manage")),
            Err(Error::Unauthenticated(_)) => {
                return Err(Error::invalid("key", "is unknown, revoked or expired"));
            }
            Err(other) => return Err(other),
        };
        let (this, end) = (self.clone(), self.clock.now() + LIFETIME);
        self.store
            .write(async move |tx| {
                this.issue(&tx, PassKind::Browser, caller.hash(&this.access), end)
                    .await
            })
            .await
    }

    /// Whose browser this is, if it is still signed in.
    pub async fn holder(&self, secret: &str) -> Result<Option<Caller>> {
        match self.find(secret).await {
            // So that the operator can still sign in from that browser.
            Err(Error::Restored) => Ok(None),
            found => Ok(found?
                .filter(|(pass, _)| pass.kind == PassKind::Browser)
                .map(|(_, caller)| caller)),
        }
    }

    pub async fn sign_out(&self, secret: &str) -> Result<()> {
        let hash = access::hash(secret.as_bytes());
        Ok(self
            .store
            .write(async move |tx| tx.delete_pass(&hash).await)
            .await?)
    }
}
