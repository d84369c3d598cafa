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
#[derive(Clone, Default)]
pub struct Invalidator(Arc<AtomicU64>);

impl Invalidator {
    pub fn invalidate(&self) {
        self.0.fetch_add(1, SeqCst);
    }

    fn count(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

#[derive(Clone)]
pub struct Cache<K, V> {
    entries: moka::sync::Cache<K, (u64, V)>,
    invalidator: Invalidator,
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
        }
    }

    /// The cached value, or else the one that `load` gives. Errors are not cached, so something
    /// that has just been created is found at once.
    pub async fn get(&self, key: K, load: impl Future<Output = Result<V>>) -> Result<V> {
        let invalidations = self.invalidator.count();
        if let Some((stamp, value)) = self.entries.get(&key)
            && stamp == invalidations
        {
            return Ok(value);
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
    cluster: Cluster,
}

impl Caches {
    pub fn new(cluster: Cluster) -> Self {
        Self {
            access: Invalidator::default(),
            catalog: Invalidator::default(),
            cluster,
        }
    }

    pub(crate) fn invalidate_all(&self) {
        self.access.invalidate();
        self.catalog.invalidate();
    }

    /// To be called before a cache is relied on. A node that is out of touch with the others may
    /// have missed a revocation.
    pub fn invalidate_if_stale(&self) {
        if !self.cluster.is_fresh() {
            self.invalidate_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_read_that_races_an_invalidation_is_not_kept() {
        let invalidator = Invalidator::default();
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
}
