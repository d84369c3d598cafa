//! Remembering what was read from the store, until something may have changed it or nobody uses it.

mod access;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tidings_events::error::Result;

pub use self::access::{AccessCache, Owned, Revocations};
use crate::cluster::Cluster;

/// Outdates the values that were cached with it.
///
/// It counts the invalidations. A value is stamped with the count from before it was read, so a
/// read that races an invalidation is outdated too, which dropping the value would not achieve.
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

    /// A node that is out of touch with the others may have missed a change, so it assumes one.
    fn invalidate_unless_fresh(&self) {
        if !(self.is_fresh)() {
            self.invalidate();
        }
    }
}

/// One value, which is kept until it is outdated.
pub(crate) struct Cached<V> {
    /// The result of the last load, with its stamp.
    last: Mutex<Option<(u64, Result<V>)>>,
    /// This is locked during a load.
    loading: tokio::sync::Mutex<()>,
    invalidator: Invalidator,
}

impl<V: Clone> Cached<V> {
    pub fn new(invalidator: &Invalidator) -> Self {
        Self {
            last: Mutex::new(None),
            loading: tokio::sync::Mutex::new(()),
            invalidator: invalidator.clone(),
        }
    }

    /// The cached value, or else the one that `load` gives.
    ///
    /// One load runs at a time, and the requests that wait meanwhile share a result. An error is
    /// shared only with those.
    pub async fn get<F>(&self, load: impl FnOnce() -> F) -> Result<V>
    where
        F: Future<Output = Result<V>>,
    {
        self.invalidator.invalidate_unless_fresh();
        let min_stamp = self.invalidator.count.load(SeqCst);
        if let Some(result) = self.find(min_stamp) {
            return result;
        }

        let _loading = self.loading.lock().await;
        if let Some(result) = self.find(min_stamp) {
            return result;
        }

        let stamp = self.invalidator.count.load(SeqCst);
        self.invalidator.invalidate_unless_fresh();
        // The future is boxed, so that a request which finds the value carries no room for it.
        let result = Box::pin(load()).await;
        if result.is_err() {
            self.invalidator.invalidate();
        }
        *self.last.lock() = Some((stamp, result.clone()));
        result
    }

    fn find(&self, min_stamp: u64) -> Option<Result<V>> {
        let last = self.last.lock();
        let (stamp, result) = last.as_ref()?;
        (*stamp >= min_stamp).then(|| result.clone())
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
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use futures_util::future::{join, join_all};
    use tidings_events::error::Error;

    use super::*;

    #[tokio::test]
    async fn a_read_that_races_an_invalidation_is_not_kept() {
        let invalidator = Invalidator::new(|| true);
        let cache = Cached::new(&invalidator);
        let racing = async {
            invalidator.invalidate();
            Ok("revoked meanwhile")
        };

        cache.get(|| racing).await.unwrap();

        assert_eq!(cache.get(|| async { Ok("fresh") }).await.unwrap(), "fresh");
        assert_eq!(
            cache.get(|| async { Ok("not read") }).await.unwrap(),
            "fresh"
        );
    }

    #[tokio::test]
    async fn an_error_is_not_kept() {
        let cache = Cached::new(&Invalidator::new(|| true));

        cache
            .get(|| async { Err(Error::Stopping) })
            .await
            .unwrap_err();

        assert_eq!(cache.get(|| async { Ok(1) }).await.unwrap(), 1);
    }

    /// A load that counts itself, and lets other tasks run before it ends.
    async fn counted_load(loads: &AtomicU64) -> Result<u64> {
        let number = loads.fetch_add(1, SeqCst) + 1;
        tokio::task::yield_now().await;
        Ok(number)
    }

    #[tokio::test]
    async fn requests_share_one_load() {
        let cache = Cached::new(&Invalidator::new(|| true));
        let loads = AtomicU64::new(0);

        join_all((0..10).map(|_| cache.get(|| counted_load(&loads)))).await;

        assert_eq!(loads.load(SeqCst), 1);
    }

    #[tokio::test]
    async fn a_request_after_an_invalidation_does_not_share_a_load_from_before_it() {
        let invalidator = Invalidator::new(|| true);
        let cache = Cached::new(&invalidator);
        let loads = AtomicU64::new(0);
        let later = async {
            invalidator.invalidate();
            cache.get(|| counted_load(&loads)).await
        };

        let (earlier, later) = join(cache.get(|| counted_load(&loads)), later).await;

        assert_eq!(earlier.unwrap(), 1);
        assert_eq!(later.unwrap(), 2);
    }

    #[tokio::test]
    async fn out_of_touch_requests_share_only_a_load_that_began_after_they_came() {
        let cache = Cached::new(&Invalidator::new(|| false));
        let loads = AtomicU64::new(0);

        let results = join_all((0..4).map(|_| cache.get(|| counted_load(&loads)))).await;

        let numbers: Vec<_> = results.into_iter().map(Result::unwrap).collect();
        assert_eq!(numbers, [1, 2, 2, 2]);
    }

    #[tokio::test]
    async fn a_node_that_is_out_of_touch_trusts_no_entry() {
        static IS_FRESH: AtomicBool = AtomicBool::new(true);
        let cache = Cached::new(&Invalidator::new(|| IS_FRESH.load(SeqCst)));
        cache.get(|| async { Ok("valid") }).await.unwrap();

        IS_FRESH.store(false, SeqCst);

        assert_eq!(
            cache.get(|| async { Ok("revoked") }).await.unwrap(),
            "revoked"
        );
    }
}
