//! Running one load of a key at a time, however many requests want it.
//!
//! A load that began before a request came may have missed a change that the request must see. So
//! a request takes another's result only through the cache, whose stamps rule that out, or from a
//! load that began after it came. It waits for two loads at most.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tidings_events::error::Result;

pub(super) struct Loads<K, V> {
    /// The keys that requests are loading or waiting for, each with how many requests those are.
    queues: Mutex<HashMap<K, (usize, Arc<Queue<V>>)>>,
}

/// What the requests for one key share.
struct Queue<V> {
    /// How many loads have begun. A load's number is this count once it includes that load.
    begun: AtomicU64,
    /// The number and the result of the last load that ended. This is locked during a load.
    last: tokio::sync::Mutex<Option<(u64, Result<V>)>>,
}

/// A request's place in a queue. The queue is removed when its last place is dropped.
struct Place<'a, K: Eq + Hash, V> {
    loads: &'a Loads<K, V>,
    key: &'a K,
    queue: Arc<Queue<V>>,
}

impl<K: Clone + Eq + Hash, V: Clone> Loads<K, V> {
    pub fn new() -> Self {
        Self {
            queues: Mutex::default(),
        }
    }

    /// Waits for the requests that are ahead, and then runs `load` unless one of them has got a
    /// result that will do. If a request is dropped during its load, the next one runs its own.
    pub async fn run(
        &self,
        key: &K,
        find_cached: impl FnOnce() -> Option<V>,
        load: impl Future<Output = Result<V>>,
    ) -> Result<V> {
        let place = self.join(key);
        let begun_before = place.queue.begun.load(SeqCst);

        let mut last = place.queue.last.lock().await;
        if let Some((number, result)) = &*last
            && *number > begun_before
        {
            return result.clone();
        }
        if let Some(value) = find_cached() {
            return Ok(value);
        }

        let number = place.queue.begun.fetch_add(1, SeqCst) + 1;
        let result = load.await;
        *last = Some((number, result.clone()));
        result
    }

    fn join<'a>(&'a self, key: &'a K) -> Place<'a, K, V> {
        let mut queues = self.queues.lock();
        let (places, queue) = queues.entry(key.clone()).or_insert_with(|| {
            let queue = Queue {
                begun: AtomicU64::new(0),
                last: tokio::sync::Mutex::new(None),
            };
            (0, Arc::new(queue))
        });
        *places += 1;
        Place {
            loads: self,
            key,
            queue: queue.clone(),
        }
    }
}

impl<K: Eq + Hash, V> Drop for Place<'_, K, V> {
    fn drop(&mut self) {
        let mut queues = self.loads.queues.lock();
        let Some((places, _)) = queues.get_mut(self.key) else {
            return;
        };
        *places -= 1;
        if *places == 0 {
            queues.remove(self.key);
        }
    }
}
