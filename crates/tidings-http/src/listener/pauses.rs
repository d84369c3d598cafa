//! Lets a busy connection stay active in the *pause* between two of its requests.
//!
//! Parking a connection and making it active again costs allocations and timers, which a caller who
//! sends one request after another should not pay each time.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, Sleep, sleep},
};

/// A connection is parked once a whole interval of this length has had no request. So its timer is
/// set once in each interval, and not for each request.
const INTERVAL: Duration = Duration::from_millis(100);

/// This many connections may pause at once, each with about 24 KiB. Any other is parked at once.
pub(super) const MAX_PAUSES: usize = 256;

/// Times the pauses of one active connection.
pub(super) struct Pauses<'a> {
    /// Has a permit for each further connection that may pause.
    capacity: &'a Semaphore,
    permit: Option<SemaphorePermit<'a>>,
    timer: Option<Pin<Box<Sleep>>>,
    /// How many requests the connection had had when the timer was set.
    requests_before_interval: u64,
}

impl<'a> Pauses<'a> {
    pub fn new(capacity: &'a Semaphore) -> Self {
        Self {
            capacity,
            permit: None,
            timer: None,
            requests_before_interval: 0,
        }
    }

    /// Begins or continues a pause of a connection that has had this many `requests`. This is ready
    /// when the connection is to be parked.
    pub fn poll_expired(&mut self, context: &mut Context<'_>, requests: u64) -> Poll<()> {
        if self.permit.is_none() {
            let Ok(permit) = self.capacity.try_acquire() else {
                return Poll::Ready(());
            };
            self.permit = Some(permit);
        }

        let timer = self.timer.get_or_insert_with(|| {
            self.requests_before_interval = requests;
            Box::pin(sleep(INTERVAL))
        });
        loop {
            ready!(timer.as_mut().poll(context));
            if requests == self.requests_before_interval {
                return Poll::Ready(());
            }
            self.requests_before_interval = requests;
            timer.as_mut().reset(Instant::now() + INTERVAL);
        }
    }

    /// Ends the current pause, if there is one.
    pub fn end(&mut self) {
        self.permit = None;
    }
}
