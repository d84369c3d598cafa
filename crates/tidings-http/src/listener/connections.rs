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
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tidings_engine::OrganizationSerial;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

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
}

impl Connections {
    pub fn new(max_connections: usize) -> Self {
        Self {
            capacity: Arc::new(Semaphore::new(max_connections)),
            waiting: Mutex::default(),
            last_ticket: AtomicU64::new(NO_TICKET),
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
            organization: Mutex::new(None),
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

    /// Closes the connection at once, even if part of a response is still to be written.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    /// Runs `work` until it ends or the connection is closed.
    pub(super) async fn run_until_closed(&self, work: impl Future) {
        self.0.closed.run_until_cancelled(work).await;
    }

    /// Records the organization that the current request is for, so that a large response counts
    /// against it.
    pub fn set_organization(&self, organization: OrganizationSerial) {
        *self.0.organization.lock() = Some(organization);
    }

    /// Returns the current request's organization, and clears it for the next request.
    pub(super) fn take_organization(&self) -> Option<OrganizationSerial> {
        self.0.organization.lock().take()
    }
}

struct ConnectionState {
    connections: Arc<Connections>,
    /// Cancelling this token closes the connection.
    closed: CancellationToken,
    /// The connection's key in [`Connections::waiting`], or [`NO_TICKET`].
    ticket: AtomicU64,
    /// The organization that the current request is for, once that is known.
    organization: Mutex<Option<OrganizationSerial>>,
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

/// A request's body, which tells its connection when it makes progress and when it is complete.
pub(super) struct TrackedBody {
    body: Incoming,
    connection: CallerConnection,
}

impl TrackedBody {
    pub fn new(body: Incoming, connection: CallerConnection) -> Self {
        connection.0.set_waiting(!body.is_end_stream());
        Self { body, connection }
    }
}

impl Body for TrackedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        let may_have_more = frame.is_some();
        self.connection.0.set_waiting(may_have_more);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
