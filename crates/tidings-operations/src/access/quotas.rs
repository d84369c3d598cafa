//! Limits on how many requests may be in progress, for one organization and for all together.
//!
//! These limits also bound how many requests can wait for any other quota.

use tidings_pipeline::quota::Quota;

const MAX_TOTAL: usize = 2048;
const MAX_PUBLISH_REQUESTS_PER_ORGANIZATION: usize = 1024;
const MAX_OTHER_REQUESTS_PER_ORGANIZATION: usize = 256;

pub(super) struct RequestQuotas {
    /// Publishing is counted apart, so that no flood of reads keeps an organization's events out.
    pub publish_requests: Quota,
    /// Counts all other requests that are made with an organization's key or a session.
    pub customer_requests: Quota,
    /// The operator's requests are counted apart, so that no customer can keep them out.
    pub operator_requests: Quota,
}

impl RequestQuotas {
    /// Sizes the quotas so that one customer, with its requests and its streams together, can keep
    /// at most seven eighths of the connections busy.
    pub fn new(max_connections: usize) -> Self {
        let total = (max_connections / 2).min(MAX_TOTAL);
        let publish_share = (max_connections / 4).min(MAX_PUBLISH_REQUESTS_PER_ORGANIZATION);
        let other_share = (max_connections / 8).min(MAX_OTHER_REQUESTS_PER_ORGANIZATION);
        Self {
            publish_requests: Quota::new("publish requests in progress", publish_share, total),
            customer_requests: Quota::new("requests in progress", other_share, total),
            operator_requests: Quota::new(
                "of the operator's requests in progress",
                other_share,
                total,
            ),
        }
    }
}
