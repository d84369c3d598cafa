//! Signing in to the console. A pass stands in for a key or a session, so that a browser never
//! holds either, and it ends when they do.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tidings_engine::Time;
use tidings_store::{Pass, PassKind, Scope, Tx};

use crate::{
    app::App,
    error::{Error, Result},
    operations::access::{self, Caller, Hash},
    vault::{self, Place},
};

/// Of an operator's. A session's lasts as long as the session.
const LIFETIME: Duration = Duration::from_hours(12);
const SPENT: Error = Error::Unauthenticated("This link has been used already, or has expired");

/// What a link would do for the browser that has fetched it.
pub enum LinkState {
    Unused,
    /// The browser is signed in with the link's credential already.
    UsedHere,
}

async fn issue(
    app: &App,
    tx: &Tx,
    kind: PassKind,
    credential: Hash,
    expires_at: Time,
) -> Result<SecretString> {
    let secret = vault::new_token("");
    let hash = access::hash(secret.expose_secret().as_bytes());
    // Sealed, because the operator key that a person chose could be guessed from its hash.
    let credential = app
        .vault
        .seal(&hex::encode(credential).into(), Place::Pass(&hash));
    tx.create_pass(&Pass {
        hash: hash.into(),
        kind,
        credential,
        expires_at,
    })
    .await?;
    Ok(secret)
}

async fn find(app: &App, secret: &str) -> Result<Option<(Pass, Caller)>> {
    let (hash, now) = (access::hash(secret.as_bytes()), app.clock.now());
    let Some(pass) = app
        .store
        .read(async move |tx| tx.pass(&hash, now).await)
        .await?
    else {
        return Ok(None);
    };
    let opened = app.vault.open(&pass.credential, Place::Pass(&hash));
    let Some(credential) =
        opened.and_then(|text| hex::decode(text.expose_secret()).ok()?.try_into().ok())
    else {
        return Ok(None);
    };
    match Caller::with_hash(app, credential).await {
        Err(Error::Unauthenticated(_)) => Ok(None),
        caller => Ok(Some((pass, caller?))),
    }
}

/// A URL that signs one browser in.
pub(super) async fn link(app: &App, tx: &Tx, credential: Hash, expires_at: Time) -> Result<String> {
    let secret = issue(app, tx, PassKind::Link, credential, expires_at).await?;
    Ok(format!(
        "{}/console/enter?token={}",
        app.public_url,
        secret.expose_secret()
    ))
}

/// For whoever started the server.
pub async fn operator_link(app: &App) -> Result<String> {
    let (parts, end) = (app.clone(), app.clock.now() + LIFETIME);
    app.store
        .write(async move |tx| link(&parts, &tx, Caller::Root.hash(&parts), end).await)
        .await
}

async fn find_link(app: &App, secret: &str) -> Result<(Pass, Caller)> {
    find(app, secret)
        .await?
        .filter(|(pass, _)| pass.kind != PassKind::Browser)
        .ok_or(SPENT)
}

/// Looks at a link without spending it. `present` is whom the browser is signed in as.
pub async fn inspect_link(app: &App, secret: &str, present: Option<&Caller>) -> Result<LinkState> {
    let (link, caller) = find_link(app, secret).await?;
    if link.kind == PassKind::Link {
        return Ok(LinkState::Unused);
    }
    let is_same_credential = present.is_some_and(|present| present.hash(app) == caller.hash(app));
    if is_same_credential {
        Ok(LinkState::UsedHere)
    } else {
        Err(SPENT)
    }
}

/// Spends a link, and returns the browser's new pass. A browser that has already come in by the
/// link, as when its frame is loaded again, is `present` and keeps its own.
pub async fn follow_link(
    app: &App,
    secret: &str,
    present: Option<&Caller>,
) -> Result<Option<SecretString>> {
    let (link, caller) = find_link(app, secret).await?;
    let (parts, credential) = (app.clone(), caller.hash(app));
    let exchange = async move |tx: Tx| match tx.use_link(&link.hash).await? {
        true => issue(&parts, &tx, PassKind::Browser, credential, link.expires_at)
            .await
            .map(Some),
        false => Ok(None),
    };
    match app.store.write(exchange).await? {
        None if present.is_none_or(|present| present.hash(app) != credential) => Err(SPENT),
        pass => Ok(pass),
    }
}

pub async fn sign_in(app: &App, key: &str) -> Result<SecretString> {
    let caller = match Caller::authenticate(app, key.trim().as_bytes()).await {
        Ok(caller) if caller.has(Scope::OperatorManage) => caller,
        Ok(_) => return Err(Error::invalid("key", "must have the scope operator:manage")),
        Err(Error::Unauthenticated(_)) => {
            return Err(Error::invalid("key", "is unknown, revoked or expired"));
        }
        Err(other) => return Err(other),
    };
    let (parts, end) = (app.clone(), app.clock.now() + LIFETIME);
    app.store
        .write(async move |tx| {
            issue(&parts, &tx, PassKind::Browser, caller.hash(&parts), end).await
        })
        .await
}

/// Whose browser this is, if it is still signed in.
pub async fn holder(app: &App, secret: &str) -> Result<Option<Caller>> {
    match find(app, secret).await {
        // So that the operator can still sign in from that browser.
        Err(Error::Restored) => Ok(None),
        found => Ok(found?
            .filter(|(pass, _)| pass.kind == PassKind::Browser)
            .map(|(_, caller)| caller)),
    }
}

pub async fn sign_out(app: &App, secret: &str) -> Result<()> {
    let hash = access::hash(secret.as_bytes());
    Ok(app
        .store
        .write(async move |tx| tx.delete_pass(&hash).await)
        .await?)
}
