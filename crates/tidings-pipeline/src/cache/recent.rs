//! A map that keeps only what has been used lately.
//!
//! Its entries are in two generations. Using an entry puts it in the newer one, and eviction drops
//! the older one whole. So an entry carries no time of use, and no links for a list.

use std::{collections::HashMap, hash::Hash, mem};

use parking_lot::Mutex;

/// A generation that has this many entries becomes the older one at once.
const MAX_ENTRIES_PER_GENERATION: usize = 25_000;

pub(super) struct RecentlyUsed<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> RecentlyUsed<K, V> {
    pub fn new() -> Self {
        Self {
            newer: HashMap::new(),
            older: HashMap::new(),
        }
    }

    /// Frees the entries that have not been used since the last call.
    pub fn evict_idle(&mut self) {
        self.older = mem::take(&mut self.newer);
    }
}

impl<K: Eq + Hash, V: Clone> RecentlyUsed<K, V> {
    pub fn get(&mut self, key: &K) -> Option<V> {
        if let Some(value) = self.newer.get(key) {
            return Some(value.clone());
        }
        let (key, value) = self.older.remove_entry(key)?;
        self.insert(key, value.clone());
        Some(value)
    }

    pub fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= MAX_ENTRIES_PER_GENERATION {
            self.evict_idle();
        }
        self.newer.insert(key, value);
    }
}

/// The entries of a cache, whatever their types.
pub(super) trait EvictIdle: Send + Sync {
    fn evict_idle(&self);
}

impl<K: Send, V: Send> EvictIdle for Mutex<RecentlyUsed<K, V>> {
    fn evict_idle(&self) {
        self.lock().evict_idle();
    }
}
