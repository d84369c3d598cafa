//! Permits, which prove that a caller meets an operation's requirement, and the checks that give
//! them.

use std::marker::PhantomData;

use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    live::{Listener, LiveChannels},
    quota::QuotaPermit,
};
use tidings_store::CredentialKind;

use super::{
    Access, ORGANIZATION_NOT_FOUND,
    caller::Caller,
    requirements::{EventPublish, Requirement},
};

/// The permit of an operator key that meets the requirement `R`.
pub struct Operator<R> {
    pub caller: Caller,
    requirement: PhantomData<R>,
}

/// The permit of a caller who meets the requirement `R` within one organization.
pub struct Within<R> {
    pub caller: Caller,
    pub organization: OrganizationSerial,
    /// Counts the request among the organization's requests in progress, until it is dropped or
    /// taken.
    pub quota_permit: Option<QuotaPermit>,
    requirement: PhantomData<R>,
}

/// The permit of a caller who may read the catalogue of event types.
pub struct CatalogReader {
    /// The organization whose turn the reads take.
    pub(crate) organization: OrganizationSerial,
    /// Whether the internal types are shown. It is private, so that no other module can make this permit.
    sees_internal: bool,
}

impl CatalogReader {
    pub(crate) fn sees_internal(&self) -> bool {
        self.sees_internal
    }
}

impl<R> Within<R> {
    /// Starts to listen for the organization's events. From now on the request counts among the
    /// organization's streams, and no longer among its requests.
    pub(crate) fn listen(&mut self, live: &LiveChannels) -> Result<Listener> {
        self.quota_permit = None;
        live.listen(self.organization)
    }

    /// Checks that the credential is still valid and that the organization still exists, as a
    /// response that takes long must do now and then. This queries the store only after the
    /// organization has revoked something. Returns the caller as they are now.
    pub async fn revalidate(&self, access: &Access) -> Result<Caller> {
        let caller = self.caller.revalidate(access).await?;
        access.require_organization(self.organization).await?;
        Ok(caller)
    }
}

impl Caller {
    /// Gives a permit for one of the operator's operations.
    pub fn into_operator<R: Requirement>(self) -> Result<Operator<R>> {
        if self.kind() != CredentialKind::OperatorKey {
            return Err(Error::Forbidden("This needs an operator key".into()));
        }
        self.require::<R>()?;
        Ok(Operator {
            caller: self,
            requirement: PhantomData,
        })
    }

    /// Gives a permit to read the catalogue. That needs no scope, but it is closed to a session
    /// that is only for an inbox.
    pub fn into_catalog_reader(self) -> Result<CatalogReader> {
        if self.is_inbox_only() {
            return Err(Error::Forbidden(
                "A session with no role and no scopes reaches only its own inbox".into(),
            ));
        }
        Ok(CatalogReader {
            organization: self.own_organization(),
            sees_internal: self.sees_internal(),
        })
    }

    /// Gives a permit for an operation within an organization, and counts the request against that
    /// organization's quota.
    ///
    /// `named_id` is the organization that the request names. An operator must name one, and other
    /// callers may name only their own.
    pub async fn within<R: Requirement>(
        self,
        access: &Access,
        named_id: Option<&str>,
    ) -> Result<Within<R>> {
        self.require::<R>()?;
        if R::WHOLE_ORGANIZATION && self.resources().is_some() {
            let detail = "This covers the whole organization, and the credential is narrowed to some resources";
            return Err(Error::Forbidden(detail.into()));
        }
        let organization = self.resolve_organization(access, named_id).await?;

        let is_publishing = R::ANY_OF == EventPublish::ANY_OF;
        let quota_permit = if is_publishing {
            access.admit_publisher(organization)?
        } else {
            self.admit_request(access, organization)?
        };
        Ok(Within {
            caller: self,
            organization,
            quota_permit: Some(quota_permit),
            requirement: PhantomData,
        })
    }

    /// Counts a request among the organization's requests in progress, until the permit is dropped.
    /// The operator's requests have a quota of their own.
    pub fn admit_request(
        &self,
        access: &Access,
        organization: OrganizationSerial,
    ) -> Result<QuotaPermit> {
        let quota = if self.kind() == CredentialKind::OperatorKey {
            &access.quotas.operator_requests
        } else {
            &access.quotas.customer_requests
        };
        quota.admit(organization)
    }

    fn require<R: Requirement>(&self) -> Result<()> {
        let is_allowed_as_session = R::ANY_SESSION && self.kind() == CredentialKind::Session;
        let has_scope = R::ANY_OF.iter().any(|&scope| self.has(scope));
        let needed = match R::ALSO {
            _ if !is_allowed_as_session && !has_scope => R::ANY_OF,
            Some(scope) if !self.has(scope) => &[scope],
            _ => return Ok(()),
        };

        let scopes: Vec<_> = needed.iter().map(|scope| scope.as_str()).collect();
        let detail = format!("This needs the scope {}", scopes.join(" or "));
        Err(Error::Forbidden(detail))
    }

    /// The organization in which the request acts: the caller's own, or the one that an operator
    /// names.
    async fn resolve_organization(
        &self,
        access: &Access,
        named_id: Option<&str>,
    ) -> Result<OrganizationSerial> {
        let named_organization = match named_id {
            Some(id) => Some(access.find_organization(id).await?),
            None => None,
        };
        let own_organization = self
            .credential()
            .and_then(|credential| credential.organization);

        match (own_organization, named_organization) {
            // Another customer's organization looks the same as one that does not exist.
            (Some(own), Some(named)) if own != named => Err(ORGANIZATION_NOT_FOUND),
            (Some(organization), _) | (None, Some(organization)) => Ok(organization),
            (None, None) => Err(Error::invalid(
                "x-organization-id",
                "is required as a header with an operator key",
            )),
        }
    }
}
