//! The open connections. When there is no room for another, the one that has kept the server
//! waiting longest is closed: one that is idle, or slow with its request or with the answer. So
//! holding connections open shuts nobody out.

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

/// While the server is at work for every connection, it looks this often for one that it can close.
const RETRY: Duration = Duration::from_millis(50);

pub(super) struct Lines {
    places: Arc<Semaphore>,
    /// Those that the server is waiting for, by ticket. Tickets ascend from 1.
    awaited: Mutex<BTreeMap<u64, CancellationToken>>,
    last_ticket: AtomicU64,
}

/// A connection, in the extensions of each of its requests.
#[derive(Clone)]
pub struct Line(Arc<State>);

struct State {
    lines: Arc<Lines>,
    closed: CancellationToken,
    ticket: AtomicU64,
    organization: Mutex<Option<OrganizationSerial>>,
}

impl Lines {
    pub fn new(max: usize) -> Self {
        Self {
            places: Semaphore::new(max).into(),
            awaited: Mutex::default(),
            last_ticket: 0.into(),
        }
    }

    /// The place is to be kept until the socket is closed.
    pub async fn open(
        self: &Arc<Self>,
        count_displaced: impl Fn(),
    ) -> (Line, OwnedSemaphorePermit) {
        let mut place = self.places.clone().try_acquire_owned().ok();
        loop {
            if let Some(place) = place {
                let (closed, ticket, organization) = Default::default();
                let line = Line(Arc::new(State {
                    lines: self.clone(),
                    closed,
                    ticket,
                    organization,
                }));
                line.await_caller();
                return (line, place);
            }
            if let Some((_, oldest)) = self.awaited.lock().pop_first() {
                oldest.cancel();
                count_displaced();
            }
            place = timeout(RETRY, self.places.clone().acquire_owned())
                .await
                .ok()
                .and_then(Result::ok);
        }
    }
}

impl State {
    fn set_awaited(&self, is_awaited: bool) {
        let mut awaited = self.lines.awaited.lock();
        let ticket = if is_awaited {
            self.lines.last_ticket.fetch_add(1, Relaxed) + 1
        } else {
            0
        };
        awaited.remove(&self.ticket.swap(ticket, Relaxed));
        awaited.extend(is_awaited.then(|| (ticket, self.closed.clone())));
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.set_awaited(false);
    }
}

impl Line {
    /// The next move is the caller's, from now on.
    pub fn await_caller(&self) {
        self.0.set_awaited(true);
    }

    /// Whatever is still to be written.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    pub(super) async fn until_closed(&self, work: impl Future) {
        self.0.closed.run_until_cancelled(work).await;
    }

    /// Names the organization that the present request is for.
    pub fn serves(&self, organization: OrganizationSerial) {
        *self.0.organization.lock() = Some(organization);
    }

    pub(super) fn take_organization(&self) -> Option<OrganizationSerial> {
        self.0.organization.lock().take()
    }
}

/// A request's body, which tells its line when it makes progress and when it is whole.
pub(super) struct Arriving(Incoming, Line);

impl Arriving {
    pub fn new(body: Incoming, line: Line) -> Self {
        line.0.set_awaited(!body.is_end_stream());
        Self(body, line)
    }
}

impl Body for Arriving {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.0).poll_frame(context));
        self.1.0.set_awaited(frame.is_some());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
