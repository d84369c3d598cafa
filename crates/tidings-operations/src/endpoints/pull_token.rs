//! Giving out a pull endpoint's token.
//!
//! Whoever has the token reads the endpoint's events, so only one who may read events gets it.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{change::Change, vault};
use tidings_store::{Endpoint, Scope, Stored};

use crate::access::{Caller, PULL_TOKEN_PREFIX, hash};

/// A token for a pull endpoint, and how long its earlier ones go on working.
pub(super) struct NewPullToken {
    pub token: SecretString,
    pub grace: Duration,
}

pub(super) fn check_may_get(caller: &Caller) -> Result<()> {
    if !caller.has(Scope::EventRead) {
        let detail =
            "A pull endpoint's token reads its events, so getting one needs the scope event:read";
        return Err(Error::Forbidden(detail.into()));
    }
    Ok(())
}

pub(super) fn generate() -> SecretString {
    vault::new_token(PULL_TOKEN_PREFIX)
}

pub(super) async fn add(
    change: &Change,
    endpoint: &Stored<Endpoint>,
    token: &SecretString,
) -> Result<()> {
    let hash = hash(token.expose_secret().as_bytes());
    Ok(change.add_pull_token(endpoint.serial(), &hash).await?)
}

/// Gives the endpoint a new token. The earlier ones work for `grace` at most.
pub(super) async fn replace(
    change: &Change,
    endpoint: &Stored<Endpoint>,
    token: &SecretString,
    grace: Duration,
) -> Result<()> {
    change
        .retire_pull_tokens(endpoint.serial(), change.now + grace, change.now)
        .await?;
    change.access_revoked(endpoint.organization);
    add(change, endpoint, token).await
}
