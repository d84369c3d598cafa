//! Who may work for a pull endpoint: the holder of its token, or a caller who could get one.

use tidings_engine::{EndpointId, OrganizationSerial};
use tidings_events::error::{Error, Result};
use tidings_pipeline::{
    live::{Listener, LiveChannels},
    long_reads::LongReads,
    pull::PullEndpoint,
};
use tidings_store::{DeliveryVisibility, Tx};

use crate::{
    access::{Access, PullWork, TokenHolder, Within},
    endpoints,
};

/// The permit for the operations of a worker.
pub enum Worker {
    Token(TokenHolder),
    Caller(Within<PullWork>),
}

impl Worker {
    fn organization(&self) -> OrganizationSerial {
        match self {
            Self::Token(holder) => holder.organization(),
            Self::Caller(permit) => permit.organization,
        }
    }

    /// Finds the pull endpoint with this id, if the worker may work for it.
    pub(super) async fn endpoint(
        &self,
        long_reads: &LongReads,
        id: &EndpointId,
    ) -> Result<PullEndpoint> {
        let organization = self.organization();
        let caller = match self {
            Self::Token(holder) if holder.token.endpoint_id == *id => {
                return Ok(PullEndpoint {
                    organization,
                    serial: holder.token.endpoint,
                });
            }
            Self::Token(_) => {
                return Err(Error::NotFound(
                    "endpoint for this token, which is another endpoint's",
                ));
            }
            Self::Caller(permit) => permit.caller.clone(),
        };

        let id = id.clone();
        let find = async move |tx: Tx| {
            let endpoint = endpoints::find(&tx, &caller, organization, &id).await?;
            endpoints::check_may_direct(&caller, &endpoint)?;
            if !endpoint.is_pull() {
                let why = "The endpoint's type is webhook, so its deliveries are sent to its URL. Create one of the type pull";
                return Err(Error::Conflict(why.into()));
            }
            Ok(PullEndpoint {
                organization,
                serial: endpoint.serial(),
            })
        };
        long_reads.read(organization, find).await
    }

    /// A token gets whatever its endpoint gets, as a URL would.
    pub(super) fn visibility(&self) -> DeliveryVisibility {
        match self {
            Self::Token(_) => DeliveryVisibility::ALL,
            Self::Caller(permit) => permit.caller.delivery_visibility(),
        }
    }

    /// From now on the request counts among the organization's streams, and no longer among its requests.
    pub(super) fn listen(&mut self, live: &LiveChannels) -> Result<Listener> {
        match self {
            Self::Token(holder) => {
                holder.quota_permit = None;
                live.listen(holder.organization())
            }
            Self::Caller(permit) => permit.listen(live),
        }
    }

    /// Checks that the worker still may work for the endpoint, as a request that has waited must.
    pub(super) async fn revalidate(
        &self,
        access: &Access,
        long_reads: &LongReads,
        id: &EndpointId,
    ) -> Result<()> {
        match self {
            Self::Token(holder) => holder.revalidate(access).await,
            Self::Caller(permit) => {
                permit.revalidate(access).await?;
                self.endpoint(long_reads, id).await.map(drop)
            }
        }
    }
}
