//! Limits how fast requests are refused.
//!
//! A caller who is refused at once may try again at once, and thousands of those would keep the
//! processor busy with nothing. So each organization's refusals have a pace, and so have those of
//! all unknown callers together. A refusal beyond the pace is *withheld*: its connection keeps
//! nothing but the response's few bytes, sends them when its turn comes, and closes.

use std::time::Duration;

use axum::{body::HttpBody, response::Response};
use tidings_engine::OrganizationSerial;
use tidings_pipeline::quota::{Quota, QuotaPermit};

/// Each refusal keeps its place in the quota for this long.
const INTERVAL: Duration = Duration::from_millis(25);
const REFUSALS_PER_ORGANIZATION: usize = 32;
const REFUSALS_IN_TOTAL: usize = 3 * REFUSALS_PER_ORGANIZATION;

/// A refusal is sent after this long, even if its turn has not come.
const MAX_DELAY: Duration = Duration::from_secs(8);

/// A larger response is never withheld, since that would take too much memory.
const MAX_BODY_BYTES: u64 = 8 << 10;

/// The serial under which the refusals of unknown callers are counted. No organization has it.
const UNKNOWN_CALLERS: OrganizationSerial = OrganizationSerial(-1);

pub(super) struct RefusalPace(Quota);

impl Default for RefusalPace {
    fn default() -> Self {
        Self(Quota::new(
            "refusals",
            REFUSALS_PER_ORGANIZATION,
            REFUSALS_IN_TOTAL,
        ))
    }
}

impl RefusalPace {
    /// Counts the response if it is a refusal. Returns whether it may be sent now.
    pub fn allows(&self, response: &Response, organization: Option<OrganizationSerial>) -> bool {
        // A server error that is for no organization may be the answer to a probe of readiness.
        let status = response.status();
        let is_refusal =
            status.is_client_error() || (status.is_server_error() && organization.is_some());
        let size = response.body().size_hint().exact();
        if !is_refusal || size.is_none_or(|size| size > MAX_BODY_BYTES) {
            return true;
        }

        let payer = organization.unwrap_or(UNKNOWN_CALLERS);
        self.0.try_acquire(payer, 1).map(keep_for_interval).is_ok()
    }

    /// Waits until a withheld refusal may be sent.
    pub async fn wait(&self, organization: Option<OrganizationSerial>) {
        let payer = organization.unwrap_or(UNKNOWN_CALLERS);
        if let Ok(permit) = self.0.acquire_within(MAX_DELAY, payer, 1).await {
            keep_for_interval(permit);
        }
    }
}

fn keep_for_interval(permit: QuotaPermit) {
    tokio::spawn(async move {
        tokio::time::sleep(INTERVAL).await;
        drop(permit);
    });
}
