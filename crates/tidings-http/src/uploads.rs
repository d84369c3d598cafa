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
use tidings_pipeline::quota::{MAX_WAIT, Quota, QuotaPermit};
use tokio::time::{Instant, timeout_at};

use crate::{body_quota::BodyQuota, listener::CallerConnection};

/// How long a body may take to arrive. The time starts again after a wait for the quota.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// A body that holds a permit has its progress checked this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// While others wait for its room, a body must grow by this much between two checks.
const MIN_PROGRESS_BYTES: usize = 8 << 10;
/// While the total is awaited, a body must also come fast enough to fill its permit in this many
/// intervals, which is less than a request waits.
const MAX_CONTENDED_INTERVALS: usize = 4;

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
    /// beside the memory of the dispatcher's lanes. Each is at least three shares, so that two
    /// organizations cannot hold all of it.
    fn default() -> Self {
        Self {
            quotas: [
                BodyQuota::new(64 << 10, 2 << 20, 12 << 20),
                BodyQuota::new(MAX_EVENT_BYTES, 4 << 20, 12 << 20),
                BodyQuota::new(MAX_BODY_BYTES, MAX_BODY_BYTES, 3 * MAX_BODY_BYTES),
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

/// The room that a body has in a quota.
#[derive(Clone, Copy)]
struct Room<'a> {
    quota: &'a Quota,
    organization: OrganizationSerial,
    bytes: usize,
}

impl Room<'_> {
    /// Whether a body that has grown by only `progress` bytes since its last check must give way.
    /// A request that waits for another organization's share would gain nothing by that.
    fn must_yield(self, progress: usize) -> bool {
        let contended_progress = MIN_PROGRESS_BYTES.max(self.bytes / MAX_CONTENDED_INTERVALS);
        if self.quota.is_total_awaited() {
            return progress < contended_progress;
        }
        progress < MIN_PROGRESS_BYTES && self.quota.is_share_awaited(self.organization)
    }
}

/// Reads a whole body, and returns it with its permit if it needed one.
///
/// Until it ends, a body of unknown length counts as the largest that its quota is for, and moves
/// on to the next quota when it outgrows that. It never waits for the quota of which it holds a
/// permit, so two bodies cannot block each other.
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
    let mut room = None;
    let mut permit = None;
    while arrival.received <= MAX_DISCARDED_BYTES {
        let known_bytes = declared_bytes.unwrap_or(arrival.received).min(max_bytes);
        if known_bytes > allowed_bytes
            && let Some(payer) = payer
            && let Some(quota) = payer.quota_for(known_bytes)
        {
            let expected_bytes = declared_bytes.unwrap_or(quota.max_body_bytes);
            allowed_bytes = expected_bytes.min(max_bytes);
            let admission = quota
                .bytes
                .acquire_within(MAX_WAIT, payer.organization, allowed_bytes);
            permit = Some(admission.await?);
            room = Some(Room {
                quota: &quota.bytes,
                organization: payer.organization,
                bytes: allowed_bytes,
            });

            arrival.restart_timeouts();
            if declared_bytes.is_some() {
                bytes.reserve_exact(allowed_bytes);
            }
        }

        let Some(data) = arrival.next_data(room).await? else {
            break;
        };
        if arrival.received <= max_bytes {
            bytes.extend_from_slice(&data);
        }
    }

    if arrival.received > max_bytes {
        return Err(too_large(max_bytes));
    }
    if let Some(permit) = &mut permit {
        bytes.shrink_to_fit();
        permit.shrink_to(bytes.len());
    }
    Ok((bytes, permit))
}

/// A body that is arriving, with its timeouts.
struct Arrival {
    body: Body,
    received: usize,
    deadline: Instant,
    next_check_at: Instant,
    received_at_last_check: usize,
}

impl Arrival {
    fn new(body: Body) -> Self {
        let now = Instant::now();
        Self {
            body,
            received: 0,
            deadline: now + READ_TIMEOUT,
            next_check_at: now + CHECK_INTERVAL,
            received_at_last_check: 0,
        }
    }

    fn restart_timeouts(&mut self) {
        self.deadline = Instant::now() + READ_TIMEOUT;
        self.begin_interval();
    }

    fn begin_interval(&mut self) {
        self.next_check_at = Instant::now() + CHECK_INTERVAL;
        self.received_at_last_check = self.received;
    }

    /// Returns the next part of the body, or `None` at its end.
    async fn next_data(&mut self, room: Option<Room<'_>>) -> Result<Option<Bytes>> {
        let frame = loop {
            let wake_at = match room {
                Some(_) => self.next_check_at.min(self.deadline),
                None => self.deadline,
            };
            if let Ok(frame) = timeout_at(wake_at, self.body.frame()).await {
                break frame;
            }
            let progress = self.received - self.received_at_last_check;
            if wake_at == self.deadline || room.is_some_and(|room| room.must_yield(progress)) {
                return Err(Error::BodyTimeout);
            }
            self.begin_interval();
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
