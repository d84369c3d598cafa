//! Limits the bytes of requests' bodies, for one organization and for all together.

use tidings_pipeline::quota::Quota;

/// The quota for bodies up to some size. Bodies of very different sizes have different quotas, so
/// that a small one never queues behind large ones.
pub(crate) struct BodyQuota {
    /// The size of the largest body that this quota is for.
    pub max_body_bytes: usize,
    pub bytes: Quota,
}

impl BodyQuota {
    pub fn new(max_body_bytes: usize, per_organization: usize, total: usize) -> Self {
        Self {
            max_body_bytes,
            bytes: Quota::new("large bodies in progress", per_organization, total),
        }
    }
}
