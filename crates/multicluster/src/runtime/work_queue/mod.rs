//! A deduplicating work queue that is fair across lanes.
//!
//! kube-runtime's scheduler has one order for all keys, so a tenant that enqueues a thousand keys
//! would delay every other tenant. This queue serves lanes round-robin, lets urgent keys such as
//! revocations go first, and accepts keys synchronously, under the caller's lock.

mod state;

use std::{hash::Hash, sync::Arc, time::Duration};

use parking_lot::Mutex;
use smol_str::SmolStr;
use state::{Priority, QueueState};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{Instant, timeout_at},
};

/// The keys that a [`Controller`](crate::Controller) has yet to reconcile. Each key is queued at
/// most once. Clones share the queue.
///
/// Adding a key never waits and never calls a reconcile function, so it is safe in a watch handler
/// and under a lock.
pub struct WorkQueue<K>(Arc<SharedQueue<K>>);

struct SharedQueue<K> {
    state: Mutex<QueueState<K>>,
    changed: Notify,
}

impl<K> Clone for WorkQueue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Default for WorkQueue<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> WorkQueue<K> {
    /// Creates a queue with one lane.
    pub fn new() -> Self {
        Self::with_lanes(|_| SmolStr::default())
    }

    /// Creates a queue whose lanes, such as tenants, are served round-robin. A lane exists only
    /// while it has a queued or running key.
    ///
    /// The last concurrency slot is reserved for urgent keys and for lanes with no running key.
    pub fn with_lanes<L: Into<SmolStr>>(get_lane_name: impl Fn(&K) -> L + Send + 'static) -> Self {
        let state = Mutex::new(QueueState::new(Box::new(move |key| {
            get_lane_name(key).into()
        })));
        Self(Arc::new(SharedQueue {
            state,
            changed: Notify::new(),
        }))
    }

    /// Enqueues `key`, regardless of its backoff. A running key runs again after it finishes.
    pub fn add(&self, key: K) {
        self.update_state(|state| state.add(key, Priority::Normal));
    }

    /// Like [`WorkQueue::add`], but `key` starts before the keys of every lane.
    pub fn add_urgent(&self, key: K) {
        self.update_state(|state| state.add(key, Priority::Urgent));
    }

    /// Enqueues `key` after `delay`. A key keeps only its earliest timer, so a reconcile that needs
    /// a later run must request it again.
    pub fn add_after(&self, key: K, delay: Duration) {
        if let Some(deadline) = Instant::now().checked_add(delay) {
            self.update_state(|state| state.add_at(key, deadline));
        }
    }

    /// Resets the backoff of every failed key and enqueues the key, as after a reconnection.
    pub fn retry_failed(&self) {
        self.update_state(QueueState::retry_failed);
    }

    /// Returns the number of queued keys. A key that is only running or has only a timer is not
    /// counted.
    pub fn len(&self) -> usize {
        self.0.state.lock().waiting_count
    }

    /// Returns whether [`WorkQueue::len`] is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the number of lanes that have a queued or running key.
    pub fn lane_count(&self) -> usize {
        self.0.state.lock().lane_count()
    }

    /// Spawns the future that `process_key` returns for each key, up to `concurrency` at once and
    /// never twice at once for one key.
    ///
    /// This never returns. Dropping it cancels the futures in progress, and the next call retries
    /// their keys.
    pub(super) async fn dispatch_keys<F: Future<Output = ()> + Send + 'static>(
        &self,
        concurrency: usize,
        mut process_key: impl FnMut(InFlightKey<K>) -> F,
    ) {
        let mut tasks = JoinSet::new();
        loop {
            while tasks.try_join_next().is_some() {}
            let next_deadline = self.0.state.lock().fire_timers(Instant::now());
            while let Some(in_flight) = self.start_next(concurrency.max(1)) {
                tasks.spawn(process_key(in_flight));
            }
            match next_deadline {
                Some(deadline) => drop(timeout_at(deadline, self.0.changed.notified()).await),
                None => self.0.changed.notified().await,
            }
        }
    }

    fn start_next(&self, concurrency: usize) -> Option<InFlightKey<K>> {
        let key = self.0.state.lock().start_next(concurrency)?;
        Some(InFlightKey {
            queue: self.clone(),
            key,
            succeeded: false,
            min_retry_delay: Duration::ZERO,
        })
    }

    fn update_state(&self, update: impl FnOnce(&mut QueueState<K>)) {
        update(&mut self.0.state.lock());
        self.0.changed.notify_one();
    }
}

/// A running key. Dropping it frees the key's slot, and retries the key with backoff unless it was
/// marked as succeeded. A panic or a cancellation therefore cannot lose a key.
pub(super) struct InFlightKey<K: Clone + Eq + Hash + Send + 'static> {
    queue: WorkQueue<K>,
    key: K,
    succeeded: bool,
    min_retry_delay: Duration,
}

impl<K: Clone + Eq + Hash + Send + 'static> InFlightKey<K> {
    pub fn key(&self) -> &K {
        &self.key
    }

    /// Extends the backoff after this attempt to at least `delay`.
    pub fn set_min_retry_delay(&mut self, delay: Duration) {
        self.min_retry_delay = delay;
    }

    /// Resets the key's backoff, and enqueues the key again after `requeue_delay` if that is set.
    pub fn mark_succeeded(&mut self, requeue_delay: Option<Duration>) {
        self.succeeded = true;
        if let Some(delay) = requeue_delay {
            self.queue.add_after(self.key.clone(), delay);
        }
    }
}

impl<K: Clone + Eq + Hash + Send + 'static> Drop for InFlightKey<K> {
    fn drop(&mut self) {
        self.queue.update_state(|state| {
            state.finish(
                self.key.clone(),
                self.succeeded,
                self.min_retry_delay,
                Instant::now(),
            )
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn key_is_retried_after_a_panic_a_failure_or_a_cancellation() {
        let queue = WorkQueue::new();
        let (sender, mut attempts) = tokio::sync::mpsc::unbounded_channel();
        let mut attempt_count = 0;
        let mut process_key = |in_flight: InFlightKey<()>| {
            attempt_count += 1;
            let attempt = attempt_count;
            let sender = sender.clone();
            async move {
                sender.send(attempt).unwrap();
                match attempt {
                    1 => panic!("injected panic"),
                    2 => drop(in_flight),
                    _ => std::future::pending().await,
                }
            }
        };
        queue.add(());
        for expected in [3, 4] {
            let reached = async { while attempts.recv().await != Some(expected) {} };
            tokio::select! {
                () = queue.dispatch_keys(2, &mut process_key) => unreachable!(),
                result = tokio::time::timeout(Duration::from_secs(30), reached) => result.unwrap(),
            }
        }
    }
}
