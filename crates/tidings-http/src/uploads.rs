//! Reading a request's body within its bounds of size, time and memory.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Body as _;
use tidings_engine::OrganizationSerial;
use tidings_events::error::{Error, Result};
use tidings_operations::events::Upload;
use tidings_pipeline::quota::{MAX_WAIT, Quota, QuotaPermit};
use tokio::time::{Instant, timeout_at};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A client that is cut off while it sends never reads the answer, so a body up to this size is
/// heard out first.
const MAX_DISCARDED_BYTES: usize = 64 << 20;

/// A body up to this size needs no room in the quota: the limit on requests in progress bounds
/// those.
const SMALL_BYTES: usize = 64 << 10;

/// Limits the bytes of large bodies, from when they are read until they are answered.
pub struct Uploads(Quota);

impl Default for Uploads {
    fn default() -> Self {
        Self(Quota::new("large bodies in progress", 32 << 20, 96 << 20))
    }
}

impl Uploads {
    /// Reads events, which may be large. `place` is the request's, among the organization's
    /// publishers.
    pub(crate) async fn read_events(
        &self,
        body: axum::body::Body,
        limit: usize,

        organization: OrganizationSerial,
        place: Option<QuotaPermit>,
    ) -> Result<Upload> {
        let expected = body
            .size_hint()
            .exact()
            .map_or(limit, |length| length as usize);
        let mut portion = None;
        let make_room = async {
            self.0
                .acquire_within(MAX_WAIT, organization, expected)
                .await
                .map(|taken| portion = Some(taken))
        };
        Ok(Upload {
            bytes: read(body, limit, make_room).await?,
            room: [place, portion],
        })
    }
}

/// Reads a body that is too small to need room in the quota.
pub async fn read_small(body: axum::body::Body, limit: usize) -> Result<Vec<u8>> {
    read(body, limit, async { Ok(()) }).await
}

/// `make_room` is awaited once the body turns out not to be small.
async fn read(
    mut body: axum::body::Body,
    limit: usize,
    make_room: impl Future<Output = Result<()>>,
) -> Result<Vec<u8>> {
    let too_large = || match limit >> 20 {
        0 => Error::TooLarge(format!("The body may be at most {} KiB", limit >> 10)),
        mebibytes => Error::TooLarge(format!("The body may be at most {mebibytes} MiB")),
    };
    if body.size_hint().lower() > MAX_DISCARDED_BYTES as u64 {
        return Err(too_large());
    }
    let (mut bytes, mut length, mut make_room, mut deadline) =
        (Vec::new(), 0, Some(make_room), Instant::now() + TIMEOUT);
    while length <= MAX_DISCARDED_BYTES
        && let Some(frame) = timeout_at(deadline, body.frame())
            .await
            .map_err(|_| Error::Timeout)?
    {
        let frame = frame.map_err(|error| {
            Error::Unreadable(format!("The body did not arrive whole: {error}"))
        })?;
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        if let Some(make_room) = make_room.take_if(|_| length > SMALL_BYTES) {
            make_room.await?;
            deadline = Instant::now() + TIMEOUT;
        }
        if length <= limit {
            bytes.extend_from_slice(&data);
        }
    }
    if length <= limit {
        Ok(bytes)
    } else {
        Err(too_large())
    }
}
