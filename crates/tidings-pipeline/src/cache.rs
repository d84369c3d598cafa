//! Remembering what was read from the store, until something may have changed it or nobody uses it.

mod access;
mod loads;
mod recent;

use std::{
    hash::Hash,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tidings_events::error::Result;

pub use self::access::{AccessCache, Owned, Revocations};
use self::{
    loads::Loads,
    recent::{EvictIdle, RecentlyUsed},
};
use crate::cluster::Cluster;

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
    caches: Arc<Mutex<Vec<Weak<dyn EvictIdle>>>>,
}

impl Invalidator {
    fn new(is_fresh: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            count: Arc::default(),
            is_fresh: Arc::new(is_fresh),
            caches: Arc::default(),
        }
    }

    pub(crate) fn invalidate(&self) {
        self.count.fetch_add(1, SeqCst);
    }

    fn evict_idle(&self) {
        for cache in self.caches.lock().iter().filter_map(Weak::upgrade) {
            cache.evict_idle();
        }
    }
}

/// A value, with the count of invalidations from before it was read.
type Stamped<V> = (u64, V);

#[derive(Clone)]
pub struct Cache<K, V> {
    entries: Arc<Mutex<RecentlyUsed<K, Stamped<V>>>>,
    loads: Arc<Loads<K, V>>,
    invalidator: Invalidator,
}

impl<K, V> Cache<K, V>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new(invalidator: &Invalidator) -> Self {
        let entries = Arc::new(Mutex::new(RecentlyUsed::<K, Stamped<V>>::new()));
        let evictable: Arc<dyn EvictIdle> = entries.clone();
        invalidator.caches.lock().push(Arc::downgrade(&evictable));
        Self {
            entries,
            loads: Arc::new(Loads::new()),
            invalidator: invalidator.clone(),
        }
    }

    /// The cached value, or else the one that `load` gives. Errors are not cached, so something
    /// that has just been created is found at once.
    ///
    /// One load of a key runs at a time, and the requests that wait meanwhile share a result.
    pub async fn get(&self, key: K, load: impl Future<Output = Result<V>>) -> Result<V> {
        // A node that is out of touch with the others may have missed a revocation.
        let is_fresh = (self.invalidator.is_fresh)();
        let invalidations = self.invalidator.count.load(SeqCst);
        let find_cached = || {
            if !is_fresh {
                return None;
            }
            let (stamp, value) = self.entries.lock().get(&key)?;
            (stamp >= invalidations).then_some(value)
        };
        if let Some(value) = find_cached() {
            return Ok(value);
        }

        let load_and_keep = async {
            let was_fresh = (self.invalidator.is_fresh)();
            let stamp = self.invalidator.count.load(SeqCst);
            let value = load.await?;
            if was_fresh {
                let entry = (stamp, value.clone());
                self.entries.lock().insert(key.clone(), entry);
            }
            Ok(value)
        };
        // The future is boxed, so that a request which finds its value carries no room for it.
        Box::pin(self.loads.run(&key, find_cached, load_and_keep)).await
    }
}

/// The invalidators of all of a node's caches.
#[derive(Clone)]
pub struct Caches {
    /// For credentials, sources and organizations.
    pub access: Revocations,
    pub catalog: Invalidator,
}

impl Caches {
    pub fn new(cluster: Cluster) -> Self {
        let is_fresh = move || cluster.is_fresh();
        Self {
            access: Revocations::new(is_fresh.clone()),
            catalog: Invalidator::new(is_fresh),
        }
    }

    pub(crate) fn invalidate_all(&self) {
        self.access.invalidate();
        self.catalog.invalidate();
    }

    /// Frees the entries that have not been used since the last call.
    pub(crate) fn evict_idle(&self) {
        self.access.evict_idle();
        self.catalog.evict_idle();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use futures_util::future::{join, join_all};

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
    async fn an_entry_is_freed_unless_it_is_used_between_two_sweeps() {
        let invalidator = Invalidator::new(|| true);
        let cache = Cache::new(&invalidator);
        cache.get("used", async { Ok(1) }).await.unwrap();
        cache.get("idle", async { Ok(1) }).await.unwrap();

        for _ in 0..2 {
            invalidator.evict_idle();
            assert_eq!(cache.get("used", async { Ok(2) }).await.unwrap(), 1);
        }

        assert_eq!(cache.get("idle", async { Ok(2) }).await.unwrap(), 2);
    }

    /// A load that counts itself, and lets other tasks run before it ends.
    async fn counted_load(loads: &AtomicU64) -> Result<u64> {
        let number = loads.fetch_add(1, SeqCst) + 1;
        tokio::task::yield_now().await;
        Ok(number)
    }

    #[tokio::test]
    async fn requests_for_one_key_share_one_load() {
        let cache = Cache::new(&Invalidator::new(|| true));
        let loads = AtomicU64::new(0);

        join_all((0..10).map(|_| cache.get(1, counted_load(&loads)))).await;

        assert_eq!(loads.load(SeqCst), 1);
    }

    #[tokio::test]
    async fn a_request_after_an_invalidation_does_not_share_a_load_from_before_it() {
        let invalidator = Invalidator::new(|| true);
        let cache = Cache::new(&invalidator);
        let loads = AtomicU64::new(0);
        let later = async {
            invalidator.invalidate();
            cache.get(1, counted_load(&loads)).await
        };

        let (earlier, later) = join(cache.get(1, counted_load(&loads)), later).await;

        assert_eq!(earlier.unwrap(), 1);
        assert_eq!(later.unwrap(), 2);
    }

    #[tokio::test]
    async fn out_of_touch_requests_share_only_a_load_that_began_after_they_came() {
        let cache = Cache::new(&Invalidator::new(|| false));
        let loads = AtomicU64::new(0);

        let results = join_all((0..4).map(|_| cache.get(1, counted_load(&loads)))).await;

        let numbers: Vec<_> = results.into_iter().map(Result::unwrap).collect();
        assert_eq!(numbers, [1, 2, 2, 2]);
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
