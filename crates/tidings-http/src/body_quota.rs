//! Limits the bytes of requests' bodies, for one organization and for all together.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_pipeline::quota::{MAX_WAIT, Quota, QuotaPermit};

/// The quota for bodies up to some size. Bodies of very different sizes have different quotas, so
/// that a small one never queues behind large ones.
pub(crate) struct BodyQuota {
    /// The size of the largest body that this quota is for.
    pub max_body_bytes: usize,
    quota: Quota,
    /// How many requests are waiting for a permit.
    waiters: AtomicUsize,
}

impl BodyQuota {
    pub fn new(max_body_bytes: usize, per_organization: usize, total: usize) -> Self {
        Self {
            max_body_bytes,
            quota: Quota::new("large bodies in progress", per_organization, total),
            waiters: AtomicUsize::new(0),
        }
    }

    pub async fn acquire(
        &self,
        organization: OrganizationSerial,
        bytes: usize,
    ) -> Result<QuotaPermit> {
        if let Ok(permit) = self.quota.try_acquire(organization, bytes) {
            return Ok(permit);
        }
        let _waiter = Waiter::new(&self.waiters);
        self.quota
            .acquire_within(MAX_WAIT, organization, bytes)
            .await
    }

    pub fn has_waiters(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }
}

/// Counts a request among the waiters until this is dropped, as it is if the caller hangs up.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(waiters: &'a AtomicUsize) -> Self {
        waiters.fetch_add(1, Relaxed);
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
