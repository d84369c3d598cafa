//! Who is calling, and what they may do.
//!
//! - A [`Caller`] is whoever has presented a valid key or token.
//! - The *root key* is the operator key that the server was started with. It is not in the store.
//! - A [`Requirement`] is a type that names the scopes with which an operation may be called.
//! - A *permit* is the proof that a caller meets a requirement, either as an [`Operator`] or
//!   [`Within`] one organization. A [`CatalogReader`] is the permit to read the catalogue, which
//!   needs no scope. Only this module can make a permit, so an operation that takes one cannot run
//!   without the check.

mod authenticate;
mod caller;
mod permits;
mod quotas;
mod requirements;

use std::sync::Arc;

use quotas::RequestQuotas;
use secrecy::{ExposeSecret, SecretString};
use tidings_engine::{OrganizationId, OrganizationSerial};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    cache::{Cache, Invalidator},
    clock::Clock,
    hold::StoreHold,
    quota::QuotaPermit,
};
use tidings_store::{Credential, Store};

pub(crate) use authenticate::TokenHash;
pub use authenticate::hash;
pub use caller::Caller;
pub use permits::{CatalogReader, Operator, Within};
pub use requirements::*;

const ORGANIZATION_NOT_FOUND: Error = Error::NotFound("organization");

/// Finds out who a caller is, and limits each organization's requests in progress.
pub struct Access {
    root_key_hash: TokenHash,
    store: Store,
    clock: Clock,
    hold: StoreHold,
    credentials: Cache<TokenHash, Arc<Credential>>,
    organization_serials: Cache<OrganizationId, OrganizationSerial>,
    /// The organizations that have been found to exist since anything was last revoked.
    existing_organizations: Cache<OrganizationSerial, ()>,
    quotas: RequestQuotas,
}

impl Access {
    pub fn new(
        operator_key: &SecretString,
        store: Store,
        clock: Clock,
        hold: StoreHold,
        invalidator: &Invalidator,
        max_connections: usize,
    ) -> Self {
        Self {
            root_key_hash: hash(operator_key.expose_secret().as_bytes()),
            store,
            clock,
            hold,
            credentials: Cache::new(invalidator),
            organization_serials: Cache::new(invalidator),
            existing_organizations: Cache::new(invalidator),
            quotas: RequestQuotas::new(max_connections),
        }
    }

    /// Counts a request among the organization's publish requests, until the permit is dropped.
    pub fn admit_publisher(&self, organization: OrganizationSerial) -> Result<QuotaPermit> {
        self.quotas.publish_requests.try_acquire(organization, 1)
    }

    /// Looks up an id that a caller has sent. A malformed id is not found, like an unknown one.
    pub(crate) async fn find_organization(&self, id: &str) -> Result<OrganizationSerial> {
        let id: OrganizationId = id.parse().map_err(|_| ORGANIZATION_NOT_FOUND)?;
        let load = async {
            let id = id.clone();
            let found = self
                .store
                .read(async move |tx| tx.organization(&id).await)
                .await?;
            let organization = found.ok_or(ORGANIZATION_NOT_FOUND)?;
            Ok(organization.serial())
        };
        self.organization_serials.get(id.clone(), load).await
    }

    /// Fails if the organization has been deleted.
    async fn require_organization(&self, organization: OrganizationSerial) -> Result<()> {
        let load = async {
            let stream = self
                .store
                .read(async move |tx| tx.stream(organization).await)
                .await?;
            match stream {
                Some(_) => Ok(()),
                None => Err(ORGANIZATION_NOT_FOUND),
            }
        };
        self.existing_organizations.get(organization, load).await
    }
}
