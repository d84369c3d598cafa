//! Looking up many callers' keys in one read.
//!
//! One read runs at a time, and the keys that come meanwhile make up the next. So any number of
//! callers take only one of the store's readers, and each waits for about two reads.

use std::{collections::HashMap, hash::Hash};

use tidings_store::{Result, StoreError};
use tokio::sync::{mpsc, oneshot};

/// Limits the callers whom one read serves, and so how long it takes.
const MAX_BATCH: usize = 2048;

type Reply<V> = oneshot::Sender<Result<Option<V>>>;

/// The handle by which keys are queued. Its task ends when the last clone is dropped.
#[derive(Clone)]
pub struct BatchLoader<K, V> {
    requests: mpsc::Sender<(K, Reply<V>)>,
}

impl<K, V> BatchLoader<K, V>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + 'static,
{
    /// Starts the loader's task. `read` is given distinct keys, and returns those that it finds.
    pub fn spawn<F>(read: impl Fn(Vec<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<HashMap<K, V>>> + Send + 'static,
    {
        let (requests_tx, requests_rx) = mpsc::channel(MAX_BATCH);
        tokio::spawn(Self::run(requests_rx, read));
        Self {
            requests: requests_tx,
        }
    }

    /// Returns the key's value, from a read that begins after this call. So it sees whatever was
    /// committed before.
    pub async fn load(&self, key: K) -> Result<Option<V>> {
        let stopped = || StoreError::Unavailable("the server is stopping".into());
        let (reply_tx, reply_rx) = oneshot::channel();
        self.requests
            .send((key, reply_tx))
            .await
            .map_err(|_| stopped())?;
        reply_rx.await.map_err(|_| stopped())?
    }

    async fn run<F>(mut queue: mpsc::Receiver<(K, Reply<V>)>, read: impl Fn(Vec<K>) -> F)
    where
        F: Future<Output = Result<HashMap<K, V>>>,
    {
        let mut requests = Vec::new();
        while queue.recv_many(&mut requests, MAX_BATCH).await > 0 {
            let mut replies = HashMap::<K, Vec<Reply<V>>>::new();
            for (key, reply) in requests.drain(..) {
                if !reply.is_closed() {
                    replies.entry(key).or_default().push(reply);
                }
            }
            if replies.is_empty() {
                continue;
            }

            let mut parts: Vec<Vec<K>> = vec![replies.keys().cloned().collect()];
            while let Some(mut keys) = parts.pop() {
                let mut result = read(keys.clone()).await;

                // One row that cannot be read must not fail the others, so it is sought by halves.
                if keys.len() > 1 && matches!(result, Err(StoreError::Unreadable(_))) {
                    parts.push(keys.split_off(keys.len() / 2));
                    parts.push(keys);
                    continue;
                }
                for key in keys {
                    let value = match &mut result {
                        Ok(found) => Ok(found.remove(&key)),
                        Err(error) => Err(error.clone()),
                    };
                    for reply in replies.remove(&key).unwrap_or_default() {
                        let _ = reply.send(value.clone());
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::ready, sync::Arc};

    use futures_util::future::join_all;
    use parking_lot::Mutex;

    use super::*;

    const UNREADABLE: u32 = 13;

    /// Returns a loader that finds the even numbers, and the number of keys in each of its reads.
    fn loader_of_even_numbers() -> (BatchLoader<u32, u32>, Arc<Mutex<Vec<usize>>>) {
        let reads = Arc::new(Mutex::new(Vec::new()));
        let recorded = reads.clone();
        let loader = BatchLoader::spawn(move |keys: Vec<u32>| {
            recorded.lock().push(keys.len());
            if keys.contains(&UNREADABLE) {
                return ready(Err(StoreError::Unreadable("a number")));
            }
            let even = keys.into_iter().filter(|key| key % 2 == 0);
            ready(Ok(even.map(|key| (key, key)).collect()))
        });
        (loader, reads)
    }

    #[tokio::test]
    async fn keys_that_wait_together_are_read_together_and_each_only_once() {
        let (loader, reads) = loader_of_even_numbers();

        let results = join_all([1, 2, 2, 4].map(|key| loader.load(key))).await;

        let values: Vec<_> = results.into_iter().map(Result::unwrap).collect();
        assert_eq!(values, [None, Some(2), Some(2), Some(4)]);
        assert_eq!(*reads.lock(), [3]);
    }

    #[tokio::test]
    async fn an_unreadable_row_fails_only_its_own_callers() {
        let (loader, _) = loader_of_even_numbers();

        let results = join_all([2, UNREADABLE, 4, 5].map(|key| loader.load(key))).await;

        let failed: Vec<_> = results.iter().map(Result::is_err).collect();
        assert_eq!(failed, [false, true, false, false]);
    }
}
