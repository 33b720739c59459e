//! The rate-limited log of failed reconciles.
//!
//! The instances of a controller in all clusters share one limit, so that an outage of a thousand
//! members cannot flood the log. Each controller name has its own limit, so that one controller's
//! failures cannot hide another's. The limits are process-wide, as the log is.

use std::{
    collections::BTreeMap,
    fmt::Display,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// The number of lines that may be logged without delay.
const BURST_SIZE: u32 = 20;
/// The interval between lines once the burst is used up.
const REFILL_INTERVAL: Duration = Duration::from_secs(1);

static LIMITERS: Mutex<BTreeMap<&'static str, LogRateLimiter>> = Mutex::new(BTreeMap::new());

/// Logs a failed reconcile at warn level, with the number of failures suppressed since the previous
/// line. A failure over the rate limit is logged at debug level instead.
pub(super) fn log_reconcile_failure(
    controller: &'static str,
    cluster: &str,
    key: &dyn Display,
    error: &dyn Display,
) {
    let admission = LIMITERS
        .lock()
        .entry(controller)
        .or_default()
        .try_admit(Instant::now());
    // The error may quote a server's message. `Debug` escapes its line breaks.
    if let Some(suppressed) = admission {
        tracing::warn!(
            controller, cluster, %key, error = ?error.to_string(), suppressed, "reconcile failed"
        );
    } else {
        tracing::debug!(controller, cluster, %key, error = ?error.to_string(), "reconcile failed");
    }
}

/// A token bucket that counts the lines it rejects.
#[derive(Default)]
struct LogRateLimiter {
    /// The time at which the bucket is full again; `None` before the first line.
    full_at: Option<Instant>,
    suppressed_count: u64,
}

impl LogRateLimiter {
    /// Takes a token. Returns the number of lines rejected since the last admitted line, or `None`
    /// if the bucket is empty at `now`.
    fn try_admit(&mut self, now: Instant) -> Option<u64> {
        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + REFILL_INTERVAL;
        if full_at > now + REFILL_INTERVAL * BURST_SIZE {
            self.suppressed_count += 1;
            return None;
        }
        self.full_at = Some(full_at);
        Some(std::mem::take(&mut self.suppressed_count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_admitted(limiter: &mut LogRateLimiter, now: Instant) -> usize {
        (0..100).filter_map(|_| limiter.try_admit(now)).count()
    }

    #[test]
    fn admits_a_burst_and_then_one_line_for_each_interval() {
        let mut limiter = LogRateLimiter::default();
        let start = Instant::now();
        assert_eq!(count_admitted(&mut limiter, start), 20);
        assert_eq!(count_admitted(&mut limiter, start + REFILL_INTERVAL * 3), 3);
    }

    #[test]
    fn idle_time_refills_no_more_than_one_burst() {
        let mut limiter = LogRateLimiter::default();
        let start = Instant::now();
        count_admitted(&mut limiter, start);
        assert_eq!(
            count_admitted(&mut limiter, start + Duration::from_secs(3600)),
            20
        );
    }

    #[test]
    fn next_admitted_line_reports_the_suppressed_count_once() {
        let mut limiter = LogRateLimiter::default();
        let start = Instant::now();
        count_admitted(&mut limiter, start);
        let later = start + REFILL_INTERVAL * 2;
        assert_eq!(limiter.try_admit(later), Some(80));
        assert_eq!(limiter.try_admit(later), Some(0));
    }
}
