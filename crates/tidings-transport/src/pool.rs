//! The idle connections that are kept for reuse. One limit covers all peers together.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::connection::{Connection, Peer};

const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Pool {
    /// The most connections that may be idle at once.
    capacity: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// How many connections `by_peer` holds in all.
    count: usize,
    /// Each peer's connections, with the most recently used last. That one is reused first, so that
    /// any surplus grows old and is closed.
    by_peer: HashMap<Peer, Vec<IdleConnection>>,
}

struct IdleConnection {
    connection: Connection,
    since: Instant,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            idle: Mutex::default(),
        }
    }

    /// Takes a usable connection to one of `addresses`. Any that it passes over are closed, such as
    /// those to an address that the name no longer has.
    pub fn take(&self, peer: &Peer, addresses: &[IpAddr]) -> Option<Connection> {
        // Each connection is checked and closed outside the lock.
        while let Some(mut connection) = self.pop_newest(peer) {
            if addresses.contains(&connection.address) && connection.is_usable() {
                return Some(connection);
            }
        }
        None
    }

    fn pop_newest(&self, peer: &Peer) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let newest = idle.by_peer.get_mut(peer)?.pop()?;
        idle.count -= 1;
        Some(newest.connection)
    }

    /// Keeps a connection for reuse, or closes it if it is unusable or the pool is full.
    pub fn put(&self, peer: &Peer, mut connection: Connection) {
        if !connection.is_usable() {
            return;
        }

        let mut idle = self.idle.lock();
        if idle.count < self.capacity {
            idle.count += 1;
            let connections = idle.by_peer.entry(peer.clone()).or_default();
            connections.push(IdleConnection {
                connection,
                since: Instant::now(),
            });
        }
    }

    pub fn close_all(&self) {
        *self.idle.lock() = Idle::default();
    }

    /// Closes the connections that have been idle for too long, or that their receivers have
    /// closed.
    pub fn close_stale(&self) {
        let mut idle = self.idle.lock();
        idle.by_peer.retain(|_, connections| {
            connections.retain_mut(|entry| {
                entry.since.elapsed() < MAX_IDLE_TIME && entry.connection.is_usable()
            });
            !connections.is_empty()
        });
        idle.count = idle.by_peer.values().map(Vec::len).sum();
    }
}
