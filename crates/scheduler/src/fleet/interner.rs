//! Deduplicates values that many nodes or pods have in common.

use std::{hash::Hash, sync::Arc};

use foldhash::HashSet;

/// Stores each distinct value once.
pub(super) struct Interner<T> {
    values: HashSet<Arc<T>>,
    sweep_threshold: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self {
            values: HashSet::default(),
            sweep_threshold: 0,
        }
    }
}

impl<T: Eq + Hash> Interner<T> {
    /// Replaces `value` with the interned copy, interning `value` if there is none.
    pub fn intern(&mut self, value: &mut Arc<T>) {
        if let Some(shared) = self.values.get(value) {
            *value = shared.clone();
            return;
        }
        // Dropping unreferenced values each time the set doubles bounds its size to twice the live
        // values, at amortized constant cost.
        if self.values.len() >= self.sweep_threshold {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_threshold = 2 * self.values.len();
        }
        self.values.insert(value.clone());
    }
}
