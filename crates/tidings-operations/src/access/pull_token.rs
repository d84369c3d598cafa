//! Authenticating a pull endpoint's token.

use std::sync::Arc;

use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_pipeline::{cache::Owned, quota::QuotaPermit};
use tidings_store::PullToken;

use super::{Access, TokenHash, hash};

pub const PULL_TOKEN_PREFIX: &str = "tdp_";

const UNKNOWN_TOKEN: Error = Error::Unauthenticated(
    "The pull token is unknown. A rotation may have replaced it, or its endpoint been deleted",
);

/// The permit of whoever has presented a pull endpoint's token.
pub struct TokenHolder {
    hash: TokenHash,
    pub(crate) token: Arc<PullToken>,
    /// Counts the request among the organization's requests in progress, until it is dropped or taken.
    pub quota_permit: Option<QuotaPermit>,
}

impl TokenHolder {
    pub async fn authenticate(access: &Access, token: &[u8]) -> Result<Self> {
        let hash = hash(token);
        let token = find(access, hash).await?;
        let quota_permit = access.quotas.customer_requests.admit(token.organization)?;
        Ok(Self {
            hash,
            token,
            quota_permit: Some(quota_permit),
        })
    }

    pub fn organization(&self) -> OrganizationSerial {
        self.token.organization
    }

    /// Checks that the token is still valid, as a request that has waited must.
    pub(crate) async fn revalidate(&self, access: &Access) -> Result<()> {
        find(access, self.hash).await.map(drop)
    }
}

async fn find(access: &Access, hash: TokenHash) -> Result<Arc<PullToken>> {
    // A held store has come from a backup, and any token in it may have been replaced since.
    if access.hold.is_held() {
        return Err(Error::HeldAfterRestore);
    }
    let load = async {
        let token = access
            .lookups
            .pull_token(hash)
            .await?
            .ok_or(UNKNOWN_TOKEN)?;
        Ok(Owned {
            owner: token.organization,
            value: Arc::new(token),
        })
    };
    let token = access.pull_tokens.get(hash, load).await?;
    if token
        .expires_at
        .is_some_and(|expires_at| expires_at <= access.clock.now())
    {
        return Err(UNKNOWN_TOKEN);
    }
    Ok(token)
}
