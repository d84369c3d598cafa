//! Reads a request's body within limits on its size, the time it takes and the memory it uses.
//!
//! A body gets its permit before it is read. While it waits for one, it stays in the system's
//! buffers and with its caller, and costs this process neither memory nor processor time.

use std::{slice, time::Duration};

use axum::{
    body::{Body, HttpBody},
    http::Extensions,
};
use bytes::Bytes;
use http_body_util::BodyExt;
use tidings_engine::OrganizationSerial;
use tidings_events::{
    error::{Error, Result},
    publication::{MAX_BODY_BYTES, MAX_EVENT_BYTES},
};
use tidings_operations::events::{Upload, UploadPermits};
use tidings_pipeline::quota::QuotaPermit;
use tokio::time::{Instant, timeout_at};

use crate::{body_quota::BodyQuota, listener::CallerConnection};

/// How long a body may take to arrive. The time starts again after a wait for the quota.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A body has *stalled* if fewer than [`MIN_PROGRESS_BYTES`] of it have come in this time. It then
/// loses its permit, if another request is waiting for one.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_PROGRESS_BYTES: usize = 8 << 10;

/// A body that is over its limit is still read and discarded, up to this size, because a caller who
/// is cut off while sending never reads the response.
const MAX_DISCARDED_BYTES: usize = 64 << 20;

/// A body up to this size needs no permit from a quota. The limit on requests in progress already
/// bounds the memory of such bodies.
const MAX_SMALL_BYTES: usize = 8 << 10;

/// Limits the bytes of bodies of events, from when they are read until their requests are answered.
pub struct Uploads {
    /// The quotas, from that of the smallest bodies to that of the largest.
    quotas: [BodyQuota; 3],
}

impl Default for Uploads {
    /// A body takes about twice its size while it is parsed and stored. The totals allow for that,
    /// beside the memory of the dispatcher's lanes.
    fn default() -> Self {
        Self {
            quotas: [
                BodyQuota::new(64 << 10, 2 << 20, 12 << 20),
                BodyQuota::new(MAX_EVENT_BYTES, 4 << 20, 16 << 20),
                BodyQuota::new(MAX_BODY_BYTES, MAX_BODY_BYTES, 2 * MAX_BODY_BYTES),
            ],
        }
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
        let payer = Payer {
            organization,
            quotas: &self.quotas,
        };
        let (bytes, bytes_permit) = read(body, max_bytes, Some(payer)).await?;

        Ok(Upload {
            bytes,
            quota_permits: UploadPermits {
                request: request_permit,
                bytes: bytes_permit,
            },
        })
    }
}

/// Reads a body that has no events, such as a form. `extensions` are its request's.
///
/// The body counts against the request's organization until the request ends. If there is none, the
/// listener bounds the memory of the body while it arrives.
pub(crate) async fn read_small(
    extensions: &Extensions,
    body: Body,
    max_bytes: usize,
) -> Result<Vec<u8>> {
    let connection = extensions.get::<CallerConnection>();
    let payer = connection.and_then(|connection| {
        Some(Payer {
            organization: connection.organization()?,
            quotas: slice::from_ref(connection.body_quota()),
        })
    });

    let (bytes, permit) = read(body, max_bytes, payer).await?;
    if let Some((connection, permit)) = connection.zip(permit) {
        connection.keep_body_permit(permit);
    }
    Ok(bytes)
}

/// The organization that a body counts against, and the quotas by ascending size of body.
#[derive(Clone, Copy)]
struct Payer<'a> {
    organization: OrganizationSerial,
    quotas: &'a [BodyQuota],
}

impl<'a> Payer<'a> {
    fn quota_for(self, bytes: usize) -> Option<&'a BodyQuota> {
        self.quotas
            .iter()
            .find(|quota| bytes <= quota.max_body_bytes)
    }
}

