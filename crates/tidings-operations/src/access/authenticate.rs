//! Finding the caller to whom a key or a session's token belongs.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_pipeline::cache::Owned;

use super::{Access, PULL_TOKEN_PREFIX, caller::Caller};

const UNKNOWN_TOKEN: Error = Error::Unauthenticated("The key or token is unknown or revoked");

/// The hash by which a key, a token or a pass is stored and found.
pub(crate) type TokenHash = [u8; 32];

/// Hashes with SHA-256. Keys and tokens are long and random, so a fast hash is enough, and the time
/// that it takes to compare hashes gives nothing away.
pub fn hash(token: &[u8]) -> TokenHash {
    Sha256::digest(token).into()
}

impl Caller {
    /// Fails if the key or token is unknown, revoked or expired. While a restored store is held,
    /// only the root key is accepted.
    pub async fn authenticate(access: &Access, token: &[u8]) -> Result<Self> {
        let caller = Self::authenticate_by_hash(access, hash(token)).await;
        match caller {
            Err(Error::Unauthenticated(_)) if token.starts_with(PULL_TOKEN_PREFIX.as_bytes()) => {
                Err(Error::Unauthenticated(
                    "This needs a key. A pull token works only for its endpoint's receive, ack, nack and extend, \
                     as a bearer token, and so for `tidings listen --endpoint`",
                ))
            }
            caller => caller,
        }
    }

    pub(crate) async fn authenticate_by_hash(
        access: &Access,
        token_hash: TokenHash,
    ) -> Result<Self> {
        if token_hash == access.root_key_hash {
            return Ok(Self::Root);
        }
        // A held store has come from a backup, and any credential in it may have been revoked
        // since.
        if access.hold.is_held() {
            return Err(Error::HeldAfterRestore);
        }

        let load = async {
            let found = access.lookups.credential(token_hash).await?;
            let credential = found.ok_or(UNKNOWN_TOKEN)?;
            Ok(Owned {
                owner: credential
                    .organization
                    .unwrap_or(OrganizationSerial::OPERATOR),
                value: Arc::new(access.with_resources(credential).await?),
            })
        };
        let credential = access.credentials.get(token_hash, load).await?;

        if let Some(expires_at) = credential.expires_at
            && expires_at <= access.clock.now()
        {
            return Err(Error::Unauthenticated("The key or token has expired"));
        }
        Ok(Self::Stored(credential))
    }

    /// Checks that the credential is still valid, and returns the caller as they are now.
    pub(crate) async fn revalidate(&self, access: &Access) -> Result<Self> {
        Self::authenticate_by_hash(access, self.token_hash(access)).await
    }

    /// The hash with which [`Caller::authenticate_by_hash`] finds this caller again.
    pub(crate) fn token_hash(&self, access: &Access) -> TokenHash {
        self.credential()
            .and_then(|credential| credential.hash[..].try_into().ok())
            .unwrap_or(access.root_key_hash)
    }
}
