//! Tracks which enqueued SelectiveDeployments have not been planned yet.
//!
//! Garbage collection waits for the plans that were enqueued before it was requested: until then a
//! node label or a watch may only appear unused. It does not wait for a reconcile that has failed,
//! so one SelectiveDeployment cannot block it for all others.

use std::{collections::HashMap, sync::Arc};

use landfall_multicluster::ObjectKey;
use tokio::sync::{Notify, futures::OwnedNotified};

/// The SelectiveDeployments that are enqueued and not yet planned, in the order of enqueuing.
#[derive(Default)]
pub struct PendingPlans {
    /// The sequence number with which each key was first enqueued since its last plan.
    waiting: HashMap<ObjectKey, u64>,
    /// The same, for the keys whose reconcile has failed since their last plan.
    failed: HashMap<ObjectKey, u64>,
    sequence_number: u64,
    progress: Arc<Notify>,
}

/// How far the keys enqueued up to a sequence number have been reconciled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanProgress {
    /// At least one key has neither been planned nor failed.
    Waiting,
    /// Every key has been reconciled, and at least one is still failing.
    Attempted,
    /// Every key has been planned.
    Complete,
}

impl PendingPlans {
    /// The sequence number of the last enqueue.
    pub fn sequence_number(&self) -> u64 {
        self.sequence_number
    }

    /// Records that `key` was enqueued. A failing key stays failed until it is planned.
    pub fn record_enqueue(&mut self, key: ObjectKey) {
        self.sequence_number += 1;
        if !self.failed.contains_key(&key) {
            self.waiting.entry(key).or_insert(self.sequence_number);
        }
    }

    /// Records that `key` was planned. Returns whether its reconcile had been failing.
    pub fn record_success(&mut self, key: &ObjectKey) -> bool {
        if self.waiting.remove(key).is_some() {
            self.progress.notify_waiters();
        }
        self.failed.remove(key).is_some()
    }

    /// Records that the reconcile of `key` failed. This has no effect if `key` was planned first.
    pub fn record_failure(&mut self, key: &ObjectKey) {
        if let Some((key, sequence_number)) = self.waiting.remove_entry(key) {
            self.failed.insert(key, sequence_number);
            self.progress.notify_waiters();
        }
    }

    /// Returns the progress of the keys that were enqueued up to `sequence_number`.
    pub fn get_progress(&self, sequence_number: u64) -> PlanProgress {
        let has_earlier_key = |keys: &HashMap<ObjectKey, u64>| {
            keys.values().any(|enqueued| *enqueued <= sequence_number)
        };
        if has_earlier_key(&self.waiting) {
            PlanProgress::Waiting
        } else if has_earlier_key(&self.failed) {
            PlanProgress::Attempted
        } else {
            PlanProgress::Complete
        }
    }

    /// Returns a future that resolves once any key has stopped waiting after this call.
    pub fn wait_for_progress(&self) -> OwnedNotified {
        self.progress.clone().notified_owned()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// Returns a tracker in which `key` is waiting, and the sequence number of its enqueue.
    fn enqueue_one(key: &ObjectKey) -> (PendingPlans, u64) {
        let mut plans = PendingPlans::default();
        plans.record_enqueue(key.clone());
        let sequence_number = plans.sequence_number();
        (plans, sequence_number)
    }

    #[test]
    fn later_enqueue_does_not_delay_an_earlier_sequence_number() {
        let key = ObjectKey::new("shop", "web");
        let (mut plans, sequence_number) = enqueue_one(&key);
        plans.record_enqueue(ObjectKey::new("shop", "api"));
        assert_eq!(plans.get_progress(sequence_number), PlanProgress::Waiting);
        assert!(!plans.record_success(&key));
        assert_eq!(plans.get_progress(sequence_number), PlanProgress::Complete);
    }

    #[test]
    fn failing_key_is_not_waited_for_until_it_is_planned() {
        let key = ObjectKey::new("shop", "web");
        let (mut plans, _) = enqueue_one(&key);
        plans.record_failure(&key);
        plans.record_enqueue(key.clone());
        let sequence_number = plans.sequence_number();
        assert_eq!(plans.get_progress(sequence_number), PlanProgress::Attempted);
        assert!(plans.record_success(&key));
        assert_eq!(plans.get_progress(sequence_number), PlanProgress::Complete);
    }

    #[test]
    fn only_the_first_failure_of_a_key_notifies_waiters() {
        let key = ObjectKey::new("shop", "web");
        let (mut plans, _) = enqueue_one(&key);
        for expected in [Some(()), None] {
            let progress = plans.wait_for_progress();
            plans.record_failure(&key);
            assert_eq!(progress.now_or_never(), expected);
        }
    }
}
