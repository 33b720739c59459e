//! A TTL cache in which concurrent lookups of one key share a single fetch.

use std::{hash::Hash, sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::{sync::OnceCell, time::Instant};

/// A cache of about `capacity` entries, each valid for `ttl`.
pub struct TtlCache<K, V> {
    entries: DashMap<K, Entry<V>>,
    ttl: Duration,
    capacity: usize,
}

struct Entry<V> {
    created_at: Instant,
    value: Arc<OnceCell<V>>,
}

impl<V> Entry<V> {
    fn new() -> Self {
        Self {
            created_at: Instant::now(),
            value: Arc::default(),
        }
    }
}

impl<K: Eq + Hash, V: Clone> TtlCache<K, V> {
    /// Creates an empty cache.
    pub fn new(ttl: Duration, capacity: usize) -> Self {
        Self {
            entries: DashMap::new(),
            ttl,
            capacity,
        }
    }

    /// Returns the value for `key`, calling `fetch` if it is absent or expired. Errors are not
    /// cached.
    pub async fn get_or_fetch<E, F: Future<Output = Result<V, E>>>(
        &self,
        key: K,
        fetch: impl FnOnce() -> F,
    ) -> Result<V, E> {
        if !self.entries.contains_key(&key) {
            self.evict_if_full();
        }
        let value = {
            let mut entry = self.entries.entry(key).or_insert_with(Entry::new);
            if entry.created_at.elapsed() >= self.ttl {
                *entry = Entry::new();
            }
            entry.value.clone()
        };
        value.get_or_try_init(fetch).await.cloned()
    }

    /// Frees at least half of a full cache, so that the cost of the scan is amortized over many
    /// inserts.
    fn evict_if_full(&self) {
        if self.entries.len() >= self.capacity {
            self.entries
                .retain(|_, entry| entry.created_at.elapsed() < self.ttl);
            if self.entries.len() > self.capacity / 2 {
                self.entries.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    const INFINITE_TTL: Duration = Duration::MAX;

    async fn get_or_insert(
        cache: &TtlCache<u32, u32>,
        key: u32,
        fetched: Result<u32, ()>,
    ) -> Result<u32, ()> {
        cache.get_or_fetch(key, || ready(fetched)).await
    }

    #[tokio::test]
    async fn values_are_cached_and_errors_are_not() {
        let cache = TtlCache::new(INFINITE_TTL, 8);
        assert_eq!(get_or_insert(&cache, 0, Err(())).await, Err(()));
        assert_eq!(get_or_insert(&cache, 0, Ok(1)).await, Ok(1));
        assert_eq!(get_or_insert(&cache, 0, Ok(2)).await, Ok(1));
    }

    #[tokio::test]
    async fn expired_value_is_fetched_again() {
        let cache = TtlCache::new(Duration::ZERO, 8);
        assert_eq!(get_or_insert(&cache, 0, Ok(1)).await, Ok(1));
        assert_eq!(get_or_insert(&cache, 0, Ok(2)).await, Ok(2));
    }

    #[tokio::test]
    async fn entry_count_never_exceeds_capacity() {
        let cache = TtlCache::new(INFINITE_TTL, 8);
        for key in 0..100 {
            assert_eq!(get_or_insert(&cache, key, Ok(key)).await, Ok(key));
            assert!(cache.entries.len() <= 8);
        }
    }
}