/// Reads a whole body, and returns it with its permit if it needed one.
///
/// A body of unknown length counts as the largest that its quota is for, and moves on to the next
/// quota when it outgrows that. It never waits for the quota of which it holds a permit, so two
/// bodies cannot block each other.
async fn read(
    body: Body,
    max_bytes: usize,
    payer: Option<Payer<'_>>,
) -> Result<(Vec<u8>, Option<QuotaPermit>)> {
    if body.size_hint().lower() > MAX_DISCARDED_BYTES as u64 {
        return Err(too_large(max_bytes));
    }
    let declared_bytes = body.size_hint().exact().map(|length| length as usize);

    let mut arrival = Arrival::new(body);
    let mut bytes = Vec::new();
    let mut allowed_bytes = MAX_SMALL_BYTES;
    let mut current_quota = None;
    let mut permit = None;
    while arrival.received <= MAX_DISCARDED_BYTES {
        let known_bytes = declared_bytes.unwrap_or(arrival.received).min(max_bytes);
        if known_bytes > allowed_bytes
            && let Some(payer) = payer
            && let Some(quota) = payer.quota_for(known_bytes)
        {
            let expected_bytes = declared_bytes.unwrap_or(quota.max_body_bytes);
            allowed_bytes = expected_bytes.min(max_bytes);
            permit = Some(quota.acquire(payer.organization, allowed_bytes).await?);
            current_quota = Some(quota);

            arrival.restart_timeouts();
            if declared_bytes.is_some() {
                bytes.reserve_exact(allowed_bytes);
            }
        }

        let Some(data) = arrival.next_data(current_quota).await? else {
            break;
        };
        if arrival.received <= max_bytes {
            bytes.extend_from_slice(&data);
        }
    }

    if arrival.received > max_bytes {
        return Err(too_large(max_bytes));
    }
    Ok((bytes, permit))
}

/// A body that is arriving, with its timeouts.
struct Arrival {
    body: Body,
    received: usize,
    deadline: Instant,
    /// The body has stalled at this time, unless it has reached `next_milestone` bytes.
    stalls_at: Instant,
    next_milestone: usize,
}

impl Arrival {
    fn new(body: Body) -> Self {
        let now = Instant::now();
        Self {
            body,
            received: 0,
            deadline: now + READ_TIMEOUT,
            stalls_at: now + STALL_TIMEOUT,
            next_milestone: MIN_PROGRESS_BYTES,
        }
    }

    fn restart_timeouts(&mut self) {
        self.deadline = Instant::now() + READ_TIMEOUT;
        self.set_milestone();
    }

    fn set_milestone(&mut self) {
        self.stalls_at = Instant::now() + STALL_TIMEOUT;
        self.next_milestone = self.received + MIN_PROGRESS_BYTES;
    }

    /// Returns the next part of the body, or `None` at its end. `quota` is the one of which the
    /// body holds a permit.
    async fn next_data(&mut self, quota: Option<&BodyQuota>) -> Result<Option<Bytes>> {
        let frame = loop {
            let wake_at = match quota {
                Some(_) => self.stalls_at.min(self.deadline),
                None => self.deadline,
            };
            if let Ok(frame) = timeout_at(wake_at, self.body.frame()).await {
                break frame;
            }
            if wake_at == self.deadline || quota.is_some_and(BodyQuota::has_waiters) {
                return Err(Error::BodyTimeout);
            }
            self.set_milestone();
        };

        let data = match frame {
            Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
            Some(Err(error)) => {
                let detail = format!("The body did not arrive whole: {error}");
                return Err(Error::UnreadableBody(detail));
            }
            None => return Ok(None),
        };
        self.received += data.len();
        if self.received >= self.next_milestone {
            self.set_milestone();
        }
        Ok(Some(data))
    }
}

fn too_large(max_bytes: usize) -> Error {
    let detail = match max_bytes >> 20 {
        0 => format!("The body may be at most {} KiB", max_bytes >> 10),
        mebibytes => format!("The body may be at most {mebibytes} MiB"),
    };
    Error::TooLarge(detail)
}
