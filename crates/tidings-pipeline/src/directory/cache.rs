//! The newest snapshot of each organization that is in use.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use parking_lot::RwLock;
use tidings_engine::OrganizationSerial;

use super::Snapshot;

/// A cache of up to this many organizations evicts nothing.
const ALWAYS_KEPT: usize = 2048;
/// A snapshot is idle once this many rounds of eviction have passed since its last use.
const IDLE_ROUNDS: u32 = 5;

#[derive(Default)]
pub(super) struct SnapshotCache(RwLock<HashMap<OrganizationSerial, Entry>>);

struct Entry {
    snapshot: Arc<Snapshot>,
    rounds_since_use: AtomicU32,
}

impl SnapshotCache {
    pub fn get(&self, organization: OrganizationSerial) -> Option<Arc<Snapshot>> {
        let entries = self.0.read();
        let entry = entries.get(&organization)?;
        entry.rounds_since_use.store(0, Relaxed);
        Some(entry.snapshot.clone())
    }

    pub fn insert_if_newer(&self, snapshot: &Arc<Snapshot>) {
        let mut entries = self.0.write();
        let cached = entries.get(&snapshot.serial);
        if cached.is_none_or(|cached| cached.snapshot.version < snapshot.version) {
            let entry = Entry {
                snapshot: snapshot.clone(),
                rounds_since_use: AtomicU32::new(0),
            };
            entries.insert(snapshot.serial, entry);
        }
    }

    /// Runs one round of eviction. A snapshot that something else still holds is kept, since
    /// dropping it would free nothing, and reading it again would make a second copy.
    pub fn evict_idle(&self) {
        let mut entries = self.0.write();
        let mut surplus = entries.len().saturating_sub(ALWAYS_KEPT);
        if surplus == 0 {
            return;
        }

        let evicted: Vec<_> = entries
            .extract_if(|_, entry| {
                let is_idle = entry.rounds_since_use.fetch_add(1, Relaxed) >= IDLE_ROUNDS;
                let is_evicted = is_idle && surplus > 0 && Arc::strong_count(&entry.snapshot) == 1;
                surplus -= usize::from(is_evicted);
                is_evicted
            })
            .collect();
        if entries.len() < entries.capacity() / 4 {
            entries.shrink_to_fit();
        }

        // Freeing the snapshots takes time, for which nobody should wait.
        drop(entries);
        drop(evicted);
    }

    pub fn clear(&self) {
        self.0.write().clear();
    }
}
