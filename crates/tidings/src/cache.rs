//! Remembers what was read from the store until something may have changed it.

use std::{collections::HashMap, hash::Hash};

use crate::error::Result;
use parking_lot::Mutex;

/// A cache that reaches this size starts again.
const MAX_ENTRIES: usize = 50_000;

pub struct Cache<K, V>(Mutex<Entries<K, V>>);

struct Entries<K, V> {
    /// Counts the clearings, so that a read which began before one is not kept after it.
    generation: u64,
    values: HashMap<K, V>,
}

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Entries {
            generation: 0,
            values: HashMap::new(),
        }))
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    /// Errors are not kept, so something that is created is found at once.
    pub async fn get(&self, key: K, load: impl Future<Output = Result<V>>) -> Result<V> {
        let generation = {
            let entries = self.0.lock();
            if let Some(value) = entries.values.get(&key) {
                return Ok(value.clone());
            }
            entries.generation
        };
        let value = load.await?;
        let mut entries = self.0.lock();
        if entries.generation == generation {
            if entries.values.len() == MAX_ENTRIES {
                entries.values.clear();
            }
            entries.values.insert(key, value.clone());
        }
        Ok(value)
    }

    pub fn clear(&self) {
        let mut entries = self.0.lock();
        entries.generation += 1;
        entries.values.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_read_that_races_a_clearing_is_not_kept() {
        let cache = Cache::default();
        let racing = async {
            cache.clear();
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
