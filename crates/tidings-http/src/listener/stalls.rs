//! Limits the memory that callers can tie up by not making their next move.
//!
//! A connection is *stalled* while it holds memory that no organization's quota counts, and only its
//! caller can end that, by sending or by reading. Each kind of stall has a budget. When a budget is
//! exceeded, the connections that have been stalled longest are closed. A caller who sends or reads
//! without delay is always among the newest, and so is served whatever the others do.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus::IntCounter;

use super::connections::CallerConnection;

/// What a connection is waiting for. Each kind has its own budget, so that a flood of one kind
/// closes no connection of another.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StallKind {
    /// The rest of a head, of which little has come.
    ShortHead,
    /// The rest of a large head, or of a body.
    Request,
    /// An unknown caller has yet to read a response.
    PublicResponse,
    /// An organization's caller has yet to read a response, which may confirm a change.
    OrganizationResponse,
}

impl StallKind {
    const COUNT: usize = 4;

    fn budget_bytes(self) -> usize {
        match self {
            Self::ShortHead | Self::PublicResponse => 8 << 20,
            Self::Request | Self::OrganizationResponse => 16 << 20,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stall {
    pub kind: StallKind,
    /// The memory that the connection holds meanwhile.
    pub bytes: usize,
}

/// All of the stalled connections.
pub(super) struct Stalls {
    by_kind: [Mutex<StallQueue>; StallKind::COUNT],
    /// Counts the connections that were closed.
    displaced: IntCounter,
}

/// The stalled connections of one kind.
#[derive(Default)]
struct StallQueue {
    /// Each connection with its bytes, by a ticket that ascends with the start of the stall.
    connections: BTreeMap<u64, (CallerConnection, usize)>,
    total_bytes: usize,
    last_ticket: u64,
}

impl StallQueue {
    fn remove(&mut self, ticket: u64) -> Option<CallerConnection> {
        let (connection, bytes) = self.connections.remove(&ticket)?;
        self.total_bytes -= bytes;
        Some(connection)
    }
}

impl Stalls {
    pub fn new(displaced: IntCounter) -> Self {
        Self {
            by_kind: Default::default(),
            displaced,
        }
    }

    fn queue(&self, kind: StallKind) -> &Mutex<StallQueue> {
        &self.by_kind[kind as usize]
    }
}

/// Keeps one connection's place among the [`Stalls`], until it is dropped.
pub(super) struct StallTracker<'a> {
    stalls: &'a Stalls,
    connection: &'a CallerConnection,
    /// The connection's stall, with its ticket.
    current: Option<(Stall, u64)>,
}

impl<'a> StallTracker<'a> {
    pub fn new(stalls: &'a Stalls, connection: &'a CallerConnection) -> Self {
        Self {
            stalls,
            connection,
            current: None,
        }
    }

    /// Records how the connection is stalled, if it is. A stall that only grows keeps its ticket, so
    /// sending a byte now and then gains nothing.
    pub fn set(&mut self, stall: Option<Stall>) {
        if self.current.map(|(current, _)| current) == stall {
            return;
        }

        let mut kept_ticket = None;
        if let Some((old, ticket)) = self.current.take() {
            self.stalls.queue(old.kind).lock().remove(ticket);
            if stall.is_some_and(|new| new.kind == old.kind) {
                kept_ticket = Some(ticket);
            }
        }
        if let Some(stall) = stall {
            let ticket = self.enqueue(stall, kept_ticket);
            self.current = Some((stall, ticket));
        }
    }

    /// Adds the connection to its queue, and closes the oldest ones while that is over its budget.
    /// Returns the connection's ticket.
    fn enqueue(&self, stall: Stall, kept_ticket: Option<u64>) -> u64 {
        let mut queue = self.stalls.queue(stall.kind).lock();
        queue.last_ticket += 1;
        let ticket = kept_ticket.unwrap_or(queue.last_ticket);

        while queue.total_bytes + stall.bytes > stall.kind.budget_bytes()
            && let Some(oldest_ticket) = queue.connections.keys().next().copied()
            && let Some(oldest) = queue.remove(oldest_ticket)
        {
            oldest.close();
            self.stalls.displaced.inc();
        }

        let entry = (self.connection.clone(), stall.bytes);
        queue.connections.insert(ticket, entry);
        queue.total_bytes += stall.bytes;
        ticket
    }
}

impl Drop for StallTracker<'_> {
    fn drop(&mut self) {
        self.set(None);
    }
}
