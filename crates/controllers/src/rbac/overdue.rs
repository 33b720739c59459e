//! Caches the value of `landfall_access_overdue`. Scrapes need no authentication, and computing the
//! value visits every binding under the lock.

use std::time::Instant;

use tokio::sync::watch::Receiver;

use crate::metrics::SNAPSHOT_TTL_FACTOR;

/// The cached number of unconfirmed revocations.
pub struct OverdueGauge {
    changes: Receiver<()>,
    count: usize,
    expires_at: Instant,
}

impl OverdueGauge {
    /// Creates a gauge that is computed on its first read, and again after `changes` fires.
    pub fn new(mut changes: Receiver<()>, now: Instant) -> Self {
        changes.mark_changed();
        Self {
            changes,
            count: 0,
            expires_at: now,
        }
    }

    /// Returns the value. Calls `count` only if the state has changed and the cached value has
    /// expired.
    pub fn get_count(
        &mut self,
        clock: impl Fn() -> Instant,
        count: impl FnOnce() -> usize,
    ) -> usize {
        let started_at = clock();
        if self.expires_at <= started_at && self.changes.borrow_and_update().has_changed() {
            self.count = count();
            self.expires_at = started_at + (clock() - started_at) * SNAPSHOT_TTL_FACTOR;
        }
        self.count
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use tokio::sync::watch::Sender;

    use super::*;

    #[test]
    fn scrape_recounts_only_after_a_change_and_the_ttl() {
        const COUNT_DURATION: Duration = Duration::from_millis(10);
        let changes = Sender::new(());
        let now = Cell::new(Instant::now());
        let call_count = Cell::new(0);
        let mut overdue = OverdueGauge::new(changes.subscribe(), now.get());
        let mut scrape_after = |delay| {
            now.set(now.get() + delay);
            let count = || {
                now.set(now.get() + COUNT_DURATION);
                call_count.replace(call_count.get() + 1) + 1
            };
            overdue.get_count(|| now.get(), count)
        };
        assert_eq!(scrape_after(Duration::ZERO), 1);
        changes.send_replace(());
        assert_eq!(scrape_after(COUNT_DURATION), 1, "the TTL has not expired");
        assert_eq!(
            scrape_after(COUNT_DURATION * SNAPSHOT_TTL_FACTOR),
            2,
            "a change during the TTL is not lost"
        );
        assert_eq!(
            scrape_after(COUNT_DURATION * SNAPSHOT_TTL_FACTOR * 10),
            2,
            "nothing has changed"
        );
    }
}
