//! Who is calling, and what they may do.
//!
//! - A [`Caller`] is whoever has presented a valid key or token.
//! - The *root key* is the operator key that the server was started with. It is not in the store.
//! - A [`Requirement`] is a type that names the scopes with which an operation may be called.
//! - A *permit* is the proof that a caller meets a requirement, either as an [`Operator`] or
//!   [`Within`] one organization. A [`CatalogReader`] is the permit to read the catalogue, which
//!   needs no scope. Only this module can make a permit, so an operation that takes one cannot run
//!   without the check.
//! - A [`TokenHolder`] has presented a pull endpoint's token. It is no caller, and so can reach nothing else.

mod authenticate;
mod caller;
mod lookups;
mod permits;
mod pull_token;
mod quotas;
mod requirements;

use std::sync::Arc;

use caller::StoredCaller;
use lookups::Lookups;
use quotas::RequestQuotas;
use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    cache::{AccessCache, Owned, Revocations},
    clock::Clock,
    hold::StoreHold,
    long_reads::LongReads,
    quota::QuotaPermit,
};
use tidings_store::{Credential, PullToken, Store, Tx};

pub(crate) use authenticate::TokenHash;
pub use authenticate::hash;
pub use caller::Caller;
pub use permits::{CatalogReader, Operator, Within};
pub use pull_token::{PULL_TOKEN_PREFIX, TokenHolder};
pub use requirements::*;

const ORGANIZATION_NOT_FOUND: Error = Error::NotFound("organization");

/// Finds out who a caller is, and limits each organization's requests in progress.
pub struct Access {
    root_key_hash: TokenHash,
    pub(crate) lookups: Lookups,
    long_reads: LongReads,
    clock: Clock,
    hold: StoreHold,
    credentials: AccessCache<TokenHash, Arc<StoredCaller>>,
    pull_tokens: AccessCache<TokenHash, Arc<PullToken>>,
    organization_serials: AccessCache<OrganizationId, OrganizationSerial>,
    /// The organizations that have been found to exist since they last revoked anything.
    existing_organizations: AccessCache<OrganizationSerial, ()>,
    quotas: RequestQuotas,
}

impl Access {
    pub fn new(
        operator_key: &SecretString,
        store: Store,
        long_reads: LongReads,
        clock: Clock,
        hold: StoreHold,
        revocations: &Revocations,
        max_connections: usize,
    ) -> Self {
        Self {
            root_key_hash: hash(operator_key.expose_secret().as_bytes()),
            lookups: Lookups::new(store),
            long_reads,
            clock,
            hold,
            credentials: AccessCache::weighted(revocations, |caller| caller.kibibytes()),
            pull_tokens: AccessCache::new(revocations),
            organization_serials: AccessCache::new(revocations),
            existing_organizations: AccessCache::new(revocations),
            quotas: RequestQuotas::new(max_connections),
        }
    }

    /// Counts a request among the organization's publish requests, until the permit is dropped.
    pub fn admit_publisher(&self, organization: OrganizationSerial) -> Result<QuotaPermit> {
        self.quotas.publish_requests.admit(organization)
    }

    /// Finds where a narrowed credential's resources begin. They may be many, so that takes the organization's
    /// own turn, and is no part of the lookups that all callers share.
    async fn with_resources(&self, credential: Credential) -> Result<StoredCaller> {
        let mut resources = None;
        if let (Some(organization), Some(ids)) =
            (credential.organization, credential.resource_ids.clone())
        {
            let read = async move |tx: Tx| Ok(tx.resource_scope(organization, &ids).await?);
            resources = Some(Arc::new(self.long_reads.read(organization, read).await?));
        }
        Ok(StoredCaller {
            credential,
            resources,
        })
    }

    /// Looks up an id that a caller has sent. A malformed id is not found, like an unknown one.
    pub(crate) async fn find_organization(&self, id: &str) -> Result<OrganizationSerial> {
        let id: OrganizationId = id.parse().map_err(|_| ORGANIZATION_NOT_FOUND)?;
        let load = async {
            let found = self.lookups.organization(id.clone()).await?;
            let serial = found.ok_or(ORGANIZATION_NOT_FOUND)?;
            Ok(Owned {
                owner: serial,
                value: serial,
            })
        };
        self.organization_serials.get(id.clone(), load).await
    }

    /// Fails if the organization has been deleted.
    async fn require_organization(&self, organization: OrganizationSerial) -> Result<()> {
        let load = async {
            if !self.lookups.has_stream(organization).await? {
                return Err(ORGANIZATION_NOT_FOUND);
            }
            Ok(Owned {
                owner: organization,
                value: (),
            })
        };
        self.existing_organizations.get(organization, load).await
    }
}
