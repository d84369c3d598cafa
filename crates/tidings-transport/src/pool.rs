//! Idle connections, bounded over all peers.

use std::{
    collections::HashMap,
    net::IpAddr,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::connection::{Connection, Peer};

const MAX_IDLE_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Pool {
    capacity: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    count: usize,
    /// The most recently used last, so that the others grow old and are closed.
    by_peer: HashMap<Peer, Vec<(Connection, Instant)>>,
}

impl Pool {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            idle: Mutex::default(),
        }
    }

    /// A connection to one of `addresses`. Those to an address that the name no longer has are
    /// closed.
    pub fn take(&self, peer: &Peer, addresses: &[IpAddr]) -> Option<Connection> {
        loop {
            let mut idle = self.idle.lock();
            let (mut connection, _) = idle.by_peer.get_mut(peer)?.pop()?;
            idle.count -= 1;
            drop(idle);
            if addresses.contains(&connection.address) && connection.is_usable() {
                return Some(connection);
            }
        }
    }

    pub fn put(&self, peer: &Peer, mut connection: Connection) {
        if !connection.is_usable() {
            return;
        }
        let mut idle = self.idle.lock();
        if idle.count < self.capacity {
            idle.count += 1;
            idle.by_peer
                .entry(peer.clone())
                .or_default()
                .push((connection, Instant::now()));
        }
    }

    pub fn close_all(&self) {
        *self.idle.lock() = Idle::default();
    }

    pub fn close_idle(&self) {
        let mut idle = self.idle.lock();
        idle.by_peer.retain(|_, connections| {
            connections.retain_mut(|(connection, since)| {
                since.elapsed() < MAX_IDLE_TIME && connection.is_usable()
            });
            !connections.is_empty()
        });
        idle.count = idle.by_peer.values().map(Vec::len).sum();
    }
}
