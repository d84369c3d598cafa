//! Permits: proof that a caller has what an operation needs.

use std::marker::PhantomData;

use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    live::{Listener, Live},
    quota::QuotaPermit,
};
use tidings_store::{CredentialKind, Scope};

use super::{Access, Caller, find_organization};

impl Caller {
    fn require<N: Need>(&self) -> Result<()> {
        if N::ANY_SESSION && self.kind() == CredentialKind::Session
            || N::ANY_OF.iter().any(|&scope| self.has(scope))
        {
            return Ok(());
        }
        let scopes: Vec<_> = N::ANY_OF.iter().map(|scope| scope.as_str()).collect();
        Err(Error::Forbidden(format!(
            "This needs the scope {}",
            scopes.join(" or ")
        )))
    }

    pub fn into_operator<N: Need>(self) -> Result<Operator<N>> {
        if self.kind() != CredentialKind::OperatorKey {
            return Err(Error::Forbidden("This needs an operator key".into()));
        }
        self.require::<N>().map(|()| Operator {
            caller: self,
            need: PhantomData,
        })
    }

    /// Among the requests in progress. The operator's are counted apart, so that no customer keeps
    /// them out.
    pub fn take_place(
        &self,
        access: &Access,
        organization: OrganizationSerial,
    ) -> Result<QuotaPermit> {
        let is_operator = self.kind() == CredentialKind::OperatorKey;
        (if is_operator {
            &access.quotas.operator_requests
        } else {
            &access.quotas.requests
        })
        .try_acquire(organization, 1)
    }

    /// `named` is the organization that the request names. An operator must name one, and others
    /// only their own.
    pub async fn within<N: Need>(self, access: &Access, named: Option<&str>) -> Result<Within<N>> {
        self.require::<N>()?;
        let named = match named {
            Some(id) => Some(find_organization(access, id).await?),
            None => None,
        };
        let organization = match (
            self.credential()
                .and_then(|credential| credential.organization),
            named,
        ) {
            (Some(own), Some(named)) if own != named => {
                return Err(Error::NotFound("organization"));
            }
            (Some(organization), _) | (None, Some(organization)) => organization,
            (None, None) => {
                return Err(Error::invalid(
                    "x-organization-id",
                    "is required as a header with an operator key",
                ));
            }
        };
        // Publishing has a stock of its own, so that no flood of reads keeps an organization's
        // events out.
        let place = if N::ANY_OF == EventPublish::ANY_OF {
            access.admit_publisher(organization)
        } else {
            self.take_place(access, organization)
        };
        Ok(Within {
            caller: self,
            organization,
            place: Some(place?),
            need: PhantomData,
        })
    }
}

/// An operator key that meets `N`.
pub struct Operator<N> {
    pub caller: Caller,
    need: PhantomData<N>,
}

/// A caller who meets `N` in one organization.
pub struct Within<N> {
    pub caller: Caller,
    pub organization: OrganizationSerial,
    /// Among its requests in progress.
    pub place: Option<QuotaPermit>,
    need: PhantomData<N>,
}

impl<N> Within<N> {
    /// From now on it counts among the organization's streams, and not its requests.
    pub fn listen(&mut self, live: &Live) -> Result<Listener> {
        self.place.take();
        live.listen(self.organization)
    }

    /// For an answer that takes long: that the credential and the organization are still there. It
    /// makes a query only after something was revoked.
    pub async fn renew(&self, access: &Access) -> Result<()> {
        Caller::with_hash(access, self.caller.hash(access)).await?;
        let serial = self.organization;
        let load = async {
            access
                .store
                .read(async move |tx| tx.stream(serial).await)
                .await?
                .map(drop)
                .ok_or(Error::NotFound("organization"))
        };
        access.existing.get(serial, load).await
    }
}

pub trait Need: Send + Sync + 'static {
    const ANY_OF: &[Scope];
    /// A session needs no scope.
    const ANY_SESSION: bool = false;
}

/// To be a user of the organization, or to manage it.
pub enum Belonging {}

impl Need for Belonging {
    const ANY_OF: &[Scope] = &[Scope::OperatorManage];
    const ANY_SESSION: bool = true;
}

pub enum InboxUse {}

impl Need for InboxUse {
    const ANY_OF: &[Scope] = &[Scope::InboxManage];
    const ANY_SESSION: bool = true;
}

macro_rules! needs {
    ($($name:ident: $($scope:ident)|+;)+) => {$(
        pub enum $name {}

        impl Need for $name {
            const ANY_OF: &[Scope] = &[$(Scope::$scope),+];
        }
    )+};
}

needs! {
    WebhookCreate: WebhookCreate;
    WebhookRead: WebhookRead;
    WebhookManage: WebhookManage;
    EventPublish: EventPublish;
    EventRead: EventRead;
    AuditRead: AuditRead;
    ResourceManage: ResourceManage;
    ResourceRead: ResourceManage | WebhookRead | EventRead;
    SourceManage: SourceManage;
    SessionCreate: SessionCreate;
    MetricsRead: MetricsRead;
    OperatorManage: OperatorManage;
}
