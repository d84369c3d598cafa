//! The limit on exports that run at once. An export outlasts its request's own quota, for as long as its
//! caller takes to read it.

use std::sync::Arc;

use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_pipeline::quota::{MAX_WAIT, Quota, QuotaPermit};

const MAX_PER_ORGANIZATION: usize = 4;
const MAX_TOTAL: usize = 64;

#[derive(Clone)]
pub struct ExportQuota(Arc<Quota>);

impl Default for ExportQuota {
    fn default() -> Self {
        Self(Arc::new(Quota::new(
            "exports running",
            MAX_PER_ORGANIZATION,
            MAX_TOTAL,
        )))
    }
}

impl ExportQuota {
    /// Waits a while for room.
    pub(crate) async fn acquire(&self, organization: OrganizationSerial) -> Result<QuotaPermit> {
        self.0.acquire_within(MAX_WAIT, organization, 1).await
    }

    pub(crate) fn try_acquire(&self, organization: OrganizationSerial) -> Result<QuotaPermit> {
        self.0.try_acquire(organization, 1)
    }
}
