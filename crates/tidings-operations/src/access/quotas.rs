//! Limits on how many requests may be in progress, for one organization and for all together.
//!
//! These limits also bound how many requests can wait for any other quota.

use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_pipeline::quota::{Quota, QuotaPermit};

const MAX_TOTAL: usize = 2048;
const MAX_PUBLISH_REQUESTS_PER_ORGANIZATION: usize = 1024;
const MAX_OTHER_REQUESTS_PER_ORGANIZATION: usize = 256;

/// The reserve is this fraction of the total.
const TOTAL_PER_RESERVE: usize = 4;
/// It takes this many organizations to use up the reserve.
const SHARES_OF_RESERVE: usize = 16;

pub(super) struct RequestQuotas {
    /// Publishing is counted apart, so that no flood of reads keeps an organization's events out.
    pub publish_requests: RequestQuota,
    /// Counts all other requests that are made with an organization's key or a session.
    pub customer_requests: RequestQuota,
    /// The operator's requests are counted apart, so that no customer can keep them out.
    pub operator_requests: RequestQuota,
}

impl RequestQuotas {
    /// Sizes the quotas so that one customer, with its requests and its streams together, can keep
    /// at most seven eighths of the connections busy.
    pub fn new(max_connections: usize) -> Self {
        let total = (max_connections / 2).min(MAX_TOTAL);
        let publish_share = (max_connections / 4).min(MAX_PUBLISH_REQUESTS_PER_ORGANIZATION);
        let other_share = (max_connections / 8).min(MAX_OTHER_REQUESTS_PER_ORGANIZATION);
        Self {
            publish_requests: RequestQuota::new(
                "publish requests in progress",
                publish_share,
                total,
            ),
            customer_requests: RequestQuota::new("requests in progress", other_share, total),
            operator_requests: RequestQuota::new(
                "of the operator's requests in progress",
                other_share,
                total,
            ),
        }
    }
}

/// A quota with a *reserve*, which has small shares and is used once the total is used up. So a
/// few organizations that flood the server together still leave room for every other.
pub(super) struct RequestQuota {
    main: Quota,
    reserve: Quota,
}

impl RequestQuota {
    fn new(subject: &'static str, per_organization: usize, total: usize) -> Self {
        let reserve = total / TOTAL_PER_RESERVE;
        Self {
            main: Quota::new(subject, per_organization, total),
            reserve: Quota::new(subject, reserve / SHARES_OF_RESERVE, reserve),
        }
    }

    /// Counts one request, until the permit is dropped.
    pub fn admit(&self, organization: OrganizationSerial) -> Result<QuotaPermit> {
        match self.main.try_acquire(organization, 1) {
            Err(overloaded @ Error::Overloaded(_)) => {
                let from_reserve = self.reserve.try_acquire(organization, 1);
                from_reserve.map_err(|_| overloaded)
            }
            result => result,
        }
    }
}
