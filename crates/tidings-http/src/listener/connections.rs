//! The callers' open connections, and the limit on their number.
//!
//! A connection is *waiting* while the next move is its caller's: it is idle, or its caller has yet
//! to send the rest of a request or to read a response. Each time that it starts waiting or makes
//! progress it takes a new *ticket*, which is a number that only ascends.
//!
//! When there is no room for another connection, the one with the lowest ticket is closed, since it
//! has kept the server waiting longest. So holding connections open shuts nobody out.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
use tidings_events::error::Result;
use tidings_pipeline::quota::{Quota, QuotaPermit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::body_quota::BodyQuota;

/// A head up to this size fits in the buffer that every active connection has. A larger one counts
/// against its organization for as long as its request lasts.
pub(super) const MAX_SHORT_HEAD_BYTES: usize = 8 << 10;

/// The quota for large heads has these sizes, and so has the one for bodies that have no events.
const QUOTA_BYTES_PER_ORGANIZATION: usize = 4 << 20;
const QUOTA_BYTES_IN_TOTAL: usize = 16 << 20;

/// While the server is full and at work for every connection, it looks this often for one that it
/// can close.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Stands for the ticket of a connection that is not waiting. Real tickets ascend from 1.
const NO_TICKET: u64 = 0;

/// The set of open connections.
pub(super) struct Connections {
    /// Has a permit for each further connection that may be opened.
    capacity: Arc<Semaphore>,
    /// The tokens that close the waiting connections, by ticket.
    waiting: Mutex<BTreeMap<u64, CancellationToken>>,
    last_ticket: AtomicU64,
    large_heads: Quota,
    bodies: BodyQuota,
}

impl Connections {
    pub fn new(max_connections: usize) -> Self {
        Self {
            capacity: Arc::new(Semaphore::new(max_connections)),
            waiting: Mutex::default(),
            last_ticket: AtomicU64::new(NO_TICKET),
            large_heads: Quota::new(
                "requests with large heads in progress",
                QUOTA_BYTES_PER_ORGANIZATION,
                QUOTA_BYTES_IN_TOTAL,
            ),
            bodies: BodyQuota::new(
                usize::MAX,
                QUOTA_BYTES_PER_ORGANIZATION,
                QUOTA_BYTES_IN_TOTAL,
            ),
        }
    }

    /// Adds a connection, once there is room for it. The permit must be kept until its socket is
    /// closed.
    ///
    /// `on_displaced` is called for each connection that is closed to make room.
    pub async fn admit(
        self: &Arc<Self>,
        on_displaced: impl Fn(),
    ) -> (CallerConnection, OwnedSemaphorePermit) {
        let permit = self.acquire_permit(on_displaced).await;

        let connection = CallerConnection(Arc::new(ConnectionState {
            connections: self.clone(),
            closed: CancellationToken::new(),
            ticket: AtomicU64::new(NO_TICKET),
            request: Mutex::default(),
        }));
        connection.mark_waiting();
        (connection, permit)
    }

    async fn acquire_permit(&self, on_displaced: impl Fn()) -> OwnedSemaphorePermit {
        if let Ok(permit) = self.capacity.clone().try_acquire_owned() {
            return permit;
        }
        loop {
            if let Some((_, longest_waiting)) = self.waiting.lock().pop_first() {
                longest_waiting.cancel();
                on_displaced();
            }

            let acquire = self.capacity.clone().acquire_owned();
            if let Ok(Ok(permit)) = timeout(RETRY_INTERVAL, acquire).await {
                return permit;
            }
        }
    }
}

/// A handle to a caller's connection. Each of its requests has one in its extensions.
#[derive(Clone)]
pub struct CallerConnection(Arc<ConnectionState>);

impl CallerConnection {
    /// Records that the next move is the caller's, so the connection may be closed to make room.
    pub fn mark_waiting(&self) {
        self.0.set_waiting(true);
    }

    pub(super) fn set_waiting(&self, is_waiting: bool) {
        self.0.set_waiting(is_waiting);
    }

    /// Closes the connection at once, even if part of a response is still to be written.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    /// Runs `work` until it ends or the connection is closed.
    pub(super) async fn run_until_closed(&self, work: impl Future) {
        self.0.closed.run_until_cancelled(work).await;
    }

    pub(super) fn begin_request(&self, head_bytes: usize) {
        *self.0.request.lock() = CurrentRequest {
            head_bytes,
            ..CurrentRequest::default()
        };
    }

    /// Forgets the current request, and returns its permits.
    pub(super) fn end_request(&self) {
        *self.0.request.lock() = CurrentRequest::default();
    }

    /// Records the organization that the current request is for, so that its head, its body and its
    /// response count against it. Fails if the head is large, and there is no room for it.
    pub fn set_organization(&self, organization: OrganizationSerial) -> Result<()> {
        let mut request = self.0.request.lock();
        request.organization = Some(organization);
        request._head_permit = None;

        if request.head_bytes > MAX_SHORT_HEAD_BYTES {
            let quota = &self.0.connections.large_heads;
            let permit = quota.try_acquire(organization, request.head_bytes)?;
            request._head_permit = Some(permit);
        }
        Ok(())
    }

    /// Makes the response to the current request count as an unknown caller's.
    pub(crate) fn forget_organization(&self) {
        self.0.request.lock().organization = None;
    }

    /// The organization that the current request is for, once that is known.
    pub(crate) fn organization(&self) -> Option<OrganizationSerial> {
        self.0.request.lock().organization
    }

    /// The quota for bodies that have no events, which all connections share.
    pub(crate) fn body_quota(&self) -> &BodyQuota {
        &self.0.connections.bodies
    }

    /// Holds a permit of the [`body_quota`](Self::body_quota) until the current request ends.
    pub(crate) fn keep_body_permit(&self, permit: QuotaPermit) {
        self.0.request.lock()._body_permit = Some(permit);
    }
}

struct ConnectionState {
    connections: Arc<Connections>,
    /// Cancelling this token closes the connection.
    closed: CancellationToken,
    /// The connection's key in [`Connections::waiting`], or [`NO_TICKET`].
    ticket: AtomicU64,
    request: Mutex<CurrentRequest>,
}

/// Whom a connection's current request counts against, and with what.
#[derive(Default)]
struct CurrentRequest {
    head_bytes: usize,
    /// The organization that the request is for, once that is known.
    organization: Option<OrganizationSerial>,
    _head_permit: Option<QuotaPermit>,
    _body_permit: Option<QuotaPermit>,
}

impl ConnectionState {
    /// Gives up the connection's ticket, and takes a new one if `is_waiting`.
    fn set_waiting(&self, is_waiting: bool) {
        let mut waiting = self.connections.waiting.lock();
        let new_ticket = if is_waiting {
            self.connections.last_ticket.fetch_add(1, Relaxed) + 1
        } else {
            NO_TICKET
        };

        let old_ticket = self.ticket.swap(new_ticket, Relaxed);
        waiting.remove(&old_ticket);
        if is_waiting {
            waiting.insert(new_ticket, self.closed.clone());
        }
    }
}

impl Drop for ConnectionState {
    fn drop(&mut self) {
        self.set_waiting(false);
    }
}
