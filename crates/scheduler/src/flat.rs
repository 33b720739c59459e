//! A map and a set stored as one sorted vector, for collections that usually have one or two
//! entries.
//!
//! The controller keeps several of these for each placement in each member, so spare capacity
//! dominates their memory use. These types grow by a quarter and shrink on removal. Heap bytes with
//! 32-byte entries:
//!
//! | Operations               | `FlatMap` | `litemap::LiteMap` | `BTreeMap` |
//! |--------------------------|----------:|-------------------:|-----------:|
//! | 1 insert                 |        32 |                128 |        368 |
//! | 2 inserts                |        64 |                128 |        368 |
//! | 100 inserts, 99 removals |        32 |              4,096 |        368 |
//!
//! `litemap` 0.8 is as small inline (24 bytes), but it uses `Vec`'s growth policy, has no method
//! that releases capacity, and has no set type. A custom `litemap` store would have to reimplement
//! most of this module.

use std::{borrow::Borrow, fmt};

/// A map stored as a vector sorted by key. Lookups are `O(log n)` and mutations are `O(n)`.
/// Capacity never exceeds twice the length.
#[derive(Clone, PartialEq, Eq)]
pub struct FlatMap<K, V>(Vec<(K, V)>);

impl<K, V> Default for FlatMap<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Ord, V> FlatMap<K, V> {
    fn search_key<Q: Ord + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        self.0
            .binary_search_by(|(entry_key, _)| entry_key.borrow().cmp(key))
    }

    /// Returns the value for `key`.
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        Some(&self.0[self.search_key(key).ok()?].1)
    }

    /// Returns the value for `key` mutably.
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let index = self.search_key(key).ok()?;
        Some(&mut self.0[index].1)
    }

    /// Whether the map has an entry for `key`.
    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.search_key(key).is_ok()
    }

    /// Removes the entry for `key` and returns its value.
    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (_, value) = self.0.remove(self.search_key(key).ok()?);
        self.shrink_if_sparse();
        Some(value)
    }

    /// Inserts an entry and returns the value that it replaced.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        match self.search_key(&key) {
            Ok(index) => Some(std::mem::replace(&mut self.0[index].1, value)),
            Err(index) => {
                self.insert_at(index, key, value);
                None
            }
        }
    }

    /// Returns the value for `key`, first inserting the result of `create` if there is no entry.
    pub fn get_or_insert_with(&mut self, key: K, create: impl FnOnce() -> V) -> &mut V {
        let index = self.search_key(&key).unwrap_or_else(|index| {
            self.insert_at(index, key, create());
            index
        });
        &mut self.0[index].1
    }

    /// Keeps only the entries for which `predicate` returns `true`.
    pub fn retain(&mut self, mut predicate: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain_mut(|(key, value)| predicate(key, value));
        self.shrink_if_sparse();
    }

    fn insert_at(&mut self, index: usize, key: K, value: V) {
        if self.0.len() == self.0.capacity() {
            self.0.reserve_exact(1 + self.0.len() / 4);
        }
        self.0.insert(index, (key, value));
    }

    fn shrink_if_sparse(&mut self) {
        if self.0.len() <= self.0.capacity() / 2 {
            self.0.shrink_to_fit();
        }
    }
}

impl<K, V> FlatMap<K, V> {
    /// Whether the map has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Iterates over the entries in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    /// Iterates over the entries in key order, with mutable values.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.0.iter_mut().map(|(key, value)| (&*key, value))
    }

    /// Iterates over the keys in order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }

    /// Iterates over the values in key order.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }
}

impl<K: Ord, V> Extend<(K, V)> for FlatMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for FlatMap<K, V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

/// A set stored as a sorted vector, with the same costs as [`FlatMap`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlatSet<T>(FlatMap<T, ()>);

impl<T> Default for FlatSet<T> {
    fn default() -> Self {
        Self(FlatMap::default())
    }
}

impl<T: Ord> FlatSet<T> {
    /// Whether the set contains `value`.
    pub fn contains<Q: Ord + ?Sized>(&self, value: &Q) -> bool
    where
        T: Borrow<Q>,
    {
        self.0.contains_key(value)
    }

    /// Adds `value` to the set.
    pub fn insert(&mut self, value: T) {
        self.0.insert(value, ());
    }

    /// Removes `value` from the set, if present.
    pub fn remove<Q: Ord + ?Sized>(&mut self, value: &Q)
    where
        T: Borrow<Q>,
    {
        self.0.remove(value);
    }

    /// Keeps only the values for which `predicate` returns `true`.
    pub fn retain(&mut self, mut predicate: impl FnMut(&T) -> bool) {
        self.0.retain(|value, ()| predicate(value));
    }

    /// Whether the set has no values.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Iterates over the values in order.
    pub fn iter(&self) -> <&Self as IntoIterator>::IntoIter {
        self.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a FlatSet<T> {
    type Item = &'a T;
    type IntoIter = std::iter::Map<std::slice::Iter<'a, (T, ())>, fn(&'a (T, ())) -> &'a T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.0.iter().map(|(value, ())| value)
    }
}

impl<T: Ord> Extend<T> for FlatSet<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        self.0.extend(values.into_iter().map(|value| (value, ())));
    }
}

impl<T: Ord> FromIterator<T> for FlatSet<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut set = Self::default();
        set.extend(values);
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn matches_btree_map_with_capacity_at_most_twice_its_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut flat = FlatMap::default();
        let mut expected = BTreeMap::new();
        for step in 0..5000 {
            let key = random.u8(..40);
            match random.u8(..50) {
                0 => {
                    flat.retain(|entry_key, _| *entry_key < key);
                    expected.retain(|entry_key, _| *entry_key < key);
                }
                1..20 => assert_eq!(flat.remove(&key), expected.remove(&key)),
                20..35 => assert_eq!(flat.insert(key, step), expected.insert(key, step)),
                _ => assert_eq!(
                    flat.get_or_insert_with(key, || step),
                    expected.entry(key).or_insert(step)
                ),
            }
            assert!(flat.iter().eq(&expected));
            assert!(flat.0.capacity() <= 2 * expected.len());
        }
    }
}
