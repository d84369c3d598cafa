//! Reads a request's body within limits on its size, the time it takes and the memory it uses.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_operations::events::{Upload, UploadPermits};
use tidings_pipeline::quota::{MAX_WAIT, Quota, QuotaPermit};
use tokio::time::{Instant, timeout_at};

/// How long a body may take to arrive. The time starts again after a wait for the quota.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A body that is over its limit is still read and discarded, up to this size, because a caller who
/// is cut off while sending never reads the response.
const MAX_DISCARDED_BYTES: usize = 64 << 20;

/// A body up to this size needs no permit from the quota. The limit on requests in progress already
/// bounds the memory of such bodies.
const MAX_SMALL_BYTES: usize = 64 << 10;

const QUOTA_BYTES_PER_ORGANIZATION: usize = 32 << 20;
const QUOTA_BYTES_IN_TOTAL: usize = 96 << 20;

/// Limits the bytes of large bodies, from when they are read until their requests are answered.
pub struct Uploads {
    quota: Quota,
}

impl Default for Uploads {
    fn default() -> Self {
        let quota = Quota::new(
            "large bodies in progress",
            QUOTA_BYTES_PER_ORGANIZATION,
            QUOTA_BYTES_IN_TOTAL,
        );
        Self { quota }
    }
}

impl Uploads {
    /// Reads a body of events, which may be large.
    ///
    /// `request_permit` counts the request among the organization's publishers. The upload holds
    /// it, together with the permit for its bytes.
    pub(crate) async fn read_events(
        &self,
        body: Body,
        max_bytes: usize,
        organization: OrganizationSerial,
        request_permit: Option<QuotaPermit>,
    ) -> Result<Upload> {
        let declared_length = body.size_hint().exact();
        let expected_bytes = declared_length.map_or(max_bytes, |length| length as usize);

        let mut bytes_permit = None;
        let acquire_permit = async {
            let permit = self
                .quota
                .acquire_within(MAX_WAIT, organization, expected_bytes)
                .await?;
            bytes_permit = Some(permit);
            Ok(())
        };
        let bytes = read(body, max_bytes, acquire_permit).await?;

        Ok(Upload {
            bytes,
            quota_permits: UploadPermits {
                request: request_permit,
                bytes: bytes_permit,
            },
        })
    }

    /// Counts `bytes` more for an upload, which is about to be decompressed.
    pub(crate) async fn reserve_more(
        &self,
        upload: &mut Upload,
        bytes: usize,
        organization: OrganizationSerial,
    ) -> Result<()> {
        // Requests that each held one permit while they waited for another could block each other.
        upload.quota_permits.bytes = None;
        let permit = self
            .quota
            .acquire_within(MAX_WAIT, organization, upload.bytes.len() + bytes)
            .await?;
        upload.quota_permits.bytes = Some(permit);
        Ok(())
    }
}

/// Reads a body whose limit is too low for it to need a permit from the quota.
pub(crate) async fn read_small(body: Body, max_bytes: usize) -> Result<Vec<u8>> {
    read(body, max_bytes, async { Ok(()) }).await
}

/// Reads a whole body. `acquire_permit` is awaited only once the body turns out not to be small.
async fn read(
    mut body: Body,
    max_bytes: usize,
    acquire_permit: impl Future<Output = Result<()>>,
) -> Result<Vec<u8>> {
    if body.size_hint().lower() > MAX_DISCARDED_BYTES as u64 {
        return Err(too_large(max_bytes));
    }

    let mut bytes = Vec::new();
    let mut received = 0;
    let mut acquire_permit = Some(acquire_permit);
    let mut deadline = Instant::now() + READ_TIMEOUT;
    while received <= MAX_DISCARDED_BYTES {
        let frame = match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => frame,
            Ok(Some(Err(error))) => {
                let detail = format!("The body did not arrive whole: {error}");
                return Err(Error::UnreadableBody(detail));
            }
            Ok(None) => break,
            Err(_) => return Err(Error::BodyTimeout),
        };
        let data = frame.into_data().unwrap_or_default();
        received += data.len();

        if received > MAX_SMALL_BYTES
            && let Some(acquire_permit) = acquire_permit.take()
        {
            acquire_permit.await?;
            deadline = Instant::now() + READ_TIMEOUT;
        }
        if received <= max_bytes {
            bytes.extend_from_slice(&data);
        }
    }

    if received > max_bytes {
        return Err(too_large(max_bytes));
    }
    Ok(bytes)
}

fn too_large(max_bytes: usize) -> Error {
    let detail = match max_bytes >> 20 {
        0 => format!("The body may be at most {} KiB", max_bytes >> 10),
        mebibytes => format!("The body may be at most {mebibytes} MiB"),
    };
    Error::TooLarge(detail)
}
