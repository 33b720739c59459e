//! The check that prevents writes after leadership has expired.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

/// Decides whether this process may write at this instant. Obtain one from
/// [`LeaderElector::fence`](crate::LeaderElector::fence).
///
/// It closes by the clock and needs no task to run, so a process that was frozen past its deadline
/// finds it closed when it resumes. The default fence is always open.
#[derive(Clone, Debug, Default)]
pub struct Fence(Option<Arc<Mutex<Option<Deadline>>>>);

/// A point in time on both clocks, because the monotonic clock stops while a machine is suspended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    pub monotonic: Instant,
    wall: SystemTime,
}

impl Deadline {
    pub fn after(duration: Duration) -> Self {
        Self {
            monotonic: Instant::now() + duration,
            wall: SystemTime::now() + duration,
        }
    }
}

impl Fence {
    /// Returns whether a write may be sent now.
    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_none_or(|deadline| {
            deadline.lock().is_some_and(|expiry| {
                Instant::now() < expiry.monotonic && SystemTime::now() < expiry.wall
            })
        })
    }

    pub(crate) fn closed() -> Self {
        Self(Some(Arc::default()))
    }

    /// Opens the fence until `expiry`, or closes it for `None`. Has no effect on the default fence.
    pub(crate) fn set_deadline(&self, expiry: Option<Deadline>) {
        if let Some(deadline) = &self.0 {
            *deadline.lock() = expiry;
        }
    }
}
