//! Remembering what was read from the store, until something may have changed it.

use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use moka::policy::EvictionPolicy;
use tidings_events::error::Result;

use crate::cluster::Cluster;

const MAX_ENTRIES: u64 = 50_000;

/// Outdates all entries of the caches that were made with it.
///
/// It counts the invalidations. An entry is stamped with the count from before its value was read,
/// so a read that races an invalidation is outdated too, which clearing the cache would not
/// achieve.
#[derive(Clone)]
pub struct Invalidator {
    count: Arc<AtomicU64>,
    /// Whether this node would have heard of another node's change by now.
    is_fresh: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Invalidator {
    fn new(is_fresh: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            count: Arc::default(),
            is_fresh: Arc::new(is_fresh),
        }
    }

    pub(crate) fn invalidate(&self) {
        self.count.fetch_add(1, SeqCst);
    }
}

#[derive(Clone)]
pub struct Cache<K, V> {
    entries: moka::sync::Cache<K, (u64, V)>,
    invalidator: Invalidator,
    /// The count of invalidations at which the outdated entries were last freed.
    freed_at: Arc<AtomicU64>,
}

impl<K, V> Cache<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new(invalidator: &Invalidator) -> Self {
        let entries = moka::sync::Cache::builder()
            .max_capacity(MAX_ENTRIES)
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Self {
            entries,
            invalidator: invalidator.clone(),
            freed_at: Arc::default(),
        }
    }

    /// The cached value, or else the one that `load` gives. Errors are not cached, so something
    /// that has just been created is found at once.
    pub async fn get(&self, key: K, load: impl Future<Output = Result<V>>) -> Result<V> {
        // A node that is out of touch with the others may have missed a revocation.
        if !(self.invalidator.is_fresh)() {
            return load.await;
        }

        let invalidations = self.invalidator.count.load(SeqCst);
        if let Some((stamp, value)) = self.entries.get(&key)
            && stamp == invalidations
        {
            return Ok(value);
        }
        if self.freed_at.swap(invalidations, SeqCst) != invalidations {
            self.entries.invalidate_all();
        }

        let value = load.await?;
        self.entries.insert(key, (invalidations, value.clone()));
        Ok(value)
    }
}

/// The invalidators of all of a node's caches.
#[derive(Clone)]
pub struct Caches {
    /// For credentials, sources and organizations.
    pub access: Invalidator,
    pub catalog: Invalidator,
}

impl Caches {
    pub fn new(cluster: Cluster) -> Self {
        let is_fresh = move || cluster.is_fresh();
        Self {
            access: Invalidator::new(is_fresh.clone()),
            catalog: Invalidator::new(is_fresh),
        }
    }

    pub(crate) fn invalidate_all(&self) {
        self.access.invalidate();
        self.catalog.invalidate();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[tokio::test]
    async fn a_read_that_races_an_invalidation_is_not_kept() {
        let invalidator = Invalidator::new(|| true);
        let cache = Cache::new(&invalidator);
        let racing = async {
            invalidator.invalidate();
            Ok("revoked meanwhile")
        };

        cache.get(1, racing).await.unwrap();

        assert_eq!(cache.get(1, async { Ok("fresh") }).await.unwrap(), "fresh");
        assert_eq!(
            cache.get(1, async { Ok("not read") }).await.unwrap(),
            "fresh"
        );
    }

    #[tokio::test]
    async fn a_node_that_is_out_of_touch_trusts_no_entry() {
        static IS_FRESH: AtomicBool = AtomicBool::new(true);
        let cache = Cache::new(&Invalidator::new(|| IS_FRESH.load(SeqCst)));
        cache.get(1, async { Ok("valid") }).await.unwrap();

        IS_FRESH.store(false, SeqCst);

        assert_eq!(
            cache.get(1, async { Ok("revoked") }).await.unwrap(),
            "revoked"
        );
    }
}
